"""Which outstanding packets have been selectively acknowledged."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.bits import ones_below, slice_at, trailing_ones
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.protocol import PSN_BITS, SACK_BITMAP_BITS

WORD_BITS = 32
WORD_LOG = 5
MERGED_WORDS = 4
"""The words that a bitmap and the 32 PSNs below it can touch."""
MERGE_CYCLES = MERGED_WORDS + 3


class Scoreboard(wiring.Component):
    """One bit per PSN in a ring of words for each QP, which is never shifted.

    A word is cleared when its first PSN is sent. The ring is twice the MPR, so no live word is cleared.
    A merge reads each word once and writes it a cycle later, and nothing else goes on meanwhile.

    Members
    -------
    qp, psn : In
    sacked : Out
        The bit of `psn`, two cycles later.
    run : Out
        How many bits are set from `psn` up to the end of its word, three cycles later.
    clear : In
        Clear the word of `psn`.
    merge : In
        Set the bits of `bitmap`, whose lowest stands for `base`, and with `fill` the 32 below those, as far
        as they are among the `outstanding` PSNs up to `newest`; and from the third cycle on, if `fresh` is
        high, that of `psn`. Takes `MERGE_CYCLES`, with every input steady but `outstanding`.
    stop : In
        End a merge with this cycle.
    merging : Out
        High from the second cycle of a merge to the last but one.
    news, news_word : Out
        The bits that this cycle's write is the first to set, but for that of `psn`; and their word.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "qp": In(range(config.qps)),
                "psn": In(PSN_BITS),
                "sacked": Out(1),
                "run": Out(range(WORD_BITS + 1)),
                "clear": In(1),
                "merge": In(1),
                "base": In(PSN_BITS),
                "bitmap": In(SACK_BITMAP_BITS),
                "fill": In(1),
                "newest": In(PSN_BITS),
                "outstanding": In(range(config.mpr + 1)),
                "fresh": In(1),
                "stop": In(1),
                "merging": Out(1),
                "news": Out(WORD_BITS),
                "news_word": Out(range(2 * config.mpr // WORD_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words = 2 * self._config.mpr // WORD_BITS
        m.submodules.ring = ring = Ram(WORD_BITS, self._config.qps * words)
        place = Signal(range(words))
        own_place = self.psn[WORD_LOG:][: len(place)]
        own_bit = self.psn[:WORD_LOG]
        m.d.comb += [place.eq(own_place), ring.read_address.eq(Cat(place, self.qp))]

        filled = Signal(WORD_BITS, reset_less=True)
        m.d.sync += [
            self.sacked.eq(ring.read_data.bit_select(own_bit, 1)),
            filled.eq(ring.read_data | ones_below(own_bit, WORD_BITS)),
            self.run.eq(trailing_ones(filled) - own_bit),
        ]

        # A merge visits `MERGED_WORDS` words, then the word of `psn` unless that was one of them.
        step = Signal(MERGED_WORDS + 1)
        # How many words the one visited lies below that of `newest`, if it is `near` enough to matter.
        age, near = Signal(range(2 * words), reset_less=True), Signal(reset_less=True)
        # The newest PSN that is no longer outstanding, counted back from the end of the word of `newest`.
        passed = Signal(range(self._config.mpr + WORD_BITS), reset_less=True)
        walker, written = Signal.like(place), self.news_word
        additions = Signal(WORD_BITS, reset_less=True)
        writing, own_word, own_done = Signal(), Signal(), Signal()
        m.d.sync += [step.eq(Cat(self.merge, step)), writing.eq(0)]
        m.d.comb += self.merging.eq(step.any())
        aligned = self._aligned(m, step)
        with m.If(self.merge):
            lag = distance(self.newest[WORD_LOG:], self.base[WORD_LOG:])
            m.d.sync += [
                age.eq(lag[: len(age)] + 1),
                near.eq(lag[len(age) - 1 :].all() | ~lag[len(age) - 1 :].any()),
                passed.eq(self.outstanding + ~self.newest[:WORD_LOG]),
                walker.eq(self.base[WORD_LOG:] - 1),
                own_done.eq(0),
            ]
        with m.Elif(self.stop):
            m.d.sync += step.eq(0)
        with m.Elif(step[:MERGED_WORDS].any()):
            sent = Cat(1, ones_below(self.newest[:WORD_LOG], WORD_BITS - 1))
            unpassed = ones_below(passed[:WORD_LOG], WORD_BITS)[::-1]
            outstanding = Mux(age == 0, sent, -1) & Mux(age == passed[WORD_LOG:], unpassed, -1)
            live = near & (age <= passed[WORD_LOG:])
            m.d.comb += place.eq(walker)
            m.d.sync += [
                additions.eq(aligned & outstanding),
                writing.eq(live),
                own_word.eq(walker == own_place),
                own_done.eq(own_done | live & (walker == own_place)),
                written.eq(walker),
                walker.eq(walker + 1),
                age.eq(age - 1),
            ]
        with m.Elif(step[MERGED_WORDS]):
            m.d.sync += [additions.eq(0), writing.eq(~own_done), own_word.eq(1), written.eq(own_place)]
        m.d.comb += [ring.write_address.eq(Cat(own_place, self.qp)), ring.write_enable.eq(self.clear)]
        with m.If(writing):
            known = ring.read_data | ((own_word & self.fresh) << own_bit)[:WORD_BITS]
            m.d.comb += [
                *ring.write(Cat(written, self.qp), known | additions),
                self.news.eq(additions & ~known),
            ]
        return m

    def _aligned(self, m: Module, step: Value) -> Value:
        """What the fill and the bitmap say of the word that a one-hot `step` visits.

        They pass through two registers, a word at a time.
        """
        lower = Signal(WORD_BITS, reset_less=True)
        upper = Signal(WORD_BITS, init=(1 << WORD_BITS) - 1, reset_less=True)
        low, high = self.bitmap[:WORD_BITS], self.bitmap[WORD_BITS:]
        with m.If(self.merge | self.merging):
            m.d.sync += [lower.eq(upper), upper.eq(Mux(step[0], low, 0) | Mux(step[1], high, 0))]
        with m.If(self.merge):
            m.d.sync += lower.eq(0)
        with m.If(self.merge & self.fill):
            m.d.sync += upper.eq(-1)
        return slice_at(Cat(lower[1:], upper), ~self.base[:WORD_LOG], WORD_BITS)
