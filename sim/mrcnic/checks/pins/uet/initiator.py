"""An initiator: its contexts open and close in band, and an error fails one message."""

from collections import deque
from dataclasses import dataclass, field

from mrcnic_model.wire.uet import Headers, UetPacket

from ..deadlines import Timeline
from ..events import Completion, FrameIn, FrameOut, ReadyToSend
from ..frames import nearest
from ..memory import Memory
from ..requester import Mark, Sent, Work
from ..violation import Breach, Rule
from ..window import MPR_UNIT, WindowRequester
from .packets import (
    ACK,
    ACK_CC,
    ACK_REQUEST,
    CLEAR,
    CLOSE,
    CLOSE_REQUEST,
    CONTROL,
    NACK,
    PROBE,
    PSN_MASK,
    STANDARD_REQUEST,
    WRITE,
    is_refusal,
)

_KEPT_CONTEXTS = 8
_LEAST_JUMP = 1 << 16
_UNLIMITED_MPR = 1 << 15


@dataclass
class _Context:
    """The monitor counts a QP's packets on from one context to the next. `start` is that count at `first`."""

    id: int
    first: int
    start: int
    told: set[int] = field(default_factory=set)
    """The target's ids that replies have named."""
    close_requests: set[tuple[int, int]] = field(default_factory=set)
    """The target's id and the PSN of each."""
    end: int | None = None
    """The count of its close."""

    def count(self, psn: int, near: int) -> int:
        return nearest(psn - self.first + self.start, near, PSN_MASK)


