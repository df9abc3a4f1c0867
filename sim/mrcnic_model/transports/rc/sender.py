"""Sends each RC QP's packets in order on its one path, and goes back when one is lost."""

from mrcnic_hw.abi.commands import MAX_TIMEOUT_EXPONENT, RETRY_FOR_EVER, Op, QpState
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.roce import RNR_FOR_EVER, pacing_slack_ticks
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK
from mrcnic_model.lib.settings import QpTable
from mrcnic_model.lib.timers import Timers
from mrcnic_model.messages import Answer, Arrival, Command, Request, Retirement, Returned, Signal, Wqe
from mrcnic_model.wire import Ack, RcOpcode, Syndrome
from mrcnic_model.wire.roce import RNR_NAK, SEQUENCE_NAK

from .sender_state import SenderState

_WINDOW = 1 << 23
_MOST_RETRIES, _MOST_RNR_RETRIES, _MOST_REPORTED = 63, 7, 0xFFFF
_OVERHEAD_BYTES, _IMMEDIATE_BYTES = 88, 4
_TIMER_MASK = 0x1F
_NAK_STATUS: dict[int, Status] = {
    Syndrome.INVALID_REQUEST: Status.REMOTE_INVALID_REQUEST,
    Syndrome.REMOTE_ACCESS: Status.REMOTE_ACCESS_ERROR,
    Syndrome.REMOTE_OPERATION: Status.REMOTE_OPERATION_ERROR,
}


def _size(wqe: Wqe, psn: int) -> int:
    if psn != wqe.last_psn:
        return _OVERHEAD_BYTES + wqe.pmtu
    payload = wqe.length - (psn - wqe.first_psn & PSN_MASK) * wqe.pmtu
    return _OVERHEAD_BYTES + payload + -payload % 4 + _IMMEDIATE_BYTES * wqe.has_immediate


