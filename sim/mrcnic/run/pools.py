"""Which of its pair's QPs an arrival takes."""

from collections import Counter
from itertools import count

from mrcnic.scenario.plan import Flow


class Pools:
    """Is told when each flow takes its QP, and when it has finished with it."""

    def __init__(self, window_bytes: int) -> None:
        self._window_bytes = window_bytes
        self._flows: Counter[tuple[int, int]] = Counter()
        self._bytes: Counter[tuple[int, int]] = Counter()
        self._idle_since: Counter[tuple[int, int]] = Counter()
        self._failed: set[int] = set()
        self._clock = count(1)
        self.waited = 0
        """The arrivals that found none idle, and came behind more than a window."""

    def take(self, flow: Flow) -> int:
        """The connection that has been idle for longest, or else the one with the least to send."""

        def rank(connection: int) -> tuple[bool, bool, int, int]:
            end = connection, flow.src
            return connection in self._failed, self._flows[end] > 0, self._bytes[end], self._idle_since[end]

        connection = min(flow.pool, key=rank, default=flow.connection)
        end = connection, flow.src
        self.waited += bool(flow.pool) and self._bytes[end] > self._window_bytes
        self._flows[end] += 1
        self._bytes[end] += flow.bytes
        return connection

    def release(self, flow: Flow, *, failed: bool) -> None:
        end = flow.connection, flow.src
        self._flows[end] -= 1
        self._bytes[end] -= flow.bytes
        self._idle_since[end] = next(self._clock)
        if failed:
            self._failed.add(flow.connection)
