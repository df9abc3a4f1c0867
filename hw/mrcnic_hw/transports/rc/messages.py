"""What only the owners of RC say to each other."""

from amaranth.lib import data, wiring

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.roce import PRIORITIES, RATE_BITS
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.messages import SIZE_BITS

GAP_BITS = 30
GAP_FRACTION_BITS = 24
"""A `gap` is the time of one byte, in ticks with this many bits of fraction."""


def registers(*names: str) -> dict[str, wiring.Member]:
    """The members through which a block sees those registers."""
    return {name: wiring.In(layout_of(NIC_REGISTERS[name])) for name in names}


def signal(config: NicConfig) -> data.StructLayout:
    """To DCQCN: a CNP, or else a packet of that `size` sent."""
    return data.StructLayout({"qp": range(config.qps), "cnp": 1, "size": SIZE_BITS})


def limit(config: NicConfig) -> data.StructLayout:
    """From DCQCN: how fast a QP may send. A `rate` of 0 lifts the limit."""
    return data.StructLayout({"qp": range(config.qps), "rate": RATE_BITS, "gap": GAP_BITS})


def pauses(config: NicConfig) -> data.ArrayLayout:
    """For each port, the priorities that are paused."""
    return data.ArrayLayout(PRIORITIES, config.ports)
