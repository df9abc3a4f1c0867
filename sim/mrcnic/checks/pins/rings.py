"""The adapter's half for this project's rings: doorbells, the WQEs that are read and the CQEs written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mrcnic_hw.abi.rings import CQE, INDEX_BITS, SEND_WQE, Event, Status, WorkOpcode
from mrcnic_hw.abi.uet import UET_WQE

from . import events
from .frames import nearest

_INDEX_MASK = (1 << INDEX_BITS) - 1


@dataclass
class WorkRing:
    """Its entries are counted from its first index, without wrapping."""

    cq: int
    first: int
    address: int = 0
    entries: int = 1
    fetched: int = 0
    completed: int = 0
    is_uet: bool = False
    first_half: dict[str, int] | None = None
    """A listener has two entries for each message."""

    def total(self, index: int) -> int:
        """How many have been posted, by a doorbell with this index."""
        return self.completed + (index - self.first - self.completed & _INDEX_MASK)

    @property
    def next_address(self) -> int:
        return self.address + (self.first + self.fetched) % self.entries * SEND_WQE.size_bytes


@dataclass
class Cq:
    address: int
    entries: int
    produced: int = 0
    consumed: int = 0
    overflowed: bool = False
    """Or may have, since it has been full."""

    @property
    def next_address(self) -> int:
        return self.address + self.produced % self.entries * CQE.size_bytes


class Rings:
    def __init__(self, tell: Callable[[Any], None]) -> None:
        self.sends: dict[int, WorkRing] = {}
        self.receives: dict[int, WorkRing] = {}
        self.cqs: dict[int, Cq] = {}
        self._tell = tell
        # The QP whose next WQE lies at each address, and the CQ whose next entry belongs there.
        self._fetching: dict[int, int] = {}
        self._producing: dict[int, Cq] = {}

    def set_cq(self, index: int, cq: Cq) -> None:
        if (old := self.cqs.get(index)) and self._producing.get(old.next_address) is old:
            del self._producing[old.next_address]
        self.cqs[index] = self._producing[cq.address] = cq

    def start_sending(self, qp: int, ring: WorkRing) -> None:
        self.sends[qp], self._fetching[ring.next_address] = ring, qp

    def stop_sending(self, qp: int) -> None:
        """Its last completions may still come."""
        if (ring := self.sends.get(qp)) and self._fetching.get(ring.next_address) == qp:
            del self._fetching[ring.next_address]

    def read(self, read: events.MemoryRead) -> None:
        for at in range(0, len(read.data), SEND_WQE.size_bytes):
            if (qp := self._fetching.pop(read.address + at, None)) is None:
                return
            ring, resource = self.sends[qp], tuple[int, ...]()
            wqe = (UET_WQE if ring.is_uet else SEND_WQE).from_bytes(read.data[at : at + SEND_WQE.size_bytes])
            if ring.is_uet:
                wqe["remote_key"] |= wqe["key_high"] << 32
                wqe["immediate"] |= wqe["immediate_high"] << 32
                resource = wqe["pid"], wqe["index"], wqe["generation"]
            ring.fetched += 1
            self._fetching[ring.next_address] = qp
            places = wqe["local_key"], wqe["local_address"], wqe["remote_key"], wqe["remote_address"]
            immediate = wqe["immediate"] if wqe["opcode"] == WorkOpcode.WRITE_IMMEDIATE else None
            rest = immediate, bool(wqe["signaled"]), resource
            self._tell(events.WorkRequest(read.cycle, qp, wqe["length"], *places, *rest))

    def write(self, write: events.MemoryWrite) -> None:
        """One that is not at the end of a CQ is passed on as payload, and so found to be astray."""
        for at in range(0, len(write.data), CQE.size_bytes):
            if not (cq := self._producing.pop(write.address + at, None)):
                return self._tell(write)
            cq.produced += 1
            self._producing[cq.next_address] = cq
            entry = CQE.from_bytes(write.data[at : at + CQE.size_bytes])
            if cq.produced - cq.consumed & _INDEX_MASK >= cq.entries:
                self._overflow(write.cycle, cq)
            if entry["event"] == Event.CQ_OVERFLOW and entry["immediate"] in self.cqs:
                self._overflow(write.cycle, self.cqs[entry["immediate"]])
            elif not entry["event"]:
                self._complete(write.cycle, entry)

    def tell_overflows(self, cycle: int, qp: int) -> None:
        cqs = (self.cqs.get(rings[qp].cq) for rings in (self.sends, self.receives) if qp in rings)
        if any(cq and cq.overflowed for cq in cqs):
            self._tell(events.CompletionsLost(cycle, qp))

    def _complete(self, cycle: int, entry: dict[str, int]) -> None:
        qp, receive = entry["qp"], bool(entry["receive"])
        if ring := (self.receives if receive else self.sends).get(qp):
            number = nearest(entry["index"] - ring.first, ring.completed, _INDEX_MASK)
            ring.completed, ok = number + 1, entry["status"] == Status.OK
            length, immediate = entry["length"], entry["immediate"]
            if not (receive and ring.is_uet):
                self._tell(events.Completion(cycle, qp, receive, number, ok, length, immediate))
            elif first := ring.first_half:
                ring.first_half, header_data = None, immediate << 32 | first["immediate"]
                self._tell(events.Delivery(cycle, qp, number, ok, first["length"], header_data, length))
            else:
                ring.first_half = entry

    def _overflow(self, cycle: int, cq: Cq) -> None:
        if not cq.overflowed:
            cq.overflowed = True
            for qp in self.receives:
                self.tell_overflows(cycle, qp)
