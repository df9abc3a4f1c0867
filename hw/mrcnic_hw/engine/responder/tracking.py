"""Where a responder keeps what has arrived above the cumulative ACK (MRC 6.3.3, 7.5)."""

from typing import Any, NamedTuple

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import OWN_WORDS, WORD_PSNS, NicConfig
from mrcnic_hw.lib.block_map import BlockMap
from mrcnic_hw.protocol import PSN_BITS, SACK_BITMAP_BITS

WORD_LOG = exact_log2(WORD_PSNS)
OWN_LOG = exact_log2(OWN_WORDS * WORD_PSNS)

Word = data.StructLayout({"arrived": WORD_PSNS, "ends": WORD_PSNS})
"""Two bits for each PSN: that it arrived, and a mark of the transport's own. MRC's ends a message."""


class Kept(NamedTuple):
    """The immediates that wait for the cumulative ACK: what is kept of each, and a QP's most."""

    shape: data.StructLayout
    most: int


def fields(config: NicConfig, kept: Kept) -> dict[str, Any]:
    """Of a QP's row.

    `own` has the word of the next PSN and the one after, each in the place that its parity gives. They are
    all zeros while the QP has no holes. Each later word with an arrival takes one of the QP's `blocks`, as
    does each immediate that is kept. If the row has `keeping` too, none is an immediate's unless that is set.
    """
    return {
        "cack_psn": PSN_BITS,
        "span": range(config.mpr + 1),
        "unsacked": range(config.mpr + SACK_BITMAP_BITS + 1),
        "ooo_count": range(config.mpr + 1),
        "rcvd_bytes": 32,
        "unsacked_bytes": QP_CONTEXT.fields["sack_bytes"].bits + 1,
        "prev_ar": 1,
        "own": data.ArrayLayout(Word, OWN_WORDS),
        "blocks": range(config.mpr // WORD_PSNS + kept.most + 1),
    }


def word_number(config: NicConfig, psn: Value, later: int = 0) -> Value:
    """As much of it as tells the words of a window apart."""
    return (psn[WORD_LOG:] + later)[: exact_log2(config.mpr // WORD_PSNS)]


def _number_bits(config: NicConfig, kept: Kept) -> int:
    return exact_log2(max(config.mpr // WORD_PSNS, kept.most))


def block_map(config: NicConfig, rows: int, kept: Kept) -> BlockMap:
    key_bits = _number_bits(config, kept) + 1 + exact_log2(rows)
    block = data.StructLayout({"body": data.UnionLayout({"word": Word, "kept": kept.shape}), "psn": PSN_BITS})
    return BlockMap(config.receive_blocks, key_bits, block, rewritable=config.pipelined)


class Blocks:
    """The blocks of the QP in hand, whose row is `state`. Each method is called in a state of its machine.

    A QP may take blocks only if it then holds fewer than were free. So no QP has more than half of them, and
    one is always left for an immediate that is delivered as it arrives.
    """

    def __init__(
        self, m: Module, config: NicConfig, table: BlockMap, kept: Kept, qp: Value, state: data.View
    ) -> None:
        m.submodules.blocks = self._table = table
        self._m, self._config, self._count = m, config, state.blocks
        self.done, self.found, self.value = table.done, table.found, table.value
        self.new_value, self.any = table.new_value, state.blocks.any()
        self._most_kept, self._notes_keeping = kept.most, "keeping" in state.shape().members
        self.keeping = state.keeping if self._notes_keeping else self.any
        """It may have an immediate among them."""
        self._key = Signal(data.StructLayout({"number": _number_bits(config, kept), "kept": 1}), name="key")
        self._margin = Signal((table.free - state.blocks).shape(), name="margin", reset_less=True)
        self._next_key = Signal(len(self._key.as_value()) + 1, name="next_key")
        m.d.comb += table.key.eq(Cat(self._key, qp))
        m.d.sync += self._margin.eq(table.free - state.blocks)

    def may_take(self, count: int) -> Value:
        """Good from the second cycle with the row."""
        return self._margin > count

    def name_word(self, psn: Value, *, later: int = 0) -> None:
        self._m.d.comb += self._key.number.eq(word_number(self._config, psn, later))

    def find_word(self, psn: Value, *, later: int = 0) -> None:
        self.name_word(psn, later=later)
        self._m.d.comb += self._table.find.eq(1)

    def find_immediate(self, name: Value) -> None:
        number = name[: exact_log2(self._most_kept)]
        self._m.d.comb += [self._table.find.eq(1), self._key.number.eq(number), self._key.kept.eq(1)]

    def note_keeping(self, value: int) -> None:
        if self._notes_keeping:
            self._m.d.sync += self.keeping.eq(value)

    def store(self) -> None:
        self._m.d.comb += self._table.store.eq(1)
        with self._m.If(~self.found):
            self._m.d.sync += self._count.eq(self._count + 1)

    def remove(self) -> None:
        self._m.d.comb += self._table.remove.eq(1)
        self._m.d.sync += self._count.eq(self._count - 1)

    def release(self) -> Value:
        """Try one key after another, and return whether all blocks are back.

        A row holds anything until its QP is first set. No block is out by then, which spares the search.
        """
        m, key = self._m, self._next_key
        finished = (self._table.free == self._config.receive_blocks) | ~self.any | key[-1]
        m.d.comb += [self._table.find.eq(~finished), self._key.eq(key)]
        with m.If(finished):
            m.d.sync += key.eq(0)
        with m.Elif(self.done):
            m.d.sync += key.eq(key + 1)
            with m.If(self.found):
                self.remove()
        return finished
