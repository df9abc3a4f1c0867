"""The first steps in parsing a frame: everything in front of the inner IP header."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lanes.wire.beats import Grid
from mrcnic_hw.lanes.wire.headers import (
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    IP_WORD,
    MAX_SRH_LENGTH,
    OUTER_WORDS,
    PROTOCOL_IPV6,
    PROTOCOL_ROUTING,
    SRH_ROUTING_TYPE,
    WORD_BITS,
)
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import last_kept, swap_bytes

ORIGIN = 1
"""A frame's first two bytes are set aside, so the beats start with this word."""
POSITION_BITS = 18
"""A byte's position in a frame. It stops growing in the upper half, which no IP packet reaches."""

_SOURCE_BYTE = 6
_IP_BYTE = 14
_SRH_BYTE = _IP_BYTE + 4 * OUTER_WORDS

Link = data.StructLayout({"ours": 1, "ipv4": 1, "ipv6": 1, "ecn": 2, "dscp": 6})
"""Whether the frame is for this MAC and VLAN, its IP version if any, and its outermost IP header's class."""


class Unwrapper(wiring.Component):
    """Align each frame to words, and move its inner IP packet to where a plain one would be (MRC 9.3.5.1).

    A beat leaves one cycle after the next arrives, or two after itself if it is the last. Once a header
    proves to be an outer one, beats are dropped, and `at` and `index` start again before the inner header.

    Members
    -------
    frames : In(stream.Signature(Beat))
        Always ready.
    mac : In
    member : In
        With a last beat: the frame is on the NIC's VLAN. Its tag is already gone.
    valid, data, last : Out
        In front of the IP header only the source MAC is sure, and a last beat may be empty.
    at, index : Out
        Which beat it is: one-hot for those of the header, and as a number.
    link, last_byte : Out
        Complete with the last beat. `last_byte` is a position in the frame without its outer headers.
    busy : Out
    """

    def __init__(self, grid: Grid) -> None:
        self._grid, data_bits = grid, grid.data_bits
        self._byte_bits = grid.slot_bits + 2
        super().__init__(
            {
                "frames": In(stream.Signature(Beat(data_bits))),
                "mac": In(48),
                "member": In(1, init=1),
                "valid": Out(1),
                "data": Out(data_bits),
                "last": Out(1),
                "at": Out(grid.header_beats),
                "index": Out(POSITION_BITS - self._byte_bits),
                "link": Out(Link),
                "last_byte": Out(POSITION_BITS),
                "busy": Out(1),
            }
        )
        self._coming = Signal(grid.header_beats, name="coming", init=1)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beat, grid = self.frames.p, self._grid
        held, last, at = Signal(), Signal(), Signal.like(self._coming, init=0)
        raw, end = Signal.like(beat.data, reset_less=True), Signal(self._byte_bits, reset_less=True)
        m.d.comb += [self.frames.ready.eq(1), self.busy.eq(held | self.valid)]
        with m.If(self.frames.valid):
            m.d.sync += [held.eq(1), raw.eq(beat.data), last.eq(beat.last), end.eq(last_kept(beat.keep))]
            m.d.sync += [at.eq(self._coming), self._coming.eq(Mux(beat.last, 1, self._coming << 1))]
        with m.Elif(last):
            m.d.sync += held.eq(0)
        link, wrapped, offsets = self._read_front(m)

        source = Signal(48, reset_less=True)
        for position in range(0, 6, 2):
            for pair in self._bytes(m, _SOURCE_BYTE + position, 2):
                m.d.sync += source.word_select(position // 2, 16).eq(swap_bytes(pair))

        again = grid.locate(IP_WORD - 1)[0]
        restart = reduce(or_, (found & at[again + words // grid.words] for words, found in offsets.items()))
        turn = reduce(or_, (Mux(found, words % grid.words, 0) for words, found in offsets.items()))
        inside, lost, borrow = Signal(), Signal(), Signal()
        skipping = wrapped & ~inside & ~restart
        aligned, tail = Signal.like(raw, reset_less=True), Signal.like(end)
        latest = Signal(Link, reset_less=True)

        m.d.sync += self.valid.eq(0)
        with m.If(held & (last | self.frames.valid)):
            m.d.sync += [self.valid.eq(last | ~skipping), self.last.eq(last), latest.eq(link)]
            m.d.sync += [inside.eq((inside | restart) & ~last), lost.eq(skipping)]
            m.d.sync += Cat(tail, borrow).eq(end - turn.shift_left(2))
            with m.Switch(turn):
                for words in sorted({words % grid.words for words in offsets}):
                    with m.Case(words):
                        split = 16 + WORD_BITS * words
                        m.d.sync += aligned.eq(Cat(raw[split:], Mux(last, 0, beat.data[:split])))
            with m.If(restart):
                m.d.sync += [self.at.eq(1 << again), self.index.eq(again)]
                # This beat stands in for one that had the end of the source MAC.
                start = 8 * (_SOURCE_BYTE + 2) - WORD_BITS * ORIGIN - again * grid.data_bits
                m.d.sync += aligned[max(start, 0) : start + len(source)].eq(source[max(-start, 0) :])
            with m.Elif(at[0]):
                m.d.sync += [self.at.eq(1), self.index.eq(0)]
            with m.Else():
                m.d.sync += [self.at.eq(self.at << 1), self.index.eq(self.index + ~self.index[-1])]

        m.d.comb += [self.data.eq(aligned), self.link.eq(latest)]
        with m.If(~lost & ~(borrow & (self.index == 0))):
            m.d.comb += self.last_byte.eq(Cat(tail, self.index - borrow))
        return m

    def _bytes(self, m: Module, position: int, count: int = 1) -> Iterator[Value]:
        """Bytes that share a beat, as a number, under the condition that they are arriving."""
        index, lane = divmod(position, self._grid.data_bits // 8)
        with m.If(self.frames.valid & self._coming[index]):
            yield swap_bytes(self.frames.p.data[8 * lane : 8 * (lane + count)])

    def _read_front(self, m: Module) -> tuple[data.View, Value, dict[int, Value]]:
        """What the beats so far say: the link, whether there are outer headers, and of which length."""
        link, version6 = Signal(Link, reset_less=True), Signal()
        srh_length = Signal(range(MAX_SRH_LENGTH + 1))
        bare, routed, srh_next, srh_short, srh_type = (Signal() for _ in range(5))
        with m.If(self.frames.valid & self._coming[0]):
            m.d.sync += [bare.eq(0), routed.eq(0), srh_type.eq(0)]
        matching, member = Signal(3), Signal()
        with m.If(self.frames.valid):
            m.d.sync += member.eq(self.member)
        for index in range(len(matching)):
            for pair in self._bytes(m, _SOURCE_BYTE - 2 - 2 * index, 2):
                m.d.sync += matching[index].eq(pair == self.mac.word_select(index, 16))
        for ethertype in self._bytes(m, _IP_BYTE - 2, 2):
            m.d.sync += [link.ipv4.eq(ethertype == ETHERTYPE_IPV4), link.ipv6.eq(ethertype == ETHERTYPE_IPV6)]
        for first in self._bytes(m, _IP_BYTE, 2):
            m.d.sync += version6.eq(first[12:] == 6)
            # One bit tells version 6 from version 4.
            m.d.sync += Cat(link.ecn, link.dscp).eq(Mux(first[13], first[4:12], first[:8]))
        for protocol in self._bytes(m, _IP_BYTE + 6):
            m.d.sync += [bare.eq(protocol == PROTOCOL_IPV6), routed.eq(protocol == PROTOCOL_ROUTING)]
        for protocol in self._bytes(m, _SRH_BYTE):
            m.d.sync += srh_next.eq(protocol == PROTOCOL_IPV6)
        for length in self._bytes(m, _SRH_BYTE + 1):
            m.d.sync += [srh_length.eq(length), srh_short.eq(length[len(srh_length) :] == 0)]
        for routing_type in self._bytes(m, _SRH_BYTE + 2):
            m.d.sync += srh_type.eq(routing_type == SRH_ROUTING_TYPE)

        outer, known = link.ipv6 & version6, Signal(Link)
        m.d.comb += [known.eq(link), known.ours.eq(matching.all() & member)]
        with_srh = outer & routed & srh_next & srh_short & srh_type
        offsets = {OUTER_WORDS: outer & bare}
        for units in range(MAX_SRH_LENGTH + 1):
            offsets[OUTER_WORDS + 2 + 2 * units] = with_srh & (srh_length == units)
        return known, outer & (bare | routed), offsets
