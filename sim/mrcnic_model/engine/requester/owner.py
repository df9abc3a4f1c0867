"""The requester's inputs, and which of them a QP that is not ready ignores."""

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.config import RUN_PACKETS
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import creditor
from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import NotPending, Queue, Sampled, Shared
from mrcnic_model.lib.timers import Timers
from mrcnic_model.messages import Answer, Arrival, CarrierChanged, Command, Credit, Recalled, Returned

from .acknowledgements import Acknowledgements
from .losses import Losses
from .sending import Sending
from .state import SendState
from .steps import Steps

_MOST_QUEUED = 11
"""No probe is sent while this many packets wait for a port, a run apart."""


class Requester(Steps):
    def __init__(self, shared: Shared, retirements: Queue) -> None:
        super().__init__(shared, retirements)
        shared.timers.append(timers := Timers(self.qps, SendState.ticks_until_visit, self._visit))
        self.rearmed = timers.rearmed
        self._sending, self._losses = Sending(shared, self), Losses(shared, self)
        self._acknowledgements = Acknowledgements(shared, self)
        self._starves = creditor(shared.config) is not None
        """A window of 0 is then shut even with nothing outstanding, and that silence is not the peer's."""
        self._sleepers = Queue()
        self._roused = shared.queues["requester", "sleeper"]

    def step(self, source: str, sampled: Sampled) -> SendState:
        """The RTL's pool lags behind until it has `settled`."""
        theirs, free = sampled.free_records, self.records.free
        if theirs is not None and (theirs > free or (sampled.settled and theirs < free)):
            raise NotPending(f"{free} blocks of PSN records are free, not {theirs}")
        if sampled.again:
            self._turns.rotate()
        return super().step(source, sampled)

    def take_turn(self, sampled: Sampled) -> None:
        """With the whole run that it may start."""
        state, sending = self.on_turn(self._turns.popleft(), sampled), self._sending
        while sending.run_length and sending.may_go_on(state):
            self._turns.rotate()
            self.on_turn(self._turns.popleft(), Sampled(sampled.time, room=1, again=1))

    def on_command(self, command: Command, sampled: Sampled) -> SendState:
        if command.op is Op.SET_QP:
            self.records.hold(command.index, 0)
        return super().on_command(command, sampled)

    def on_lane(self, returned: Returned, _: Sampled) -> SendState:
        return self.fail(self.qps[returned.request.qp], Status.LOCAL_ACCESS_ERROR)

    def on_answer(self, answer: Answer, sampled: Sampled) -> SendState:
        qp, cwnd, pause = answer.qp, answer.cwnd, answer.pause
        state = self.qps[qp]
        if state.status == QpState.READY:
            state.cwnd, state.deciding = cwnd, False
            if pause and cwnd > state.inflight and not state.force:
                self.pause(state, sampled.time, pause)
                self._list_sleeper(state)
            if state.has_packets and self._starves and not cwnd:
                state.streaming = state.inflight <= 0
                self.rearmed.add(qp)
            elif state.has_packets:
                self.queue_up(state)
            if answer.rouses:
                self._rouse()
        return state

    def on_sleeper(self, qp: int, sampled: Sampled) -> SendState:
        """QPs that finish leave room, which the others would sleep through."""
        state = self.qps[qp]
        state.asleep = False
        if state.status == QpState.READY and state.holding and state.has_packets:
            self.release(state, sampled.time)
        else:
            self._rouse()
        return state

    def _list_sleeper(self, state: SendState) -> None:
        if not state.asleep and len(self._sleepers) + len(self._roused) < self._shared.config.qps:
            state.asleep = True
            self._sleepers.append(state.row)

    def _rouse(self) -> None:
        if self._sleepers and not self._roused:
            self._roused.append(self._sleepers.popleft())

    def on_returned(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        if state.status == QpState.READY:
            self._losses.resume(state, sampled.time)
        return state

    def on_turn(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        state.listed = False
        self._sending.run_length *= sampled.again
        if not sampled.room and state.status == QpState.READY and state.has_packets:
            self.wake(state)
            return state
        if self._starves and not (state.cwnd or state.force):
            return state
        if state.streaming:
            state.streaming = False
            self.restart(state, sampled.time)
        if state.status == QpState.READY:
            self._sending.take_turn(state, sampled)
        return state

    def on_reply(self, arrival: Arrival | Recalled | Credit | CarrierChanged, sampled: Sampled) -> SendState:
        state = self.qps[arrival.qp]
        if state.status != QpState.READY:
            return state
        if isinstance(arrival, Credit):
            self.signal(state, SignalKind.CREDIT, 0).credit = arrival.total
        elif isinstance(arrival, CarrierChanged):
            self._losses.resume(state, sampled.time)
        else:
            self._acknowledgements.take(state, arrival, sampled)
        return state

    def on_scan(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        state.scanning = False
        if state.status == QpState.READY:
            self._losses.scan(state, sampled.time)
        return state

    def _visit(self, qp: int, time: int) -> None:
        queued = len(self._shared.queues["paths", "packet"]) - RUN_PACKETS * self._sending.ran
        room = queued < _MOST_QUEUED and self._losses.may_probe(time)
        self.on_timer(qp, Sampled(time, room=room))

    def on_timer(self, qp: int, sampled: Sampled) -> SendState:
        state = self.qps[qp]
        self._losses.visit(state, sampled)
        return state
