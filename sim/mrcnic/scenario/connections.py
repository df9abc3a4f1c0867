"""The QPs between each two hosts, and which flows may use which."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mrcnic.scenario.paths import Paths, one_way_ns
from mrcnic.scenario.plan import DEFAULT_CLASS, Connection, Flow
from mrcnic.scenario.schema import NicTable
from mrcnic.scenario.sizing import power_of_two_above
from mrcnic.scenario.traffic import Request
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.transports import TRANSPORTS

ASSUMED_SLOWDOWN = 10
"""A pair's arrivals get the QPs that they would need if each took this many times as long as alone."""
GROWTH = 4
"""A NIC grows to hold at most this many times the QPs that it would have with one for each peer."""
MOST_QPS_OF_A_PAIR = 64
MOST_QPS_OF_A_NIC = 1024


class _Way(NamedTuple):
    """From one host to another, for flows that may share QPs."""

    src: int
    dst: int
    transport: str
    traffic_class: str
    owner: str

    @classmethod
    def of(cls, request: Request) -> "_Way":
        flow = request.flow
        return cls(flow.src, flow.dst, flow.transport, flow.traffic_class or DEFAULT_CLASS, request.owner)

    @property
    def both(self) -> "_Way":
        """The same for both directions."""
        return self if self.src < self.dst else _Way(self.dst, self.src, *self[2:])


def connect(
    requests: Sequence[Request], nic: NicTable, paths: Paths
) -> tuple[tuple[Flow, ...], tuple[Connection, ...]]:
    """The flows from one host to another take the pair's QPs in turn, or are split among them all.

    One that takes an idle QP has its turn too, which is what the planner expects of it.
    """
    numbers: dict[tuple[_Way, int], int] = {}
    turns: Counter[tuple[int, int, str]] = Counter()

    def number(way: _Way, qp: int) -> int:
        return numbers.setdefault((way.both, qp), len(numbers))

    connected: dict[int, Flow] = {}
    arrivals: defaultdict[_Way, list[int]] = defaultdict(list)
    for index, request in enumerate(requests):
        way, count = _Way.of(request), nic.qps_per_pair
        if request.takes_idle_qp and not (nic.split_flows and count > 1):
            arrivals[way].append(index)
            number(way, 0)
            continue
        qp = turns[way.src, way.dst, way.owner] % count if request.qp is None else request.qp
        turns[way.src, way.dst, way.owner] += 1
        qps = [*range(qp, count), *range(qp)] if nic.split_flows and request.qp is None else [qp]
        first, *further = (number(way, each) for each in qps)
        connected[index] = replace(request.flow, connection=first, further_connections=tuple(further))

    flows = {way: [requests[index].flow for index in indexes] for way, indexes in arrivals.items()}
    if "qps_per_pair" in nic.model_fields_set:
        counts = {way: min(nic.qps_per_pair, len(own)) for way, own in flows.items()}
    else:
        wanted = {way: _most_at_once(own, paths) for way, own in flows.items()}
        counts = _grant(wanted, set(numbers), nic)
    for way, indexes in arrivals.items():
        pool = tuple(number(way, qp) for qp in range(counts[way]))
        for turn, (index, flow) in enumerate(zip(indexes, flows[way], strict=True)):
            connected[index] = replace(flow, connection=pool[turn % len(pool)], pool=pool)
    return (
        tuple(connected[index] for index in range(len(connected))),
        tuple(Connection(*way[:4]) for way, _ in numbers),
    )


def _most_at_once(flows: Sequence[Flow], paths: Paths) -> int:
    if len(flows) == 1:
        return 1
    path = paths.between(flows[0].src, flows[0].dst)
    round_trip_ns, byte_ns = 2 * one_way_ns(path, 4096), max(hop.frame_ns(1) for hop in path)
    free_ns: list[float] = []
    for flow in sorted(flows, key=lambda flow: flow.start_ns):
        if free_ns and free_ns[0] <= flow.start_ns:
            heapq.heappop(free_ns)
        heapq.heappush(free_ns, flow.start_ns + ASSUMED_SLOWDOWN * (round_trip_ns + flow.bytes * byte_ns))
    return min(len(free_ns), MOST_QPS_OF_A_PAIR)


def _grant(wanted: Mapping[_Way, int], existing: set[tuple[_Way, int]], nic: NicTable) -> dict[_Way, int]:
    """Give each way a second QP, then a third and so on, while it wants one and both NICs have room."""
    used = Counter(host for way, _ in existing for host in (way.src, way.dst))
    grown = min(power_of_two_above(GROWTH * max(used.values(), default=0)), MOST_QPS_OF_A_NIC)
    room = nic.config.qps or max(PROFILES[nic.profile].qps, grown)  # type: ignore[attr-defined]
    room -= any(not TRANSPORTS[way.transport].connects for way, _ in existing)  # For the listener.
    counts = dict.fromkeys(wanted, 1)
    ways = list(wanted)
    for qp in range(1, MOST_QPS_OF_A_PAIR):
        ways = [way for way in ways if counts[way] == qp < wanted[way]]
        for way in ways:
            if (way.both, qp) not in existing and max(used[way.src], used[way.dst]) < room:
                existing.add((way.both, qp))
                used.update((way.src, way.dst))
            counts[way] += (way.both, qp) in existing
    return counts
