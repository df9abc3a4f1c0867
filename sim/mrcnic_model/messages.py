"""What the owners send each other. A message that is just a QP or a few numbers has no class."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import Event, Status
from mrcnic_model.wire import (
    Ack,
    Cnp,
    EndpointRequest,
    EndpointResponse,
    Envelope,
    Nack,
    Packet,
    Payload,
    Sack,
)

from .lib.memory import Access
from .lib.serial import STAMP_MASK
from .lib.settings import Fields
from .lib.wqes import Wqe

MAX_PAUSE_TICKS = (1 << 15) - 1

APacket = TypeVar("APacket", default=Packet)


@dataclass(slots=True)
class Command:
    op: Op
    index: int
    argument: Fields


@dataclass(slots=True)
class Request:
    """A write packet or a probe on its way to a lane."""

    qp: int
    epoch: int
    psn: int
    slot: int = 0
    """Of its WQE."""
    rtx: bool = False
    ack_request: bool = False
    probe_id: int | None = None
    """The paths give a probe its id."""
    paced: bool = False
    """Its QP's window is below one packet."""
    port: int = 0
    entropy: int = 0
    wqe: Wqe | None = None
    offset: int = 0
    """Of its payload within the message."""
    read: Access | None = None
    """Fetches its payload, if it has any."""
    lap: int = 0
    phase: int = 0
    ends: bool = False
    """It is new, and the last of its message."""
    units: int = 0
    band: Any = None
    """What the initiator of a context that opens in band adds, for its own format."""

    @property
    def payload(self) -> Payload:
        return (self.read and self.read.data) or b""


@dataclass(slots=True)
class Returned:
    """A request that was not sent: its payload was `unreadable`, or else its priority was paused."""

    request: Request
    unreadable: bool


@dataclass(slots=True)
class Signal:
    """What the requester tells congestion control. A unit is 256 bytes."""

    qp: int
    kind: SignalKind
    units: int = 0
    inflight_units: int = 0
    timestamp: int = 0
    marked: bool = False
    penalty: int = 0
    restore: int = 0
    size: int = 0
    telemetry: int = 0
    credit: int = 0
    """All the units that the QP has ever been granted, modulo 2^24."""


class Answer(NamedTuple):
    """What congestion control tells the requester: a window and a pause, or else a rate and its gap."""

    qp: int
    cwnd: int = 0
    pause: int = 0
    rate: int = 0
    gap: int = 0
    """The ticks of one byte, times 2^24."""
    rouses: bool = False
    """The path has room to spare, so the NIC's oldest pause may end."""


class Feedback(Enum):
    """What became of a packet, named by its PSN, or of a probe, named by its EV."""

    GOOD = auto()
    MARKED = auto()
    MARKED_AGAIN = auto()
    TRIMMED = auto()
    LOST = auto()
    ANSWERED = auto()
    ANSWERED_MARKED = auto()
    CONDEMNED = auto()
    """The responder says that the path is always to be skipped."""


class Role(Enum):
    """What a received packet is to the dispatch, whatever its transport."""

    WRITE = auto()
    OTHER_REQUEST = auto()
    REPLY = auto()
    ENDPOINT = auto()


@dataclass(slots=True)
class Arrival(Generic[APacket]):
    """A packet that a receive lane has passed. The dispatch fills in the fields from `qp` on."""

    port: int
    transport: int
    packet: APacket
    entropy: int
    marked: bool
    arrived: int
    crowded: bool
    role: Role = Role.OTHER_REQUEST
    length: int = 0
    """Of its payload."""
    timestamp: int = 0
    tsr: int = 0
    trim_reason: int = 0
    """The reason for a NACK if the packet was trimmed, otherwise 0."""
    no_buffer: bool = False
    telemetry: int = 0
    """What its CSIG tag gives a SACK to echo."""
    context: int = 0
    """In band: the number of the context that a reply is for."""
    message: tuple[int, int, int] | None = None
    """In band: the key, address and length of a write's whole message."""
    qp: int = 0
    bus_address: int | None = None
    """Where a write's payload belongs; None if it is not permitted. In band, where its message does."""
    pd: int | None = None
    """In band: that of the region, if the key is one that peers may use."""

    def echo(self, service_time: int) -> tuple[int, bool]:
        """The timestamp for a reply, and whether the lane adds the time of sending to it (MRC 7.5.5.8)."""
        if service_time and not self.tsr:
            return self.timestamp - self.arrived & STAMP_MASK, True
        return self.timestamp, False


@dataclass(slots=True)
class Reply:
    """An ACK, NAK, SACK, NACK or CNP on its way to a lane."""

    qp: int
    epoch: int
    port: int
    entropy: int
    psn: int
    body: Ack | Sack | Nack | Cnp
    rtx: int = 0
    udp_length: int | None = None
    """Stands in for the true one in a trim NACK."""
    add_time: bool = False


@dataclass(slots=True)
class Addressed:
    """A reply of a context that was opened in band. No QP knows the way, so it has its request's headers."""

    context: int
    port: int
    entropy: int
    to: Envelope
    body: Any
    """For its own format."""
    spoiled: bool = False
    """The memory has refused a payload of that context, so this must leave as a refusal."""


class CarrierChanged(NamedTuple):
    """How an initiator tells the requester, in the place of an endpoint."""

    qp: int


class Credit(NamedTuple):
    """All the units that a QP has been granted, over all its contexts."""

    qp: int
    total: int


@dataclass(slots=True)
class Recalled:
    """A reply to a context that was opened in band, in the terms of the multipath requester.

    With `recalls` it echoes neither a time nor an MSN, and its timestamp holds only the service time.
    """

    qp: int
    psn: int
    body: Ack | Sack | Nack
    rtx: int = 0
    recalls: bool = True
    rebases: bool = False
    """It is the first of its context, whose count of bytes starts from 0."""


@dataclass(slots=True)
class EndpointPacket:
    """An endpoint request or response on its way to a lane."""

    to: int | Envelope
    """The QP whose peer gets it, or the headers of a stranger's request."""
    identifier: int
    entropy: int
    body: EndpointRequest | EndpointResponse
    add_time: bool = False
    trimmable: bool = False


@dataclass(slots=True)
class Notice:
    """An asynchronous event on its way to the event CQ."""

    event: Event
    qp: int
    data: int


class Retirement(NamedTuple):
    """The send WQEs from `first` up to `end`. If the first has failed, but not `alone`, it flushes all."""

    qp: int
    cq: int
    first: int
    end: int
    status: Status
    alone: bool = False


@dataclass(slots=True)
class Completion:
    cq: int
    qp: int
    index: int
    status: Status
    receive: bool = False
    length: int = 0
    immediate: int = 0
    context: int | None = None
    """In band: the target's context that received it."""


@dataclass(slots=True)
class Placed:
    """A ledger entry that waits for a payload to reach memory."""

    write: Access
    nak: Reply | int
    """Sent if the memory refuses. In band it is the context, which is then spoiled."""


@dataclass(slots=True)
class Reset:
    """The ledger entry of a QP that starts afresh, or of a target's context."""

    qp: int
    in_band: bool = False
