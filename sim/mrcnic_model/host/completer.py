"""The retiring of send WQEs."""

from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK
from mrcnic_model.messages import Completion, Retirement


class Completer(Owner):
    """Completes the WQEs of a range that are signaled or failed, and releases their slots."""

    KIND = "completer"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._completions, self._freed = (
            shared.queues["completions", "send"],
            shared.queues["fetcher", "freed"],
        )

    def on_retire(self, retired: Retirement, _: Sampled) -> None:
        qp, cq, msn, end, status, alone = retired
        cq, count = cq % self._config.cqs, end - msn & MSN_MASK
        while msn != end:
            wqe = self._shared.wqes.release(qp, msn)
            if status != Status.OK or wqe.fields.signaled:
                self._completions.append(Completion(cq, qp, msn, status))
            msn, status = msn + 1 & MSN_MASK, Status.OK if alone or status == Status.OK else Status.FLUSHED
        self._freed.append((qp, count))
