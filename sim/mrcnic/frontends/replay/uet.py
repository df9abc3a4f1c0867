"""A capture's UET packets, sorted into delivery contexts and fed to our target."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from typing import NamedTuple

from mrcnic.addresses import Address
from mrcnic.frontends.lone import DEFAULT_MPR
from mrcnic.frontends.replay.connections import Region, spanning
from mrcnic.frontends.replay.responder import Outcome, Responder
from mrcnic_firmware import Listener, QpOptions, Status, UetOptions
from mrcnic_hw.abi.options import PMTUS
from mrcnic_hw.abi.uet import Control, NextHeader, PdsType, SesOpcode
from mrcnic_model.lib.serial import signed
from mrcnic_model.wire import uet
from mrcnic_model.wire.envelope import PROTOCOL_UDP
from mrcnic_model.wire.uet_headers import ACKS, NACKS, RUD_REQUESTS

PSN_MASK = (1 << 32) - 1
_MOST_SYN_OFFSET = 4095
_RECEIVES = 64
_AT_ONCE_NS = 1
"""Contexts come one after another here, so an earlier one may always give way."""
_FOR_INITIATORS = (Control.CLEAR_REQUEST, Control.CLOSE_REQUEST, Control.CREDIT)


class SeenUet(NamedTuple):
    time_ns: int
    number: int
    frame: bytes
    packet: uet.UetPacket


@dataclass
class Context:
    """The requests from one PDCID, which is its `qp`, until a syn opens it anew."""

    requester: Address
    responder: Address
    qp: int
    first_psn: int | None = None
    """None if no syn of it is in the capture."""
    requests: list[SeenUet] = field(default_factory=list)
    replies: list[uet.UetPacket] = field(default_factory=list)
    transport, title, endpoint_qp = "uet", "UET context", None

    @property
    def writes(self) -> list[uet.UetPacket]:
        return [seen.packet for seen in self.requests if is_write(seen.packet)]

    def settings(self) -> dict[str, int]:
        """Without a syn, the context is taken to begin with the oldest PSN that has not been cleared."""
        writes, first = self.writes, self.first_psn
        if first is None:
            starts = [each.headers.psn + each.headers.clear_psn_offset + 1 for each in writes] or [0]
            first = min(starts, key=lambda psn: signed(psn - starts[0], PSN_MASK)) & PSN_MASK
        pmtu = max(reversed(PMTUS), key=lambda pmtu: sum(_fits(each, pmtu) for each in writes))
        return {"psn": first, "pmtu": pmtu, "mpr": DEFAULT_MPR, "sack_bytes": QpOptions.sack_bytes}

    def regions(self) -> dict[int, Region]:
        headers = (packet.headers for packet in self.writes)
        return spanning((h.match_bits, h.buffer_offset, h.request_length) for h in headers)


def is_write(packet: uet.UetPacket) -> bool:
    h = packet.headers
    is_standard = bool(packet.crc_ok) and packet.has_ses and h.next_hdr == NextHeader.REQUEST
    return is_standard and h.pds_type in RUD_REQUESTS and h.opcode == SesOpcode.WRITE


def _fits(packet: uet.UetPacket, pmtu: int) -> bool:
    h, length = packet.headers, len(packet.payload)
    return not h.message_offset % pmtu and (length <= pmtu if h.eom else length == pmtu)


def contexts_of(packets: Iterable[SeenUet], passed_over: Counter[str]) -> list[Context]:
    """A packet without syn belongs to the last context that its PDCID has opened."""
    contexts: list[Context] = []
    by_pdcid: dict[tuple[bytes, bytes, int], list[Context]] = {}
    for seen in packets:
        h, ip = seen.packet.headers, seen.packet.envelope.ip
        is_control = h.pds_type == PdsType.CONTROL
        if h.pds_type in (*ACKS, *NACKS, PdsType.RUDI_RESPONSE) or (
            is_control and h.ctl_type in _FOR_INITIATORS
        ):
            if own := by_pdcid.get((ip.dst, ip.src, h.dpdcid)):
                own[-1].replies.append(seen.packet)
            else:
                passed_over["a reply to no request that is here"] += 1
            continue
        own = by_pdcid.setdefault((ip.src, ip.dst, h.spdcid), [])
        first = h.psn - h.psn_offset & PSN_MASK if h.syn and seen.packet.crc_ok is not False else None
        if not (context := next((each for each in own[::-1] if first in (None, each.first_psn)), None)):
            context = Context(ip_address(ip.src), ip_address(ip.dst), h.spdcid, first)
            own.append(context)
            contexts.append(context)
        context.requests.append(seen)
    return contexts


class Target:
    """Listens at every address that is written to. Requests get its PDCIDs and keys in place of theirs."""

    def __init__(self, responder: Responder) -> None:
        self._responder, self._hardware = responder, responder.hardware
        self._listeners: dict[tuple[int, int, int], Listener] = {}

    def replay(
        self, context: Context, settings: Mapping[str, int], regions: Mapping[int, Region]
    ) -> list[Outcome]:
        responder, pdcid, outcomes = self._responder, None, []
        keys = {theirs: ours for ours, theirs in enumerate(regions, 1)}
        options = UetOptions(
            native=context.requests[0].packet.envelope.protocol != PROTOCOL_UDP,
            pmtu=settings["pmtu"],
            mpr=settings["mpr"],
            sack_bytes=settings["sack_bytes"],
            linger_ns=_AT_ONCE_NS,
            abandon_ns=_AT_ONCE_NS,
        )
        self._hardware.set_uet(options)
        responder.set("control", enabled=1)
        for seen in context.requests:
            packet, h = seen.packet, seen.packet.headers
            responder.become(packet.envelope.eth_dst, context.responder)
            changes = _readdressing(h, pdcid, settings["psn"])
            if is_write(packet):
                self._listen(h)
                changes["match_bits"] = key = keys.get(h.match_bits, 0)
                if key:
                    responder.offer(key, regions[h.match_bits])
            outcome = responder.feed(seen, _changed(seen, changes), self._delivered)
            acks = (reply.headers for reply in replies_of(outcome) if reply.headers.pds_type in ACKS)
            pdcid = next((reply.spdcid for reply in acks), pdcid)
            outcomes.append(outcome)
        responder.withdraw_regions()
        while self._listeners:
            self._listeners.popitem()[1].destroy()
        return outcomes

    def _listen(self, h: uet.Headers) -> None:
        if (name := (h.job_id, h.pid_on_fep, h.resource_index)) not in self._listeners:
            if not self._hardware.resources.free:
                self._listeners.pop(next(iter(self._listeners))).destroy()
            address = dict(zip(("job", "pid", "index"), name, strict=True), generation=h.ri_generation)
            self._listeners[name] = Listener(self._hardware, None, pd=0, receives=_RECEIVES, **address)

    def _delivered(self) -> int:
        return sum(each.status is Status.OK for own in self._listeners.values() for each in own.poll())


def _readdressing(h: uet.Headers, pdcid: int | None, first_psn: int) -> dict[str, int]:
    """A request has a syn for as long as our target has told no PDCID."""
    offset = h.psn - first_psn & PSN_MASK
    if h.pds_type in RUD_REQUESTS and (h.syn or pdcid is None) and offset <= _MOST_SYN_OFFSET:
        return {"syn": 1, "psn_offset": offset}
    return {} if h.syn or pdcid is None else {"dpdcid": pdcid}


def _changed(seen: SeenUet, fields: Mapping[str, int]) -> bytes:
    if seen.packet.crc_ok is False or not fields:
        return seen.frame
    headers = uet.Headers(**{**vars(seen.packet.headers), **fields})
    return uet.encode(replace(seen.packet, headers=headers)).ljust(len(seen.frame), b"\0")


def replies_of(outcome: Outcome) -> list[uet.UetPacket]:
    return [each for reply in outcome.replies if isinstance(each := uet.decode(reply.frame), uet.UetPacket)]
