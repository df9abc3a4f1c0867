"""Copies of the bitmap words that were last stored in the responder's pool."""

from typing import Any

from amaranth.hdl import Array, Module, Signal, Value
from amaranth.lib import data

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.engine.responder.tracking import WORD_LOG, Word, word_number
from mrcnic_hw.lib.block_map import BlockMap
from mrcnic_hw.protocol import PSN_BITS

_COPIES_LOG = 2


class RecentWords:
    """They spare the packets behind a deep hole, and their SACKs, the search for a block.

    There is one copy for each value of a word's low bits, whatever its QP. A change goes to the block as
    well, so a copy can be forgotten at any time, and is as its block is removed. `qp` is the QP in hand.
    """

    def __init__(self, m: Module, config: NicConfig, table: BlockMap, qp: Value) -> None:
        self._m, self._config, self._table, self._qp = m, config, table, qp
        fields = {"qp": qp.shape(), "number": PSN_BITS - WORD_LOG, "block": table.block.shape(), "word": Word}
        self._copies = [
            Signal(data.StructLayout(fields), name=f"recent{place}", reset_less=True)
            for place in range(1 << _COPIES_LOG)
        ]
        self._valid = Signal(len(self._copies), name="recent_valid")
        self._writing, self._written = Signal(len(self._copies)), Signal(data.StructLayout(fields))
        for copy, writing in zip(self._copies, self._writing, strict=True):
            with m.If(writing):
                m.d.sync += copy.eq(self._written)

    def _at(self, psn: Value) -> tuple[Value, Any]:
        place = psn[WORD_LOG:][:_COPIES_LOG]
        copy = Array(each.as_value() for each in self._copies)[place]
        return self._valid.bit_select(place, 1), self._written.shape()(Value.cast(copy))

    def awaits(self, qp: Value, psn: Value) -> Value:
        """That PSN's word is here, and it has not arrived."""
        valid, copy = self._at(psn)
        here = valid & (copy.qp == qp) & (copy.number == psn[WORD_LOG:])
        return here & ~copy.word.arrived.bit_select(psn[:WORD_LOG], 1)

    def look_up(self, psn: Value) -> tuple[Value, Any]:
        """Whether the word that a search for that PSN would find is here, and the word."""
        valid, copy = self._at(psn)
        number = word_number(self._config, psn)
        return valid & (copy.qp == self._qp) & (copy.number[: len(number)] == number), copy.word

    def note(self, psn: Value, *, when: Value) -> None:
        """That PSN's word is being stored. Its copy counts only `when` all its PSNs may be accepted."""
        self._write(psn, self._table.stored_in)
        self._m.d.sync += self._valid.bit_select(psn[WORD_LOG:][:_COPIES_LOG], 1).eq(when)

    def add(self, psn: Value, bits: data.View) -> None:
        """Set more bits in a word that is here. The table must have its key."""
        table, (_, copy) = self._table, self._at(psn)
        self._m.d.comb += [
            table.new_value.body.word.eq(copy.word.as_value() | bits.as_value()),
            table.block.eq(copy.block),
            table.rewrite.eq(1),
        ]
        self._write(psn, copy.block)

    def _write(self, psn: Value, block: Value) -> None:
        written = self._written
        self._m.d.comb += [
            self._writing.eq(1 << psn[WORD_LOG:][:_COPIES_LOG]),
            written.qp.eq(self._qp),
            written.number.eq(psn[WORD_LOG:]),
            written.block.eq(block),
            written.word.eq(self._table.new_value.body.word),
        ]

    def follow_removals(self, *, forget_all: Value) -> None:
        for copy, valid in zip(self._copies, self._valid, strict=True):
            with self._m.If(forget_all | self._table.remove & (copy.block == self._table.stored_in)):
                self._m.d.sync += valid.eq(0)
