"""Whole frames, without their FCS, to packets and back."""

import struct
from collections.abc import Container
from dataclasses import dataclass
from zlib import crc32

from .bodies import CONTROL_BODIES, IMMEDIATE_OPCODES, WRITE_OPCODES, Body, Invalid, Trimmed, Write
from .envelope import (
    IPV4_BYTES,
    IPV6_BYTES,
    MRC_UDP_PORT,
    ROCE_UDP_PORT,
    TRIMMED_DSCPS,
    UDP_BYTES,
    Envelope,
    Reject,
    Rejected,
    pack_inner,
    pack_outer,
    unpack_envelope,
)
from .roce import RC_OPCODES, RC_WRITE_OPCODES, RcWrite

BTH_BYTES = 12
ICRC_BYTES = 4

_BTH = struct.Struct(">BBHII")
_ICRC_START = crc32(b"\xff" * 8)
# The bits that the iCRC reads as ones, from the inner IP header to the end of the BTH.
_UDP_AND_BTH_ONES = "000000000000ffff 00000000ff00000000000000"
_IPV4_ONES = int.from_bytes(bytes.fromhex("00ff000000000000ff00ffff" + "00" * 8 + _UDP_AND_BTH_ONES))
_IPV6_ONES = int.from_bytes(bytes.fromhex("0fffffff000000ff" + "00" * 32 + _UDP_AND_BTH_ONES))


@dataclass(slots=True)
class Bth:
    """The BTH (MRC 6.2.2.1). For a `Write`, `encode` takes `ts` and `pad_count` from the body."""

    opcode: int
    dest_qp: int
    psn: int
    pkey: int = 0xFFFF
    ack_req: int = 0
    rtx: int = 0
    ts: int = 0
    pad_count: int = 0
    variant: int = 0
    mig_req: int = 0
    """Of RC. MRC reserves the bit."""


@dataclass(slots=True)
class Packet:
    envelope: Envelope
    bth: Bth
    body: Body
    icrc: bytes | None = None
    """As received. A trimmed packet has none, and `encode` always works it out afresh."""
    icrc_ok: bool | None = None


def encode(packet: Packet) -> bytes:
    """The frame, without Ethernet padding."""
    bth, body = packet.bth, packet.body
    ts, pad_count = bth.ts, bth.pad_count
    if isinstance(body, Write):
        ts, pad_count = body.timestamp is not None, -len(body.payload) % 4
    elif isinstance(body, RcWrite):
        pad_count = -len(body.payload) % 4
    raw = body.pack()
    trailer_bytes = 0 if isinstance(body, Trimmed) else ICRC_BYTES
    headers = pack_inner(packet.envelope, BTH_BYTES + len(raw) + trailer_bytes) + _BTH.pack(
        bth.opcode,
        bth.mig_req << 6 | pad_count << 4,
        bth.pkey,
        bth.variant << 24 | bth.dest_qp,
        bth.ack_req << 31 | bth.rtx << 29 | ts << 28 | bth.psn,
    )
    front = pack_outer(packet.envelope, len(headers) + len(raw) + trailer_bytes)
    return b"".join((front, headers, raw, _icrc(headers, raw) if trailer_bytes else b""))


def decode(
    frame: bytes,
    udp_ports: Container[int] = (MRC_UDP_PORT, ROCE_UDP_PORT),
    trimmed_dscps: Container[int] = TRIMMED_DSCPS,
) -> Packet | Reject:
    """The packet in a frame, delimited by its IP length, or the reason why there is none.

    A wrong iCRC, a wrong IPv4 checksum and an `Invalid` body are reported in the packet.
    """
    try:
        envelope, start, end = unpack_envelope(frame, udp_ports, trimmed_dscps)
    except Rejected as rejected:
        return rejected.reason
    except struct.error:
        return Reject.TRUNCATED
    trimmed = envelope.outermost.dscp in trimmed_dscps
    body_start = start + (IPV4_BYTES if envelope.ip.version == 4 else IPV6_BYTES) + UDP_BYTES + BTH_BYTES
    body_end = end if trimmed else end - ICRC_BYTES
    if body_start > body_end:
        return Reject.TRUNCATED if body_start > len(frame) else Reject.BAD_LENGTH

    opcode, flags, pkey, qp, psn = _BTH.unpack_from(frame, body_start - BTH_BYTES)
    ts, pad_count = psn >> 28 & 1, flags >> 4 & 3
    bth = Bth(opcode, qp & 0xFFFFFF, psn & 0xFFFFFF, pkey, psn >> 31, psn >> 29 & 1, ts, pad_count, qp >> 24)
    if opcode in RC_OPCODES:
        bth.mig_req = flags >> 6 & 1
    raw = frame[body_start:body_end]
    if trimmed:
        return Packet(envelope, bth, Trimmed(raw))
    icrc = frame[body_end:end]
    return Packet(envelope, bth, _unpack_body(bth, raw), icrc, icrc == _icrc(frame[start:body_start], raw))


def _unpack_body(bth: Bth, raw: bytes) -> Body:
    if bth.opcode in WRITE_OPCODES:
        has_imm = bth.opcode in IMMEDIATE_OPCODES
        return Write.unpack(raw, ts=bth.ts, has_imm=has_imm, pad_count=bth.pad_count) or Invalid(raw)
    if bth.opcode in RC_WRITE_OPCODES:
        return RcWrite.unpack(raw, opcode=bth.opcode, pad_count=bth.pad_count) or Invalid(raw)
    control = CONTROL_BODIES.get(bth.opcode)
    return control.unpack(raw) if control and len(raw) == control.LAYOUT.size else Invalid(raw)


def _icrc(headers: bytes, body: bytes) -> bytes:
    """`headers` runs from the inner IP header to the end of the BTH."""
    ones = _IPV4_ONES if headers[0] >> 4 == 4 else _IPV6_ONES
    invariant = (int.from_bytes(headers) | ones).to_bytes(len(headers))
    return crc32(body, crc32(invariant, _ICRC_START)).to_bytes(ICRC_BYTES, "little")
