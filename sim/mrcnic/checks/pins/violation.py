"""The rules, and how a breach of one is told."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from mrcnic.checks.failure import CheckFailure, Moment
from mrcnic.checks.words import show_bytes, show_frame
from mrcnic_model import wire

from .events import FrameIn, FrameOut, MemoryRead, MemoryWrite

_SHOWN_INPUTS = 5


class Rule(Enum):
    MPR = "no PSN passes the MPR"
    CLAIM = "an acknowledgement claims only what arrived"
    SEGMENT = "a packet is a part of its work request"
    RESEND = "a resend equals its original"
    ONCE = "a byte is placed once, as it arrived"
    REGION = "a byte is placed inside its region"
    ORDER = "completions come in order"
    PLACEMENT = "completions come after placement"
    TIMEOUT = "no timeout is late"
    ROOM = "a refusal for lack of room is true"
    PROGRESS = "every QP with work makes progress"
    CONTEXT = "a context opens and closes in order"


class Breach(Exception):
    """What a rule raises, with the events that show it. The monitor adds where and when."""

    def __init__(self, rule: Rule, what: str, *events: object) -> None:
        self.rule, self.what, self.events = rule, what, events

    def __str__(self) -> str:
        return self.what


class Violation(CheckFailure):
    """A NIC has broken a rule. `qp` is None where the pins do not tell."""

    _CAUSES = "Shown by"

    def __init__(self, node: str, cycle: int, qp: int | None, rule: Rule, clause: str, detail: str) -> None:
        super().__init__(node, cycle, qp, rule, clause, detail)
        self.node, self.cycle, self.qp = node, cycle, qp
        self.rule, self.clause, self.detail = rule, clause, detail

    def __str__(self) -> str:
        return self._told(f" breaks the rule that {self.rule.value} ({self.clause}): {self.detail}")

    def explained(self, breach: Breach, recent: Iterable[tuple[int, Any]]) -> "Violation":
        """`recent` has the NIC's last inputs, each with its QP."""
        shown = [event for event in breach.events if event]
        inputs = [event for qp, event in recent if self.qp in (None, qp) and event not in shown]
        self.causes, self.before = list(map(_moment, shown)), list(map(_moment, inputs[-_SHOWN_INPUTS:]))
        return self


def _moment(event: Any) -> Moment:
    if isinstance(event, FrameIn | FrameOut):
        verb = "received" if isinstance(event, FrameIn) else "sent"
        verb += ", marked bad," * isinstance(event.frame, wire.BadFrame)
        what = f"{verb} on port {event.port}: {show_frame(event.frame)}"
    elif isinstance(event, MemoryRead | MemoryWrite):
        verb = "read" if isinstance(event, MemoryRead) else "wrote"
        what = f"{verb} {show_bytes(event.data)} at {event.address:#x} on bus {event.bus}"
    else:
        fields = ", ".join(f"{name}={value}" for name, value in list(event._asdict().items())[1:])
        what = f"{type(event).__name__}({fields})"
    return Moment(event.cycle, what)
