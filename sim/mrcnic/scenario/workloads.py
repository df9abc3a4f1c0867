"""The `[workload]`, `[[job]]` and `[[flow]]` tables: the flows that they ask for, and the QPs of those."""

from collections import Counter
from dataclasses import replace
from itertools import count
from random import Random

from mrcnic.network import Network
from mrcnic.scenario.arrivals import poisson_flows
from mrcnic.scenario.collectives import Schedule
from mrcnic.scenario.kinds import COLLECTIVES, KEYS_OF_KIND, MATRIX_KEYS, POSTING_KEYS
from mrcnic.scenario.limits import MAX_ARRAY_BYTES, MAX_TOTAL_ARRAY_BYTES
from mrcnic.scenario.matrix import Matrix
from mrcnic.scenario.patterns import pairs, refuse_too_many
from mrcnic.scenario.plan import DEFAULT_CLASS, ELEMENT_BYTES, Connection, Flow, Job, Trigger
from mrcnic.scenario.schema import BadKeyError, PatternTable, Scenario
from mrcnic.scenario.traffic import Request, Traffic


def resolve_traffic(scenario: Scenario, network: Network, matrix: Matrix | None, source: str) -> Traffic:
    """The workload's flows, then the jobs', then the `[[flow]]` tables'. The last two need no workload."""
    workload, builder = scenario.workload, _Builder(scenario, network, source)
    if matrix is not None:
        _refuse_unused(workload, "workload", MATRIX_KEYS, "the flows come from a file")
        builder.add_matrix(matrix)
    elif scenario.has_pattern:
        builder.add_job(workload, "workload", "workload", Random(scenario.seed))
    else:
        tables = "[[flow]]" if scenario.flow else "[[job]]"
        _refuse_unused(workload, "workload", set(), f"there are {tables} tables and no workload.kind")
    for index, job in enumerate(scenario.job):
        name = f"job{index}" if job.name is None else job.name
        builder.add_job(job, f"job.{index}", name, Random(f"{scenario.seed}/{name}"))
    for index, table in enumerate(scenario.flow):
        keys = table.model_dump(exclude={"start_us", "qp"})
        keys["transport"] = table.transport or scenario.nic.transport
        flow = Flow(id=0, start_ns=1000 * table.start_us, **keys)
        builder.add_flow(flow, f"flow.{index}", table.qp)
    refuse_too_many(len(builder.requests), "workload")
    traffic = Traffic(tuple(builder.requests), tuple(builder.triggers), tuple(builder.jobs))
    traffic.check(network.hosts)
    return traffic


def connect(
    traffic: Traffic, qps_per_pair: int, *, split: bool = False
) -> tuple[tuple[Flow, ...], tuple[Connection, ...]]:
    """Give each flow a connection. The flows from one host to another take the pair's QPs in turn.

    With `split`, each that names no QP is shared among them all.
    """
    turns: Counter[tuple[tuple[int, int], str]] = Counter()
    numbers: dict[tuple[Connection, int, str], int] = {}
    flows = []
    for request in traffic.requests:
        pair = request.flow.src, request.flow.dst
        qp = turns[pair, request.owner] % qps_per_pair if request.qp is None else request.qp
        turns[pair, request.owner] += 1
        ends = Connection(
            min(pair), max(pair), request.flow.transport, request.flow.traffic_class or DEFAULT_CLASS
        )
        first, *further = (
            numbers.setdefault((ends, each, request.owner), len(numbers))
            for each in ([*range(qp, qps_per_pair), *range(qp)] if split and request.qp is None else [qp])
        )
        flows.append(replace(request.flow, connection=first, further_connections=tuple(further)))
    return tuple(flows), tuple(connection for connection, _, _ in numbers)


def _refuse_unused(table: PatternTable, key: str, used: set[str], reason: str) -> None:
    given = {type(table).model_fields[name].alias or name for name in table.model_fields_set}
    if unused := sorted(given - used):
        raise BadKeyError(f"{key}.{unused[0]}", f"has no effect, since {reason}; remove it")


