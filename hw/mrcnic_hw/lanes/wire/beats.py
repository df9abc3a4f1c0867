"""Beats as rows of 32-bit words."""

from dataclasses import dataclass

from amaranth.hdl import Cat, Value

from mrcnic_hw.lanes.wire.headers import OUTER_WORDS, WORD_BITS


@dataclass(frozen=True)
class Grid:
    """How a frame's words fall into beats. `origin` is the word with which the first beat starts."""

    data_bits: int
    header_words: int
    origin: int = 0

    @property
    def words(self) -> int:
        return self.data_bits // WORD_BITS

    @property
    def slot_bits(self) -> int:
        """The width of a word's place in its beat."""
        return self.words.bit_length() - 1

    @property
    def header_beats(self) -> int:
        """The beats that can hold a header. Blocks follow them with `at`, which has one bit for each."""
        return -(-(self.header_words - self.origin) // self.words)

    @property
    def turned(self) -> "Grid":
        """The grid of what follows an outer header without an SRH, once whole beats are discounted.

        With an SRH, the outer headers fill whole beats at any width.
        """
        return Grid(self.data_bits, self.header_words, self.origin - OUTER_WORDS % self.words)

    def locate(self, word: int) -> tuple[int, int]:
        """A word's beat and slot."""
        return divmod(word - self.origin, self.words)


def words_in(beat: Value) -> list[Value]:
    return [beat[bit : bit + WORD_BITS] for bit in range(0, len(beat), WORD_BITS)]


def funnel(previous: Value, current: Value, shift_bytes: Value) -> Value:
    """`current` moved up by `shift_bytes`, with the end of `previous` below it."""
    return (Cat(previous[8:], current) >> (~shift_bytes).shift_left(3))[: len(current)]
