"""What reads the harness's traces: a node's checker, and captures of its frames and pins."""

from collections.abc import Iterator

from mrcnic.checks.lockstep.nic import NicChecker
from mrcnic.checks.lockstep.switch import SwitchChecker
from mrcnic.checks.records import PINS, headers
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.export import Pinout


def captured(trace: bytes) -> Iterator[tuple[int, int | None, bytes]]:
    """The cycle, port and contents of each record. One of `pin_levels` has no port."""
    end = 0
    for cycle, kind, _, port, length, _ in headers(trace):
        start, end = end, end + length
        yield cycle, None if kind == PINS else port, trace[start:end]


def checker_for(name: str, config: NicConfig | SwitchConfig, pinout: Pinout) -> NicChecker | SwitchChecker:
    layouts = {tap: channel.layout for tap, channel in pinout.taps.items()}
    if isinstance(config, NicConfig):
        return NicChecker(name, config, layouts)
    return SwitchChecker(name, config, layouts)


def pin_levels(pinout: Pinout, contents: bytes) -> dict[str, int]:
    """From a `PINS` record, in which each pin takes as many bytes as Verilator gives it."""
    levels, start = {}, 0
    for name, pin in pinout.pins.items():
        size = next((size for size in (1, 2, 4, 8) if pin.width <= 8 * size), -(-pin.width // 32) * 4)
        levels[name] = int.from_bytes(contents[start : start + size], "little")
        start += size
    return levels
