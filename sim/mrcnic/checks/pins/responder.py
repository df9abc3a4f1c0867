"""What every transport asks of a responder: that it claims, places and delivers only what has arrived."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from mrcnic_model import wire

from .blocks import Holdings
from .deadlines import Timeline
from .events import Completion, FrameIn, FrameOut, ReadyToReceive
from .frames import PSN_MASK, Arrival, nearest
from .memory import Memory, Payload
from .violation import Breach, Rule

_CROWDED = 0.5
"""The share of a port's room that must have been in use if it refuses a packet."""


@dataclass(slots=True)
class Content:
    """What a write would have its responder do."""

    key: int
    address: int
    data: bytes
    ends_message: bool
    immediate: int | None
    message_bytes: int
    rqmsn: int = 0


class Immediate(NamedTuple):
    psn: int
    value: int
    message_bytes: int


@dataclass(slots=True)
class Slot:
    """A PSN that is not yet known to be placed, and how things stood when it first came, even trimmed."""

    first: FrameIn
    backlog_left: int
    writes: int
    receives: int
    claimed_psn: int
    blocks_given: int
    payloads: list[tuple[Content, Payload]]
    """More than one only if the peer contradicts itself. The NIC may then have taken any."""


class Responder(ABC):
    """PSNs are counted without wrapping."""

    def __init__(self, qp: ReadyToReceive, memory: Memory, timeline: Timeline) -> None:
        self.qp, self._memory, self._timeline = qp, memory, timeline
        self.receives = 0
        self.least_mpr = qp.mpr
        self.holdings = Holdings(timeline.nic, memory.blocks)
        self._doubt: tuple[FrameOut, Slot, float] | None = None
        """A refusal that only a write which has yet to be answered can explain, and its free time."""
        # Everything up to each of these has arrived; has been acknowledged; and is in memory.
        self._arrived_psn = self._claimed_psn = self._placed_psn = qp.psn - 1
        self._slots: dict[int, Slot] = {}
        self._packets = self._immediates = self._placed_messages = self._completed = 0
        self._contradicted = False
        self._refusals = memory.refusals
        self._failure: Completion | None = None

    @abstractmethod
    def take(self, arrival: Arrival) -> None:
        """Note a request, with the help of `_slot_for` and `_expect`."""

    @abstractmethod
    def answer(self, event: FrameOut, packet: wire.Packet) -> None:
        """Judge a reply."""

    @abstractmethod
    def _keep(self, immediate: Immediate, content: Content) -> None: ...

    @abstractmethod
    def _deliver(self, event: Completion) -> Immediate | None:
        """Take the immediate whose turn it is, if it has this completion's value and length."""

    def complete(self, event: Completion) -> None:
        if event.number != self._completed or event.number >= self.receives:
            what = f"receive {self._completed} is next, and {self.receives} have been posted"
            raise Breach(Rule.ORDER, what, event)
        if event.ok and self._failure:
            raise Breach(Rule.ORDER, "after an error each receive must be flushed", self._failure, event)
        if event.ok:
            if not (immediate := self._deliver(event)):
                raise Breach(Rule.ORDER, "the next WriteIMM to have arrived is not this one", event)
            self.holdings.deliver()
            while self._placed_psn < immediate.psn:
                self._require_next(event)
        self._completed += 1
        self._failure = self._failure or (None if event.ok else event)

    def review(self, cycle: float) -> None:
        if self._doubt:
            refusal, slot, free = self._doubt
            if self._memory.writes != slot.writes:
                self._doubt = None
            elif self._timeline.free(cycle) > free + self._timeline.nic.latency_cycles:
                raise Breach(Rule.ROOM, "nothing was waiting for the memory", slot.first, refusal)

    def _psn_of(self, number: int) -> int:
        return nearest(number, self._arrived_psn)

    def _slot_for(self, psn: int, arrival: Arrival, reach: int) -> Slot | None:
        """None for a duplicate of what is placed, and for a PSN that the NIC cannot have room to track."""
        if not self._placed_psn < psn <= self._arrived_psn + reach:
            return None
        if not (slot := self._slots.get(psn)):
            left, writes, given = self._memory.backlog.left, self._memory.writes, self._memory.blocks.given
            slot = Slot(arrival.event, left, writes, self.receives, self._claimed_psn, given, [])
            self._slots[psn] = slot
        return slot

    def _expect(self, psn: int, arrival: Arrival, content: Content) -> bool:
        """Return whether this is new."""
        payloads = self._slots[psn].payloads
        for known, payload in payloads:
            if known == content:
                payload.came_by(arrival.event.port)
                return False
        self._packets += not payloads
        self._contradicted |= bool(payloads)
        payload = Payload(arrival, self.qp.pd, content.key, content.address, content.data)
        payloads.append((content, payload))
        self._memory.expect(payload)
        if content.immediate is not None:
            self._immediates += 1
            self._keep(Immediate(psn, content.immediate, content.message_bytes), content)
        while self._has_arrived(self._arrived_psn + 1):
            self._arrived_psn += 1
        return True

    def _has_arrived(self, psn: int) -> bool:
        return psn <= self._arrived_psn or (psn in self._slots and bool(self._slots[psn].payloads))

    def _claim(self, psn: int, event: FrameOut) -> None:
        """A reply says that everything up to there has arrived."""
        if psn > self._arrived_psn:
            raise self._missing(self._arrived_psn + 1, event)
        self._claimed_psn = max(self._claimed_psn, psn)
        self.holdings.claim(self._claimed_psn)

    def _missing(self, psn: int, event: object) -> Breach:
        trimmed = self._slots.get(psn)
        return Breach(
            Rule.CLAIM, f"PSN {psn & PSN_MASK} has not arrived whole", trimmed and trimmed.first, event
        )

    def _acknowledge(self, psn: int, msn: int, event: FrameOut) -> None:
        """An AETH says that all is done up to this PSN and this message. The peer then completes its work."""
        self._claim(psn, event)
        messages = nearest(msn, self.qp.msn + self._placed_messages) - self.qp.msn + 1
        while self._placed_psn < psn or self._placed_messages < messages:
            self._require_next(event)

    def _require_next(self, event: object) -> None:
        psn = self._placed_psn + 1
        if not self._has_arrived(psn):
            raise self._missing(psn, event)
        if not any(payload.written for _, payload in self._slots[psn].payloads):
            arrived = self._slots[psn].first
            raise Breach(Rule.PLACEMENT, f"PSN {psn & PSN_MASK} is not in memory", arrived, event)
        self._forget_next()

    def _forget_placed(self) -> None:
        """Forget what has been claimed and is surely placed, so that a long message takes no more memory."""
        while self._placed_psn < self._claimed_psn:
            payloads = self._slots[self._placed_psn + 1].payloads
            if len(payloads) > 1 or not payloads[0][1].surely_written:
                return
            self._forget_next()

    def _forget_next(self) -> None:
        self._placed_psn += 1
        payloads = self._slots.pop(self._placed_psn).payloads
        self._placed_messages += any(content.ends_message for content, _ in payloads)
        if len(payloads) == 1:
            self._memory.settle(payloads[0][1])

    def _require_crowd(self, psn: int, event: FrameOut) -> None:
        """A reply says that there was no buffer for that packet."""
        slot = self._slots.get(psn)
        if slot and (fullness := self._memory.backlog.fullness(slot.backlog_left)) < _CROWDED:
            raise Breach(
                Rule.ROOM, f"at most {fullness:.0%} of a port's buffer was in use", slot.first, event
            )

    def _require_memory_wait(self, psn: int, event: FrameOut) -> None:
        """A reply says that some other resource had run out. Only a slow memory can tie one up."""
        slot = self._slots.get(psn)
        if slot and slot.writes == self._memory.writes and not self._doubt:
            self._doubt = event, slot, self._timeline.free(event.cycle)

    def _require_no_receive(self, psn: int, event: FrameOut) -> None:
        """A reply says that there was no receive for that packet's immediate."""
        slot = self._slots.get(psn)
        if slot and self._immediates <= slot.receives:
            what = f"{slot.receives} receives had been posted, and {self._immediates} immediates have arrived"
            raise Breach(Rule.ROOM, what, slot.first, event)
