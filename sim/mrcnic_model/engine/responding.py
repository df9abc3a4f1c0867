"""What every transport's responder does alike: the receive ring, and failing."""

from collections.abc import Callable
from typing import Generic, TypeVar

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.rings import Event, Status
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK
from mrcnic_model.lib.settings import Fields, QpTable
from mrcnic_model.messages import Command, Completion, Notice, Reply, Reset
from mrcnic_model.wire import Ack, Syndrome


class ResponderState:
    __slots__ = ("context", "refused", "row", "rq_posted", "rqmsn", "status")

    def __init__(self, row: int, context: Fields) -> None:
        self.row, self.context = row, context
        self.status = QpState.READY if context.enabled else QpState.RESET
        self.rqmsn: int = context.receive_rqmsn
        self.rq_posted: int = context.receives_posted
        self.refused = False


State = TypeVar("State", bound=ResponderState)


class Responding(Owner, Generic[State]):
    """A subclass adds `on_request`, and `obey` for its other commands."""

    def __init__(
        self, shared: Shared, start: Callable[[int, Fields], State], entries: Queue, failures: Queue
    ) -> None:
        """The requester learns from `failures` that a QP has failed."""
        super().__init__(shared)
        self.qps = QpTable(start)
        self._ledger, self._failures = entries, failures

    def obey(self, state: State, command: Command) -> None:
        raise NotImplementedError

    def release(self, qp: int) -> None:
        """Give back what a QP holds, as it fails or is set."""

    def on_command(self, command: Command, sampled: Sampled) -> State:
        if command.op is Op.SET_QP:
            self.release(command.index)
            self._ledger.append(Reset(command.index))
            return self.qps.load(command.index, command.argument)
        if command.op is Op.FAIL_QP:
            return self.on_failed(command.index, sampled)
        self.obey(self.qps[command.index], command)
        return self.qps[command.index]

    def on_failed(self, qp: int, _: Sampled) -> State:
        return self._fail(self.qps[qp], 0)

    def on_overflow(self, qp: int, sampled: Sampled) -> State:
        return self.on_failed(qp, sampled)

    def on_unplaced(self, qp: int, _: Sampled) -> State:
        return self._fail(self.qps[qp], Syndrome.REMOTE_OPERATION)

    def on_doorbell(self, message: tuple[int, int], _: Sampled) -> State:
        qp, posted = message
        state = self.qps[qp]
        if state.status is not QpState.RESET:
            state.rq_posted = posted
        if state.status is QpState.ERROR:
            self._flush(state)
        return state

    def _refuse(self, state: State, nak: Reply) -> None:
        self._counters["rx_refused"] += 1
        self._ledger.append(nak)
        assert isinstance(nak.body, Ack)
        self._fail(state, nak.body.syndrome)

    def _fail(self, state: State, nak_syndrome: int) -> State:
        if state.status is QpState.READY:
            state.status, state.refused = QpState.ERROR, nak_syndrome != 0
            self._failures.append(state.row)
            self.release(state.row)
            self._flush(state)
            self._ledger.append(Notice(Event.QP_FAILED, state.row, nak_syndrome))
        return state

    def _flush(self, state: State) -> None:
        while state.rqmsn != state.rq_posted:
            self._complete(state, Status.FLUSHED)

    def _complete(self, state: State, status: Status, length: int = 0, immediate: int = 0) -> None:
        cq = state.context.receive_cq % self._config.cqs
        self._ledger.append(Completion(cq, state.row, state.rqmsn, status, True, length, immediate))
        state.rqmsn = state.rqmsn + 1 & MSN_MASK
