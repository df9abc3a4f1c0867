"""Queues and pipeline registers for streams."""

from amaranth.hdl import Module, ShapeLike, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from mrcnic_hw.lib.ram import Ram

MAX_REGISTER_DEPTH = 2
_MAX_EAGER_DEPTH = 16
"""Such a RAM is many small cells. Its free row is always written, so that `valid` need not reach them."""


class Fifo(wiring.Component):
    """A queue of at least `depth` items. `i.ready` and `o.valid` depend on no input.

    Deeper than `MAX_REGISTER_DEPTH` it is RAM: two cycles of latency, one item a cycle. Otherwise it is a
    chain of registers, which costs no logic per bit: `depth` cycles of latency, one item every other cycle.

    Members
    -------
    i : In(stream.Signature(shape))
    o : Out(stream.Signature(shape))
    level, empty : Out
        The items held, from the cycle after each is taken in.
    """

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        self._shape = shape
        self._depth = depth
        super().__init__(
            {
                "i": In(stream.Signature(shape)),
                "o": Out(stream.Signature(shape)),
                "empty": Out(1),
                "level": Out(range((1 << ceil_log2(depth)) + 2)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        return self._in_ram() if self._depth > MAX_REGISTER_DEPTH else self._in_registers()

    def _in_ram(self) -> Module:
        """Amaranth's own FIFO keeps a count beside its pointers, which doubles the logic of a narrow queue.

        A row is read only once the write pointer has passed it.
        """
        m = Module()
        bits = ceil_log2(self._depth)
        m.submodules.rows = rows = Ram(self._shape, 1 << bits)
        written, read = Signal(bits + 1), Signal(bits + 1)
        same_row, same_lap = written[:bits] == read[:bits], written[bits] == read[bits]
        entering, leaving = self.i.valid & self.i.ready, self.o.valid & self.o.ready
        eager = self._depth <= _MAX_EAGER_DEPTH
        m.d.comb += [
            self.i.ready.eq(~same_row | same_lap),
            *rows.write(written, self.i.payload, when=self.i.ready if eager else entering),
            *rows.read(read, when=~(same_row & same_lap) & (~self.o.valid | self.o.ready)),
            self.o.payload.eq(rows.read_data),
            self.empty.eq(same_row & same_lap & ~self.o.valid),
        ]
        with m.If(entering):
            m.d.sync += written.eq(written + 1)
        with m.If(rows.read_enable):
            m.d.sync += read.eq(read + 1)
        m.d.sync += self.o.valid.eq(rows.read_enable | self.o.valid & ~self.o.ready)
        m.d.sync += self.level.eq(self.level + leaving.replicate(len(self.level)) + entering)
        return m

    def _in_registers(self) -> Module:
        m = Module()
        payload, valid, ready = self.i.payload, self.i.valid, self.i.ready
        occupied = []
        for place in range(self._depth):
            held = Signal(self._shape, name=f"held{place}", reset_less=True)
            full, taken = Signal(name=f"full{place}"), Signal(name=f"taken{place}")
            m.d.comb += ready.eq(~full)
            with m.If(~full):
                m.d.sync += [held.eq(payload), full.eq(valid)]
            with m.Elif(taken):
                m.d.sync += full.eq(0)
            payload, valid, ready = held, full, taken
            occupied.append(full)
        m.d.comb += [
            self.o.payload.eq(payload),
            self.o.valid.eq(valid),
            ready.eq(self.o.ready),
            self.level.eq(sum(occupied)),
            self.empty.eq(self.level == 0),
        ]
        return m


def queued(m: Module, name: str, source: stream.Interface, depth: int) -> stream.Interface:
    """Put a `Fifo` behind `source`, unless `depth` is 0, and return its output."""
    if depth == 0:
        return source
    m.submodules[name] = fifo = Fifo(source.payload.shape(), depth)
    m.d.comb += forward(source, fifo.i)
    return fifo.o


def forward(source: stream.Interface, sink: stream.Interface) -> list:
    """Combinational statements that join two streams, whichever side of a component each is on."""
    return [sink.payload.eq(source.payload), sink.valid.eq(source.valid), source.ready.eq(sink.ready)]
