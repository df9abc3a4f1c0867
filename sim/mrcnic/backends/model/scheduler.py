"""Events in the order of their times."""

from bisect import insort
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

ANYWHERE = -1
"""The node of an event that may touch any, or reach a `Goal`."""
_TIME = attrgetter("time_ns")
_WIDEST_SLOT_LOG, _NARROWEST_SLOT_LOG = 11, 2
_NOT_RUN, _AT_ONCE = -1, -1.0


class Event:
    """The frequent ones are classes, which cost less than `Scheduler.at` once compiled."""

    __slots__ = ("first_effect", "last_effect", "node", "time_ns")
    node: int
    time_ns: float
    first_effect: int
    last_effect: int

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

    A large fabric outgrows the processor's caches, so its nodes may **run ahead**, one by one, for as long as
    none can affect another. What their events post or `defer` is only noted. It takes effect when each
    event's turn comes, so the order of everything is what it would have been.
    """

    def __init__(self, ports: int = 1) -> None:
        self.now_ns = 0.0
        self.started = False
        """Until then, waiting takes no time, so that set-up ends at time 0."""
        self.scheduled = self.ran_ahead = 0
        self.may_run_ahead, self.is_ahead = True, False
        self._ran = 0
        self._slot_ns = 2.0 ** max(_WIDEST_SLOT_LOG - ports.bit_length(), _NARROWEST_SLOT_LOG)
        self._slot_end_ns = 0.0
        self._events: list[Event] = []
        """Those of the present slot."""
        self._next = 0
        self._later: dict[int, list[Event]] = {}
        self._later_slots: list[int] = []
        self._alarms = 0
        self._horizon_ns = 0.0
        """Where running ahead last stopped, or would have. It is not tried again before then."""
        self._effects: list[Event] = []
        self._agendas: list[list[Event]] = []
        self._agenda: list[Event] = []
        self._next_ahead = 0

    def add_node(self) -> int:
        self._agendas.append([])
        return len(self._agendas) - 1

    def post(self, time_ns: float, node: int, event: Event) -> None:
        event.time_ns, event.node, event.first_effect = time_ns, node, _NOT_RUN
        if not self.is_ahead:
            self._enter(event)
            return
        self._effects.append(event)
        if time_ns < self._horizon_ns:
            insort(self._agenda, event, self._next_ahead, key=_TIME)

    def defer(self, event: Event) -> None:
        """While a node `is_ahead`: this happens in the present event's turn, and may then touch others."""
        event.time_ns = _AT_ONCE
        self._effects.append(event)

    def in_turn(self, action: Callable[..., None], *arguments: Any) -> None:
        """Now, or deferred if a node is ahead."""
        if self.is_ahead:
            self.defer(_Call(partial(action, *arguments)))
        else:
            action(*arguments)

    def at(self, time_ns: float, action: Callable[..., None], *arguments: Any) -> None:
        """An event `ANYWHERE`."""
        self.post(time_ns, ANYWHERE, _Call(partial(action, *arguments) if arguments else action))

    def alarm(self, time_ns: float, action: Callable[[], None], node: int = ANYWHERE) -> None:
        """An event that does not count as movement, such as a timer that may never be needed."""
        self._alarms += 1
        self.post(time_ns, node, _Call(partial(self._ring, action)))

    def _ring(self, action: Callable[[], None]) -> None:
        self._alarms -= 1
        action()

    def _enter(self, event: Event) -> None:
        self.scheduled += 1
        if event.time_ns < self._slot_end_ns:
            insort(self._events, event, self._next, key=_TIME)
            return
        slot = int(event.time_ns / self._slot_ns)
        events = self._later.get(slot)
        if events is None:
            events = self._later[slot] = []
            heappush(self._later_slots, slot)
        events.append(event)

    @property
    def moving(self) -> bool:
        return self.scheduled - self._ran > self._alarms

    def wait(self, duration_ns: float) -> None:
        if self.started:
            self.run(self.now_ns + duration_ns)

    def run(self, until_ns: float, goal: Goal = _NO_GOAL, lead_ns: float = 0.0) -> bool:
        """Run until that time, or until the goal is reached, which the result tells.

        Nodes run ahead by up to `lead_ns`. No event may affect another node, or reach the goal, sooner.
        """
        while not goal.is_reached():
            is_empty = self._next == len(self._events) and not self._open_slot(until_ns, lead_ns)
            if is_empty or (event := self._events[self._next]).time_ns > until_ns:
                self.now_ns = max(self.now_ns, until_ns)
                return False
            self.now_ns = event.time_ns
            self._next += 1
            self._ran += 1
            if event.first_effect == _NOT_RUN:
                event.happen()
            else:
                self._take_effect(event)
        return True

    def _open_slot(self, until_ns: float, lead_ns: float) -> bool:
        """Whether one with events begins by then."""
        if not self._later_slots or (start_ns := self._later_slots[0] * self._slot_ns) > until_ns:
            return False
        if lead_ns and self.may_run_ahead and start_ns >= self._horizon_ns:
            self._run_ahead(start_ns + lead_ns / 4, min(start_ns + lead_ns, until_ns))
        slot = heappop(self._later_slots)
        self._events, self._next, self._slot_end_ns = self._later.pop(slot), 0, (slot + 1) * self._slot_ns
        self._events.sort(key=_TIME)
        return True

    def _run_ahead(self, least_ns: float, horizon_ns: float) -> None:
        """Up to the horizon or the first event `ANYWHERE`, unless that comes too soon to be worth it."""
        coming: list[Event] = []
        slot = self._later_slots[0]
        while slot * self._slot_ns < horizon_ns >= least_ns:
            if (events := self._later.get(slot)) is not None:
                coming.extend(events)
                for event in events:
                    if event.node == ANYWHERE and event.time_ns < horizon_ns:
                        horizon_ns = event.time_ns
            slot += 1
        self._horizon_ns = horizon_ns
        if horizon_ns < least_ns:
            return
        agendas: list[list[Event]] = []
        for event in coming:
            if event.time_ns < horizon_ns:
                if not (agenda := self._agendas[event.node]):
                    agendas.append(agenda)
                agenda.append(event)
        now_ns, self.is_ahead, self._effects = self.now_ns, True, []
        for agenda in agendas:
            self._follow(agenda)
        self.now_ns, self.is_ahead = now_ns, False

    def _follow(self, agenda: list[Event]) -> None:
        agenda.sort(key=_TIME)
        self._agenda, self._next_ahead = agenda, 0
        while self._next_ahead < len(agenda):
            event = agenda[self._next_ahead]
            self._next_ahead += 1
            self.now_ns, event.first_effect = event.time_ns, len(self._effects)
            event.happen()
            event.last_effect = len(self._effects)
        self.ran_ahead += len(agenda)
        agenda.clear()

    def _take_effect(self, event: Event) -> None:
        for place in range(event.first_effect, event.last_effect):
            if (effect := self._effects[place]).time_ns == _AT_ONCE:
                effect.happen()
            else:
                self._enter(effect)
