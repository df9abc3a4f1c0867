"""Where received payload waits for its iCRC and its verdict."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lib.ram import Ram


class ReceiveBuffer(wiring.Component):
    """A ring of rows, to which a frame's are added on trial.

    Only rows that were kept are read, and a row is written only from the cycle after it was read.

    Members
    -------
    write, write_data : In
    spilled : Out
        A row of this frame found the ring full.
    end, keep : In
        Keep the frame's rows or give them up. In the cycle of a `write` only with `overlapping`,
        and that row is then the next frame's.
    read : In
        The oldest row is freed, and is in `read_data` from the next cycle.
    read_data : Out
    rows : Out
        How many were kept and not yet read, a cycle ago.
    """

    def __init__(self, data_bits: int, depth: int, *, overlapping: bool = False) -> None:
        self._overlapping = overlapping
        self._depth = depth
        super().__init__(
            {
                "write": In(1),
                "write_data": In(data_bits),
                "spilled": Out(1),
                "end": In(1),
                "keep": In(1),
                "read": In(1),
                "read_data": Out(data_bits),
                "rows": Out(range(depth + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = Ram(len(self.write_data), self._depth)
        head, kept, tail = (Signal(range(2 * self._depth), name=name) for name in ("head", "kept", "tail"))
        m.d.comb += [
            ring.write_address.eq(tail),
            ring.write_data.eq(self.write_data),
            *ring.read(head, when=self.read),
            self.read_data.eq(ring.read_data),
        ]
        m.d.sync += self.rows.eq(kept - head)
        with m.If(self.write):
            with m.If(tail == head ^ self._depth):
                m.d.sync += self.spilled.eq(1)
            with m.Else():
                m.d.comb += ring.write_enable.eq(1)
                m.d.sync += tail.eq(tail + 1)
        with m.If(self.end):
            m.d.sync += self.spilled.eq(0)
            with m.If(self.keep):
                m.d.sync += kept.eq(tail)
            with m.Else():
                m.d.sync += tail.eq(kept)
            if self._overlapping:
                with m.If(self.write):
                    row = Mux(self.keep, tail, kept)
                    full = row == head ^ self._depth
                    m.d.comb += [ring.write_address.eq(row), ring.write_enable.eq(~full)]
                    m.d.sync += [self.spilled.eq(full), tail.eq(row + ~full)]
        with m.If(self.read):
            m.d.sync += head.eq(head + 1)
        return m
