"""What every transport asks of a requester: packets that are true to their work, and completions in order."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from dataclasses import dataclass
from heapq import heappop, heappush
from operator import attrgetter
from typing import Any

from .deadlines import Deadlines, Timeline
from .events import Completion, FrameIn, FrameOut, ReadyToSend, SendsPosted, WorkRequest
from .frames import PSN_MASK, nearest
from .memory import Memory
from .violation import Breach, Rule

ADDRESS_MASK = (1 << 64) - 1
_FIRST_PSN = attrgetter("first_psn")


@dataclass(slots=True)
class Work:
    request: WorkRequest
    number: int
    immediates: int
    """The requests before it that have one."""
    first_psn: int
    last_psn: int


@dataclass(slots=True)
class Sent:
    """A packet of a write."""

    event: FrameOut
    header: tuple[object, ...]
    """The fields that it takes from its work request."""
    payload: bytes
    again: bool
    """It says that it is a resend."""


class Mark:
    """The most that the peer has acknowledged. What names work yet to come counts only once that is known."""

    def __init__(self, value: int) -> None:
        self._value = value
        self._offered: list[int] = []

    def offer(self, value: int) -> None:
        if value > self._value:
            heappush(self._offered, value)

    def upto(self, known: int) -> int:
        while self._offered and self._offered[0] <= known:
            self._value = max(self._value, heappop(self._offered))
        return self._value


class Requester(ABC):
    """PSNs are counted without wrapping. A method that raises `Breach` has changed nothing."""

    def __init__(self, qp: ReadyToSend, memory: Memory, timeline: Timeline) -> None:
        self.qp, self._memory = qp, memory
        self.deadlines = Deadlines(qp, timeline)
        self.highest_psn = self._last_psn = self._forgotten_psn = qp.psn - 1
        """The highest that has been sent; and the last of the work so far."""
        self._acked_psn = Mark(qp.psn - 1)
        self._works: list[Work] = []
        self._originals: dict[int, Sent] = {}
        self._posted = self._fetched = self._completed = self._signaled = self._immediates = 0
        self._failure: Completion | None = None
        self._last_reply: FrameIn | None = None

    @abstractmethod
    def send(self, event: FrameOut, packet: Any) -> None:
        """Judge a request, with the help of `_send_write`."""

    @abstractmethod
    def hear(self, event: FrameIn, packet: Any) -> None:
        """Note a reply."""

    @property
    @abstractmethod
    def paced(self) -> bool:
        """Whether congestion control may be holding the QP back."""

    @abstractmethod
    def _is_acked(self, work: Work) -> bool: ...

    @abstractmethod
    def _header_for(self, work: Work, psn: int) -> tuple[object, ...]:
        """What that packet's `Sent.header` must be."""

    @property
    def has_work(self) -> bool:
        unreported = self._completed < self._signaled or self._fetched < self._posted
        return unreported or bool(self._works and not self._is_acked(self._works[-1]))

    @property
    def outstanding(self) -> int:
        return self.highest_psn - self._forgotten_psn

    def review(self, cycle: int, slack_cycles: int, round_writes: int) -> None:
        """Judge the deadlines of a QP that has work."""
        oldest = None if self._failure else self._originals.get(self._forgotten_psn + 1)
        pacing_ns = self.deadlines.timeline.nic.pacing_ns * self.paced
        self.deadlines.judge(cycle, oldest and oldest.event, pacing_ns, slack_cycles, round_writes)

    def post(self, event: SendsPosted) -> None:
        if self._completed >= self._posted:
            self.deadlines.begin(event)
        elif not self.has_work:
            self.deadlines.move(event)
        self._posted = event.total

    def fetch(self, request: WorkRequest) -> None:
        first_psn = self._last_psn + 1
        self._last_psn += max(1, -(-request.length // self.qp.pmtu))
        self._works.append(Work(request, self._fetched, self._immediates, first_psn, self._last_psn))
        self._fetched += 1
        self._immediates += request.immediate is not None
        if request.signaled:
            self._signaled = self._fetched

    def complete(self, event: Completion) -> None:
        """A completion also retires the unsignaled work before it, which has then succeeded."""
        passed = event.number - self._completed
        if passed < 0 or event.number >= self._posted:
            what = f"only the requests from {self._completed} to before {self._posted} are pending"
            raise Breach(Rule.ORDER, what, event)
        if self._failure and (passed or event.ok):
            raise Breach(Rule.ORDER, "after an error each request must be flushed", self._failure, event)
        for work in self._works[:passed]:
            if work.request.signaled:
                raise Breach(Rule.ORDER, f"request {work.number} has had no completion", work.request, event)
        succeeded = self._works[: passed + event.ok]
        if len(succeeded) < passed + event.ok or (succeeded and not self._is_acked(succeeded[-1])):
            what = "no transport ACK has come for this work"
            raise Breach(
                Rule.PLACEMENT, what, *(work.request for work in succeeded[-1:]), self._last_reply, event
            )
        del self._works[: passed + 1]
        self._completed = event.number + 1
        self._failure = self._failure or (None if event.ok else event)
        self.deadlines.move(event)

    def _psn_of(self, number: int) -> int:
        return nearest(number, self.highest_psn)

    def _length_of(self, work: Work, psn: int) -> int:
        return min(work.request.length - (psn - work.first_psn) * self.qp.pmtu, self.qp.pmtu)

    def _send_write(self, sent: Sent, psn: int) -> None:
        event, header = sent.event, sent.header
        place = bisect_right(self._works, psn, key=_FIRST_PSN)
        work = self._works[place - 1] if place else None
        if not self.qp.psn <= psn <= self._last_psn:
            raise Breach(Rule.SEGMENT, f"no work request has PSN {psn & PSN_MASK}", event)
        if original := self._originals.get(psn):
            earlier = original.event
            if header != original.header:
                raise Breach(Rule.RESEND, "their headers differ", earlier, event)
            if work and sent.payload != original.payload:
                source = work.request.local_address + (psn - work.first_psn) * self.qp.pmtu
                if not self._memory.gave(work.request.local_key, source, sent.payload):
                    raise Breach(Rule.RESEND, "their payloads differ, and not by software", earlier, event)
        elif work and header != self._header_for(work, psn):
            what = f"it is not packet {psn - work.first_psn} of request {work.number}"
            raise Breach(Rule.SEGMENT, what, work.request, event)
        if psn > self._forgotten_psn and not (original and sent.again):
            self._originals[psn] = sent
        self.highest_psn = max(self.highest_psn, psn)
        self.deadlines.move(event)

    def _acknowledge(self, psn: int) -> None:
        """The peer says that it has all up to there."""
        self._acked_psn.offer(psn)
        acked = min(self._acked_psn.upto(self._last_psn), self.highest_psn)
        while self._forgotten_psn < acked:
            self._forgotten_psn += 1
            self._originals.pop(self._forgotten_psn, None)
