"""How the parameters of a design are declared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any


def powers_of_two(lowest: int, highest: int) -> list[int]:
    return [1 << bit for bit in range(lowest.bit_length() - 1, highest.bit_length())]


def size(default: Any, legal: Sequence[int] | str, doc: str) -> Any:
    """`legal` has the values that it may have, or for what is no number says them in words."""
    words = legal
    if isinstance(legal, range):
        kind = "a whole number" if legal.step == 1 else f"a multiple of {legal.step}"
        words = f"{kind} from {legal[0]} to {legal[-1]}"
    elif isinstance(legal, list):
        words = f"a power of two from {legal[0] or legal[1]} to {legal[-1]}" + ", or 0" * (0 in legal)
    return field(default=default, metadata={"legal": legal, "words": words, "doc": doc})


@dataclass(frozen=True, kw_only=True)
class Sizes:
    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if each.type is int and (type(value) is not int or value not in each.metadata["legal"]):
                raise ValueError(f"{each.name} must be {each.metadata['words']}, not {value!r}")
