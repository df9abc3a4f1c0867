"""The `[workload]`, `[[job]]` and `[[flow]]` tables: the flows that they ask for."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from math import inf
from random import Random
from typing import Any

from mrcnic.network import Network
from mrcnic.scenario.arrivals import Arrival, Arrivals
from mrcnic.scenario.collectives import Schedule, chunk_bytes_of
from mrcnic.scenario.kinds import COLLECTIVES, KEYS_OF_KIND, MATRIX_KEYS, POSTING_KEYS, TRACE_KEYS
from mrcnic.scenario.limits import MAX_TIME_US
from mrcnic.scenario.matrix import Matrix
from mrcnic.scenario.messages import place_ranks
from mrcnic.scenario.patterns import pairs, refuse_too_many
from mrcnic.scenario.plan import ELEMENT_BYTES, Flow, Job
from mrcnic.scenario.schema import BadKeyError, PatternTable, Scenario
from mrcnic.scenario.traffic import Request, Traffic

_KEYS = MATRIX_KEYS.union(*KEYS_OF_KIND.values())


def resolve_traffic(scenario: Scenario, network: Network, matrix: Matrix | None, source: str) -> Traffic:
    """The workload's flows, then the jobs', then the `[[flow]]` tables'. The last two need no workload."""
    workload, builder = scenario.workload, _Builder(scenario, network, source)
    traffic = builder.traffic
    if matrix is not None and matrix.traffic.trace:
        workload.refuse("workload", _KEYS - TRACE_KEYS, "the flows come from a trace")
        builder.add_trace(matrix, matrix.traffic.trace.ranks)
    elif matrix is not None:
        workload.refuse("workload", _KEYS - MATRIX_KEYS, "the flows come from a file")
        builder.add_matrix(matrix)
    elif scenario.has_pattern:
        builder.add_job(workload, "workload", "workload", Random(scenario.seed))
    else:
        tables = "[[flow]]" if scenario.flow else "[[job]]"
        workload.refuse("workload", _KEYS, f"there are {tables} tables and no workload.kind")
    for index, job in enumerate(scenario.job):
        name = f"job{index}" if job.name is None else job.name
        builder.add_job(job, f"job.{index}", name, Random(f"{scenario.seed}/{name}"))
    for index, table in enumerate(scenario.flow):
        keys = table.model_dump(exclude={"start_us", "qp"})
        keys["transport"] = table.transport or scenario.nic.transport
        flow = Flow(id=next(builder.flow_ids), start_ns=1000 * table.start_us, **keys)
        traffic.requests.append(Request(flow, f"{source}: flow.{index}", table.qp))
    builder.refuse_too_many("workload")
    if not traffic.requests:
        raise builder.silences[0]
    traffic.notes += map(str, builder.silences)
    traffic.check(builder.gbps, scenario.end_ns)
    return traffic


