"""The endpoints that peers may write to, and the completions that they get."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.rings import INDEX_BITS
from mrcnic_hw.engine.responding import Judging
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.serial import between
from mrcnic_hw.messages import EntryKind, argument


class Resources:
    """They are few, and searched at once, so they are registers. `block.resources` has their addresses."""

    def __init__(self, m: Module, d: Judging, block: wiring.Component) -> None:
        self._m, self._d, self._block, config = m, d, block, d.config
        ring = {
            "qp": range(config.qps),
            "cq": range(config.cqs),
            "posted": INDEX_BITS,
            "completed": INDEX_BITS,
        }
        self._rings = Signal(data.ArrayLayout(data.StructLayout(ring), config.resources), reset_less=True)
        self.starved = Signal(name="starved")
        """The request's resource has no receive left, from a handler's second cycle on."""
        wanted = self._rings[d.request.meaning.header.resource]
        m.d.sync += self.starved.eq(between(wanted.posted, wanted.completed)[-1])

    def obey(self) -> None:
        """A `SET_QP`. One that stops a resource goes on to `STOPPED`."""
        m, command, given = self._m, self._block.command.p, self._block.context
        context, qp = argument(command, QP_CONTEXT), command.index[: len(self._rings[0].qp)]
        named = given.resource[: (len(self._rings) - 1).bit_length()]
        m.next = "IDLE"
        for number, (resource, ring) in enumerate(zip(self._block.resources, self._rings, strict=True)):
            with m.If(resource.listens & (ring.qp == qp)):
                m.next = "STOPPED"
            with m.If(context.enabled & given.listens & (named == number)):
                m.d.sync += [
                    *copy_fields(resource, given),
                    resource.pd.eq(context.pd),
                    resource.life.eq(resource.life + 1),
                    ring.qp.eq(qp),
                    ring.cq.eq(context.receive_cq),
                    ring.posted.eq(context.receives_posted),
                    ring.completed.eq(context.receive_rqmsn),
                ]
            with m.Elif(resource.listens & (ring.qp == qp)):
                m.d.sync += resource.listens.eq(0)

    def report_stop(self) -> None:
        """The event waits in the ledger, so it tells software that the resource's writes have ended."""
        m, entry = self._m, self._d.entries.i.p
        m.d.comb += [entry.qp.eq(self._block.command.p.index), entry.in_band.eq(0)]
        m.d.comb += entry.body.answer.syndrome.eq(0)
        with m.If(self._d.enter(EntryKind.FAILED)):
            m.next = "IDLE"

    def post(self, doorbell: data.View) -> None:
        for resource, ring in zip(self._block.resources, self._rings, strict=True):
            with self._m.If(resource.listens & (ring.qp == doorbell.qp)):
                self._m.d.sync += ring.posted.eq(doorbell.index)

    def listens(self, header: data.View) -> Value:
        resource = self._block.resources[header.resource]
        return resource.listens & (resource.life == header.life)

    def complete(self, header: data.View, *, second: Value) -> Value:
        """Offer one of a message's two completions, and return whether it is taken in this cycle."""
        m, d, ring = self._m, self._d, self._rings[header.resource]
        body = d.entries.i.p.body.completion
        m.d.comb += [
            body.eq(0),
            *copy_fields(body, ring),
            body.index.eq(ring.completed),
            body.length.eq(Mux(second, header.initiator, header.length)),
            body.immediate.eq(Mux(second, header.high, header.low)),
        ]
        for number, each in enumerate(self._rings):
            with m.If(second & d.entries.i.ready & (header.resource == number)):
                m.d.sync += each.completed.eq(ring.completed + 1)
        return d.enter(EntryKind.COMPLETION)
