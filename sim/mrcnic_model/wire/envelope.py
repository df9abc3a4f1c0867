"""Everything in front of the BTH or the PDS header: Ethernet, an optional SRv6 header, IP and UDP."""

from collections.abc import Container
from dataclasses import dataclass
from enum import Enum, IntEnum
from struct import Struct

from mrcnic_hw.abi.csig import CSIG_ETHERTYPE

from .csig import CSIG_BYTES, Csig

MRC_UDP_PORT = 4971
ROCE_UDP_PORT = 4791
TRIMMED_DSCPS = (49, 51)

ETHERTYPE_IPV4 = 0x0800
ETHERTYPE_IPV6 = 0x86DD
ETHERTYPE_VLAN = 0x8100
PROTOCOL_UDP = 17
PROTOCOL_IPV6 = 41
PROTOCOL_ROUTING = 43
SRH_ROUTING_TYPE = 4

ETHERNET_BYTES = 14
VLAN_BYTES = 4
IPV4_BYTES = 20
IPV6_BYTES = 40
UDP_BYTES = 8
ENTROPY_HEADER_BYTES = 4

_IPV4 = Struct(">BBHHHBBH4s4s")
_IPV6 = Struct(">IHBB16s16s")
_SRH = Struct(">BBBBB3x")
_UDP = Struct(">HHHH")
_ENTROPY_HEADER = Struct(">H2x")
_IPV4_TYPE, _IPV6_TYPE = ETHERTYPE_IPV4.to_bytes(2), ETHERTYPE_IPV6.to_bytes(2)
_IPV4_WITHOUT_OPTIONS = 0x45
_DONT_FRAGMENT_BIT = 14
_FRAGMENT_MASK = 0x3FFF
_SEGMENT_BYTES = 16


class BadFrame(bytes):
    """A frame that its MAC found bad, and marked with `tuser`."""

    __slots__ = ()


class Ecn(IntEnum):
    NOT_ECT = 0
    ECT1 = 1
    ECT0 = 2
    CE = 3


class Reject(Enum):
    """Why a frame yields no packet."""

    FOREIGN = "not MRC, RoCEv2 or UET"
    """Another ethertype, protocol or UDP port, a fragment, or IPv4 with options."""
    TRUNCATED = "shorter than its headers or its IP length"
    BAD_LENGTH = "lengths that leave no room for the headers"


@dataclass(slots=True)
class Ip:
    """An IPv4 header if the addresses have 4 bytes, an IPv6 header if they have 16."""

    src: bytes
    dst: bytes
    dscp: int = 0
    ecn: int = 0
    hop_limit: int = 64
    flow_label: int = 0
    length: int | None = None
    """The length field as it stands on the wire. None has `encode` work it out."""
    ipv4_id: int = 0
    ipv4_df: int = 1
    checksum_ok: bool = True

    @property
    def version(self) -> int:
        return 4 if len(self.src) == 4 else 6


@dataclass(slots=True)
class Srh:
    """A segment routing header (RFC 8754)."""

    segments: tuple[bytes, ...]
    segments_left: int = 0
    tlvs: bytes = b""


@dataclass(slots=True)
class Envelope:
    eth_dst: bytes
    eth_src: bytes
    ip: Ip
    udp_sport: int
    udp_dport: int = MRC_UDP_PORT
    udp_length: int | None = None
    """As it stands on the wire: stale in a trimmed packet and a trim NACK. None has `encode` work it out."""
    udp_checksum: int = 0
    outer: Ip | None = None
    srh: Srh | None = None
    vlan: int | None = None
    """The tag's 16 control bits."""
    protocol: int = PROTOCOL_UDP
    """Any other has UET's entropy header in the place of UDP's. It holds only `udp_sport`."""
    csig: Csig | None = None
    csig_ethertype: int = CSIG_ETHERTYPE

    @property
    def outermost(self) -> Ip:
        """The header in which switches mark and trim."""
        return self.outer or self.ip


