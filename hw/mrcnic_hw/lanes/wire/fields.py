"""The fields of headers, as the beats of a received frame pass."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from amaranth.hdl import Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from mrcnic_hw.lanes.wire.beats import Grid, words_in
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.headers import WORD_BITS
from mrcnic_hw.lanes.wire.unwrapper import ORIGIN, POSITION_BITS, Link
from mrcnic_hw.lib.bits import swap_bytes

WORD_INDEX_BITS = POSITION_BITS - 3


def parsed_beat(data_bits: int, forms: Forms) -> wiring.Signature:
    """A beat from the `Unwrapper`, with what is known of its frame up to and including it.

    `ports` has a bit for each transport whose UDP port it is sent to. `admitted` says that the transport in
    `form` takes it for its own. `icrc_word` is where the IP length puts the iCRC, less `ORIGIN`. What a frame
    is too short for is left from others. Where any transport is unpadded, the IP length is `pad` bytes short
    of whole words.
    """
    grid = Grid(data_bits, forms.header_words, ORIGIN)
    shapes = {
        "valid": 1,
        "data": data_bits,
        "last": 1,
        "at": grid.header_beats,
        "index": POSITION_BITS - 2 - grid.slot_bits,
        "link": Link,
        "last_byte": POSITION_BITS,
        "form": forms.layout,
        "ports": len(forms.framings),
        "admitted": 1,
        "icrc_word": WORD_INDEX_BITS,
        **({"pad": 2} if forms.unpadded else {}),
    }
    return wiring.Signature({name: Out(shape) for name, shape in shapes.items()})


class Piece(NamedTuple):
    """While `there` is high, these `bits` of a field have this `value`."""

    there: Value
    bits: slice
    value: Value


class Fields:
    """Reads the fields of headers from a `parsed_beat`.

    Given `row`, the beat's data a cycle later, it reads that instead, and each condition is a flip-flop.
    """

    def __init__(self, m: Module, forms: Forms, beat: wiring.PureInterface, row: Value | None = None) -> None:
        self._m, self._forms, self._beat, self._row = m, forms, beat, row
        self._grid = Grid(len(beat.data), forms.header_words, ORIGIN)

    def pieces(self, header: str, field: str) -> Iterator[Piece]:
        """One for each word of the field, and each slot into which that word can fall."""
        beat, layout = self._beat, self._forms.parsed[header]
        starts = list(self._forms.places(header, beat.form))
        words = words_in(beat.data if self._row is None else self._row)
        low, high = layout[field].offset, layout[field].offset + layout[field].width
        for base in range(low - low % WORD_BITS, high, WORD_BITS):
            first, end = max(low, base), min(high, base + WORD_BITS)
            conditions = defaultdict(list)
            for start, condition in starts:
                index, slot = self._grid.locate(start + (layout.size - base) // WORD_BITS - 1)
                conditions[slot].append(beat.at[index] & condition)
            for slot, terms in conditions.items():
                there = beat.valid & reduce(or_, terms)
                if self._row is not None:
                    there, coming = Signal(name=f"at_{header}_{field}", reset_less=True), there
                    self._m.d.sync += there.eq(coming)
                yield Piece(
                    there, slice(first - low, end - low), swap_bytes(words[slot])[first - base : end - base]
                )

    def passing(self, header: str, field: str) -> Iterator[Value]:
        """A field that lies in one word, under the condition that it is in the beat."""
        for there, _, value in self.pieces(header, field):
            with self._m.If(there):
                yield value

    def capture(self, target: Value, header: str, field: str) -> None:
        """Keep as many of the field's low bits as `target` has."""
        for there, bits, value in self.pieces(header, field):
            if bits.start < len(target):
                with self._m.If(there):
                    self._m.d.sync += target[bits.start : min(bits.stop, len(target))].eq(value)

    def differences(self, header: str, **expected: Value | int) -> list[Value]:
        """Terms of which one is high when a beat shows a field to be other than expected."""
        return [
            there & (value != (Const(wanted, bits.stop) if isinstance(wanted, int) else wanted)[bits])
            for field, wanted in expected.items()
            for there, bits, value in self.pieces(header, field)
        ]
