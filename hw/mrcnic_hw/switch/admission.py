"""Forward, trim or drop."""

from amaranth.hdl import Array, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.arn import ARN_OUTCOME_COUNTERS
from mrcnic_hw.abi.classes import PFC_OUTCOME_COUNTERS
from mrcnic_hw.abi.rules import RULE_OUTCOME_COUNTERS
from mrcnic_hw.abi.switch import OUTCOME_COUNTERS, SwitchConfig
from mrcnic_hw.switch import words
from mrcnic_hw.switch.account import Balance
from mrcnic_hw.switch.classifier import Candidate, dscp_word
from mrcnic_hw.switch.lfsr import INPUT_CONSTANT, random_draw
from mrcnic_hw.switch.mesh import Descriptor, Room, Settings, Target, class_rooms, pick, port_number

REWRITE = data.StructLayout(
    {"checksum": 16, "ip_length": 8, "dscp": 6, "ipv6": 1, "trimmed": 1, "shortened": 1, "srv6": 1}
)
"""The new fields of a `trimmed` frame, the IP length only if it is `shortened`; and whether to pop a uSID."""


class Outcome(data.StructLayout):
    """A bit for each counter of which a frame steps exactly one."""

    def __init__(self, config: SwitchConfig) -> None:
        names = OUTCOME_COUNTERS | (PFC_OUTCOME_COUNTERS if config.lossless else {})
        names |= RULE_OUTCOME_COUNTERS if config.rules else {}
        names |= ARN_OUTCOME_COUNTERS if config.arn else {}
        super().__init__(dict.fromkeys(names, 1))


