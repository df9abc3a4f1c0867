"""The units and limits that the registers share, and the checks of a value against them."""

from collections.abc import Iterable
from enum import IntEnum

TICK_NS = 128
"""The unit of the NIC's `time` input, and of every time in its registers."""
UNIT_LOG = 8
UNIT_BYTES = 1 << UNIT_LOG
"""The unit of `rcvd_bytes`, and of the fields that end in `_units`."""
RETRY_FOR_EVER = 25
RNR_FOR_EVER = 7
MAX_TIMEOUT_EXPONENT = 24
PRIORITIES = 8


class Balancer(IntEnum):
    OBLIVIOUS = 0
    SKIP = 1
    RECYCLE = 2


def within(name: str, value: int, lowest: int, highest: int) -> int:
    if not lowest <= value <= highest:
        raise ValueError(f"{name} must be {lowest} to {highest}, not {value}")
    return value


def mask_of(name: str, numbers: Iterable[int], count: int) -> int:
    chosen = set(numbers)
    if not chosen <= set(range(count)):
        raise ValueError(f"{name} must be from 0 to {count - 1}, not {sorted(chosen)}")
    return sum(1 << number for number in chosen)
