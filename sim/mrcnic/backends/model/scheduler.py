"""Events in the order of their times."""

from bisect import insort
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from operator import call, itemgetter
from typing import Any, TypeVar

Subject = TypeVar("Subject")
_TIME = itemgetter(0)
_WIDEST_SLOT_LOG, _NARROWEST_SLOT_LOG = 12, 2


class Scheduler:
    """Events of the same time run in the order in which they were scheduled.

    Only the present slot of time is sorted. The more `ports` cause events, the shorter are the slots.
    """

    def __init__(self, ports: int = 1) -> None:
        self.now_ns = 0.0
        self.started = False
        """Until then, waiting takes no time, so that set-up ends at time 0."""
        self.scheduled = 0
        self._ran = 0
        self._slot_ns = 2.0 ** max(_WIDEST_SLOT_LOG - ports.bit_length(), _NARROWEST_SLOT_LOG)
        self._slot_end_ns = 0.0
        self._events: list[Any] = []
        """Those of the present slot. Each is its time, its action and its subject."""
        self._next = 0
        self._later: dict[int, list[Any]] = {}
        self._later_slots: list[int] = []
        self._alarms = 0

    def post(self, time_ns: float, action: Callable[[Subject], object], subject: Subject) -> None:
        """`action(subject)` happens then."""
        self.scheduled += 1
        if time_ns < self._slot_end_ns:
            insort(self._events, (time_ns, action, subject), self._next, key=_TIME)
            return
        slot = int(time_ns / self._slot_ns)
        events = self._later.get(slot)
        if events is None:
            events = self._later[slot] = []
            heappush(self._later_slots, slot)
        events.append((time_ns, action, subject))

    def at(self, time_ns: float, action: Callable[..., None], *arguments: Any) -> None:
        """As `post`, for any number of arguments."""
        self.post(time_ns, call, partial(action, *arguments) if arguments else action)

    def alarm(self, time_ns: float, action: Callable[[], None]) -> None:
        """An event that does not count as movement, such as a timer that may never be needed."""
        self._alarms += 1
        self.post(time_ns, self._ring, action)

    def _ring(self, action: Callable[[], None]) -> None:
        self._alarms -= 1
        action()

    @property
    def moving(self) -> bool:
        return self.scheduled - self._ran > self._alarms

    def wait(self, duration_ns: float) -> None:
        if self.started:
            self.run(self.now_ns + duration_ns, bool)

    def run(self, until_ns: float, done: Callable[[], object]) -> bool:
        """Run until that time, or until `done` says so, which the result tells."""
        while not done():
            if self._next == len(self._events) and not self._open_slot(until_ns):
                break
            event: tuple[float, Callable[[Any], object], Any] = self._events[self._next]
            time_ns, action, subject = event
            if time_ns > until_ns:
                break
            self.now_ns = time_ns
            self._next += 1
            self._ran += 1
            action(subject)
        else:
            return True
        self.now_ns = max(self.now_ns, until_ns)
        return False

    def _open_slot(self, until_ns: float) -> bool:
        """Whether one with events begins by then."""
        if not self._later_slots or self._later_slots[0] * self._slot_ns > until_ns:
            return False
        slot = heappop(self._later_slots)
        self._events, self._next, self._slot_end_ns = self._later.pop(slot), 0, (slot + 1) * self._slot_ns
        self._events.sort(key=_TIME)
        return True
