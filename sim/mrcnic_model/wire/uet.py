"""Ultra Ethernet's frames, without their FCS, to packets and back."""

import struct
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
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
from .uet_headers import Headers as Headers
from .uet_headers import Part, pds_parts, ses_parts

CRC_BYTES = 4
ByteOrder = Literal["big", "little"]
_SOURCE_ADDRESS_AT = {4: 12, 6: 8}


@dataclass(slots=True)
class UetPacket:
    envelope: Envelope
    headers: Headers
    payload: bytes = b""
    has_ses: bool = True
    """What `next_hdr` announces is in `headers`. Otherwise `payload` is all that follows the PDS header."""
    trimmed: bool = False
    crc: bytes | None = None
    """As received. A trimmed packet has none, and `encode` always works it out afresh."""
    crc_ok: bool | None = None

    @property
    def transport_bytes(self) -> int:
        """Of a packet that was decoded: from the UDP or entropy header to the end of the CRC."""
        ip = self.envelope.ip
        return (ip.length or 0) - (IPV4_BYTES if len(ip.src) == 4 else 0)


def encode(packet: UetPacket, crc_order: ByteOrder = "big") -> bytes:
    """The frame, without Ethernet padding."""
    envelope, headers = packet.envelope, packet.headers
    parts = [*pds_parts(headers), *(ses_parts(headers) if packet.has_ses else ())]
    body = b"".join([*(part.pack(headers) for part in parts), packet.payload])
    trailer_bytes = 0 if packet.trimmed else CRC_BYTES
    front = pack_inner(envelope, len(body) + trailer_bytes)
    outer = pack_outer(envelope, len(front) + len(body) + trailer_bytes)
    return b"".join((outer, front, body, _crc(envelope, front, body, crc_order) if trailer_bytes else b""))


def decode(
    frame: bytes,
    udp_ports: Container[int] = (UET_UDP_PORT,),
    trimmed_dscps: Container[int] = TRIMMED_DSCPS,
    protocols: Container[int] = (UET_PROTOCOL,),
    crc_order: ByteOrder = "big",
    read: Callable[[Headers], Iterable[Part]] = ses_parts,
) -> UetPacket | Reject:
    """The packet in a frame, delimited by its IP length, or the reason why there is none.

    It must hold its PDS header. A wrong CRC, and a SES header that does not fit, are reported in the packet.
    `read` gives the parts of that header, for a reader who knows fewer of them.
    """
    try:
        envelope, start, end = unpack_envelope(frame, len(frame), udp_ports, trimmed_dscps, protocols)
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

    crc = frame[end - CRC_BYTES : end]
    crc_ok = crc == _crc(envelope, frame[start:body_start], body, crc_order)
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


def _crc(envelope: Envelope, front: bytes, body: bytes, order: ByteOrder) -> bytes:
    """`front` runs from the inner IP header to the PDS header. The UDP checksum is read as 0."""
    covered = front[_SOURCE_ADDRESS_AT[envelope.ip.version] :]
    if envelope.protocol == PROTOCOL_UDP:
        covered = covered[:-2] + b"\0\0"
    crc: int = google_crc32c.extend(google_crc32c.value(covered), body)
    return crc.to_bytes(CRC_BYTES, order)
