"""The settings of receiver credits, and their defaults."""

from typing import Any

from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.fabric import Path
from mrcnic_hw.abi.nscc import Congestion
from mrcnic_hw.abi.settings import setting
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.units import TICK_NS, UNIT_BYTES

CREDIT_BITS = 24
PACE_FRACTION_BITS = 14
MOST_WAITS, KEPT_WAITS = 7, 3
"""A starved sender's patience doubles this often. A grant that it has waited for leaves it so many."""
GROWTH_SHIFT = 3
SILENT_GRANTS, SILENT_TURNS = 2, 16
"""While a sender sends nothing, it gets only so many grants in so many turns."""
OWED_WINDOWS = 2
"""A target owes one sender at most so many of its own largest windows, whatever that asks for."""
_WIRE_OVERHEAD_BYTES = 154
"""Of a write over IPv6 and UDP, with its preamble and gap."""
_COUNTED_OVERHEAD_BYTES = 112
_LINK_SHARE = 0.99
_GRANT_PACKETS = 4
_PATIENCE_RTTS = 4


def _packet_units(path: Path) -> int:
    return -(-(path.pmtu + _COUNTED_OVERHEAD_BYTES) // UNIT_BYTES)


def _counted(path: Path, size_bytes: float) -> float:
    """Credit counts each packet in whole units."""
    return size_bytes * _packet_units(path) * UNIT_BYTES / path.packet_bytes


def _blind_bytes(path: Path, own: Any) -> float:
    flight = path.rate * (path.rtt_ns + path.fabric.memory_latency_ns)
    return _counted(
        path, min(max(flight, 2 * path.packet_bytes), own.initial_cwnd_bytes or own.max_cwnd_bytes)
    )


def _unit_ns(path: Path, _: Any) -> float:
    return (path.pmtu + _WIRE_OVERHEAD_BYTES) / _packet_units(path) / (_LINK_SHARE * path.rate)


class Credits(Congestion):
    """A profile of receiver credits, with NSCC's settings too. Targets grant as the last one loaded says."""

    asks_for = (SignalKind.SENT, SignalKind.TIMER, SignalKind.CREDIT)

    # fmt: off
    nscc: bool = setting(
        "NSCC runs too. Otherwise only trims before the last hop cut the window.",
        bits=1, default=True)
    blind_bytes: int = setting(
        "The credit that a sender starts with. On a clear path it grows to the largest window.",
        bits=16, step=UNIT_BYTES, field="blind_units", default=UNIT_BYTES, lowest=UNIT_BYTES,
        derive=_blind_bytes, shown="C x (R0 + L), but at most the first window")
    patience_ns: float = setting(
        "A sender that has had no credit for this long sends a packet on account.",
        bits=20, step=TICK_NS, field="patience", default=TICK_NS, lowest=TICK_NS,
        derive=lambda path, _: _PATIENCE_RTTS * path.rtt_ns, shown="4 R0")
    grant_bytes: int = setting(
        "The most that a target grants to one sender before it serves the next.",
        bits=8, step=UNIT_BYTES, field="grant_units", default=64 * UNIT_BYTES, lowest=UNIT_BYTES,
        derive=lambda path, _: _GRANT_PACKETS * _packet_units(path) * UNIT_BYTES, shown="4 packets")
    unit_ns: float = setting(
        "A target grants 256 bytes in this time.",
        bits=24, step=TICK_NS / (1 << PACE_FRACTION_BITS), field="unit_time", default=0,
        derive=_unit_ns, shown="so that full packets take 99% of C")
    # fmt: on

    @classmethod
    def objection(cls, transport: str) -> str:
        return f"{transport.upper()} carries no credits" if TRANSPORTS[transport].connects else ""
