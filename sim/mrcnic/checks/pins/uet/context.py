"""One of a target's contexts: it claims and places only what has arrived, and holds on to an error."""

from dataclasses import dataclass, field
from math import inf

from mrcnic_model.wire.uet import UetPacket

from ..events import FrameIn, FrameOut
from ..frames import nearest
from ..memory import Memory, Payload
from ..violation import Breach, Rule
from .packets import PSN_MASK, is_refusal


@dataclass(slots=True)
class Slot:
    """A PSN that has arrived whole, and is not yet known to be done with."""

    first: FrameIn
    last_psn: int
    """Of its message."""
    awaited: bool
    """Its success may not be told before it is in memory."""
    payloads: dict[object, Payload] = field(default_factory=dict)
    """More than one only if the peer contradicts itself."""

    @property
    def written(self) -> bool:
        return any(payload.written for payload in self.payloads.values())


class Context:
    """One that a syn may have opened. PSNs are counted without wrapping, from `first`."""

    def __init__(self, first: int, cycle: int, memory: Memory) -> None:
        self.first, self.opened_cycle, self._memory = first, cycle, memory
        self.ids: set[int] = set()
        """The target's own, as its ACKs have named it."""
        self.closes: set[int] = set()
        self.closed_cycle = inf
        """When the first of those arrived."""
        self.released = False
        self.slots: dict[int, Slot] = {}
        # Everything up to each of these has arrived; is done with; and has had its response taken.
        self.arrived_psn = self.done_psn = self._cleared_psn = first - 1
        self._held: tuple[int, FrameOut] | None = None
        self._failed_psn = first - 1
        """The end of the last message that was refused."""
        self._unruly = False
        """The peer has cleared what it was never told, so an error may have come and gone unseen."""

    def psn_of(self, number: int) -> int:
        return nearest(number, self.arrived_psn, PSN_MASK)

    def arrive(self, psn: int, slot: Slot) -> Slot:
        """Return the one that it has for that PSN."""
        slot = self.slots.setdefault(psn, slot)
        while self.arrived_psn + 1 in self.slots:
            self.arrived_psn += 1
        return slot

    def clear(self, number: int) -> None:
        psn = self.psn_of(number)
        self._cleared_psn = max(self._cleared_psn, psn)
        self._unruly |= psn > max(self.done_psn, self._held[0] if self._held else self.done_psn)

    def is_in_memory(self, psn: int) -> bool:
        return psn <= self.done_psn or (psn in self.slots and self.slots[psn].written)

    def answer(self, event: FrameOut, packet: UetPacket, others: list["Context"]) -> None:
        """Judge an ACK. The NIC may have taken a packet for one of the `others`, which has the same ids."""
        h = packet.headers
        cack = self.psn_of(h.cack_psn)
        cause = cack + h.ack_psn_offset
        if not h.p and cause in self.closes and (h.next_hdr == 0 or cause not in self.slots):
            self.released = True
            return
        if not self.first - 1 <= cack <= self.arrived_psn:
            raise self._missing(self.arrived_psn + 1, event)
        base, bitmap = cack + h.sack_psn_offset, h.sack_bitmap
        named = [cause, *(base + bit for bit in range(bitmap.bit_length()) if bitmap >> bit & 1)]
        for psn in named:
            if psn > self.arrived_psn and psn not in self.slots:
                raise self._missing(psn, event)
        if self._held and self._cleared_psn < self._held[0] <= cack:
            what = f"the error of PSN {self._held[0] & PSN_MASK} has not been cleared"
            raise Breach(Rule.CLAIM, what, self._held[1], event)
        if (refuses := is_refusal(packet)) and self._cleared_psn < cause <= cack:
            raise Breach(Rule.CLAIM, "its cack_psn covers the error that it carries", event)
        for psn in range(self.done_psn + 1, cack + 1):
            slot = self.slots[psn]
            excused = self._unruly or psn <= self._failed_psn or not slot.awaited
            if not (excused or slot.written or any(each.first <= psn <= each.done_psn for each in others)):
                raise Breach(Rule.PLACEMENT, f"PSN {psn & PSN_MASK} is not in memory", slot.first, event)
        if refuses and cause in self.slots:
            self._held = max(self._held or (cause, event), (cause, event), key=lambda each: each[0])
            self._failed_psn = max(self._failed_psn, self.slots[cause].last_psn)
        while self.done_psn < cack:
            self.done_psn += 1
            slot = self.slots.pop(self.done_psn)
            if len(slot.payloads) == 1 and slot.written:
                self._memory.settle(*slot.payloads.values())

    def _missing(self, psn: int, event: FrameOut) -> Breach:
        return Breach(Rule.CLAIM, f"PSN {psn & PSN_MASK} has not arrived whole", event)
