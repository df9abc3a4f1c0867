"""The queues between owners."""

from collections.abc import Iterable, Iterator
from typing import Any


class Waiting:
    """A bit for each of some queues, which is set whenever one of them is given a message."""

    __slots__ = ("mask",)

    def __init__(self) -> None:
        self.mask = 0


_UNWATCHED = Waiting()


class Queue:
    """As much of a `deque` as the model needs. It is a tenth of the size, and can say that it has work."""

    __slots__ = ("_bit", "_head", "_ring", "_size", "_waiting")

    def __init__(self) -> None:
        self._ring: list[Any] = [None]
        """Its length is a power of two."""
        self._head = self._size = self._bit = 0
        self._waiting = _UNWATCHED

    def report_to(self, waiting: Waiting, bit: int) -> None:
        self._waiting, self._bit = waiting, bit

    def __bool__(self) -> bool:
        return self._size > 0

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, place: int) -> Any:
        if place < 0:
            place += self._size
        if not 0 <= place < self._size:
            raise IndexError("the queue has no such place")
        return self._ring[self._head + place & len(self._ring) - 1]

    def __iter__(self) -> Iterator[Any]:
        return iter([self[place] for place in range(self._size)])

    def append(self, message: Any) -> None:
        ring, size = self._ring, self._size
        if size == len(ring):
            ring = self._ring = ring[self._head :] + ring[: self._head] + [None] * size
            self._head = 0
        ring[self._head + size & len(ring) - 1] = message
        self._size = size + 1
        self._waiting.mask |= self._bit

    def extend(self, messages: Iterable[Any]) -> None:
        for message in messages:
            self.append(message)

    def appendleft(self, message: Any) -> None:
        self.append(message)
        self.rotate()

    def popleft(self) -> Any:
        if not self._size:
            raise IndexError("the queue is empty")
        ring, head = self._ring, self._head
        message, ring[head] = ring[head], None
        self._head = head + 1 & len(ring) - 1
        self._size -= 1
        return message

    def rotate(self) -> None:
        """The last becomes the first."""
        if self._size:
            ring, last = self._ring, self._head + self._size - 1 & len(self._ring) - 1
            message, ring[last] = ring[last], None
            self._head = self._head - 1 & len(ring) - 1
            ring[self._head] = message
