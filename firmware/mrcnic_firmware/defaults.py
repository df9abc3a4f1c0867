"""Every default of a QP's timers and gains, from the NIC's sizes and what it is told of its fabric."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil, inf, isfinite
from typing import Any

from mrcnic_firmware.congestion import Congestion
from mrcnic_firmware.options import QpOptions
from mrcnic_hw.abi.commands import CC_PROFILE, MAX_TIMEOUT_EXPONENT, QP_CONTEXT, TICK_NS, UNIT_BYTES
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.records import Record

PACKET_OVERHEAD_BYTES = 88
"""What a window counts of a packet beside its payload."""
DROPPING_QUEUE_RTTS = 5
"""The time to drain a queue that is taken for granted without trimming. With it, one round trip."""

# NSCC's gains are stated for 4 KiB packets at 100 Gb/s and a round trip of 12 us.
_REFERENCE_BYTES_PER_NS = 12.5
_REFERENCE_PACKET_NS = (4096 + PACKET_OVERHEAD_BYTES) / _REFERENCE_BYTES_PER_NS
_REFERENCE_RTT_NS = 12_000
_MAX_GAIN_SCALE = 12
_NEAR_ZERO_NS = 1000
_FIRST_WINDOW_RTTS = 0.95
_LEAST_PACKETS_PER_RTT = 1.5
"""What a window gains on a clear path, however short that is."""
_LEAST_FAST_INCREASE = 0.2
"""Each loss costs the window a packet, so with less a short path would collapse under heavy random loss."""
_SMALLEST_WINDOW_BYTES = 16

_PATH_PROBE_RTTS = 3
_REORDERED_PACKETS = 32
_TIMEOUT_FLOOR_NS = 15_000
_LOSSLESS_TIMEOUT_RTTS = 128
_UNTOLD_TIMEOUT_NS = 1_000_000
_UNTOLD_WIRES_NS = 9000
_UNTOLD_HOPS = 4
_UNTOLD_RATE_MARGIN = 4
"""A link may be this much faster than is assumed, and its largest window still fills it."""
_FULL_WIDTH_BITS, _FULL_WIDTH_GBPS = 512, 100
_NARROWEST_BITS, _NARROWEST_GBPS = 32, 1


@dataclass(frozen=True, kw_only=True)
class Fabric:
    """What the driver may be told. It makes a safe guess of what is left out, and learns the round trip."""

    link_gbps: float | None = None
    planes: int | None = None
    base_rtt_ns: float | None = None
    """The unloaded round trip of the longest path."""
    trims: bool | None = None
    memory_latency_ns: float = 1000
    """Of this host."""

    def __post_init__(self) -> None:
        for name in ("link_gbps", "planes", "base_rtt_ns"):
            if (value := getattr(self, name)) is not None and not (isfinite(value) and value > 0):
                raise ValueError(f"{name} must be above 0, not {value}")
        if not (isfinite(self.memory_latency_ns) and self.memory_latency_ns >= 0):
            raise ValueError(f"memory_latency_ns must not be negative, not {self.memory_latency_ns}")


def with_defaults(
    options: QpOptions,
    sizes: Mapping[str, int],
    fabric: Fabric,
    *,
    backlog_bytes: int | None = None,
    nscc: Mapping[str, Any] | None = None,
) -> QpOptions:
    """Fill what the options leave open. `nscc` has those fields of `Congestion` that are already decided."""
    path = _Path(sizes, fabric, options.pmtu)
    reorder_ns = min(1.25 * path.rtt_ns, _REORDERED_PACKETS * path.packet_bytes / path.port_rate)
    defaults: dict[str, Any] = {
        **{name: sizes[name] for name in ("pmtu", "mpr", "immediates")},
        "timeout": path.timeout(options.transport),
        "round_trip_ns": _fit(path.rtt_ns, QP_CONTEXT, "rtt_ticks", TICK_NS),
        "least_reorder_ns": _fit(reorder_ns, QP_CONTEXT, "reorder_ticks", TICK_NS),
        "path_probe_ns": _fit(_PATH_PROBE_RTTS * path.rtt_ns, QP_CONTEXT, "path_probe_ticks", TICK_NS),
    }
    if options.congestion is None:
        defaults["congestion"] = path.nscc(
            options.sack_bytes, backlog_bytes or path.backlog_bytes, nscc or {}
        )
    return replace(
        options, **{key: value for key, value in defaults.items() if getattr(options, key) is None}
    )


def default_backlog_bytes(sizes: Mapping[str, int], fabric: Fabric, pmtu: int | None = None) -> int:
    return _Path(sizes, fabric, pmtu).backlog_bytes


def default_min_active_evs(evs: int) -> int:
    return max(evs // 4, 1)


def _fit(value: float, record: Record, field: str, step: float = 1) -> float:
    """No default is refused for being more than its register holds."""
    return min(value, ((1 << record.fields[field].bits) - 1) * step)


class _Path:
    """Rates are in bytes per ns."""

    def __init__(self, sizes: Mapping[str, int], fabric: Fabric, pmtu: int | None) -> None:
        self._fabric = fabric
        self._pmtu = pmtu or sizes["pmtu"]
        self._planes = fabric.planes or sizes["ports"]
        self.packet_bytes = self._pmtu + PACKET_OVERHEAD_BYTES
        bits = sizes["data_bits"]
        lane_gbps = _NARROWEST_GBPS if bits == _NARROWEST_BITS else _FULL_WIDTH_GBPS * bits / _FULL_WIDTH_BITS
        self.port_rate = (fabric.link_gbps or lane_gbps) / 8
        self._rate = self.port_rate * self._planes
        self.rtt_ns = (
            fabric.base_rtt_ns or _UNTOLD_WIRES_NS + _UNTOLD_HOPS * self.packet_bytes / self.port_rate
        )
        # Where a packet takes longer to send than NSCC's constants assume, they stretch with it.
        self._stretch = max(1, self.packet_bytes / self._rate / _REFERENCE_PACKET_NS)

    @property
    def backlog_bytes(self) -> int:
        """Enough to hide the memory's latency. Among several ports, a packet may also wait for its own."""
        spare_packets = 4 if self._planes > 1 else 2
        wanted = ceil(self.port_rate * self._fabric.memory_latency_ns) + spare_packets * self._pmtu
        return int(_fit(wanted, NIC_REGISTERS["backlog"], "bytes"))

    def timeout(self, transport: str) -> int:
        """Longer than full queues can delay a packet. RC's may be lossless, and then wait on each other."""
        fabric = self._fabric
        queued_rtts = 6 if fabric.trims else 6 * DROPPING_QUEUE_RTTS
        needed_ns = (_LOSSLESS_TIMEOUT_RTTS if transport == "rc" else queued_rtts) * self.rtt_ns
        needed_ns += _TIMEOUT_FLOOR_NS * self._stretch + 2 * fabric.memory_latency_ns
        if fabric.base_rtt_ns is None:
            needed_ns = max(needed_ns, _UNTOLD_TIMEOUT_NS)
        return min((ceil(needed_ns / 1024) - 1).bit_length(), MAX_TIMEOUT_EXPONENT)

    def nscc(self, sack_bytes: int, backlog_bytes: int, given: Mapping[str, Any]) -> Congestion:
        fabric, rate, rtt_ns, packet_bytes = self._fabric, self._rate, self.rtt_ns, self.packet_bytes
        reference_ns = _REFERENCE_RTT_NS * self._stretch
        scale = min(rate * rtt_ns / (min(rate, _REFERENCE_BYTES_PER_NS) * reference_ns), _MAX_GAIN_SCALE)
        target_ns = given.get("target_ns", rtt_ns if fabric.trims is False else 0.75 * rtt_ns)
        headroom_bytes = sack_bytes + backlog_bytes * self._planes
        spare_bytes = max(rate * (rtt_ns / 2 + fabric.memory_latency_ns), headroom_bytes)
        alpha = max(12 * scale / reference_ns, _LEAST_PACKETS_PER_RTT / target_ns)
        learns = fabric.base_rtt_ns is None
        top_rate = rate if fabric.link_gbps else _UNTOLD_RATE_MARGIN * rate
        largest_bytes = inf if learns else max(top_rate * rtt_ns + spare_bytes, packet_bytes)
        near_zero_ns = max(_NEAR_ZERO_NS, min(_NEAR_ZERO_NS * self._stretch, target_ns / 4))

        def fit(value: float, field: str, step: float = 1) -> float:
            return _fit(value, CC_PROFILE, field, step)

        chosen: dict[str, Any] = {
            "enabled": True,
            "learn_rtt": learns,
            "packet_bytes": packet_bytes,
            "base_rtt_ns": fit(rtt_ns, "base_rtt", TICK_NS),
            "target_ns": fit(target_ns, "target_delay", TICK_NS),
            "max_cwnd_bytes": round(fit(largest_bytes, "max_cwnd")),
            "min_cwnd_bytes": _SMALLEST_WINDOW_BYTES,
            "cwnd_bytes_per_ns": fit(1.5 * top_rate, "cwnd_per_tick", 1 / TICK_NS),
            "headroom_bytes": round(fit(headroom_bytes, "headroom_units", UNIT_BYTES)),
            "alpha_bytes_per_ns": fit(alpha * packet_bytes, "alpha", 1 / (16 * TICK_NS)),
            "fi_bytes": 5 * packet_bytes * scale,
            "eta_bytes": 0.15 * packet_bytes * scale,
            "fi_scale": max(0.25 * scale, _LEAST_FAST_INCREASE),
            "adjust_bytes": min(2 * self._planes, 8) * packet_bytes,
            "adjust_period_ns": fit(rtt_ns, "adjust_period", TICK_NS),
            "qa_threshold_ns": inf if fabric.trims else fit(4 * target_ns, "qa_threshold", TICK_NS),
            "near_zero_ns": fit(near_zero_ns, "near_zero", TICK_NS),
            **given,
        }
        if learns and not chosen["enabled"] and "max_cwnd_bytes" not in given:
            chosen["max_cwnd_bytes"] = round(fit(rate * rtt_ns + spare_bytes, "max_cwnd"))
        first_bytes = round(rate * (_FIRST_WINDOW_RTTS * rtt_ns + fabric.memory_latency_ns)) + sack_bytes
        lowest, highest = chosen["min_cwnd_bytes"], chosen["max_cwnd_bytes"]
        return Congestion(**{"initial_cwnd_bytes": min(max(first_bytes, lowest), highest), **chosen})