class _Builder:
    """Gathers flows, triggers and jobs, and numbers them."""

    def __init__(self, scenario: Scenario, network: Network, source: str) -> None:
        self._scenario, self._hosts, self._source = scenario, network.hosts, source
        self._rail_order = network.rail_order
        self.requests: list[Request] = []
        self.triggers: list[Trigger] = []
        self.jobs: list[Job] = []
        self._flow_ids, self._trigger_ids = count(1), count(1)
        self._array_bytes: Counter[int] = Counter()
        self._leaves: dict[int, int] = {}
        self._gbps = [0.0] * network.hosts
        for link in network.links:
            for own, peer in ((link.a, link.b), (link.b, link.a)):
                if own.node < network.hosts:
                    self._leaves.setdefault(own.node, peer.node)
                    self._gbps[own.node] += link.gbps

    def add_matrix(self, matrix: Matrix) -> None:
        if matrix.hosts != self._hosts:
            raise matrix.hosts_line.error(
                f"the matrix is for {matrix.hosts} hosts but the fabric has {self._hosts}; make them equal"
            )
        posting = self._scenario.workload.model_dump(include=POSTING_KEYS | {"traffic_class"})
        posting["transport"] = self._scenario.workload.transport or self._scenario.nic.transport
        self.requests += (
            replace(each, flow=replace(each.flow, **posting)) for each in matrix.traffic.requests
        )
        self.triggers += matrix.traffic.triggers
        self._flow_ids = count(1 + max((request.flow.id for request in self.requests), default=0))
        self._trigger_ids = count(1 + max((trigger.id for trigger in self.triggers), default=0))

    def add_flow(self, flow: Flow, key: str, qp: int | None) -> None:
        owner = key if key.startswith("job.") else ""
        self.requests.append(
            Request(replace(flow, id=next(self._flow_ids)), f"{self._source}: {key}", qp, owner)
        )

    def add_job(self, table: PatternTable, key: str, name: str, random: Random) -> None:
        _refuse_unused(table, key, KEYS_OF_KIND[table.kind], f"the kind is {table.kind}")
        if any(job.name == name for job in self.jobs):
            raise BadKeyError(f"{key}.name", f"another job is named {name!r}; give each its own name")
        hosts = table.hosts or self._rail_order
        if max(hosts) >= self._hosts:
            raise BadKeyError(f"{key}.hosts", f"there is no host {max(hosts)}; use 0 to {self._hosts - 1}")
        job = Job(
            name=name,
            kind=table.kind,
            hosts=hosts,
            start_ns=1000 * table.start_us,
            bytes=table.bytes,
            iterations=table.iterations,
            load=table.load if table.kind == "poisson" else None,
            duration_ns=1000 * table.duration_us,
        )
        flows = (
            self._collective(job, table, key)
            if job.kind in COLLECTIVES
            else self._plain(job, table, key, random)
        )
        transport = table.transport or self._scenario.nic.transport
        for flow, qp in flows:
            carried = replace(
                flow, job=len(self.jobs), transport=transport, traffic_class=table.traffic_class
            )
            self.add_flow(carried, key, qp)
        refuse_too_many(len(self.requests), key)
        self.jobs.append(job)

    def _plain(
        self, job: Job, table: PatternTable, key: str, random: Random
    ) -> list[tuple[Flow, int | None]]:
        if job.kind == "poisson":
            flows = poisson_flows(table, key, {host: self._gbps[host] for host in job.hosts}, random)
        else:
            flows = [
                Flow(id=0, src=src, dst=dst, bytes=job.bytes, start_ns=job.start_ns)
                for src, dst in pairs(table, key, {host: self._leaves[host] for host in job.hosts}, random)
            ]
        posting = table.model_dump(include=POSTING_KEYS)
        return [(replace(flow, **posting), None) for flow in flows]

    def _collective(self, job: Job, table: PatternTable, key: str) -> list[tuple[Flow, int | None]]:
        if not job.bytes or job.bytes % ELEMENT_BYTES:
            raise BadKeyError(
                f"{key}.bytes", f"must be one or more elements of {ELEMENT_BYTES} bytes, not {job.bytes}"
            )
        self._array_bytes.update(dict.fromkeys(job.hosts, job.bytes))
        if (
            max(self._array_bytes.values()) > MAX_ARRAY_BYTES
            or self._array_bytes.total() > MAX_TOTAL_ARRAY_BYTES
        ):
            raise BadKeyError(
                f"{key}.bytes",
                f"the arrays pass the limit of {MAX_ARRAY_BYTES >> 20} MiB on a host or"
                f" {MAX_TOTAL_ARRAY_BYTES >> 30} GiB on all; use smaller ones and more iterations",
            )
        qps = self._scenario.nic.qps_per_pair
        schedule = Schedule(job, key, channels=table.channels or qps, chunk_bytes=table.chunk_bytes)
        flows, triggers = schedule.build(self._trigger_ids)
        self.triggers += triggers
        return [(flow, channel % qps) for flow, channel in flows]
