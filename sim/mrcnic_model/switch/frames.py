"""What a switch reads in a frame, and the changes that it makes."""

from dataclasses import dataclass
from functools import lru_cache
from struct import Struct

from mrcnic_hw.abi.switch import MIN_FRAME_BYTES
from mrcnic_hw.abi.uet import UET_PROTOCOL

_IPV4_TYPE = b"\x08\x00"
_IPV6_TYPE = b"\x86\xdd"
_IPV4_UNCOUNTED_BYTES = 14
_IPV6_UNCOUNTED_BYTES = 54
_IPV4_WITHOUT_OPTIONS = 0x45
_UDP = 17
_ROUTING = 43
_SRH_WITH_ONE_LEFT = b"\x04\x01"
_SRH_END_BYTES = 78
_IPV4 = Struct(">14xBBH5xB2x6H")
_IPV6 = Struct(">14xHHHBx18H")
_IPV4_EDITED = Struct(">14xHH6xH")
_TWO_WORDS = Struct(">HH")


@dataclass(slots=True)
class Header:
    """The outermost IP header. The addresses are folded to 16 bits. Frames share it: never change it."""

    dscp: int
    ecn: int
    size: int
    row: int
    source: int
    destination: int
    source_port: int
    destination_port: int
    label: int
    entropy: int


@lru_cache(4096)
def read_header(frame: bytes) -> Header | None:
    """From a frame's first `MIN_FRAME_BYTES`, which the next switch sees again. None if it is not IP."""
    ethertype = frame[12:14]
    if ethertype == _IPV6_TYPE:
        first, flow, length, protocol, *words, sport, dport = _IPV6.unpack_from(frame)
        s0, s1, s2, s3, s4, s5, s6, s7, d0, d1, d2, d3, d4, d5, d6, row = words
        source, destination = s0 ^ s1 ^ s2 ^ s3 ^ s4 ^ s5 ^ s6 ^ s7, d0 ^ d1 ^ d2 ^ d3 ^ d4 ^ d5 ^ d6 ^ row
        traffic_class, label, size = first >> 4 & 0xFF, flow ^ first & 0xF, length + _IPV6_UNCOUNTED_BYTES
    elif ethertype == _IPV4_TYPE:
        first, traffic_class, length, protocol, s0, s1, d0, row, sport, dport = _IPV4.unpack_from(frame)
        source, destination, size = s0 ^ s1, d0 ^ row, length + _IPV4_UNCOUNTED_BYTES
        label = flow = 0
        protocol = protocol if first == _IPV4_WITHOUT_OPTIONS else None
    else:
        return None
    if protocol != _UDP:
        sport, dport = sport if protocol == UET_PROTOCOL else 0, 0
    dscp, ecn, size = traffic_class >> 2, traffic_class & 3, max(MIN_FRAME_BYTES, size)
    return Header(dscp, ecn, size, row, source, destination, sport, dport, label, flow << 16 | sport)


def ecmp_hash(header: Header, salt: int) -> tuple[int, int]:
    """16 bits to pick a port, and 16 to pick again if that one is not live."""
    low, high = salt & 0xFFFF, salt >> 16
    # Folding a product's halves is linear, so the four lanes are combined first and folded once.
    lanes = (
        (header.source ^ low) * 0x9E37
        ^ (header.destination ^ high) * 0x85EB
        ^ (header.source_port ^ high) * 0xC2B3
        ^ (header.label ^ header.destination_port ^ low) * 0xA54F
    )
    folded = lanes >> 16 ^ lanes & 0xFFFF
    product = folded * 0xD6E9
    return product >> 16 ^ product & 0xFFFF, folded


def first_usid(frame: bytes, locator: bytes) -> int | None:
    """None unless the frame is IPv6 and its destination begins with that locator."""
    return int.from_bytes(frame[42:44]) if frame[38:42] == locator and frame[12:14] == _IPV6_TYPE else None


def popped(frame: bytes) -> bytes:
    """The frame without its first uSID. After a container's last, the SRH's segment takes over (RFC 9800)."""
    rest = frame[44:54]
    continues = frame[20] == _ROUTING and frame[56:58] == _SRH_WITH_ONE_LEFT and len(frame) >= _SRH_END_BYTES
    if continues and not any(rest):
        return b"".join((frame[:38], frame[62:_SRH_END_BYTES], frame[54:57], b"\0", frame[58:]))
    return b"".join((frame[:42], rest, bytes(2), frame[54:]))


def trimmed(frame: bytes, header: Header, size: int, dscp: int) -> bytes:
    """The frame cut to `size`, with a new DSCP and, if that shortens it, a new IP length."""
    return _rewritten(frame[:size], dscp << 2 | header.ecn, size if size < header.size else None)


def marked(frame: bytes, header: Header) -> bytes:
    """The frame with its ECN field at CE."""
    return _rewritten(frame, header.dscp << 2 | 3, None)


def _rewritten(frame: bytes, traffic_class: int, size: int | None) -> bytes:
    if frame[12:14] == _IPV6_TYPE:
        first = int.from_bytes(frame[14:16]) & 0xF00F | traffic_class << 4
        length = frame[18:20] if size is None else (size - _IPV6_UNCOUNTED_BYTES).to_bytes(2)
        return b"".join((frame[:14], first.to_bytes(2), frame[16:18], length, frame[20:]))
    old_first, old_length, checksum = _IPV4_EDITED.unpack_from(frame)
    first = old_first & 0xFF00 | traffic_class
    new_length = old_length if size is None else size - _IPV4_UNCOUNTED_BYTES
    total = (checksum ^ 0xFFFF) + (old_first ^ 0xFFFF) + first + (old_length ^ 0xFFFF) + new_length
    checksum = ((total - 1) % 0xFFFF + 1) ^ 0xFFFF
    edited = _TWO_WORDS.pack(first, new_length)
    return b"".join((frame[:14], edited, frame[18:24], checksum.to_bytes(2), frame[26:]))
