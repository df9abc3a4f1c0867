"""The settings and the block of a NIC's priority flow control."""

from collections.abc import Callable

from mrcnic_hw.abi.blocks import OPTIONS, Block
from mrcnic_hw.abi.records import Access, Field, Register
from mrcnic_hw.abi.settings import Settings, setting
from mrcnic_hw.abi.units import PRIORITIES, TICK_NS, mask_of, within

RC_DSCP = 24
QUANTUM_BITS = 512
QUANTUM_FRACTION_BITS = 12
_STEP_GBPS = QUANTUM_BITS / TICK_NS / (1 << QUANTUM_FRACTION_BITS)
_LONGEST_FRAME_QUANTA = 69


def priority_of(dscp: int) -> int:
    """The PFC priority that switches customarily give a code point."""
    return dscp >> 3


def _mask(name: str) -> Callable[[tuple[int, ...]], int]:
    return lambda priorities: mask_of(name, priorities, PRIORITIES)


class Pfc(Settings):
    """Priority flow control on all of a NIC's ports."""

    # fmt: off
    obeyed: tuple[int, ...] = setting(
        "The priorities whose pauses are obeyed.",
        bits=PRIORITIES, default=tuple(range(PRIORITIES)), reset=0, encode=_mask("obeyed"), key=None)
    sent: tuple[int, ...] = setting(
        "The priorities that a port pauses while its lane is crowded.",
        bits=PRIORITIES, default=(priority_of(RC_DSCP),), reset=0, encode=_mask("sent"), key=None)
    link_gbps: float = setting(
        "A pause is measured in bit times.",
        bits=21, step=_STEP_GBPS, field="quanta_per_tick", default=100, lowest=_STEP_GBPS, key=None,
        coded="How many times 512 bits a port carries in a tick, in 4096ths.")
    quanta: int = setting(
        "The length of a pause: at least 138, and two ticks' worth. It is repeated when half has passed.",
        default=0xFFFF, key=None)
    # fmt: on

    def __post_init__(self) -> None:
        self.registers()

    def registers(self) -> dict[str, dict[str, int]]:
        fields = self.fields()
        per_tick = fields["quanta_per_tick"]
        # Half a pause must outlast a tick, and the frame that its repetition waits for.
        fewest = 2 * max(-(-per_tick >> QUANTUM_FRACTION_BITS), _LONGEST_FRAME_QUANTA)
        pause_ticks = (within("quanta", self.quanta, fewest, 0xFFFF) << QUANTUM_FRACTION_BITS) // per_tick
        return {
            "pfc_quanta": {f"priority{priority}": self.quanta for priority in range(PRIORITIES)},
            "pfc": fields | {"refresh_ticks": min(pause_ticks // 2, 0xFFFF)},
        }


PFC_BLOCK = Block(
    "pfc",
    OPTIONS["pfc"],
    Register(
        "pfc",
        OPTIONS["pfc"] + 0x10,
        Access.READ_WRITE,
        "Priority flow control, on every port. Change it only while no pause is in force.",
        Field("refresh_ticks", 16, "A port repeats its pause this often.", 1024),
        *Pfc.register_fields(),
    ),
    Register(
        "pfc_quanta",
        OPTIONS["pfc"] + 0x20,
        Access.READ_WRITE,
        "The length of the pauses that are sent.",
        *(Field(f"priority{priority}", 16, "In quanta.", 0xFFFF) for priority in range(PRIORITIES)),
    ),
    counters={
        "pauses_sent": "PFC frames sent that pause, and do not resume.",
        "pauses_received": "PFC frames received that pause a priority that is obeyed.",
    },
)
