"""Entropy values (EVs), given one by one or generated from fields (MRC 9.4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from mrcnic_hw.abi.units import within

ENTROPY_BITS = 32
USID_BITS = 16
USIDS_PER_CONTAINER = 6
CONTAINER_BITS = USID_BITS * USIDS_PER_CONTAINER
"""What follows the locator in an address."""
MAX_EVS = 256


@dataclass(frozen=True, kw_only=True)
class Ev:
    """One path: an entropy or, under SRv6, a stack of uSIDs."""

    entropy: int = 0
    """Flow label above UDP source port."""
    usids: tuple[int, ...] = ()
    srh_usids: tuple[int, ...] = ()
    """Those that follow, in the SRH."""
    port: int | None = None
    """None means each port of the profile."""

    def __post_init__(self) -> None:
        within("entropy", self.entropy, 0, (1 << ENTROPY_BITS) - 1)
        for name, usids in (("usids", self.usids), ("srh_usids", self.srh_usids)):
            within(f"the number of {name}", len(usids), 0, USIDS_PER_CONTAINER)
            for usid in usids:
                within(f"each of {name}", usid, 1, (1 << USID_BITS) - 1)


@dataclass(frozen=True)
class EvField:
    """`width` bits of a generated EV, which take every value from `minimum` to `maximum`."""

    width: int
    minimum: int
    maximum: int

    def __post_init__(self) -> None:
        within("width", self.width, 1, ENTROPY_BITS)
        within("maximum", self.maximum, 0, (1 << self.width) - 1)
        within("minimum", self.minimum, 0, self.maximum)


def generate_evs(fields: Sequence[EvField], *, srv6: bool = False) -> list[Ev]:
    """Every combination of the fields' values. The first field changes fastest.

    Fields fill an entropy from its lowest bit. With `srv6` they fill the stack from its first uSID, and
    after six uSIDs go on in the SRH.
    """
    bits = 2 * CONTAINER_BITS if srv6 else ENTROPY_BITS
    within("the sum of the fields' widths", sum(field.width for field in fields), 1, bits)
    within("the number of EVs", prod(field.maximum - field.minimum + 1 for field in fields), 1, MAX_EVS)
    placed, offset = [], 0
    for field in fields:
        shift = bits - offset - field.width if srv6 else offset
        placed.append([value << shift for value in range(field.minimum, field.maximum + 1)])
        offset += field.width
    values = [sum(parts) for parts in product(*reversed(placed))]
    if srv6:
        return [Ev(usids=usids_of(value >> CONTAINER_BITS), srh_usids=usids_of(value)) for value in values]
    return [Ev(entropy=value) for value in values]


def container(usids: Sequence[int]) -> int:
    """The uSIDs as they follow the locator, the first highest."""
    return sum(usid << CONTAINER_BITS - USID_BITS * place for place, usid in enumerate(usids, 1))


def usids_of(packed: int) -> tuple[int, ...]:
    usids = [packed >> shift & (1 << USID_BITS) - 1 for shift in range(0, CONTAINER_BITS, USID_BITS)]
    while usids and not usids[0]:
        del usids[0]
    return tuple(reversed(usids))
