"""The monitor's input: a description of a NIC, and then what happens at its pins, in the order of time.

Every event has the `cycle` of the NIC's clock in which it happened. A `qp` is any number by which an adapter
tells its QPs apart. Work requests are counted from 0 in each queue, without wrapping.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class Nic:
    """What the specifications leave to an implementation."""

    name: str
    cycle_ns: float
    ports: int
    burst_bytes: int
    """A write of payload ends only with its packet, or at a multiple of this. 1 suits any NIC."""
    buffer_bytes: int
    """The payload that a port holds, in each direction."""
    buffer_packets: int
    """The packets that it holds."""
    latency_cycles: int
    """The longest that the NIC may think before it acts, while nothing holds it up."""
    packet_cycles: int
    """And this much longer for each packet that is outstanding."""
    pacing_ns: float
    """The longest that congestion control may hold a QP back between two packets."""
    receive_blocks: int = 0
    """Its pool: a block for each kept immediate, and for each word of a bitmap beyond a QP's own."""
    word_psns: int = 1
    own_words: int = 1 << 23
    """From that of the next PSN on. By default a QP has its whole bitmap."""
    contexts: int = 0
    """UET: those that peers may open."""
    pdcid_qps: int = 1
    """UET: an initiator's PDCID, modulo this, is its `qp`."""
    retries_links: bool = False
    """Its frames may have the tag of link retry. Only those that are new and in order then count."""


# What the pins show.


class FrameIn(NamedTuple):
    """A whole frame without its FCS, in the cycle of its first beat. With `tuser` it is a `BadFrame`."""

    cycle: int
    port: int
    frame: bytes


class FrameOut(NamedTuple):
    """The same, in the cycle of its last beat."""

    cycle: int
    port: int
    frame: bytes


class MemoryRead(NamedTuple):
    """A burst, as its data begins. The monitor is given only those of payload."""

    cycle: int
    bus: int
    address: int
    data: bytes
    error: bool = False


class MemoryWrite(NamedTuple):
    """The strobed bytes of a burst, as it is answered. The monitor is given only those of payload."""

    cycle: int
    bus: int
    address: int
    data: bytes
    error: bool = False


class Clock(NamedTuple):
    """Time has passed. Deadlines are judged only now, so give one every few hundred cycles."""

    cycle: int
    busy_cycles: int
    """So far, those in which a beat was on offer at any pin, or an access was unanswered."""
    disturbed: bool = False
    """Since the last one a carrier changed, no port had any, or a port refused a beat for over 100 ns."""


# What software has asked for and been told. An adapter works these out.


class UetSettings(NamedTuple):
    udp_port: int = 4793
    protocol: int = 253
    crc_low_first: bool = False
    pmtu: int = 4096
    mpr: int = 128
    linger_ns: float = 0
    """For so long a closed context is not opened again."""
    abandon_ns: float = inf
    """A context that is silent for so long may be given up."""


class Settings(NamedTuple):
    cycle: int
    enabled: bool = True
    udp_port: int = 4971
    trimmed_dscps: tuple[int, ...] = (49, 51)
    quantum_ns: float = 0
    """Of a PFC pause."""
    uet: UetSettings | None = None
    hold_ns: float = 0
    """For so long after a frame has left, a link option may keep the next from following it."""


class RegionAdded(NamedTuple):
    """No later than the NIC may begin to use it."""

    cycle: int
    key: int
    pd: int
    start: int
    size: int
    bus_address: int
    remote_write: bool


class RegionRemoved(NamedTuple):
    """No sooner than the NIC must have ceased to use it."""

    cycle: int
    key: int


class ReadyToReceive(NamedTuple):
    """A QP begins a new life. The sequence numbers are the peer's first.

    One of UET only sends, and both its numbers are `number_of` its `qp`.
    """

    cycle: int
    qp: int
    transport: str
    number: int
    peer_number: int
    peer_address: bytes
    pd: int
    psn: int
    msn: int = 1
    rqmsn: int = 1
    mpr: int = 0
    """In packets."""


class ReadyToSend(NamedTuple):
    cycle: int
    qp: int
    pmtu: int
    timeout_ns: float
    retry_linear: int
    retry_exponential: int
    psn: int
    msn: int = 1
    rqmsn: int = 1
    mpr: int = 0
    """The peer's, in packets."""
    dynamic_mpr: bool = False
    ports: tuple[int, ...] = (0,)
    paced: bool = False
    """Its congestion control may hold it back with no sign of congestion on the wire."""
    job: int = 0
    initiator: int = 0


class Listening(NamedTuple):
    """Until its `QpReset`, UET's writes to that JobID, PIDonFEP, resource index and generation reach `pd`."""

    cycle: int
    qp: int
    address: tuple[int, int, int, int]
    pd: int


class MprChanged(NamedTuple):
    cycle: int
    qp: int
    mpr: int


class QpReset(NamedTuple):
    cycle: int
    qp: int


class SendsPosted(NamedTuple):
    cycle: int
    qp: int
    total: int


class ReceivesPosted(NamedTuple):
    """Once the NIC has taken the doorbell."""

    cycle: int
    qp: int
    total: int


class WorkRequest(NamedTuple):
    """The next one of a send queue, before any of it is sent."""

    cycle: int
    qp: int
    length: int
    local_key: int
    local_address: int
    remote_key: int
    remote_address: int
    immediate: int | None = None
    signaled: bool = True
    resource: tuple[int, ...] = ()
    """UET: the PIDonFEP, resource index and generation."""


class Completion(NamedTuple):
    cycle: int
    qp: int
    receive: bool
    number: int
    """Of its work request."""
    ok: bool = True
    length: int = 0
    immediate: int = 0


class Delivery(NamedTuple):
    """A listener is told of a write with header data."""

    cycle: int
    qp: int
    number: int
    ok: bool
    length: int
    header_data: int
    initiator: int


class CompletionsLost(NamedTuple):
    """A CQ of this QP may have overflowed."""

    cycle: int
    qp: int
