"""The settings of a NIC that is built with `roce`."""

from dataclasses import dataclass

from mrcnic_firmware.hardware import port_mask, within
from mrcnic_hw.abi.dcqcn import Dcqcn
from mrcnic_hw.abi.nic import ROCE_NIC_REGISTERS
from mrcnic_hw.abi.options import NicOptions
from mrcnic_hw.abi.roce import QUANTUM_BITS, QUANTUM_FRACTION_BITS
from mrcnic_hw.abi.settings import Setting
from mrcnic_hw.abi.units import PRIORITIES, TICK_NS

RC_DSCP = 24
_LONGEST_FRAME_QUANTA = 69

Registers = dict[str, dict[str, int]]


def priority_of(dscp: int) -> int:
    """The PFC priority that switches customarily give a code point."""
    return dscp >> 3


@dataclass(frozen=True, kw_only=True)
class Pfc:
    """Priority flow control on all of a NIC's ports."""

    link_gbps: float = 100
    """A pause is measured in bit times."""
    obeyed: tuple[int, ...] = tuple(range(PRIORITIES))
    sent: tuple[int, ...] = (priority_of(RC_DSCP),)
    """The priorities that a port pauses while its lane holds more than the NIC's `crowded_bytes`."""
    quanta: int = 0xFFFF
    """The length of those pauses. Each is repeated when half of it has passed."""

    def __post_init__(self) -> None:
        self.registers()

    def registers(self) -> Registers:
        fields = ROCE_NIC_REGISTERS["pfc"].fields
        step_gbps = QUANTUM_BITS / TICK_NS / (1 << QUANTUM_FRACTION_BITS)
        per_tick = Setting(
            "", name="link_gbps", bits=fields["quanta_per_tick"].bits, step=step_gbps, lowest=step_gbps
        ).code(self.link_gbps)
        # Half a pause must outlast a tick, and the frame that its repetition waits for.
        fewest = 2 * max(-(-per_tick >> QUANTUM_FRACTION_BITS), _LONGEST_FRAME_QUANTA)
        pause_ticks = (within("quanta", self.quanta, fewest, 0xFFFF) << QUANTUM_FRACTION_BITS) // per_tick
        return {
            "pfc_quanta": {f"priority{priority}": self.quanta for priority in range(PRIORITIES)},
            "pfc": {
                "obeyed": port_mask("obeyed", self.obeyed, PRIORITIES),
                "sent": port_mask("sent", self.sent, PRIORITIES),
                "quanta_per_tick": per_tick,
                "refresh_ticks": min(pause_ticks // 2, (1 << fields["refresh_ticks"].bits) - 1),
            },
        }


def roce_settings(dcqcn: Dcqcn | None, pfc: Pfc | None, options: NicOptions) -> Registers:
    """Every register of the option. Without `pfc`, no pause is obeyed or sent."""
    dcqcn = dcqcn or Dcqcn()
    own = {"dcqcn": dcqcn.fields(), "roce": dcqcn.fields("roce") | options.fields("roce")}
    return own | (pfc or Pfc(obeyed=(), sent=())).registers()
