"""What a switch reads in a frame."""

from dataclasses import dataclass
from struct import Struct

from mrcnic_hw.abi.switch import MIN_FRAME_BYTES
from mrcnic_hw.abi.uet import UET_PROTOCOL

IPV4_UNCOUNTED_BYTES = 14
IPV6_UNCOUNTED_BYTES = 54
"""Those of a frame that its IP length leaves out."""
_IPV4_WITHOUT_OPTIONS = 0x45
_UDP = 17
_IPV4 = Struct(">14xBBH5xB2x6H")
_IPV6 = Struct(">14xHHHBx8IHH")


@dataclass(slots=True)
class Header:
    """The outermost IP header. The addresses are folded to 16 bits. Switches share it: never change it."""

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


def is_ipv6(frame: bytes) -> bool:
    return frame[12] == 0x86 and frame[13] == 0xDD


def read_header(frame: bytes) -> Header | None:
    """From the headers of a frame that is no runt. None if it is not IP."""
    if is_ipv6(frame):
        return _read_ipv6(frame)
    return _read_ipv4(frame) if frame[12] == 0x08 and frame[13] == 0 else None


def _read_ipv6(frame: bytes) -> Header:
    words: tuple[int, ...] = _IPV6.unpack_from(frame)
    first, flow, length, protocol, s0, s1, s2, s3, d0, d1, d2, d3, sport, dport = words
    source, destination, size = s0 ^ s1 ^ s2 ^ s3, d0 ^ d1 ^ d2 ^ d3, length + IPV6_UNCOUNTED_BYTES
    if protocol != _UDP:
        sport, dport = sport if protocol == UET_PROTOCOL else 0, 0
    return Header(
        first >> 6 & 0x3F,
        first >> 4 & 3,
        size if size > MIN_FRAME_BYTES else MIN_FRAME_BYTES,
        d3 & 0xFFFF,
        source >> 16 ^ source & 0xFFFF,
        destination >> 16 ^ destination & 0xFFFF,
        sport,
        dport,
        flow ^ first & 0xF,
        flow << 16 | sport,
    )


def _read_ipv4(frame: bytes) -> Header:
    words: tuple[int, ...] = _IPV4.unpack_from(frame)
    first, tos, length, protocol, s0, s1, d0, row, sport, dport = words
    if first != _IPV4_WITHOUT_OPTIONS:
        sport = dport = 0
    elif protocol != _UDP:
        sport, dport = sport if protocol == UET_PROTOCOL else 0, 0
    size = max(MIN_FRAME_BYTES, length + IPV4_UNCOUNTED_BYTES)
    return Header(tos >> 2, tos & 3, size, row, s0 ^ s1, d0 ^ row, sport, dport, 0, sport)
