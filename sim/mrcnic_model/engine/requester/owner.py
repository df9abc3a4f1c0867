"""The requester's inputs, and which of them a QP that is not ready ignores."""

from functools import partial

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.settings import QpTable
from mrcnic_model.lib.timers import Timers
from mrcnic_model.messages import Answer, Arrival, Command, Returned

from .acknowledgements import Acknowledgements
from .losses import Losses
from .sending import Sending
from .state import SendState
from .steps import Steps

_MOST_QUEUED = 11
"""No probe is sent while this many packets wait for a port."""


class Requester(Owner):
    KIND = "requester"

    def __init__(self, shared: Shared, retirements: Queue) -> None:
        super().__init__(shared)
        self.qps = QpTable(partial(SendState, places=shared.config.mpr))
        shared.timers.append(timers := Timers(self.qps, SendState.ticks_until_visit, self._visit))
        self._steps = Steps(shared, timers.rearmed, retirements)
        self._sending = Sending(shared, self._steps)
        self._acknowledgements = Acknowledgements(shared, self._steps)
        self._losses = Losses(shared, self._steps)

    def on_command(self, command: Command, _: Sampled) -> SendState:
        if command.op is Op.SET_QP:
            return self.qps.load(command.index, command.argument)
        state = self.qps[command.index]
        if command.op is Op.FAIL_QP:
            return self._steps.fail(state, Status.FLUSHED)
        shown = ("next_psn", "retries", "cwnd", "outstanding", "acked_msn", "send_msn", "posted_msn")
        self._shared.report.update(
            {name: getattr(state, name) for name in shown},
            send_state=state.status,
            listed=state.listed or state.scanning,
            inflight=state.inflight % (1 << 32),
            resends=len(state.resends),
        )
        return state

    def on_failed(self, qp: int, _: Sampled) -> SendState:
        return self._steps.fail(self.qps[qp], Status.FLUSHED)

    def on_lane(self, returned: Returned, _: Sampled) -> SendState:
        return self._steps.fail(self.qps[returned.request.qp], Status.LOCAL_ACCESS_ERROR)

    def on_window(self, answer: Answer, sampled: Sampled) -> SendState:
        qp, cwnd, pause, *_ = answer
        state = self.qps[qp]
        if state.status == QpState.READY:
            state.cwnd, state.deciding = cwnd, False
            if pause and cwnd > state.inflight and not state.force:
                self._steps.pause(state, sampled.time, pause)
            self._steps.queue_up(state)
        return state

    def on_returned(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        if state.status == QpState.READY:
            self._losses.resume(state, sampled.time)
        return state

    def on_posted(self, message: tuple[int, int, bool], _: Sampled) -> SendState:
        qp, posted_msn, faulty = message
        state = self.qps[qp]
        state.posted_msn, state.faulty = posted_msn, faulty
        if state.status == QpState.READY:
            self._steps.wake(state)
        elif state.status == QpState.ERROR:
            self._steps.retire(state, posted_msn, Status.FLUSHED)
            state.send_msn = posted_msn
        return state

    def on_turn(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        state.listed = False
        if not sampled.room and state.status == QpState.READY and state.has_packets:
            self._steps.wake(state)
            return state
        if state.streaming:
            state.streaming = False
            self._steps.restart(state, sampled.time)
        if state.status == QpState.READY:
            self._sending.take_turn(state, sampled.time)
        return state

    def on_reply(self, arrival: Arrival, sampled: Sampled) -> SendState:
        state = self.qps[arrival.qp]
        if state.status == QpState.READY:
            self._acknowledgements.take(state, arrival, sampled)
        return state

    def on_scan(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        state.scanning = False
        if state.status == QpState.READY:
            self._losses.scan(state, sampled.time)
        return state

    def _visit(self, qp: int, time: int) -> None:
        self.on_timer(qp, Sampled(time, room=len(self._shared.queues["paths", "packet"]) < _MOST_QUEUED))

    def on_timer(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        self._losses.visit(state, sampled)
        return state
