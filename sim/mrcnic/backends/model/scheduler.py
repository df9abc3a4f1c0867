"""Events in the order of their times."""

from bisect import insort
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

_TIME = attrgetter("time_ns")
_WIDEST_SLOT_LOG, _NARROWEST_SLOT_LOG = 11, 2


class Event:
    """The frequent ones are classes, which cost less than `Scheduler.at` once compiled."""

    __slots__ = ("time_ns",)
    time_ns: float

    def happen(self) -> None:
        raise NotImplementedError


class _Call(Event):
    __slots__ = ("_action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def happen(self) -> None:
        self._action()


class Goal:
    """What ends a run before its time. As it stands, nothing does."""

    def is_reached(self) -> bool:
        return False


_NO_GOAL = Goal()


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
        self._events: list[Event] = []
        """Those of the present slot."""
        self._next = 0
        self._later: dict[int, list[Event]] = {}
        self._later_slots: list[int] = []
        self._alarms = 0

    def post(self, time_ns: float, event: Event) -> None:
        self.scheduled += 1
        event.time_ns = time_ns
        if time_ns < self._slot_end_ns:
            insort(self._events, event, self._next, key=_TIME)
            return
        slot = int(time_ns / self._slot_ns)
        events = self._later.get(slot)
        if events is None:
            events = self._later[slot] = []
            heappush(self._later_slots, slot)
        events.append(event)

    def at(self, time_ns: float, action: Callable[..., None], *arguments: Any) -> None:
        self.post(time_ns, _Call(partial(action, *arguments) if arguments else action))

    def alarm(self, time_ns: float, action: Callable[[], None]) -> None:
        """An event that does not count as movement, such as a timer that may never be needed."""
        self._alarms += 1
        self.at(time_ns, self._ring, action)

    def _ring(self, action: Callable[[], None]) -> None:
        self._alarms -= 1
        action()

    @property
    def moving(self) -> bool:
        return self.scheduled - self._ran > self._alarms

    def wait(self, duration_ns: float) -> None:
        if self.started:
            self.run(self.now_ns + duration_ns)

    def run(self, until_ns: float, goal: Goal = _NO_GOAL) -> bool:
        """Run until that time, or until the goal is reached, which the result tells."""
        while not goal.is_reached():
            is_empty = self._next == len(self._events) and not self._open_slot(until_ns)
            if is_empty or (event := self._events[self._next]).time_ns > until_ns:
                self.now_ns = max(self.now_ns, until_ns)
                return False
            self.now_ns = event.time_ns
            self._next += 1
            self._ran += 1
            event.happen()
        return True

    def _open_slot(self, until_ns: float) -> bool:
        """Whether one with events begins by then."""
        if not self._later_slots or self._later_slots[0] * self._slot_ns > until_ns:
            return False
        slot = heappop(self._later_slots)
        self._events, self._next, self._slot_end_ns = self._later.pop(slot), 0, (slot + 1) * self._slot_ns
        self._events.sort(key=_TIME)
        return True
