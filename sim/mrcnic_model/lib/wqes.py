"""The WQEs on chip."""

from dataclasses import dataclass
from typing import Any

from mrcnic_hw.abi.rings import SEND_WQE, Status

from .layout import Layout
from .queue import Queue
from .serial import MSN_MASK, PSN_MASK

NOMINAL_HEADER_BYTES = 40
"""A packet's size is its UDP length plus this (MRC 8.3.1)."""
_WRITE_OVERHEAD_BYTES = NOMINAL_HEADER_BYTES + 8 + 12 + 4 + 4 + 16 + 4
"""That, and UDP, BTH, METH, TSETH, RETH and iCRC."""
_IMMEDIATE_BYTES = 4
_LAYOUT = Layout(
    SEND_WQE,
    *(
        "opcode",
        "signaled",
        "length",
        "local_key",
        "remote_key",
        "local_address",
        "remote_address",
        "immediate",
    ),
)


class WqeFields:
    """What the NIC reads of a `SEND_WQE`."""

    def __init__(self, raw: bytes) -> None:
        values = _LAYOUT.unpack(raw)
        self.opcode, self.signaled, self.length = values[0], values[1], values[2]
        self.local_key, self.remote_key = values[3], values[4]
        self.local_address, self.remote_address, self.immediate = values[5], values[6], values[7]


@dataclass(slots=True, kw_only=True)
class Wqe:
    """A send WQE. The fetcher makes it; `send_regions` and the intake fill in the rest."""

    qp: int
    msn: int
    pd: int
    fields: WqeFields
    raw: bytes
    takes_own_slot: bool
    ends_burst: bool
    status: Status
    slot: int = 0
    bus_address: int = 0
    length: int = 0
    has_immediate: bool = False
    pmtu: int = 0
    rqmsn: int = 0
    first_psn: int = 0
    last_psn: int = 0
    overhead: int = _WRITE_OVERHEAD_BYTES
    exact: bool = False
    """Its last packet has no pad, and no more bytes for an immediate."""
    band: Any = None
    """What a transport whose contexts open in band has read from `raw`, for its own format."""

    def packet_size(self, psn: int) -> int:
        """What congestion control counts of one of its packets."""
        if psn != self.last_psn:
            return self.overhead + self.pmtu
        payload = self.length - (psn - self.first_psn & PSN_MASK) * self.pmtu
        if self.exact:
            return self.overhead + payload
        return self.overhead + payload + -payload % 4 + _IMMEDIATE_BYTES * self.has_immediate


class Wqes:
    """The pool lends its slots first in order, then in the order of their release. The QPs' own follow it."""

    def __init__(self, pool: int) -> None:
        self.slots: dict[int, Wqe] = {}
        """The one that was last stored in each that has been used."""
        self._held: dict[int, Wqe] = {}
        """Those not yet released, by QP and MSN."""
        self._pool, self._unused = pool, 0
        self._released = Queue()

    def store(self, wqe: Wqe) -> None:
        if wqe.takes_own_slot:
            wqe.slot = self._pool + wqe.qp
        elif self._unused < self._pool:
            wqe.slot, self._unused = self._unused, self._unused + 1
        else:
            wqe.slot = self._released.popleft()
        self.slots[wqe.slot] = self._held[_key(wqe.qp, wqe.msn)] = wqe

    def held(self, qp: int, msn: int) -> Wqe:
        return self._held[_key(qp, msn)]

    def release(self, qp: int, msn: int) -> Wqe:
        wqe = self._held.pop(_key(qp, msn))
        if not wqe.takes_own_slot:
            self._released.append(wqe.slot)
        return wqe


def _key(qp: int, msn: int) -> int:
    return qp * (MSN_MASK + 1) + msn
