"""A switch: its ports and their registers."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SwitchConfig, link_blocks, port_register, shared_registers, switch_registers
from mrcnic_hw.lib.axi import AxiLite, Beat, MacBeat
from mrcnic_hw.lib.registers import RegisterFile
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.switch.arn.joints import join_notifier
from mrcnic_hw.switch.arn.notifier import Notifier
from mrcnic_hw.switch.mesh import each, link_up_member, shown
from mrcnic_hw.switch.port import SwitchPort, events, most_steps


class Switch(wiring.Component):
    """An output-queued, store-and-forward switch with ECMP, source routing, ECN marking and trimming.

    Every port carries a beat a cycle each way, whatever the frame size. Through an empty switch a frame's
    first beat leaves 9 cycles after its last came in, provided that the link left gaps between its beats
    in which to make up for the wait for the header: 3 cycles at 512 bits, 17 at 32.

    Members
    -------
    s_axil : In(AxiLite)
        Registers and counters.
    s_axis : In(stream.Signature(MacBeat)).array(ports)
        Always ready. What does not fit is trimmed or dropped, and counted.
        With `tuser` high on its last beat a frame is bad: it is counted, and never leaves.
    m_axis : Out(stream.Signature(Beat)).array(ports)
        Once a frame has begun, it has a beat in every cycle.
    link_up : In
        Each port's carrier. Neither the hash nor adaptive routing picks a port without it.
    idle : Out
        No frame is inside. Unless a register is being accessed, the clock may stop and nothing will differ.
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        steps = {name: config.ports * most for name, most in most_steps(config).items()}
        self._registers = RegisterFile(switch_registers(config), steps)
        self._notifier = Notifier(config) if config.arn else None
        self.taps = (self._notifier.taps if self._notifier else {}) | self._registers.taps
        self.taps |= {name: Tap.of({"ports": config.ports}) for name in events(config)}
        self.taps["carrier"] = Tap.of({"ports": config.ports})
        self._ports = [SwitchPort(config, edge=number < config.edge_ports) for number in range(config.ports)]
        for number, port in enumerate(self._ports):
            self.taps |= {f"{block.name}{number}": port.taps[block.name] for block in link_blocks(config)}
        self.taps |= {f"edge{number}": port.edge.tap for number, port in enumerate(self._ports) if port.edge}
        frames = stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                "s_axil": In(AxiLite()),
                "s_axis": In(stream.Signature(MacBeat(config.data_bits))).array(config.ports),
                "m_axis": Out(frames).array(config.ports),
                "link_up": link_up_member(config),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.registers = registers = self._registers
        wiring.connect(m, wiring.flipped(self.s_axil), registers.bus)
        m.d.comb += registers.fields.route.ready.eq(1)

        ports = self._ports
        for number, port in enumerate(ports):
            m.submodules[f"port{number}"] = port
            self._configure(m, port, number)
            wiring.connect(m, wiring.flipped(self.s_axis[number]), port.s_axis)
            wiring.connect(m, port.m_axis, wiring.flipped(self.m_axis[number]))
            wiring.connect(m, port.offer, *(other.offers[number] for other in ports))
            for name in shown(self._config):
                m.d.comb += each(getattr(port, f"{name}s"), (getattr(other, name) for other in ports))
        self._follow_carrier(m, ports)

        for name in most_steps(self._config):
            m.d.comb += getattr(registers.count, name).eq(sum(port.steps[name] for port in ports))
        for name in events(self._config):
            tap = self.taps[name]
            m.d.comb += tap.data.ports.eq(Cat(port.taps[name].valid for port in ports))
            m.d.comb += tap.valid.eq(tap.data.ports.any())

        # One more cycle lets the last step reach the counters before a read can.
        empty, was_empty = Cat(port.idle for port in ports).all(), Signal(init=1)
        if notifier := self._notifier:
            m.submodules.notifier = notifier
            self._share(m, notifier.settings)
            m.d.comb += notifier.link_up.eq(self.link_up)
            join_notifier(m, notifier, ports)
            empty &= ~notifier.busy
        m.d.sync += was_empty.eq(empty)
        m.d.comb += self.idle.eq(empty & was_empty)
        return m

    def _follow_carrier(self, m: Module, ports: list[SwitchPort]) -> None:
        tap, was_up = self.taps["carrier"], Signal.like(self.link_up)
        m.d.sync += was_up.eq(self.link_up)
        m.d.comb += [port.link_up.eq(self.link_up) for port in ports]
        m.d.comb += [tap.valid.eq(self.link_up != was_up), tap.data.ports.eq(self.link_up)]

    def _share(self, m: Module, settings: wiring.PureInterface) -> None:
        fields = self._registers.fields
        m.d.comb += [
            settings.route.valid.eq(fields.route.valid),
            settings.route.payload.eq(fields.route.payload),
        ]
        for register in shared_registers(self._config):
            m.d.comb += getattr(settings, register.name).eq(getattr(fields, register.name))

    def _configure(self, m: Module, port: SwitchPort, number: int) -> None:
        fields, settings = self._registers.fields, port.settings
        m.d.comb += [port.number.eq(number), settings.port.eq(getattr(fields, port_register(number).name))]
        self._share(m, settings)
        if self._config.classes > 1:
            action = fields.set_class
            m.d.comb += action.ready.eq(1)
            for index, record in enumerate(settings.classes):
                with m.If(action.valid & (action.p.port == number) & (action.p.number == index)):
                    m.d.sync += record.eq(fields.class_settings)
