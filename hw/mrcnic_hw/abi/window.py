"""The settings of every controller of a window, and their defaults."""

from dataclasses import MISSING, replace
from math import inf
from typing import Any

from mrcnic_hw.abi.congestion import ControllerSettings
from mrcnic_hw.abi.fabric import Path
from mrcnic_hw.abi.settings import setting
from mrcnic_hw.abi.units import TICK_NS, UNIT_BYTES

_NEAR_ZERO_NS = 1000
_FIRST_WINDOW_RTTS = 0.95
_UNTOLD_RATE_MARGIN = 4
"""A link may be this much faster than is assumed, and its largest window still fills it."""


def _top_rate(path: Path) -> float:
    return path.rate if path.fabric.link_gbps else _UNTOLD_RATE_MARGIN * path.rate


def _headroom_bytes(path: Path, _: Any) -> int:
    return path.sack_bytes + path.backlog_bytes * path.planes + round(path.rate * path.held_ns)


def _largest_bytes(path: Path, own: Any) -> float:
    spare_bytes = max(
        path.rate * (path.rtt_ns / 2 + path.fabric.memory_latency_ns + path.held_ns),
        _headroom_bytes(path, own),
    )
    if own.learn_rtt:
        return inf if own.enabled else path.rate * path.rtt_ns + spare_bytes
    return max(_top_rate(path) * path.rtt_ns + spare_bytes, path.packet_bytes)


def _first_bytes(path: Path, own: Any) -> int:
    filling = round(
        path.rate * (_FIRST_WINDOW_RTTS * path.rtt_ns + path.fabric.memory_latency_ns + path.held_ns)
    )
    # Room for what waits for a SACK, but not so much that a wide incast on slow links starts far too fast.
    unreported = min(path.sack_bytes, round(path.rate * path.rtt_ns / 4))
    wanted = max(filling + unreported, path.sack_bytes + 2 * path.packet_bytes)
    return min(max(wanted, own.min_cwnd_bytes), own.max_cwnd_bytes)


class WindowSettings(ControllerSettings):
    """What every controller of a window has. Bytes are counted as on it: a packet's UDP length + 40."""

    controls = "window"

    # fmt: off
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
        derive=_first_bytes,
        shown="C x (0.95 R0 + L) + min(`sack_bytes`, C x R0 / 4); at least `sack_bytes` and 2 packets")
    cwnd_bytes_per_ns: float = setting(
        "Once a round trip R below `base_rtt_ns` is seen, the window is at most this x R plus the headroom.",
        bits=16, step=1 / TICK_NS, field="cwnd_per_tick", default=0,
        derive=lambda path, _: 1.5 * _top_rate(path), shown="1.5 C")
    headroom_bytes: int = setting(
        "Covers SACK coalescing and the NIC's own queue.",
        bits=12, step=UNIT_BYTES, field="headroom_units", default=0,
        derive=_headroom_bytes, shown="`sack_bytes` + planes x `backlog_bytes`; with UET, + C x L")
    near_zero_ns: float = setting(
        "A delay below this counts towards fast increase.",
        bits=15, step=TICK_NS, field="near_zero", default=_NEAR_ZERO_NS,
        derive=lambda path, own: max(_NEAR_ZERO_NS, min(_NEAR_ZERO_NS * path.stretch, own.target_ns / 4)),
        shown="1 us x s, but at most the longer of 1 us and a quarter of the target")
    header_lead_ns: float = setting(
        "How much sooner than a full packet a probe, or a packet trimmed at the last hop, is answered.",
        bits=10, step=TICK_NS, field="header_lead", default=0,
        derive=lambda path, _: 2 * path.packet_bytes / path.port_rate, shown="2 M / the port's rate")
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
