"""The tag that stands in a frame's source address between the edges of a scheduled fabric."""

from ipaddress import IPv6Address
from struct import Struct
from typing import NamedTuple, Self

from mrcnic_hw.abi.scheduled import NOTE_DESTINATION, Kind

_TAG = Struct(">BBHH")
_NOTE = Struct(">HIHBBH12xHH12xH6x")
_KINDS = frozenset(Kind)
_IPV6, _PAYLOAD_BYTES, _NO_NEXT_HEADER, _HOP_LIMIT, _PREFIX = 0x86DD, 6, 59, 255, 0xFD00


class Tag(NamedTuple):
    kind: Kind
    turn: int = 0
    """Of 256, how far along the live uplinks its container goes."""
    slot: int = 0
    number: int = 0
    """Of a request. In data, the cells from the frame's start to its container's end."""

    @classmethod
    def of(cls, frame: bytes) -> Self | None:
        if len(frame) < 12 or frame[6] not in _KINDS:
            return None
        kind, turn, slot, number = _TAG.unpack_from(frame, 6)
        return cls(Kind(kind), turn, slot, number)

    def put_on(self, frame: bytes) -> bytes:
        return with_source(frame, _TAG.pack(*self))

    def note(self, sender: int, receiver: int, dscp: int) -> bytes:
        """A frame of its own, between the edges of two rows."""
        fields = 6 << 28 | dscp << 22, _PAYLOAD_BYTES, _NO_NEXT_HEADER, _HOP_LIMIT
        return (
            NOTE_DESTINATION
            + _TAG.pack(*self)
            + _NOTE.pack(_IPV6, *fields, _PREFIX, sender, _PREFIX, receiver)
        )

    def describe(self) -> dict[str, object]:
        if self.kind is Kind.DATA:
            return {"slot": self.slot, "turn": self.turn, "cells_left": self.number}
        named = {"slot": self.slot, "request_number": self.number}
        unused = {Kind.REQUEST: "slot", Kind.EMPTY: "request_number"}.get(self.kind)
        return {name: value for name, value in named.items() if name != unused}


def with_source(frame: bytes, source: bytes) -> bytes:
    return frame[:6] + source + frame[12:]


def describe_note(frame: bytes) -> dict[str, object] | None:
    """None unless it is a request, a grant, or the word that a slot stays empty."""
    if (
        (tag := Tag.of(frame)) is None
        or tag.kind is Kind.DATA
        or len(frame) < 54
        or frame[12:14] != _IPV6.to_bytes(2)
    ):
        return None
    ends = {"ip_src": str(IPv6Address(frame[22:38])), "ip_dst": str(IPv6Address(frame[38:54]))}
    return {"kind": tag.kind.name.lower(), **ends, **tag.describe()}


def sender_of(note: bytes) -> int:
    return int.from_bytes(note[36:38])