def ipv4_checksum(header: bytes | bytearray) -> int:
    """The checksum of a header whose own field is zero. It is zero for a header with a correct one."""
    # 2**16 is 1 modulo 0xFFFF, so the remainder is the one's complement sum of the 16-bit words.
    return -int.from_bytes(header) % 0xFFFF


def pack_ip(ip: Ip, protocol: int, payload_bytes: int) -> bytes:
    traffic_class = ip.dscp << 2 | ip.ecn
    if len(ip.src) == 16:
        length = payload_bytes if ip.length is None else ip.length
        first_word = 6 << 28 | traffic_class << 20 | ip.flow_label
        return _IPV6.pack(first_word, length, protocol, ip.hop_limit, ip.src, ip.dst)
    length = IPV4_BYTES + payload_bytes if ip.length is None else ip.length
    flags = ip.ipv4_df << _DONT_FRAGMENT_BIT
    front = (_IPV4_WITHOUT_OPTIONS, traffic_class, length, ip.ipv4_id, flags, ip.hop_limit, protocol)
    return _IPV4.pack(*front, ipv4_checksum(_IPV4.pack(*front, 0, ip.src, ip.dst)), ip.src, ip.dst)


def pack_inner(envelope: Envelope, payload_bytes: int) -> bytes:
    """The inner IP header and the UDP header, for that much UDP payload."""
    if envelope.protocol != PROTOCOL_UDP:
        ip = pack_ip(envelope.ip, envelope.protocol, ENTROPY_HEADER_BYTES + payload_bytes)
        return ip + _ENTROPY_HEADER.pack(envelope.udp_sport)
    true_length = UDP_BYTES + payload_bytes
    length = true_length if envelope.udp_length is None else envelope.udp_length
    udp = _UDP.pack(envelope.udp_sport, envelope.udp_dport, length, envelope.udp_checksum)
    return pack_ip(envelope.ip, PROTOCOL_UDP, true_length) + udp


def pack_outer(envelope: Envelope, inner_bytes: int) -> bytes:
    """What precedes an inner IP packet of that size."""
    front = envelope.eth_dst + envelope.eth_src
    if envelope.vlan is not None:
        front += ETHERTYPE_VLAN.to_bytes(2) + envelope.vlan.to_bytes(2)
    if envelope.csig is not None:
        front += envelope.csig_ethertype.to_bytes(2) + envelope.csig.pack()
    front += _IPV4_TYPE if len((envelope.outer or envelope.ip).src) == 4 else _IPV6_TYPE
    if envelope.outer is None:
        return front
    if envelope.srh is None:
        return front + pack_ip(envelope.outer, PROTOCOL_IPV6, inner_bytes)
    srh = envelope.srh
    rest = b"".join(srh.segments) + srh.tlvs
    fixed = _SRH.pack(
        PROTOCOL_IPV6, len(rest) // 8, SRH_ROUTING_TYPE, srh.segments_left, len(srh.segments) - 1
    )
    return (
        front + pack_ip(envelope.outer, PROTOCOL_ROUTING, _SRH.size + len(rest) + inner_bytes) + fixed + rest
    )


class Rejected(Exception):
    """Carries a `Reject` out of the parser."""

    def __init__(self, reason: Reject) -> None:
        self.reason = reason


def word_at(frame: bytes, at: int) -> int:
    """16 bits, or what the frame has of them."""
    return frame[at] << 8 | frame[at + 1] if at + 2 <= len(frame) else int.from_bytes(frame[at:])


