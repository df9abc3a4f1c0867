"""Follows one NIC's events, and hands each to the rules of the QP that it concerns."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import Any

from mrcnic_model import wire
from mrcnic_model.wire.retry import Onlooker
from mrcnic_model.wire.uet import UetPacket

from . import events
from .deadlines import Timeline
from .frames import Arrival, read
from .memory import Memory
from .mrc import MRC
from .qps import Life, Qps
from .rc import RC
from .transport import Transport
from .uet import packets as uet
from .uet.target import Target
from .uet.transport import UET, number_of
from .violation import Breach, Rule, Violation

TRANSPORTS = {"mrc": MRC, "rc": RC, "uet": UET}
_KEPT_INPUTS = 64
_NO_QP = -1


class Monitor:
    """Call `see` with each event. It raises `Violation` at the first that breaks a rule.

    It keeps only what is in flight, the last inputs, and a few bytes for each packet that was cut off by a
    reset or forged.
    """

    def __init__(self, nic: events.Nic, transports: Mapping[str, Transport] = TRANSPORTS) -> None:
        self._nic, self._transports = nic, transports
        self._memory, self._timeline = Memory(nic), Timeline(nic)
        self._settings = events.Settings(0)
        self._qps, self._target = Qps(), Target(self._memory, self._timeline)
        self._incoming, self._outgoing = ([Onlooker() for _ in range(nic.ports)] for _ in range(2))
        self._early: deque[Arrival] = deque(maxlen=2 * nic.ports * nic.buffer_packets)
        """Packets for no QP. They may still be inside the NIC when it gets one."""
        self._recent: deque[tuple[int, Any]] = deque(maxlen=_KEPT_INPUTS)
        self._cycle = self._review_cycle = 0
        self._received_at = 0.0
        self._handlers: dict[type, Callable[[Any], object]] = {
            events.FrameIn: self._frame_in,
            events.FrameOut: self._frame_out,
            events.MemoryRead: self._memory.read,
            events.MemoryWrite: self._memory.write,
            events.Clock: self._clock,
            events.Settings: self._set,
            events.RegionAdded: self._memory.add_region,
            events.RegionRemoved: lambda event: self._memory.regions.pop(event.key, None),
            events.ReadyToReceive: self._open,
            events.QpReset: self._reset,
            events.Listening: self._target.listen,
            events.Delivery: partial(self._judge_target, self._target.deliver),
            events.Completion: self._complete,
        }

    def see(self, event: Any) -> None:
        self._cycle = event.cycle
        try:
            self._handlers.get(type(event), self._tell_qp)(event)
        except Breach as breach:
            raise self._violation(breach, None) from None

    def finish(self) -> None:
        """The NIC has come to rest: nothing moves, and no timer runs."""
        for life in self._qps.lives.values():
            try:
                if life.responder:
                    life.responder.review(inf)
                if (requester := life.awaited) and self._settings.enabled:
                    raise Breach(Rule.PROGRESS, "the NIC has come to rest", requester.deadlines.last_event)
            except Breach as breach:
                raise self._violation(breach, life) from None

    def _violation(self, breach: Breach, life: Life | None, *transports: Transport) -> Violation:
        in_use = (each for each in self._transports.values() if each is not UET or self._settings.uet)
        transports = (life.transport,) if life else transports or tuple(in_use)
        clause = "; ".join(transport.clauses[breach.rule] for transport in transports)
        qp = life.qp.qp if life else None
        return Violation(self._nic.name, self._cycle, qp, breach.rule, clause, str(breach)).explained(
            breach, self._recent
        )

    def _set(self, event: events.Settings) -> None:
        if not self._settings.enabled:
            self._timeline.excuse(event.cycle)
        self._settings = event
        self._target.settings = event.uet or self._target.settings

    def _reset(self, event: events.QpReset) -> None:
        self._qps.close(event.qp)
        self._target.stop(event.qp)

    def _open(self, event: events.ReadyToReceive) -> None:
        transport = self._transports[event.transport]
        responder = transport.responder(event, self._memory, self._timeline) if transport.responder else None
        life = Life(event, transport, responder)
        self._qps.open(life)
        for arrival in self._early:
            if arrival.packet.bth.dest_qp == event.number:
                self._take(life, arrival)

    def _tell_qp(self, event: Any) -> None:
        if not (life := self._qps.lives.get(event.qp)):
            return
        self._recent.append((event.qp, event))
        match event:
            case events.WorkRequest() if life.requester:
                life.requester.fetch(event)
            case events.SendsPosted() if life.requester:
                life.requester.post(event)
            case events.ReceivesPosted() if life.responder:
                life.responder.receives = event.total
            case events.ReadyToSend():
                life.requester = life.transport.requester(event, self._memory, self._timeline)
            case events.MprChanged() if life.responder:
                life.responder.least_mpr = min(life.responder.least_mpr, event.mpr)
            case events.CompletionsLost():
                life.timed = False

    def _frame_in(self, event: events.FrameIn) -> None:
        if self._nic.retries_links:
            event = event._replace(frame=self._incoming[event.port].news(event.frame))
        place = self._memory.backlog.enter(event.port, len(event.frame))
        self._received_at = self._timeline.free(event.cycle)
        if isinstance(event.frame, wire.BadFrame):
            return
        if self._settings.uet and (of_uet := uet.read(event.frame, self._settings)):
            self._take_uet(Arrival(event, of_uet, place))
        elif not (packet := read(event.frame, self._settings)):
            if pause := wire.Pause.unpack(event.frame):
                self._timeline.excuse(event.cycle, max(pause.quanta) * self._settings.quantum_ns)
        elif life := self._qps.by_number.get(packet.bth.dest_qp):
            self._take(life, Arrival(event, packet, place))
        elif not isinstance(packet.body, wire.EndpointRequest):
            self._early.append(Arrival(event, packet, place))
        elif packet.body.endpoint_op == wire.EndpointOp.PORT_STATUS:
            self._timeline.excuse(event.cycle)

    def _take(self, life: Life, arrival: Arrival) -> None:
        """A QP listens only to its peer (MRC 6.3.1)."""
        packet = arrival.packet
        self._recent.append((life.qp.qp, arrival.event))
        if packet.envelope.ip.src != life.qp.peer_address:
            return
        if packet.bth.opcode in life.transport.requests and life.responder:
            life.responder.take(arrival)
        elif packet.bth.opcode in life.transport.replies and life.requester:
            life.requester.hear(arrival.event, packet)

    def _take_uet(self, arrival: Arrival) -> None:
        packet = arrival.packet
        if not uet.is_reply(packet.headers):
            self._recent.append((_NO_QP, arrival.event))
            self._target.take(arrival)
        elif life := self._qps.by_number.get(number_of(packet.headers.dpdcid, self._nic.pdcid_qps)):
            self._recent.append((life.qp.qp, arrival.event))
            if life.requester and packet.envelope.ip.src == life.qp.peer_address and not packet.trimmed:
                life.requester.hear(arrival.event, packet)

    def _uet_out(self, event: events.FrameOut, packet: UetPacket) -> None:
        if uet.is_from_target(headers := packet.headers):
            return self._judge_target(self._target.answer, event, packet)
        self._timeline.writes_sent[event.port] += headers.pds_type in uet.REQUESTS
        peer = packet.envelope.ip.dst, number_of(headers.spdcid, self._nic.pdcid_qps)
        if not (lives := [life for life in self._qps.sending_to(peer) if life.requester]):
            raise self._violation(Breach(Rule.SEGMENT, "no QP is bound to that address", event), None, UET)
        self._judge(_judge_uet_request, lives, event, packet)

    def _judge_target(self, judge: Callable[..., None], *arguments: Any) -> None:
        try:
            judge(*arguments)
        except Breach as breach:
            raise self._violation(breach, None, UET) from None

    def _frame_out(self, event: events.FrameOut) -> None:
        if self._nic.retries_links:
            event = event._replace(frame=self._outgoing[event.port].news(event.frame))
        if self._settings.hold_ns:
            self._timeline.excuse(event.cycle, self._settings.hold_ns)
        if self._settings.uet and (of_uet := uet.read(event.frame, self._settings)):
            return self._uet_out(event, of_uet)
        if not (packet := read(event.frame, self._settings)):
            return
        if isinstance(packet.body, (wire.Write, wire.RcWrite)):
            self._timeline.writes_sent[event.port] += 1
        lives = self._qps.sending_to((packet.envelope.ip.dst, packet.bth.dest_qp))
        self._judge(_judge_packet, lives, event, packet)

    def _complete(self, event: events.Completion) -> None:
        self._memory.writes += 1
        self._judge(_judge_completion, self._qps.known_as(event.qp), event, None)

    def _judge(
        self, judge: Callable[[Life, Any, Any], None], lives: list[Life], event: Any, packet: Any
    ) -> None:
        """An output is sound if it is so for any of these."""
        violation = None
        for life in lives:
            try:
                judge(life, event, packet)
                return
            except Breach as breach:
                violation = violation or self._violation(breach, life)
        if violation:
            raise violation

    def _clock(self, event: events.Clock) -> None:
        nic, timeline = self._nic, self._timeline
        timeline.busy_cycles = event.busy_cycles
        if event.disturbed or not self._settings.enabled:
            timeline.excuse(event.cycle)
        elif timeline.free(event.cycle) > max(self._received_at, timeline.excused_until) + nic.latency_cycles:
            self._memory.backlog.empty()
        if event.cycle >= self._review_cycle:
            self._review_cycle = event.cycle + nic.latency_cycles
            self._review()

    def _review(self) -> None:
        nic = self._nic
        requesters = [life.requester for life in self._qps.lives.values() if life.requester]
        slack_cycles = nic.latency_cycles + nic.packet_cycles * sum(each.outstanding for each in requesters)
        round_writes = 4 * (len(requesters) + nic.ports * nic.buffer_packets)
        for life in self._qps.lives.values():
            try:
                if life.responder:
                    life.responder.review(self._cycle)
                if requester := life.awaited:
                    requester.review(self._cycle, slack_cycles, round_writes)
            except Breach as breach:
                raise self._violation(breach, life) from None


def _judge_packet(life: Life, event: events.FrameOut, packet: wire.Packet) -> None:
    if life.responder and packet.bth.opcode in life.transport.replies:
        life.responder.answer(event, packet)
    elif life.requester and packet.bth.opcode in life.transport.requests:
        life.requester.send(event, packet)
    else:
        raise Breach(Rule.SEGMENT, "the QP has no such packet to send", event)


def _judge_uet_request(life: Life, event: events.FrameOut, packet: UetPacket) -> None:
    assert life.requester
    life.requester.send(event, packet)


def _judge_completion(life: Life, event: events.Completion, _: None) -> None:
    if not (side := life.responder if event.receive else life.requester):
        raise Breach(Rule.ORDER, "the QP is not ready to send", event)
    side.complete(event)
