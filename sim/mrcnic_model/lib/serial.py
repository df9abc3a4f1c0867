"""Numbers that wrap."""

from mrcnic_hw.abi.rccc import CREDIT_BITS

PSN_MASK = (1 << 24) - 1
MSN_MASK = (1 << 16) - 1
"""Also that of ring indices."""
STAMP_MASK = (1 << 16) - 1
CREDIT_MASK = (1 << CREDIT_BITS) - 1
TIME_MASK = (1 << 32) - 1
_STAMP_QUARTER = 1 << 14


def shuffle(lfsr: int) -> int:
    """The next of a 16-bit linear-feedback shift register's 65,535 values."""
    return lfsr >> 1 ^ 0xB400 * (lfsr & 1)


def no_round_trip(now: int) -> int:
    """A timestamp that is 2 to 4 ms ahead, from which a sender takes no sample."""
    return (now // _STAMP_QUARTER + 2) % 4 * _STAMP_QUARTER


def before(a: int, b: int, mask: int) -> bool:
    return (a - b) & mask > mask >> 1


def signed(value: int, mask: int) -> int:
    """The bits of `value` under `mask`, read as two's complement."""
    half = (mask >> 1) + 1
    return (value + half & mask) - half
