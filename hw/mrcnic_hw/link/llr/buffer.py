"""The frames that link retry may have to send again."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.llr import NUMBER_BITS, most_frames
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.serial import distance

_SPARE = 4
"""Rows or frames. `room` is late by fewer cycles than this."""


class ReplayBuffer(wiring.Component):
    """A ring of beats, and a list of the row at which each frame begins.

    The list is read at `oldest`, and believed only if that frame was there a cycle before. A replay is not
    `primed` while a frame is being written, and no frame is written during one.

    Members
    -------
    oldest, fresh, rewinding : In
        The window's.
    moving : In
        `oldest` may change with this cycle.
    beginning : In
        Frame `fresh` starts.
    written : In
        Its beats, as they are sent.
    writing, reading : In
        A new frame or a replayed one is under way, and did not start in this cycle.
    room : Out
        A longest frame would fit.
    primed : Out
        While rewinding, `o` has the first beat of the oldest frame.
    o : Out(stream.Signature(Beat))
        One stored beat after another, whatever `valid` says.
    """

    def __init__(self, data_bits: int, size_bytes: int, longest_bytes: int) -> None:
        self._rows, self._frames = 8 * size_bytes // data_bits, most_frames(size_bytes)
        self._longest_rows = -(-8 * longest_bytes // data_bits)
        super().__init__(
            {
                **dict.fromkeys(("oldest", "fresh"), In(NUMBER_BITS)),
                **dict.fromkeys(("rewinding", "moving", "beginning", "writing", "reading"), In(1)),
                "written": In(stream.Signature(Beat(data_bits), always_ready=True)),
                "room": Out(1),
                "primed": Out(1),
                "o": Out(stream.Signature(Beat(data_bits))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ring = ring = Ram(self.o.payload.shape(), self._rows)
        m.submodules.starts = starts = Ram(range(self._rows), self._frames)
        tail, cursor, first = Signal(range(self._rows)), Signal(range(self._rows)), starts.read_data
        listed, settled, outstanding = Signal(), Signal(), self.oldest != self.fresh
        priming = self.rewinding & ~self.primed & ~self.reading
        m.d.comb += [
            *starts.write(self.fresh, tail, when=self.beginning),
            *starts.read(self.oldest, when=outstanding),
            *ring.write(tail, self.written.payload, when=self.written.valid),
            *ring.read(Mux(priming, first, cursor), when=priming & settled | self.o.ready),
            self.o.payload.eq(ring.read_data),
            self.o.valid.eq(1),
        ]
        fits = distance(tail, first) <= self._rows - self._longest_rows - _SPARE
        m.d.sync += [
            tail.eq(tail + self.written.valid),
            listed.eq(outstanding),
            settled.eq(outstanding & ~self.moving),
            self.room.eq(~listed | fits & (distance(self.fresh, self.oldest) < self._frames - _SPARE)),
            self.primed.eq(self.rewinding & ~self.moving & (self.primed | priming & settled & ~self.writing)),
        ]
        with m.If(ring.read_enable):
            m.d.sync += cursor.eq(ring.read_address + 1)
        return m
