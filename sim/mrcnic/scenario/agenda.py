"""When each flow starts: at its time, on its trigger, or when its trace comes to it."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from functools import partial
from math import inf

from mrcnic.grouping import grouped
from mrcnic.scenario.clock import Clock
from mrcnic.scenario.plan import Flow, Trigger
from mrcnic.scenario.ranks import Hold, Ranks
from mrcnic.scenario.trace import Trace


class Agenda:
    """Flows are indexes into the sequence given. Report each once as sent and once as received."""

    def __init__(
        self,
        flows: Sequence[Flow],
        triggers: Iterable[Trigger],
        trace: Trace | None = None,
        hold: Hold | None = None,
    ) -> None:
        self._flows, self._clock = flows, Clock()
        self._due: list[int] = []
        timed = (index for index, flow in enumerate(flows) if flow.trigger is None and flow.operation is None)
        self._timed = deque(sorted(timed, key=lambda index: flows[index].start_ns))
        self._triggers = {trigger.id: trigger for trigger in triggers}
        self._signals: Counter[int] = Counter()
        self._waiting = grouped(
            (flow.trigger, at) for at, flow in enumerate(flows) if flow.trigger is not None
        )
        sends = {flow.operation: index for index, flow in enumerate(flows) if flow.operation is not None}
        self.ranks: Ranks | None = None
        if trace and sends:
            self.ranks = Ranks(trace, self._clock, lambda operation: self._due.append(sends[operation]), hold)

    @property
    def next_ns(self) -> float:
        """When something happens next, unless a flow ends sooner."""
        if self._due:
            return self._clock.now_ns
        return min(self._flows[self._timed[0]].start_ns if self._timed else inf, self._clock.next_ns)

    def due(self, now_ns: float) -> list[int]:
        """The flows that start now."""
        self._clock.run_until(now_ns)
        while self._timed and self._flows[self._timed[0]].start_ns <= now_ns:
            self._due.append(self._timed.popleft())
        due, self._due = self._due, []
        return due

    def sent(self, index: int, now_ns: float) -> None:
        """The sender has the flow's last completion."""
        self._clock.run_until(now_ns)
        flow = self._flows[index]
        self._signal(flow.send_done_trigger)
        if self.ranks and flow.operation is not None:
            self.ranks.sent(flow.operation)

    def received(self, index: int, now_ns: float) -> None:
        """The receiver has all of the flow."""
        self._clock.run_until(now_ns)
        flow = self._flows[index]
        self._signal(flow.recv_done_trigger)
        if self.ranks and flow.operation is not None:
            self.ranks.arrived(flow.operation)

    def _signal(self, trigger_id: int | None) -> None:
        if trigger_id is None:
            return
        trigger = self._triggers[trigger_id]
        self._signals[trigger_id] += 1
        signals = self._signals[trigger_id]
        if trigger.kind == "multishot":
            self._due += self._waiting[trigger_id][signals - 1 : signals]
        elif signals == trigger.count and trigger.delay_ns:
            self._clock.at(self._clock.now_ns + trigger.delay_ns, partial(self._fire, trigger))
        elif signals == trigger.count:
            self._fire(trigger)

    def _fire(self, trigger: Trigger) -> None:
        self._due += self._waiting.pop(trigger.id, ())
        for other in trigger.signals:
            self._signal(other)
