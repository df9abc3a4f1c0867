"""One direction of a connection: posting its flows, and keeping count of their completions."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from mrcnic.run.transfer import Transfer
from mrcnic_firmware import Completion, DriverError, QueuePair, Received, Status, Write

BATCHES_PER_RING = 16
LEAST_BATCH = 8


class Channel(ABC):
    """Flows take their turns whole, in the order in which they start, and keep the send ring full.

    A ring that has been filled is topped up in batches, for a doorbell a message would limit the rate.
    """

    receiver: QueuePair | None = None

    def __init__(self, sender: QueuePair) -> None:
        self.sender = sender
        self._waiting: deque[tuple[Transfer, Iterator[Write]]] = deque()
        self._held: Write | None = None
        self._posted: deque[Transfer] = deque()
        self._send_batch = max(sender.send_room // BATCHES_PER_RING, min(LEAST_BATCH, sender.send_room // 2))
        self._was_full = False

    def start(self, transfer: Transfer, writes: Iterator[Write]) -> None:
        self._waiting.append((transfer, writes))

    def refill(self) -> None:
        """Post what there is room for."""
        if self.sender.send_room >= self._send_batch or not self._was_full:
            self.sender.post(*self._take_writes())
            self._was_full = not self.sender.send_room

    @property
    def uneventful_sends(self) -> int:
        """So many good completions end no flow, and have nothing posted."""
        if not self._posted or (oldest := self._posted[0]).finish_ns is not None:
            return 0
        count = oldest.flow.write_count - oldest.completed
        if self._waiting:
            count = min(count, self._send_batch - self.sender.send_room if self._was_full else 1)
        return max(count - 1, 0)

    def _take_writes(self) -> list[Write]:
        batch: list[Write] = []
        room, immediate_room = self.sender.send_room, self.sender.immediate_room
        while self._waiting and len(batch) < room:
            transfer, writes = self._waiting[0]
            write, self._held = self._held or next(writes, None), None
            if write is None or transfer.status is not Status.OK:
                self._waiting.popleft()
                continue
            if write.immediate is not None:
                if not immediate_room:
                    self._held = write
                    break
                immediate_room -= 1
                write = self._expect(transfer, write)
            self._posted.append(transfer)
            batch.append(write)
        return batch

    def sent(self, completion: Completion, now_ns: float) -> Transfer | None:
        """Take a send completion, and return the flow that it finishes. A flow's first error finishes it."""
        transfer = self._posted.popleft()
        if transfer.finish_ns is not None:
            return None
        transfer.completed += 1
        transfer.status = completion.status
        if completion.status is Status.OK and transfer.completed < transfer.flow.write_count:
            return None
        transfer.finish_ns = now_ns
        return transfer.once_sent()

    @abstractmethod
    def _expect(self, transfer: Transfer, write: Write) -> Write:
        """Note a write that the receiver will be told of, and return it as it is to be posted."""

    def _deliver(self, transfer: Transfer, write: Write, immediate: int, length: int) -> Transfer | None:
        """Returns the flow whose last immediate that is."""
        if (immediate, length) != (write.immediate, write.length):
            transfer.wrong_immediate = transfer.wrong_immediate or (
                f"immediate {transfer.received} is {immediate:#x} with {length} bytes, "
                f"not {write.immediate:#x} with {write.length}"
            )
        transfer.received += 1
        return transfer.once_received() if transfer.all_received else None


class ConnectedChannel(Channel):
    """Immediates arrive in order, and each takes a receive that the peer's QP has posted."""

    receiver: QueuePair

    def __init__(self, sender: QueuePair, receiver: QueuePair, immediates: int) -> None:
        super().__init__(sender)
        self.receiver = receiver
        self._due: deque[tuple[Transfer, Write]] = deque()
        self._receives_left = immediates
        self._receive_batch = (receiver.receive_room - receiver.attributes.immediates) // BATCHES_PER_RING
        self.refill()

    def refill(self) -> None:
        if self._receives_left and self.receiver.receive_room >= self._receive_batch:
            receives = min(self.receiver.receive_room, self._receives_left)
            self.receiver.post_receives(*[0] * receives)
            self._receives_left -= receives
        super().refill()

    def received(self, completion: Completion) -> Transfer | None:
        if completion.status is not Status.OK:
            self._receives_left = 0
            return None
        if not self._due:
            raise DriverError(f"QP {self.receiver.number} received an immediate that was never sent")
        return self._deliver(*self._due.popleft(), completion.immediate, completion.length)

    def _expect(self, transfer: Transfer, write: Write) -> Write:
        self._due.append((transfer, write))
        return write


class UetChannel(Channel):
    """Header data arrives in any order, so its high half numbers the write."""

    def __init__(self, sender: QueuePair) -> None:
        super().__init__(sender)
        self._due: dict[int, tuple[Transfer, Write]] = {}
        self._numbers = count()

    def received(self, received: Received) -> Transfer | None:
        if not (due := self._due.pop(received.header_data >> 32, None)):
            raise DriverError(f"header data {received.header_data:#x} arrived twice, or was never sent")
        if received.status is not Status.OK:
            return None
        return self._deliver(*due, received.header_data, received.length)

    def _expect(self, transfer: Transfer, write: Write) -> Write:
        number = next(self._numbers)
        write = replace(write, immediate=number << 32 | (write.immediate or 0))
        self._due[number] = transfer, write
        return write
