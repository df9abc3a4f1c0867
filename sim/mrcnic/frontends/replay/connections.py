"""A capture's packets sorted into connections, and what each says of its responder's set-up."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from mrcnic.addresses import Address
from mrcnic.capture.pcap import read_capture
from mrcnic.frontends.replay import rc
from mrcnic_hw.abi.config import MAX_PMTU, MIN_PMTU
from mrcnic_model.lib.serial import PSN_MASK, signed
from mrcnic_model.wire import (
    ENDPOINT_QP,
    Nack,
    Opcode,
    Packet,
    Probe,
    RcWrite,
    Reject,
    Reth,
    Sack,
    Trimmed,
    Write,
    decode,
)
from mrcnic_model.wire.bodies import IMMEDIATE_OPCODES, WRITE_OPCODES
from mrcnic_model.wire.envelope import ROCE_UDP_PORT
from mrcnic_model.wire.roce import RC_OPCODES, RC_REPLY_OPCODES

PMTUS = [MIN_PMTU << log for log in range((MAX_PMTU // MIN_PMTU).bit_length())]
MAX_REGION_BYTES = 1 << 62
_MRC_OPCODES = range(0xC0, 0xE0)
_REPLY_OPCODES = (Opcode.ACK, Opcode.SACK, Opcode.NACK, Opcode.ENDPOINT_RESPONSE, *RC_REPLY_OPCODES)
_HALF_MASK = 0xFFFF
_FULL_MEMBER = 0x8000


class Seen(NamedTuple):
    time_ns: int
    number: int
    """In its file, counted from 1 as Wireshark does."""
    frame: bytes
    packet: Packet


class Region(NamedTuple):
    address: int
    bytes: int


@dataclass
class Connection:
    """The requests from one address to one QP. Those to QP 2 are endpoint requests."""

    requester: Address
    responder: Address
    qp: int
    requests: list[Seen] = field(default_factory=list)
    replies: list[Packet] = field(default_factory=list)
    """The captured responder's."""
    peer_qp: int | None = None
    transport: str = "mrc"

    @property
    def is_endpoint(self) -> bool:
        return self.qp == ENDPOINT_QP and self.transport == "mrc"

    @property
    def sound(self) -> list[Packet]:
        """The requests whose fields can be believed."""
        return [seen.packet for seen in self.requests if seen.packet.icrc_ok is not False]

    def settings(self) -> dict[str, int]:
        """The lowest PSN is taken for the first, and its message for the first message."""
        is_rc = self.transport == "rc"
        writes = [packet for packet in self.sound if is_rc or packet.bth.opcode in WRITE_OPCODES]
        origin = writes[0].bth.psn if writes else 0
        writes.sort(key=lambda packet: signed(packet.bth.psn - origin, PSN_MASK))
        pkey = next((packet.bth.pkey for packet in writes + self.sound), _HALF_MASK)
        common = {"peer_qp": self.qp if self.peer_qp is None else self.peer_qp, "pkey": pkey | _FULL_MEMBER}
        if is_rc:
            return common | rc.settings(writes, self.replies, PMTUS)
        numbered = [(packet.bth.opcode, meth) for packet in writes if (meth := _meth(packet))]
        probes = [packet for packet in self.sound if isinstance(packet.body, Probe)]
        return common | {
            "psn": writes[0].bth.psn if writes else 0,
            "msn": numbered[0][1][1] if numbered else 1,
            "rqmsn": next((meth[0] for opcode, meth in numbered if opcode in IMMEDIATE_OPCODES), 1),
            "pmtu": _likeliest_pmtu(writes),
            "control_pkey": next((probe.bth.pkey for probe in probes if probe.bth.pkey != pkey), 0),
            "dynamic_mpr": int(any(isinstance(each.body, Sack) and each.body.mpr for each in self.replies)),
        }

    def regions(self) -> dict[int, Region]:
        """For each key, from the first to the last byte that is written with it."""
        spans: dict[int, tuple[int, int]] = {}
        for target in filter(None, map(target_of, self.sound)):
            start, stop = spans.get(target.r_key, (target.va, target.va))
            spans[target.r_key] = min(start, target.va), max(stop, target.va + target.dma_len)
        return {
            key: Region(start, min(min(stop, 1 << 64) - start, MAX_REGION_BYTES))
            for key, (start, stop) in spans.items()
        }


def target_of(packet: Packet) -> Reth | None:
    """The bytes that a packet names, if any: in MRC its own, and in RC those of the message that it opens."""
    body = packet.body
    if isinstance(body, Write):
        return Reth(body.va, body.r_key, len(body.payload)) if body.payload else None
    return body.reth if isinstance(body, RcWrite) and body.reth and body.reth.dma_len else None