def unpack_envelope(
    frame: bytes,
    size: int,
    udp_ports: Container[int],
    trimmed_dscps: Container[int],
    protocols: Container[int] = (),
) -> tuple[Envelope, int, int]:
    """The envelope of a frame of that size, where its inner IP header starts, and where the packet ends.

    Raises `Rejected`, or `struct.error` if the bytes end inside a header.
    """
    start, vlan, csig = ETHERNET_BYTES, None, None
    ethertype = word_at(frame, start - 2)
    if ethertype == ETHERTYPE_VLAN:
        vlan = word_at(frame, start)
        start += VLAN_BYTES
        ethertype = word_at(frame, start - 2)
    if ethertype == CSIG_ETHERTYPE:
        csig = Csig.unpack(frame[start : start + 2])
        start += CSIG_BYTES
        ethertype = word_at(frame, start - 2)

    outer = srh = None
    if ethertype == ETHERTYPE_IPV4:
        ip, protocol, end = _unpack_ipv4(frame, start)
        outer_end, udp_start = end, start + IPV4_BYTES
    elif ethertype == ETHERTYPE_IPV6:
        ip, protocol, end = _unpack_ipv6(frame, start)
        outer_end = end
        if protocol in (PROTOCOL_IPV6, PROTOCOL_ROUTING):
            outer = ip
            start += IPV6_BYTES
            if protocol == PROTOCOL_ROUTING:
                srh, start = _unpack_srh(frame, start)
            ip, protocol, end = _unpack_ipv6(frame, start)
        udp_start = start + IPV6_BYTES
    else:
        raise Rejected(Reject.FOREIGN)
    if protocol == PROTOCOL_UDP:
        sport, dport, length, checksum = _UDP.unpack_from(frame, udp_start)
        if dport not in udp_ports:
            raise Rejected(Reject.FOREIGN)
    elif protocol in protocols:
        (sport,), dport, length, checksum = _ENTROPY_HEADER.unpack_from(frame, udp_start), 0, None, 0
    else:
        raise Rejected(Reject.FOREIGN)

    if (outer or ip).dscp in trimmed_dscps:
        end = min(outer_end, size)
    elif outer_end > size:
        raise Rejected(Reject.TRUNCATED)
    elif end > outer_end:
        raise Rejected(Reject.BAD_LENGTH)
    envelope = Envelope(
        frame[:6], frame[6:12], ip, sport, dport, length, checksum, outer, srh, vlan, protocol, csig
    )
    return envelope, start, end


def _unpack_ipv4(frame: bytes, start: int) -> tuple[Ip, int, int]:
    fields: tuple[int, int, int, int, int, int, int, int, bytes, bytes] = _IPV4.unpack_from(frame, start)
    first, tos, length, ident, flags, ttl, protocol, _, src, dst = fields
    if first != _IPV4_WITHOUT_OPTIONS or flags & _FRAGMENT_MASK:
        raise Rejected(Reject.FOREIGN)
    checksum_ok = ipv4_checksum(frame[start : start + IPV4_BYTES]) == 0
    ip = Ip(src, dst, tos >> 2, tos & 3, ttl, 0, length, ident, flags >> _DONT_FRAGMENT_BIT & 1, checksum_ok)
    return ip, protocol, start + length


def _unpack_ipv6(frame: bytes, start: int) -> tuple[Ip, int, int]:
    fields: tuple[int, int, int, int, bytes, bytes] = _IPV6.unpack_from(frame, start)
    word, length, protocol, hop_limit, src, dst = fields
    if word >> 28 != 6:
        raise Rejected(Reject.FOREIGN)
    ip = Ip(src, dst, word >> 22 & 0x3F, word >> 20 & 3, hop_limit, word & 0xFFFFF, length)
    return ip, protocol, start + IPV6_BYTES + length


def _unpack_srh(frame: bytes, start: int) -> tuple[Srh, int]:
    protocol, octets, routing_type, segments_left, last_entry = _SRH.unpack_from(frame, start)
    if protocol != PROTOCOL_IPV6 or routing_type != SRH_ROUTING_TYPE:
        raise Rejected(Reject.FOREIGN)
    first = start + _SRH.size
    tlvs, end = first + _SEGMENT_BYTES * (last_entry + 1), first + 8 * octets
    if tlvs > end:
        raise Rejected(Reject.BAD_LENGTH)
    segments = tuple(frame[at : at + _SEGMENT_BYTES] for at in range(first, tlvs, _SEGMENT_BYTES))
    return Srh(segments, segments_left, frame[tlvs:end]), end
