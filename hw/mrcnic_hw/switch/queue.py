"""The depth and the order of one queue of an output."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import SETTLE_CYCLES, SwitchConfig
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.switch.mesh import (
    Descriptor,
    Target,
    capacities_cells,
    deepest_cells,
    frame_cells,
    fullest_cells,
    port_number,
    total,
)


class QueuedFrame(data.StructLayout):
    """A stored frame, and the input in whose RAM it lies."""

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__({**Descriptor(config).members, "source": port_number(config)})


class Queue(wiring.Component):
    """Count what every input admits, and line up what they store, even if all do so in one cycle.

    Each cycle in which frames are stored takes one row of a FIFO, which has a place for each input. It
    cannot fill: every row is charged a cell or more. A frame is offered three cycles after it is stored,
    and they leave at up to one a cycle.

    Parameters
    ----------
    queue
        Its number.

    Members
    -------
    identity : In
        The `Target` that means this queue.
    admitted, charges, stored, descriptors : In, one for each input
    limit_cells : In
    frames : Out(stream.Signature(QueuedFrame))
    depth_cells : Out
        Changes one cycle after `admitted`, and two after a frame is taken.
    room_cells : Out
        What that leaves below the limit, in the same cycle.
    """

    def __init__(self, config: SwitchConfig, queue: int) -> None:
        self._config = config
        self._capacity_cells = capacity_cells = capacities_cells(config)[queue]
        self._most_frames = fullest_cells(config, queue) + SETTLE_CYCLES * config.ports
        super().__init__(
            {
                "identity": In(Target(config)),
                "admitted": In(Target(config)).array(config.ports),
                "charges": In(frame_cells(config)).array(config.ports),
                "stored": In(Target(config)).array(config.ports),
                "descriptors": In(Descriptor(config)).array(config.ports),
                "limit_cells": In(16),
                "frames": Out(stream.Signature(QueuedFrame(config))),
                "depth_cells": Out(range(deepest_cells(config, queue) + 1)),
                "room_cells": Out(range(capacity_cells + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._count(m)
        self._order(m)
        return m

    def _count(self, m: Module) -> None:
        depth, frames = self.depth_cells, self.frames
        charges = [
            Mux(target == self.identity, charge, 0)
            for target, charge in zip(self.admitted, self.charges, strict=True)
        ]
        released = Signal.like(frames.p.charge)
        m.d.sync += released.eq(Mux(frames.valid & frames.ready, frames.p.charge, 0))
        m.d.sync += depth.eq(depth - released + total(charges))

        limit = Signal.like(self.room_cells)
        m.d.comb += limit.eq(minimum(self.limit_cells, self._capacity_cells))
        room = limit - depth
        m.d.comb += self.room_cells.eq(Mux(room[-1], 0, room))

    def _order(self, m: Module) -> None:
        config, frames = self._config, self.frames
        row = data.StructLayout(
            {"descriptors": data.ArrayLayout(Descriptor(config), config.ports), "sources": config.ports}
        )
        m.submodules.arrivals = arrivals = Fifo(row, self._most_frames)
        m.d.comb += [
            arrivals.i.p.sources.eq(Cat(target == self.identity for target in self.stored)),
            arrivals.i.p.descriptors.eq(Cat(self.descriptors)),
            arrivals.i.valid.eq(arrivals.i.p.sources.any()),
        ]

        served, waiting = Signal(config.ports), Signal(config.ports)
        m.d.comb += waiting.eq(arrivals.o.p.sources & ~served)
        with m.If(~frames.valid | frames.ready):
            m.d.sync += frames.valid.eq(arrivals.o.valid)
            with m.If(arrivals.o.valid):
                with m.Switch(waiting):
                    for source in range(config.ports):
                        with m.Case(("1" + "0" * source).rjust(config.ports, "-")):
                            m.d.sync += frames.payload.eq(arrivals.o.p.descriptors[source])
                            m.d.sync += [frames.p.source.eq(source), served.eq((2 << source) - 1)]
                with m.If((waiting & waiting - 1) == 0):
                    m.d.comb += arrivals.o.ready.eq(1)
                    m.d.sync += served.eq(0)
