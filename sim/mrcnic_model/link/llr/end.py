"""One end of a link with retry."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from mrcnic_hw.abi.llr import Kind
from mrcnic_model.wire.retry import CONTROL_BODY, NUMBERS, Tag, tagged

from .receiver import Receiver


@dataclass(slots=True)
class Departure:
    tag: Tag | None
    body: bytes = b""
    """A new frame's is empty. Whoever starts it fills that in, before its first replay has ended."""

    @property
    def frame(self) -> bytes:
        return tagged(self.body, self.tag) if self.tag else self.body


class Retry:
    """Whoever drives it decides when things happen. `settings` follows the register."""

    def __init__(self, settings: Mapping[str, int], counters: dict[str, int]) -> None:
        self.receiver = Receiver(counters)
        self.kept: deque[Departure] = deque()
        self._settings, self._counters = settings, counters
        self._fresh = self._timeouts = 0
        self._timed_from = inf
        self._rewinding = self._flushed = self._owes_init = False
        self._replays: deque[Departure] = deque()

    @property
    def deadline(self) -> float:
        return self._timed_from + self._settings["timeout_ticks"]

    @property
    def ack_deadline(self) -> float:
        return self.receiver.owed_since + self._settings["ack_ticks"]

    @property
    def has_own(self) -> bool:
        """Something other than an ACK must go before any new frame."""
        return self.receiver.owes_nack or self._owes_init or self._rewinding or bool(self._replays)

    def start(self, now: float, *, ack_due: bool) -> Departure:
        """The next frame: its own if one is due, and otherwise a new one."""
        if ack_due or self.receiver.owes_nack:
            return Departure(self.receiver.tell(), CONTROL_BODY)
        if self._owes_init:
            self._owes_init = False
            return Departure(Tag(Kind.INIT, self._fresh), CONTROL_BODY)
        if self._rewinding:
            self._rewinding, self._replays = False, self.kept.copy()
        if self._replays:
            self._counters["llr_replayed"] += 1
            return self._replays.popleft()
        if not self._settings["enabled"]:
            return Departure(None)
        self._timed_from = min(self._timed_from, now)
        if self._flushed:
            self._counters["llr_unprotected"] += 1
            return Departure(None)
        self.kept.append(Departure(Tag(Kind.DATA, self._fresh)))
        self._fresh = (self._fresh + 1) % NUMBERS
        return self.kept[-1]

    def hear(self, answer: Tag, now: float) -> None:
        """One that is outside the window is ignored."""
        left = (self._fresh - answer.number) % NUMBERS
        if not left:
            self._forget()
            self._timed_from, self._flushed, self._owes_init = inf, False, False
        elif left <= len(self.kept):
            while len(self.kept) > left:
                self.kept.popleft()
                self._timed_from, self._timeouts = now, 0
            if answer.kind is Kind.NACK:
                self._timed_from, self._rewinding = now, True

    def expire(self, now: float, *, dark: bool = False) -> None:
        """At its `deadline`; or `dark`, as soon as it has kept a frame and has no carrier."""
        self._timed_from = inf if self._flushed else now
        if self._flushed:
            self._owes_init = True
        elif dark or self._timeouts >= self._settings["retries"]:
            self._counters["llr_flushes"] += 1
            self._forget()
            self._flushed = True
        else:
            self._counters["llr_timeouts"] += 1
            self._timeouts += 1
            self._rewinding = True

    def _forget(self) -> None:
        self.kept.clear()
        self._replays.clear()
        self._rewinding, self._timeouts = False, 0
