"""Asynchronous events: what the NIC reports apart from the completion of work."""

from dataclasses import dataclass

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import Hardware, ports_of
from mrcnic_firmware.ring import CompletionRing
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.rings import Event


@dataclass(frozen=True)
class QpFailed:
    qp_number: int
    syndrome: int
    """Of the NAK that it sent, or 0."""


@dataclass(frozen=True)
class CqOverflow:
    cq_index: int


@dataclass(frozen=True)
class EvBad:
    qp_number: int
    port: int
    k: int


@dataclass(frozen=True)
class EvGood:
    qp_number: int
    port: int
    k: int


@dataclass(frozen=True)
class PortsChanged:
    ports: tuple[int, ...]
    """Those that have carrier."""


@dataclass(frozen=True)
class PeerPortsChanged:
    qp_number: int
    ports: tuple[int, ...]


@dataclass(frozen=True)
class EvProbeAnswer:
    probe_id: int
    round_trip_ns: int


@dataclass(frozen=True)
class EventsLost:
    """The ring was found full, so later events may have been dropped."""


AsyncEvent = (
    QpFailed | CqOverflow | EvBad | EvGood | PortsChanged | PeerPortsChanged | EvProbeAnswer | EventsLost
)
_OF_A_QP = (Event.QP_FAILED, Event.PEER_PORTS, Event.EV_BAD, Event.EV_GOOD)


def decode_event(kind: Event, qp_number: int, data: int, evs_per_port: int) -> AsyncEvent:
    """`data` is the `immediate` of its entry."""
    match kind:
        case Event.QP_FAILED:
            return QpFailed(qp_number, data)
        case Event.PEER_PORTS:
            return PeerPortsChanged(qp_number, ports_of(data))
        case Event.EV_BAD | Event.EV_GOOD:
            return (EvBad if kind is Event.EV_BAD else EvGood)(qp_number, *divmod(data, evs_per_port))
        case Event.PORTS:
            return PortsChanged(ports_of(data))
        case Event.EV_PROBE_ANSWER:
            return EvProbeAnswer(data & 0xFFFF, (data >> 16) * TICK_NS)
    return CqOverflow(data)


class EventQueue:
    """The NIC's event CQ. Events about a QP that is not watched are passed over."""

    def __init__(self, hardware: Hardware, entries: int) -> None:
        self._hardware = hardware
        self.ring = CompletionRing(hardware, entries)
        self._numbers: dict[int, int] = {}
        self._collected: list[AsyncEvent] = []
        self.failed: set[int] = set()
        """The indices of the QPs that have reported their failure."""
        self.doubtful: set[int] = set()
        """And of those whose report may have been dropped."""
        hardware.write("events", cq=self.ring.index, enabled=1)

    def watch(self, index: int, number: int) -> None:
        self.forget(index)
        self._numbers[index] = number

    def forget(self, index: int) -> None:
        self.collect()
        self._numbers.pop(index, None)
        self.failed.discard(index)
        self.doubtful.discard(index)

    def poll(self) -> list[AsyncEvent]:
        self.collect()
        events, self._collected = self._collected, []
        return events

    def collect(self) -> None:
        """Empty the ring, and keep its events for `poll`."""
        for entry in self.ring.take():
            kind, index, data = Event(entry["event"]), entry["qp"], entry["immediate"]
            if kind is Event.NONE:
                raise DriverError("the NIC wrote a completion to the event CQ")
            if kind is Event.QP_FAILED:
                self.failed.add(index)
            if kind is Event.CQ_OVERFLOW:
                self._hardware.overflowed_cqs.add(data)
            if (number := self._numbers.get(index, 0)) or kind not in _OF_A_QP:
                self._collected.append(decode_event(kind, number, data, self._hardware.evs_per_port))
        if self.ring.unannounced >= self.ring.entries:
            self.doubtful.update(self._numbers)
            self._collected.append(EventsLost())
        if self.ring.unannounced:
            self.ring.announce()
