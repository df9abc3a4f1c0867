"""The flows' bytes: generated at the sender and compared at the receiver, as they stream."""

from collections.abc import Iterator, Mapping
from functools import partial

from mrcnic.backends.base import SinkReport
from mrcnic.run.buffers import Buffers
from mrcnic.run.transfer import Transfer
from mrcnic_firmware import Status, Write


class Payloads:
    """Only a flow that has writes in a ring has buffers, so their number does not grow with the run."""

    def __init__(self, buffers: Mapping[int, Buffers]) -> None:
        self._buffers = buffers
        self._under_way: dict[int, Transfer] = {}
        self._ended_bytes = 0

    @property
    def placed_bytes(self) -> int:
        return self._ended_bytes + sum(map(self._placed_bytes, self._under_way.values()))

    def writes(self, share: Transfer) -> Iterator[Write]:
        """Its flow gets its buffers when the first is asked for."""
        whole = share.whole or share
        if whole.buffers is None:
            flow = whole.flow
            whole.buffers = (
                self._buffers[flow.src].source(flow.bytes, whole.pattern),
                self._buffers[flow.dst].sink(flow.bytes, whole.pattern),
            )
            if whole.finish_ns is None:
                self._under_way[whole.index] = whole
        yield from share.writes(*whole.buffers)

    def report(self, transfer: Transfer) -> SinkReport:
        if transfer.report:
            return transfer.report
        if not (transfer.buffers and transfer.flow.bytes):
            return SinkReport(missing_bytes=transfer.flow.bytes, wrong_bytes=0)
        return self._buffers[transfer.flow.dst].report(transfer.buffers[1])

    def end(self, transfer: Transfer) -> None:
        """A flow that failed keeps its buffers, for a NIC may yet use them."""
        self._under_way.pop(transfer.index, None)
        self._ended_bytes += self._placed_bytes(transfer)
        if transfer.buffers and transfer.flow.bytes and transfer.status is Status.OK:
            source, sink = transfer.buffers
            self._buffers[transfer.flow.src].retire(source)
            self._buffers[transfer.flow.dst].retire(sink, partial(self._settle, transfer))

    def _settle(self, transfer: Transfer) -> None:
        transfer.report, transfer.buffers = self.report(transfer), None

    def _placed_bytes(self, transfer: Transfer) -> int:
        return transfer.flow.bytes - self.report(transfer).missing_bytes
