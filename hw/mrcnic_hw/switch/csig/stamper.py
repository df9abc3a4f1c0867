"""An output's load, written into the CSIG tags that leave it."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.csig import CARRIED_BITS, CSIG, CSIG_PORT, LOAD_TYPE, SCALE_SHIFT, SWITCH_CSIG_BLOCK
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import saturate
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.link.csig import Tag
from mrcnic_hw.link.tag_words import insert_tag
from mrcnic_hw.switch.mesh import deepest_cells, frame_cells, pick, port_number, queue_number, settled


class Stamper(wiring.Component):
    """Give each frame its tag back, with this output's load if that is higher.

    Its three stages move beside those of the `Reader` and the `Marker`, so frames have no further latency.

    Members
    -------
    number, csig, csig_port : In
        Which port this is, and the registers.
    depths_cells : In, one for each queue
    leaving, queue, charge, tag : In
        The frame that departs, unless it is bad. Its first beat is `i` three advancing cycles later.
    advance : In
    i : In(stream.Signature(Beat)), o : Out(stream.Signature(Beat))
    count : Out, one member per counter
    busy : Out
        Until an interval has passed without a frame.
    """

    def __init__(self, config: SwitchConfig) -> None:
        frames, queues = stream.Signature(Beat(config.data_bits)), range(config.classes + 1)
        deepest = max(deepest_cells(config, queue) for queue in queues)
        super().__init__(
            {
                "number": In(port_number(config)),
                "csig": In(layout_of(CSIG)),
                "csig_port": In(layout_of(CSIG_PORT)),
                "depths_cells": In(range(deepest + 1)).array(len(queues)),
                "leaving": In(1),
                "queue": In(queue_number(config)),
                "charge": In(frame_cells(config)),
                "tag": In(Tag),
                "advance": In(1),
                "i": In(frames),
                "o": Out(frames),
                "count": Out(wiring.Signature(dict.fromkeys(SWITCH_CSIG_BLOCK.counters, Out(1)))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        own = Signal.like(self.csig_port)
        with m.If(self.csig_port.port == self.number):
            m.d.sync += own.eq(self.csig_port)
        last, metering = self._meter(m)
        depth = pick(self.queue, [settled(m, depth, "depth") for depth in self.depths_cells])

        cells, port = Signal(max(len(last) + 1, len(depth)) + 1), Signal.like(own)
        taken, weighed, written = (Signal(Tag, name=name) for name in ("taken", "weighed", "written"))
        load, locator = Signal(len(cells) + len(own.scale) - SCALE_SHIFT), Signal.like(own.locator)
        starts = Signal(2)
        with m.If(self.leaving):
            m.d.sync += [cells.eq(2 * last + depth - self.charge), port.eq(own), taken.eq(self.tag)]
            m.d.sync += taken.present.eq(self.tag.present & own.scale.any())
        raises = (weighed.type == LOAD_TYPE) & ~weighed.frozen & (load > weighed.value) & ~weighed.value.all()
        with m.If(self.advance):
            m.d.sync += [load.eq((cells * port.scale)[SCALE_SHIFT:]), locator.eq(port.locator)]
            m.d.sync += [weighed.eq(taken), written.eq(weighed), starts.eq(Cat(self.leaving, starts))]
            with m.If(raises):
                m.d.sync += [
                    written.value.eq(saturate(load, len(written.value))),
                    written.locator.eq(locator),
                ]
            with m.If(starts[1] & weighed.present):
                m.d.comb += [self.count.csig_frames.eq(1), self.count.csig_written.eq(raises)]

        word = Cat(written.as_value()[:16], self.csig.ethertype)
        m.d.comb += self.busy.eq(metering | insert_tag(m, self.i, self.o, tag=word, enabled=written.present))
        return m

    def _meter(self, m: Module) -> tuple[Value, Value]:
        """The cells of the last interval, and whether one is running. The first begins with a frame."""
        last, carried = Signal(CARRIED_BITS), Signal(CARRIED_BITS)
        elapsed, running = Signal.like(self.csig.interval_cycles), Signal()
        total = saturate(carried + Mux(self.leaving, self.charge, 0), CARRIED_BITS)
        with m.If(running | self.leaving):
            m.d.sync += [elapsed.eq(elapsed + 1), carried.eq(total), running.eq(1)]
            with m.If(elapsed >= self.csig.interval_cycles):
                m.d.sync += [elapsed.eq(0), carried.eq(0), last.eq(total)]
                m.d.sync += running.eq(self.leaving | carried.any())
        return last, running
