"""SACKs, NACKs and transport ACKs at the requester (MRC 7.4.4, 8.4, 8.5)."""

from amaranth.hdl import Const, Module, Mux, Signal, Value

from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.engine.requester.datapath import Datapath, Purpose
from mrcnic_hw.engine.requester.recall import Recall
from mrcnic_hw.engine.requester.sacks import SackHandler
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import PathNews
from mrcnic_hw.protocol import MSN_BITS, PSN_BITS, NackReason, Operation


class ReplyHandler:
    """Three cycles for an ACK. Seven for a NACK, and up to 17 more if it makes the QP hold back."""

    def __init__(self, m: Module, d: Datapath, room: Value) -> None:
        """`room` is the sampled room for a SACK's news."""
        self.m, self.d, self.reply, self.sacks = m, d, d.reply, SackHandler(m, d, room)
        self._recall = Recall(m, d) if d.banded else None
        self._above_cack = Signal(PSN_BITS, name="above_cack", reset_less=True)
        self._ghost = self._above_cack[-1]
        self._advances = Signal(name="advances")
        self._completes = Signal(name="completes", reset_less=True)
        self._msn_end = Signal(MSN_BITS, name="msn_end", reset_less=True)

    def states(self) -> None:
        m, d, reply, state = self.m, self.d, self.reply, self.d.state
        sack = reply.body.sack
        gain, unacked = Signal(MSN_BITS, reset_less=True), Signal(MSN_BITS, reset_less=True)
        with m.State("REPLY"):
            is_sack = reply.operation == Operation.SACK
            m.d.sync += [
                self._above_cack.eq(d.newer_than(reply.psn)),
                self._msn_end.eq(reply.body.ack.msn + 1),
                gain.eq(reply.body.ack.msn + 1 - state.acked_msn),
                unacked.eq(distance(state.send_msn, state.acked_msn)),
                d.psn.eq(reply.psn + Mux(is_sack, sack.ack_psn_offset.as_signed(), 0)),
            ]
            self.sacks.measure()
            m.next = "SORT_REPLY"
            if self._recall:
                self._recall.begin()
            if d.credited:
                with m.If(reply.operation == Operation.OTHER_REPLY):
                    d.prepare_signal(SignalKind.CREDIT, Const(0))
                    m.next = "SIGNAL"
            if d.banded:
                with m.If(reply.operation == Operation.PROBE):  # An initiator's word of a changed carrier.
                    m.next = "RETURNED"
            with m.If(~d.ready):
                m.next = "IDLE"

        with m.State("SORT_REPLY"):
            m.d.sync += [
                self._advances.eq(self._above_cack < state.outstanding),
                self._completes.eq(gain != 0),
                d.purpose.eq(Purpose.NACK),
            ]
            with m.If(self._ghost):
                m.d.comb += d.count.ghost_replies.eq(1)
                m.next = "IDLE"
            with m.Elif(reply.operation == Operation.SACK):
                self.sacks.begin()
            with m.Elif(reply.operation == Operation.ACK):
                m.d.comb += d.count.ghost_replies.eq(~gain[-1] & (gain > unacked))
                m.next = "ACK"
                with m.If(gain > unacked):
                    m.next = "IDLE"
            with m.Elif(reply.body.nack.reason == NackReason.UNEXPECTED_EVENT):
                d.fail(Status.REMOTE_OPERATION_ERROR)
            with m.Else():
                d.records.find()
                m.next = "FIND_RECORD"

        if self._recall:
            self._recall.states()
        self._ack_state()
        self.sacks.states(self._advance, self._advances)
        self._nack_state()

    def _advance(self) -> None:
        m, state = self.m, self.d.state
        with m.If(self._advances):
            left = self._above_cack[: len(state.outstanding)]
            m.d.sync += [state.outstanding.eq(left), state.unscanned.eq(minimum(state.unscanned, left))]
            self.d.progress()

    def _ack_state(self) -> None:
        m, d, syndrome = self.m, self.d, self.reply.body.ack.syndrome
        with m.State("ACK"):
            self._advance()
            with m.If(self._completes):
                d.progress()
            d.retire(self._msn_end, Status.OK, any_left=self._completes)
            with m.Switch(syndrome):
                with m.Case("000-----"):
                    m.next = "IDLE"
                    with m.If(d.has_packets):
                        d.wake()
                d.fatal_naks()
            if self._recall:
                self._recall.retire(any_left=self._completes, advances=self._advances, left=self._above_cack)

    def _nack_state(self) -> None:
        m, d, reason = self.m, self.d, self.reply.body.nack.reason
        retries = d.is_oldest
        if d.banded:
            retries &= ~(self.reply.recalls & (reason == NackReason.NO_RESOURCE))
        with m.State("NACK"):
            about_latest = self.reply.rtx | ~d.record.resent
            with m.If(~d.is_outstanding | d.records.sacked | d.record.queued | ~about_latest):
                m.next = "IDLE"
            with m.Elif(retries & d.exhausted):
                d.fail(Status.RETRY_EXCEEDED)
            with m.Else():
                with m.If(retries):
                    d.retry_oldest()
                if d.banded:
                    with m.Elif(d.is_oldest):
                        d.wait_for_room()
                on_the_way, last_hop = reason == NackReason.TRIMMED, reason == NackReason.TRIMMED_LAST_HOP
                with m.If(on_the_way):
                    d.tell_paths(PathNews.TRIMMED)
                d.requeue(
                    Mux(on_the_way, SignalKind.TRIM, Mux(last_hop, SignalKind.LAST_HOP_TRIM, SignalKind.NACK))
                )
                m.d.comb += d.count.nacks.eq(1)
