"""What SACKs, NACKs and transport ACKs tell the requester (MRC 7.4.4, 8.4, 8.5)."""

from mrcnic_hw.abi.commands import UNIT_BYTES, Balancer
from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import Status
from mrcnic_model.engine.requesting import NAK_STATUS
from mrcnic_model.lib.owner import Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK, STAMP_MASK, before, no_round_trip
from mrcnic_model.messages import Arrival, Feedback, Recalled
from mrcnic_model.wire import Ack, Nack, NackReason, Sack

from .state import ALARM_MASK, SendState, Sweep
from .steps import Steps

_MAX_SIGNAL_UNITS = 4095
_FIRST_NAK_SYNDROME = 0x20
_TRIM_SIGNALS: dict[int, SignalKind] = {
    NackReason.TRIMMED: SignalKind.TRIM,
    NackReason.TRIMMED_LAST_HOP: SignalKind.LAST_HOP_TRIM,
}
_FEEDBACK_OF_M = (Feedback.GOOD, Feedback.MARKED, Feedback.CONDEMNED, Feedback.MARKED)
_ANSWER_OF_M = (Feedback.ANSWERED, Feedback.ANSWERED_MARKED, None, Feedback.ANSWERED_MARKED)
_EV_MASK = 0xFF
_FILLED_PSNS = 32
_LEAST_RECYCLED_BYTES = 1024


def _recall(state: SendState, reply: Recalled, time: int) -> None:
    """Fill in from the records what the reply does not echo."""
    body = reply.body
    if reply.rebases:
        state.rcvd_units = 0
    if isinstance(body, Ack):
        following = reply.psn + 1 & PSN_MASK
        msn = state.send_msn if state.position(following) is None else state.record(following).msn
        body.aeth_msn = msn - 1 & MSN_MASK
    elif reply.recalls:
        cause = reply.psn + (body.ack_psn_offset if isinstance(body, Sack) else 0) & PSN_MASK
        record = None if state.position(cause) is None else state.record(cause)
        if record and record.resent == reply.rtx and not record.unsure:
            body.tx_timestamp = record.sent + body.tx_timestamp & STAMP_MASK
        else:
            body.tx_timestamp = no_round_trip(time)


