"""The blocks of a switch's options, which `mrcnic build --block` can measure alone."""

from collections.abc import Callable

from amaranth.lib import wiring

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.switch.arn.notifier import Notifier
from mrcnic_hw.switch.csig.keeper import Keeper
from mrcnic_hw.switch.csig.stamper import Stamper
from mrcnic_hw.switch.rules.matcher import Matcher
from mrcnic_hw.switch.scheduled.edge import Edge

Block = Callable[[SwitchConfig], wiring.Component]

SWITCH_BLOCKS: dict[str, tuple[Block, dict[str, int]]] = {
    "switch.keeper": (Keeper, {"csig": 1}),
    "switch.stamper": (Stamper, {"csig": 1}),
    "switch.matcher": (Matcher, {"rules": 8}),
    "switch.notifier": (Notifier, {"arn": 1}),
    "switch.edge": (Edge, {"classes": 2, "lossless_classes": 1, "edge_ports": 1}),
}
"""Each with the sizes that it has unless `--set` gives others."""
