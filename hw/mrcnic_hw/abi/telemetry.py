"""The settings of control by in-band telemetry, and their defaults."""

from mrcnic_hw.abi.csig import FULL_LOAD, MOST_LOAD
from mrcnic_hw.abi.settings import setting
from mrcnic_hw.abi.window import WindowSettings

GAIN_BITS = 4
"""Of a gain's fraction."""


class Telemetry(WindowSettings):
    """A profile of control by the load that switches report, with every window's settings too."""

    reads_tags = True

    # fmt: off
    target_load: float = setting(
        "The load to aim at. 1 is a busy link, and the rest a queue, in round trips.",
        bits=5, step=1 / FULL_LOAD, default=1.125, lowest=1 / FULL_LOAD, highest=MOST_LOAD / FULL_LOAD)
    increase_gain: float = setting(
        "Of the way to the window that would meet the target, the part to go in a round trip.",
        bits=5, step=1 / (1 << GAIN_BITS), default=0.75, highest=1)
    decrease_gain: float = setting(
        "The same, above the target.",
        bits=5, step=1 / (1 << GAIN_BITS), default=0.75, highest=1)
    step_bytes: int = setting(
        "Is added in each round trip, which draws the QPs' windows together.",
        bits=13, default=0, derive=lambda path, _: path.packet_bytes / 16, shown="M / 16")
    # fmt: on

    @classmethod
    def objection(cls, transport: str) -> str:
        return "" if transport == "mrc" else f"{transport.upper()} echoes no telemetry"
