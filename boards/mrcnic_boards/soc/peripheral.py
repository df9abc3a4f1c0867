"""A NIC with its MACs, as a device on a CPU's bus, without vendor cells."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from mrcnic_boards.ethernet.line import moves
from mrcnic_boards.ethernet.mac import COUNTERS
from mrcnic_boards.ethernet.neighbours import Neighbours
from mrcnic_boards.nic_top import count_ticks
from mrcnic_boards.periphery import Setting, add_ports, port_members
from mrcnic_boards.soc.dram_port import DramPort, NativePort
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.skid import Skid
from mrcnic_hw.nic import Nic

DROPS = (*COUNTERS, "neighbour_missed")
"""Those of `PORT_COUNTERS` that a port without a loopback has."""


class Peripheral(wiring.Component):
    """Export it with `clocks=setting.clocks`. Beside `port_members` it has these.

    Members
    -------
    bus : In
        The NIC's registers on classic Wishbone, in whole words. Every signal passes through a register.
    dram : Out(NativePort)
        The NIC's bus addresses count from the start of the DRAM.
    drops : Out, for each port one member for each of `DROPS`
        One cycle for each frame.
    """

    def __init__(self, config: NicConfig, setting: Setting, *, word_bits: int) -> None:
        setting.check(config)
        self._config, self._setting = config, setting
        self._dram = DramPort(
            masters=1 + len(config.lanes), address_bits=config.address_bits, word_bits=word_bits
        )
        bus = {"cyc": Out(1), "stb": Out(1), "we": Out(1), "ack": In(1), "dat_w": Out(32), "dat_r": In(32)}
        super().__init__(
            {
                **port_members(setting),
                "bus": In(wiring.Signature({**bus, "adr": Out(nic_registers(config).address_bits - 2)})),
                "dram": Out(NativePort(config.address_bits, word_bits)),
                "drops": Out(wiring.Signature({name: Out(1) for name in DROPS})).array(config.ports),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.nic = nic = Nic(self._config)
        m.submodules.dram = self._dram
        m.submodules.neighbours = neighbours = Neighbours(self._config.ports)
        for master, slave in zip((nic.m_axi_ring, *nic.m_axi), self._dram.masters, strict=True):
            connect(m, master, slave)
        connect(m, self._dram.dram, flipped(self.dram))
        self._join_registers(m, nic.s_axil)
        macs, link_up = add_ports(m, self, self._setting)
        m.d.comb += [
            nic.time.eq(count_ticks(m, self._setting.clock_hz)),
            nic.link_up.eq(link_up),
            neighbours.address.eq(nic.address),
        ]
        for port, (mac, drops) in enumerate(zip(macs, self.drops, strict=True)):
            # Each of these `ready` moves a whole pipeline, so it must come from a register.
            for name, source, sink in (
                ("nic", nic.m_axis[port], neighbours.from_nic[port]),
                ("transmit", neighbours.transmit[port], mac.transmit),
                ("receive", mac.receive, neighbours.receive[port]),
            ):
                m.submodules[f"{name}_skid{port}"] = skid = Skid(source.payload.shape())
                m.d.comb += [*forward(source, skid.i), *forward(skid.o, sink)]
            m.d.comb += forward(neighbours.to_nic[port], nic.s_axis[port])
            m.d.sync += [getattr(drops, name).eq(getattr(mac.step, name)) for name in COUNTERS]
            m.d.sync += drops.neighbour_missed.eq(neighbours.missed[port])
        return m

    def _join_registers(self, m: Module, registers: wiring.PureInterface) -> None:
        bus, busy = self.bus, Signal()
        aw, w, b, ar, r = (getattr(registers, name) for name in ("aw", "w", "b", "ar", "r"))
        m.d.comb += [b.ready.eq(1), r.ready.eq(1), w.p.strb.eq(-1), ar.p.addr.eq(aw.p.addr)]
        m.d.sync += [bus.ack.eq(b.valid | r.valid), bus.dat_r.eq(r.p.data)]
        for request in (aw, w, ar):
            with m.If(moves(request)):
                m.d.sync += request.valid.eq(0)
        with m.If(~busy):
            m.d.sync += [aw.p.addr[2:].eq(bus.adr), w.p.data.eq(bus.dat_w)]
            with m.If(bus.cyc & bus.stb):
                m.d.sync += [busy.eq(1), Cat(aw.valid, w.valid, ar.valid).eq(Cat(bus.we, bus.we, ~bus.we))]
        with m.Elif(bus.ack):
            m.d.sync += busy.eq(0)
