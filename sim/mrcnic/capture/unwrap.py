"""From what a capture tool or a mirror port wrote to the Ethernet frame that was on the wire.

dpkt takes each layer apart. It would go on to the last and build frames anew, with mended checksums and
lengths, so each is stopped at its own payload.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import dpkt
from dpkt import ethernet, pcap

from mrcnic_model.wire.envelope import ETHERTYPE_IPV4, ETHERTYPE_IPV6, ETHERTYPE_VLAN

UNKNOWN_MAC = bytes.fromhex("020000000000")
"""Stands for an address that the capture does not have."""
_MOST_LAYERS = 32


class Unwrapped(NamedTuple):
    frame: bytes
    """With at most one VLAN tag, the innermost. Empty if the capture holds no frame here."""
    outer_vlan: int | None = None
    """The id in the first of two tags."""


def _stopped(layer: Any) -> Any:
    """That layer of dpkt's, with empty tables of the layers that may follow it."""
    return type(layer)(layer.__name__, (layer,), {"_typesw": {}, "_protosw": {}})


_Ethernet, _Cooked, _Cooked2 = map(_stopped, (ethernet.Ethernet, dpkt.sll.SLL, dpkt.sll2.SLL2))
_Ip, _Ip6 = map(_stopped, (dpkt.ip.IP, dpkt.ip6.IP6))

Step = tuple["Layer", bytes] | Unwrapped
Layer = Callable[[bytes], Step]
"""Gives the next layer and its bytes, or the frame if there is no further wrapping."""


def unwrap(link_type: int, data: bytes) -> Unwrapped:
    layer = LINK_TYPES[link_type]
    try:
        for _ in range(_MOST_LAYERS):
            if isinstance(step := layer(data), Unwrapped):
                return step
            layer, data = step
    except (dpkt.UnpackError, struct.error, IndexError):
        pass
    return Unwrapped(b"")


def _ethernet(data: bytes) -> Step:
    outer = _Ethernet(data)
    if not isinstance(outer.data, bytes):
        return Unwrapped(b"")
    ethertype, tags = outer._next_type or outer.type, getattr(outer, "vlan_tags", [])
    if ethertype == ethernet.ETH_TYPE_TEB:
        return _ethernet, outer.data
    if tunnel := _tunnel(ethertype, outer.data):
        return tunnel
    tag = b""
    if tags and isinstance(inner := tags[-1], ethernet.VLANtag8021Q):
        tag = struct.pack(">HH", ETHERTYPE_VLAN, inner.pri << 13 | inner.cfi << 12 | inner.id)
    frame = outer.dst + outer.src + tag + ethertype.to_bytes(2) + outer.data
    return Unwrapped(frame, tags[0].id if len(tags) > 1 else None)


def _framed(ethertype: int, payload: bytes, source: bytes = UNKNOWN_MAC) -> Step:
    return _ethernet, UNKNOWN_MAC + source + ethertype.to_bytes(2) + payload


def _raw_ip(data: bytes) -> Step:
    return _framed(ETHERTYPE_IPV4 if data[0] >> 4 == 4 else ETHERTYPE_IPV6, data)


def _cooked(header: Any) -> Step:
    """Linux's, as from `tcpdump -i any`. It keeps the sender's address alone."""
    return _framed(header.ethtype, header.data, header.hdr[:6] if header.hlen == 6 else UNKNOWN_MAC)


def _tunnel(ethertype: int, data: bytes) -> Step | None:
    """What an IP packet carries, if it is a tunnel's. SRv6 is none: that is a part of MRC."""
    if ethertype not in (ETHERTYPE_IPV4, ETHERTYPE_IPV6):
        return None
    try:
        ip = _Ip(data) if ethertype == ETHERTYPE_IPV4 else _Ip6(data)
    except (dpkt.UnpackError, AttributeError):  # The second is dpkt's, for some orders of IPv6's headers.
        return None
    protocol, fragment = getattr(ip, "p", None), getattr(ip, "extension_hdrs", {}).get(_FRAGMENT)
    if getattr(ip, "offset", 0) or (fragment is not None and fragment.frag_off):
        return None
    if protocol == dpkt.ip.IP_PROTO_GRE:
        return _gre, ip.data
    if protocol == dpkt.ip.IP_PROTO_IPIP or (protocol == dpkt.ip.IP_PROTO_IP6 and isinstance(ip, _Ip)):
        return _raw_ip, ip.data
    if protocol == dpkt.ip.IP_PROTO_UDP and len(ip.data) >= dpkt.udp.UDP_HDR_LEN:
        udp = dpkt.udp.UDP(ip.data)
        return (_UDP_PORTS[udp.dport], udp.data) if udp.dport in _UDP_PORTS else None
    return None


def _gre(data: bytes) -> Step:
    gre = dpkt.gre.GRE()
    dpkt.Packet.unpack(gre, data)
    payload = gre.data[struct.calcsize("".join(["!", *gre.opt_fields_fmts()[1]])) :]
    if gre.p == _ERSPAN:  # Type I has no sequence number and no header.
        return _ethernet, payload[8:] if gre.flags & dpkt.gre.GRE_SP else payload
    if gre.p == _ERSPAN_III:
        (flags,) = struct.unpack_from(">10xH", payload)
        has_subheader, is_ip = flags & 1, flags >> 10 & 0x1F == 2
        return _raw_ip if is_ip else _ethernet, payload[12 + 8 * has_subheader :]
    return _framed(gre.p, payload)


def _geneve(data: bytes) -> Step:
    first, ethertype = struct.unpack_from(">BxH", data)
    return _framed(ethertype, data[8 + 4 * (first & 0x3F) :])


def _tzsp(data: bytes) -> Step:
    """Its tags end with a 1. A 0 is padding, and any other has a length."""
    (medium,), at = struct.unpack_from(">2xH", data), 4
    while data[at] != 1:
        at += 2 + data[at + 1] if data[at] else 1
    return (_ethernet, data[at + 1 :]) if medium == 1 else Unwrapped(b"")


_ERSPAN, _ERSPAN_III, _FRAGMENT = 0x88BE, 0x22EB, dpkt.ip.IP_PROTO_FRAGMENT
_UDP_PORTS: dict[int, Layer] = {
    **dict.fromkeys((4789, 8472), lambda vxlan: (_ethernet, vxlan[8:])),
    6081: _geneve,
    37008: _tzsp,
}
LINK_TYPES: dict[int, Layer] = {
    pcap.DLT_EN10MB: _ethernet,
    pcap.DLT_LINUX_SLL: lambda data: _cooked(_Cooked(data)),
    pcap.DLT_LINUX_SLL2: lambda data: _cooked(_Cooked2(data)),
    # Raw IP has had three numbers, and each version of IP has one of its own.
    **dict.fromkeys((12, 14, 101, pcap.DLT_IPV4, pcap.DLT_IPV6), _raw_ip),
    **dict.fromkeys((0, 108), lambda loopback: (_raw_ip, loopback[4:])),
}