def _meth(packet: Packet) -> tuple[int, int] | None:
    body = packet.body
    if isinstance(body, Write):
        return body.rqmsn, body.msn
    return body.meth if isinstance(body, Trimmed) else None


def _likeliest_pmtu(writes: Sequence[Packet]) -> int:
    """The largest of those under which most packets have the right length."""
    shapes = Counter(
        (packet.bth.opcode, len(packet.body.payload), packet.body.dma_len)
        for packet in writes
        if isinstance(packet.body, Write)
    )

    def fits(pmtu: int, opcode: int, length: int, total: int) -> bool:
        if opcode in (Opcode.WRITE_FIRST, Opcode.WRITE_MIDDLE):
            return length == pmtu
        return length <= pmtu and (length == total or (total - length) % pmtu == 0)

    return max(reversed(PMTUS), key=lambda pmtu: sum(n for shape, n in shapes.items() if fits(pmtu, *shape)))


def read_connections(
    paths: Sequence[Path], udp_ports: Container[int]
) -> tuple[list[Connection], Counter[str]]:
    """Also returns how many frames were passed over for each reason."""
    passed_over: Counter[str] = Counter()
    pairs: defaultdict[tuple[bytes, bytes, str], list[Seen]] = defaultdict(list)
    for seen in _packets(paths, udp_ports, passed_over):
        ip, opcode = seen.packet.envelope.ip, seen.packet.bth.opcode
        ends = (ip.dst, ip.src) if opcode in _REPLY_OPCODES else (ip.src, ip.dst)
        pairs[*ends, "rc" if opcode in RC_OPCODES else "mrc"].append(seen)
    connections: list[Connection] = []
    for (requester, responder, transport), frames in pairs.items():
        pair: dict[int, Connection] = {}
        replies = []
        for seen in frames:
            if seen.packet.bth.opcode in _REPLY_OPCODES:
                replies.append(seen.packet)
                continue
            if (qp := seen.packet.bth.dest_qp) not in pair:
                pair[qp] = Connection(ip_address(requester), ip_address(responder), qp, transport=transport)
            pair[qp].requests.append(seen)
        rc_peers = rc.peer_qps([seen.packet for seen in frames]) if transport == "rc" else None
        for qp, each in pair.items():
            each.peer_qp = (
                _peer_qp(each, list(pair.values()), replies) if rc_peers is None else rc_peers.get(qp)
            )
            each.replies = [reply for reply in replies if reply.bth.dest_qp == each.peer_qp]
        peers = {each.peer_qp for each in pair.values()}
        passed_over["a reply to no request that is here"] += sum(r.bth.dest_qp not in peers for r in replies)
        connections += pair.values()
    return connections, +passed_over


def _packets(paths: Sequence[Path], udp_ports: Container[int], passed_over: Counter[str]) -> list[Seen]:
    packets = []
    for path in paths:
        for number, (time_ns, frame) in enumerate(read_capture(path), 1):
            packet = decode(frame, udp_ports)
            if isinstance(packet, Reject):
                passed_over[packet.value] += 1
            elif packet.bth.opcode in _MRC_OPCODES or (
                packet.bth.opcode in RC_OPCODES and packet.envelope.udp_dport == ROCE_UDP_PORT
            ):
                packets.append(Seen(time_ns, number, frame, packet))
            else:
                passed_over[f"neither MRC, nor RC on UDP port {ROCE_UDP_PORT}"] += 1
    return sorted(packets, key=lambda seen: seen.time_ns) if len(paths) > 1 else packets


def _peer_qp(connection: Connection, of_pair: Sequence[Connection], replies: Sequence[Packet]) -> int | None:
    """A write does not name its sender's QP, but SACKs, NACKs and probes name both."""
    if connection.qp == ENDPOINT_QP:
        return ENDPOINT_QP
    replies = [reply for reply in replies if reply.icrc_ok and reply.bth.dest_qp != ENDPOINT_QP]
    for reply in replies:
        if isinstance(reply.body, Sack | Nack) and reply.body.dpdcid == connection.qp & _HALF_MASK:
            return reply.bth.dest_qp
    if replies and [each for each in of_pair if each.qp != ENDPOINT_QP and each.sound] == [connection]:
        return replies[0].bth.dest_qp
    return next((packet.body.spdcid for packet in connection.sound if isinstance(packet.body, Probe)), None)
