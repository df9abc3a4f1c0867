"""Whole frames, stored and then forwarded."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.ram import Ram


class FrameQueue(wiring.Component):
    """A ring of `depth` beats, to which each frame is added on trial.

    A frame that is kept is offered two cycles after its last beat, and has no gaps. Only rows that were kept
    are read, and a row is written only from the cycle after it was read.

    Parameters
    ----------
    waits
        When the ring is full, hold `i` up for as long as that can help. Otherwise `i` is always ready.

    Members
    -------
    i : In(stream.Signature(Beat))
    wanted : In
        With a last beat: keep the frame if it `fits`.
    fits : Out
        With a last beat: every beat of the frame found room.
    o : Out(stream.Signature(Beat))
    """

    def __init__(self, data_bits: int, depth: int, *, waits: bool) -> None:
        self._depth, self._waits = depth, waits
        frames = stream.Signature(Beat(data_bits))
        super().__init__({"i": In(frames), "wanted": In(1), "fits": Out(1), "o": Out(frames)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = Ram(self.i.payload.shape(), self._depth)
        head, kept, tail = (Signal(range(2 * self._depth), name=name) for name in ("head", "kept", "tail"))
        full, spilled, taken = tail == head ^ self._depth, Signal(), self.i.valid & self.i.ready
        m.d.comb += [
            self.i.ready.eq(~full | (head == kept) if self._waits else 1),
            self.fits.eq(~full & ~spilled),
            *ring.write(tail, self.i.payload, when=self.i.valid & self.fits),
            *ring.read(head, when=(head != kept) & (~self.o.valid | self.o.ready)),
            self.o.payload.eq(ring.read_data),
        ]
        with m.If(taken & self.i.p.last):
            end = Mux(self.wanted & self.fits, tail + 1, kept)
            m.d.sync += [spilled.eq(0), kept.eq(end), tail.eq(end)]
        with m.Elif(taken):
            m.d.sync += [spilled.eq(~self.fits), tail.eq(tail + self.fits)]
        with m.If(ring.read_enable):
            m.d.sync += head.eq(head + 1)
        m.d.sync += self.o.valid.eq(ring.read_enable | self.o.valid & ~self.o.ready)
        return m
