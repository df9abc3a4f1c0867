"""The tag, settings and counters of link retry. `docs/design/link-options.md` says what they do."""

from enum import IntEnum

from mrcnic_hw.abi.blocks import OPTIONS, Block
from mrcnic_hw.abi.records import Access, Field, Register
from mrcnic_hw.abi.settings import Settings, setting
from mrcnic_hw.abi.sizes import powers_of_two
from mrcnic_hw.abi.units import TICK_NS

LLR_ETHERTYPE = 0x88B6
"""The second of the two that IEEE 802 keeps for experiments."""
LLR_DESTINATION = bytes.fromhex("0180c200000e")
LINK_SOURCE = bytes.fromhex("020000000000")
"""Of the frames that one end of a link makes for the other."""
NUMBER_BITS = 14
LLR_SIZES = [0, *powers_of_two(4096, 1 << 22)]
LLR_SIZE_DOC = "Each port's replay buffer, for link retry. 0 leaves it out."


class Kind(IntEnum):
    """The two bits above a tag's number."""

    DATA = 0
    ACK = 1
    NACK = 2
    INIT = 3


class Llr(Settings):
    """Link retry on all of a NIC's or a switch's ports."""

    # fmt: off
    timeout_ns: float = setting(
        "Replay after so long without progress. Allow for a round trip, three frames and the ACK's delay.",
        bits=16, step=TICK_NS, field="timeout_ticks", default=7168, lowest=TICK_NS, shown="by the cables")
    ack_delay_ns: float = setting(
        "An ACK waits this long for further frames.",
        bits=8, step=TICK_NS, field="ack_ticks", default=512, shown="6,400 bytes' time")
    retries: int = setting(
        "After so many timeouts in a row, the next one flushes the buffer.", bits=4, default=7)
    # fmt: on


LLR_COUNTERS = {
    "llr_replayed": "Frames sent again over a link.",
    "llr_timeouts": "Replays that the timer began, and no NACK.",
    "llr_flushes": "Times that a link was given up, with all that it had not acknowledged.",
    "llr_unprotected": "Frames sent without a tag, between a flush and the peer's answer.",
    "llr_nacks": "NACKs sent.",
    "llr_discarded": "Frames received out of order or twice, and dropped.",
}


def most_frames(llr_bytes: int) -> int:
    """That a replay buffer can list."""
    return min(llr_bytes // 64, 1 << NUMBER_BITS - 2)


def check_llr_bytes(llr_bytes: int, longest_bytes: int) -> None:
    if 0 < llr_bytes < 2 * longest_bytes:
        raise ValueError(f"llr_bytes must hold two frames of {longest_bytes} bytes, not {llr_bytes}")


def tick_register(name: str, offset: int) -> Register:
    """A switch is not told the time."""
    field = Field("cycles", 16, f"The cycles in a tick of {TICK_NS} ns, less one.", 31)
    return Register(f"{name}_tick", offset, Access.READ_WRITE, f"The clock of `{name}`'s timers.", field)


def _settings(block: int) -> Register:
    return Register(
        "llr",
        block + 4,
        Access.READ_WRITE,
        "Link retry, on every port.",
        *Llr.register_fields(),
        Field(
            "enabled", 1, "Protect the frames that are sent. Those of the peer are answered even without it."
        ),
    )


_IN_SWITCH = 0xE00
LLR = _settings(OPTIONS["llr"])
LLR_BLOCK = Block("llr", OPTIONS["llr"], LLR, counters=LLR_COUNTERS)
SWITCH_LLR_BLOCK = Block(
    "llr",
    _IN_SWITCH,
    _settings(_IN_SWITCH),
    tick_register("llr", _IN_SWITCH + 8),
    counters=LLR_COUNTERS,
    size=0x100,
)
