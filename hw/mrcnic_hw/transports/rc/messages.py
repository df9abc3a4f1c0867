"""What only the owners of RC say to each other."""

from amaranth.lib import data, wiring

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.roce import PRIORITIES
from mrcnic_hw.lib.layout import layout_of


def registers(*names: str) -> dict[str, wiring.Member]:
    """The members through which a block sees those registers."""
    return {name: wiring.In(layout_of(NIC_REGISTERS[name])) for name in names}


def pauses(config: NicConfig) -> data.ArrayLayout:
    """For each port, the priorities that are paused."""
    return data.ArrayLayout(PRIORITIES, config.ports)
