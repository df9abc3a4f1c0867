"""A trace of what each rank sends, receives and computes, and of what waits for what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ANY = -1
"""As the source or the tag of a receive."""


class Operation(NamedTuple):
    kind: str
    """`send`, `recv` or `calc`."""
    rank: int
    amount: int
    """Bytes, or nanoseconds."""
    peer: int
    tag: int
    cpu: int
    nic: int
    line: int
    """Of its file."""


@dataclass(frozen=True)
class Trace:
    """Operations are referred to by their indexes."""

    name: str
    """Its file, for messages."""
    ranks: int
    operations: Sequence[Operation]
    after_start: Mapping[int, Sequence[int]]
    """For an operation, those that wait until it has begun."""
    after_end: Mapping[int, Sequence[int]]

    def place(self, index: int) -> str:
        return f"{self.name}, line {self.operations[index].line}"
