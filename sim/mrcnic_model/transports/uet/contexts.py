"""Finds each request's context at the target, and opens and closes those."""

from dataclasses import dataclass

from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.uet import TARGET_IDS, Control, NackCode, PdsType, ReturnCode
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.serial import TIME_MASK, signed
from mrcnic_model.messages import Addressed, Arrival
from mrcnic_model.wire.uet import Headers, UetPacket
from mrcnic_model.wire.uet_headers import ROD_REQUESTS, RUD_REQUESTS

from .headers import WORD_MASK, Answer
from .resources import Resources, Verdict

RECENT_SHIFT = 22
_RECENT_MASK = WORD_MASK >> RECENT_SHIFT
_OPENERS = (Control.NOOP, Control.NEGOTIATION, Control.PROBE)
_WITHOUT_PSN = (Control.CLEAR, Control.PROBE, Control.CREDIT_REQUEST)
_CONTROLS = frozenset((*_OPENERS, Control.CLEAR, Control.ACK_REQUEST, Control.CLOSE))
_UNJUDGED = Verdict(ReturnCode.OK, 0)


@dataclass(slots=True)
class Context:
    """A row that has been used. `recent` is the top of its last PSNs, of which the target keeps 24 bits."""

    row: int
    identifier: int
    source: bytes
    spdcid: int
    first: int
    recent: int
    heard: int = 0
    is_open: bool = True


@dataclass(slots=True)
class Found:
    """A request on its way to the target. Without a `row` it is dropped, with the NACK `refusal` if any."""

    arrival: Arrival[UetPacket]
    control: int | None
    refusal: int = 0
    row: int | None = None
    identifier: int = 0
    recent: int = 0
    first: int | None = None
    """The context's first PSN, if this opens it."""
    verdict: Verdict = _UNJUDGED

    @property
    def asks_for_credit(self) -> bool:
        return (
            self.arrival.packet.headers.pds_type == PdsType.RUD_CC_REQUEST
            or self.control == Control.CREDIT_REQUEST
        )

    def reply(self, headers: Headers) -> Addressed:
        """It goes back the way that the request came."""
        arrival, request = self.arrival, self.arrival.packet.headers
        headers.spdcid, headers.dpdcid = self.identifier, request.spdcid
        answer = Answer(headers, request.psn, arrival.arrived)
        return Addressed(self.row or 0, arrival.port, arrival.entropy, arrival.packet.envelope, answer)


class Contexts(Owner):
    KIND = "uet_contexts"

    def __init__(self, shared: Shared, resources: Resources, requests: Queue, credits: Queue | None) -> None:
        super().__init__(shared)
        self.rows: dict[int, Context] = {}
        self._resources, self._requests, self._size = resources, requests, shared.config.contexts
        self._credits = credits
        self._controls = _CONTROLS if credits is None else _CONTROLS | {Control.CREDIT_REQUEST}
        self._farthest = 0
        """No context has ever been put further than this from its home."""

    def on_request(self, arrival: Arrival[UetPacket], sampled: Sampled) -> None:
        request = arrival.packet.headers
        kind = request.pds_type
        found = Found(arrival, request.ctl_type if kind == PdsType.CONTROL else None)
        self._requests.append(found)
        if kind in ROD_REQUESTS or kind == PdsType.RUDI_REQUEST or request.isrod:
            self._turn_away(found, "rx_unsupported", NackCode.WRONG_MODE)
        elif kind not in RUD_REQUESTS and found.control not in self._controls:
            self._turn_away(found, "rx_unsupported")
        elif context := self._open(found, sampled.time) if request.syn else self._look_up(found):
            self._admit(found, context, sampled.time)

    def _turn_away(self, found: Found, counter: str, refusal: int = 0) -> None:
        self._counters[counter] += 1
        found.refusal = refusal

    def _look_up(self, found: Found) -> Context | None:
        request, source = found.arrival.packet.headers, found.arrival.packet.envelope.ip.src
        context = self.rows.get(request.dpdcid % self._size)
        if not (
            context and context.is_open and (context.identifier, context.source) == (request.dpdcid, source)
        ):
            self._turn_away(found, "rx_bad_context", NackCode.BAD_DPDCID)
        elif context.spdcid != request.spdcid:
            self._turn_away(found, "rx_bad_context", NackCode.HEADER_MISMATCH)
        else:
            return context
        return None

    def _open(self, found: Found, time: int) -> Context | None:
        request = found.arrival.packet.headers
        # A sender whose every packet is trimmed could otherwise be granted nothing.
        if found.arrival.trim_reason and (self._credits is None or not found.asks_for_credit):
            self._turn_away(found, "rx_trimmed", found.arrival.trim_reason)
        elif (
            found.control not in (None, *_OPENERS) or request.psn_offset >= MPR_UNIT * self._registers.uet.mpr
        ):
            self._turn_away(found, "rx_bad_context", NackCode.INVALID_SYN)
        else:
            return self._search(found, request, time)
        return None

    def _search(self, found: Found, request: Headers, time: int) -> Context | None:
        source, settings = found.arrival.packet.envelope.ip.src, self._registers.uet
        first = request.psn - request.psn_offset & WORD_MASK
        home = int.from_bytes(source[-2:]) ^ request.spdcid ^ first & 0xFFFF
        free = silent = None
        for step in range(self._size):
            context = self.rows.get((home + step) % self._size)
            if context and (context.source, context.spdcid, context.first) == (source, request.spdcid, first):
                if context.is_open:
                    return context
                self._turn_away(found, "rx_late_syn")
                return None
            age = time - context.heard & TIME_MASK if context else 0
            if context and context.is_open:
                silent = step if silent is None and age >> settings.abandon_log else silent
            elif free is None and (not context or age >> settings.linger_log):
                free = step
            if free is not None and step >= self._farthest:
                break
        if (taken := silent if free is None else free) is None:
            self._turn_away(found, "rx_no_context", NackCode.NO_CONTEXT)
            return None
        self._counters["contexts_accepted"] += 1
        self._counters["contexts_abandoned"] += free is None
        self._farthest, found.first = max(self._farthest, taken), first
        row = (home + taken) % self._size
        identifier = (
            TARGET_IDS | (self.rows[row].identifier + self._size if row in self.rows else row) % TARGET_IDS
        )
        self.rows[row] = Context(row, identifier, source, request.spdcid, first, request.psn >> RECENT_SHIFT)
        return self.rows[row]

    def _admit(self, found: Found, context: Context, time: int) -> None:
        """A trimmed packet changes no row but one that it opens: no CRC vouches for it."""
        request, is_whole = found.arrival.packet.headers, not found.arrival.trim_reason
        if found.control not in _WITHOUT_PSN:
            step = signed((request.psn >> RECENT_SHIFT) - context.recent, _RECENT_MASK)
            if abs(step) > 1:
                self._turn_away(found, "rx_out_of_window")
                return
            context.recent = context.recent + (is_whole and step > 0) & _RECENT_MASK
        if is_whole or found.first is not None:
            context.heard = time
        found.row, found.identifier, found.recent = context.row, context.identifier, context.recent
        if self._credits is not None and (found.asks_for_credit or found.first is not None):
            self._credits.append(found)
        if found.control == Control.CLOSE:
            context.is_open = False
            self._counters["contexts_released"] += 1
        elif found.control is None and is_whole:
            found.verdict = self._resources.judge(found.arrival, MIN_PMTU << self._registers.uet.pmtu_log)
