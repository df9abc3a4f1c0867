"""Which frames are packets for this NIC."""

from enum import Enum

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_hw.descriptors import LENGTH_BITS
from mrcnic_hw.lanes.wire.beats import Grid
from mrcnic_hw.lanes.wire.fields import WORD_INDEX_BITS, Fields, parsed_beat
from mrcnic_hw.lanes.wire.headers import (
    ECN_CE,
    IP_WORD,
    MAX_HEADER_WORDS,
    PROTOCOL_UDP,
    is_write,
    planned,
    words_of,
)
from mrcnic_hw.lanes.wire.unwrapper import ORIGIN, POSITION_BITS
from mrcnic_hw.lib.bits import saturate
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.protocol import RcOpcode

_MRC_OPCODES = "110-----"
_RC_OPCODES = ("000-----", RcOpcode.CNP)

Marks = data.StructLayout({"marked": 1, "trimmed": 1, "last_hop": 1})
"""What the switches did to a packet."""

_HeaderWord = range(MAX_HEADER_WORDS + 1)
_Outline = data.StructLayout(
    {
        "addressed": 1,
        "ipv6": 1,
        "write": 1,
        "marks": Marks,
        "pad": 2,
        "last_byte": POSITION_BITS,
        "stub_end": _HeaderWord,
        "empty_end": _HeaderWord,
        "ip_end": WORD_INDEX_BITS,
        "udp_end": WORD_INDEX_BITS,
        "udp_uneven": 1,
    }
)
"""A frame so far. Each end is the word, less `ORIGIN`, that follows: the METH and any TSETH of a write,
the packet if it had no payload, and the packet by its IP and its UDP length."""


class Finding(Enum):
    GOOD = 0
    FOREIGN = 1
    MALFORMED = 2
    BAD_ICRC = 3


