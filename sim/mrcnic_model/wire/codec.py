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
from .frame import Excerpt, Frame, Payload, Tail
from .roce import RC_OPCODES, RC_WRITE_OPCODES, RcWrite

BTH_BYTES = 12
ICRC_BYTES = 4

_BTH = struct.Struct(">BBHII")
_ICRC = struct.Struct("<I")
_MIG_REQ = 0x40
_PAD = bytes(3)
_ICRC_START = crc32(b"\xff" * 8)
_ONES, _TWO_ONES, _IPV6_START = b"\xff", b"\xff\xff", b"\x6f\xff\xff\xff"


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
    """As received, unless it was trimmed off or never built. `encode` always works it out afresh."""
    icrc_ok: bool | None = None


def encode(packet: Packet) -> bytes:
    """The frame, without Ethernet padding."""
    return bytes(to_frame(packet))


def to_frame(packet: Packet) -> bytes | Frame:
    """As `encode`, but a payload that is not yet built stays so."""
    body = packet.body
    if isinstance(body, Write):
        return _write_frame(packet, body.pack_headers(), body.payload, 0 if body.timestamp is None else 1)
    if isinstance(body, RcWrite):
        return _write_frame(packet, body.pack_headers(), body.payload, packet.bth.ts)
    raw, bth = body.pack(), packet.bth
    rest_bytes = len(raw) if isinstance(body, Trimmed) else len(raw) + ICRC_BYTES
    headers = pack_inner(packet.envelope, BTH_BYTES + rest_bytes) + _pack_bth(bth, bth.ts, bth.pad_count)
    frame = pack_outer(packet.envelope, len(headers) + rest_bytes) + headers + raw
    return frame if isinstance(body, Trimmed) else frame + _icrc(headers, raw)


def _write_frame(packet: Packet, own_headers: bytes, payload: Payload, ts: int) -> bytes | Frame:
    length = len(payload)
    pad_count = -length % 4
    tail_bytes = length + pad_count + ICRC_BYTES
    inner = pack_inner(packet.envelope, BTH_BYTES + len(own_headers) + tail_bytes)
    headers = inner + _pack_bth(packet.bth, ts, pad_count) + own_headers
    head = pack_outer(packet.envelope, len(headers) + tail_bytes) + headers
    if isinstance(payload, Excerpt):
        return Frame(head, Tail(payload, tail_bytes, headers, _trailer))
    return b"".join((head, payload, _trailer(headers, payload)))


def _pack_bth(bth: Bth, ts: int, pad_count: int) -> bytes:
    return _BTH.pack(
        bth.opcode,
        bth.mig_req << 6 | pad_count << 4,
        bth.pkey,
        bth.variant << 24 | bth.dest_qp,
        bth.ack_req << 31 | bth.rtx << 29 | ts << 28 | bth.psn,
    )


def decode(
    frame: bytes,
    udp_ports: Container[int] = (MRC_UDP_PORT, ROCE_UDP_PORT),
    trimmed_dscps: Container[int] = TRIMMED_DSCPS,
    tail: Tail | None = None,
) -> Packet | Reject:
    """The packet in a frame, delimited by its IP length, or the reason why there is none.

    A wrong iCRC, a wrong IPv4 checksum and an `Invalid` body are reported in the packet.
    With a `tail`, `frame` is the head of a `Frame`. The tail is built unless it fits those headers.
    """
    size = len(frame) if tail is None else len(frame) + tail.size
    try:
        envelope, start, end = unpack_envelope(frame, size, udp_ports, trimmed_dscps)
    except (Rejected, struct.error) as error:
        if tail is not None:
            return decode(frame + bytes(tail), udp_ports, trimmed_dscps)
        return error.reason if isinstance(error, Rejected) else Reject.TRUNCATED
    trimmed = (envelope.outer or envelope.ip).dscp in trimmed_dscps
    if tail is not None and (trimmed or not _fits(tail, frame[start:])):
        return decode(frame + bytes(tail), udp_ports, trimmed_dscps)
    body_start = start + (IPV4_BYTES if len(envelope.ip.src) == 4 else IPV6_BYTES) + UDP_BYTES + BTH_BYTES
    body_end = end if trimmed else end - ICRC_BYTES
    if body_start > body_end:
        return Reject.TRUNCATED if body_start > size else Reject.BAD_LENGTH

    bth, raw = _unpack_bth(frame, body_start - BTH_BYTES), frame[body_start:body_end]
    if trimmed:
        return Packet(envelope, bth, Trimmed(raw))
    if tail is None:
        icrc = frame[body_end:end]
        body = _unpack_body(bth, raw, bth.pad_count)
        return Packet(envelope, bth, body, icrc, icrc == _icrc(frame[start:body_start], raw))
    body = _unpack_body(bth, raw, 0)
    if not isinstance(body, (Write, RcWrite)) or body.payload or end != size:
        return decode(frame + bytes(tail), udp_ports, trimmed_dscps)
    body.payload = tail.payload
    return Packet(envelope, bth, body, None, True)


def _unpack_bth(frame: bytes, start: int) -> Bth:
    words: tuple[int, ...] = _BTH.unpack_from(frame, start)
    opcode, flags, pkey, qp, psn = words
    ack_req, rtx, ts, pad_count = psn >> 31, psn >> 29 & 1, psn >> 28 & 1, flags >> 4 & 3
    mig_req = 1 if flags & _MIG_REQ and opcode in RC_OPCODES else 0
    return Bth(opcode, qp & 0xFFFFFF, psn & 0xFFFFFF, pkey, ack_req, rtx, ts, pad_count, qp >> 24, mig_req)


def _unpack_body(bth: Bth, raw: bytes, pad_count: int) -> Body:
    opcode = bth.opcode
    if opcode in WRITE_OPCODES:
        return Write.unpack(raw, bth.ts, opcode in IMMEDIATE_OPCODES, pad_count) or Invalid(raw)
    if opcode in RC_WRITE_OPCODES:
        return RcWrite.unpack(raw, opcode, pad_count) or Invalid(raw)
    control = CONTROL_BODIES.get(opcode)
    return control.unpack(raw) if control and len(raw) == control.LAYOUT.size else Invalid(raw)


def _invariant(headers: bytes) -> bytes:
    """With ones for what may change on the way. `headers` run from the inner IP header past the BTH."""
    h = headers
    if h[0] >> 4 == 4:
        parts = h[:1], _ONES, h[2:8], _ONES, h[9:10], _TWO_ONES, h[12:26], _TWO_ONES, h[28:32], _ONES, h[33:]
        return b"".join(parts)
    return b"".join((_IPV6_START, h[4:7], _ONES, h[8:46], _TWO_ONES, h[48:52], _ONES, h[53:]))


def _icrc(headers: bytes, rest: bytes) -> bytes:
    return _ICRC.pack(crc32(rest, crc32(_invariant(headers), _ICRC_START)))


def _trailer(headers: bytes, payload: bytes) -> bytes:
    pad = _PAD[: -len(payload) % 4]
    return pad + _icrc(headers, payload + pad)


def _fits(tail: Tail, headers: bytes) -> bool:
    """Whether its iCRC is right for these headers."""
    sent = tail.headers
    return tail.trailer is _trailer and (headers == sent or _invariant(headers) == _invariant(sent))
