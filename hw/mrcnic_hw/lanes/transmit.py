"""The transmitting half of a lane."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw import descriptors
from mrcnic_hw.abi.commands import EV, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lanes.allowance import Allowance, reply_depth
from mrcnic_hw.lanes.composer import REGISTERS, Choice, Composer
from mrcnic_hw.lanes.pausing import PauseGate, lane_pauses
from mrcnic_hw.lanes.peers import Peers
from mrcnic_hw.lanes.reader import PayloadReader
from mrcnic_hw.lanes.wire.builder import FrameBuilder
from mrcnic_hw.lanes.wire.headers import Kind, kind_of
from mrcnic_hw.lib.axi import AxiRead, Beat
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import copy_fields, layout_of
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import TIME_BITS, Command, argument
from mrcnic_hw.protocol import Opcode
from mrcnic_hw.transports.rc.messages import registers

_SOURCES = SOURCES["transmit"]
_COUNTERS = ("tx_frames", "tx_stale", "read_errors")
_ROCE_COUNTERS = ("tx_deferred", "data_packets", "retransmits")


def _roce_members(config: NicConfig) -> dict[str, wiring.Member]:
    return {
        **registers("roce", "qp_transport"),
        "paused": In(lane_pauses(config)),
        "returned": Out(stream.Signature(descriptors.returned(config))),
    }


class TransmitLane(wiring.Component):
    """Read each request's payload, and send requests, replies and endpoint packets as frames.

    A frame takes as many cycles as it has beats, and at least two. It is chosen as the one before it ends.
    A reply's first beat is offered 10 cycles after the lane takes it in at 32 bits, and 12 at 512; a write's
    as long after the last beat of its payload. Replies go first until their `Allowance` is spent.

    Members
    -------
    control, dscp, address, fabric, backlog : In
        The registers. `address` is read as a frame leaves.
    time : In
    command : In(stream.Signature(Command))
        `SET_QP`, and `SET_EV` for this lane's ports. It does not wait for a stalled port.
    requests : In(stream.Signature(request))
        At least `config.lane_packets` can wait, whatever `room` says.
    replies : In(stream.Signature(reply))
        At least `reply_depth` can wait.
    endpoint : In(stream.Signature(endpoint_packet))
        Taken as its frame starts.
    room : Out
        Up to three cycles behind the requests.
    backed_up : In
        The queues of all its ports are half full. A run of replies then goes on until a request leaves.
    flooded : Out
        The allowance is spent; or since the replies' queue was last empty it has been, or that queue full.
    crowded : Out
        Moreover, it is half full.
    read_errors : Out, a stream of `qp` and `port`
    memory : Out(AxiRead)
    frames : Out(stream.Signature(Beat))
    started : Out
        The port of each frame, as it is chosen.
    roce, qp_transport, paused, returned : with `roce`
        Two registers, and the members of the `PauseGate`.
    count : Out, one member per counter
    busy : Out
    """

    def __init__(self, config: NicConfig, lane: int = 0) -> None:
        self._config = config
        record = {"source": range(len(_SOURCES)), "time": TIME_BITS}
        self.taps = {f"transmit{port}": Tap.of(record) for port in config.lanes[lane]}
        read_error = data.StructLayout({"qp": range(config.qps), "port": config.lane_port})
        counted = (*_COUNTERS, *_ROCE_COUNTERS) if config.roce else _COUNTERS
        super().__init__(
            {
                **{name: In(layout_of(NIC_REGISTERS[name])) for name in (*REGISTERS, "backlog")},
                "time": In(TIME_BITS),
                "command": In(stream.Signature(Command)),
                "requests": In(stream.Signature(descriptors.request(config))),
                "replies": In(stream.Signature(descriptors.reply(config))),
                "endpoint": In(stream.Signature(descriptors.endpoint_packet(config))),
                "backed_up": In(1),
                **dict.fromkeys(("room", "flooded", "crowded"), Out(1)),
                "read_errors": Out(stream.Signature(read_error)),
                "memory": Out(AxiRead(config.address_bits, config.data_bits)),
                "frames": Out(stream.Signature(Beat(config.data_bits))),
                "started": Out(stream.Signature(config.lane_port, always_ready=True)),
                "count": Out(wiring.Signature({name: Out(1) for name in counted})),
                "busy": Out(1),
                **(_roce_members(config) if config.roce else {}),
            }
        )
        waiting = data.StructLayout({"request": descriptors.request(config), "reads": 1})
        self._requests = Fifo(waiting, config.lane_packets)
        self._replies = Fifo(descriptors.reply(config), reply_depth(config))
        self._allowance = Allowance(config)
        self._peers = Peers(config)
        self._reader = PayloadReader(config)
        self._composer = Composer(config)
        self._builder = FrameBuilder(config.data_bits, config.roce)
        self._choice = Signal(Choice, name="choice")
        self._epoch = Signal(descriptors.EPOCH_BITS, name="epoch")
        self._draining = Signal(name="draining")
        self._replying = Signal(name="replying")
        """A reply waits, and need not give way."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for name in ("requests", "replies", "allowance", "peers", "reader", "composer", "builder"):
            m.submodules[name] = getattr(self, f"_{name}")
        wiring.connect(m, self._reader.memory, wiring.flipped(self.memory))
        m.d.comb += [*forward(self.replies, self._replies.i), *forward(self._builder.frames, self.frames)]
        self._enqueue(m)
        self._compose(m)
        self._give_way(m)
        self._look_up(m)
        self._take(m, *self._choose(m))
        self._report(m)
        queues = (self._requests.level != 0) | (self._replies.level != 0)
        m.d.comb += self.busy.eq(queues | self._draining | self.read_errors.valid | self._builder.busy)
        return m

    def _enqueue(self, m: Module) -> None:
        config, offered, queue, extents = self._config, self.requests, self._requests, self._reader.extents
        probe = offered.p.opcode == Opcode.PROBE
        length = Mux(probe, 0, offered.p.length)
        m.d.comb += [
            offered.ready.eq(queue.i.ready & extents.ready),
            queue.i.valid.eq(offered.valid & extents.ready),
            queue.i.p.request.eq(offered.payload),
            queue.i.p.request.length.eq(length),
            queue.i.p.reads.eq(~probe & offered.p.length.any()),
            extents.valid.eq(offered.valid & queue.i.ready & queue.i.p.reads),
            *copy_fields(extents.payload, offered.payload),
        ]

        waiting_bytes = Signal(range((config.lane_packets + 1) * config.pmtu + 1))
        arrived, left = (Signal(range(config.pmtu + 1), name=name) for name in ("arrived", "left"))
        m.d.sync += [
            arrived.eq(Mux(offered.valid & offered.ready, length, 0)),
            left.eq(Mux(queue.o.ready, queue.o.p.request.length, 0)),
            waiting_bytes.eq(waiting_bytes + arrived - left),
            self.room.eq((queue.level < config.lane_packets) & (waiting_bytes < self.backlog.bytes)),
        ]
        m.d.comb += self._allowance.length.eq(left)

    def _compose(self, m: Module) -> None:
        composer, builder, request = self._composer, self._builder, self._requests.o.p.request
        built_from = ("form", "wrapping", "front", "segment", "headers", "own_udp_length")
        writing = ~self._choice.reply & ~self._choice.endpoint
        m.d.comb += [
            *(getattr(composer, name).eq(getattr(self, name)) for name in REGISTERS),
            composer.now.eq(self.time),
            composer.choice.eq(self._choice),
            composer.peer.eq(self._peers.peer),
            composer.usids.eq(self._peers.usids),
            composer.srh_usids.eq(self._peers.srh_usids),
            composer.request.eq(request),
            composer.reply.eq(self._replies.o.payload),
            composer.endpoint.eq(self.endpoint.payload),
            *(getattr(builder, name).eq(getattr(composer, name)) for name in built_from),
            builder.length.eq(Mux(writing, request.length, 0)),
            builder.skip.eq(Mux(writing, request.address, 0)),
        ]

    def _can_request(self) -> Value:
        requests, outcomes = self._requests.o, self._reader.outcomes
        reportable = ~outcomes.payload | ~self.read_errors.valid
        return requests.valid & ~self._draining & (~requests.p.reads | outcomes.valid & reportable)

    def _give_way(self, m: Module) -> None:
        """Decided a cycle ahead, so that the choice of a descriptor depends on one more register only."""
        allowance, replies, giving_way = self._allowance, self._replies, Signal()
        m.d.comb += [
            allowance.reply.eq(replies.o.ready),
            allowance.request.eq(self._requests.o.ready),
            allowance.renew.eq(replies.empty & (~self.backed_up | self._requests.o.ready)),
            self._replying.eq(replies.o.valid & ~giving_way),
        ]
        half_full = replies.level[exact_log2(reply_depth(self._config)) - 1 :].any()
        m.d.sync += [
            giving_way.eq(allowance.spent & self._can_request()),
            self.flooded.eq(allowance.spent | ~replies.i.ready | self.flooded & ~replies.empty),
            self.crowded.eq(self.flooded & half_full),
        ]

    def _look_up(self, m: Module) -> None:
        """Read the peer of the descriptor that has priority, for the next cycle."""
        peers, choice, replies, endpoint = self._peers, self._choice, self._replies.o, self.endpoint
        request = self._requests.o.p.request

        def of_first(field: str) -> Value:
            return Mux(
                self._replying, replies.p[field], Mux(endpoint.valid, endpoint.p[field], request[field])
            )

        m.d.comb += [
            peers.read.eq(replies.valid | endpoint.valid | self._requests.o.valid),
            peers.qp.eq(of_first("qp")),
            peers.port.eq(of_first("port")),
            peers.k.eq(of_first("entropy")),
            peers.follow.eq(self._builder.start),
        ]
        with m.If(peers.read):
            m.d.sync += [choice.eq(0), self.started.payload.eq(peers.port)]
            with m.If(self._replying):
                m.d.sync += [choice.reply.eq(1), choice.kind.eq(kind_of(replies.p.opcode))]
                m.d.sync += self._epoch.eq(replies.p.epoch)
            with m.Elif(endpoint.valid):
                m.d.sync += [choice.endpoint.eq(1), choice.stranger.eq(endpoint.p.stranger)]
                m.d.sync += choice.kind.eq(
                    Mux(endpoint.p.response, Kind.ENDPOINT_RESPONSE, Kind.ENDPOINT_REQUEST)
                )
            with m.Else():
                m.d.sync += [choice.kind.eq(kind_of(request.opcode)), self._epoch.eq(request.epoch)]

    def _choose(self, m: Module) -> tuple[Signal, Signal, Signal]:
        """Choose anew in each cycle, for the next: a command, or a descriptor and whether it was not read."""
        requests, outcomes = self._requests.o, self._reader.outcomes
        command, descriptor, refused = Signal(), Signal(), Signal()
        requesting = ~self._replying & ~self.endpoint.valid
        m.d.sync += [command.eq(0), descriptor.eq(0)]
        m.d.sync += refused.eq(requesting & requests.p.reads & outcomes.payload)
        with m.If(~self._peers.stored & ~self._builder.start):
            with m.If(self.command.valid):
                m.d.sync += command.eq(1)
            with m.Else():
                m.d.sync += descriptor.eq(~requesting | self._can_request())
        return command, descriptor, refused

    def _take(self, m: Module, command: Signal, descriptor: Signal, refused: Signal) -> None:
        builder, peers, choice, count = self._builder, self._peers, self._choice, self.count
        requests, rows = self._requests.o, self._reader.rows
        stale = ~choice.endpoint & (~peers.peer.enabled | (peers.peer.epoch != self._epoch))
        m.d.comb += [
            peers.command.eq(self.command.payload),
            peers.storing.eq(command),
            self.command.ready.eq(peers.stored),
            builder.start.eq(descriptor & builder.ready),
            builder.cancel.eq(stale | refused),
            self._replies.o.ready.eq(builder.start & choice.reply),
            self.endpoint.ready.eq(builder.start & choice.endpoint),
            requests.ready.eq(builder.start & ~choice.reply & ~choice.endpoint),
            self._reader.outcomes.ready.eq(requests.ready & requests.p.reads),
            count.tx_frames.eq(builder.start & ~builder.cancel),
            count.tx_stale.eq(builder.start & stale),
            count.read_errors.eq(builder.start & refused & ~stale),
            self.started.valid.eq(count.tx_frames),
            builder.rows.payload.eq(rows.payload),
            builder.rows.valid.eq(rows.valid),
            rows.ready.eq(builder.rows.ready | self._draining),
        ]

        unread = count.read_errors
        if self._config.roce:
            self._obey_pauses(m, descriptor, stale, refused)
            unread &= ~peers.peer.rc

        # Once the builder is ready it has read its last row, so those of a request that is not sent are next.
        with m.If(self._reader.outcomes.ready & builder.cancel):
            m.d.sync += self._draining.eq(1)
        with m.Elif(rows.valid & rows.p.last):
            m.d.sync += self._draining.eq(0)
        with m.If(unread):
            m.d.sync += [self.read_errors.valid.eq(1), *copy_fields(self.read_errors.p, requests.p.request)]
        with m.Elif(self.read_errors.ready):
            m.d.sync += self.read_errors.valid.eq(0)

    def _obey_pauses(self, m: Module, descriptor: Value, stale: Value, refused: Value) -> None:
        """Overrules `_take`. RC's packets are counted here, where it is sure that they leave."""
        m.submodules.gate = gate = PauseGate(self._config)
        builder, peers, count, requests = self._builder, self._peers, self.count, self._requests.o
        m.d.comb += [
            self._composer.roce.eq(self.roce),
            peers.qp_transport.eq(self.qp_transport),
            gate.paused.eq(self.paused),
            gate.request.eq(requests.p.request),
            gate.peer.eq(peers.peer),
            gate.stale.eq(stale),
            gate.unreadable.eq(refused),
            gate.taken.eq(requests.ready),
            gate.restart.eq(peers.stored & (self.command.p.op == Op.SET_QP)),
            gate.restarted_qp.eq(self.command.p.index),
            *forward(gate.returned, self.returned),
        ]
        with m.If(~self._choice.reply & ~self._choice.endpoint):
            with m.If(gate.wait):
                m.d.comb += builder.start.eq(0)
                with m.If(descriptor):  # A paused request must not hold up replies.
                    m.d.comb += self._allowance.renew.eq(1)
            with m.If(gate.defer):
                m.d.comb += [
                    builder.cancel.eq(1),
                    count.read_errors.eq(0),
                    count.tx_deferred.eq(builder.start),
                ]
            with m.If(count.tx_frames & peers.peer.rc):
                m.d.comb += [count.data_packets.eq(~gate.request.rtx), count.retransmits.eq(gate.request.rtx)]

    def _report(self, m: Module) -> None:
        """Each port has a tap, as if it had the lane to itself."""
        command = self.command.p
        named_port = argument(command, EV).port[: len(self.started.payload)]
        taken = {"reply": self._replies.o, "endpoint": self.endpoint, "request": self._requests.o}
        for port, tap in enumerate(self.taps.values()):
            commanded = self.command.ready & ((command.op == Op.SET_QP) | (named_port == port))
            m.d.comb += tap.valid.eq(commanded | self._builder.start & (self.started.payload == port))
            m.d.comb += tap.data.time.eq(self.time)
            for source, queue in {"command": self.command, **taken}.items():
                with m.If(queue.ready):
                    m.d.comb += tap.data.source.eq(_SOURCES.index(source))
