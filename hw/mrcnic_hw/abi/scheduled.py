"""The registers and counters of a scheduled fabric. `docs/design/switch-options.md` says what they do."""

from enum import IntEnum
from functools import cache

from mrcnic_hw.abi.blocks import Block
from mrcnic_hw.abi.pfc import RC_DSCP
from mrcnic_hw.abi.records import Access, Field, Register, reserved

MAX_EDGE_PORTS = 64
EDGE_DATA_BITS = 512
"""An edge finds all that it needs of a frame in one beat."""
NOTE_DESTINATION = bytes.fromhex("020000010000")
RESERVE_SHARE = 4
"""An edge pauses its host while no more than one container in this many is free."""


class Kind(IntEnum):
    """The first byte of a tag. Each has the group bit, which no real source address has."""

    DATA = 0xF1
    REQUEST = 0xF3
    GRANT = 0xF5
    EMPTY = 0xF7


class Work(IntEnum):
    """What an edge's sender did, in its tap."""

    NONE = 0
    FRAME = 1
    GRANT = 2
    VISIT = 3


class Source(IntEnum):
    """Where a frame that leaves an edge came from. No note goes to a host."""

    PLAIN = 0
    CONTAINERS = 1
    NOTES = 2


SCHEDULED = Register(
    "scheduled",
    0x904,
    Access.READ_WRITE,
    "Settings that all edges share.",
    Field(
        "dscp", 6, "Frames with it are scheduled. It must belong to the last class, a lossless one.", RC_DSCP
    ),
    reserved(10),
    Field("patience_visits", 16, "A queue with no grant for so many visits loses a container at each.", 32),
    Field("visit_cycles", 24, "From a visit to one queue until the visit to the next.", 64),
    reserved(8),
    Field("timeout_cycles", 24, "How long the oldest slot waits, with those that are open by then.", 16384),
)
SCHEDULED_COUNTERS = {
    "requests_out": "Requests sent, each for one container.",
    "requests_repeated": "Those of them that a long wait caused.",
    "grants_out": "Grants sent.",
    "containers_out": "Containers that a grant released.",
    "containers_flushed": "Containers given up for want of a grant.",
    "slots_expired": "Slots given up for want of their container's last frame.",
    "notes_spilled": "Requests and grants that found their FIFO full.",
    "dropped_intake": "Frames from a host that were bad or too long, or found its edge full.",
    "dropped_late": "Frames of a container whose slot was not open, or had no room.",
}


@cache
def scheduled_block(edge_ports: int) -> Block:
    rows = Register(
        "edge_rows",
        0x910,
        Access.READ_WRITE,
        "The row of each edge's host. An edge with 0 passes every frame as it is.",
        *(Field(f"row{port}", 16, f"Of port {port}.") for port in range(edge_ports)),
    )
    return Block("scheduled", 0x900, SCHEDULED, rows, counters=SCHEDULED_COUNTERS, size=0x100)
