"""The frames of routing notifications. The header's fields are those of the IETF's drafts, in our layout."""

from struct import Struct
from typing import NamedTuple, Self

NOTICE_DESTINATION = bytes.fromhex("0180c200000e")
NOTICE_ETHERTYPE = 0x88B5
"""The first of the two that IEEE 802 keeps for experiments."""
FAILURE, WORST, HAS_PATH = 3, 255, 0x40
_HEADER = NOTICE_ETHERTYPE.to_bytes(2) + bytes([FAILURE, 0, WORST, HAS_PATH])
_NOTICE = Struct(">6s6s6sII")
_MIN_FRAME_BYTES = 60


class Notice(NamedTuple):
    """Bit `n` of `lost` says that the sender cannot reach row `first_row + n` of the route table."""

    source: bytes
    first_row: int
    lost: int
    destination: bytes = NOTICE_DESTINATION

    def pack(self) -> bytes:
        fields = self.destination, self.source, _HEADER, self.first_row, self.lost
        return _NOTICE.pack(*fields).ljust(_MIN_FRAME_BYTES, b"\0")

    @classmethod
    def unpack(cls, frame: bytes) -> Self | None:
        """None for any other frame."""
        if len(frame) < _NOTICE.size or frame[12:18] != _HEADER:
            return None
        destination, source, _, first_row, lost = _NOTICE.unpack_from(frame)
        return cls(source, first_row, lost, destination)

    def describe(self) -> dict[str, object]:
        return {
            "kind": "arn",
            "eth_dst": self.destination.hex(":"),
            "eth_src": self.source.hex(":"),
            "ethertype": NOTICE_ETHERTYPE,
            "arn_type": FAILURE,
            "first_row": self.first_row,
            "lost_rows": [self.first_row + bit for bit in range(32) if self.lost >> bit & 1],
        }
