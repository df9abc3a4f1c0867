"""A target: the addresses that it listens at, the contexts that peers open, and their header data."""

from bisect import bisect_left
from collections import defaultdict, deque
from typing import NamedTuple

from mrcnic_model.wire.uet import Headers, UetPacket

from ..deadlines import Timeline
from ..events import Delivery, FrameIn, FrameOut, Listening, UetSettings
from ..frames import Arrival
from ..memory import Memory, Payload
from ..violation import Breach, Rule
from .context import Context, Slot
from .packets import (
    CLEAR,
    CLOSE,
    CONTROL,
    CREDITED_REQUEST,
    NACK,
    NEGOTIATION,
    NO_OP,
    PROBE,
    PSN_MASK,
    REQUESTS,
    STANDARD_REQUEST,
    WRITE,
)

_NO_CONTEXT = 0x04
_NOBODY = -1
"""The protection domain of an address at which nothing listens."""
_TICKS_NS = 256
"""What a NIC's clock may be out by."""

_Address = tuple[int, int, int, int]


class _Message(NamedTuple):
    """One with header data, that has not been delivered."""

    address: _Address
    context: Context
    psns: range
    first: FrameIn


class Target:
    def __init__(self, memory: Memory, timeline: Timeline) -> None:
        self.settings = UetSettings()
        self._memory, self._nic = memory, timeline.nic
        self._listening: dict[int, Listening] = {}
        self._addresses: dict[int, _Address] = {}
        """By QP, even once it has stopped, for its last completions may still come."""
        self._delivered: dict[int, int] = {}
        self._contexts: dict[tuple[bytes, int], list[Context]] = defaultdict(list)
        """By the initiator's address and PDCID, the newest first."""
        self._messages: dict[tuple[int, int, int], list[_Message]] = defaultdict(list)
        """By initiator, header data and length."""
        held_packets = 2 * self._nic.ports * self._nic.buffer_packets
        self._unheard: deque[tuple[_Address, Payload]] = deque(maxlen=held_packets)
        self._asked_cycles: deque[int] = deque(maxlen=held_packets)
        """When the last syns arrived."""
        self._opened = 0
        self._released_cycles: list[int] = []

    def listen(self, event: Listening) -> None:
        """A packet that is already inside the NIC may find it."""
        self._listening[event.qp], self._delivered[event.qp] = event, 0
        self._addresses[event.qp] = event.address
        for address, payload in self._unheard:
            if address == event.address and payload.tallies is None:
                payload.pd = event.pd
                self._memory.expect(payload)

    def stop(self, qp: int) -> None:
        self._listening.pop(qp, None)

    def take(self, arrival: Arrival) -> None:
        packet: UetPacket = arrival.packet
        h, cycle = packet.headers, arrival.event.cycle
        is_control = h.pds_type == CONTROL
        is_request = not is_control or h.ctl_type in (NO_OP, NEGOTIATION)
        key, first = (packet.envelope.ip.src, h.spdcid), h.psn - h.psn_offset & PSN_MASK
        if packet.trimmed and h.syn and h.pds_type == CREDITED_REQUEST:  # Its credit needs a context.
            self._open(self._contexts[key], first, cycle)
        if packet.trimmed or not (is_control or h.pds_type in REQUESTS):
            return
        if not h.syn:
            contexts = [each for each in self._contexts.get(key, ()) if h.dpdcid in (each.ids or [h.dpdcid])]
        elif is_request or h.ctl_type == PROBE:
            contexts = self._open(self._contexts[key], first, cycle)
        else:
            return
        for context in contexts:
            psn = context.psn_of(h.psn)
            if not is_control:
                context.clear(h.psn + h.clear_psn_offset)
            elif h.ctl_type == CLEAR:
                context.clear(h.ctl_payload)
            elif h.ctl_type == CLOSE:
                context.closes.add(psn)
                context.closed_cycle = min(context.closed_cycle, cycle)
            if is_request and context.done_psn < psn <= context.arrived_psn + 2 * self.settings.mpr:
                self._arrive(context, psn, arrival)

    def answer(self, event: FrameOut, packet: UetPacket) -> None:
        h = packet.headers
        if h.pds_type == NACK and h.nack_code == _NO_CONTEXT:
            self._require_no_context(event)
        if h.pds_type in (NACK, CONTROL):
            return
        contexts = self._contexts.get((packet.envelope.ip.dst, h.dpdcid), [])
        breaches = []
        for context in contexts:
            was_released = context.released
            try:
                context.answer(event, packet, contexts)
            except Breach as breach:
                breaches.append(breach)
            else:
                context.ids.add(h.spdcid)
                self._released_cycles += [event.cycle] * (context.released and not was_released)
        if len(breaches) == len(contexts):
            raise next(iter(breaches), Breach(Rule.CONTEXT, "no syn has opened this context", event))

    def deliver(self, event: Delivery) -> None:
        if event.number != (expected := self._delivered.get(event.qp)):
            raise Breach(Rule.ORDER, f"receive {expected} is next", event)
        key, address = (event.initiator, event.header_data, event.length), self._addresses[event.qp]
        if not (alike := [each for each in self._messages.get(key, ()) if each.address == address]):
            raise Breach(Rule.ORDER, "no write with this header data is still to be delivered there", event)
        whole = (each for each in alike if not event.ok or all(map(each.context.is_in_memory, each.psns)))
        if not (message := next(whole, None)):
            raise Breach(Rule.PLACEMENT, "its message is not all in memory", alike[0].first, event)
        self._delivered[event.qp] += 1
        self._messages[key].remove(message)
        if not self._messages[key]:
            del self._messages[key]

    def _open(self, contexts: list[Context], first: int, cycle: int) -> list[Context]:
        """A repeated syn opens nothing while its context is in use or lingers."""
        self._asked_cycles.append(cycle)
        same = [each for each in contexts if each.first == first]
        if not same or self._may_be_gone(same[0], cycle):
            same.insert(0, Context(first, cycle, self._memory))
            contexts.insert(0, same[0])
            self._opened += 1
        return same

    def _may_be_gone(self, context: Context, cycle: int) -> bool:
        def has_passed(since: float, time_ns: float) -> bool:
            return (cycle + self._nic.latency_cycles - since) * self._nic.cycle_ns + _TICKS_NS >= time_ns

        is_abandoned = has_passed(context.opened_cycle, self.settings.abandon_ns)
        return is_abandoned or has_passed(context.closed_cycle, self.settings.linger_ns)

    def _arrive(self, context: Context, psn: int, arrival: Arrival) -> None:
        packet: UetPacket = arrival.packet
        h = packet.headers
        is_standard = h.pds_type != CONTROL and packet.has_ses and h.next_hdr == STANDARD_REQUEST
        is_write = is_standard and h.opcode == WRITE
        offset = 0 if h.som else h.message_offset
        last_psn = psn + max(h.request_length - offset - 1, 0) // self.settings.pmtu * is_write
        awaited = not is_write or bool(h.dc)
        slot = context.arrive(psn, Slot(arrival.event, last_psn, awaited=awaited))
        content = _content(h), packet.payload
        if content in slot.payloads:
            slot.payloads[content].came_by(arrival.event.port)
            return
        slot.last_psn, slot.awaited = max(slot.last_psn, last_psn), slot.awaited and awaited
        address = h.job_id, h.pid_on_fep, h.resource_index, h.ri_generation
        pd = next((each.pd for each in self._listening.values() if each.address == address), _NOBODY)
        payload = Payload(arrival, pd, h.match_bits, h.buffer_offset + offset, bytes(packet.payload))
        slot.payloads[content] = payload
        if h.pds_type == CONTROL or (is_standard and h.opcode == NO_OP):
            payload.tallies = []
        elif is_write:
            if pd != _NOBODY or packet.payload:
                self._memory.expect(payload)
            if pd == _NOBODY:
                self._unheard.append((address, payload))
            if h.som and h.hd:
                message = _Message(address, context, range(psn, last_psn + 1), arrival.event)
                self._messages[h.initiator, h.header_data, h.request_length].append(message)

    def _require_no_context(self, event: FrameOut) -> None:
        nic = self._nic
        lingering = (self.settings.linger_ns + _TICKS_NS) / nic.cycle_ns
        asked_cycle = self._asked_cycles[0] if self._asked_cycles else event.cycle
        used = self._opened - 1 - bisect_left(self._released_cycles, asked_cycle - lingering)
        if used < nic.contexts:
            raise Breach(
                Rule.ROOM, f"at most {max(used, 0)} of its {nic.contexts} contexts were in use", event
            )


def _content(h: Headers) -> tuple[object, ...]:
    """What a request asks for, apart from its payload. Its copies differ in the rest."""
    address = h.job_id, h.pid_on_fep, h.resource_index, h.ri_generation, h.match_bits, h.buffer_offset
    message = h.initiator, h.hd, h.header_data, h.request_length
    return h.pds_type == CONTROL, h.next_hdr, h.opcode, h.som, h.message_offset, address, message
