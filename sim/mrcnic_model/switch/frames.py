"""What a switch works out from a frame, and the changes that it makes."""

from struct import Struct

from mrcnic_model.wire.outermost import IPV4_UNCOUNTED_BYTES, IPV6_UNCOUNTED_BYTES, Header, is_ipv6

_ROUTING = 43
_SRH_WITH_ONE_LEFT = b"\x04\x01"
_SRH_END_BYTES = 78
_IPV4_EDITED = Struct(">14xHH6xH")
_TWO_WORDS = Struct(">HH")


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
    return int.from_bytes(frame[42:44]) if frame[38:42] == locator and is_ipv6(frame) else None


def popped(frame: bytes) -> bytes:
    """The frame without its first uSID. After a container's last, the SRH's segment takes over (RFC 9800)."""
    rest = frame[44:54]
    continues = frame[20] == _ROUTING and frame[56:58] == _SRH_WITH_ONE_LEFT and len(frame) >= _SRH_END_BYTES
    if continues and not any(rest):
        return b"".join((frame[:38], frame[62:_SRH_END_BYTES], frame[54:57], b"\0", frame[58:]))
    return b"".join((frame[:42], rest, bytes(2), frame[54:]))


def trimmed(frame: bytes, header: Header, size: int, dscp: int) -> bytes:
    """A frame that was cut to `size`, with a new DSCP and, if that shortened it, a new IP length."""
    return _rewritten(frame, dscp << 2 | header.ecn, size if size < header.size else None)


def marked(frame: bytes, header: Header) -> bytes:
    """The frame with its ECN field at CE."""
    return _rewritten(frame, header.dscp << 2 | 3, None)


def _rewritten(frame: bytes, traffic_class: int, size: int | None) -> bytes:
    if is_ipv6(frame):
        first = int.from_bytes(frame[14:16]) & 0xF00F | traffic_class << 4
        length = frame[18:20] if size is None else (size - IPV6_UNCOUNTED_BYTES).to_bytes(2)
        return b"".join((frame[:14], first.to_bytes(2), frame[16:18], length, frame[20:]))
    old_first, old_length, checksum = _IPV4_EDITED.unpack_from(frame)
    first = old_first & 0xFF00 | traffic_class
    new_length = old_length if size is None else size - IPV4_UNCOUNTED_BYTES
    total = (checksum ^ 0xFFFF) + (old_first ^ 0xFFFF) + first + (old_length ^ 0xFFFF) + new_length
    checksum = ((total - 1) % 0xFFFF + 1) ^ 0xFFFF
    edited = _TWO_WORDS.pack(first, new_length)
    return b"".join((frame[:14], edited, frame[18:24], checksum.to_bytes(2), frame[26:]))
