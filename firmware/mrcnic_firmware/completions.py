"""Completion queues, and the record of posted work that gives a completion its meaning."""

from collections import deque
from dataclasses import dataclass
from operator import itemgetter

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import Hardware
from mrcnic_firmware.ring import INDEX_MASK, CompletionRing
from mrcnic_hw.abi.rings import Status

_OK, _STATUSES = Status.OK, {status.value: status for status in Status}


@dataclass(unsafe_hash=True)  # A frozen one would take four times as long to make.
class Completion:
    qp_number: int
    wr_id: int
    status: Status
    receive: bool
    length: int
    """Of a received message, otherwise 0."""
    immediate: int
    """Of a received message, otherwise 0."""


Posted = tuple[int | None, bool, bool]
"""Its `wr_id`, and whether it is signaled and has an immediate. The driver's own work has no `wr_id`."""


class WorkQueue:
    """The entries of a send or receive ring that have not completed, oldest first."""

    survives: frozenset[Status] = frozenset()
    """The errors that fail one entry, and not the QP."""

    def __init__(self, qp_number: int, entries: int, *, receive: bool) -> None:
        self.entries = entries
        self.receive = receive
        self.restart(qp_number)

    def restart(self, qp_number: int, first_index: int = 0) -> None:
        self.qp_number = qp_number
        self.failed = False
        self.pending: deque[Posted] = deque()
        self.immediates = 0
        self.oldest_index = first_index

    @property
    def room(self) -> int:
        return self.entries - len(self.pending)

    @property
    def next_index(self) -> int:
        return (self.oldest_index + len(self.pending)) & INDEX_MASK

    def extend(self, works: list[Posted]) -> None:
        self.pending += works
        self.immediates += sum(map(itemgetter(2), works))

    def retire(self, index: int) -> Posted:
        """Forget the entries up to and including `index`, and return that one."""
        count = ((index - self.oldest_index) & INDEX_MASK) + 1
        if count > len(self.pending):
            raise DriverError(f"the NIC completed entry {index} of QP {self.qp_number}, which is not pending")
        while count:
            _, _, has_immediate = work = self.pending.popleft()
            self.immediates -= has_immediate
            count -= 1
        self.oldest_index = index + 1
        return work


class CompletionQueue:
    """Unless it `may_overflow`, it takes only as many work rings as it has entries for."""

    def __init__(self, hardware: Hardware, entries: int, *, may_overflow: bool = False) -> None:
        self._hardware = hardware
        self._ring = CompletionRing(hardware, entries)
        self._may_overflow = may_overflow
        self.entries, self.index = self._ring.entries, self._ring.index
        self._spare = self.entries
        self._exists = True
        self._queues: dict[tuple[int, bool], WorkQueue] = {}
        self._collected: list[Completion] = []

    @property
    def overflowed(self) -> bool:
        """An event has said that it lost a completion. It takes none any more."""
        return self.index in self._hardware.overflowed_cqs

    @property
    def until_doorbell(self) -> int:
        """How many more completions can be polled without a word to the NIC."""
        return max(self._spare, 0) - self._ring.unannounced

    def poll(self) -> list[Completion]:
        """The completions since the last call, in order. Their places in the work rings are free again."""
        self.collect()
        completions, self._collected = self._collected, []
        return completions

    def arm(self) -> None:
        """Ask for one interrupt, as soon as the ring has a completion that has not been polled."""
        self._must_exist()
        self._ring.announce(arm=True)

    def destroy(self) -> None:
        if self._queues:
            raise DriverError("destroy the QPs that use this CQ first")
        if self._exists:
            self._exists = False
            self._hardware.overflowed_cqs.discard(self.index)
            self._ring.destroy()

    def attach(self, queue: WorkQueue) -> None:
        self._must_exist()
        if queue.entries > self._spare and not self._may_overflow:
            needed = self.entries - self._spare + queue.entries
            raise DriverError(
                f"a CQ of {self.entries} entries could overflow under work rings of {needed} entries; "
                "use a larger CQ or smaller rings"
            )
        self._queues[queue.qp_number % self._hardware.sizes["qps"], queue.receive] = queue
        self._spare -= queue.entries
        self._announce()

    def detach(self, queue: WorkQueue) -> None:
        self._queues = {key: other for key, other in self._queues.items() if other is not queue}
        self._spare += queue.entries

    def collect(self) -> None:
        """Empty the ring, and keep its completions for `poll`."""
        self._must_exist()
        for entry in self._ring.take():
            queue = self._queues.get((entry["qp"], bool(entry["receive"])))
            if queue is None:
                raise DriverError(f"the NIC wrote a completion for QP index {entry['qp']} to another's CQ")
            if (status := _STATUSES.get(entry["status"])) is None:
                raise DriverError(f"the NIC wrote a completion with the unknown status {entry['status']}")
            self._complete(queue, entry["index"], status, entry["length"], entry["immediate"])
        self._announce()

    def flush(self, queue: WorkQueue) -> None:
        """Complete as `FLUSHED` the work for which the NIC will write nothing."""
        while queue.pending:
            self._complete(queue, queue.oldest_index, Status.FLUSHED)

    def _announce(self) -> None:
        """Ring the doorbell, unless the NIC has room for all that the work rings can hold without it."""
        if self.until_doorbell < 0:
            self._ring.announce()

    def _complete(
        self, queue: WorkQueue, index: int, status: Status, length: int = 0, immediate: int = 0
    ) -> None:
        wr_id, signaled, _ = queue.retire(index)
        if status is not _OK and status not in queue.survives:
            queue.failed = True
        if wr_id is not None and (signaled or status is not _OK):
            self._collected.append(
                Completion(queue.qp_number, wr_id, status, queue.receive, length, immediate)
            )

    def _must_exist(self) -> None:
        if not self._exists:
            raise DriverError("this CQ has been destroyed")
