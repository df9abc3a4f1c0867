"""One track of a recorder, while it grows."""

import numpy

from mrcnic.backends.recording import FIRST_INTERVAL_NS

_ZERO = [0.0]


class Cells:
    """Either a count, or sums with weights. When it would have more than `most`, they are joined in pairs.

    The last cell, which takes most additions, is kept apart from the lists of the others.
    """

    __slots__ = ("_last", "_most", "_scale", "_sum", "_sums", "_weight", "_weighted", "_weights", "doublings")

    def __init__(self, most: int) -> None:
        self.doublings, self._last = 0, -1
        self._sum = self._weight = 0.0
        self._sums: list[float] = []
        self._weights: list[float] = []
        self._most, self._scale, self._weighted = most, float(FIRST_INTERVAL_NS), False

    @property
    def used(self) -> int:
        return self._last + 1

    def count(self, time_ns: float, amount: float) -> None:
        if (at := int(time_ns / self._scale)) > self._last:
            at = self._reach(at)
        if at == self._last:
            self._sum += amount
        else:
            self._sums[at] += amount

    def step(self, time_ns: float, change: float) -> None:
        """Of a level."""
        self.add(time_ns, change, change * time_ns)

    def add(self, time_ns: float, amount: float, weight: float) -> None:
        self._weighted = True
        if (at := int(time_ns / self._scale)) > self._last:
            at = self._reach(at)
        if at == self._last:
            self._sum += amount
            self._weight += weight
        else:
            self._sums[at] += amount
            self._weights[at] += weight

    def take(self) -> numpy.ndarray:
        """The sum and the weight of each cell that is used. It keeps none."""
        cells = numpy.zeros((self.used, 2))
        self._close()
        cells[:, 0] = self._sums
        if self._weighted:
            cells[:, 1] = self._weights
        self._sums, self._weights, self._last = [], [], -1
        return cells

    def _close(self) -> None:
        if self._last >= 0:
            self._sums.append(self._sum)
            if self._weighted:
                self._weights.append(self._weight)

    def _reach(self, at: int) -> int:
        """Make that the last cell, and give its number after any joining."""
        self._close()
        while at >= self._most:
            self._sums, self._weights = _joined(self._sums), _joined(self._weights)
            at, self.doublings, self._scale = at // 2, self.doublings + 1, self._scale * 2
        self._last, self._sum = at, _open(self._sums, at)
        if self._weighted:
            self._weight = _open(self._weights, at)
        return at


def _open(cells: list[float], at: int) -> float:
    """Leave just the cells before that one in the list, and give what it has so far."""
    if len(cells) > at:
        return cells.pop()
    if len(cells) < at:
        cells.extend(_ZERO * (at - len(cells)))
    return 0.0


def _joined(cells: list[float]) -> list[float]:
    """A zero is shared, since most cells of a quiet track have one."""
    if len(cells) % 2:
        cells.append(0.0)
    joined = _ZERO * (len(cells) // 2)
    for at in range(len(joined)):
        if total := cells[2 * at] + cells[2 * at + 1]:
            joined[at] = total
    return joined
