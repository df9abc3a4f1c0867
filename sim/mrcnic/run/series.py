"""A run's course as arrays: from a back end's tracks to named series on one time axis."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf, log2

import numpy

from mrcnic.backends.recording import FIRST_INTERVAL_NS, Measure, Track
from mrcnic.grouping import grouped
from mrcnic.network import Endpoint, Network
from mrcnic.run.traffic import Traffic
from mrcnic.scenario import Plan
from mrcnic_hw.abi.transports import TRANSPORTS

MOST_INTERVALS, FEWEST_INTERVALS = 512, 32
MOST_VALUES = 1 << 20
"""Over all subjects. A large run gets fewer intervals."""


@dataclass(frozen=True, eq=False)
class Series:
    """`values` has a row for each of `subjects`, and a column for each interval since time 0."""

    subjects: tuple[str, ...]
    interval_us: float
    values: numpy.ndarray

    @property
    def time_us(self) -> numpy.ndarray:
        """The middle of each interval."""
        return (numpy.arange(self.values.shape[1]) + 0.5) * self.interval_us

    def __getitem__(self, subject: str) -> numpy.ndarray:
        if subject not in self.subjects:
            raise KeyError(f"{subject!r} is not among this series' subjects, such as {self.subjects[0]!r}")
        return self.values[self.subjects.index(subject)]


def most_intervals(plan: Plan) -> int:
    subjects = 2 * len(plan.network.links) + len(senders(plan))
    return max(FEWEST_INTERVALS, min(MOST_INTERVALS, 1 << int(log2(MOST_VALUES / subjects))))


def directions(network: Network) -> list[tuple[Endpoint, Endpoint]]:
    """The sender and receiver of each row of a link's series. Link n has the rows 2n and 2n + 1."""
    return [ends for link in network.links for ends in ((link.a, link.b), (link.b, link.a))]


def senders(plan: Plan) -> list[tuple[int, int]]:
    """The connection and sending host of each row of a QP's series."""
    return list(
        dict.fromkeys((share.connection, flow.src) for flow in plan.flows for _, share in flow.shares())
    )


