"""Ultra Ethernet's frames, without their FCS, to packets and back."""

import struct
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import google_crc32c

from mrcnic_hw.abi.uet import UET_PROTOCOL, UET_UDP_PORT

from .envelope import (
    ENTROPY_HEADER_BYTES,
    IPV4_BYTES,
    IPV6_BYTES,
    PROTOCOL_UDP,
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
from .uet_headers import Headers as Headers
from .uet_headers import Part, pds_parts, ses_parts

CRC_BYTES = 4
ByteOrder = Literal["big", "little"]


@dataclass(slots=True)
class UetPacket:
    envelope: Envelope
    headers: Headers
    payload: Payload = b""
    has_ses: bool = True
    """What `next_hdr` announces is in `headers`. Otherwise `payload` is all that follows the PDS header."""
    trimmed: bool = False
    crc: bytes | None = None
    """As received, unless it was trimmed off or never built. `encode` always works it out afresh."""
    crc_ok: bool | None = None

    @property
    def transport_bytes(self) -> int:
        """Of a packet that was decoded: from the UDP or entropy header to the end of the CRC."""
        ip = self.envelope.ip
        return (ip.length or 0) - (IPV4_BYTES if len(ip.src) == 4 else 0)


def encode(packet: UetPacket, crc_order: ByteOrder = "big") -> bytes:
    """The frame, without Ethernet padding."""
    return bytes(to_frame(packet, crc_order))


def to_frame(packet: UetPacket, crc_order: ByteOrder = "big") -> bytes | Frame:
    """As `encode`, but a payload that is not yet built stays so."""
    envelope, payload = packet.envelope, packet.payload
    parts = [*pds_parts(packet.headers), *(ses_parts(packet.headers) if packet.has_ses else ())]
    own = b"".join([part.pack(packet.headers) for part in parts])
    tail_bytes = len(payload) if packet.trimmed else len(payload) + CRC_BYTES
    headers = pack_inner(envelope, len(own) + tail_bytes) + own
    head = pack_outer(envelope, len(headers) + tail_bytes) + headers
    if packet.trimmed:
        return head + bytes(payload)
    if isinstance(payload, Excerpt):
        return Frame(head, Tail(payload, tail_bytes, headers, _CRCS[crc_order]))
    return b"".join((head, payload, _crc(crc_order, headers, payload)))


def decode(
    frame: bytes,
    udp_ports: Container[int] = (UET_UDP_PORT,),
    trimmed_dscps: Container[int] = TRIMMED_DSCPS,
    protocols: Container[int] = (UET_PROTOCOL,),
    crc_order: ByteOrder = "big",
    read: Callable[[Headers], Iterable[Part]] = ses_parts,
    tail: Tail | None = None,
) -> UetPacket | Reject:
    """The packet in a frame, delimited by its IP length, or the reason why there is none.

    It must hold its PDS header. A wrong CRC, and a SES header that does not fit, are reported in the packet.
    `read` gives the parts of that header, for a reader who knows fewer of them.
    With a `tail`, `frame` is the head of a `Frame`. The tail is built unless it fits those headers.
    """
    found = _decode(frame, udp_ports, trimmed_dscps, protocols, crc_order, read, tail)
    if tail is None:
        return found
    if isinstance(found, UetPacket) and found.crc_ok and found.has_ses and not found.payload:
        found.payload = tail.payload
        return found
    return _decode(frame + bytes(tail), udp_ports, trimmed_dscps, protocols, crc_order, read, None)


def _decode(
    frame: bytes,
    udp_ports: Container[int],
    trimmed_dscps: Container[int],
    protocols: Container[int],
    crc_order: ByteOrder,
    read: Callable[[Headers], Iterable[Part]],
    tail: Tail | None,
) -> UetPacket | Reject:
    """It reads nothing of a `tail`, whose CRC is right only for the headers that were sent."""
    size = len(frame) if tail is None else len(frame) + tail.size
    try:
        envelope, start, end = unpack_envelope(frame, size, udp_ports, trimmed_dscps, protocols)
    except Rejected as rejected:
        return rejected.reason
    except struct.error:
        return Reject.TRUNCATED
    trimmed = envelope.outermost.dscp in trimmed_dscps
    body_start = start + (IPV4_BYTES if envelope.ip.version == 4 else IPV6_BYTES)
    body_start += UDP_BYTES if envelope.protocol == PROTOCOL_UDP else ENTROPY_HEADER_BYTES
    body = frame[body_start : end if trimmed else end - CRC_BYTES]
    headers = Headers(pds_type=body[0] >> 3 if body else 0)
    if (pds_end := _unpack(pds_parts(headers), body, 0, headers)) is None:
        return Reject.TRUNCATED if trimmed else Reject.BAD_LENGTH
    if trimmed:
        return UetPacket(envelope, headers, body[pds_end:], has_ses=False, trimmed=True)

    if tail is None:
        crc = frame[end - CRC_BYTES : end]
        crc_ok = crc == _crc(crc_order, frame[start:body_start], body)
    else:
        crc, is_whole = None, end == size and tail.trailer is _CRCS[crc_order]
        crc_ok = is_whole and _covered(frame[start:]) == _covered(tail.headers)
    both = Headers(**vars(headers))
    if (ses_end := _unpack(read(both), body, pds_end, both)) is None:
        return UetPacket(envelope, headers, body[pds_end:], False, False, crc, crc_ok)
    return UetPacket(envelope, both, body[ses_end:], True, False, crc, crc_ok)


def _unpack(parts: Iterable[Part], body: bytes, at: int, headers: Headers) -> int | None:
    """Where they end, or None if that is beyond the body."""
    for part in parts:
        if at + part.size > len(body):
            return None
        part.unpack(body[at : at + part.size], headers)
        at += part.size
    return at


def _covered(headers: bytes) -> bytes:
    """From the inner IP header's addresses on, with 0 for a UDP checksum."""
    protocol_at, first, udp = (9, 12, IPV4_BYTES) if headers[0] >> 4 == 4 else (6, 8, IPV6_BYTES)
    if headers[protocol_at] != PROTOCOL_UDP:
        return headers[first:]
    return b"".join((headers[first : udp + UDP_BYTES - 2], b"\0\0", headers[udp + UDP_BYTES :]))


def _crc(order: ByteOrder, headers: bytes, rest: bytes) -> bytes:
    crc: int = google_crc32c.extend(google_crc32c.value(_covered(headers)), rest)
    return crc.to_bytes(CRC_BYTES, order)


_CRCS: dict[str, Callable[[bytes, bytes], bytes]] = {
    "big": partial(_crc, "big"),
    "little": partial(_crc, "little"),
}
