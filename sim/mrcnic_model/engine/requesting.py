"""What every transport's requester does alike: the send ring, retries and failing."""

from collections.abc import Callable
from typing import Generic, TypeVar

from mrcnic_hw.abi.commands import MAX_TIMEOUT_EXPONENT, RETRY_FOR_EVER, Op, QpState
from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.settings import Fields, QpTable
from mrcnic_model.messages import Command, Retirement, Wqe
from mrcnic_model.wire import Syndrome

TIMEOUT_UNIT_TICKS = 8
_MOST_RETRIES = 63
_REPORTED = ("retries", "listed", "acked_msn", "send_msn", "posted_msn")
NAK_STATUS: dict[int, Status] = {
    Syndrome.INVALID_REQUEST: Status.REMOTE_INVALID_REQUEST,
    Syndrome.REMOTE_ACCESS: Status.REMOTE_ACCESS_ERROR,
    Syndrome.REMOTE_OPERATION: Status.REMOTE_OPERATION_ERROR,
}


class RequesterState:
    __slots__ = ("row", "context", "status", "timer_start", "backoff", "faulty", *_REPORTED)

    def __init__(self, row: int, context: Fields) -> None:
        self.row, self.context = row, context
        self.status = QpState.READY if context.enabled else QpState.RESET
        self.acked_msn = self.send_msn = self.posted_msn = int(context.send_msn)
        self.timer_start = self.retries = self.backoff = 0
        self.listed = self.faulty = False

    @property
    def timeout_ticks(self) -> int:
        return TIMEOUT_UNIT_TICKS << min(self.context.timeout + self.backoff, MAX_TIMEOUT_EXPONENT)

    def lengthen_timeout(self) -> None:
        """Once a retry has been counted, and if the linear ones are spent (MRC 7.4.2)."""
        if self.retries > self.context.retry_linear:
            self.backoff = min(self.backoff + 1, MAX_TIMEOUT_EXPONENT)

    def report(self) -> dict[str, int]:
        """Its own fields of the registers that `QUERY_QP` fills."""
        raise NotImplementedError

    def abandon(self) -> None:
        """Forget what is outstanding, for the QP has failed."""
        raise NotImplementedError


State = TypeVar("State", bound=RequesterState)


class Requesting(Owner, Generic[State]):
    """A subclass adds `wake` and its other inputs."""

    def __init__(self, shared: Shared, start: Callable[[int, Fields], State], retirements: Queue) -> None:
        super().__init__(shared)
        self.qps = QpTable(start)
        self._retirements = retirements

    def on_command(self, command: Command, _: Sampled) -> State:
        if command.op is Op.SET_QP:
            return self.qps.load(command.index, command.argument)
        state = self.qps[command.index]
        if command.op is Op.FAIL_QP:
            return self.fail(state, Status.FLUSHED)
        common = {name: getattr(state, name) for name in _REPORTED}
        self._shared.report.update(common | state.report(), send_state=state.status)
        return state

    def on_failed(self, qp: int, _: Sampled) -> State:
        return self.fail(self.qps[qp], Status.FLUSHED)

    def on_posted(self, message: tuple[int, int, bool], _: Sampled) -> State:
        state = self.qps[message[0]]
        state.posted_msn, state.faulty = message[1:]
        if state.status is QpState.READY:
            self.wake(state)
        elif state.status is QpState.ERROR:
            self._flush(state, Status.FLUSHED)
        return state

    def wake(self, state: State) -> None:
        """Queue the QP for a turn, unless it is `listed`."""
        raise NotImplementedError

    def wqe(self, state: State, msn: int) -> Wqe:
        return self._shared.wqes.held(state.row, msn)

    def retry(self, state: State) -> bool:
        """Use up one retry, or fail the QP and return False."""
        linear, exponential = state.context.retry_linear, state.context.retry_exponential
        if exponential < RETRY_FOR_EVER and state.retries >= linear + exponential:
            self.fail(state, Status.RETRY_EXCEEDED)
            return False
        state.retries = min(state.retries + 1, _MOST_RETRIES)
        return True

    def retire(self, state: State, end: int, status: Status, *, alone: bool = False) -> None:
        if end != (first := state.acked_msn):
            self._retirements.append(Retirement(state.row, state.context.send_cq, first, end, status, alone))
            state.acked_msn = end

    def fail(self, state: State, status: Status) -> State:
        if state.status is QpState.READY:
            state.status = QpState.ERROR
            self._flush(state, status)
            state.abandon()
            self._shared.serving[state.row].doors["failed"].append(state.row)
        return state

    def fail_for_nak(self, state: State, syndrome: int) -> None:
        self.fail(state, NAK_STATUS.get(syndrome, Status.BAD_RESPONSE))

    def _flush(self, state: State, status: Status) -> None:
        self.retire(state, state.posted_msn, status)
        state.send_msn = state.posted_msn
