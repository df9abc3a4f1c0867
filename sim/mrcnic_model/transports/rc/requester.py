"""Sends each RC QP's packets in order on its one path, and goes back when one is lost."""

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.roce import RNR_FOR_EVER, pacing_slack_ticks
from mrcnic_model.engine.requesting import Requesting
from mrcnic_model.lib.owner import Queue, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK
from mrcnic_model.lib.timers import Timers
from mrcnic_model.messages import Answer, Arrival, Command, Request, Returned, Signal, Wqe
from mrcnic_model.wire import Ack, RcOpcode
from mrcnic_model.wire.roce import RNR_NAK, SEQUENCE_NAK

from .send_state import SendState

_WINDOW = 1 << 23
_MOST_RNR_RETRIES = 7
_TIMER_MASK = 0x1F


class RcRequester(Requesting[SendState]):
    """`turns` has a queue for each port."""

    KIND = "rc_requester"

    def __init__(self, shared: Shared, turns: list[Queue], packets: Queue, retirements: Queue) -> None:
        super().__init__(shared, SendState, retirements)
        timers = Timers(self.qps, self._ticks_until_visit, lambda qp, time: self.on_timer(qp, Sampled(time)))
        shared.timers.append(timers)
        self.rearmed = timers.rearmed
        self._turns, self._packets = turns, packets
        self._signals = shared.signals("rate")
        self._slack_ticks = pacing_slack_ticks(shared.config)

    def on_command(self, command: Command, sampled: Sampled) -> SendState:
        if command.op is Op.SET_QP and command.argument.enabled:
            self._signals[command.argument.cc].append(Signal(command.index, SignalKind.START))
        return super().on_command(command, sampled)

    def on_answer(self, limit: Answer, sampled: Sampled) -> SendState:
        state = self.qps[limit.qp]
        if state.status is QpState.READY:
            state.limit(limit.rate, limit.gap, sampled.time)
            if state.paced:
                state.paced = False
                self.wake(state)
        return state

    def on_turn(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        state.listed = state.paced = state.blocked = False
        idle = state.holding or state.send_msn == state.posted_msn or state.sent == _WINDOW
        if state.status is not QpState.READY or idle:
            return state
        wqe = self.wqe(state, state.send_msn)
        if wqe.status is not Status.OK:
            if state.acked_msn == state.send_msn:
                self.fail(state, wqe.status)
        elif self._shared.is_paused(state.context, state.context.port):
            state.blocked = True
        elif state.rate and state.is_early(sampled.time):
            state.paced = True
            self.rearmed.add(qp)
        else:
            self._send(state, wqe, sampled.time)
        return state

    def on_lane(self, returned: Returned, _: Sampled) -> SendState:
        request = returned.request
        state = self.qps[request.qp]
        if returned.unreadable:
            return self.fail(state, Status.LOCAL_ACCESS_ERROR)
        if state.status is QpState.READY:
            position = state.position(request.psn)
            unacknowledged = position < state.outstanding
            state.phase ^= 1
            if unacknowledged and not request.rtx:
                state.outstanding = position
            if unacknowledged and request.lap == state.lap:
                assert request.wqe
                state.sent, state.send_msn = position, request.wqe.msn
                if state.asked > position:
                    # One of any `ack_packets` in a row has asked, so the timer runs on for that one.
                    state.asked = max(position + 1 - state.context.ack_packets, 0)
            else:
                state.go_back()
            self.wake(state)
        return state

    def on_timer(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        if self._is_released(state) or (state.paced and not state.is_early(sampled.time)):
            state.blocked = state.paced = False
            self.wake(state)
        if state.ticks_on_timer(sampled.time) == 0:
            if state.holding:
                state.holding = False
                self.wake(state)
            else:
                self._counters["timeouts"] += 1
                self._retry(state)
        return state

    def on_reply(self, arrival: Arrival, sampled: Sampled) -> SendState:
        state, bth, body = self.qps[arrival.qp], arrival.packet.bth, arrival.packet.body
        if state.status is not QpState.READY:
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

    def _is_released(self, state: SendState) -> bool:
        return state.blocked and not self._shared.is_paused(state.context, state.context.port)

    def _ticks_until_visit(self, state: SendState, time: int) -> int | None:
        return 0 if self._is_released(state) else state.ticks_until_visit(time)

    def _send(self, state: SendState, wqe: Wqe, time: int) -> None:
        context, psn = state.context, state.acked_psn + state.sent & PSN_MASK
        again, ends = state.sent != state.outstanding, psn == wqe.last_psn
        asks = ends or state.sent + 1 - state.asked >= context.ack_packets
        request = Request(state.row, context.epoch, psn, wqe.slot, again, asks)
        request.port, request.entropy = context.port, context.entropy
        request.lap, request.phase = state.lap, state.phase
        self._packets.append(request)
        state.sent += 1
        state.outstanding += not again
        state.send_msn = state.send_msn + ends & MSN_MASK
        self.wake(state)
        if asks:
            if not state.asked:
                state.timer_start = time
                self.rearmed.add(state.row)
            state.asked = state.sent
        if state.rate:
            state.pay(size := wqe.packet_size(psn), time, self._slack_ticks)
            self._signals[context.cc].append(Signal(state.row, SignalKind.SENT, size=size))

    def _acknowledge(self, state: SendState, psn: int, syndrome: int, time: int) -> None:
        is_ack = syndrome < RNR_NAK
        covered = state.position(psn + is_ack)
        if covered + (not is_ack) > state.outstanding:
            self._counters["ghost_replies"] += covered < _WINDOW
            return
        if covered:
            end = state.acked_msn
            while end != state.posted_msn and state.position(self.wqe(state, end).last_psn) < covered:
                end = end + 1 & MSN_MASK
            self.retire(state, end, Status.OK)
            state.advance(covered, time)
            self.wake(state)
        if syndrome & ~_TIMER_MASK == RNR_NAK:
            if not state.holding:
                self._hold(state, syndrome & _TIMER_MASK, time)
        elif syndrome == SEQUENCE_NAK:
            if not state.holding:
                self._counters["sequence_naks"] += 1
                (self._go_back if covered else self._retry)(state)
        elif not is_ack:
            self.fail_for_nak(state, syndrome)

    def _hold(self, state: SendState, timer: int, time: int) -> None:
        self._counters["rnr_naks"] += 1
        if RNR_FOR_EVER != state.context.rnr_retry <= state.rnr_retries:
            self.fail(state, Status.RNR_RETRY_EXCEEDED)
            return
        state.go_back()
        state.rnr_retries = min(state.rnr_retries + 1, _MOST_RNR_RETRIES)
        state.retries = state.backoff = 0
        state.holding, state.rnr_timer, state.timer_start = True, timer, time

    def _retry(self, state: SendState) -> None:
        if self.retry(state):
            state.lengthen_timeout()
            self._go_back(state)

    def _go_back(self, state: SendState) -> None:
        state.go_back()
        self.wake(state)

    def wake(self, state: SendState) -> None:
        if not state.listed:
            state.listed = True
            self._turns[state.context.port].append(state.row)
