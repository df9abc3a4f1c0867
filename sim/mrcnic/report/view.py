"""A run as its report sees it: which links and QPs matter, and series at the resolution of a plot."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from math import ceil, inf
from typing import Any

import numpy

from mrcnic.report.chart import Band
from mrcnic.run import FlowResult, Results
from mrcnic.run.series import directions, senders
from mrcnic.run.timeline import mean
from mrcnic.scenario import Plan
from mrcnic_firmware.controller import host_distances

MOST_POINTS = 170
MOST_BANDS = 70


def coarse(values: numpy.ndarray, *, highest: bool = False) -> numpy.ndarray:
    """The mean, or the highest, of as many neighbouring intervals as it takes to leave `MOST_POINTS`."""
    *rows, length = values.shape
    padding = numpy.full((*rows, -length % joined(length)), numpy.nan)
    groups = numpy.concatenate([values, padding], axis=-1).reshape(*rows, -1, joined(length))
    return numpy.fmax.reduce(groups, axis=-1) if highest else mean(groups, axis=-1)


def joined(intervals: int) -> int:
    return max(1, ceil(intervals / MOST_POINTS))


def bands(faults: Iterable[Mapping[str, Any]], end_us: float) -> list[Band]:
    """From a timeline's faults. Those that overlap share a band, and so do the closest of too many."""
    spans = sorted((f["from_us"], inf if f["until_us"] is None else f["until_us"], f["kind"]) for f in faults)
    gap_us = end_us / MOST_BANDS if len(spans) > MOST_BANDS else 0
    merged: list[tuple[float, float, dict[str, None]]] = []
    for start, stop, kind in spans:
        if merged and start < merged[-1][1] + gap_us:
            first, last, kinds = merged.pop()
            merged.append((first, max(last, stop), kinds | {kind: None}))
        else:
            merged.append((start, stop, {kind: None}))
    return [Band(start, stop, ", ".join(kinds)) for start, stop, kinds in merged]


def badness(flow: FlowResult) -> float:
    """Flows that failed come first, and those that never started last."""
    return -inf if flow.start_us is None else flow.slowdown or inf


def top(scores: numpy.ndarray, count: int) -> list[int]:
    """The indices of the highest that are above 0."""
    return [index for index in numpy.argsort(-scores, kind="stable")[:count].tolist() if scores[index] > 0]


class View:
    """`series` is empty if the run ended during its set-up."""

    def __init__(self, plan: Plan, results: Results) -> None:
        self.plan, self.results, self.network = plan, results, plan.network
        self.series = results.series
        goodput = self.series.get("goodput_gbps")
        self.interval_us = goodput.interval_us if goodput else 1
        intervals = len(goodput.time_us) if goodput else 1
        self.end_us = intervals * self.interval_us
        self.step_us = joined(intervals) * self.interval_us
        self.time_us = coarse((numpy.arange(intervals) + 0.5) * self.interval_us)
        self.bands = bands(results.timeline["faults"] if results.timeline else (), self.end_us)

    def totals(self, *names: str) -> numpy.ndarray:
        """For each direction of each link, the sum of those series over the run."""
        found = (self.series[name].values.sum(axis=1) for name in names if name in self.series)
        return sum(found, numpy.zeros(2 * len(self.network.links)))

    @cached_property
    def load(self) -> numpy.ndarray:
        """For each direction and interval, in percent of the link's own rate."""
        rates = numpy.repeat([link.gbps for link in self.network.links], 2)[:, None]
        return 100 * (self.series["link_gbps"].values if self.series else 0) / rates

    @cached_property
    def mean_load(self) -> numpy.ndarray:
        """From the first flow's start."""
        busy_us = max(self.end_us - self.results.first_start_us, self.interval_us)
        return self.load.sum(axis=1) * self.interval_us / busy_us

    @cached_property
    def faulty(self) -> numpy.ndarray:
        """For each direction."""
        links = numpy.zeros(len(self.network.links), bool)
        for fault in self.network.faults:
            links[list(fault.links)] = True
        return links.repeat(2)

    @cached_property
    def tiers(self) -> list[int]:
        """For each node, its hops from the nearest host."""
        neighbours = {(a.node, a.port): b.node for a, b in directions(self.network)}
        found = host_distances(self.network.hosts, neighbours)
        return [found.get(node, 1) for node in range(self.network.hosts + len(self.network.switches))]

    @cached_property
    def link_tiers(self) -> numpy.ndarray:
        """For each direction, the tier of its lower end."""
        return numpy.array([min(self.tiers[a.node], self.tiers[b.node]) for a, b in directions(self.network)])

    @cached_property
    def slowest_qps(self) -> list[int]:
        """Every row of the QPs' series, by its worst flow."""
        rows = {end: row for row, end in enumerate(senders(self.plan))}
        flows = zip(self.plan.flows, self.results.connections, self.results.flows, strict=False)
        ends = (
            (connection, flow.src)
            for flow, taken, _ in sorted(flows, key=lambda each: -badness(each[2]))
            for connection in (taken, *flow.further_connections)
        )
        return list(dict.fromkeys([*(rows[end] for end in ends if end in rows), *rows.values()]))
