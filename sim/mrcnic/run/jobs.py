"""What became of each job: its time, and its bandwidths as nccl-tests defines them."""

from dataclasses import dataclass, field

from mrcnic.network import Network
from mrcnic.run.slowdown import SizeRange
from mrcnic.scenario.kinds import COLLECTIVES
from mrcnic.scenario.plan import Job


@dataclass(frozen=True, kw_only=True)
class JobResult:
    """The figures that follow `finish_us` are None or empty unless it is `ok`."""

    name: str
    kind: str
    hosts: list[int]
    iterations: int
    ok: bool
    results_checked: int
    """One for each rank and iteration of a collective."""
    start_us: float
    ideal_us: float
    """For one iteration, with the fabric to itself."""
    asked_load: float | None = None
    offered_load: float | None = None
    """As drawn. Both are None unless its flows arrive at random."""
    mean_flow_bytes: float = 0
    finish_us: float | None
    time_us: float | None = None
    """For one iteration."""
    slowdown: float | None = None
    algbw_gbps: float | None = None
    busbw_gbps: float | None = None
    median_flow_slowdown: float | None = None
    p99_flow_slowdown: float | None = None
    max_flow_slowdown: float | None = None
    slowdown_by_size: list[SizeRange] = field(default_factory=list)


def bandwidths(job: Job, time_us: float | None) -> tuple[float, float] | tuple[None, None]:
    """The array's size over the time; and that times the share of it which must cross each rank's link."""
    ranks = len(job.hosts)
    if not time_us or job.kind not in (*COLLECTIVES, "all-to-all"):
        return None, None
    algbw_gbps = 8 * job.bytes * (ranks if job.kind == "all-to-all" else 1) / (1000 * time_us)
    crossings = 2 if job.kind.endswith("all-reduce") else 1
    busbw_gbps = algbw_gbps * crossings * (ranks - 1) / ranks
    return round(algbw_gbps, 6), round(busbw_gbps, 6)


def offered_load(job: Job, network: Network, flow_bytes: int) -> float | None:
    """The payload of random arrivals, as a share of what its hosts' links could carry while they arrive."""
    if job.load is None:
        return None
    hosts = set(job.hosts)
    gbps = sum(link.gbps for link in network.links for end in (link.a, link.b) if end.node in hosts)
    return round(8 * flow_bytes / (gbps * job.duration_ns), 6)
