"""Received is not placed: what must wait until earlier payload is in memory (MRC 6.3.2)."""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rings import Event, Status
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import EntryKind, Messages, counters
from mrcnic_hw.protocol import PSN_BITS, NackReason, Operation, Syndrome

_FATAL = (Syndrome.INVALID_REQUEST, Syndrome.REMOTE_ACCESS, Syndrome.REMOTE_OPERATION)
_CODE_BITS = 2
_Nak = data.StructLayout({"code": _CODE_BITS, "psn": PSN_BITS, "msn": 24})
"""`code` is the low bits of a fatal syndrome, or 0 while the QP has sent none."""


class Ledger(wiring.Component):
    """Release ACKs and receive completions once all earlier payload is in memory, on every lane.

    One cycle for a placed packet, and three or more for an ACK or a completion. It keeps the NAK that
    failed a QP, to send it again, and acknowledges nothing of that QP from there on. That row is written as
    one entry ends and read as the next begins.

    Contexts that open in band have rows of their own. Once the memory has refused one's payload, each of its
    ACKs leaves as the NACK that fails it.

    Members
    -------
    entries : In
        From the responders, in their order.
    written : In
        For each port, whether the memory refused each packet placed.
    replies, completions : Out
    unplaced : Out
        The QPs that the responder must fail. Each is reported once, so its queue never fills.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        messages = Messages(config)
        self.taps = {"ledger": Tap.of({"source": 1})}
        super().__init__(
            {
                "entries": In(stream.Signature(messages.entry)),
                "written": In(stream.Signature(1)).array(config.ports),
                "replies": Out(stream.Signature(messages.routed_reply)),
                "completions": Out(stream.Signature(messages.completion)),
                "unplaced": Out(stream.Signature(messages.qp)),
                "count": counters("write_errors"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        banded = self._config.in_band is not None
        m.submodules.naks = naks = Ram(_Nak, self._config.qps << banded)
        m.submodules.unplaced = unplaced = Fifo(self.unplaced.payload.shape(), self._config.qps)
        head = self.entries.payload
        entry = Signal.like(head, reset_less=True)
        answer, nak, spoiled = entry.body.answer, naks.read_data, naks.read_data.code.any()
        head_in_band, in_band = (each.in_band if banded else Const(0) for each in (head, entry))
        m.d.comb += [
            *naks.read(Cat(head.qp, head_in_band), when=self.entries.ready),
            naks.write_address.eq(Cat(entry.qp, in_band)),
            *copy_fields(naks.write_data, answer),
            unplaced.i.p.qp.eq(entry.qp),
            *forward(unplaced.o, self.unplaced),
        ]
        self._drive_payloads(m, entry, spoiled)
        if banded:
            self._drive_in_band(m, entry, spoiled)

        with m.FSM() as machine:
            with m.State("IDLE"), m.If(self.entries.valid):
                port, placed = head.body.answer.port, head.kind == EntryKind.PLACED
                for number, written in enumerate(self.written):
                    m.d.comb += written.ready.eq(placed & (port == number))
                with m.If(~placed | Array(written.valid for written in self.written)[port]):
                    m.d.comb += [self.entries.ready.eq(1), self.taps["ledger"].valid.eq(1)]
                    m.d.sync += entry.eq(head)
                    refused = Array(written.payload for written in self.written)[port]
                    with m.If(~placed | refused):
                        m.next = "ACT"
            with m.State("ACT"):
                m.next = "IDLE"
                with m.Switch(entry.kind):
                    with m.Case(EntryKind.PLACED):
                        m.d.comb += self.count.write_errors.eq(1)
                        with m.If(in_band):
                            m.d.comb += [naks.write_data.code.eq(-1), naks.write_enable.eq(1)]
                        with m.Elif(~spoiled):
                            m.d.comb += unplaced.i.valid.eq(1)
                            m.d.sync += answer.syndrome.eq(Syndrome.REMOTE_OPERATION)
                            m.next = "ANSWER"
                    with m.Case(EntryKind.ANSWER, EntryKind.CNP), m.If(~spoiled | in_band):
                        m.next = "ANSWER"
                    with m.Case(EntryKind.REPEAT), m.If(spoiled):
                        m.d.sync += copy_fields(answer, nak)
                        m.d.sync += answer.syndrome.eq(Cat(nak.code, Const(_FATAL[0] >> _CODE_BITS)))
                        m.next = "ANSWER"
                    with m.Case(EntryKind.COMPLETION, EntryKind.FAILED):
                        m.next = "COMPLETE"
                    with m.Case(EntryKind.RESET):
                        m.d.comb += naks.write_enable.eq(1)
            for name, output in (("ANSWER", self.replies), ("COMPLETE", self.completions)):
                with m.State(name):
                    m.d.comb += output.valid.eq(1)
                    with m.If(output.ready):
                        m.next = "IDLE"
        with m.If(self.replies.valid & answer.syndrome.matches(*_FATAL) & ~in_band):
            m.d.comb += [naks.write_data.code.eq(answer.syndrome), naks.write_enable.eq(1)]
        m.d.comb += self.busy.eq(~machine.ongoing("IDLE"))
        return m

    def _drive_in_band(self, m: Module, entry: Signal, spoiled: Value) -> None:
        reply = self.replies.p.reply
        with m.If(entry.in_band):
            m.d.comb += [
                self.replies.p.eq(entry.body.routed),
                self.completions.p.qp.eq(entry.body.completion.qp),
            ]
            with m.If(spoiled):
                m.d.comb += [reply.operation.eq(Operation.NACK), reply.band.responds.eq(0)]
                m.d.comb += reply.body.nack.reason.eq(NackReason.UNEXPECTED_EVENT)

    def _drive_payloads(self, m: Module, entry: Signal, spoiled: Value) -> None:
        answer, reply = entry.body.answer, self.replies.p.reply
        received, completion = entry.body.completion, self.completions.payload
        m.d.comb += [
            self.replies.p.port.eq(answer.port),
            reply.qp.eq(entry.qp),
            reply.epoch.eq(answer.epoch),
            reply.operation.eq(Mux(entry.kind == EntryKind.CNP, Operation.CNP, Operation.ACK)),
            reply.psn.eq(answer.psn),
            reply.entropy.eq(answer.entropy),
            reply.body.ack.syndrome.eq(answer.syndrome),
            reply.body.ack.msn.eq(answer.msn),
            completion.qp.eq(entry.qp),
            completion.cq.eq(received.cq),
        ]
        with m.If(entry.kind == EntryKind.FAILED):
            m.d.comb += [completion.event.eq(Event.QP_FAILED), completion.immediate.eq(answer.syndrome)]
        with m.Elif(received.flushed | spoiled):
            m.d.comb += [completion.index.eq(received.index), completion.status.eq(Status.FLUSHED)]
        with m.Else():
            m.d.comb += copy_fields(completion, received)
