"""How much longer flows took than they would alone: percentiles, of all and by size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mrcnic.grouping import grouped

LEAST_FLOWS = {50: 5, 99: 70}
"""For each percentile. Among fewer than 70 flows, more likely than not none lies beyond the 99th."""
RANGE_FLOWS = 100
RANGE_DOUBLINGS = 4
"""A range of sizes grows by doublings until it has `RANGE_FLOWS`, or has this many."""


class Measured(Protocol):
    """A flow of a run, or of stored results."""

    @property
    def bytes(self) -> int: ...

    @property
    def job(self) -> str | None: ...

    @property
    def slowdown(self) -> float | None:
        """None unless it was delivered."""


@dataclass(frozen=True)
class Tail:
    """Of the flows that were delivered."""

    flows: int
    median: float | None
    p99: float | None
    worst: float | None

    @classmethod
    def of(cls, flows: Iterable[Measured]) -> "Tail":
        known = sorted(slowdown for flow in flows if (slowdown := flow.slowdown) is not None)
        return cls(len(known), percentile(known, 50), percentile(known, 99), max(known, default=None))

    def __str__(self) -> str:
        figures = (("median", self.median), ("99th percentile", self.p99), ("worst", self.worst))
        return ", ".join(f"{name} {value:,.2f}" for name, value in figures if value is not None) or "unknown"


@dataclass(frozen=True)
class SizeRange:
    min_bytes: int
    max_bytes: int
    """The sizes of its smallest and its largest flow."""
    flows: int
    """Delivered."""
    undelivered: int
    median: float | None
    p99: float | None


def percentile(values: Sequence[float], percent: int) -> float | None:
    """The least of the values that so many percent of them do not exceed. None if they are too few."""
    if len(values) < LEAST_FLOWS[percent]:
        return None
    return sorted(values)[-(-len(values) * percent // 100) - 1]


def by_size(flows: Iterable[Measured]) -> list[SizeRange]:
    """The sizes alone decide the ranges, so runs of the same flows have the same ones."""
    doublings = grouped((max(flow.bytes - 1, 0).bit_length(), flow) for flow in flows)
    groups: list[tuple[int, list[Measured]]] = []
    for doubling in sorted(doublings):
        if not groups or len(groups[-1][1]) >= RANGE_FLOWS or doubling - groups[-1][0] >= RANGE_DOUBLINGS:
            groups.append((doubling, []))
        groups[-1][1].extend(doublings[doubling])
    return [_range(members) for _, members in groups]


def _range(flows: Sequence[Measured]) -> SizeRange:
    sizes, tail = [flow.bytes for flow in flows], Tail.of(flows)
    return SizeRange(min(sizes), max(sizes), tail.flows, len(flows) - tail.flows, tail.median, tail.p99)


def by_job(flows: Iterable[Measured]) -> dict[str | None, list[Measured]]:
    return grouped((flow.job, flow) for flow in flows)


def first_start_us(starts_us: Iterable[float | None]) -> float:
    return min((start for start in starts_us if start is not None), default=0)


def run_slowdown(start_us: float, completion_us: float | None, ideal_us: float) -> float | None:
    """The time for which the fabric was idle before its first flow counts on neither side."""
    if completion_us is None or ideal_us <= start_us:
        return None
    return round((completion_us - start_us) / (ideal_us - start_us), 4)
