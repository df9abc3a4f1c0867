"""The CRC of a payload that is not padded, which may start at any byte and have its high byte first.

Such a frame has the words that it would have with a pad. Its CRC starts `pad` bytes before the last of them.
"""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import PureInterface

from mrcnic_hw.lanes.wire.beats import words_in
from mrcnic_hw.lanes.wire.forms import Crc
from mrcnic_hw.lanes.wire.headers import WORD_BITS
from mrcnic_hw.lanes.wire.icrc import shifted
from mrcnic_hw.lib.bits import swap_bytes

_PADS = range(WORD_BITS // 8)


def _ordered(word: Value, low_first: Value) -> Value:
    return Mux(low_first, word, swap_bytes(word))


def cancelling(m: Module, crc: Crc, beat: PureInterface, low_first: Value) -> Value:
    """A `parsed_beat`'s data with a pad, and a last word that brings the sum to 0 if its CRC is right."""
    words, pad = words_in(beat.data), beat.pad
    slot_bits = len(words).bit_length() - 1
    slot, earlier = beat.icrc_word[:slot_bits], Signal(WORD_BITS, name="earlier_word", reset_less=True)
    with m.If(beat.valid):
        m.d.sync += earlier.eq(words[-1])
    ending = Signal(2 * WORD_BITS, name="ending")
    state, cancel = Signal(WORD_BITS, name="stated"), Signal(WORD_BITS, name="cancel")
    m.d.comb += [
        ending.eq(Cat(Array([earlier, *words[:-1]])[slot], Array(words)[slot])),
        state.eq(~_ordered(Value.cast(Array(ending[32 - 8 * n :][:32] for n in _PADS)[pad]), low_first)),
        cancel.eq(Array(shifted(crc, state, 8 * n) for n in _PADS)[pad]),
    ]
    unpadded = Const(-1, WORD_BITS).as_unsigned() >> pad.shift_left(3)
    here, coming = beat.index == beat.icrc_word[slot_bits:], beat.index + 1 == beat.icrc_word[slot_bits:]
    last = [here & (slot == place) for place in range(len(words))] + [coming & (slot == 0)]
    return Cat(
        Mux(last[place], cancel, Mux(last[place + 1], word & unpadded, word))
        for place, word in enumerate(words)
    )


def without_pad(crc: Crc, state: Value, pad: Value) -> Value:
    """The state before that many bytes of zeros."""
    return Value.cast(Array(shifted(crc, state, -8 * n) for n in _PADS)[pad])


def spread(value: Value, pad: Value, low_first: Value) -> tuple[Value, Value]:
    """What a CRC adds to the last word of payload, and the word after that."""
    both = Cat(Const(0, WORD_BITS), _ordered(value, low_first)) >> pad.shift_left(3)
    return both[:WORD_BITS], both[WORD_BITS:]