class Screen(wiring.Component):
    """Apply the receive rules up to the iCRC, but for `control.enabled`. One frame a cycle, in three cycles.

    Fields are compared as they pass, so no header is kept.

    Members
    -------
    control, dscp, address : In
        The registers.
    beat, intact : In
        The `FrameParser`'s `early` and `intact`.
    done : Out
        The other outputs describe a frame.
    finding : Out(Finding)
    marks, length : Out
        For the descriptor.
    unstamped : Out
        It was trimmed before the end of its METH, or of its TSETH if it had one.
    holdable : Out
        It is a write whose payload a lane would hold.
    first_slot : Out
        The word of its first row at which the payload starts.
    busy : Out
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        self._grid = Grid(config.data_bits, ORIGIN)
        super().__init__(
            {
                **{name: In(layout_of(NIC_REGISTERS[name])) for name in ("control", "dscp", "address")},
                "beat": In(parsed_beat(config.data_bits, config.roce)),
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
        fields = Fields(m, self.beat)
        outline, faults = self._outline(m, fields), self._faults(m, fields)

        def holds(words: Value) -> Value:
            needed, last_byte = Cat(Const(1, 2), words), outline.last_byte
            return last_byte[len(needed) :].any() | (last_byte[: len(needed)] >= needed)

        def holds_after_ip(words: int) -> Value:
            ipv6, ipv4 = (IP_WORD + words_of(ip) + words - ORIGIN for ip in ("ipv6", "ipv4"))
            return holds(Mux(outline.ipv6, ipv6, ipv4))

        checks = {
            "ours": outline.addressed & holds_after_ip(words_of("udp")),
            "has_bth": holds_after_ip(words_of("udp") + words_of("bth")),
            "write": outline.write,
            "stub": holds(outline.stub_end),
            "whole": holds(outline.ip_end),
            "agreed": ~outline.write | (outline.udp_end == outline.ip_end) & ~outline.udp_uneven,
        }
        passed = Signal(data.StructLayout(dict.fromkeys(checks, 1)), reset_less=True)
        ended, valid, carrying = Signal(), Signal(), Signal(reset_less=True)
        marks, first_slot = Signal(Marks, reset_less=True), Signal.like(self.first_slot)
        length = Signal(range(-1 << POSITION_BITS - 1, 1 << POSITION_BITS - 1), reset_less=True)

        m.d.sync += [ended.eq(self.beat.valid & self.beat.last), valid.eq(ended), self.done.eq(valid)]
        with m.If(ended):
            m.d.sync += [
                passed.eq(Cat(checks.values())),
                marks.eq(outline.marks),
                carrying.eq(outline.write & ~outline.marks.trimmed),
                first_slot.eq(outline.empty_end - 1),
                length.eq(
                    outline.ip_end.shift_left(2) - Cat(Mux(outline.write, outline.pad, 0), outline.empty_end)
                ),
            ]

        sound = Mux(marks.trimmed, passed.write, passed.whole & passed.agreed & ~faults.uneven & ~length[-1])
        foreign, unknown = faults.foreign, faults.not_mrc
        if self._config.roce:
            foreign |= faults.not_mrc_port & faults.not_rc_port
            unknown = (unknown | faults.not_mrc_port) & (faults.not_rc | faults.not_rc_port | marks.trimmed)
        with m.If(valid):
            with m.If(~passed.ours | foreign):
                m.d.sync += self.finding.eq(Finding.FOREIGN)
            with m.Elif(~passed.has_bth | unknown | ~sound):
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

    def _outline(self, m: Module, fields: Fields) -> data.View:
        """One cycle after each beat."""
        beat, link, form = self.beat, self.beat.link, self.beat.form
        outline, last_hop = Signal(_Outline, reset_less=True), link.dscp == self.dscp.trimmed_last_hop
        with m.If(beat.valid):
            m.d.sync += [
                outline.addressed.eq(link.ours & (link.ipv4 | link.ipv6)),
                outline.ipv6.eq(form.ipv6),
                outline.write.eq(is_write(form.kind)),
                outline.marks.marked.eq(link.ecn == ECN_CE),
                outline.marks.trimmed.eq((link.dscp == self.dscp.trimmed) | last_hop),
                outline.marks.last_hop.eq(last_hop),
                outline.last_byte.eq(beat.last_byte),
                outline.stub_end.eq(planned(form, lambda plan: plan.starts.get("reth", ORIGIN) - ORIGIN)),
                outline.empty_end.eq(planned(form, lambda plan: plan.end + 1 - ORIGIN)),
                outline.ip_end.eq(beat.icrc_word + 1),
            ]
        for length in fields.passing("udp", "length"):
            m.d.sync += [
                outline.udp_end.eq(length[2:] + planned(form, lambda plan: plan.starts["udp"] - ORIGIN)),
                outline.udp_uneven.eq(length[:2].any()),
            ]
        fields.capture(outline.pad, "bth", "pad")
        return outline

    def _faults(self, m: Module, fields: Fields) -> data.View:
        """Two cycles after each beat, what its inner packet has shown so far."""
        own, lengths = self.address, [*fields.pieces("ipv4", "length"), *fields.pieces("ipv6", "length")]
        other_port = fields.differences("udp", destination=self.control.udp_port)

        def other_than(*opcodes: str | int) -> list[Value]:
            pieces = fields.pieces("bth", "opcode")
            unlike = [there & ~opcode.matches(*opcodes) for there, _, opcode in pieces]
            return [*fields.differences("bth", version=0), *unlike]

        signs = {
            "foreign": [
                *fields.differences("ipv4", version=4, words=words_of("ipv4"), protocol=PROTOCOL_UDP),
                *fields.differences("ipv4", more_fragments=0, fragment_offset=0, destination=own.ipv4),
                *fields.differences("ipv6", version=6, protocol=PROTOCOL_UDP, destination=own.ipv6),
                *([] if self._config.roce else other_port),
            ],
            "not_mrc": other_than(_MRC_OPCODES),
            "uneven": [there & length[:2].any() for there, _, length in lengths],
        }
        if self._config.roce:
            signs["not_rc"], signs["not_mrc_port"] = other_than(*_RC_OPCODES), other_port
            signs["not_rc_port"] = fields.differences("udp", destination=ROCE_UDP_PORT)
        faults, first = Signal(data.StructLayout(dict.fromkeys(signs, 1)), reset_less=True), Signal()
        m.d.sync += first.eq(self.beat.valid & self.beat.at[self._grid.locate(IP_WORD - 1)[0]])
        for name, terms in signs.items():
            seen = Signal(len(terms), name=f"seen_{name}", reset_less=True)
            m.d.sync += [seen.eq(Cat(terms)), faults[name].eq(seen.any() | faults[name] & ~first)]
        return faults
