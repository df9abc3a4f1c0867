"""What the driver may be told of its fabric, and the quantities from which defaults follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite

PACKET_OVERHEAD_BYTES = 88
"""What a window counts of a packet beside its payload."""
DROPPING_QUEUE_RTTS = 5
"""The time to drain a queue that is taken for granted without trimming. With it, one round trip."""
REFERENCE_BYTES_PER_NS = 12.5
"""Constants of time are stated for 4 KiB packets at 100 Gb/s."""

_REFERENCE_PACKET_NS = (4096 + PACKET_OVERHEAD_BYTES) / REFERENCE_BYTES_PER_NS
_UNTOLD_WIRES_NS = 9000
_UNTOLD_HOPS = 4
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


class Path:
    """What a setting's `derive` is given: as told, or else guessed. Rates are in bytes per ns.

    `sack_bytes` and `backlog_bytes` are the QP's and the NIC's settings, for a controller's sake.
    """

    def __init__(
        self,
        sizes: Mapping[str, int],
        fabric: Fabric,
        pmtu: int | None = None,
        *,
        sack_bytes: int = 0,
        backlog_bytes: int = 0,
    ) -> None:
        self.sizes, self.fabric = sizes, fabric
        self.sack_bytes, self.backlog_bytes = sack_bytes, backlog_bytes
        self.pmtu = pmtu or sizes["pmtu"]
        self.planes = fabric.planes or sizes["ports"]
        self.packet_bytes = self.pmtu + PACKET_OVERHEAD_BYTES
        bits = sizes["data_bits"]
        lane_gbps = _NARROWEST_GBPS if bits == _NARROWEST_BITS else _FULL_WIDTH_GBPS * bits / _FULL_WIDTH_BITS
        self.port_rate = (fabric.link_gbps or lane_gbps) / 8
        self.rate = self.port_rate * self.planes
        self.rtt_ns = (
            fabric.base_rtt_ns or _UNTOLD_WIRES_NS + _UNTOLD_HOPS * self.packet_bytes / self.port_rate
        )
        self.held_ns = fabric.memory_latency_ns * bool(sizes.get("uet"))
        """UET's ACKs wait for the target's memory, which no round trip shows."""
        self.stretch = max(1, self.packet_bytes / self.rate / _REFERENCE_PACKET_NS)
        """Where a packet takes longer to send than the reference, constants of time stretch with it."""
