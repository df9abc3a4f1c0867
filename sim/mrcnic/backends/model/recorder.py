"""The series of one node, by the rules of `rtl/cpp/recorder.h`. It is told of things, and changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from mrcnic.backends.base import WIRE_OVERHEAD_BYTES
from mrcnic.backends.recording import Measure, Track
from mrcnic_hw.abi.classes import PAUSE_TYPE_AND_OPCODE
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.csig import CSIG_ETHERTYPE
from mrcnic_hw.abi.uet import UET_UDP_PORT, PdsType
from mrcnic_model import wire
from mrcnic_model.congestion.core import Congestion
from mrcnic_model.engine.path_state import Health
from mrcnic_model.engine.paths import Paths
from mrcnic_model.lib.serial import PSN_MASK, STAMP_MASK, signed
from mrcnic_model.messages import Answer
from mrcnic_model.nic import Nic
from mrcnic_model.wire import Frame, Opcode
from mrcnic_model.wire.bodies import WRITE_OPCODES
from mrcnic_model.wire.envelope import TRIMMED_DSCPS, word_at
from mrcnic_model.wire.retry import Onlooker
from mrcnic_model.wire.roce import RC_WRITE_OPCODES
from mrcnic_model.wire.uet_headers import RUD_REQUESTS

from .cells import Cells
from .scheduler import Scheduler

MOST_INSIDE = 1 << 16
_CONTROL = 48
_TRIMMED, _TRIMMED_LAST_HOP = TRIMMED_DSCPS
_RTX, _UET_RETX, _UET_PROBED = 0x20, 0x10, 0x08
_UDP = 17
_IPV6_END = 14 + 40
_SACK_BYTES = 60
"""From the UDP header on."""
_STAMP_SPAN_NS = TICK_NS << 16
_UET_ACK_BYTES = 32
_DEPARTURES, _DEPARTURE_STRIDE = 1 << 14, 1021


def _headers(frame: bytes) -> tuple[int, int]:
    """The outermost traffic class and where the UDP header is, or -1 and 0 unless the frame is IP."""
    ip = 18 if frame[12] == 0x81 else 14
    if frame[ip - 2] == CSIG_ETHERTYPE >> 8:
        ip += 4
    if frame[ip - 2] != 0x86:
        return (frame[ip + 1], ip + 20) if frame[ip - 2] == 0x08 else (-1, 0)
    following = frame[ip + 6]
    outer_bytes = 40 if following == 41 else 48 + 8 * frame[ip + 41] if following == 43 else 0
    return (frame[ip] & 15) << 4 | frame[ip + 1] >> 4, ip + outer_bytes + 40


def _pds(frame: bytes, udp: int) -> int:
    """Where UET's first header is, or 0 in another transport's frame."""
    if frame[udp - (11 if udp < _IPV6_END else 34)] != _UDP:
        return udp + 4
    return udp + 8 if word_at(frame, udp + 2) == UET_UDP_PORT else 0


def _identify(frame: Frame) -> bytes | None:
    """What tells a frame from others inside a switch. None for control frames and those that are not IP."""
    frame.traffic_class, udp = _headers(frame.head)
    if udp and frame.traffic_class >> 2 != _CONTROL:
        frame.identity = frame.head[udp - 4 : udp + 20]
    return frame.identity


def _is_trimmed(traffic_class: int) -> bool:
    return traffic_class >> 2 == _TRIMMED or traffic_class >> 2 == _TRIMMED_LAST_HOP


@dataclass(slots=True, eq=False)
class _Stay:
    """A frame inside a switch, and through `earlier` those of the same identity."""

    arrived_ns: float
    traffic_class: int
    earlier: "_Stay | None"


class Recorder:
    """Keeps a node's tracks. Each of its ports adds to them through a `PortRecorder`."""

    def __init__(self, cells: int) -> None:
        self._most_cells = cells
        self._tracks: dict[tuple[Measure, int], Cells] = {}

    def track(self, measure: Measure, subject: int = 0) -> Cells:
        if (cells := self._tracks.get((measure, subject))) is None:
            cells = self._tracks[measure, subject] = Cells(self._most_cells)
        return cells

    def sent(self, port: "PortRecorder", frame: Frame, now_ns: float) -> bool:
        """Whether the frame is IP."""
        raise NotImplementedError

    def received(self, frame: Frame, first_ns: float) -> None:
        raise NotImplementedError

    def finish(self, node: int) -> Iterator[Track]:
        for (measure, subject), cells in self._tracks.items():
            if cells.is_used:
                yield Track(measure, node, subject, cells.doublings, cells.finish())


