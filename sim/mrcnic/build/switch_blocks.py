"""The blocks of a switch's options, which `mrcnic build --block` can measure alone."""

from collections.abc import Callable

from amaranth.lib import wiring

from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.switch.arn.notifier import Notifier
from mrcnic_hw.switch.rules.matcher import Matcher

Block = Callable[[SwitchConfig], wiring.Component]

SWITCH_BLOCKS: dict[str, tuple[Block, dict[str, int]]] = {
    "switch.matcher": (Matcher, {"rules": 8}),
    "switch.notifier": (Notifier, {"arn": 1}),
}
"""Each with the sizes that it has unless `--set` gives others."""