class Initiator(WindowRequester):
    def __init__(self, qp: ReadyToSend, memory: Memory, timeline: Timeline) -> None:
        super().__init__(qp, memory, timeline)
        self._contexts: deque[_Context] = deque(maxlen=_KEPT_CONTEXTS)
        """The newest first."""
        self._cack = Mark(qp.psn - 1)
        self._refusals: dict[int, FrameIn] = {}
        self._taken: set[int] = set()
        """Of those, the ones that the NIC has cleared, and so has surely seen."""
        self._given_up: tuple[int, FrameOut] | None = None
        """The first PSN that was unanswered at a close. Only a QP that has failed closes so."""

    def send(self, event: FrameOut, packet: UetPacket) -> None:
        h = packet.headers
        if h.pds_type == ACK:
            asked = h.dpdcid, h.cack_psn + h.ack_psn_offset & PSN_MASK
            if not any(each.id == h.spdcid and asked in each.close_requests for each in self._contexts):
                raise Breach(Rule.CLAIM, "no such close request has arrived", event)
            return
        context = self._context_of(event, h)
        psn = context.count(h.psn, self.highest_psn)
        if h.pds_type != CONTROL:
            if context.end is not None and psn >= context.end:
                raise Breach(Rule.CONTEXT, "it has closed this context", event)
            clear = psn + h.clear_psn_offset
            self._judge_clear(event, clear)
            sent = Sent(event, _header_of(packet), bytes(packet.payload), bool(h.retx))
            self._send_data(sent, psn, not (h.som or h.eom))
            self._clear(clear)
        elif h.syn and h.ctl_type != PROBE:
            raise Breach(Rule.CONTEXT, "only data and probes may open a context", event)
        elif h.ctl_type == CLEAR:
            self._judge_clear(event, clear := context.count(h.ctl_payload, self.highest_psn))
            self._clear(clear)
        elif h.ctl_type == CLOSE and context.end is None:
            self._close(event, psn)
            context.end = psn
        elif h.ctl_type == ACK_REQUEST:
            self._retry()
            self.deadlines.move(event)
        if context not in self._contexts:
            if self._contexts:
                self._contexts[0].end = context.start
            self._contexts.appendleft(context)

    def hear(self, event: FrameIn, packet: UetPacket) -> None:
        h, news = packet.headers, None
        contexts = [each for each in self._contexts if each.id == h.dpdcid]
        if h.pds_type == CONTROL and h.ctl_type == CLOSE_REQUEST:
            for context in contexts:
                context.close_requests.add((h.spdcid, h.psn))
        if not contexts or h.pds_type == CONTROL:
            return
        for context in contexts:
            context.told.add(h.spdcid)
        if h.pds_type == NACK:
            self._retry()
        else:
            cack = contexts[0].count(h.cack_psn, self.highest_psn)
            if contexts[0].end is not None and cack >= contexts[0].end:
                return
            self._cack.offer(cack)
            self._allow(cack, (MPR_UNIT * h.mpr or _UNLIMITED_MPR) * (h.pds_type == ACK_CC))
            if is_refusal(packet):
                self._refusals[cause := cack + h.ack_psn_offset] = event
                if cause == cack + 1:
                    self._allow(cause, 0)
            self._holes = h.ooo_count > 0 or h.ack_psn_offset > 0
            if h.m or h.rcv_cwnd_pend:
                self._trouble()
            news = (cack, h.rcvd_bytes) if h.p else None
        self._heard(event, h.pds_type, news)

    def complete(self, event: Completion) -> None:
        """One that the target has refused fails alone, and may not succeed."""
        retired = self._works[: max(event.number - self._completed + 1, 0)]
        for work in retired if event.ok else retired[:-1]:
            if self._given_up and work.last_psn >= self._given_up[0]:
                what = f"it closed its context before request {work.number} was acknowledged"
                raise Breach(Rule.CONTEXT, what, self._given_up[1], event)
            if taken := [psn for psn in self._taken if work.first_psn <= psn <= work.last_psn]:
                what = f"the target refused request {work.number}"
                raise Breach(Rule.PLACEMENT, what, self._refusals[taken[0]], event)
        failure = self._failure
        super().complete(event)
        if retired:
            last = retired[-1]
            if any(last.first_psn <= psn <= last.last_psn for psn in self._refusals):
                self._failure = failure
            self._refusals = {psn: each for psn, each in self._refusals.items() if psn > last.last_psn}
            self._taken.intersection_update(self._refusals)

    def _context_of(self, event: FrameOut, h: Headers) -> _Context:
        """A new one is not yet among `_contexts`."""
        known = [each for each in self._contexts if each.id == h.spdcid]
        if not h.syn:
            if not (context := next((each for each in known if h.dpdcid in each.told), None)):
                raise Breach(Rule.CONTEXT, "it lacks syn, and no reply has named these two PDCIDs", event)
            return context
        first = h.psn - h.psn_offset & PSN_MASK
        if context := next((each for each in known if each.first == first), None):
            return context
        if not h.spdcid:
            raise Breach(Rule.CONTEXT, "a PDCID may not be 0", event)
        if not self._contexts:
            if first != self.qp.psn:
                raise Breach(Rule.CONTEXT, f"the first PSN is {self.qp.psn}, not {first}", event)
            return _Context(h.spdcid, first, first)
        if known and abs(nearest(first - known[0].first, 0, PSN_MASK)) < _LEAST_JUMP:
            raise Breach(Rule.CONTEXT, "its first PSN is within 2^16 of that PDCID's last", event)
        if self._given_up:
            raise Breach(Rule.CONTEXT, "it has given up its last context", self._given_up[1], event)
        # The close may have been discarded, or may yet leave on another port.
        start = self._contexts[0].end or self.highest_psn + 1
        self._judge_close(event, start)
        return _Context(h.spdcid, first, start)

    def _judge_clear(self, event: FrameOut, clear: int) -> None:
        if clear > max(self._acked_psn.upto(self._last_psn), self._cack.upto(self._last_psn)):
            what = "its CLEAR_PSN covers a packet that has had no response"
            raise Breach(Rule.CLAIM, what, self._last_reply, event)

    def _clear(self, clear: int) -> None:
        if clear in self._refusals and clear > self._cack.upto(self._last_psn):
            self._taken.add(clear)

    def _close(self, event: FrameOut, psn: int) -> None:
        """The completions that show a failure may come after its close."""
        try:
            self._judge_close(event, psn)
        except Breach:
            if psn <= self.highest_psn:
                raise
            self._given_up = min(self._acked_psn.upto(self._last_psn) + 1, psn), event

    def _judge_close(self, event: FrameOut, psn: int) -> None:
        if not self.highest_psn < psn <= self._acked_psn.upto(self._last_psn) + 1:
            raise Breach(Rule.CONTEXT, "it leaves a context whose packets are not all acknowledged", event)
        if any(work.first_psn < psn <= work.last_psn for work in self._works):
            raise Breach(Rule.CONTEXT, "it leaves a context in the middle of a message", event)

    def _is_acked(self, work: Work) -> bool:
        return work.last_psn <= self._acked_psn.upto(self._last_psn)

    def _header_for(self, work: Work, psn: int) -> tuple[object, ...]:
        request, is_first, length = work.request, psn == work.first_psn, self._length_of(work, psn)
        extent = request.immediate if is_first else (length, (psn - work.first_psn) * self.qp.pmtu)
        kind = STANDARD_REQUEST, WRITE, is_first, psn == work.last_psn
        target = self.qp.job, *request.resource, request.remote_key, request.remote_address
        return kind, target, self.qp.initiator, request.length, extent, length


def _header_of(packet: UetPacket) -> tuple[object, ...]:
    h = packet.headers
    extent = (h.header_data if h.hd else None) if h.som else (h.payload_length, h.message_offset)
    kind = h.next_hdr, h.opcode, h.som, h.eom
    target = h.job_id, h.pid_on_fep, h.resource_index, h.ri_generation, h.match_bits, h.buffer_offset
    return kind, target, h.initiator, h.request_length, extent, len(packet.payload)
