"""The requests that wait in a transmit lane."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lanes.reader import PayloadReader
from mrcnic_hw.lanes.wire.builder import row
from mrcnic_hw.lib.axi import AxiRead
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.messages import register_inputs


class RequestQueue(wiring.Component):
    """Hold requests in order while their payloads are read.

    Members
    -------
    backlog : In, the register
    i, o : streams of `request`
    fetched, unreadable : Out
        The first may be taken; and the memory refused some of its payload.
    unsent : In
        With `o.ready`, which needs the rows before to have been read: throw its payload away.
    left : Out
        The length of the one that was taken a cycle ago.
    memory, rows, room, busy : Out
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        requests = stream.Signature(descriptors.request(config))
        super().__init__(
            {
                **register_inputs("backlog"),
                "i": In(requests),
                "o": Out(requests),
                "unsent": In(1),
                "left": Out(range(config.pmtu + 1)),
                "memory": Out(AxiRead(config.address_bits, config.data_bits)),
                "rows": Out(stream.Signature(row(config.data_bits))),
                **dict.fromkeys(("fetched", "unreadable", "room", "busy"), Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, offered, draining = self._config, self.i, Signal()
        waiting = data.StructLayout({"request": offered.payload.shape(), "reads": 1})
        m.submodules.queue = queue = Fifo(waiting, config.lane_packets)
        m.submodules.reader = reader = PayloadReader(config)
        extents, outcomes, rows, reads = reader.extents, reader.outcomes, reader.rows, queue.o.p.reads
        wiring.connect(m, reader.memory, wiring.flipped(self.memory))
        m.d.comb += [
            offered.ready.eq(queue.i.ready & extents.ready),
            queue.i.valid.eq(offered.valid & extents.ready),
            queue.i.p.request.eq(offered.payload),
            queue.i.p.reads.eq(offered.p.length.any()),
            extents.valid.eq(offered.valid & queue.i.ready & queue.i.p.reads),
            *copy_fields(extents.payload, offered.payload),
            *forward(queue.o, self.o),
            *forward(rows, self.rows),
            outcomes.ready.eq(self.o.ready & reads),
            self.fetched.eq(queue.o.valid & ~draining & (~reads | outcomes.valid)),
            self.unreadable.eq(reads & outcomes.payload),
            self.busy.eq((queue.level != 0) | draining),
        ]
        with m.If(draining):
            m.d.comb += rows.ready.eq(1)
        with m.If(outcomes.ready & self.unsent):
            m.d.sync += draining.eq(1)
        with m.Elif(rows.valid & rows.p.last):
            m.d.sync += draining.eq(0)

        waiting_bytes = Signal(range((config.lane_packets + 1) * config.pmtu + 1))
        arrived = Signal.like(self.left)
        m.d.sync += [
            arrived.eq(Mux(offered.valid & offered.ready, offered.p.length, 0)),
            self.left.eq(Mux(self.o.ready, self.o.p.length, 0)),
            waiting_bytes.eq(waiting_bytes + arrived - self.left),
            self.room.eq((queue.level < config.lane_packets) & (waiting_bytes < self.backlog.bytes)),
        ]
        return m
