"""The series of one node, by the rules of `rtl/cpp/recorder.h`. It is told of things, and changes nothing."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from operator import add

import numpy

from mrcnic.backends.base import WIRE_OVERHEAD_BYTES
from mrcnic.backends.recording import FIRST_INTERVAL_NS, Measure, Track
from mrcnic_hw.abi.classes import PAUSE_TYPE_AND_OPCODE
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.csig import CSIG_ETHERTYPE
from mrcnic_hw.abi.uet import UET_UDP_PORT
from mrcnic_model import wire
from mrcnic_model.congestion.core import Congestion
from mrcnic_model.engine.path_state import Health
from mrcnic_model.engine.paths import Paths
from mrcnic_model.lib.serial import PSN_MASK, signed
from mrcnic_model.messages import Answer
from mrcnic_model.wire.bodies import WRITE_OPCODES
from mrcnic_model.wire.roce import RC_WRITE_OPCODES
from mrcnic_model.wire.uet_headers import RUD_REQUESTS

from .host import TimedHost
from .scheduler import Scheduler
from .wires import Receiver

News = Callable[[bytes], bytes]
"""A frame without the tag of link retry, or nothing if it is not seen for the first time."""
MOST_INSIDE = 1 << 16
_CONTROL, _TRIMMED = 48, wire.envelope.TRIMMED_DSCPS
_RTX, _UET_RETX = 0x20, 0x10
_UDP, _UET_PORT = 17, UET_UDP_PORT.to_bytes(2)
_IPV6_END = 14 + 40
_SACK_BYTES = 60
"""From the UDP header on."""
_STAMP_SPAN_NS = TICK_NS << 16


class _Cells:
    __slots__ = ("_most", "_scale", "doublings", "sums", "used", "weights")

    def __init__(self, most: int) -> None:
        self.doublings, self.sums, self.weights = 0, array("d"), array("d")
        self.used = 0
        self._most, self._scale = most, FIRST_INTERVAL_NS

    def add(self, time_ns: float, amount: float = 1, weight: float = 0) -> None:
        at = int(time_ns / self._scale)
        if at >= self.used:
            if at >= len(self.sums):
                at = self._grow(at)
            self.used = at + 1
        self.sums[at] += amount
        if weight:
            self.weights[at] += weight

    def _grow(self, at: int) -> int:
        while at >= self._most:
            self.sums, self.weights = _joined(self.sums), _joined(self.weights)
            at, self.doublings, self._scale = at // 2, self.doublings + 1, self._scale * 2
        zeros = bytes(8 * max(min(at + at // 4 + 1, self._most) - len(self.sums), 0))
        self.sums.frombytes(zeros)
        self.weights.frombytes(zeros)
        return at


def _joined(cells: array) -> array:
    cells.extend([0] * (len(cells) % 2))
    return array("d", map(add, cells[::2], cells[1::2]))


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


class Recorder:
    """A switch's, until `watch` makes it a host's."""

    def __init__(self, cells: int, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._tracks: list[dict[int, _Cells]] = [defaultdict(partial(_Cells, cells)) for _ in Measure]
        self._links, self._queues = self._tracks[Measure.LINK_BYTES], self._tracks[Measure.QUEUE_BYTES]
        self._inside: dict[bytes, list[tuple[float, int]]] = {}
        """When the frames of each identity came in, and their traffic class then."""
        self._waiting = 0
        self._levels: dict[tuple[Measure, int], int] = {}
        self._highest_psns: dict[bytes, int] = {}
        """Of the RC writes to each address and QP."""
        self._is_host = self._may_be_damaged = False

    def watch(self, host: TimedHost, *, may_be_damaged: bool) -> None:
        self._is_host, self._may_be_damaged = True, may_be_damaged
        host.on_placed = self._on_placed
        for owner in host.nic.owners.values():
            if isinstance(owner, Congestion):
                owner.watch = self._on_window if owner.declared.controls == "window" else self._on_limit
            elif isinstance(owner, Paths):
                owner.watch = self._on_health

    def _on_placed(self, size_bytes: int) -> None:
        self._tracks[Measure.PLACED_BYTES][0].add(self._scheduler.now_ns, size_bytes)

    def sent(self, port: int, news: News, frame: bytes, lost: bool) -> None:
        now_ns = self._scheduler.now_ns
        self._links[port].add(now_ns, len(frame) + WIRE_OVERHEAD_BYTES)
        if lost:
            self._tracks[Measure.FAULT_DROPS][port].add(now_ns)
        if not (frame := news(frame)):
            return
        traffic_class, udp = _headers(frame)
        if not udp:
            if frame[12:16] == PAUSE_TYPE_AND_OPCODE:
                self._tracks[Measure.PAUSES][port].add(now_ns)
        elif self._is_host:
            if self._is_resend(frame, udp):
                self._tracks[Measure.RETRANSMITS][0].add(now_ns)
        elif traffic_class >> 2 != _CONTROL:
            self._depart(port, now_ns, traffic_class, frame[udp - 4 : udp + 20], len(frame))

    def received(self, receiver: Receiver, news: News, frame: bytes, first_ns: float, byte_ns: float) -> None:
        """Passes the frame on to `receiver`."""
        if inner := news(frame):
            self._arrive(inner, first_ns)
        receiver(frame, first_ns, byte_ns)

    def _arrive(self, frame: bytes, first_ns: float) -> None:
        traffic_class, udp = _headers(frame)
        if self._is_host:
            if len(frame) == udp + _SACK_BYTES and frame[udp + 8] == wire.Opcode.SACK:
                self._sample_rtt(first_ns, frame, udp + 8)
        elif udp and traffic_class >> 2 != _CONTROL:
            self._inside.setdefault(frame[udp - 4 : udp + 20], []).append((first_ns, traffic_class))
            self._waiting += 1
            if self._waiting > MOST_INSIDE:
                times = sorted(time_ns for alike in self._inside.values() for time_ns, _ in alike)
                self._give_up_before(times[len(times) // 2])

    def finish(self, node: int) -> Iterator[Track]:
        self._give_up_before(inf)
        for measure, tracks in zip(Measure, self._tracks, strict=True):
            for subject, cells in tracks.items():
                used = numpy.array([cells.sums, cells.weights]).T[: cells.used]
                yield Track(measure, node, subject, cells.doublings, used)

    def _is_resend(self, frame: bytes, udp: int) -> bool:
        bth = udp + 8
        is_native = frame[udp - (11 if udp < _IPV6_END else 34)] != _UDP
        if is_native or frame[udp + 2 : udp + 4] == _UET_PORT:
            pds = bth - 4 * is_native
            return frame[pds] >> 3 in RUD_REQUESTS and bool(frame[pds + 1] & _UET_RETX)
        if frame[bth] not in RC_WRITE_OPCODES:
            return frame[bth] in WRITE_OPCODES and bool(frame[bth + 8] & _RTX)
        peer, psn = frame[udp - 4 : udp] + frame[bth + 5 : bth + 8], int.from_bytes(frame[bth + 9 : bth + 12])
        if signed(psn - self._highest_psns.get(peer, psn - 1), PSN_MASK) <= 0:
            return True
        self._highest_psns[peer] = psn
        return False

    def _depart(self, port: int, now_ns: float, traffic_class: int, identity: bytes, size: int) -> None:
        alike = self._inside.get(identity)
        if not alike:
            return
        arrived_ns, earlier_class = alike.pop()
        self._waiting -= 1
        if not alike:
            del self._inside[identity]
        if traffic_class >> 2 in _TRIMMED:
            if earlier_class >> 2 not in _TRIMMED:
                self._tracks[Measure.TRIMS][port].add(now_ns)
            return
        if traffic_class != earlier_class:
            self._tracks[Measure.MARKS][port].add(now_ns)
        queue = self._queues[port]
        queue.add(arrived_ns, size, size * arrived_ns)
        queue.add(now_ns, -size, -size * now_ns)

    def _give_up_before(self, time_ns: float) -> None:
        for identity, alike in list(self._inside.items()):
            while alike and alike[0][0] < time_ns:
                self._tracks[Measure.SWITCH_DROPS][0].add(alike.pop(0)[0])
                self._waiting -= 1
            if not alike:
                del self._inside[identity]

    def _sample_rtt(self, time_ns: float, frame: bytes, bth: int) -> None:
        answers_probe = frame[bth + 13] & 2
        if answers_probe or (self._may_be_damaged and not getattr(wire.decode(frame), "icrc_ok", False)):
            return
        age_ns = (time_ns - int.from_bytes(frame[bth + 40 : bth + 42]) * TICK_NS) % _STAMP_SPAN_NS
        if age_ns < _STAMP_SPAN_NS / 2:
            qp = int.from_bytes(frame[bth + 5 : bth + 8])
            self._tracks[Measure.RTT_NS][qp].add(time_ns, age_ns - TICK_NS / 2, 1)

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
            now_ns = self._scheduler.now_ns
            self._tracks[measure][qp].add(now_ns, change, change * now_ns)