class RcSender(Owner):
    """`turns` has a queue for each port."""

    KIND = "rc_sender"

    def __init__(self, shared: Shared, turns: list[Queue], packets: Queue, retirements: Queue) -> None:
        super().__init__(shared)
        self.qps = QpTable(SenderState)
        timers = Timers(self.qps, self._ticks_until_visit, lambda qp, time: self.on_timer(qp, Sampled(time)))
        shared.timers.append(timers)
        self.rearmed = timers.rearmed
        self._turns, self._packets, self._retirements = turns, packets, retirements
        self._queues = shared.queues
        self._signals = shared.signals("rate")
        self._slack_ticks = pacing_slack_ticks(shared.config)

    def on_command(self, command: Command, _: Sampled) -> SenderState:
        if command.op is Op.SET_QP:
            return self.qps.load(command.index, command.argument)
        state = self.qps[command.index]
        if command.op is Op.FAIL_QP:
            return self._fail(state, Status.FLUSHED)
        self._shared.report.update(
            {
                name: getattr(state, name)
                for name in ("retries", "listed", "acked_msn", "send_msn", "posted_msn")
            },
            send_state=state.status,
            next_psn=state.acked_psn + state.outstanding & PSN_MASK,
            outstanding=min(state.outstanding, _MOST_REPORTED),
            resends=min(state.outstanding - state.sent, _MOST_REPORTED),
        )
        self._shared.reported_rate = state.rate
        return state

    def on_failed(self, qp: int, _: Sampled) -> SenderState:
        return self._fail(self.qps[qp], Status.FLUSHED)

    def on_limit(self, limit: Answer, sampled: Sampled) -> SenderState:
        state = self.qps[limit.qp]
        if state.status == QpState.READY:
            state.limit(limit.rate, limit.gap, sampled.time)
            if state.paced:
                state.paced = False
                self._wake(state)
        return state

    def on_posted(self, message: tuple[int, int, bool], _: Sampled) -> SenderState:
        state = self.qps[message[0]]
        state.posted_msn = message[1]
        if state.status == QpState.READY:
            self._wake(state)
        elif state.status == QpState.ERROR:
            self._flush(state, Status.FLUSHED)
        return state

    def on_turn(self, qp: int, sampled: Sampled) -> SenderState:
        state = self.qps[qp]
        state.listed = state.paced = state.blocked = False
        idle = state.holding or state.send_msn == state.posted_msn or state.sent == _WINDOW
        if state.status != QpState.READY or idle:
            return state
        wqe = self._shared.wqe(state.row, state.send_msn)
        if wqe.status != Status.OK:
            if state.acked_msn == state.send_msn:
                self._fail(state, wqe.status)
        elif self._shared.is_paused(state.context, state.context.port):
            state.blocked = True
        elif state.rate and state.is_early(sampled.time):
            state.paced = True
            self.rearmed.add(qp)
        else:
            self._send(state, wqe, sampled.time)
        return state

    def on_lane(self, returned: Returned, _: Sampled) -> SenderState:
        request = returned.request
        state = self.qps[request.qp]
        if returned.unreadable:
            return self._fail(state, Status.LOCAL_ACCESS_ERROR)
        if state.status == QpState.READY:
            position = state.position(request.psn)
            unacknowledged = position < state.outstanding
            state.phase ^= 1
            if unacknowledged and not request.rtx:
                state.outstanding = position
            if unacknowledged and request.lap == state.lap:
                state.sent, state.send_msn = position, request.msn
                if state.asked > position:
                    # One of any `ack_packets` in a row has asked, so the timer runs on for that one.
                    state.asked = max(position + 1 - state.context.ack_packets, 0)
            else:
                state.go_back()
            self._wake(state)
        return state

    def on_timer(self, qp: int, sampled: Sampled) -> SenderState:
        state = self.qps[qp]
        if self._is_released(state) or (state.paced and not state.is_early(sampled.time)):
            state.blocked = state.paced = False
            self._wake(state)
        if state.ticks_on_timer(sampled.time) == 0:
            if state.holding:
                state.holding = False
                self._wake(state)
            else:
                self._counters["timeouts"] += 1
                self._retry(state)
        return state

    def on_reply(self, arrival: Arrival, sampled: Sampled) -> SenderState:
        state, bth, body = self.qps[arrival.qp], arrival.packet.bth, arrival.packet.body
        if state.status != QpState.READY:
            return state
        if bth.opcode == RcOpcode.CNP:
            self._counters["cnps_received"] += 1
            self._signals[state.context.cc].append(Signal(state.row, SignalKind.CNP))
        elif isinstance(body, Ack):
            self._acknowledge(state, bth.psn, body.syndrome, sampled.time)
            self.rearmed.add(state.row)
        else:
            self._counters["ghost_replies"] += 1
        return state

    def _is_released(self, state: SenderState) -> bool:
        return state.blocked and not self._shared.is_paused(state.context, state.context.port)

    def _ticks_until_visit(self, state: SenderState, time: int) -> int | None:
        return 0 if self._is_released(state) else state.ticks_until_visit(time)

    def _send(self, state: SenderState, wqe: Wqe, time: int) -> None:
        context, psn = state.context, state.acked_psn + state.sent & PSN_MASK
        again, ends = state.sent != state.outstanding, psn == wqe.last_psn
        asks = ends or state.sent + 1 - state.asked >= context.ack_packets
        request = Request(state.row, context.epoch, psn, state.send_msn, again, asks)
        request.port, request.entropy = context.port, context.entropy
        request.lap, request.phase = state.lap, state.phase
        self._packets.append(request)
        state.sent += 1
        state.outstanding += not again
        state.send_msn = state.send_msn + ends & MSN_MASK
        self._wake(state)
        if asks:
            if not state.asked:
                state.timer_start = time
                self.rearmed.add(state.row)
            state.asked = state.sent
        if state.rate:
            state.pay(size := _size(wqe, psn), time, self._slack_ticks)
            self._signals[context.cc].append(Signal(state.row, SignalKind.SENT, size=size))

    def _acknowledge(self, state: SenderState, psn: int, syndrome: int, time: int) -> None:
        is_ack = syndrome < RNR_NAK
        covered = state.position(psn + is_ack)
        if covered + (not is_ack) > state.outstanding:
            self._counters["ghost_replies"] += covered < _WINDOW
            return
        if covered:
            end = state.acked_msn
            while (
                end != state.posted_msn
                and state.position(self._shared.wqe(state.row, end).last_psn) < covered
            ):
                end = end + 1 & MSN_MASK
            self._retire(state, end, Status.OK)
            state.advance(covered, time)
            self._wake(state)
        if syndrome & ~_TIMER_MASK == RNR_NAK:
            if not state.holding:
                self._hold(state, syndrome & _TIMER_MASK, time)
        elif syndrome == SEQUENCE_NAK:
            if not state.holding:
                self._counters["sequence_naks"] += 1
                (self._go_back if covered else self._retry)(state)
        elif not is_ack:
            self._fail(state, _NAK_STATUS.get(syndrome, Status.BAD_RESPONSE))

    def _hold(self, state: SenderState, timer: int, time: int) -> None:
        self._counters["rnr_naks"] += 1
        if RNR_FOR_EVER != state.context.rnr_retry <= state.rnr_retries:
            self._fail(state, Status.RNR_RETRY_EXCEEDED)
            return
        state.go_back()
        state.rnr_retries = min(state.rnr_retries + 1, _MOST_RNR_RETRIES)
        state.retries = state.backoff = 0
        state.holding, state.rnr_timer, state.timer_start = True, timer, time

    def _retry(self, state: SenderState) -> None:
        linear, exponential = state.context.retry_linear, state.context.retry_exponential
        if exponential < RETRY_FOR_EVER and state.retries >= linear + exponential:
            self._fail(state, Status.RETRY_EXCEEDED)
            return
        state.retries = min(state.retries + 1, _MOST_RETRIES)
        if state.retries > linear:
            state.backoff = min(state.backoff + 1, MAX_TIMEOUT_EXPONENT)
        self._go_back(state)

    def _go_back(self, state: SenderState) -> None:
        state.go_back()
        self._wake(state)

    def _wake(self, state: SenderState) -> None:
        if not state.listed:
            state.listed = True
            self._turns[state.context.port].append(state.row)

    def _retire(self, state: SenderState, end: int, status: Status) -> None:
        if end != state.acked_msn:
            self._retirements.append(
                Retirement(state.row, state.context.send_cq, state.acked_msn, end, status)
            )
            state.acked_msn = end

    def _flush(self, state: SenderState, status: Status) -> None:
        self._retire(state, state.posted_msn, status)
        state.send_msn = state.posted_msn

    def _fail(self, state: SenderState, status: Status) -> SenderState:
        if state.status == QpState.READY:
            self._flush(state, status)
            state.status = QpState.ERROR
            state.outstanding = state.sent = state.asked = 0
            state.holding = state.paced = state.blocked = False
            self._queues["rc_receiver", "failed"].append(state.row)
        return state
