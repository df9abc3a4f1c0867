"""Telling the paths of each packet that a SACK newly reports."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.engine.requester.scoreboard import MERGED_WORDS, WORD_BITS, WORD_LOG
from mrcnic_hw.lib.bits import ones_below, trailing_ones
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.messages import Messages

QUEUE_DEPTH = 4 * MERGED_WORDS


class Arrivals(wiring.Component):
    """Queue words of the scoreboard's news, and give out their set bits, lowest first.

    A bit takes two cycles, and a word two more.

    Members
    -------
    words : In
        `bits` stand for the PSNs from 32 x `psn` on. A word without any is ignored.
    room : Out
        The words of the SACK in hand and of one more will fit.
    arrived : Out(stream.Signature(Messages.arrived))
    """

    def __init__(self, config: NicConfig) -> None:
        arrived = Messages(config).arrived
        self._word = data.StructLayout(
            {**arrived.members, "psn": arrived["psn"].width - WORD_LOG, "bits": WORD_BITS}
        )
        super().__init__(
            {
                "words": In(stream.Signature(self._word, always_ready=True)),
                "room": Out(1),
                "arrived": Out(stream.Signature(arrived)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = Fifo(self._word, QUEUE_DEPTH)
        word = queue.o.payload
        position, begun, found = Signal(range(WORD_BITS + 1)), Signal(), Signal()
        finished = position[-1]
        m.d.comb += [
            queue.i.payload.eq(self.words.payload),
            queue.i.valid.eq(self.words.valid & self.words.p.bits.any()),
            queue.o.ready.eq(found & finished),
            self.arrived.valid.eq(found & ~finished),
            *copy_fields(self.arrived.payload, word, skip=("psn",)),
            self.arrived.p.psn.eq(Cat(position[:WORD_LOG], word.psn)),
            self.busy.eq(~queue.empty),
        ]
        m.d.sync += self.room.eq(queue.level <= QUEUE_DEPTH - 2 * MERGED_WORDS)

        with m.If(found):
            with m.If(finished | self.arrived.ready):
                m.d.sync += [found.eq(0), begun.eq(~finished)]
        with m.Elif(queue.o.valid):
            given = Cat(begun, ones_below(position[:WORD_LOG], WORD_BITS - 1))
            m.d.sync += [position.eq(trailing_ones(~word.bits | given)), found.eq(1)]
        return m