class Acknowledgements:
    def __init__(self, shared: Shared, steps: Steps) -> None:
        self._steps = steps
        self._counters = shared.counters
        self._arrived = shared.queues["paths", "arrived"]
        self._largest_mpr = shared.config.mpr // MPR_UNIT

    def take(self, state: SendState, reply: Arrival | Recalled, sampled: Sampled) -> None:
        body: object
        if isinstance(reply, Recalled):
            _recall(state, reply, sampled.time)
            psn, rtx, body, alone = reply.psn, reply.rtx, reply.body, True
        else:
            bth, body, alone = reply.packet.bth, reply.packet.body, False
            psn, rtx = bth.psn, bth.rtx
        psn = body.cack_psn if isinstance(body, Sack) else body.nack_psn if isinstance(body, Nack) else psn
        if not before(psn, state.next_psn, PSN_MASK):
            self._counters["ghost_replies"] += 1
        elif isinstance(body, Sack):
            self._sack(state, body, rtx, sampled)
        elif isinstance(body, Nack):
            self._nack(state, body, rtx, sampled.time, alone=alone)
        elif isinstance(body, Ack):
            self._ack(state, body, psn, sampled.time, alone=alone)

    def _sack(self, state: SendState, sack: Sack, rtx: int, sampled: Sampled) -> None:
        time, cause = sampled.time, sack.cack_psn + sack.ack_psn_offset & PSN_MASK
        state.round_trip.sample(time - sack.tx_timestamp & STAMP_MASK)
        fresh = not sack.pr and state.position(cause) is not None
        timely = fresh and state.record(cause).is_echoed(rtx, sack.tx_timestamp)
        if fresh:
            state.mark_sacked(cause, 1)
        news = state.mark_sacked(sack.cack_psn + sack.sack_offset, sack.sack_bitmap)
        recycles = timely and sampled.room and state.context.balancer == Balancer.RECYCLE
        if recycles and state.record(cause).size >= _LEAST_RECYCLED_BYTES:
            self._report_arrivals(state, sack, news)
        self._advance(state, sack, time)
        growth = sack.rcvd_bytes - state.rcvd_units & PSN_MASK
        if units := state.count_received(sack.rcvd_bytes):
            state.retries = 0

        if timely:
            feedback = _FEEDBACK_OF_M[sack.m]
            if feedback is Feedback.MARKED and growth < state.record(cause).size // (UNIT_BYTES // 2):
                feedback = Feedback.MARKED_AGAIN
            self._steps.tell_paths(state, cause, feedback)
            if state.resends:
                self._steps.restart(state, time)
            if not state.sweep:
                self._look_for_losses(state, sack, state.record(cause).sent, time)
        elif sack.pr:
            self._take_answer(state, sack)
        self._steps.records.release(state)
        kind = SignalKind.PROBE_ANSWER if sack.pr else SignalKind.SACK
        signal = self._steps.signal(state, kind, min(units, _MAX_SIGNAL_UNITS), sack.tx_timestamp)
        signal.marked, signal.telemetry = sack.m != 0, sack.telemetry or 0
        signal.penalty, signal.restore = sack.rcv_cwnd_pen, sack.restore_cwnd

    def _take_answer(self, state: SendState, sack: Sack) -> None:
        """A probe's id holds its EV, and is even if it asks what has arrived (MRC 7.4.6)."""
        if answer := _ANSWER_OF_M[sack.m]:
            self._steps.tell_paths(state, sack.ack_psn_offset >> 1 & _EV_MASK, answer)
        current = state.probing and not before(sack.tx_timestamp, state.probed_at, STAMP_MASK)
        if current and not sack.ack_psn_offset & 1 and not state.sweep:
            state.probing = False
            state.horizon = state.probed_at - state.round_trip.reorder & STAMP_MASK
            self._steps.sweep(state, Sweep.PROBE)

    def _look_for_losses(self, state: SendState, sack: Sack, sent: int, time: int) -> None:
        """What was sent before that packet is lost once the reorder window has passed (MRC 7.4.5)."""
        reorder = state.round_trip.reorder
        state.horizon = sent - reorder & STAMP_MASK
        state.ripening, state.ripe_at = sack.ooo_count > 0, time + reorder & ALARM_MASK
        if sack.ooo_count:
            self._steps.rearmed.add(state.row)
            self._steps.start_scan(state)

    def _report_arrivals(self, state: SendState, sack: Sack, news: int) -> None:
        """Each of these came unmarked, or it would have drawn a SACK of its own."""
        if sack.sack_offset == 0:
            news |= state.mark_sacked(sack.cack_psn - _FILLED_PSNS, (1 << _FILLED_PSNS) - 1)
        oldest = state.next_psn - state.outstanding
        for position in range(news.bit_length()):
            if news >> position & 1:
                self._arrived.append((state.row, state.context.epoch, oldest + position))

    def _advance(self, state: SendState, sack: Sack, time: int) -> None:
        """Only a SACK that moves `cack_psn` is new enough to set the MPR (MRC 7.5.4)."""
        if advanced := state.advance(sack.cack_psn):
            self._steps.progress(state, time)
        if state.context.dynamic_mpr and not sack.mpr:
            self._counters["zero_mprs"] += 1
        elif state.context.dynamic_mpr and advanced:
            state.mpr = min(sack.mpr, self._largest_mpr)

    def _nack(self, state: SendState, nack: Nack, rtx: int, time: int, *, alone: bool) -> None:
        psn, reason = nack.nack_psn, nack.nack_reason
        if reason == NackReason.UNEXPECTED_EVENT:
            self._steps.fail(state, Status.REMOTE_OPERATION_ERROR)
            return
        if not state.unacknowledged(psn):
            return
        record = state.record(psn)
        if record.queued or (record.resent and not rtx):
            return
        if state.position(psn) == 0:
            if alone and reason == NackReason.NO_RESOURCE:
                self._steps.wait_for_room(state, time)
            elif not self._steps.retry_oldest(state, time):
                return
        state.requeue(psn)
        self._counters["nacks"] += 1
        if reason == NackReason.TRIMMED:
            self._steps.tell_paths(state, psn, Feedback.TRIMMED)
        self._steps.signal(state, _TRIM_SIGNALS.get(reason, SignalKind.NACK), record.units, nack.tx_timestamp)

    def _ack(self, state: SendState, ack: Ack, cack_psn: int, time: int, *, alone: bool) -> None:
        """With `alone` a NAK fails the next message, and not the QP."""
        end = ack.aeth_msn + 1 & MSN_MASK
        if before(end, state.acked_msn, MSN_MASK):
            return
        if end - state.acked_msn & MSN_MASK > state.send_msn - state.acked_msn & MSN_MASK:
            self._counters["ghost_replies"] += 1
            return
        wakes = state.has_packets
        if state.advance(cack_psn) or end != state.acked_msn:
            self._steps.progress(state, time)
        if end != state.acked_msn:
            self._steps.retire(state, end, state.doomed, alone=alone)
            state.doomed = Status.OK
        self._steps.records.release(state)
        refuses = ack.syndrome >= _FIRST_NAK_SYNDROME
        if alone and refuses and state.doomed == Status.OK:
            state.doomed = NAK_STATUS[ack.syndrome]
        if alone and not (state.outstanding or state.resends):
            state.inflight = 0  # Its peer need not count bytes at all.
        if refuses and not alone:
            self._steps.fail_for_nak(state, ack.syndrome)
        elif wakes:
            self._steps.wake(state)
