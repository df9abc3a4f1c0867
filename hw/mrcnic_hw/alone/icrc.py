"""The invariant CRC without a NIC."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lanes.wire.beats import Grid, words_in
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.headers import IP_WORD, WORD_BITS
from mrcnic_hw.lanes.wire.icrc import IcrcSum, residue, shifted
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import last_kept
from mrcnic_hw.transports.mrc.headers import MrcFormat

_LEAD_BITS = 16
"""Before a frame, to put its IP header on a word boundary."""
_IPV6_BIT = 5
"""Of the IP header's first byte."""


class Icrc(wiring.Component):
    """The iCRC of each MRC or RoCEv2 frame, at one beat a cycle, `latency` cycles after its last beat.

    A frame is Ethernet without a VLAN tag, then IPv4 or IPv6 without options or an outer header, and ends
    where the iCRC would begin. Given with its iCRC, an intact frame yields `INTACT`.

    Members
    -------
    frames : In(stream.Signature(Beat, always_ready=True))
        With or without gaps.
    crcs : Out(stream.Signature(32, always_ready=True))
        The first byte on the wire is lowest.
    """

    _FORMS = Forms([MrcFormat()])
    INTACT = residue(_FORMS.crcs[0], 0) ^ (1 << WORD_BITS) - 1

    def __init__(self, data_bits: int) -> None:
        self._grid = Grid(NicConfig(data_bits=data_bits).data_bits, self._FORMS.header_words)
        self.latency = 2 + self._grid.slot_bits
        super().__init__(
            {
                "frames": In(stream.Signature(Beat(data_bits), always_ready=True)),
                "crcs": Out(stream.Signature(WORD_BITS, always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        grid, crc, frames = self._grid, self._FORMS.crcs[0], self.frames
        m.submodules.sum = total = IcrcSum(grid, crc, turnable=False)
        carried, at, ipv6 = Signal(_LEAD_BITS), Signal(grid.header_beats, init=1), Signal()
        kept, (beat, slot) = frames.p.keep[:: WORD_BITS // 8], grid.locate(IP_WORD)
        m.d.comb += [
            total.data.eq(Cat(carried, frames.p.data)),
            total.at.eq(at),
            total.counted.eq(Mux(frames.valid, kept, 0)),
            total.ipv6.eq(Mux(at[beat], words_in(total.data)[slot][_IPV6_BIT], ipv6)),
        ]
        with m.If(frames.valid):
            m.d.sync += [carried.eq(frames.p.data[-_LEAD_BITS:]), ipv6.eq(total.ipv6)]
            m.d.sync += at.eq(Mux(frames.p.last, 1, at << 1))

        ended: Value = frames.valid & frames.p.last
        zeros: Value = ~last_kept(kept)
        """The words that fill the last beat, which the sum must take back."""
        state: Value = total.state
        for stage in range(self.latency):
            if (bit := stage - 2) >= 0:
                unwound = Mux(zeros[bit], shifted(crc, state, -WORD_BITS << bit), state)
                state = _delayed(m, unwound, f"state{stage}")
            ended, zeros = _delayed(m, ended, f"ended{stage}"), _delayed(m, zeros, f"zeros{stage}")
        m.d.comb += [self.crcs.valid.eq(ended), self.crcs.p.eq(~state)]
        return m


def _delayed(m: Module, value: Value, name: str) -> Signal:
    later = Signal(len(value), name=name)
    m.d.sync += later.eq(value)
    return later
