"""A flat design: a node for each thing that holds a value, with the Verilog that works that value out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

WORD_BITS = 64
TARGET, ASSIGNED = "\0", "\1"
"""In a node's text: its own name, and what is to follow each assignment to a register or a RAM."""


class Kind(Enum):
    INPUT = auto()
    OUTPUT = auto()
    WIRE = auto()
    """Its text is an expression, as is an output's. That of the others is statements."""
    BLOCK = auto()
    REGISTER = auto()
    RAM = auto()


@dataclass(eq=False, slots=True)
class Node:
    kind: Kind
    number: int
    """In the order of the source."""
    name: str
    width: int
    module: str = ""
    rows: int = 0
    reset: str | None = None
    """What `rst` makes of a register, if its text leaves that out."""
    text: list["str | Operand"] = field(default_factory=list)

    @property
    def is_logic(self) -> bool:
        """It holds nothing from one cycle to the next."""
        return self.kind in (Kind.OUTPUT, Kind.WIRE, Kind.BLOCK)

    def reads(self) -> Iterator["Node"]:
        """Once for each time that its text names one."""
        for part in self.text:
            if not isinstance(part, str):
                yield from (piece.node for piece, _ in groupby(part) if piece.node)


class Piece(NamedTuple):
    """Bits of a node from `low` on, or with no node the constant `low`."""

    node: Node | None
    low: int
    width: int

    def cut(self, low: int, width: int) -> "Piece":
        if self.node:
            return Piece(self.node, self.low + low, width)
        return Piece(None, self.low >> low & (1 << width) - 1, width)


Operand = tuple[Piece, ...]
"""The least significant first."""


def joined(pieces: Iterable[Piece]) -> Operand:
    """With neighbours that continue each other made one."""
    whole: list[Piece] = []
    for piece in pieces:
        node, low, width = whole[-1] if whole else piece
        if not whole or node is not piece.node or (node and piece.low != low + width):
            whole.append(piece)
        else:
            whole[-1] = Piece(node, low if node else low | piece.low << width, width + piece.width)
    return tuple(whole)
