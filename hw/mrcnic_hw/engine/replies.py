"""Handing replies to the lanes."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import Messages, counters
from mrcnic_hw.protocol import NackReason, Operation

_RESPONDER, _LEDGER, _DISPATCH = map(SOURCES["replies"].index, ("responder", "ledger", "dispatch"))


def _nack(routed: data.View, overrun: data.View) -> list:
    """The fields that a NACK lacks stay as they are, which spares their multiplexers."""
    reply = routed.reply
    return [
        routed.port.eq(overrun.port),
        *copy_fields(reply, overrun, skip=["port"]),
        reply.operation.eq(Operation.NACK),
        reply.body.nack.reason.eq(NackReason.NO_PACKET_BUFFER),
    ]


class Replies(wiring.Component):
    """Pass each reply to its lane, or drop it if that is full, so that sending never holds up receiving.

    Two cycles of latency, and one reply every two; or, if the NIC is `pipelined` and every port usable, one
    in each cycle while they are for different lanes. A later SACK or ACK repeats what a dropped one said.
    The QP whose reply last found a lane full loses its replies to a `crowded` one too, which keeps room for
    those of the other QPs.

    Members
    -------
    responder, ledger : In
    dispatch : In
        Taken only while neither of those waits.
    up : In
        The usable ports. A reply for another takes the lowest of them.
    crowded : In
        One bit per port.
    lanes : Out
        One per port. `valid` is raised only after `ready` has been seen, which a lane never withdraws.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        source = stream.Signature(Messages(config).routed_reply)
        self.taps = {
            "replies": Tap.of({"source": range(len(SOURCES["replies"])), "up": config.ports, "room": 1})
        }
        super().__init__(
            {
                "responder": In(source),
                "ledger": In(source),
                "dispatch": In(stream.Signature(Messages(config).overrun)),
                "up": In(config.ports),
                "crowded": In(config.ports),
                "lanes": Out(stream.Signature(descriptors.reply(config))).array(config.ports),
                "count": counters("replies_dropped"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tap = self.taps["replies"]
        held, source = Signal.like(self.responder.payload, reset_less=True), Signal.like(tap.data.source)
        up, port = Signal.like(self.up), Signal.like(held.port)
        m.d.sync += up.eq(self.up)
        m.d.comb += port.eq(held.port)
        for other in reversed(range(len(up))):
            with m.If(up[other] & ~up.bit_select(held.port, 1)):
                m.d.comb += port.eq(other)
        fits, flooder = Array(lane.ready for lane in self.lanes)[port], Signal.like(held.reply.qp)
        room = fits & ~(self.crowded.bit_select(port, 1) & (held.reply.qp == flooder))
        m.d.comb += [tap.data.source.eq(source), tap.data.up.eq(up), tap.data.room.eq(room)]
        m.d.sync += [lane.valid.eq(0) for lane in self.lanes]

        holding, waiting = Signal(), Signal()
        leaving, free, reply = holding & ~waiting, ~holding, held.reply
        with m.If(leaving):
            m.d.comb += [tap.valid.eq(1), self.count.replies_dropped.eq(~room)]
            m.d.sync += [lane.valid.eq(room & (port == number)) for number, lane in enumerate(self.lanes)]
            m.d.sync += holding.eq(0)
            with m.If(~fits):
                m.d.sync += flooder.eq(held.reply.qp)
        if self._config.pipelined and len(self._config.lanes) > 1:
            free, reply = ~waiting, Signal.like(reply, name="reply", reset_less=True)
            with m.If(leaving):
                m.d.sync += reply.eq(held.reply)
            m.d.sync += waiting.eq(leaving & self._may_clash(held.port, up))
        m.d.comb += [lane.payload.eq(reply) for lane in self.lanes]

        with m.If(free):
            # They alternate when both wait.
            with m.If(self.ledger.valid & ((source != _LEDGER) | ~self.responder.valid)):
                m.d.comb += self.ledger.ready.eq(1)
                m.d.sync += holding.eq(1)
            with m.Elif(self.responder.valid | self.dispatch.valid):
                m.d.comb += [self.responder.ready.eq(1), self.dispatch.ready.eq(~self.responder.valid)]
                m.d.sync += holding.eq(1)
        with m.If(self.responder.ready):
            m.d.sync += [held.eq(self.responder.payload), source.eq(_RESPONDER)]
            with m.If(~self.responder.valid):
                m.d.sync += [*_nack(held, self.dispatch.p), source.eq(_DISPATCH)]
                if self._config.in_band is not None:
                    m.d.sync += held.reply.band.present.eq(0)
        # Last, so that the many bits that an ACK lacks are cleared by their flip-flops' resets.
        with m.If(self.ledger.ready):
            m.d.sync += [held.eq(self.ledger.payload), source.eq(_LEDGER)]
        m.d.comb += self.busy.eq(holding | Cat(lane.valid for lane in self.lanes).any())
        return m

    def _may_clash(self, port: Value, up: Value) -> Value:
        """Whether the next reply may be for the lane of `port`, whose `ready` is a cycle behind."""
        following = Mux(self.responder.valid, self.responder.p.port, self.dispatch.p.port)
        following = Mux(self.ledger.ready, self.ledger.p.port, following)
        same_lane = (following ^ port) < self._config.lane_ports
        return (self.ledger.ready | self.responder.ready) & (same_lane | ~(up & self.up).all())
