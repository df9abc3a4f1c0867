"""The registers and counters of routing notifications. `docs/design/switch-options.md` says what they do."""

from mrcnic_hw.abi.blocks import Block
from mrcnic_hw.abi.records import Access, Field, Register, reserved

NOTICE_ROWS = 32
"""The rows of the route table that one notice covers."""
PERIODS_PER_AGE = 4
"""What has not been said again for two ages is forgotten."""
NOTICE_SOURCE = bytes.fromhex("020000010000")
_MASK_WORDS = 4

ARN = Register(
    "arn",
    0x704,
    Access.READ_WRITE,
    "Routing notifications. Write it once every row below `route_rows` has been written.",
    *(
        Field(
            f"neighbours{at}",
            32,
            f"A bit for each of ports {32 * at} to {32 * at + 31} that leads to a switch.",
        )
        for at in range(_MASK_WORDS)
    ),
    Field(
        "period_cycles", 24, "How soon notices are sent again. With 0 none is, and those heard lapse at once."
    ),
    reserved(8),
)
ARN_OUTCOME_COUNTERS = {"arn_frames_in": "Notices received from a neighbour and consumed."}
ARN_BLOCK = Block(
    "arn", 0x700, ARN, counters=ARN_OUTCOME_COUNTERS | {"arn_frames_out": "Notices sent."}, size=0x100
)