class Admission(wiring.Component):
    """Decide a frame's fate from the room at its output. One cycle of latency, one frame a cycle.

    Members
    -------
    number, settings, rooms : In
    valid, candidate, port, routable, srv6 : In
    outcome, admitted : Out
        For one cycle: the counter to step, and the queue to charge.
    target, limit, rewrite : Out
        Until the next frame that is no runt: where this one goes, how much of it, and with what changes.
    overflows : Out, only with classes
        With `outcome`: the bit of the class that the frame did not fit.
    is_pause, balances : In, only with lossless classes
    refused : In, only with rules
    is_notice : In, only with `arn`
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        lossless = {"is_pause": In(1), "balances": In(Balance(config)).array(config.lossless_classes)}
        super().__init__(
            {
                "number": In(port_number(config)),
                "settings": In(Settings(config)),
                "rooms": In(Room(config)).array(config.ports),
                "valid": In(1),
                "candidate": In(Candidate(config)),
                "port": In(port_number(config)),
                "routable": In(1),
                "srv6": In(1),
                "outcome": Out(Outcome(config)),
                "admitted": Out(Target(config)),
                "target": Out(Target(config)),
                "limit": Out(Descriptor(config)),
                "rewrite": Out(REWRITE),
                **({"overflows": Out(config.classes)} if config.classes > 1 else {}),
                **(lossless if config.lossless else {}),
                **({"refused": In(1)} if config.rules else {}),
                **({"is_notice": In(1)} if config.arn else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, frame, outcome = self._config, self.candidate, self.outcome
        room = Signal(Room(config))
        m.d.comb += room.eq(Array(map(Value.cast, self.rooms))[self.port])
        data_cells, dither_mask, trim = (
            pick(frame.traffic_class, [of_class[name] for of_class in class_rooms(config, room)])
            for name in ("data_cells", "dither_mask", "trim")
        )
        dither = random_draw(m, INPUT_CONSTANT | self.number, taken=self.valid) & dither_mask

        m.d.sync += outcome.eq(0)
        if config.classes > 1:
            m.d.sync += self.overflows.eq(0)
        with m.If(self.valid & frame.runt):
            # A runt is decided early, while the frame before it may still be being written.
            m.d.sync += outcome.dropped_runt.eq(1)
        with m.Elif(self.valid):
            m.d.sync += [
                self.target.port.eq(self.port),
                self.target.queue.eq(config.classes),
                self.limit.end.eq(frame.end),
                self.limit.charge.eq(frame.cells),
            ]
            self._prepare_rewrite(m, room)
            with m.If(~frame.ip):
                self._drop(m, outcome.dropped_not_ip)
                if config.lossless:
                    m.d.sync += [
                        outcome.dropped_not_ip.eq(~self.is_pause),
                        outcome.pause_frames_in.eq(self.is_pause),
                    ]
                if config.arn:
                    with m.If(self.is_notice):
                        m.d.sync += [outcome.dropped_not_ip.eq(0), outcome.arn_frames_in.eq(1)]
            with m.Elif(frame.giant):
                self._drop(m, outcome.dropped_giant)
            if config.rules:
                with m.Elif(self.refused):
                    self._drop(m, outcome.dropped_by_rule)
            with m.Elif(~self.routable & self.srv6):
                self._drop(m, outcome.dropped_unknown_usid)
            with m.Elif(~self.routable):
                self._drop(m, outcome.dropped_unroutable)
            with m.Elif(frame.control & (frame.cells <= room.control_cells)):
                self._admit(m, outcome.forwarded)
            with m.Elif(frame.control):
                self._drop(m, outcome.dropped_control_full)
            for place, number in enumerate(config.lossless):
                with m.Elif((frame.traffic_class == number) & self.balances[place].lossless):
                    with m.If(frame.cells <= self.balances[place].room_cells):
                        self._forward_data(m)
                    with m.Else():
                        self._drop(m, outcome.dropped_headroom_full)
                        m.d.sync += self.overflows.eq(1 << number)
            with m.Elif(frame.cells + dither <= data_cells):
                self._forward_data(m)
            with m.Else():
                self._overflow(m, trim, room.control_cells)

        with m.If(outcome.forwarded | outcome.trimmed):
            m.d.comb += self.admitted.eq(self.target)
        return m

    def _forward_data(self, m: Module) -> None:
        self._admit(m, self.outcome.forwarded)
        m.d.sync += self.target.queue.eq(self.candidate.traffic_class)

    def _overflow(self, m: Module, trim: Value, control_cells: Value) -> None:
        frame, outcome = self.candidate, self.outcome
        if self._config.classes > 1:
            m.d.sync += self.overflows.eq(1 << frame.traffic_class)
        with m.If(~(trim & frame.trimmable)):
            self._drop(m, outcome.dropped_data_full)
        with m.Elif(frame.trimmed_cells <= control_cells):
            self._admit(m, outcome.trimmed)
            m.d.sync += [
                self.limit.end.eq(frame.trimmed_end),
                self.limit.charge.eq(frame.trimmed_cells),
                self.rewrite.trimmed.eq(1),
            ]
        with m.Else():
            self._drop(m, outcome.dropped_control_full)

    def _admit(self, m: Module, counter: Value) -> None:
        m.d.sync += [counter.eq(1), self.target.valid.eq(1)]

    def _drop(self, m: Module, counter: Value) -> None:
        m.d.sync += [counter.eq(1), self.target.valid.eq(0)]

    def _prepare_rewrite(self, m: Module, room: data.View) -> None:
        frame, rewrite, dscps = self.candidate, self.rewrite, self.settings.dscp
        dscp = Mux(room.last_hop, dscps.trimmed_last_hop, dscps.trimmed)
        uncounted = Mux(frame.ipv6, words.IPV6_UNCOUNTED_BYTES - 1, words.IPV4_UNCOUNTED_BYTES - 1)
        m.d.sync += [
            rewrite.trimmed.eq(0),
            rewrite.srv6.eq(self.srv6),
            rewrite.ipv6.eq(frame.ipv6),
            rewrite.shortened.eq(frame.shortened),
            rewrite.dscp.eq(dscp),
            rewrite.ip_length.eq(frame.trimmed_end - uncounted),
            rewrite.checksum.eq(~words.ones_complement_sum(frame.partial_sum, dscp_word(dscp))),
        ]