class PortRecorder:
    """With `retries` it sees each frame once, and without its tag."""

    def __init__(self, node: Recorder, port: int, *, retries: bool) -> None:
        self.port = port
        self.queue = node.track(Measure.QUEUE_BYTES, port)
        self._node, self._link = node, node.track(Measure.LINK_BYTES, port)
        self._leaving = Onlooker() if retries else None
        self._arriving = Onlooker() if retries else None

    def sent(self, frame: Frame, now_ns: float, lost: bool) -> None:
        """A fault has `lost` or damaged it."""
        self._link.count(now_ns, frame.size + WIRE_OVERHEAD_BYTES)
        if lost:
            self.note(Measure.FAULT_DROPS, now_ns)
        if self._leaving is not None and not (frame := Frame(self._leaving.news(bytes(frame)))).size:
            return
        if not self._node.sent(self, frame, now_ns) and frame.head[12:16] == PAUSE_TYPE_AND_OPCODE:
            self.note(Measure.PAUSES, now_ns)

    def received(self, frame: Frame, first_ns: float) -> None:
        if self._arriving is None or (frame := Frame(self._arriving.news(bytes(frame)))).size:
            self._node.received(frame, first_ns)

    def note(self, measure: Measure, now_ns: float) -> None:
        self._node.track(measure, self.port).count(now_ns, 1)


