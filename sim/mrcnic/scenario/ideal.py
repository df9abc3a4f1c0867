"""The times that a run is measured against. They count wires only: no NIC, memory or queueing delay."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf

from mrcnic.grouping import grouped
from mrcnic.scenario.agenda import Agenda
from mrcnic.scenario.clock import Clock
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.paths import Hop, Paths, one_way_ns
from mrcnic.scenario.plan import Flow, Plan
from mrcnic_firmware.controller import encapsulation_bytes


def ideal_us(plan: Plan) -> float:
    """The later of the longest chain of flows run alone and the busiest group of parallel links."""
    links = _Links(plan)
    runs, chain_ns = _run_alone(plan, links)
    users = _with_narrower_hops(grouped((hop, run) for run in runs for hop in run.path))
    busiest_ns = max(
        links.drained_ns(hop, min(run.start_ns for run in group), sum(run.wire_bytes for run in group))
        + min(run.round_trip_ns for run in group)
        + _computing_ns(plan, [run.flow for run in group])
        for hop, group in users.items()
    )
    return max(busiest_ns, chain_ns) / 1000


def flow_ideal_us(plan: Plan) -> list[float]:
    """For each flow, the time from its start to its finish with the fabric to itself."""
    return [(run.finish_ns - run.start_ns) / 1000 for run in _run_alone(plan, _Links(plan))[0]]


def _computing_ns(plan: Plan, flows: list[Flow]) -> float:
    """For how long links that only one collective uses are idle between its iterations."""
    job = flows[0].job
    if job is None or not plan.jobs[job].compute_ns or any(flow.job != job for flow in flows):
        return 0
    return max(flow.step.iteration if flow.step else 0 for flow in flows) * plan.jobs[job].compute_ns


@dataclass(frozen=True, slots=True)
class _Run:
    """One flow on an empty fabric."""

    flow: Flow
    path: list[Hop]
    wire_bytes: int
    start_ns: float
    received_ns: float
    finish_ns: float
    round_trip_ns: float
    """From when the last byte has passed the slowest link until the acknowledgement is back."""


def _with_narrower_hops(users: dict[Hop, list[_Run]]) -> dict[Hop, list[_Run]]:
    """Links also carry the flows that can take only some of them, as where a cable is missing."""
    hops_at = grouped((port, hop) for hop in users for port in hop.exits)
    joined = dict(users)
    for hop, runs in users.items():
        for wider in min((hops_at[port] for port in hop.exits), key=len):
            if hop.exits < wider.exits:
                joined[wider] = joined[wider] + runs
    return joined


class _Links:
    """The joint rate of parallel links over time, with slow faults."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._periods = list(pairwise([0, *plan.port_changes_ns(), inf]))
        self._rates: dict[Hop, list[float]] = {}

    def drained_ns(self, hop: Hop, start_ns: float, wire_bytes: int) -> float:
        """When the links have carried that many bytes."""
        if hop not in self._rates:
            self._rates[hop] = [
                sum(self._plan.link_gbps(link, begin_ns) for link in hop.links)
                for begin_ns, _ in self._periods
            ]
        now_ns, bits = start_ns, 8.0 * wire_bytes
        for (_, end_ns), gbps in zip(self._periods, self._rates[hop], strict=True):
            busy_ns = max(0, min(end_ns - now_ns, bits / gbps))
            now_ns += busy_ns
            bits -= busy_ns * gbps
        return now_ns


def _run_alone(plan: Plan, links: _Links) -> tuple[list[_Run], float]:
    """Each flow's run, and the end of the longest chain of flows and computations."""
    paths = Paths(plan.network)
    outer_bytes = encapsulation_bytes(plan.routing, plan.srh)
    frames = Frames(plan.qp.ip, plan.qp.pmtu, outer_bytes, native=bool(plan.uet and plan.uet.native))

    def run(flow: Flow, start_ns: float) -> _Run:
        path = paths.between(flow.src, flow.dst)
        wire_bytes, first_bytes = frames.flow_wire_bytes(flow), frames.first_wire_bytes(flow)
        frame_ns = max(hop.frame_ns(first_bytes) for hop in path)
        sent_ns = max(start_ns + frame_ns, *(links.drained_ns(hop, start_ns, wire_bytes) for hop in path))
        out_ns = one_way_ns(path, first_bytes) - frame_ns
        round_trip_ns = out_ns + one_way_ns(path, frames.ack_wire_bytes(flow.transport))
        received_ns, finish_ns = sent_ns + out_ns, sent_ns + round_trip_ns
        return _Run(flow, path, wire_bytes, start_ns, received_ns, finish_ns, round_trip_ns)

    def hold(messages: list[tuple[int, bool]]) -> float:
        awaited = [(sends[send], is_received) for send, is_received in messages if send in sends]
        return _shared_ns(links, awaited)

    agenda, signals = Agenda(plan.flows, plan.triggers, plan.trace, hold), Clock()
    runs: dict[int, _Run] = {}
    sends: dict[int | None, _Run] = {}
    while (now_ns := min(agenda.next_ns, signals.next_ns)) < inf:
        signals.run_until(now_ns)
        for index in agenda.due(now_ns):
            alone = runs[index] = sends[plan.flows[index].operation] = run(plan.flows[index], now_ns)
            if plan.triggers or plan.trace:
                signals.at(alone.received_ns, partial(agenda.received, index, alone.received_ns))
                signals.at(alone.finish_ns, partial(agenda.sent, index, alone.finish_ns))
    # A trace with wildcards may deadlock at these speeds alone.
    every = [runs.get(index) or run(flow, 0) for index, flow in enumerate(plan.flows)]
    end_ns = max(each.finish_ns for each in every)
    if agenda.ranks:
        end_ns = max(end_ns, agenda.ranks.last_end_ns, _shared_ns(links, [(each, False) for each in every]))
    return every, end_ns


def _shared_ns(links: _Links, awaited: list[tuple[_Run, bool]]) -> float:
    """When the links that the runs share can have carried them all. True awaits only a run's arrival."""
    end_ns = 0.0
    later: dict[Hop, tuple[int, float]] = {}
    for run, is_received in sorted(awaited, key=lambda each: -each[0].start_ns):
        latency_ns = run.round_trip_ns - is_received * (run.finish_ns - run.received_ns)
        for hop in run.path:
            wire_bytes, least_ns = later.get(hop, (0, inf))
            wire_bytes, least_ns = later[hop] = wire_bytes + run.wire_bytes, min(least_ns, latency_ns)
            end_ns = max(end_ns, links.drained_ns(hop, run.start_ns, wire_bytes) + least_ns)
    return end_ns
