"""Which frames are packets for this NIC."""

from enum import Enum

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.descriptors import LENGTH_BITS
from mrcnic_hw.lanes.wire.beats import Grid
from mrcnic_hw.lanes.wire.fields import WORD_INDEX_BITS, Fields, parsed_beat
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.headers import ECN_CE, IP_WORD, IPV4_WORDS, PROTOCOL_UDP, WORD_BITS
from mrcnic_hw.lanes.wire.unwrapper import ORIGIN, POSITION_BITS
from mrcnic_hw.lib.bits import saturate
from mrcnic_hw.messages import register_inputs
from mrcnic_hw.protocol import WRITES

Marks = data.StructLayout({"marked": 1, "trimmed": 1, "last_hop": 1})
"""What the switches did to a packet."""


def _summary(forms: Forms) -> data.StructLayout:
    """A frame so far. Each end is the word, less `ORIGIN`, that follows: what a trimmed write keeps, the
    packet if it had no payload, and the packet by its IP and its UDP length."""
    flags = dict.fromkeys(("addressed", "admitted", "ipv6", "write"), 1) | {"udp_pad": 1 + forms.unpadded}
    flags |= {"native": 1} if forms.native else {}
    ends = dict.fromkeys(("stub_end", "empty_end"), range(forms.header_words + 1))
    return data.StructLayout(
        {"transport": range(len(forms.framings)), "marks": Marks, "pad": 2, "last_byte": POSITION_BITS}
        | {**flags, **ends, "ip_end": WORD_INDEX_BITS, "udp_end": WORD_INDEX_BITS}
    )


class Finding(Enum):
    GOOD = 0
    FOREIGN = 1
    MALFORMED = 2
    BAD_ICRC = 3


