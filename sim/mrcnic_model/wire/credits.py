"""The messages of credit flow control, and what a frame costs."""

from struct import Struct
from typing import NamedTuple, Self

from mrcnic_hw.abi.cbfc import (
    COUNT_BITS,
    CREDIT_BYTES,
    CREDIT_ORGANIZATION,
    CREDIT_TYPE_AND_OPCODE,
    HEADER_BYTES,
)
from mrcnic_hw.abi.llr import LINK_SOURCE

from .envelope import ETHERTYPE_IPV4, ETHERTYPE_IPV6
from .pause import PFC_DESTINATION

COUNTS = 1 << COUNT_BITS
_START = CREDIT_TYPE_AND_OPCODE + CREDIT_ORGANIZATION
_MESSAGE, _IP = Struct(">7sBII"), Struct(">HHHH")
_ETHERTYPE_AT, _TAG_BYTES, _FRAME_BYTES = 12, 4, 60


class CreditMessage(NamedTuple):
    """One end's totals for a channel: the credits that it has `consumed`, and the peer's that it `freed`."""

    dscp: int
    asks: bool
    consumed: int
    freed: int

    def pack(self) -> bytes:
        body = _MESSAGE.pack(_START, self.asks << 7 | self.dscp, self.consumed, self.freed)
        return (PFC_DESTINATION + LINK_SOURCE + body).ljust(_FRAME_BYTES, b"\0")

    @classmethod
    def unpack(cls, frame: bytes) -> Self | None:
        """None for any other frame."""
        if len(frame) < HEADER_BYTES or not frame.startswith(_START, _ETHERTYPE_AT):
            return None
        _, flags, consumed, freed = _MESSAGE.unpack_from(frame, _ETHERTYPE_AT)
        return cls(flags & 63, flags >= 128, consumed % COUNTS, freed % COUNTS)


def is_extension(frame: bytes) -> bool:
    """Whether it is a MAC control frame of any organization's own."""
    return len(frame) > 16 and frame.startswith(CREDIT_TYPE_AND_OPCODE, _ETHERTYPE_AT)


def dscp_and_cost(frame: bytes) -> tuple[int, int] | None:
    """By its IP header, which may lie behind one tag of any kind. None if it has none."""
    for start in (_ETHERTYPE_AT, _ETHERTYPE_AT + _TAG_BYTES) if len(frame) >= HEADER_BYTES else ():
        ethertype, first, ipv4_length, ipv6_length = _IP.unpack_from(frame, start)
        if ethertype == ETHERTYPE_IPV4:
            return first >> 2 & 63, -(-(start + 2 + ipv4_length) // CREDIT_BYTES)
        if ethertype == ETHERTYPE_IPV6:
            return first >> 6 & 63, -(-(start + 42 + ipv6_length) // CREDIT_BYTES)
    return None
