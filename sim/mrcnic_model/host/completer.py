"""The retiring of send WQEs."""

from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import Owner, Sampled
from mrcnic_model.lib.serial import MSN_MASK
from mrcnic_model.messages import Completion, Retirement


class Completer(Owner):
    """Completes the WQEs of a range that are signaled or failed, and releases their slots."""

    KIND = "completer"

    def on_retire(self, retired: Retirement, _: Sampled) -> None:
        shared, (qp, cq, msn, end, status, alone) = self._shared, retired
        count = end - msn & MSN_MASK
        while msn != end:
            wqe = shared.wqes.release(qp, msn)
            if status != Status.OK or wqe.fields.signaled:
                shared.queues["completions", "send"].append(
                    Completion(cq % self._config.cqs, qp, msn, status)
                )
            msn, status = msn + 1 & MSN_MASK, Status.OK if alone or status == Status.OK else Status.FLUSHED
        shared.queues["fetcher", "freed"].append((qp, count))
