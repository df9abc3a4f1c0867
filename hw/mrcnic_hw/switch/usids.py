"""The next destination of an SRv6 frame."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.switch import words
from mrcnic_hw.switch.header import Header
from mrcnic_hw.switch.parser import PARSED

NEXT_DESTINATION = data.StructLayout({"octets": 128, "from_srh": 1})
"""An IPv6 address, the first byte lowest, and whether it used up the SRH's segment."""

_ROWS = 4


class UsidPopper(wiring.Component):
    """Pop the first uSID, or after the last take the SRH's segment (RFC 9800, End.X with NEXT-CSID).

    The segment comes after the destination that it replaces, so results wait here for the `Backlog`. There is
    one for every frame, SRv6 or not. Each can be taken one cycle after `complete`, and is taken within three,
    or else before the next, so the RAM cannot fill and is never read where it is being written.

    Members
    -------
    parsed : In(PARSED)
    available : Out
    take : In
    destination : Out
        From the cycle after `take` until the next.
    """

    def __init__(self) -> None:
        super().__init__(
            {"parsed": In(PARSED), "available": Out(1), "take": In(1), "destination": Out(NEXT_DESTINATION)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        header = Header(self.parsed.header)
        later_usids = header.octets(words.SRV6_LATER_USIDS)
        segment_left = (
            self.parsed.has_segment
            & (header.next_header == words.PROTOCOL_ROUTING)
            & (header.word(words.SRH_TYPE_AND_LEFT) == words.SRH_TYPE << 8 | 1)
        )
        from_srh = segment_left & ~later_usids.any()
        popped = Cat(header.octets(words.SRV6_LOCATOR), later_usids)
        destination = Mux(from_srh, header.octets(words.SRH_SEGMENT), popped)

        m.submodules.results = results = Ram(NEXT_DESTINATION, _ROWS)
        tail, head = Signal(range(_ROWS)), Signal(range(_ROWS))
        m.d.sync += [tail.eq(tail + self.parsed.complete), head.eq(head + self.take)]
        m.d.comb += [
            *results.write(tail, Cat(destination, from_srh), when=self.parsed.complete),
            *results.read(head, when=self.take),
            self.available.eq(head != tail),
            self.destination.eq(results.read_data),
        ]
        return m