class _Builder:
    """Gathers flows, triggers and jobs, and numbers them."""

    def __init__(self, scenario: Scenario, network: Network, source: str) -> None:
        self._scenario, self._hosts, self._source = scenario, network.hosts, source
        self._rail_order = network.rail_order
        self.traffic = Traffic()
        self._by_chance = 0
        """The arrivals that were drawn beyond those expected, which no limit counts."""
        self.silences: list[BadKeyError] = []
        """For each job in which no flow arrives."""
        self.flow_ids, self._trigger_ids = count(1), count(1)
        self._least_delay_ns = min(link.delay_ns for link in network.links)
        self._leaves: dict[int, int] = {}
        self.gbps = [0.0] * network.hosts
        for link in network.links:
            for own, peer in ((link.a, link.b), (link.b, link.a)):
                if own.node < network.hosts:
                    self._leaves.setdefault(own.node, peer.node)
                    self.gbps[own.node] += link.gbps

    def add_matrix(self, matrix: Matrix) -> None:
        if matrix.hosts != self._hosts and not matrix.fits_any_fabric:
            raise matrix.hosts_line.error(
                f"the matrix is for {matrix.hosts} hosts but the fabric has {self._hosts}; make them equal"
            )
        self._add_file(matrix, range(self._hosts), POSTING_KEYS)

    def add_trace(self, matrix: Matrix, ranks: int) -> None:
        given = self._scenario.workload.hosts
        hosts = self._checked_hosts(given, "workload") if given else sorted(self._rail_order)
        places, notes = place_ranks(
            matrix, ranks, hosts, "workload.hosts names" if given else "the fabric has"
        )
        self.traffic.notes += notes
        self.traffic.trace = matrix.traffic.trace
        self._add_file(matrix, places, {"message_bytes"})

    def _checked_hosts(self, hosts: tuple[int, ...], key: str) -> tuple[int, ...]:
        if max(hosts) >= self._hosts:
            raise BadKeyError(f"{key}.hosts", f"there is no host {max(hosts)}; use 0 to {self._hosts - 1}")
        if absent := [host for host in hosts if not self.gbps[host]]:
            raise BadKeyError(f"{key}.hosts", f"node {absent[0]} is a switch or has no link; name hosts")
        return hosts

    def _add_file(self, matrix: Matrix, hosts: Sequence[int], keys: set[str]) -> None:
        """`hosts` has the place of each of the file's, and `keys` those of the workload that apply."""
        posting = self._scenario.workload.model_dump(include=keys | {"traffic_class"})
        posting["transport"] = self._scenario.workload.transport or self._scenario.nic.transport
        traffic, places = self.traffic, dict(enumerate(hosts))
        for request in matrix.traffic.requests:
            flow = request.flow
            posting.update(src=places.get(flow.src, flow.src), dst=places.get(flow.dst, flow.dst))
            is_same = all(getattr(flow, name) == value for name, value in posting.items())
            traffic.requests.append(request if is_same else replace(request, flow=replace(flow, **posting)))
        traffic.triggers += matrix.traffic.triggers
        traffic.notes += matrix.traffic.notes
        self.flow_ids = count(1 + max((request.flow.id for request in traffic.requests), default=0))
        self._trigger_ids = count(1 + max((trigger.id for trigger in traffic.triggers), default=0))

    def add_job(self, table: PatternTable, key: str, name: str, random: Random) -> None:
        table.refuse(key, _KEYS - KEYS_OF_KIND[table.kind], f"the kind is {table.kind}")
        if any(job.name == name for job in self.traffic.jobs):
            raise BadKeyError(f"{key}.name", f"another job is named {name!r}; give each its own name")
        hosts = self._checked_hosts(table.hosts or self._rail_order, key)
        if (table.senders or 0) >= len(hosts):
            raise BadKeyError(
                f"{key}.senders", f"there are only {len(hosts) - 1} other hosts; use at most that"
            )
        job = Job(
            name=name,
            kind=table.kind,
            hosts=hosts,
            start_ns=1000 * table.start_us,
            bytes=table.bytes,
            iterations=table.iterations,
            compute_ns=1000 * table.compute_us,
            load=table.load if table.kind == "poisson" else None,
            duration_ns=max(0, min(1000 * table.duration_us, self._scenario.end_ns - 1000 * table.start_us)),
        )
        shared: dict[str, Any] = {
            "job": len(self.traffic.jobs),
            "transport": table.transport or self._scenario.nic.transport,
            "traffic_class": table.traffic_class,
        }
        origin, owner = f"{self._source}: {key}", key if key.startswith("job.") else ""
        if job.kind in COLLECTIVES:
            self.traffic.requests += (
                Request(replace(flow, id=next(self.flow_ids), **shared), origin, qp, owner)
                for flow, qp in self._collective(job, table, key)
            )
        else:
            shared |= table.model_dump(include=POSTING_KEYS)
            self.traffic.requests += (
                Request(
                    Flow(id=next(self.flow_ids), **each._asdict(), **shared),
                    origin,
                    owner=owner,
                    takes_idle_qp=job.kind == "poisson",
                )
                for each in self._plain(job, table, key, random)
            )
        self.refuse_too_many(key)
        self.traffic.jobs.append(job)

    def refuse_too_many(self, key: str) -> None:
        refuse_too_many(len(self.traffic.requests) - self._by_chance, key)

    def _plain(self, job: Job, table: PatternTable, key: str, random: Random) -> list[Arrival]:
        if job.kind != "poisson":
            leaves = {host: self._leaves[host] for host in job.hosts}
            return [Arrival(*pair, job.bytes, job.start_ns) for pair in pairs(table, key, leaves, random)]
        arrivals = Arrivals(table, key, {host: self.gbps[host] for host in job.hosts}, self._scenario.end_ns)
        self.traffic.notes += arrivals.sizes.notes
        if not (drawn := list(arrivals.draw(random))):
            what = "incast" if table.senders else "flow"
            reason = (
                f"no {what} of {job.name} arrives in it, where {arrivals.expected:.2g} are expected; raise it"
            )
            is_cut = job.duration_ns < 1000 * table.duration_us
            self.silences.append(BadKeyError("end_us" if is_cut else f"{key}.duration_us", reason))
        self._by_chance += max(0, len(drawn) - int(arrivals.expected * (table.senders or 1)))
        return drawn

    def _reachable_iterations(self, job: Job) -> int:
        """At least those that can begin before the end. In each, some rank sends half the array."""
        if self._scenario.end_ns == inf:
            return job.iterations
        least_ns = 4 * job.bytes / max(self.gbps) + 2 * self._least_delay_ns + job.compute_ns
        return min(job.iterations, 3 + int(max(0, self._scenario.end_ns - job.start_ns) / least_ns))

    def _collective(self, job: Job, table: PatternTable, key: str) -> list[tuple[Flow, int | None]]:
        if not job.bytes or job.bytes % ELEMENT_BYTES:
            raise BadKeyError(
                f"{key}.bytes", f"must be one or more elements of {ELEMENT_BYTES} bytes, not {job.bytes}"
            )
        iterations = self._reachable_iterations(job)
        if (iterations - 1) * table.compute_us > MAX_TIME_US:
            raise BadKeyError(
                f"{key}.compute_us", f"passes the limit of {MAX_TIME_US // 10**6} s in all; lower it"
            )
        qps = self._scenario.nic.qps_per_pair
        schedule = Schedule(
            job, key, channels=table.channels or qps, chunk_bytes=chunk_bytes_of(table), iterations=iterations
        )
        flows, triggers = schedule.build(self._trigger_ids)
        self.traffic.triggers += triggers
        return [(flow, channel % qps) for flow, channel in flows]
