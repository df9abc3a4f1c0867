"""A packet as named fields that JSON can hold."""

from dataclasses import asdict, fields
from ipaddress import ip_address
from typing import Any

from mrcnic_hw.abi.uet import NextHeader, PdsType

from . import uet
from .bodies import WRITE_OPCODES, Ack, Invalid, Opcode, Sack, Timestamp, Trimmed
from .codec import Packet, decode
from .envelope import PROTOCOL_UDP, Envelope, Ip, Reject
from .infiniband import ROCE_NAMES, body_fields
from .roce import BECN, RC_OPCODES, SEQUENCE_NAK, Reth

Fields = dict[str, Any]

_KINDS = {opcode.value: opcode.name.lower() for opcode in Opcode} | ROCE_NAMES
_COMPARED_AS_BYTES = ("icrc", "payload", "bytes_after_bth", "crc", "bytes_after_pds")
_UET_KINDS = {kind.value: kind.name.lower() for kind in PdsType} | {1: "encrypted"}
_WITH_PAYLOAD = set(NextHeader) - {NextHeader.NONE, NextHeader.RESPONSE}


def decode_any(frame: bytes) -> Packet | uet.UetPacket | Reject:
    """Whichever transport's it is, on that one's usual port or protocol."""
    packet = decode(frame)
    return uet.decode(frame) if packet is Reject.FOREIGN else packet


def describe(packet: Packet | uet.UetPacket) -> Fields:
    """Every field of a decoded packet, in wire order."""
    if isinstance(packet, uet.UetPacket):
        return _uet_fields(packet)
    bth = packet.bth
    named = {
        "kind": _KINDS.get(bth.opcode, "unknown"),
        "trimmed": int(isinstance(packet.body, Trimmed)),
        **_envelope_fields(packet.envelope),
        "opcode": bth.opcode,
        "pad_count": bth.pad_count,
        "pkey": bth.pkey,
        "dest_qp": bth.dest_qp,
        "ack_req": bth.ack_req,
        "rtx": bth.rtx,
        "ts": bth.ts,
        "psn": bth.psn,
        **_body_fields(packet),
        "icrc": None if packet.icrc is None else packet.icrc.hex(),
    }
    is_roce = bth.opcode in RC_OPCODES or bth.opcode in ROCE_NAMES
    return _as_roce(packet, named) if is_roce and not named["trimmed"] else named


def _uet_fields(packet: uet.UetPacket) -> Fields:
    envelope, headers = packet.envelope, packet.headers
    named = {"kind": _UET_KINDS.get(headers.pds_type, "unknown"), "trimmed": int(packet.trimmed)}
    named |= _envelope_fields(envelope)
    if envelope.protocol != PROTOCOL_UDP:
        named = {name: value for name, value in named.items() if not name.startswith("udp_")}
        named["encap"] = f"{named['encap']}_native"
    named |= {"ip_protocol": envelope.protocol, "entropy": envelope.udp_sport, **vars(headers)}
    if packet.has_ses and headers.next_hdr in _WITH_PAYLOAD:
        named["payload"] = bytes(packet.payload).hex()
    elif packet.payload or not packet.has_ses:
        named["bytes_after_pds"] = bytes(packet.payload).hex()
    return named | {"crc": None if packet.crc is None else packet.crc.hex()}


def _as_roce(packet: Packet, named: Fields) -> Fields:
    """RoCE's BTH has two bits for congestion, and none of MRC's."""
    body, variant = packet.body, packet.bth.variant
    for name in ("trimmed", "rtx", "ts"):
        del named[name]
    if isinstance(body, Ack) and body.syndrome == SEQUENCE_NAK:
        named["kind"] = "nak_psn_sequence"
    return named | {"fecn": variant >> 7, "becn": int(variant & BECN > 0)}


def first_difference(left: bytes, right: bytes) -> tuple[str, object, object]:
    """Of two unequal frames, the first header field that differs (or else byte), and both values."""
    packets = decode_any(left), decode_any(right)
    if not isinstance(packets[0], Reject) and not isinstance(packets[1], Reject):
        ours, theirs = describe(packets[0]), describe(packets[1])
        for name in ours | theirs:
            if name not in _COMPARED_AS_BYTES and ours.get(name) != theirs.get(name):
                return name, ours.get(name), theirs.get(name)
    if len(left) != len(right):
        return "length", len(left), len(right)
    return next((f"byte {at}", a, b) for at, (a, b) in enumerate(zip(left, right, strict=True)) if a != b)


def _envelope_fields(envelope: Envelope) -> Fields:
    named: Fields = {"eth_dst": envelope.eth_dst.hex(":"), "eth_src": envelope.eth_src.hex(":")}
    if envelope.vlan is not None:
        named |= {"vlan_pcp": envelope.vlan >> 13, "vlan_id": envelope.vlan & 0xFFF}
    if envelope.csig:
        named |= {f"csig_{name}": value for name, value in envelope.csig._asdict().items()}
    if envelope.outer is None:
        named["encap"] = f"ipv{envelope.ip.version}"
    else:
        named["encap"] = "srv6" if envelope.srh is None else "srv6_srh"
        named |= {f"outer_{name}": value for name, value in _ip_fields(envelope.outer).items()}
    if envelope.srh is not None:
        named |= {
            "srh_segments_left": envelope.srh.segments_left,
            "srh_last_entry": len(envelope.srh.segments) - 1,
            "srh_segments": [str(ip_address(segment)) for segment in envelope.srh.segments],
            "srh_tlvs": envelope.srh.tlvs.hex(),
        }
    return named | {
        "ip_version": envelope.ip.version,
        **_ip_fields(envelope.ip),
        "udp_sport": envelope.udp_sport,
        "udp_dport": envelope.udp_dport,
        "udp_length": envelope.udp_length,
        "udp_checksum": envelope.udp_checksum,
    }


def _ip_fields(ip: Ip) -> Fields:
    named = {
        "ip_src": str(ip_address(ip.src)),
        "ip_dst": str(ip_address(ip.dst)),
        "dscp": ip.dscp,
        "ecn": ip.ecn,
    }
    common = {"hop_limit": ip.hop_limit, "ip_length": ip.length}
    if ip.version == 4:
        return {**named, **common, "ipv4_id": ip.ipv4_id, "ipv4_df": ip.ipv4_df}
    return {**named, "flow_label": ip.flow_label, **common}


def _body_fields(packet: Packet) -> Fields:
    body = packet.body
    named: Fields = {}
    if isinstance(body, Trimmed) and packet.bth.opcode in WRITE_OPCODES:
        if body.meth:
            named["rqmsn"], named["msn"] = body.meth
        if packet.bth.ts and body.timestamp:
            named |= asdict(body.timestamp)
    of_roce = isinstance(body, Invalid) and body_fields(packet.bth.opcode, body.raw, packet.bth.pad_count)
    if isinstance(of_roce, dict):
        return of_roce
    if isinstance(body, Trimmed | Invalid):
        return named | {"bytes_after_bth": body.raw.hex()}
    for field in fields(body):
        value = getattr(body, field.name)
        if isinstance(value, Timestamp):
            named |= asdict(value)
        elif isinstance(value, Reth):
            named |= value._asdict()
        elif value is not None:
            named[field.name] = value.hex() if isinstance(value, bytes) else value
    if isinstance(body, Sack) and body.pr:
        named["probe_id"] = body.ack_psn_offset & 0xFFFF
    return named
