"""The headers of a frame that is being built."""

from itertools import product

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from mrcnic_hw.lanes.wire.beats import Grid
from mrcnic_hw.lanes.wire.forms import Forms, Plan
from mrcnic_hw.lanes.wire.headers import (
    IP_WORD,
    IPV4_WORDS,
    OUTER_WORDS,
    SEGMENT_WORDS,
    WORD_BITS,
    WRAPPING_WORDS,
    Front,
    Wrapping,
    header_word,
)
from mrcnic_hw.lanes.wire.placement import Placement
from mrcnic_hw.lib.layout import Named


def frame_headers(forms: Forms) -> wiring.Signature:
    """All of a frame but its payload.

    The lengths and the IPv4 checksum (give 0) are filled in later, the UDP length only with `own_udp_length`.
    The source addresses, the outer destination and the SRH's `segment` are read only as they are sent. So is
    `low_first`, the order of a plain CRC's bytes.
    """
    shapes = {"form": forms.layout, "wrapping": Named(Wrapping), "front": Front, "own_udp_length": 1}
    shapes |= {"headers": data.StructLayout(forms.headers), "segment": WORD_BITS * SEGMENT_WORDS}
    shapes |= {"low_first": 1} if forms.unpadded else {}
    return wiring.Signature({name: Out(shape) for name, shape in shapes.items()})


def with_payload(length: Value, words: Value) -> Value:
    """That many words, and those of a payload with its pad."""
    return (length + Cat(Const(3, 2), words))[2:]


def _ip_words(plan: Plan) -> int:
    """What the IP header's length field counts, but for the payload."""
    return plan.end + 1 - plan.starts.get("ipv4", plan.ip_end)


class HeaderStack:
    """Keeps one frame's headers from its `start`, and gives them a beat at a time."""

    def __init__(
        self, m: Module, grid: Grid, forms: Forms, given: wiring.PureInterface, start: Value, length: Value
    ) -> None:
        self._grid, self._forms = grid, forms
        self.form = Signal(forms.layout, name="frame_form", reset_less=True)
        self.wrapping = Signal(Wrapping, name="frame_wrapping", reset_less=True)
        self._headers, self._front = Signal.like(given.headers, name="frame_headers"), Signal(Front)
        self._segment = given.segment
        headers = Signal.like(given.headers, name="kept_headers", reset_less=True)
        front = Signal(Front, name="kept_front", reset_less=True)

        ip_words = with_payload(length, forms.planned(given.form, _ip_words))
        udp_words = with_payload(length, forms.planned(given.form, lambda p: p.end + 1 - p.ip_end))
        ip_bytes, udp_bytes = ip_words.shift_left(2), udp_words.shift_left(2)
        if forms.unpadded:
            pad = Mux(forms.is_unpadded(given.form.transport), (-length)[:2], 0)
            ip_bytes, udp_bytes = ip_bytes - pad, udp_bytes - pad
        with m.If(start):
            m.d.sync += [self.form.eq(given.form), self.wrapping.eq(given.wrapping)]
            m.d.sync += [front.eq(given.front), headers.eq(given.headers)]
            m.d.sync += [headers[ip].length.eq(ip_bytes) for ip in ("ipv4", "ipv6")]
            with m.If(given.own_udp_length):
                m.d.sync += headers.udp.length.eq(udp_bytes)

        between = Mux(self.wrapping == Wrapping.ROUTED, 4 * WRAPPING_WORDS[Wrapping.ROUTED], 4 * OUTER_WORDS)
        m.d.comb += [
            self._headers.eq(headers),
            *(self._headers[ip].source.eq(given.headers[ip].source) for ip in ("ipv4", "ipv6")),
            self._front.eq(front),
            *(self._front[name].source.eq(given.front[name].source) for name in ("ethernet", "outer")),
            self._front.outer.destination.eq(given.front.outer.destination),
            self._front.outer.length.eq(headers.ipv6.length + between),
        ]

    def beat(self, m: Module, at_front: Value, at: Value, *, when: Value) -> Value:
        """One cycle later, the header words of a beat, counted from the frame's start and from IP's."""
        grid, forms, front, wrapping = self._grid, self._forms, self._front, self.wrapping
        placement = Placement(grid, [pair for each in forms.framings for pair in each.alike])
        srh, routed = Cat(self._segment, front.srh), wrapping == Wrapping.ROUTED
        placement.add("ethernet", front.ethernet, [(grid, at_front, 0, 1)])
        placement.add("outer", front.outer, [(grid, at_front, IP_WORD, wrapping != Wrapping.NONE)])
        placement.add("srh", srh, [(grid, at_front, IP_WORD + OUTER_WORDS, routed)])

        grids = {grid: Const(1)}
        if grid.turned != grid:
            grids = {grid: wrapping != Wrapping.BARE, grid.turned: wrapping == Wrapping.BARE}
        for name in forms.headers:
            starts = product(grids.items(), forms.places(name, self.form))
            places = ((lying, at, start, there & applies) for (lying, applies), (start, there) in starts)
            placement.add(name, self._headers[name], places)
        return placement.beat(m, when=when)

    def ipv4_sum(self, m: Module, *, when: Value) -> Value:
        """One cycle later, the sum of the IPv4 header's halfwords."""
        words = [header_word(self._headers.ipv4, index) for index in range(IPV4_WORDS)]
        sums = [Signal(17, name=f"word_sum{index}", reset_less=True) for index in range(len(words))]
        with m.If(when):
            m.d.sync += [total.eq(word[:16] + word[16:]) for total, word in zip(sums, words, strict=True)]
        return (sums[0] + sums[1] + sums[2]) + (sums[3] + sums[4])
