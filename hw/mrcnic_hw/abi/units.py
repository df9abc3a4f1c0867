"""The units and limits that the registers share."""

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
