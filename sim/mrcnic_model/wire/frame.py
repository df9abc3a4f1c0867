"""Frames whose payload and CRC are built only if something reads them.

The headers are always real bytes, so switches and lanes treat such a frame as they do any other.
"""

from collections.abc import Callable
from dataclasses import dataclass

from .outermost import Header


@dataclass(slots=True, eq=False)
class Excerpt:
    """The bytes that `pattern(seed, offset, length)` would give. It is never empty."""

    pattern: Callable[[int, int, int], bytes]
    seed: int
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __bytes__(self) -> bytes:
        return self.pattern(self.seed, self.offset, self.length)


Payload = bytes | Excerpt


@dataclass(slots=True, eq=False)
class Tail:
    """What follows a write's headers: its payload, any pad, and the CRC that its sender would have given."""

    payload: Excerpt
    size: int
    headers: bytes
    """From the inner IP header on, as they were sent. The CRC is wrong for any that differ where it looks."""
    trailer: Callable[[bytes, bytes], bytes]
    """Gives the pad and the CRC, from the headers and the payload."""

    def __bytes__(self) -> bytes:
        payload = bytes(self.payload)
        return payload + self.trailer(self.headers, payload)


class Frame:
    """`head` and then `tail`, without the FCS. Its bytes never change: an edit makes another."""

    __slots__ = ("head", "header", "identity", "size", "tail", "traffic_class")

    def __init__(self, head: bytes, tail: Tail | None = None) -> None:
        self.head = head
        self.tail = tail
        self.size = len(head) if tail is None else len(head) + tail.size
        self.header: Header | None = None
        """What a switch has read, kept for the next."""
        self.identity: bytes | None = None
        self.traffic_class = 0
        """Those two are what a recorder has read, likewise."""

    def __bytes__(self) -> bytes:
        return self.head if self.tail is None else self.head + bytes(self.tail)

    def first(self, count: int) -> bytes:
        """So many of its bytes, or all if it has fewer."""
        return (self.head if count <= len(self.head) else bytes(self))[:count]
