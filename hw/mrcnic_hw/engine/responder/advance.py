"""Moving the cumulative ACK (MRC 6.3.2, 7.5)."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value, ValueLike

from mrcnic_hw.abi.config import MPR_UNIT, OWN_WORDS, WORD_PSNS
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.engine.responder.findings import Findings, flag, own_bit
from mrcnic_hw.engine.responder.tracking import WORD_LOG, Word
from mrcnic_hw.lib.bits import count_ones, floor_at_zero, ones_below, trailing_ones


class Advance:
    """One cycle for the packets of each word that came early; in the smallest NICs, for each of them.

    While the QP has blocks, it takes a search at each new word. A subclass delivers the immediates.
    """

    stops_at_marks = False
    """A packet that has a mark is passed by itself."""

    def __init__(self, m: Module, d: Datapath, findings: Findings) -> None:
        self.m, self.d, self.f = m, d, findings
        self.word = Signal(Word, name="word")
        """The request's bits, and with `from_block` those of the block that was found."""
        self.from_block = Signal(name="from_block")
        self._refilling, self._more = Signal(name="refilling"), flag("more")
        self._merging, self._clearing = (
            {quick: Signal(OWN_WORDS, name=name) for quick in (False, True)}
            for name in ("merging", "clearing")
        )
        bit = (~self._refilling << d.request.packet.psn[:WORD_LOG])[:WORD_PSNS]
        found = Mux(self.from_block & d.blocks.found, d.blocks.value.body.word.as_value(), 0)
        m.d.comb += self.word.eq(found | Cat(bit, bit & findings.ends.replicate(WORD_PSNS)))
        step = self._next_run() if d.config.pipelined or d.config.mpr > MPR_UNIT else self._next_packet()
        self._step = [
            each.eq(value) for each, value in zip((d.packets, d.messages, d.place), step, strict=True)
        ]

    def _count(self, *, marked: bool) -> None:
        """Take note of the marks that are passed, which `messages` counts."""
        raise NotImplementedError

    def _go_on(self, more: Value) -> None:
        """Some cases of where a move goes. It must come to `PASS` if `more` have arrived."""
        raise NotImplementedError

    def _after_refill(self) -> None:
        """Likewise, with `_more`."""
        raise NotImplementedError

    def _next_packet(self) -> list[Any]:
        return [1, own_bit(self.d.state, "ends", self.d.place), self.d.place + 1]

    def _next_run(self) -> list[Any]:
        """All that have arrived from `place` on, up to a hole or the end of its word."""
        m, d, start = self.m, self.d, self.d.place[:WORD_LOG]
        word, passed = Signal(Word, name="word_ahead"), ones_below(start, WORD_PSNS)
        end, messages = (
            Signal(range(WORD_PSNS + 1), name="run_end"),
            Signal.like(d.messages, name="run_messages"),
        )
        filled = word.arrived | passed
        m.d.comb += [
            word.eq(d.state.own.as_value().word_select(d.place[WORD_LOG], Word.size)),
            end.eq(trailing_ones(filled)),
            messages.eq(count_ones(word.ends & ~passed & filled & ~(filled + 1)[:WORD_PSNS])),
        ]
        after = Cat(end[:WORD_LOG], d.place[WORD_LOG:] + end[WORD_LOG])
        if not self.stops_at_marks:
            return [end - start, messages, after]
        steps = zip(self._next_packet(), (end - start, 0, after), strict=True)
        return [Mux((word.ends & ~passed).any(), single, run) for single, run in steps]

    def merge(self, parity: Value) -> None:
        """Add `word` to one of the QP's own."""
        self.m.d.comb += self._merging[self.d.is_quick].eq(1 << parity)

    def clear(self, words: ValueLike) -> None:
        self.m.d.comb += self._clearing[self.d.is_quick].eq(words)

    def change_own_words(self) -> None:
        """After the machine, so that synthesis finds each word's enable and reset."""
        m, d = self.m, self.d
        for number, (old, new) in enumerate(zip(d.state.own, d.changed.own, strict=True)):
            with m.If(self._clearing[d.is_quick][number]):
                d.change(new.eq(0))
            with m.Elif(self._merging[d.is_quick][number]):
                d.change(new.eq(old.as_value() | self.word.as_value()))

    def move(self, *, marked: bool) -> None:
        """Pass `packets`: the request itself, or those that are `marked` in the QP's own words."""
        m, d, state, packets = self.m, self.d, self.d.state, self.d.packets[:-1]
        more, closed = own_bit(state, "arrived", d.place), state.span <= packets
        ends_word = d.place[:WORD_LOG] == 0
        d.change(
            # The next request's gap is worked out from this within the cycle, so it cannot wait for a sum.
            cack_psn=d.request.packet.psn if d.is_quick else state.cack_psn + d.packets,
            span=floor_at_zero(state.span - packets),
            unsacked=floor_at_zero(state.unsacked - packets),
        )
        self._count(marked=marked)
        if marked:
            d.change(ooo_count=state.ooo_count - packets)
        self.clear(closed.replicate(OWN_WORDS) | ends_word << ~d.place[WORD_LOG])
        m.d.sync += [*self._step, self._more.eq(more)]
        with m.If(ends_word & d.blocks.any):
            d.go("REFILL")
        self._go_on(more)
        with m.Elif(self.f.draws_sack | state.prev_ar & closed):
            d.go("CONCLUDE")
        with m.Else():
            d.go("IDLE")

    def states(self) -> None:
        m, state, blocks = self.m, self.d.state, self.d.blocks
        with m.State("PASS"):
            self.move(marked=True)
        with m.State("REFILL"):
            m.d.comb += [self._refilling.eq(1), self.from_block.eq(1)]
            blocks.find_word(state.cack_psn, later=OWN_WORDS)
            with m.If(blocks.done):
                self.merge(state.cack_psn[WORD_LOG])
                with m.If(blocks.found):
                    blocks.remove()
                self._after_refill()
