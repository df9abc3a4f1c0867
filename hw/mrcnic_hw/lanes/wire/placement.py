"""From the words of headers to the slots of beats."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike

from mrcnic_hw.lanes.wire.beats import Grid
from mrcnic_hw.lanes.wire.headers import WORD_BITS, header_word
from mrcnic_hw.lib.bits import swap_bytes, tree

Place = tuple[Grid, Value, int, ValueLike]
"""Where a header can lie: in a grid whose beats a one-hot value follows, from a word on, on a condition."""

_WORDS_PER_REGISTER = 8
"""Choosing among this many takes two levels of LUTs."""

_Word = tuple[str, int]
_ALIKE = {("outer", index): ("ipv6", index) for index in range(6)} | {("ipv4", 4): ("ipv6", 9)}
"""Words that a lane fills mostly from the same signals. The choice between them comes first, so that
synthesis drops it wherever they agree. Any pairs would give the same frames."""


class _Choice(NamedTuple):
    chosen: Value
    word: Value


class Placement:
    """Gathers the header words of one beat."""

    def __init__(self, grid: Grid, alike: Iterable[tuple[_Word, _Word]]) -> None:
        self._alike = _ALIKE | dict(alike)
        self._slots: list[dict[_Word, _Choice]] = [{} for _ in range(grid.words)]

    def add(self, name: str, header: ValueLike, places: Iterable[Place]) -> None:
        """A word that can fall into one slot at several beats is wired to it only once."""
        wanted = defaultdict(list)
        for grid, at, start, condition in places:
            for index in range(len(Value.cast(header)) // WORD_BITS):
                beat, slot = grid.locate(start + index)
                wanted[index, slot].append(at[beat] & condition)
        for (index, slot), conditions in wanted.items():
            choices, key = self._slots[slot], self._alike.get((name, index), (name, index))
            chosen, word = reduce(or_, conditions), header_word(header, index)
            if other := choices.get(key):
                chosen, word = chosen | other.chosen, Mux(chosen, word, other.word)
            choices[key] = _Choice(chosen, word)

    def beat(self, m: Module, *, when: Value) -> Value:
        """One cycle after `when`, the beat's header words and zeros elsewhere. Otherwise all zeros."""
        valid, words = Signal(name="in_header"), []
        m.d.sync += valid.eq(when)
        for slot, choices in enumerate(self._slots):
            terms = [Mux(chosen, word, 0) for chosen, word in choices.values()]
            starts = range(0, len(terms), _WORDS_PER_REGISTER)
            groups = [tree(or_, terms[start : start + _WORDS_PER_REGISTER]) for start in starts]
            picked = [Signal(WORD_BITS, name=f"picked{slot}", reset_less=True) for _ in groups]
            with m.If(when):
                m.d.sync += [register.eq(group) for register, group in zip(picked, groups, strict=True)]
            words.append(reduce(or_, map(swap_bytes, picked)))
        return Mux(valid, Cat(words), 0)
