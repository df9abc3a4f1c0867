"""The settings of a window and of NSCC, and their defaults."""

from dataclasses import MISSING, replace
from math import inf
from typing import Any

from mrcnic_hw.abi.fabric import REFERENCE_BYTES_PER_NS, Path
from mrcnic_hw.abi.settings import Settings, setting
from mrcnic_hw.abi.units import TICK_NS, UNIT_BYTES

_REFERENCE_RTT_NS = 12_000
_MAX_GAIN_SCALE = 12
_NEAR_ZERO_NS = 1000
_FIRST_WINDOW_RTTS = 0.95
_LEAST_PACKETS_PER_RTT = 1.5
"""What a window gains on a clear path, however short that is."""
_LEAST_FAST_INCREASE = 0.2
"""Each loss costs the window a packet, so with less a short path would collapse under heavy random loss."""
_UNTOLD_RATE_MARGIN = 4
"""A link may be this much faster than is assumed, and its largest window still fills it."""


def _scale(path: Path) -> float:
    reference_bytes = min(path.rate, REFERENCE_BYTES_PER_NS) * (_REFERENCE_RTT_NS * path.stretch)
    return min(path.rate * path.rtt_ns / reference_bytes, _MAX_GAIN_SCALE)


def _top_rate(path: Path) -> float:
    return path.rate if path.fabric.link_gbps else _UNTOLD_RATE_MARGIN * path.rate


def _headroom_bytes(path: Path, _: Any) -> int:
    return path.sack_bytes + path.backlog_bytes * path.planes


def _largest_bytes(path: Path, own: Any) -> float:
    spare_bytes = max(
        path.rate * (path.rtt_ns / 2 + path.fabric.memory_latency_ns), _headroom_bytes(path, own)
    )
    if own.learn_rtt:
        return inf if own.enabled else path.rate * path.rtt_ns + spare_bytes
    return max(_top_rate(path) * path.rtt_ns + spare_bytes, path.packet_bytes)


def _first_bytes(path: Path, own: Any) -> int:
    filling = round(path.rate * (_FIRST_WINDOW_RTTS * path.rtt_ns + path.fabric.memory_latency_ns))
    return min(max(filling + path.sack_bytes, own.min_cwnd_bytes), own.max_cwnd_bytes)


def _alpha(path: Path, own: Any) -> float:
    packets = 12 * _scale(path) / (_REFERENCE_RTT_NS * path.stretch)
    return max(packets, _LEAST_PACKETS_PER_RTT / own.target_ns) * path.packet_bytes


class WindowSettings(Settings):
    """What every controller of a window has. Bytes are counted as on it: a packet's UDP length + 40."""

    # fmt: off
    enabled: bool = setting(
        "Otherwise the window stays at its largest.",
        bits=1, default=False, reset=1, key=None, derive=lambda *_: True, shown="true")
    learn_rtt: bool = setting(
        "The first sample replaces `base_rtt_ns` even if it is longer, and the target is at least 3/4 of it.",
        bits=1, default=False, key=None,
        derive=lambda path, _: path.fabric.base_rtt_ns is None, shown="unless R0 is told")
    packet_bytes: int = setting(
        "A window below this is paced. With 0 none is, and the smallest is 256 bytes.",
        bits=13, default=0, lowest=UNIT_BYTES, key=None, derive=lambda path, _: path.packet_bytes, shown="M")
    base_rtt_ns: float = setting(
        "The round trip assumed until a shorter one is seen.",
        bits=15, step=TICK_NS, field="base_rtt", default=0, derive=lambda path, _: path.rtt_ns, shown="R0")
    target_ns: float = setting(
        "The queueing delay to aim at.",
        bits=15, step=TICK_NS, field="target_delay", default=0, shown="0.75 R0; R0 without trimming",
        derive=lambda path, _: path.rtt_ns if path.fabric.trims is False else 0.75 * path.rtt_ns)
    max_cwnd_bytes: int = setting(
        "The largest window. On a short path the headroom is most of it.",
        bits=24, field="max_cwnd", default=MISSING, lowest=UNIT_BYTES,
        derive=_largest_bytes, shown="C x (1.5 R0 + L), or C x R0 + the headroom if that is more")
    min_cwnd_bytes: int = setting(
        "The smallest window.",
        bits=16, field="min_cwnd", default=UNIT_BYTES, lowest=1, derive=lambda *_: 16, shown="16")
    initial_cwnd_bytes: int | None = setting(
        "The first window: about enough for one flow to fill its links. None is the largest.",
        derive=_first_bytes, shown="C x (0.95 R0 + L) + `sack_bytes`, within the largest and smallest")
    cwnd_bytes_per_ns: float = setting(
        "Once a round trip R below `base_rtt_ns` is seen, the window is at most this x R plus the headroom.",
        bits=16, step=1 / TICK_NS, field="cwnd_per_tick", default=0,
        derive=lambda path, _: 1.5 * _top_rate(path), shown="1.5 C")
    headroom_bytes: int = setting(
        "Covers SACK coalescing and the NIC's own queue.",
        bits=12, step=UNIT_BYTES, field="headroom_units", default=0,
        derive=_headroom_bytes, shown="`sack_bytes` + planes x `backlog_bytes`")
    near_zero_ns: float = setting(
        "A delay below this counts towards fast increase.",
        bits=15, step=TICK_NS, field="near_zero", default=_NEAR_ZERO_NS,
        derive=lambda path, own: max(_NEAR_ZERO_NS, min(_NEAR_ZERO_NS * path.stretch, own.target_ns / 4)),
        shown="1 us x s, but at most the longer of 1 us and a quarter of the target")
    # fmt: on

    def __post_init__(self) -> None:
        if not self.packet_bytes:
            replace(self.declared["min_cwnd_bytes"], lowest=UNIT_BYTES).code(self.min_cwnd_bytes)
        super().__post_init__()
        if self.min_cwnd_bytes > self.max_cwnd_bytes:
            raise ValueError(
                f"min_cwnd_bytes must not exceed max_cwnd_bytes ({self.max_cwnd_bytes}), "
                f"not {self.min_cwnd_bytes}"
            )
        if not self.min_cwnd_bytes <= self.first_cwnd_bytes <= self.max_cwnd_bytes:
            raise ValueError(
                f"initial_cwnd_bytes must be {self.min_cwnd_bytes} to {self.max_cwnd_bytes}, "
                f"not {self.initial_cwnd_bytes}"
            )

    @property
    def first_cwnd_bytes(self) -> int:
        if self.enabled and self.initial_cwnd_bytes is not None:
            return self.initial_cwnd_bytes
        return self.max_cwnd_bytes


class Congestion(WindowSettings):
    """A profile of NSCC."""

    # fmt: off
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
