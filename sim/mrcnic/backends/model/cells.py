"""One track of a recorder, while it grows."""

from array import array

import numpy

from mrcnic.backends.recording import FIRST_INTERVAL_NS

_CELL_BYTES = 16


class Cells:
    """Each has a sum and a weight. When there would be more than `most`, they are joined in pairs.

    The last, which takes most additions, is kept apart from the array of the others.
    """

    __slots__ = ("_closed", "_last", "_most", "_scale", "_sum", "_weight", "doublings")

    def __init__(self, most: int) -> None:
        self.doublings = self._last = 0
        self._sum = self._weight = 0.0
        self._closed = array("d")
        self._most, self._scale = most, float(FIRST_INTERVAL_NS)

    def count(self, time_ns: float, amount: float) -> None:
        self.add(time_ns, amount, 0.0)

    def step(self, time_ns: float, change: float) -> None:
        """Of a level."""
        self.add(time_ns, change, change * time_ns)

    def add(self, time_ns: float, amount: float, weight: float) -> None:
        if (at := int(time_ns / self._scale)) > self._last:
            at = self._reach(at)
        if at == self._last:
            self._sum += amount
            self._weight += weight
        else:
            self._closed[2 * at] += amount
            self._closed[2 * at + 1] += weight

    @property
    def is_used(self) -> bool:
        return bool(self._last or self._sum or self._weight)

    def finish(self) -> numpy.ndarray:
        """A row for each cell, up to the last that is used. Nothing more may be added."""
        self._close()
        return numpy.frombuffer(self._closed).reshape(-1, 2)

    def _close(self) -> None:
        self._closed.append(self._sum)
        self._closed.append(self._weight)

    def _reach(self, at: int) -> int:
        """Make that the last cell, and give its number after any joining."""
        self._close()
        closed = self._last + 1
        while at >= self._most:
            self._closed.frombytes(bytes(closed % 2 * _CELL_BYTES))
            pairs = numpy.frombuffer(self._closed).reshape(-1, 2, 2)
            self._closed, closed = array("d", (pairs[:, 0] + pairs[:, 1]).tobytes()), (closed + 1) // 2
            at, self.doublings, self._scale = at // 2, self.doublings + 1, self._scale * 2
        self._last, self._sum, self._weight = at, 0.0, 0.0
        if closed > at:
            self._weight, self._sum = self._closed.pop(), self._closed.pop()
        elif closed < at:
            self._closed.frombytes(bytes((at - closed) * _CELL_BYTES))
        return at
