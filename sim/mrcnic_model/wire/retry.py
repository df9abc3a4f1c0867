"""The tag of link retry, and the frames that carry nothing else."""

from struct import Struct
from typing import NamedTuple

from mrcnic_hw.abi.llr import LINK_SOURCE, LLR_DESTINATION, LLR_ETHERTYPE, NUMBER_BITS, Kind

from .envelope import BadFrame

NUMBERS = 1 << NUMBER_BITS
CONTROL_BODY = (LLR_DESTINATION + LINK_SOURCE).ljust(56, b"\0")
"""An ACK, a NACK or an INIT without its tag."""
_TAG, _START, _END = Struct(">HH"), 12, 16
_ETHERTYPE = LLR_ETHERTYPE.to_bytes(2)


class Tag(NamedTuple):
    """Data has its own number. An ACK or a NACK has the one that is expected, and an INIT the one to come."""

    kind: Kind
    number: int


def tagged(frame: bytes, tag: Tag) -> bytes:
    return frame[:_START] + _TAG.pack(LLR_ETHERTYPE, tag.kind * NUMBERS + tag.number) + frame[_START:]


def tag_of(frame: bytes) -> Tag | None:
    """A frame that ends with its tag has none."""
    if len(frame) <= _END or not frame.startswith(_ETHERTYPE, _START):
        return None
    kind, number = divmod(_TAG.unpack_from(frame, _START)[1], NUMBERS)
    return Tag(Kind(kind), number)


def untagged(frame: bytes) -> bytes:
    """Of a frame that has a tag. A `BadFrame` stays one."""
    return type(frame)(frame[:_START] + frame[_END:])


class Onlooker:
    """Picks out, in one direction of a link, each frame once and in order."""

    def __init__(self) -> None:
        self._next = 0

    def news(self, frame: bytes) -> bytes:
        """The frame without its tag. Empty for one that is replayed, early, or the link's own."""
        if (tag := tag_of(frame)) is None:
            return frame
        sound = not isinstance(frame, BadFrame)
        if tag == (Kind.DATA, self._next):
            self._next = (self._next + sound) % NUMBERS
            return untagged(frame)
        if tag.kind is Kind.INIT and sound:
            self._next = tag.number
        return b""
