"""Answers to ARP (RFC 826) and to neighbour solicitations (RFC 4861), which are the host's job."""

import struct

from dpkt import in_cksum

from mrcnic_model.wire.envelope import ETHERNET_BYTES, IPV6_BYTES, Ip, pack_ip

_ARP_REQUEST, _ARP_REPLY = (bytes.fromhex(f"0806 0001 0800 06 04 000{op}") for op in (1, 2))
_IPV6 = bytes.fromhex("86dd")
_ICMPV6, _ON_LINK = 58, 255
_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOLICITED, _OVERRIDE = 0x40, 0x20
_TARGET_MAC_OPTION = bytes([2, 1])
_ALL_NODES, _ALL_NODES_MAC = bytes.fromhex("ff02" + "00" * 13 + "01"), bytes.fromhex("333300000001")
_ND = struct.Struct(">BBHB3x16s")


def answer(frame: bytes, mac: bytes, address: bytes) -> bytes | None:
    """If the frame asks who has `address`, which may be of either version."""
    if frame[12:22] == _ARP_REQUEST and frame[38:42] == address:
        return frame[22:28] + mac + _ARP_REPLY + mac + address + frame[22:32]
    ip, message = frame[ETHERNET_BYTES:][:IPV6_BYTES], frame[ETHERNET_BYTES + IPV6_BYTES :]
    message, source = message[: int.from_bytes(ip[4:6])], ip[8:24]
    if frame[12:14] != _IPV6 or ip[6:8] != bytes([_ICMPV6, _ON_LINK]) or len(message) < _ND.size:
        return None
    kind, code, _, _, target = _ND.unpack_from(message)
    if (kind, code, target) != (_SOLICITATION, 0, address) or _checksum(ip[8:], message):
        return None
    # One from :: asks whether the address is free, and everybody is told that it is not.
    to, to_mac, flags = (source, frame[6:12], _SOLICITED) if any(source) else (_ALL_NODES, _ALL_NODES_MAC, 0)

    def advertisement(checksum: int) -> bytes:
        return _ND.pack(_ADVERTISEMENT, 0, checksum, flags | _OVERRIDE, address) + _TARGET_MAC_OPTION + mac

    message = advertisement(_checksum(address + to, advertisement(0)))
    return (
        to_mac + mac + _IPV6 + pack_ip(Ip(address, to, hop_limit=_ON_LINK), _ICMPV6, len(message)) + message
    )


def _checksum(addresses: bytes, message: bytes) -> int:
    return in_cksum(addresses + struct.pack(">II", len(message), _ICMPV6) + message)
