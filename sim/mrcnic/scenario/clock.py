"""What is due at a later time."""

import heapq
from collections.abc import Callable
from itertools import count
from math import inf


class Clock:
    """Runs actions in the order of their times, and those of one time in the order in which they came."""

    def __init__(self) -> None:
        self.now_ns = 0.0
        self._actions: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()

    @property
    def next_ns(self) -> float:
        return self._actions[0][0] if self._actions else inf

    def at(self, time_ns: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._actions, (time_ns, next(self._order), action))

    def run_until(self, time_ns: float) -> None:
        """Each action sees its own time as `now_ns`."""
        while self._actions and self._actions[0][0] <= time_ns:
            self.now_ns, _, action = heapq.heappop(self._actions)
            action()
        self.now_ns = time_ns
