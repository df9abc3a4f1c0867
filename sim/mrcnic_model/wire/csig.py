"""The compact CSIG tag. It follows a frame's MAC addresses, and its VLAN tag if it has one."""

from typing import NamedTuple, Self

from mrcnic_hw.abi.csig import CSIG_ETHERTYPE, LOAD_TYPE

CSIG_BYTES = 4
_AFTER_ADDRESSES = 12


class Csig(NamedTuple):
    """By default, as a NIC sends it."""

    type: int = LOAD_TYPE
    reserved: int = 0
    value: int = 0
    locator: int = 0
    frozen: int = 0
    """CSIG's `d`: a switch has trimmed the frame, and no other may write."""

    def pack(self) -> bytes:
        high = self.type << 13 | self.reserved << 12 | self.value << 7
        return (high | self.locator << 1 | self.frozen).to_bytes(2)

    @classmethod
    def unpack(cls, raw: bytes) -> Self:
        word = int.from_bytes(raw)
        return cls(word >> 13, word >> 12 & 1, word >> 7 & 31, word >> 1 & 63, word & 1)


def with_tag(frame: bytes, tag: Csig, ethertype: int = CSIG_ETHERTYPE, at: int = _AFTER_ADDRESSES) -> bytes:
    return b"".join((frame[:at], ethertype.to_bytes(2), tag.pack(), frame[at:]))


def without_tag(
    frame: bytes, ethertype: int = CSIG_ETHERTYPE, at: int = _AFTER_ADDRESSES
) -> tuple[bytes, Csig | None]:
    """A frame that ends with its tag has none. A `BadFrame` stays one."""
    end = at + CSIG_BYTES
    if len(frame) <= end or not frame.startswith(ethertype.to_bytes(2), at):
        return frame, None
    return type(frame)(frame[:at] + frame[end:]), Csig.unpack(frame[at + 2 : end])
