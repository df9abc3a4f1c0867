"""What a back end notes of a run as time passes. Noting it changes nothing, and takes bounded memory.

`rtl/cpp/recorder.h` and `model/recorder.py` follow the same rules.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy

FIRST_INTERVAL_NS = 125


class Measure(IntEnum):
    """A count is its cell's `sum`. A level adds each step to `sum`, and the step x its ns to `weight`."""

    LINK_BYTES = 0
    """A count for each sending port, with preamble, FCS and gap."""
    FAULT_DROPS = 1
    PAUSES = 2
    MARKS = 3
    TRIMS = 4
    QUEUE_BYTES = 5
    """A level for each sending port: its data frames, from their first byte in to their first byte out."""
    PLACED_BYTES = 6
    """A count for each node."""
    RETRANSMITS = 7
    """Writes of MRC with `rtx`, and of RC with a PSN that their QP has already passed."""
    SWITCH_DROPS = 8
    """Data frames that went in and have not come out."""
    CWND_BYTES = 9
    """A level for each row of a NIC's QP tables."""
    EVS_BAD = 10
    EVS_SKIPPED = 11
    RTT_NS = 12
    """For each row of a NIC's QP tables, the samples in `sum` and their number in `weight`."""
    LIMIT_MBPS = 13
    """A level for each row of a NIC's QP tables: DCQCN's limit, or 0 without one."""
    LIMITED = 14
    """1 while there is one."""


class Track(NamedTuple):
    """One measure of one port, node or QP. When it outgrows its cells, they are joined in pairs."""

    measure: Measure
    node: int
    subject: int
    doublings: int
    """A cell lasts `FIRST_INTERVAL_NS << doublings`."""
    cells: numpy.ndarray
    """A `sum` and a `weight` for each, from time 0 to the last that is used."""
