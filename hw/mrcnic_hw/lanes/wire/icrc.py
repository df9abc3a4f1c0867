"""The invariant CRC: 32 bits over eight bytes of ones and the IP packet, with its variant fields as ones.

The first four of those bytes cancel the initial value, and zeros leave a state of zero alone. So the sum
starts at zero in the beat that has the word before the IP header. It reads that word as ones, and any before
it as zeros. MRC 6.2.2.1 takes it from InfiniBand; here each transport gives its polynomial and fields.
One that does not pad its payload has a plain CRC instead, from the source address on.
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import or_, xor

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lanes.wire.beats import Grid, words_in
from mrcnic_hw.lanes.wire.forms import Crc
from mrcnic_hw.lanes.wire.headers import IP_WORD, WORD_BITS

_ONES = (1 << WORD_BITS) - 1
_CHUNK_BITS = 64
"""Verilator computes with signals of up to this width as whole numbers."""


def _forward(crc: Crc, state: int, bits: int) -> int:
    """The state after that many zero bits."""
    for _ in range(bits):
        state = state >> 1 ^ (crc.polynomial if state & 1 else 0)
    return state


def _backward(crc: Crc, state: int, bits: int) -> int:
    for _ in range(bits):
        state = (state ^ crc.polynomial) << 1 | 1 if state >> 31 else state << 1
    return state


def _multiply(chunks: Sequence[Value], columns: Sequence[int]) -> Value:
    """The XOR of the columns whose bit is set in `chunks`, which are equally wide."""
    width, bits = len(chunks[0]), []
    for row in range(WORD_BITS):
        mask = sum((column >> row & 1) << bit for bit, column in enumerate(columns))
        terms = (chunk & Const(mask >> width * index, width) for index, chunk in enumerate(chunks))
        bits.append(reduce(xor, terms).xor())
    return Cat(bits)


@cache
def _beat_columns(crc: Crc, data_bits: int) -> list[int]:
    return [_forward(crc, 1, data_bits - bit) for bit in range(data_bits)]


def shifted(crc: Crc, state: Value, bits: int) -> Value:
    """The state after that many zeros, or if they are negative before them."""
    step = _forward if bits > 0 else _backward
    return _multiply([state], [step(crc, 1 << bit, abs(bits)) for bit in range(WORD_BITS)]) if bits else state


def residue(crc: Crc, words: int) -> int:
    """The state after a packet, its correct iCRC and that many words of zeros."""
    return _forward(crc, _ONES, WORD_BITS * (words + 1))


class IcrcSum(wiring.Component):
    """The running CRC of a frame, one beat a cycle. `state` includes a beat two cycles after it is given.

    Members
    -------
    advance : In
        Nothing moves while this is low.
    data, at, ipv6, native : In
        A beat, which of the header's beats it is, and the frame's form. Only a plain CRC has `native`.
    turned : In
        The frame lies in the grid's `turned`. Only if the sum is `turnable`.
    counted : In
        The beat's words that belong to the sum. The others count as zeros, but a beat with none is left out.
    state : Out
    """

    def __init__(self, grid: Grid, crc: Crc, *, turnable: bool) -> None:
        self._grid, self._crc = grid, crc
        self._grids = [grid, grid.turned] if turnable and grid.turned != grid else [grid]
        super().__init__(
            {
                "advance": In(1, init=1),
                "data": In(grid.data_bits),
                "at": In(self._grids[-1].header_beats),
                "turned": In(1),
                "ipv6": In(1),
                **({"native": In(1)} if crc.zeros else {}),
                "counted": In(grid.words),
                "state": Out(WORD_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = self._grid.data_bits
        width = min(bits, _CHUNK_BITS)
        masked = [Signal(width, name=f"masked{index}", reset_less=True) for index in range(bits // width)]
        valid, first, leading = Signal(), Signal(), Signal(width)
        m.d.comb += leading.eq(masked[0] ^ Mux(first, 0, self.state))
        with m.If(self.advance):
            m.d.sync += [
                valid.eq(self.counted[0]),
                first.eq(reduce(or_, (at[grid.locate(IP_WORD - 1)[0]] for grid, at in self._ats()))),
            ]
            with m.If(self.counted[0]):
                words, count = self._masked(), width // WORD_BITS
                for index, chunk in enumerate(masked):
                    m.d.sync += chunk.eq(Cat(words[index * count : (index + 1) * count]))
            with m.If(valid):
                m.d.sync += self.state.eq(_multiply([leading, *masked[1:]], _beat_columns(self._crc, bits)))
        return m

    def _ats(self) -> list[tuple[Grid, Value]]:
        """For each grid, `at` if the frame lies in it."""
        if len(self._grids) == 1:
            return [(self._grid, self.at)]
        return [(grid, Mux(self.turned == index, self.at, 0)) for index, grid in enumerate(self._grids)]

    def _plainly(self, value: Value, word: int, there: Value) -> Value:
        zeros, ones = (
            [mask >> WORD_BITS * word & _ONES for mask in masks]
            for masks in (self._crc.zeros, self._crc.ones)
        )
        if any(zeros):
            value &= ~Mux(there, Array(Const(z, WORD_BITS) for z in zeros)[Cat(self.ipv6, self.native)], 0)
        return value ^ Mux(there, Mux(self.ipv6, *reversed(ones)), 0) if any(ones) else value

    def _masked(self) -> list[Value]:
        words = words_in(self.data)
        masks = [ones | _ONES << WORD_BITS * (IP_WORD - 1) for ones in self._crc.ones]
        for grid, at in self._ats():
            beat, first_slot = grid.locate(IP_WORD - 1)
            words[:first_slot] = [Mux(at[beat], 0, word) for word in words[:first_slot]]
            for word in range(IP_WORD - 1, grid.header_words):
                beat, slot = grid.locate(word)
                in_ipv4, in_ipv6 = (mask >> WORD_BITS * word & _ONES for mask in masks)
                if self._crc.zeros:
                    words[slot] = self._plainly(words[slot], word, at[beat])
                elif in_ipv4 or in_ipv6:
                    words[slot] |= Mux(at[beat], Mux(self.ipv6, in_ipv6, in_ipv4), 0)
        return [Mux(counted, word, 0) for counted, word in zip(self.counted, words, strict=True)]
