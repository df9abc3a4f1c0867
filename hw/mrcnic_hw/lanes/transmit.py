"""The transmitting half of a lane."""

from collections.abc import Sequence

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw import descriptors
from mrcnic_hw.abi.commands import EV, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import tagging
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lanes.allowance import Allowance, reply_depth
from mrcnic_hw.lanes.composer import Choice, Composer
from mrcnic_hw.lanes.format import Format
from mrcnic_hw.lanes.gate import Gate, lane_pauses
from mrcnic_hw.lanes.peers import Peers
from mrcnic_hw.lanes.requests import RequestQueue
from mrcnic_hw.lanes.wire.builder import FrameBuilder
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lib.axi import AxiRead, Beat
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import TIME_BITS, Command, argument, counters, register_inputs
from mrcnic_hw.protocol import WRITES, Operation

_SOURCES = SOURCES["transmit"]
_COUNTERS = ("tx_frames", "tx_stale", "read_errors")
_TAKING_BACK_COUNTERS = ("tx_deferred", "data_packets", "retransmits")
"""Where a request may yet be returned, only the lane knows that it leaves."""


class TransmitLane(wiring.Component):
    """Read each request's payload, and send requests, replies and endpoint packets as frames.

    A frame takes as many cycles as it has beats, and at least two. It is chosen as the one before it ends.
    A reply's first beat is offered 10 cycles after the lane takes it in at 32 bits, and 12 at 512; a write's
    as long after the last beat of its payload. Replies go first until their `Allowance` is spent.

    Members
    -------
    control, dscp, address, fabric, backlog : In
        The registers, and the formats'. `address` is read as a frame leaves.
    time : In
    command : In(stream.Signature(Command))
        `SET_QP`, and `SET_EV` and `SET_ROUTE` for this lane's ports. It does not wait for a stalled port.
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
    paused, returned
        Those of the `Gate`.
    memory : Out(AxiRead)
    frames : Out(stream.Signature(Beat))
    started : Out
        The port of each frame, as it is chosen.
    tagged : Out, only if the NIC knows CSIG
        With `started`: the frame is to get a tag.
    count : Out, one member per counter
    busy : Out
    """

    def __init__(self, config: NicConfig, formats: Sequence[Format], lane: int = 0) -> None:
        self._config, self._composer = config, Composer(config, formats)
        self.registers = self._composer.registers | register_inputs("backlog")
        record = {"source": range(len(_SOURCES)), "time": TIME_BITS}
        self.taps = {f"transmit{port}": Tap.of(record) for port in config.lanes[lane]}
        self._takes_back = any(each.takes_back for each in formats)
        super().__init__(
            {
                **self.registers,
                "time": In(TIME_BITS),
                "command": In(stream.Signature(Command)),
                "requests": In(stream.Signature(descriptors.request(config))),
                "replies": In(stream.Signature(descriptors.reply(config))),
                "endpoint": In(stream.Signature(descriptors.endpoint_packet(config))),
                "backed_up": In(1),
                **dict.fromkeys(("room", "flooded", "crowded"), Out(1)),
                "paused": In(lane_pauses(config)),
                "returned": Out(stream.Signature(descriptors.returned(config))),
                "memory": Out(AxiRead(config.address_bits, config.data_bits)),
                "frames": Out(stream.Signature(Beat(config.data_bits))),
                "started": Out(stream.Signature(config.lane_port, always_ready=True)),
                **({"tagged": Out(1)} if tagging(config) else {}),
                "count": counters(*_COUNTERS, *_TAKING_BACK_COUNTERS * self._takes_back),
                "busy": Out(1),
            }
        )
        self._requests = RequestQueue(config)
        self._replies = Fifo(descriptors.reply(config), reply_depth(config))
        self._allowance = Allowance(config)
        self._peers = Peers(config, len(formats))
        self._gate = Gate(config, formats)
        self._builder = FrameBuilder(config.data_bits, Forms(formats))
        self._choice = Signal(Choice, name="choice")
        self._epoch = Signal(descriptors.EPOCH_BITS, name="epoch")
        self._replying = Signal(name="replying")
        """A reply waits, and need not give way."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for name in ("requests", "replies", "allowance", "peers", "gate", "composer", "builder"):
            m.submodules[name] = getattr(self, f"_{name}")
        requests, builder = self._requests, self._builder
        wiring.connect(m, requests.memory, wiring.flipped(self.memory))
        m.d.comb += [*forward(self.requests, requests.i), *forward(self.replies, self._replies.i)]
        m.d.comb += [*forward(requests.rows, builder.rows), *forward(builder.frames, self.frames)]
        m.d.comb += [requests.backlog.eq(self.backlog), self.room.eq(requests.room)]
        self._compose(m)
        self._give_way(m)
        self._look_up(m)
        self._take(m, *self._choose(m))
        self._report(m)
        m.d.comb += self.busy.eq(
            requests.busy | (self._replies.level != 0) | self.returned.valid | builder.busy
        )
        return m

    def _compose(self, m: Module) -> None:
        composer, builder, request = self._composer, self._builder, self._requests.o.payload
        writing = ~self._choice.reply & ~self._choice.endpoint
        wiring.connect(m, composer.frame, builder.frame)
        m.d.comb += [
            *(getattr(composer, name).eq(getattr(self, name)) for name in composer.registers),
            composer.now.eq(self.time),
            composer.choice.eq(self._choice),
            composer.length.eq(builder.length),
            composer.peer.eq(self._peers.peer),
            composer.usids.eq(self._peers.usids),
            composer.srh_usids.eq(self._peers.srh_usids),
            composer.request.eq(request),
            composer.reply.eq(self._replies.o.payload),
            composer.endpoint.eq(self.endpoint.payload),
            builder.length.eq(Mux(writing, request.length, 0)),
            builder.skip.eq(Mux(writing, request.address, 0)),
        ]

    def _can_request(self) -> Value:
        return self._requests.fetched & ~(self._requests.unreadable & self.returned.valid)

    def _give_way(self, m: Module) -> None:
        """Decided a cycle ahead, so that the choice of a descriptor depends on one more register only."""
        allowance, replies, giving_way = self._allowance, self._replies, Signal()
        m.d.comb += [
            allowance.reply.eq(replies.o.ready),
            allowance.request.eq(self._requests.o.ready),
            allowance.length.eq(self._requests.left),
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
        request = self._requests.o.payload

        def of_first(field: str) -> Value:
            return Mux(
                self._replying, replies.p[field], Mux(endpoint.valid, endpoint.p[field], request[field])
            )

        m.d.comb += [
            peers.read.eq(replies.valid | endpoint.valid | self._requests.o.valid),
            peers.qp.eq(of_first("qp")),
            peers.port.eq(of_first("port")),
            peers.k.eq(of_first("entropy")),
            peers.start.eq(self._builder.start),
        ]
        with m.If(peers.read):
            m.d.sync += [choice.eq(0), self.started.payload.eq(peers.port)]
            with m.If(self._replying):
                m.d.sync += [choice.reply.eq(1), choice.operation.eq(replies.p.operation)]
                m.d.sync += self._epoch.eq(replies.p.epoch)
                if self._config.in_band is not None:
                    m.d.sync += choice.stranger.eq(replies.p.band.present)
            with m.Elif(endpoint.valid):
                m.d.sync += [choice.endpoint.eq(1), choice.stranger.eq(endpoint.p.stranger)]
                operation = Mux(endpoint.p.response, Operation.ENDPOINT_RESPONSE, Operation.ENDPOINT_REQUEST)
                m.d.sync += choice.operation.eq(operation)
            with m.Else():
                m.d.sync += [choice.operation.eq(request.operation), self._epoch.eq(request.epoch)]

    def _choose(self, m: Module) -> tuple[Signal, Signal, Signal]:
        """Choose anew in each cycle, for the next: a command, or a descriptor and whether it was not read."""
        command, descriptor, refused = Signal(), Signal(), Signal()
        requesting = ~self._replying & ~self.endpoint.valid
        m.d.sync += [command.eq(0), descriptor.eq(0)]
        m.d.sync += refused.eq(requesting & self._requests.unreadable)
        with m.If(~self._peers.stored & ~self._builder.start):
            with m.If(self.command.valid):
                m.d.sync += command.eq(1)
            with m.Else():
                m.d.sync += descriptor.eq(~requesting | self._can_request())
        return command, descriptor, refused

    def _take(self, m: Module, command: Signal, descriptor: Signal, refused: Signal) -> None:
        builder, peers, choice, count = self._builder, self._peers, self._choice, self.count
        requests, gate, requesting = self._requests.o, self._gate, ~choice.reply & ~choice.endpoint
        stale = ~choice.endpoint & (~peers.peer.enabled | (peers.peer.epoch != self._epoch))
        if self._config.in_band is not None:
            stale &= ~choice.stranger
        waiting, deferring = requesting & gate.wait, requesting & gate.defer
        m.d.comb += [
            peers.command.eq(self.command.payload),
            peers.storing.eq(command),
            self.command.ready.eq(peers.stored),
            gate.paused.eq(self.paused),
            gate.request.eq(requests.payload),
            gate.peer.eq(peers.peer),
            gate.stale.eq(stale),
            gate.unreadable.eq(refused),
            gate.taken.eq(requests.ready),
            gate.restart.eq(peers.stored & (self.command.p.op == Op.SET_QP)),
            gate.restarted_qp.eq(self.command.p.index),
            *forward(gate.returned, self.returned),
            builder.start.eq(descriptor & builder.ready & ~waiting),
            builder.cancel.eq(stale | refused | deferring),
            self._requests.unsent.eq(builder.cancel),
            self._replies.o.ready.eq(builder.start & choice.reply),
            self.endpoint.ready.eq(builder.start & choice.endpoint),
            requests.ready.eq(builder.start & requesting),
            count.tx_frames.eq(builder.start & ~builder.cancel),
            count.tx_stale.eq(builder.start & stale),
            count.read_errors.eq(builder.start & refused & ~stale & ~deferring),
            self.started.valid.eq(count.tx_frames),
        ]
        if tagging(self._config):
            m.d.comb += self.tagged.eq(peers.tagged & choice.operation.matches(*WRITES))
        with m.If(descriptor & waiting):  # A paused request must not hold up replies.
            m.d.comb += self._allowance.renew.eq(1)
        if self._takes_back:
            m.d.comb += count.tx_deferred.eq(builder.start & deferring)
            with m.If(count.tx_frames & requesting & gate.takes_back):
                m.d.comb += [count.data_packets.eq(~requests.p.rtx), count.retransmits.eq(requests.p.rtx)]

    def _report(self, m: Module) -> None:
        """Each port has a tap, as if it had the lane to itself."""
        command = self.command.p
        named_port = argument(command, EV).port[: len(self.started.payload)]
        taken = {"reply": self._replies.o, "endpoint": self.endpoint, "request": self._requests.o}
        for port, tap in enumerate(self.taps.values()):
            commanded = self.command.ready & ((command.op == Op.SET_QP) | (named_port == port))
            starting = self._builder.start & (self.started.payload == port)
            m.d.comb += tap.report(commanded | starting, time=self.time)
            for source, queue in {"command": self.command, **taken}.items():
                with m.If(queue.ready):
                    m.d.comb += tap.data.source.eq(_SOURCES.index(source))
