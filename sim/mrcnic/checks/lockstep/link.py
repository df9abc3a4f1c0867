"""Holds the link options of a NIC or a switch against the model, and hands on the frames of its core."""

from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf

from mrcnic_hw.abi.cbfc import HEADER_BYTES
from mrcnic_hw.abi.trace import LINK_TIME_BITS
from mrcnic_model.link.cbfc import Credits
from mrcnic_model.link.ends import Ends
from mrcnic_model.link.llr import Departure, Retry
from mrcnic_model.wire import BadFrame, first_difference
from mrcnic_model.wire.credits import is_extension
from mrcnic_model.wire.retry import Tag, tag_of, untagged

from .mismatch import Mismatch
from .taps import TapLayouts, unpacker

Blame = Callable[[str, object, object], Mismatch]
"""From a field and its values in the RTL and in the model."""
_LATE_TICKS = 8
"""A timer takes a few cycles to act, and a test bench may tick in each."""


class _End:
    """One option at one port."""

    def __init__(self, name: str, blame: Blame) -> None:
        self.name, self._blame = name, blame
        self._now = 0

    def _tell_time(self, time: int) -> None:
        self._now += (time - self._now) % (1 << LINK_TIME_BITS)

    def _require(self, holds: object, what: str, rtl: object, model: object = None) -> None:
        if not holds:
            raise self._blame(f"{what} of {self.name}", rtl, model)

    def _judge_timer(self, name: str, deadline: float, *, due: int) -> None:
        in_time = self._now >= deadline if due else self._now <= deadline + _LATE_TICKS
        if not in_time:
            rtl = f"{'due' if due else 'not due'} at {self._now}"
            self._require(False, f"the {name} timer", rtl, "inf" if deadline == inf else int(deadline))

    def _compare(self, frame: bytes, expected: bytes) -> None:
        if frame != expected:
            field, rtl, model = first_difference(frame, expected)
            self._require(False, f"{field} of the frame out", rtl, model)


class _RetryEnd(_End):
    def __init__(self, name: str, blame: Blame, model: Retry) -> None:
        super().__init__(name, blame)
        self._model = model
        self._arriving: deque[bytes] = deque()
        self._answers: deque[Tag] = deque()
        self._leaving: deque[Departure] = deque()

    def frame_in(self, frame: bytes) -> bytes:
        if tag_of(frame):
            self._arriving.append(frame)
        return self._model.receiver.passed(frame)

    def frame_out(self, frame: bytes) -> bytes:
        self._require(self._leaving, "a frame out", frame)
        departure, tag = self._leaving.popleft(), tag_of(frame)
        if is_new := not departure.body:
            departure.body = untagged(frame) if tag and departure.tag else frame
        self._require(departure.tag in (tag, None), "the tag", tag, departure.tag)
        self._compare(frame, departure.frame)
        return departure.body if is_new else b""

    def tap(self, shown: dict[str, int]) -> None:
        model, dark = self._model, bool(shown["dark"])
        self._tell_time(shown["time"])
        self._judge_timer("replay", model.deadline, due=shown["expired"] and not dark)
        self._judge_timer("ACK", model.ack_deadline, due=shown["ack_due"])
        if shown["answered"]:
            self._require(self._answers, "an answer", "taken")
            model.hear(self._answers.popleft(), self._now)
        if shown["expired"]:
            self._require(model.kept or not dark, "a flush", "with nothing kept")
            model.expire(self._now, dark=dark)
        if shown["started"]:
            self._leaving.append(model.start(self._now, ack_due=bool(shown["ack_due"])))
        if shown["arrived"]:
            self._require(self._arriving, "a tagged frame", "taken")
            if answer := model.receiver.take(self._arriving.popleft(), self._now):
                self._answers.append(answer)

    @property
    def has_work(self) -> bool:
        model, queues = self._model, (self._arriving, self._answers, self._leaving)
        return any(queues) or model.has_own or min(model.deadline, model.ack_deadline) < inf


