"""The triggers of a connection matrix."""

from typing import Any, get_args

from mrcnic.scenario.plan import Trigger, TriggerKind
from mrcnic.scenario.text import Line, suggest
from mrcnic.scenario.traffic import Request, count_signals

MAX_ID = (1 << 31) - 1
TRIGGER_ATTRIBUTES = ("trigger", "send_done_trigger", "recv_done_trigger")


def read_trigger(line: Line) -> Trigger:
    values: dict[str, Any] = {}
    positions = iter(range(1, len(line.words)))
    for position in positions:
        word = line.words[position]
        if word in get_args(TriggerKind):
            values["kind"] = word
        elif word in ("id", "count"):
            values[word] = line.whole(next(positions, len(line.words)), word, 1, MAX_ID)
        else:
            known = ["id", *get_args(TriggerKind), "count"]
            raise line.error(f"unknown word {word[:40]!r} in a trigger; {suggest(word, known)}")
    if "id" not in values or "kind" not in values:
        raise line.error("a trigger needs an id and a kind, as in 'trigger id 1 oneshot'")
    if values["kind"] != "barrier":
        values.pop("count", None)
    elif "count" not in values:
        raise line.error("a barrier needs the number of signals to wait for, as in 'barrier count 2'")
    return Trigger(**values)


def check_triggers(requests: list[Request], triggers: dict[int, tuple[Line, Trigger]]) -> None:
    for request in requests:
        for name in TRIGGER_ATTRIBUTES:
            used = getattr(request.flow, name)
            if used is not None and used not in triggers:
                raise request.error(f"trigger {used} is not declared; add a line 'trigger id {used} oneshot'")
    signals = count_signals(requests)
    for line, trigger in triggers.values():
        if trigger.kind != "multishot" and signals[trigger.id] > trigger.count:
            raise line.error(
                f"trigger {trigger.id} takes {trigger.count} signal(s) but gets {signals[trigger.id]};"
                f" make it 'barrier count {signals[trigger.id]}' or 'multishot'"
            )
