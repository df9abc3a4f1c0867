"""Running a benchmark's scenarios, and the measures that several of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import numpy

from mrcnic.run import Results, Series, run_plan
from mrcnic.scenario import Plan
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.load import plan_from
from mrcnic_firmware.controller import encapsulation_bytes

SEEDS = range(101, 111)
"""For whatever chance has a part in. No default was chosen on these."""
LONG_US = 500
BYTES_PER_SACK = 16384
"""What the wire limit assumes with traffic both ways, however many are sent."""

CABLE = {"hosts": 2, "leaves": 0}
LEAF_SPINE = {"hosts": 16, "leaves": 4, "spines": 4}
EIGHT_PLANES = {"hosts": 2, "leaves": 2, "spines": 1, "planes": 8, "routing": "srv6"}


class RunFailed(Exception):
    """A run gave nothing that could be measured."""


@dataclass(kw_only=True)
class Rig:
    """`scale` shrinks the traffic and the number of seeds, for tests of the benchmarks themselves."""

    backend: str
    htsim: Path
    scale: float = 1
    most_seeds: int = len(SEEDS)
    check: bool = False
    transport: str = "mrc"
    announce: Callable[[str], None] = lambda message: None
    clock_mhz: float | None = None
    checked: bool = False
    cycles: int = 0
    cpu_s: float = 0
    against: Path | None = None
    """Another checkout, whose speed is to be compared."""

    def scaled(self, amount: float) -> int:
        return ceil(amount * self.scale)

    @property
    def seeds(self) -> range:
        return SEEDS[: self.scaled(self.most_seeds)]

    def runs(self, **tables: Any) -> list[Results]:
        """One for each seed."""
        return [self.run(self.plan(**tables, seed=seed)) for seed in self.seeds]

    def plan(self, **tables: Any) -> Plan:
        return plan_from(
            tables | {"nic": {"transport": self.transport, **tables.get("nic", {})}}, "benchmark"
        )

    def long_bytes(self, gbps: float) -> int:
        """Enough for a long flow at this rate."""
        return self.scaled(1.02 * LONG_US * 1000 * gbps / 8)

    def run(self, plan: Plan) -> Results:
        """Every byte must arrive, and every fault must happen."""
        results = run_plan(plan, backend=self.backend, check=self.check, announce=self.announce)
        self.clock_mhz, self.checked = plan.clock_mhz, self.check
        self.cycles += results.cycles
        self.cpu_s += results.cpu_s
        if complaints := results.problems + results.warnings:
            raise RunFailed(f"with seed {plan.seed}, {complaints[0]}")
        return results

    def rate_gbps(self, results: Results) -> float:
        """Payload placed over the middle 80% of the time until the first flow ends, which must be long."""
        end_us = min(durations_us(results))
        if end_us < self.scale * LONG_US:
            raise RunFailed(f"a flow of {end_us:g} us is too short for a rate")
        return mean_between(results.series["goodput_gbps"], 0.1 * end_us, 0.9 * end_us)


def mean_between(series: Series, from_us: float, until_us: float, rows: Any = slice(None)) -> float:
    """Of the sum of those rows."""
    area = numpy.append(0, series.values[rows].sum(0).cumsum()) * series.interval_us
    before, after = numpy.interp([from_us, until_us], numpy.arange(len(area)) * series.interval_us, area)
    return float(after - before) / (until_us - from_us)


def gbps(size_bytes: float, time_us: float) -> float:
    return 8 * size_bytes / (1000 * time_us)


def durations_us(results: Results) -> list[float]:
    """Of each flow, from its posting to its last completion."""
    times = ((flow.start_us, flow.finish_us) for flow in results.flows)
    return [finish - start for start, finish in times if start is not None and finish is not None]


def completion_us(results: Results) -> float:
    assert results.completion_us is not None
    return results.completion_us


def slowdown(results: Results) -> float:
    return completion_us(results) / results.ideal_us


def resends(results: Results) -> int:
    return results.counters["nic"]["retransmits"]


def wire_limit_gbps(plan: Plan, *, both_ways: bool = False) -> float:
    """The payload rate at which writes like the first flow's fill a host's links, in one direction."""
    outer_bytes, transports = encapsulation_bytes(plan.routing, plan.srh), frozenset(plan.nic.transports)
    frames = Frames(plan.qp.ip, plan.qp.pmtu, outer_bytes, transports)
    payload_bytes = min(plan.flows[0].message_bytes, frames.pmtu)
    wire_bytes = frames.full_wire_bytes - frames.pmtu + payload_bytes
    sack_bytes = both_ways * frames.sack_wire_bytes * payload_bytes / BYTES_PER_SACK
    return plan.network.planes * plan.network.links[0].gbps * payload_bytes / (wire_bytes + sack_bytes)
