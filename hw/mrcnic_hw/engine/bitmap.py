"""Which packets above the cumulative ACK have arrived (MRC 7.5)."""

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.bits import count_ones, ones_below, slice_at
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.protocol import SACK_BITMAP_BITS

WORD_BITS = 32
WORD_LOG = 5

Word = data.StructLayout({"arrived": WORD_BITS, "ends": WORD_BITS})


class Bitmap(wiring.Component):
    """Two bits per PSN, that it arrived and that it ends a message, in a ring of words for each QP.

    The ring is never shifted: bits are cleared as the cumulative ACK passes them. One operation runs at a
    time, and each writes in its last cycle. `psn` is sampled as an operation starts, and `qp` holds
    throughout.

    Members
    -------
    peek : In
        Read the word of `psn`. `arrived` shows its bit two cycles later, and holds.
    mark, ends : In
        Set the bit last peeked at, in one cycle.
    collect : In
        Clear the run of arrived PSNs from `psn` to at most the end of its word. Four cycles later `done` is
        high, with the `packets` and `messages` in the run, and `more` if it reached the end.
    gather : In
        Four cycles later `done` is high, and `bits` holds the 64 bits from `psn` upwards.
    erase : In
        Clear the QP's ring, a word a cycle, until `done`.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "qp": In(range(config.qps)),
                "psn": In(range(config.mpr)),
                **dict.fromkeys(("peek", "mark", "ends", "collect", "gather", "erase"), In(1)),
                "done": Out(1),
                "arrived": Out(1),
                "packets": Out(range(WORD_BITS + 1)),
                "messages": Out(range(WORD_BITS + 1)),
                "more": Out(1),
                "bits": Out(SACK_BITMAP_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words = self._config.mpr // WORD_BITS
        m.submodules.ring = ring = Ram(Word, self._config.qps * words)
        place, bit = Signal(exact_log2(words), reset_less=True), Signal(WORD_LOG, reset_less=True)
        word, run = Signal(Word, reset_less=True), Signal(WORD_BITS, reset_less=True)
        peeked = Signal()
        m.d.comb += [
            ring.read_address.eq(Cat(self.psn[WORD_LOG:], self.qp)),
            ring.write_address.eq(Cat(place, self.qp)),
        ]
        m.d.sync += [self.done.eq(0), peeked.eq(self.peek)]
        with m.If(self.peek | self.collect | self.gather):
            m.d.sync += Cat(bit, place).eq(self.psn)
        with m.If(peeked):
            m.d.sync += [word.eq(ring.read_data), self.arrived.eq(ring.read_data.arrived.bit_select(bit, 1))]

        def write(arrived: Value | int, ends: Value | int) -> None:
            m.d.comb += [
                ring.write_data.arrived.eq(arrived),
                ring.write_data.ends.eq(ends),
                ring.write_enable.eq(1),
            ]

        def finish() -> None:
            m.d.sync += self.done.eq(1)
            m.next = "IDLE"

        def shift_in() -> None:
            aligned = slice_at(Cat(word.arrived, ring.read_data.arrived), bit, WORD_BITS)
            m.d.sync += self.bits.eq(Cat(self.bits[WORD_BITS:], aligned))

        with m.FSM():
            with m.State("IDLE"):
                write(word.arrived | 1 << bit, word.ends | self.ends << bit)
                m.d.comb += ring.write_enable.eq(self.mark)
                with m.If(self.collect):
                    m.next = "HOLD"
                with m.If(self.gather):
                    m.next = "FIRST_WORD"
                with m.If(self.erase):
                    m.d.sync += place.eq(0)
                    m.next = "ERASE"

            with m.State("HOLD"):
                m.d.sync += word.eq(ring.read_data)
                m.next = "FIND_RUN"
            with m.State("FIND_RUN"):
                passed = ones_below(bit, WORD_BITS)
                filled = word.arrived | passed
                carried = filled + 1
                m.d.sync += [run.eq(word.arrived & ~passed & ~carried), self.more.eq(carried[-1])]
                m.next = "COUNT"
            with m.State("COUNT"):
                write(word.arrived & ~run, word.ends & ~run)
                m.d.sync += [self.packets.eq(count_ones(run)), self.messages.eq(count_ones(word.ends & run))]
                finish()

            for state, ahead, following in (
                ("FIRST_WORD", 1, "SECOND_WORD"),
                ("SECOND_WORD", 2, "THIRD_WORD"),
            ):
                with m.State(state):
                    m.d.comb += ring.read_address.eq(Cat((place + ahead)[: len(place)], self.qp))
                    m.d.sync += word.eq(ring.read_data)
                    shift_in()
                    m.next = following
            with m.State("THIRD_WORD"):
                shift_in()
                finish()

            with m.State("ERASE"):
                write(0, 0)
                m.d.sync += place.eq(place + 1)
                with m.If(place.all()):
                    finish()
        return m
