"""Numbers each WQE's packets."""

from mrcnic_hw.abi.config import MIN_PMTU
from mrcnic_hw.abi.rings import Status, WorkOpcode
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK
from mrcnic_model.lib.settings import Fields, QpTable
from mrcnic_model.messages import Command, Wqe


class IntakeState:
    __slots__ = ("context", "faulty", "next_psn", "pmtu", "row", "rqmsn")

    def __init__(self, row: int, context: Fields) -> None:
        self.row = row
        self.context = context
        self.next_psn = context.send_psn
        self.rqmsn = context.send_rqmsn
        self.pmtu = MIN_PMTU << context.pmtu_log
        self.faulty = False


class Intake(Owner):
    """Gives a WQE its slot, PSNs and RQMSN (MRC 6.2.2), and makes it known to the other owners."""

    KIND = "intake"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._qps = QpTable(IntakeState)

    def on_command(self, command: Command, _: Sampled) -> IntakeState:
        return self._qps.load(command.index, command.argument)

    def on_wqe(self, wqe: Wqe, _: Sampled) -> IntakeState:
        state = self._qps[wqe.qp]
        if wqe.status is Status.OK:
            wqe.length = wqe.fields.length
            wqe.has_immediate = wqe.fields.opcode == WorkOpcode.WRITE_IMMEDIATE
        else:
            state.faulty = True
        wqe.pmtu = state.pmtu
        wqe.rqmsn = state.rqmsn
        wqe.first_psn = state.next_psn
        wqe.last_psn = state.next_psn + max(wqe.length - 1, 0) // wqe.pmtu & PSN_MASK
        state.next_psn = wqe.last_psn + 1 & PSN_MASK
        state.rqmsn = state.rqmsn + wqe.has_immediate & MSN_MASK
        if self._shared.banded and state.context.transport in self._shared.banded:
            self._shared.serving[wqe.qp].complete(wqe, state.context)

        self._shared.wqes.store(wqe)
        if wqe.ends_burst:
            posted = wqe.qp, wqe.msn + 1 & MSN_MASK, state.faulty
            self._shared.serving[wqe.qp].requester.put("posted", posted)
        return state
