"""Triggers at run time: flows that finish start others."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from mrcnic.grouping import grouped
from mrcnic.scenario.clock import Clock
from mrcnic.scenario.plan import Flow, Trigger


class Triggers:
    """Calls `start` with the index of each flow whose trigger has fired."""

    def __init__(
        self, flows: Sequence[Flow], triggers: Iterable[Trigger], clock: Clock, start: Callable[[int], None]
    ) -> None:
        self._triggers = {trigger.id: trigger for trigger in triggers}
        self._clock, self._start = clock, start
        self._signals: Counter[int] = Counter()
        self._waiting = grouped(
            (flow.trigger, at) for at, flow in enumerate(flows) if flow.trigger is not None
        )

    def signal(self, trigger_id: int | None) -> None:
        if trigger_id is None:
            return
        trigger = self._triggers[trigger_id]
        self._signals[trigger_id] += 1
        signals = self._signals[trigger_id]
        if trigger.kind == "multishot":
            for flow in self._waiting[trigger_id][signals - 1 : signals]:
                self._start(flow)
        elif signals == trigger.count and trigger.delay_ns:
            self._clock.at(self._clock.now_ns + trigger.delay_ns, partial(self._fire, trigger))
        elif signals == trigger.count:
            self._fire(trigger)

    def _fire(self, trigger: Trigger) -> None:
        for flow in self._waiting.pop(trigger.id, ()):
            self._start(flow)
        for other in trigger.signals:
            self.signal(other)
