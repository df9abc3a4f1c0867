"""One track of a recorder, while it grows."""

import numpy

from mrcnic.backends.recording import FIRST_INTERVAL_NS

_SPARE_CELLS = 16


class Cells:
    """A count has no weights. When it would have more than `most` cells, they are joined in pairs."""

    __slots__ = ("_most", "_scale", "_sums", "_weights", "doublings", "used")

    def __init__(self, most: int) -> None:
        self.doublings = self.used = 0
        self._sums: list[float] = []
        self._weights: list[float] = []
        self._most, self._scale = most, float(FIRST_INTERVAL_NS)

    def count(self, time_ns: float, amount: float) -> None:
        at = int(time_ns / self._scale)
        if at >= self.used:
            at = self._reach(at)
        self._sums[at] += amount

    def step(self, time_ns: float, change: float) -> None:
        """Of a level."""
        self.add(time_ns, change, change * time_ns)

    def add(self, time_ns: float, amount: float, weight: float) -> None:
        at = int(time_ns / self._scale)
        if at >= self.used:
            at = self._reach(at)
        if at >= len(self._weights):
            self._weights += [0.0] * (len(self._sums) - len(self._weights))
        self._sums[at] += amount
        self._weights[at] += weight

    def take(self) -> numpy.ndarray:
        """The sum and the weight of each cell that is used. It keeps none."""
        cells, weights = numpy.zeros((self.used, 2)), self._weights[: self.used]
        cells[:, 0], cells[: len(weights), 1] = self._sums[: self.used], weights
        self._sums, self._weights, self.used = [], [], 0
        return cells

    def _reach(self, at: int) -> int:
        """Make that the last cell in use, and give its number after any joining."""
        while at >= self._most:
            self._sums, self._weights = _joined(self._sums), _joined(self._weights)
            at, self.doublings, self._scale = at // 2, self.doublings + 1, self._scale * 2
        if at >= len(self._sums):
            self._sums += [0.0] * (min(at + at // 2 + _SPARE_CELLS, self._most) - len(self._sums))
        self.used = at + 1
        return at


def _joined(cells: list[float]) -> list[float]:
    if len(cells) % 2:
        cells.append(0.0)
    return [cells[at] + cells[at + 1] for at in range(0, len(cells), 2)]