def gather(
    plan: Plan, traffic: Traffic, tracks: Iterable[Track], end_ns: float, at_rest: bool
) -> dict[str, Series]:
    """`end_ns` is when the traffic ended. Unless the fabric is at rest, a drop looks like a queued frame."""
    network, links, ends = plan.network, directions(plan.network), senders(plan)
    grid = _Grid(plan, tracks, end_ns)
    hosts = _Subjects(
        [(host, 0) for host in network.present_hosts], map(network.node_name, network.present_hosts)
    )
    nodes = range(network.hosts, network.hosts + len(network.switches))
    switches = _Subjects([(node, 0) for node in nodes], (_name(network, Endpoint(node, 0)) for node in nodes))
    ports = _Subjects([(a.node, a.port) for a, _ in links], (_name(network, *link) for link in links))
    qp_names = [f"host{host}->host{plan.connections[index].peer_of(host)}" for index, host in ends]
    qps = _Subjects([(end[1], traffic.hosts.qps[end].index) for end in ends], qp_names)

    rtt_ns, samples = grid.cells(Measure.RTT_NS, qps)
    windows = grid.levels(Measure.CWND_BYTES, qps).round()
    busy = _busy(plan, traffic, grid)
    arrays = {
        "goodput_gbps": (hosts, 8 * grid.cells(Measure.PLACED_BYTES, hosts)[0] / grid.interval_ns),
        "retransmits": (hosts, grid.counts(Measure.RETRANSMITS, hosts)),
        "link_gbps": (ports, 8 * grid.cells(Measure.LINK_BYTES, ports)[0] / grid.interval_ns),
        "queue_bytes": (ports, grid.levels(Measure.QUEUE_BYTES, ports).round()),
        "marks": (ports, grid.counts(Measure.MARKS, ports)),
        "trims": (ports, grid.counts(Measure.TRIMS, ports)),
        "pauses": (ports, grid.counts(Measure.PAUSES, ports)),
        "fault_drops": (ports, grid.counts(Measure.FAULT_DROPS, ports)),
        "switch_drops": (switches, grid.counts(Measure.SWITCH_DROPS, switches)),
        "cwnd_bytes": (qps, numpy.where(windows, windows, numpy.nan) * busy),
        "rtt_us": (qps, rtt_ns / numpy.where(samples, 1000 * samples, numpy.nan)),
        "evs_bad": (qps, grid.levels(Measure.EVS_BAD, qps)),
        "evs_skipped": (qps, grid.levels(Measure.EVS_SKIPPED, qps)),
    }
    if not windows.any():  # No QP has a window.
        for name in ("cwnd_bytes", "rtt_us", "evs_bad", "evs_skipped"):
            del arrays[name]
    rated = numpy.array([[TRANSPORTS[plan.connections[at].transport].enforces == "rate"] for at, _ in ends])
    if plan.roce and plan.roce.options.dcqcn and rated.any():
        unlimited = (1 - grid.levels(Measure.LIMITED, qps)) * plan.roce.dcqcn.line_gbps
        rates = (unlimited + grid.levels(Measure.LIMIT_MBPS, qps) / 1000).round(3)
        arrays["dcqcn_gbps"] = (qps, numpy.where(rated, rates, numpy.nan) * busy)
    if not at_rest:
        del arrays["switch_drops"]
    interval_us = grid.interval_ns / 1000
    # A part of an interval would look like a fall in every rate.
    kept = None if end_ns < plan.end_ns else max(1, int(end_ns // grid.interval_ns))
    if plan.uet and not kept:  # Its contexts close long after the last flow.
        kept = 2 + int(end_ns // grid.interval_ns)
    return {
        name: Series(of.names, interval_us, values[:, :kept])
        for name, (of, values) in arrays.items()
        if of.names
    }


def _name(network: Network, *ends: Endpoint) -> str:
    """As in `leaf0`, `leaf0->spine1`, or with several planes `leaf0->spine1/p2`."""
    first = ends[0].node - network.hosts
    plane = network.switches[first].plane if first >= 0 else ends[0].port
    names = (network.node_name(end.node).partition(" ")[0] for end in ends)
    return "->".join(names) + f"/p{plane}" * (network.planes > 1)


class _Subjects:
    """The row of each node and port or QP, and its name. The second of one name ends in `#2`."""

    def __init__(self, keys: Sequence[tuple[int, int]], names: Iterable[str]) -> None:
        self.rows: Mapping[tuple[int, int], int] = {key: row for row, key in enumerate(keys)}
        seen: Counter[str] = Counter()
        unique = []
        for name in names:
            seen[name] += 1
            unique.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
        self.names = tuple(unique)


class _Grid:
    """Intervals that are no shorter than two full frames on a host's link, and that cover every track."""

    def __init__(self, plan: Plan, tracks: Iterable[Track], end_ns: float) -> None:
        self._tracks = grouped((track.measure, track) for track in tracks)
        every = [track for alike in self._tracks.values() for track in alike]
        least_ns = max(16 * plan.qp.pmtu / plan.network.links[0].gbps, end_ns / most_intervals(plan))
        least = ceil(log2(max(1, least_ns / FIRST_INTERVAL_NS)))
        self._doublings = max([least, *(track.doublings for track in every)])
        self.interval_ns = FIRST_INTERVAL_NS << self._doublings
        used = (1 + (len(track.cells) - 1 >> self._doublings - track.doublings) for track in every)
        self.intervals = max([1, ceil(end_ns / self.interval_ns), *used])

    def cells(self, measure: Measure, subjects: _Subjects) -> numpy.ndarray:
        """The sums, and the weights."""
        cells = numpy.zeros((2, len(subjects.names), self.intervals))
        for track in self._tracks[measure]:
            if (row := subjects.rows.get((track.node, track.subject))) is not None:
                starts = numpy.arange(0, len(track.cells), 1 << self._doublings - track.doublings)
                cells[:, row, : len(starts)] = numpy.add.reduceat(track.cells, starts).T
        return cells

    def counts(self, measure: Measure, subjects: _Subjects) -> numpy.ndarray:
        return self.cells(measure, subjects)[0].astype(numpy.int64)

    def levels(self, measure: Measure, subjects: _Subjects) -> numpy.ndarray:
        """The mean of each interval: its last level, less the time for which each step had not yet come."""
        steps, moments = self.cells(measure, subjects)
        waited = moments / self.interval_ns - steps * numpy.arange(self.intervals)
        return numpy.maximum(steps.cumsum(axis=1) - waited, 0)


def _busy(plan: Plan, traffic: Traffic, grid: _Grid) -> numpy.ndarray:
    """1 for each QP and interval in which it has a flow under way, and otherwise NaN."""
    rows = {end: row for row, end in enumerate(senders(plan))}
    busy = numpy.full((len(rows), grid.intervals), numpy.nan)
    for transfer in traffic.hosts.transfers:
        if transfer.start_ns is not None:
            times_ns = (transfer.start_ns, inf if transfer.finish_ns is None else transfer.finish_ns)
            first, last = (int(min(time_ns / grid.interval_ns, grid.intervals)) for time_ns in times_ns)
            for _, share in transfer.flow.shares():
                busy[rows[share.connection, share.src], first : last + 1] = 1
    return busy