class SwitchRecorder(Recorder):
    def __init__(self, cells: int) -> None:
        super().__init__(cells)
        self._inside: dict[bytes, _Stay] = {}
        self._waiting = 0

    def received(self, frame: Frame, first_ns: float) -> None:
        if (identity := frame.identity) is None and (identity := _identify(frame)) is None:
            return
        self._inside[identity] = _Stay(first_ns, frame.traffic_class, self._inside.get(identity))
        self._waiting += 1
        if self._waiting > MOST_INSIDE:
            times = sorted(stay.arrived_ns for last in self._inside.values() for stay in _oldest_first(last))
            self._give_up_before(times[len(times) // 2])

    def sent(self, port: PortRecorder, frame: Frame, now_ns: float) -> bool:
        if (identity := frame.identity) is None and (identity := _identify(frame)) is None:
            return frame.traffic_class >= 0
        if (stay := self._inside.pop(identity, None)) is None:
            return True
        self._waiting -= 1
        if stay.earlier is not None:
            self._inside[identity] = stay.earlier
        if _is_trimmed(frame.traffic_class):
            if not _is_trimmed(stay.traffic_class):
                port.note(Measure.TRIMS, now_ns)
            return True
        if frame.traffic_class != stay.traffic_class:
            port.note(Measure.MARKS, now_ns)
        port.queue.step(stay.arrived_ns, frame.size)
        port.queue.step(now_ns, -frame.size)
        return True

    def finish(self, node: int) -> Iterator[Track]:
        self._give_up_before(inf)
        return super().finish(node)

    def _give_up_before(self, time_ns: float) -> None:
        for identity, last in list(self._inside.items()):
            alike = _oldest_first(last)
            while alike and alike[0].arrived_ns < time_ns:
                self.track(Measure.SWITCH_DROPS).count(alike.pop(0).arrived_ns, 1)
                self._waiting -= 1
            if alike:
                alike[0].earlier = None
            else:
                del self._inside[identity]


def _oldest_first(last: _Stay) -> list[_Stay]:
    alike = [last]
    while earlier := alike[-1].earlier:
        alike.append(earlier)
    return alike[::-1]


class HostRecorder(Recorder):
    def __init__(self, cells: int, scheduler: Scheduler, nic: Nic, *, may_be_damaged: bool) -> None:
        super().__init__(cells)
        self._scheduler, self._may_be_damaged = scheduler, may_be_damaged
        self._levels: dict[tuple[Measure, int], int] = {}
        self._highest_psns: dict[bytes, int] = {}
        """Of the RC writes to each address and QP."""
        self._qps = nic.config.qps
        self._departures: dict[int, tuple[int, int, float]] = {}
        """The context, the low half of the PSN and the time of UET's last writes, whose ACKs echo no time."""
        for owner in nic.owners.values():
            if isinstance(owner, Congestion):
                owner.watch = self._on_window if owner.declared.controls == "window" else self._on_limit
            elif isinstance(owner, Paths):
                owner.watch = self._on_health

    def sent(self, port: PortRecorder, frame: Frame, now_ns: float) -> bool:
        _, udp = _headers(frame.head)
        if not udp:
            return False
        pds = _pds(frame.head, udp)
        if self._note_request(frame.head, pds, now_ns) if pds else self._is_resend(frame.head, udp):
            self.track(Measure.RETRANSMITS).count(now_ns, 1)
        return True

    def received(self, frame: Frame, first_ns: float) -> None:
        if frame.tail is None:
            _, udp = _headers(frame.head)
            if frame.size == udp + _SACK_BYTES and frame.head[udp + 8] == Opcode.SACK:
                self._sample_rtt(first_ns, frame.head, udp + 8)
            elif self._departures and udp and frame.size >= udp + 8 + _UET_ACK_BYTES:
                self._sample_uet_rtt(first_ns, frame.head, _pds(frame.head, udp))

    def _note_request(self, frame: bytes, pds: int, now_ns: float) -> bool:
        """Return whether it is a resend."""
        if frame[pds] >> 3 not in RUD_REQUESTS:
            return False
        if frame[pds + 1] & _UET_RETX:
            return True
        context, psn = word_at(frame, pds + 8), word_at(frame, pds + 6)
        self._departures[(psn + _DEPARTURE_STRIDE * context) % _DEPARTURES] = context, psn, now_ns
        return False

    def _sample_uet_rtt(self, time_ns: float, frame: bytes, pds: int) -> None:
        """Of a first transmission, less the service time."""
        if not pds or frame[pds] >> 3 != PdsType.ACK_CC or frame[pds + 1] & (_UET_RETX | _UET_PROBED):
            return
        context, psn = (
            word_at(frame, pds + 10),
            word_at(frame, pds + 6) + word_at(frame, pds + 2) & STAMP_MASK,
        )
        sent = self._departures.get((psn + _DEPARTURE_STRIDE * context) % _DEPARTURES)
        if sent and sent[:2] == (context, psn):
            age_ns = time_ns - sent[2] - word_at(frame, pds + 24) * TICK_NS
            if age_ns > 0:
                self.track(Measure.RTT_NS, context % self._qps).add(time_ns, age_ns, 1)

    def _is_resend(self, frame: bytes, udp: int) -> bool:
        bth = udp + 8
        if frame[bth] not in RC_WRITE_OPCODES:
            return frame[bth] in WRITE_OPCODES and frame[bth + 8] & _RTX != 0
        peer, psn = (
            frame[udp - 4 : udp] + frame[bth + 5 : bth + 8],
            frame[bth + 9] << 16 | word_at(frame, bth + 10),
        )
        if signed(psn - self._highest_psns.get(peer, psn - 1), PSN_MASK) <= 0:
            return True
        self._highest_psns[peer] = psn
        return False

    def _sample_rtt(self, time_ns: float, frame: bytes, bth: int) -> None:
        answers_probe = frame[bth + 13] & 2
        if answers_probe or (self._may_be_damaged and not getattr(wire.decode(frame), "icrc_ok", False)):
            return
        age_ns = (time_ns - word_at(frame, bth + 40) * TICK_NS) % _STAMP_SPAN_NS
        if age_ns < _STAMP_SPAN_NS / 2:
            qp = (frame[bth + 5] << 16 | word_at(frame, bth + 6)) % self._qps
            self.track(Measure.RTT_NS, qp).add(time_ns, age_ns - TICK_NS / 2, 1)

    def _on_window(self, answer: Answer) -> None:
        self._set(Measure.CWND_BYTES, answer.qp, answer.cwnd)

    def _on_limit(self, answer: Answer) -> None:
        self._set(Measure.LIMIT_MBPS, answer.qp, answer.rate)
        self._set(Measure.LIMITED, answer.qp, bool(answer.rate))

    def _on_health(self, qp: int, old: Health, new: Health) -> None:
        self._step(Measure.EVS_BAD, qp, new.bad - old.bad)
        skipped = [bool(health.penalty) and not health.bad for health in (old, new)]
        self._step(Measure.EVS_SKIPPED, qp, skipped[1] - skipped[0])

    def _set(self, measure: Measure, qp: int, level: int) -> None:
        if change := level - self._levels.get((measure, qp), 0):
            self._step(measure, qp, change)
            self._levels[measure, qp] = level

    def _step(self, measure: Measure, qp: int, change: int) -> None:
        if change:
            self.track(measure, qp).step(self._scheduler.now_ns, change)