class _CreditEnd(_End):
    """The RTL charges a frame before its pins have shown it whole, so the cost is compared afterwards."""

    def __init__(self, name: str, blame: Blame, model: Credits) -> None:
        super().__init__(name, blame)
        self._model = model
        self._arriving: deque[bytes] = deque()
        self._messages: deque[bytes] = deque()
        self._charged: deque[tuple[int, int]] = deque()
        self._chargeable: deque[tuple[int, int]] = deque()

    def frame_in(self, frame: bytes) -> bytes:
        if len(frame) >= HEADER_BYTES and not isinstance(frame, BadFrame):
            self._arriving.append(frame)
        return b"" if is_extension(frame) else frame

    def frame_out(self, frame: bytes) -> bytes:
        if self._messages and is_extension(frame):
            self._compare(frame, self._messages.popleft())
            return b""
        if any(charge := self._model.charge_for(frame)):
            self._chargeable.append(charge)
            self._compare_charges()
        return frame

    def tap(self, shown: dict[str, int]) -> None:
        model = self._model
        self._tell_time(shown["time"])
        model.block(dark=bool(shown["dark"]))
        self._require(
            shown["blocking"] == model.blocked,
            "the channels without credit",
            shown["blocking"],
            model.blocked,
        )
        for number, account in enumerate(model.accounts):
            self._judge_timer("probe", account.deadline, due=shown["expired"] >> number & 1)
            if shown["telling"] >> number & 1:
                self._messages.append(model.tell(number, crowded=bool(shown["crowded"])))
        model.expire(model.chosen(shown["expired"]))
        if shown["spent"]:
            model.spend(*(charge := (shown["spent"], shown["cost"])))
            self._charged.append(charge)
            self._compare_charges()
        if shown["arrived"]:
            self._require(self._arriving, "a frame", "taken")
            model.take(self._arriving.popleft())
        model.review(self._now)

    def _compare_charges(self) -> None:
        if self._charged and self._chargeable:
            rtl, model = self._charged.popleft(), self._chargeable.popleft()
            self._require(rtl == model, "the channels and the cost of a frame", rtl, model)

    @property
    def has_work(self) -> bool:
        queues = self._arriving, self._messages, self._charged, self._chargeable
        return any(queues) or self._model.deadline < inf or self._model.due(crowded=False) is not None


class LinkChecker:
    """`handlers` takes the taps of those options. Without any, frames pass as they are."""

    def __init__(self, ends: Ends, tap_layouts: TapLayouts, blame: Blame) -> None:
        self._chains: dict[int, list[_RetryEnd | _CreditEnd]] = {}
        """For each port, from the MAC inwards."""
        for port, retry in enumerate(ends.retries):
            self._chains.setdefault(port, []).append(_RetryEnd(f"llr{port}", blame, retry))
        for port, credits in enumerate(ends.credits):
            self._chains.setdefault(port, []).append(_CreditEnd(f"cbfc{port}", blame, credits))
        self.handlers = {
            end.name: partial(self._tap, end, unpacker(tap_layouts[end.name]))
            for chain in self._chains.values()
            for end in chain
        }

    @staticmethod
    def _tap(end: _RetryEnd | _CreditEnd, unpack: Callable[[int], dict[str, int]], value: int) -> None:
        end.tap(unpack(value))

    def frame_in(self, port: int, frame: bytes) -> bytes:
        """At its first beat. Returns what the core gets, which may be empty."""
        for end in self._chains.get(port, ()):
            frame = frame and end.frame_in(frame)
        return frame

    def frame_out(self, port: int, frame: bytes) -> bytes:
        """At its last beat. Returns what the core sent, or is empty if the link made or replayed it."""
        for end in self._chains.get(port, ()):
            frame = frame and end.frame_out(bytes(frame))
        return frame

    def pending(self) -> list[str]:
        return [f"work of {end.name}" for chain in self._chains.values() for end in chain if end.has_work]
