"""The compact CSIG tag, its registers and its counters. `docs/design/telemetry.md` says what they do."""

from mrcnic_hw.abi.blocks import OPTIONS, Block
from mrcnic_hw.abi.records import Access, Field, Register

CSIG_ETHERTYPE = 0x9900
"""Our choice, for CSIG leaves it to a setting."""
TAG_FIELDS = {"frozen": 1, "locator": 6, "value": 5, "reserved": 1, "type": 3}
"""The bits after the EtherType, lowest first."""
LOCATORS = 1 << TAG_FIELDS["locator"]
LOAD_TYPE = 7
"""CSIG's own signals are 0 to 3."""
FULL_LOAD = 16
"""The value of a port that is always busy and has no queue."""
MOST_LOAD = (1 << TAG_FIELDS["value"]) - 1
ECHOED = MOST_LOAD + 1
"""Is added to the value in a SACK, and in a controller's signal. Both have 0 if the request had no tag."""
ECHO_BITS = ECHOED.bit_length()
SCALE_SHIFT = 18
CARRIED_BITS = 16
"""An output counts up to so many bits of cells in an interval."""

_ETHERTYPE = Field("ethertype", 16, "Of the tag. It must be the same in the whole fabric.", CSIG_ETHERTYPE)
CSIG_BLOCK = Block(
    "csig",
    OPTIONS["csig"],
    Register("csig", OPTIONS["csig"] + 4, Access.READ_WRITE, "The CSIG tag, on every port.", _ETHERTYPE),
)

_IN_SWITCH = 0x8E0
CSIG = Register(
    "csig",
    _IN_SWITCH + 4,
    Access.READ_WRITE,
    "The CSIG tag, on every port.",
    _ETHERTYPE,
    Field("interval_cycles", 16, "Each output counts what it carries in so many cycles, and one more.", 1023),
)
MOST_INTERVAL_CYCLES = 1 << CSIG.fields["interval_cycles"].bits
CSIG_PORT = Register(
    "csig_port",
    _IN_SWITCH + 8,
    Access.READ_WRITE,
    "Sets up one output for CSIG. It may be written under traffic.",
    Field("port", 7, "The output."),
    Field("locator", TAG_FIELDS["locator"], "What it writes beside a value."),
    Field("scale", 19, "2^22 over the cells that its link carries in two intervals. With 0 it removes tags."),
)
SWITCH_CSIG_BLOCK = Block(
    "csig",
    _IN_SWITCH,
    CSIG,
    CSIG_PORT,
    counters={
        "csig_frames": "Frames that began to leave with a CSIG tag.",
        "csig_written": "Those in which this switch raised the value.",
    },
    size=0x20,
)
