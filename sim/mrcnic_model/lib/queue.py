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

    __slots__ = ("_bit", "_head", "_last", "_ring", "_waiting", "size")

    def __init__(self) -> None:
        self._ring: list[Any] = [None]
        self.size = 0
        """The source reads this faster than it calls `len` or `bool`."""
        self._last = 0
        """The ring's last place, which is one less than a power of two."""
        self._head = self._bit = 0
        self._waiting = _UNWATCHED

    def report_to(self, waiting: Waiting, bit: int) -> None:
        self._waiting, self._bit = waiting, bit

    def __bool__(self) -> bool:
        return self.size > 0

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, place: int) -> Any:
        if place < 0:
            place += self.size
        if not 0 <= place < self.size:
            raise IndexError("the queue has no such place")
        return self._ring[self._head + place & self._last]

    def __iter__(self) -> Iterator[Any]:
        return iter([self[place] for place in range(self.size)])

    def append(self, message: Any) -> None:
        ring, size = self._ring, self.size
        if size > self._last:
            ring = self._ring = ring[self._head :] + ring[: self._head] + [None] * size
            self._head, self._last = 0, 2 * size - 1
        ring[self._head + size & self._last] = message
        self.size = size + 1
        self._waiting.mask |= self._bit

    def extend(self, messages: Iterable[Any]) -> None:
        for message in messages:
            self.append(message)

    def appendleft(self, message: Any) -> None:
        self.append(message)
        self.rotate()

    def popleft(self) -> Any:
        if not self.size:
            raise IndexError("the queue is empty")
        ring, head = self._ring, self._head
        message, ring[head] = ring[head], None
        self._head = head + 1 & self._last
        self.size -= 1
        return message

    def rotate(self) -> None:
        """The last becomes the first."""
        if self.size:
            ring, last = self._ring, self._head + self.size - 1 & self._last
            message, ring[last] = ring[last], None
            self._head = self._head - 1 & self._last
            ring[self._head] = message
