"""Where MRC's responder differs from others: messages, immediates, NAKs and transport ACKs (MRC 6.3)."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, stream
from amaranth.utils import exact_log2

from mrcnic_hw.abi.commands import QpState
from mrcnic_hw.abi.config import MAX_PMTU, MIN_PMTU
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES
from mrcnic_hw.descriptors import LENGTH_BITS, with_telemetry
from mrcnic_hw.engine.responder.admission import Admission
from mrcnic_hw.engine.responder.advance import Advance
from mrcnic_hw.engine.responder.answers import Answers
from mrcnic_hw.engine.responder.datapath import Datapath
from mrcnic_hw.engine.responder.findings import Findings, flag
from mrcnic_hw.engine.responding import Responding
from mrcnic_hw.lib.bits import ones_below
from mrcnic_hw.lib.serial import before, distance
from mrcnic_hw.messages import EntryKind
from mrcnic_hw.protocol import (
    CLOSING,
    NOMINAL_HEADER_BYTES,
    WITH_IMMEDIATE,
    WRITES,
    NackReason,
    Operation,
    Syndrome,
)

_ONLY = (Operation.WRITE_ONLY, Operation.WRITE_ONLY_IMMEDIATE)
_LAST = (Operation.WRITE_LAST, Operation.WRITE_LAST_IMMEDIATE)


def _length_fits(packet: data.View, pmtu_log: Value) -> Value:
    """Whether this is a write whose lengths suit its opcode (MRC 6.3.5)."""
    length, dma_len = packet.length, packet.body.write.dma_len
    inside = Cat(Const(MIN_PMTU - 1), ones_below(pmtu_log, exact_log2(MAX_PMTU // MIN_PMTU)))
    pmtu = (MIN_PMTU << pmtu_log)[:LENGTH_BITS]
    huge = dma_len[LENGTH_BITS:].any()
    several = huge | (dma_len[:LENGTH_BITS] > pmtu)
    remainder = dma_len[: len(inside)] & inside
    last_length = Mux(remainder.any(), remainder, pmtu)
    fits = Mux(
        packet.operation.matches(*_ONLY),
        ~several & (length == dma_len[:LENGTH_BITS]),
        several & (length == Mux(packet.operation.matches(*_LAST), last_length, pmtu)),
    )
    too_long = dma_len[-1] & (dma_len != MAX_MESSAGE_BYTES)
    return packet.operation.matches(*WRITES) & fits & ~too_long


class MrcDatapath(Datapath, Responding):
    @property
    def mpr(self) -> Value:
        return self.state.mpr

    def size_of(self, packet: data.View) -> Value:
        return packet.udp_length + NOMINAL_HEADER_BYTES

    def complete(self, **fields: ValueLike) -> Value:
        """With the immediate last found, even for a flush, which spares a multiplexer."""
        kept = self.blocks.value.body.kept
        return super().complete(immediate=kept.immediate, length=kept.length, **fields)


class MrcFindings(Findings):
    def __init__(self, m: Module, d: Datapath) -> None:
        super().__init__(m, d)
        self.too_many, self.next_immediate = flag("too_many"), flag("next_immediate")

    def _own(self, request: data.View, state: data.View, settings: data.View) -> tuple[Value, Value, Value]:
        d, packet = self._d, request.packet
        self._m.d.sync += [
            self.next_immediate.eq(packet.body.write.rqmsn == state.rqmsn),
            self.too_many.eq(distance(packet.body.write.rqmsn, state.rqmsn) >= settings.immediates),
            self.fits.eq(_length_fits(packet, settings.pmtu_log)),
            d.answer.psn.eq(packet.psn),
            d.answer.msn.eq(state.msn),
            d.answer.entropy.eq(packet.entropy),
            d.answer.syndrome.eq(Syndrome.ACK),
        ]
        acceptable = (state.status == QpState.READY) & request.permitted
        return acceptable, packet.operation.matches(*WITH_IMMEDIATE), packet.operation.matches(*CLOSING)


class MrcAdmission(Admission):
    d: MrcDatapath
    f: MrcFindings

    def _judge(self) -> None:
        m, d, f, packet, answers = self.m, self.d, self.f, self.packet, self.answers
        m.d.comb += d.verdicts.i.valid.eq(packet.held)
        m.next = "IDLE"
        with m.If(~d.ready):
            m.d.comb += d.count.rx_not_ready.eq(1)
            with m.If(d.state.refused):
                m.next = "REPEAT"
            with m.Elif((d.state.status == QpState.ERROR) & packet.operation.matches(*WRITES)):
                answers.nack(NackReason.UNEXPECTED_EVENT)
        with m.Elif(packet.operation == Operation.PROBE):
            answers.repeat()
        with m.Elif(self._beyond):
            m.d.comb += d.count.rx_out_of_window.eq(1)
            with m.If(d.settings.window_nacks):
                answers.nack(NackReason.PSN_OUT_OF_WINDOW)
        with m.Elif(packet.trimmed):
            m.d.comb += d.count.rx_trimmed.eq(1)
            with m.If(d.settings.trim_nacks):
                answers.nack(Mux(packet.last_hop, NackReason.TRIMMED_LAST_HOP, NackReason.TRIMMED))
        with m.Elif(self._old | self._seen):
            m.d.comb += d.count.rx_duplicates.eq(1)
            answers.repeat()
        with m.Elif(~f.fits):
            d.refuse(Syndrome.INVALID_REQUEST)
        with m.Elif(~d.request.permitted):
            d.refuse(Syndrome.REMOTE_ACCESS)
        with m.Elif(f.with_immediate & f.too_many):
            d.refuse(Syndrome.INVALID_REQUEST)
        self._accept_if_there_is_room(must_keep=f.with_immediate & ~(f.in_order & f.next_immediate))

    def _keep(self) -> None:
        m, blocks, write = self.m, self.d.blocks, self.packet.body.write
        kept = blocks.new_value.body.kept
        m.d.comb += [kept.immediate.eq(write.immediate), kept.length.eq(write.dma_len)]
        blocks.find_immediate(write.rqmsn)
        with m.If(blocks.done):
            blocks.store()
            blocks.note_keeping(1)
            self._go_on()


class MrcAdvance(Advance):
    """While its blocks may be immediates, it ends with a search for each that is delivered, and one more."""

    d: MrcDatapath

    def _count(self, *, marked: bool) -> None:
        d, state = self.d, self.d.state
        d.change(msn=state.msn + d.messages, ack_due=state.ack_due | d.messages.any())

    def _go_on(self, more: Value) -> None:
        with self.m.Elif(more):
            self.d.go("PASS")
        with self.m.Elif(self.d.blocks.keeping):
            self.d.go("FIND_IMMEDIATE")

    def _after_refill(self) -> None:
        m = self.m
        m.next = "FIND_IMMEDIATE"
        with m.If(self._more):
            m.next = "PASS"
        if self.d.config.pipelined:
            with m.Elif(~self.d.blocks.keeping):
                m.next = "CONCLUDE"

    def states(self) -> None:
        super().states()
        m, d, state, blocks = self.m, self.d, self.d.state, self.d.blocks
        due, unposted = flag("due"), flag("unposted")
        with m.State("FIND_IMMEDIATE"):
            m.d.sync += due.eq(blocks.found & ~before(state.cack_psn, blocks.value.psn))
            m.d.sync += unposted.eq(state.rqmsn == state.rq_posted)
            with m.If(blocks.any):
                blocks.find_immediate(state.rqmsn)
            with m.Else():
                blocks.note_keeping(0)
                m.next = "CONCLUDE"
            with m.If(blocks.done):
                m.next = "DELIVER"
        with m.State("DELIVER"):
            with m.If(~due):
                m.next = "CONCLUDE"
            with m.Elif(unposted):
                m.d.sync += d.answer.psn.eq(blocks.value.psn)
                d.refuse(Syndrome.REMOTE_OPERATION)
            with m.Else(), m.If(d.complete()):
                blocks.remove()
                m.next = "FIND_IMMEDIATE"


class MrcAnswers(Answers):
    """SACKs and NACKs go straight out. A transport ACK may follow a SACK, through the ledger."""

    def __init__(
        self, m: Module, d: Datapath, findings: Findings, penalty: Value, out: stream.Interface
    ) -> None:
        super().__init__(m, d, findings, out)
        self._with_ack = Signal(name="with_ack", reset_less=True)
        packet, reply, sack = self.packet, out.p.reply, out.p.reply.body.sack
        # The lane adds the time of departure, which leaves the time spent here (MRC 7.5.5.8).
        compensated = d.settings.service_time & ~packet.tsr
        timestamp = Signal.like(packet.timestamp, reset_less=True)
        m.d.sync += timestamp.eq(packet.timestamp - Mux(compensated, packet.arrived, 0))
        m.d.comb += [
            reply.epoch.eq(d.settings.epoch),
            reply.timestamp.eq(timestamp),
            reply.add_time.eq(compensated),
            sack.mpr.eq(Mux(d.settings.dynamic_mpr, d.state.mpr, 0)),
            sack.restore_cwnd.eq(d.state.flow_control & d.settings.restore_cwnd),
            sack.rcv_cwnd_pen.eq(Mux(d.state.flow_control, penalty, 0)),
        ]
        m.d.comb += [reply[name].eq(packet[name]) for name in with_telemetry(d.config)]
        with m.If(self._nacking):
            m.d.comb += [reply.operation.eq(Operation.NACK), reply.psn.eq(packet.psn)]
            m.d.comb += [
                reply.body.nack.reason.eq(self._reason),
                reply.body.nack.udp_length.eq(packet.udp_length),
            ]

    @property
    def _probe_id(self) -> Value:
        return self.packet.body.probe.id

    def nack(self, reason: ValueLike) -> None:
        super().nack(reason)
        self.m.d.sync += self._with_ack.eq(0)

    def _plan_sack(self, *, closed: Any = None) -> None:
        super()._plan_sack()
        d, state = self.d, self.d.state
        ack = 1 if closed is None else self.packet.ack_request & self.f.in_order | closed | state.ack_due
        self.m.d.sync += [d.answer.psn.eq(state.cack_psn), d.answer.msn.eq(state.msn), self._with_ack.eq(ack)]

    def _after_reply(self) -> None:
        with self.m.If(self._with_ack):
            self._ack()

    def states(self) -> None:
        super().states()
        with self.m.State("ACK"):
            self._ack()

    def _ack(self) -> None:
        m = self.m
        m.d.sync += self.d.state.ack_due.eq(0)
        m.next = "ACK"
        with m.If(self.d.enter(EntryKind.ANSWER)):
            m.next = "IDLE"
