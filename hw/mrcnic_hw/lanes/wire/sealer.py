"""The last steps in building a frame."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lanes.wire.beats import Grid, words_in
from mrcnic_hw.lanes.wire.forms import Crc, Forms
from mrcnic_hw.lanes.wire.headers import IP_WORD, WORD_BITS
from mrcnic_hw.lanes.wire.icrc import IcrcSum, shifted
from mrcnic_hw.lanes.wire.trailer import spread, without_pad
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
            **({"native": 1} if forms.native else {}),
            # The bytes of zeros after the payload that the frame is not to have.
            **({"pad": 2} if forms.unpadded else {}),
        }
    )


class Sealer(wiring.Component):
    """Fill in the IPv4 checksum and the iCRC, and drop the two bytes that precede the frame.

    One beat a cycle, after 4 cycles at 32 bits, 5 up to 128 and 6 above; or one more if any transport is
    unpadded. The pipeline stands still while `frames.ready` is low, and so must its source.

    Members
    -------
    data, marks : In
        The beats of a frame, without gaps, with zeros in both fields and after the iCRC.
    low_first : In, only if any transport is unpadded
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
                **({"low_first": In(1)} if forms.unpadded else {}),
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
            if crc.zeros and self._forms.native:
                m.d.comb += icrc.native.eq(self.marks.native)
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

            if self._forms.unpadded:
                self._seal_anywhere(m, beat, marked, states)
            else:
                filled = self._filled(beat, marked, ~self._forms.of_own_crc(marked.transport, states))
                self._emit(m, *self._stage(m, "sealed", Cat(filled), marked), following=filled[0])
        m.d.comb += self.busy.eq(Cat(self._valid).any())
        return m

    def _seal_anywhere(self, m: Module, beat: Value, coming: data.View, states: dict[Crc, Value]) -> None:
        """A CRC that takes the place of the pad may start in the beat before the last, and end there too."""
        states = {
            crc: without_pad(crc, each, coming.pad) if crc.zeros else each for crc, each in states.items()
        }
        state = Signal(WORD_BITS, name="unpadded_state", reset_less=True)
        m.d.sync += state.eq(self._forms.of_own_crc(coming.transport, states))
        beat, marked = self._stage(m, "unpadded", beat, coming)
        low_first = self.low_first | ~self._forms.is_unpadded(marked.transport)
        in_pad, rest = spread(~state, marked.pad, low_first)
        ends = [marked.last & (marked.icrc_slot == slot) for slot in range(1, self._grid.words)]
        ends.append(coming.last & ~marked.last & (marked.icrc_slot == 0))
        words = zip(self._filled(beat, marked, rest), ends, strict=True)
        filled = [word | Mux(ends_payload, in_pad, 0) for word, ends_payload in words]

        beat, sealed = self._stage(m, "sealed", Cat(filled), marked)
        self._emit(m, beat, sealed, following=filled[0])
        out, short = self.frames.p, (sealed.icrc_slot == 0) & sealed.pad[1]
        with m.If(sealed.last):
            m.d.sync += [self.frames.valid.eq(~short), out.keep.eq(self._last_keep(sealed) >> sealed.pad)]
        with m.Elif(sealed.valid & marked.last & short):
            m.d.sync += [out.last.eq(1), out.keep[-1].eq(~sealed.pad[0])]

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
        with m.If(marked.valid if crc.zeros else marked.last):
            for bit in range(low, min(low + _UNWINDS_PER_STAGE, len(zeros))):
                step = Signal(len(state), name=f"unwinding{bit}")
                m.d.comb += step.eq(Mux(zeros[bit], shifted(crc, state, -WORD_BITS << bit), state))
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

    def _last_keep(self, marked: data.View) -> Value:
        return Value.cast(
            Array((1 << 4 * slot + 2) - 1 for slot in range(self._grid.words))[marked.icrc_slot]
        )

    def _emit(self, m: Module, beat: Value, marked: data.View, *, following: Value) -> None:
        out = self.frames.p
        m.d.sync += self.frames.valid.eq(marked.valid)
        with m.If(marked.valid):
            m.d.sync += [
                out.data.eq(Cat(beat[16:], Mux(marked.last, 0, following[:16]))),
                out.keep.eq(Mux(marked.last, self._last_keep(marked), -1)),
                out.last.eq(marked.last),
            ]
