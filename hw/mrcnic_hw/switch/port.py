"""The unit of which a switch is made."""

from amaranth.hdl import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.classes import TIMER_COUNTERS, class_counter
from mrcnic_hw.abi.rules import hits_counter
from mrcnic_hw.abi.switch import SwitchConfig, switch_registers
from mrcnic_hw.lib.axi import Beat, MacBeat
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.switch.arn.joints import add_notices, arn_members
from mrcnic_hw.switch.egress import Egress
from mrcnic_hw.switch.flow_control import add_flow_control
from mrcnic_hw.switch.ingress import Ingress
from mrcnic_hw.switch.link_ends import add_link_ends, link_taps
from mrcnic_hw.switch.mesh import (
    Offer,
    Settings,
    each,
    link_up_member,
    port_number,
    seen_members,
    shown,
    shown_members,
)
from mrcnic_hw.switch.scheduled.edge import Edge


def most_steps(config: SwitchConfig) -> dict[str, int]:
    """How much one port can add to each counter in a cycle."""
    timers = max(config.lossless_classes, 1)
    return {name: timers if name in TIMER_COUNTERS else 1 for name in switch_registers(config).counters}


def events(config: SwitchConfig) -> tuple[str, ...]:
    """The taps of a port."""
    return ("admit", "store", "depart", *["pause"] * bool(config.lossless), *["notify"] * config.arn)


class SwitchPort(wiring.Component):
    """One port of a switch of `config.ports`: classify and route inwards; queue, mark and schedule outwards.

    Ports are joined by wires alone: `offer` and `room` of port n go to `offers[n]` and `rooms[n]` of every
    port, its own included. A whole switch makes some the `edge` of a scheduled fabric.

    Members
    -------
    number : In
        Which port this is. A constant.
    settings : In(Settings)
        The switch's registers, with this port's own as `port` and `classes`. `route` writes one route.
    s_axis : In(stream.Signature(MacBeat))
        Always ready. With `tuser` high on its last beat a frame is bad: it is counted, and never leaves.
    m_axis : Out(stream.Signature(Beat))
        Once a frame has begun, it has a beat in every cycle.
    offer : Out
        What this input shows to every output.
    room : Out
        What this output shows to every input.
    offers, rooms : In
        From port n of the switch, this one included.
    link_up : In
        The carrier of every port of the switch.
    load, release : Out
        Wired like `room`. `load` exists only with `adaptive`, and `release` with lossless classes.
    loads, releases : In
        From port n of the switch, this one included.
    arn : Out
        Only with `arn`: to and from the notifier, which a whole switch has.
    steps : Out
        What to add to each of the switch's counters.
    idle : Out
        No frame is inside.

    The taps `admit`, `store`, `depart` and, with their options, `pause` and `notify` have no fields.
    Each link option has one of its own name.
    """

    def __init__(self, config: SwitchConfig, *, edge: bool = False) -> None:
        self._config = config
        self.edge = Edge(config) if edge else None
        self.taps = {name: Tap.of({}) for name in events(config)} | link_taps(config)
        offer, frames = Offer(config), stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                "number": In(port_number(config)),
                "settings": In(Settings(config)),
                "s_axis": In(stream.Signature(MacBeat(config.data_bits))),
                "m_axis": Out(frames),
                "offer": Out(offer),
                **shown_members(config),
                "offers": In(offer).array(config.ports),
                **seen_members(config),
                "link_up": link_up_member(config),
                **arn_members(config),
                "steps": Out(
                    data.StructLayout({name: range(most + 1) for name, most in most_steps(config).items()})
                ),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.ingress = ingress = Ingress(config)
        m.submodules.egress = egress = Egress(config)
        for half in (ingress, egress):
            wiring.connect(m, wiring.flipped(self.settings), half.settings)
            m.d.comb += half.number.eq(self.number)
        to_mac, from_mac, link_busy = add_link_ends(m, config, self, ingress, egress)
        m.d.comb += forward(self.edge.to_core if self.edge else from_mac, ingress.beats)
        wiring.connect(m, ingress.offer, wiring.flipped(self.offer))
        for outer, inner in zip(self.offers, egress.offers, strict=True):
            wiring.connect(m, wiring.flipped(outer), inner)

        m.d.comb += [
            ingress.link_up.eq(self.link_up),
            *each(ingress.rooms, self.rooms),
            *(getattr(self, name).eq(getattr(egress, name)) for name in shown(config)),
            *copy_fields(self.steps, ingress.outcome),
            self.steps.frames_in.eq(ingress.outcome.as_value().any()),
            self.steps.frames_out.eq(egress.leaving),
            self.steps.ecn_marked.eq(egress.marked),
            self.idle.eq(~ingress.busy & ~egress.busy & ~link_busy),
            self.taps["admit"].valid.eq(ingress.admitting),
            self.taps["store"].valid.eq(ingress.offer.stored.valid),
            self.taps["depart"].valid.eq(egress.departing),
        ]
        ended_bad = Signal()
        m.d.sync += ended_bad.eq(from_mac.valid & from_mac.p.last & from_mac.p.user)
        m.d.comb += self.steps.mac_errors.eq(ended_bad)
        if config.adaptive:
            m.d.comb += each(ingress.loads, self.loads)
        if count := egress.stamper and egress.stamper.count:
            m.d.comb += [self.steps[name].eq(getattr(count, name)) for name in count.signature.members]
        if config.classes > 1:
            self._count_classes(m, ingress, egress)
        m.d.comb += [
            self.steps[hits_counter(number)].eq(ingress.hits[number]) for number in range(config.rules)
        ]
        if config.arn:
            to_mac = add_notices(m, config, self, ingress, to_mac)
        if self.edge:
            to_mac = self._add_edge(m, self.edge, ingress, egress, to_mac, from_mac)
        if config.lossless:
            with m.If(
                add_flow_control(m, config, self, ingress, egress, to_mac, self.edge and self.edge.crowded)
            ):
                m.d.comb += self.idle.eq(0)
            m.d.comb += self.taps["pause"].valid.eq(self.steps.pause_frames_out)
        else:
            m.d.comb += forward(egress.beats, to_mac)
        return m

    def _add_edge(
        self,
        m: Module,
        edge: Edge,
        ingress: Ingress,
        egress: Egress,
        to_mac: stream.Interface,
        from_mac: stream.Interface,
    ) -> stream.Interface:
        """Returns what stands for `to_mac`."""
        m.submodules.edge = edge
        wiring.connect(m, wiring.flipped(self.settings), edge.settings)
        m.d.comb += [
            edge.number.eq(self.number),
            *forward(from_mac, edge.from_mac),
            *forward(edge.to_mac, to_mac),
            edge.paused.eq(egress.paused[-1]),
            edge.backed_up.eq(ingress.balances[-1].above_xoff),
            *copy_fields(self.steps, edge.count),
        ]
        with m.If(edge.busy):
            m.d.comb += self.idle.eq(0)
        return edge.from_core

    def _count_classes(self, m: Module, ingress: Ingress, egress: Egress) -> None:
        for number in range(self._config.classes):
            steps = {
                "frames_out": egress.leaving & (egress.queue == number),
                "ecn_marked": egress.marked & (egress.marked_class == number),
                "overflows": ingress.overflows[number],
            }
            m.d.comb += [self.steps[class_counter(number, kind)].eq(step) for kind, step in steps.items()]
