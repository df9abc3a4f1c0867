"""Finds each packet's payload within its WQE."""

from mrcnic_model.lanes.transmit import Transmitter
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import PSN_MASK
from mrcnic_model.messages import Request, Wqe


class Segmenter(Owner):
    """Keeps the WQEs, so that a resend is rebuilt exactly as a first transmission is (MRC 6.2.2.2)."""

    KIND = "segmenter"

    def __init__(self, shared: Shared, lanes: list[Transmitter]) -> None:
        super().__init__(shared)
        self._lanes = lanes
        self._wqes: dict[tuple[int, int], Wqe] = {}

    def on_store(self, wqe: Wqe, _: Sampled) -> None:
        self._wqes[wqe.qp, wqe.msn % self._config.wqes] = wqe

    def on_packet(self, request: Request, _: Sampled) -> None:
        if request.probe_id is None:
            wqe = self._wqes.get((request.qp, request.msn % self._config.wqes))
            if wqe is None or wqe.msn != request.msn:
                self._counters["resends_cancelled"] += 1
                return
            request.wqe = wqe
            request.offset = (request.psn - wqe.first_psn & PSN_MASK) * wqe.pmtu
            if length := min(wqe.length - request.offset, wqe.pmtu):
                source = wqe.bus_address + request.offset
                request.read = self._shared.access(request.port, request.qp, source, length, None)
        self._lanes[request.port].add(request)