class Screen(wiring.Component):
    """Apply the receive rules up to the iCRC, but for `control.enabled`. One frame a cycle, in three cycles.

    Fields are compared as they pass, so no header is kept. A trimmed packet is known by its DSCP, and is held
    to no length and no iCRC (MRC 7.5.3).

    Members
    -------
    dscp, address : In
        The registers.
    beat, intact : In
        The `FrameParser`'s `early` and `intact`.
    done : Out
        The other outputs describe a frame.
    finding : Out(Finding)
    marks, length : Out
        For the descriptor.
    unstamped : Out
        It was trimmed shorter than its transport asks.
    holdable : Out
        It is a write whose payload a lane would hold.
    first_slot : Out
        The word of its first row at which the payload starts.
    busy : Out
    """

    def __init__(self, config: NicConfig, forms: Forms) -> None:
        self._config, self._forms = config, forms
        self._grid = Grid(config.data_bits, forms.header_words, ORIGIN)
        super().__init__(
            {
                **register_inputs("dscp", "address"),
                "beat": In(parsed_beat(config.data_bits, forms)),
                "intact": In(1),
                "done": Out(1),
                "finding": Out(Finding),
                "marks": Out(Marks),
                "length": Out(LENGTH_BITS),
                "unstamped": Out(1),
                "holdable": Out(1),
                "first_slot": Out(self._grid.slot_bits),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        forms, fields = self._forms, Fields(m, self._forms, self.beat)
        summary, faults = self._summarize(m, fields), self._faults(m, fields)

        pad, lacking, even = Mux(summary.write, summary.pad, 0), None, ~summary.udp_pad
        if forms.unpadded:
            lacking = Mux(forms.is_unpadded(summary.transport), summary.pad, 0)
            pad, even = pad | lacking, summary.udp_pad == lacking

        def holds(words: Value, but_for: Value | None = None) -> Value:
            needed, last_byte = Cat(Const(1, 2), words), summary.last_byte
            if but_for is not None:
                last_byte += but_for
            return last_byte[len(needed) :].any() | (last_byte[: len(needed)] >= needed)

        def holds_after_udp(words: int) -> Value:
            def end(**form: int) -> Value:
                leads = (forms.plan(ipv6=ipv6, **form).starts["lead"] for ipv6 in (1, 0))
                return Mux(summary.ipv6, *(lead + words - ORIGIN for lead in leads))

            return holds(Mux(summary.native, end(native=1), end()) if forms.native else end())

        firsts = (each.headers[each.stack(WRITES[0], False)[0]] for each in forms.framings)
        has_first = Cat(holds_after_udp(first.size // WORD_BITS) for first in firsts)
        trimmable = Cat(int(each.trimmed_from is not None) for each in forms.framings)
        checks = {
            "ours": summary.addressed & holds_after_udp(0),
            "known": summary.admitted & has_first.bit_select(summary.transport, 1),
            "trimmable": summary.write & trimmable.bit_select(summary.transport, 1),
            "stub": holds(summary.stub_end),
            "whole": holds(summary.ip_end, lacking),
            "agreed": ~summary.write | (summary.udp_end == summary.ip_end) & even,
        }
        if forms.unpadded:
            checks["unpadded"] = forms.is_unpadded(summary.transport)
        if forms.native:
            checks["agreed"] |= summary.native
        passed = Signal(data.StructLayout(dict.fromkeys(checks, 1)), reset_less=True)
        ended, valid, carrying = Signal(), Signal(), Signal(reset_less=True)
        marks, first_slot = Signal(Marks, reset_less=True), Signal.like(self.first_slot)
        length = Signal(range(-1 << POSITION_BITS - 1, 1 << POSITION_BITS - 1), reset_less=True)

        m.d.sync += [ended.eq(self.beat.valid & self.beat.last), valid.eq(ended), self.done.eq(valid)]
        with m.If(ended):
            m.d.sync += [
                passed.eq(Cat(checks.values())),
                marks.eq(summary.marks),
                carrying.eq(summary.write & ~summary.marks.trimmed),
                first_slot.eq(summary.empty_end - 1),
                length.eq(summary.ip_end.shift_left(2) - Cat(pad, summary.empty_end)),
            ]

        uneven = faults.uneven & ~passed.unpadded if forms.unpadded else faults.uneven
        well_formed = passed.whole & passed.agreed & ~uneven & ~length[-1]
        with m.If(valid):
            with m.If(~passed.ours | faults.foreign):
                m.d.sync += self.finding.eq(Finding.FOREIGN)
            with m.Elif(~passed.known | ~Mux(marks.trimmed, passed.trimmable, well_formed)):
                m.d.sync += self.finding.eq(Finding.MALFORMED)
            with m.Elif(~marks.trimmed & ~self.intact):
                m.d.sync += self.finding.eq(Finding.BAD_ICRC)
            with m.Else():
                m.d.sync += self.finding.eq(Finding.GOOD)
            m.d.sync += [
                self.marks.eq(marks),
                self.unstamped.eq(marks.trimmed & ~passed.stub),
                self.first_slot.eq(first_slot),
                self.length.eq(Mux(carrying, saturate(length, LENGTH_BITS), 0)),
                self.holdable.eq(carrying & (length != 0) & (length.as_unsigned() <= self._config.pmtu)),
            ]
        m.d.comb += self.busy.eq(ended | valid | self.done)
        return m

    def _summarize(self, m: Module, fields: Fields) -> data.View:
        """One cycle after each beat."""
        beat, link, form, planned = self.beat, self.beat.link, self.beat.form, self._forms.planned
        summary = Signal(_summary(self._forms), reset_less=True)
        last_hop = link.dscp == self.dscp.trimmed_last_hop
        with m.If(beat.valid):
            m.d.sync += [
                summary.addressed.eq(link.ours & (link.ipv4 | link.ipv6) & beat.ports.any()),
                summary.admitted.eq(beat.admitted & beat.ports.bit_select(form.transport, 1)),
                summary.transport.eq(form.transport),
                summary.ipv6.eq(form.ipv6),
                summary.write.eq(form.operation.matches(*WRITES)),
                summary.marks.marked.eq(link.ecn == ECN_CE),
                summary.marks.trimmed.eq((link.dscp == self.dscp.trimmed) | last_hop),
                summary.marks.last_hop.eq(last_hop),
                summary.last_byte.eq(beat.last_byte),
                summary.stub_end.eq(planned(form, lambda plan: max(plan.stub_end - ORIGIN, 0))),
                summary.empty_end.eq(planned(form, lambda plan: plan.end + 1 - ORIGIN)),
                summary.ip_end.eq(beat.icrc_word + 1),
            ]
        for length in fields.passing("udp", "length"):
            start = planned(form, lambda plan: plan.ip_end - ORIGIN)
            m.d.sync += [
                summary.udp_end.eq(self._forms.words(length, start)),
                summary.udp_pad.eq(-length[:2] if self._forms.unpadded else length[:2].any()),
            ]
        for pad in dict.fromkeys(each.pad for each in self._forms.framings if each.pad):
            fields.capture(summary.pad, *pad)
        if self._forms.unpadded:
            with m.If(beat.valid & self._forms.is_unpadded(form.transport)):
                m.d.sync += summary.pad.eq(beat.pad)
        if self._forms.native:
            m.d.sync += summary.native.eq(form.native)
        return summary

    def _faults(self, m: Module, fields: Fields) -> data.View:
        """Two cycles after each beat, what its inner packet has shown so far."""
        own, lengths = self.address, [*fields.pieces("ipv4", "length"), *fields.pieces("ipv6", "length")]
        # The parser has looked at the protocol, if that may be other than UDP.
        udp = {} if self._forms.native else {"protocol": PROTOCOL_UDP}
        signs = {
            "foreign": [
                *fields.differences("ipv4", version=4, words=IPV4_WORDS, **udp),
                *fields.differences("ipv4", more_fragments=0, fragment_offset=0, destination=own.ipv4),
                *fields.differences("ipv6", version=6, **udp, destination=own.ipv6),
            ],
            "uneven": [there & length[:2].any() for there, _, length in lengths],
        }
        faults, first = Signal(data.StructLayout(dict.fromkeys(signs, 1)), reset_less=True), Signal()
        m.d.sync += first.eq(self.beat.valid & self.beat.at[self._grid.locate(IP_WORD - 1)[0]])
        for name, terms in signs.items():
            seen = Signal(len(terms), name=f"seen_{name}", reset_less=True)
            m.d.sync += [seen.eq(Cat(terms)), faults[name].eq(seen.any() | faults[name] & ~first)]
        return faults
