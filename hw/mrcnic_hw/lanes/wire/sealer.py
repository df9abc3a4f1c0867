"""The last steps in building a frame."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lanes.wire.beats import Grid, words_in
from mrcnic_hw.lanes.wire.forms import Crc, Forms
from mrcnic_hw.lanes.wire.headers import IP_WORD
from mrcnic_hw.lanes.wire.icrc import IcrcSum, unwind
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import swap_bytes

CHECKSUM_WORD = IP_WORD + 2
CHECKSUM_SUM_BITS = 19
_UNWINDS_PER_STAGE = 2


def marks(grid: Grid, forms: Forms) -> data.StructLayout:
    """What travels with each beat of a frame that is being built."""
    return data.StructLayout(
        {
            "valid": 1,
            "last": 1,
            "ipv6": 1,
            "turned": 1,
            "transport": range(len(forms.framings)),
            "at": grid.turned.header_beats,
            # The words that precede the iCRC, and in the last beat its slot.
            "counted": grid.words,
            "icrc_slot": grid.slot_bits,
            # The sum of the IPv4 header's halfwords, with the carries not yet added back.
            "header_sum": CHECKSUM_SUM_BITS,
        }
    )


class Sealer(wiring.Component):
    """Fill in the IPv4 checksum and the iCRC, and drop the two bytes that precede the frame.

    One beat a cycle, after 4 cycles at 32 bits, 5 up to 128 and 6 above. The pipeline stands still while
    `frames.ready` is low, and so must its source.

    Members
    -------
    data, marks : In
        The beats of a frame, without gaps, with zeros in both fields and after the iCRC.
    frames : Out(stream.Signature(Beat))
    busy : Out
    """

    def __init__(self, data_bits: int, forms: Forms) -> None:
        self._grid, self._forms = Grid(data_bits, forms.header_words), forms
        self._valid: list[Value] = []
        super().__init__(
            {
                "data": In(data_bits),
                "marks": In(marks(self._grid, forms)),
                "frames": Out(stream.Signature(Beat(data_bits))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        grid = self._grid
        self._valid = [self.frames.valid]
        states = {}
        for number, crc in enumerate(dict.fromkeys(self._forms.crcs)):
            m.submodules[f"icrc{number}"] = icrc = IcrcSum(grid, crc, turnable=True)
            m.d.comb += [icrc.advance.eq(self.frames.ready), icrc.data.eq(self.data)]
            m.d.comb += [icrc.at.eq(self.marks.at), icrc.counted.eq(self.marks.counted)]
            m.d.comb += [icrc.turned.eq(self.marks.turned), icrc.ipv6.eq(self.marks.ipv6)]
            states[crc] = icrc.state
        with m.If(self.frames.ready):
            beat, marked = self.data, self.marks
            for name in ("masked", "summed"):
                header_sum = marked.header_sum
                beat, marked = self._stage(m, name, beat, marked)
                m.d.sync += marked.header_sum.eq(header_sum[:16] + header_sum[16:])

            for low in range(0, grid.slot_bits, _UNWINDS_PER_STAGE):
                states = {crc: self._unwind(m, crc, state, marked, low) for crc, state in states.items()}
                beat, marked = self._stage(m, f"unwound{low}", beat, marked)

            filled = self._filled(beat, marked, ~self._forms.of_own_crc(marked.transport, states))
            self._emit(m, *self._stage(m, "sealed", Cat(filled), marked), following=filled[0])
        m.d.comb += self.busy.eq(Cat(self._valid).any())
        return m

    def _stage(self, m: Module, name: str, beat: Value, marked: data.View) -> tuple[Signal, data.View]:
        next_beat = Signal(len(beat), name=name, reset_less=True)
        next_marks = Signal(marked.shape(), name=f"{name}_marks")
        m.d.sync += next_marks.eq(marked)
        with m.If(marked.valid):
            m.d.sync += next_beat.eq(beat)
        self._valid.append(next_marks.valid)
        return next_beat, next_marks

    def _unwind(self, m: Module, crc: Crc, state: Value, marked: data.View, low: int) -> Signal:
        """Take back some of the zeros that fill the last beat."""
        zeros = (-marked.icrc_slot)[: self._grid.slot_bits]
        result = Signal(len(state), name=f"state{low}", reset_less=True)
        with m.If(marked.last):
            for bit in range(low, min(low + _UNWINDS_PER_STAGE, len(zeros))):
                step = Signal(len(state), name=f"unwinding{bit}")
                m.d.comb += step.eq(Mux(zeros[bit], unwind(crc, state, 1 << bit), state))
                state = step
            m.d.sync += result.eq(state)
        return result

    def _filled(self, beat: Value, marked: data.View, icrc: Value) -> list[Value]:
        words = [
            Mux(marked.last & (marked.icrc_slot == slot), icrc, word)
            for slot, word in enumerate(words_in(beat))
        ]
        index, slot = self._grid.locate(CHECKSUM_WORD)
        words[slot] |= Mux(
            marked.at[index] & ~marked.ipv6, swap_bytes(~marked.header_sum[:16]).shift_left(16), 0
        )
        return words

    def _emit(self, m: Module, beat: Value, marked: data.View, *, following: Value) -> None:
        out = self.frames.p
        last_keep = Array((1 << 4 * slot + 2) - 1 for slot in range(self._grid.words))[marked.icrc_slot]
        m.d.sync += self.frames.valid.eq(marked.valid)
        with m.If(marked.valid):
            m.d.sync += [
                out.data.eq(Cat(beat[16:], Mux(marked.last, 0, following[:16]))),
                out.keep.eq(Mux(marked.last, last_keep, -1)),
                out.last.eq(marked.last),
            ]
