"""The settings of a window and of NSCC, and their defaults."""

from math import inf
from typing import Any

from mrcnic_hw.abi.fabric import REFERENCE_BYTES_PER_NS, Path
from mrcnic_hw.abi.settings import setting
from mrcnic_hw.abi.units import TICK_NS, UNIT_BYTES
from mrcnic_hw.abi.window import WindowSettings

_REFERENCE_RTT_NS = 12_000
_MAX_GAIN_SCALE = 12
_LEAST_PACKETS_PER_RTT = 1.5
"""What a window gains on a clear path, however short that is."""
_LEAST_FAST_INCREASE = 0.2
"""Each loss costs the window a packet, so with less a short path would collapse under heavy random loss."""


def _scale(path: Path) -> float:
    reference_bytes = min(path.rate, REFERENCE_BYTES_PER_NS) * (_REFERENCE_RTT_NS * path.stretch)
    return min(path.rate * path.rtt_ns / reference_bytes, _MAX_GAIN_SCALE)


def _alpha(path: Path, own: Any) -> float:
    packets = 12 * _scale(path) / (_REFERENCE_RTT_NS * path.stretch)
    return max(packets, _LEAST_PACKETS_PER_RTT / own.target_ns) * path.packet_bytes


class Congestion(WindowSettings):
    """A profile of NSCC."""

    # fmt: off
    enabled: bool = setting(
        "Otherwise the window stays at its largest.",
        bits=1, default=False, reset=1, key=None, derive=lambda *_: True, shown="true")
    alpha_bytes_per_ns: float = setting(
        "Proportional increase.",
        bits=18, step=1 / (16 * TICK_NS), field="alpha", default=0,
        derive=_alpha, shown="12 M a / (12 us x s), but at least 1.5 M / the target")
    fi_bytes: float = setting(
        "Fair increase.",
        bits=18, field="fi", default=0,
        derive=lambda path, _: 5 * path.packet_bytes * _scale(path), shown="5 M a")
    eta_bytes: float = setting(
        "Periodic increase.",
        bits=16, field="eta", default=0,
        derive=lambda path, _: 0.15 * path.packet_bytes * _scale(path), shown="0.15 M a")
    fi_scale: float = setting(
        "Fast increase.",
        bits=12, step=1 / 256, default=0,
        derive=lambda path, _: max(0.25 * _scale(path), _LEAST_FAST_INCREASE),
        shown="0.25 a, but at least 0.2")
    gamma: float = setting("The gain of the decrease.", bits=8, step=1 / 256, default=0.8, highest=1)
    max_md_jump: float = setting(
        "The smallest factor of one decrease.",
        bits=8, field="max_cut", default=0.5, highest=1, encode=lambda factor: 256 * (1 - factor),
        coded="The most that one decrease removes, in 256ths of the window.")
    adjust_bytes: int = setting(
        "The deferred increase is applied after this many bytes.",
        bits=12, step=UNIT_BYTES, field="adjust_units", default=0,
        derive=lambda path, _: min(2 * path.planes, 8) * path.packet_bytes,
        shown="2 M for each plane, up to 8 M")
    adjust_period_ns: float = setting(
        "It is also applied after this long.",
        bits=15, step=TICK_NS, field="adjust_period", default=0,
        derive=lambda path, _: path.rtt_ns, shown="R0")
    qa_gate: int = setting(
        "Quick adapt needs a delivery below the largest window >> this.", bits=3, default=3)
    qa_threshold_ns: float = setting(
        "The queueing delay that asks for quick adapt.",
        bits=15, step=TICK_NS, field="qa_threshold", default=inf,
        derive=lambda path, own: inf if path.fabric.trims else 4 * own.target_ns,
        shown="never; 4 x the target without trimming")
    disable_qa: bool = setting("Turn quick adapt off.", bits=1, default=False)
    # fmt: on
