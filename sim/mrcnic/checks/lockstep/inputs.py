"""An input that a checker has seen, kept in case it leads to a mismatch."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False)
class Input:
    cycle: int
    taker: str | None
    """None for the pins."""
    name: str
    message: Any = None
    sampled: Any = None
    """What else the taker saw."""
