"""The RAM of one direction of an edge, which holds containers of whole frames."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.ram import Ram


class Store(wiring.Component):
    """Read containers out in the order of their `jobs`, a beat a cycle, three cycles after each is given.

    Its owner writes no container from its job until it is `freed`, so no row is read while it is written.

    Members
    -------
    writing, container, offset, beat : In
    jobs : In
        A container, its `length` in beats, which may be 0, and a `label`. There is room for one for each.
    frames : Out(stream.Signature(Beat))
    first, label, left : Out
        With each beat: it begins a frame; its job's label; and the beats from it to the container's end.
    freed : Out
    busy : Out
    """

    def __init__(self, config: SwitchConfig, label_bits: int) -> None:
        self._config = config
        container, length = range(config.containers), range(config.container_cells + 1)
        self._job = data.StructLayout({"container": container, "length": length, "label": label_bits})
        super().__init__(
            {
                "writing": In(1),
                "container": In(container),
                "offset": In(range(config.container_cells)),
                "beat": In(Beat(config.data_bits)),
                "jobs": In(stream.Signature(self._job)),
                "frames": Out(stream.Signature(Beat(config.data_bits))),
                "first": Out(1, init=1),
                "label": Out(label_bits),
                "left": Out(length),
                "freed": Out(stream.Signature(container, always_ready=True)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, frames = self._config, self.frames
        m.submodules.rows = rows = Ram(Beat(config.data_bits), config.containers * config.container_cells)
        m.submodules.jobs = jobs = Fifo(self._job, config.containers)
        job, offset = jobs.o.payload, Signal.like(self.left)
        ended = offset == job.length
        m.d.comb += [
            *forward(self.jobs, jobs.i),
            *rows.write(Cat(self.offset, self.container), self.beat, when=self.writing),
            *rows.read(
                Cat(offset[:-1], job.container), when=jobs.o.valid & ~ended & (~frames.valid | frames.ready)
            ),
            frames.payload.eq(rows.read_data),
            jobs.o.ready.eq(ended),
            self.freed.valid.eq(jobs.o.valid & ended),
            self.freed.payload.eq(job.container),
            self.busy.eq(~jobs.empty | frames.valid),
        ]
        m.d.sync += offset.eq(Mux(self.freed.valid, 0, offset + rows.read_enable))
        m.d.sync += frames.valid.eq(rows.read_enable | frames.valid & ~frames.ready)
        with m.If(rows.read_enable):
            m.d.sync += [self.label.eq(job.label), self.left.eq(job.length - offset)]
        with m.If(frames.valid & frames.ready):
            m.d.sync += self.first.eq(frames.p.last)
        return m
