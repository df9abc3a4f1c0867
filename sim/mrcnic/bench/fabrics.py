"""Many flows on one fabric: a dead spine, an incast, and each load balancer."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import mean
from typing import Any, get_args

from mrcnic.bench.figures import Figure, Findings, Reference
from mrcnic.bench.rig import (
    LEAF_SPINE,
    Rig,
    RunFailed,
    completion_us,
    durations_us,
    gbps,
    resends,
    slowdown,
    wire_limit_gbps,
)
from mrcnic.run import Results
from mrcnic.scenario.plan import Balancer, Plan
from mrcnic_firmware.controller import Routing

SPINE_DIES_US = 50
LAST_DATA_US = {Routing.ECMP: 100, Routing.STRUCTURED_EV: 40, Routing.SRV6: 40}
"""How long data may go on entering a dead spine."""


def _spine_tables(rig: Rig, **fabric: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A scenario, and the fault in which its spine dies."""
    tables = {
        "fabric": {"hosts": 8, "leaves": 2, "spines": 8} | fabric,
        "workload": {"bytes": rig.scaled(4e6)},
    }
    return tables, {"kind": "blackhole", "at": "spine0", "from_us": rig.scale * SPINE_DIES_US}


def dead_spine(rig: Rig) -> Findings:
    """One of 8 spines dies silently, 50 us into a permutation of 4 MB on 8 hosts, mean of 10 seeds"""
    roomiest = rig.plan(**_spine_tables(rig, routing="srv6", trim=False)[0])

    def runs(**tables: Any) -> list[Results]:
        return [rig.run(_built_like(roomiest, rig.plan(**tables, seed=seed))) for seed in rig.seeds]

    for trim, (routing, within_us) in product((True, False), LAST_DATA_US.items()):
        tables, fault = _spine_tables(rig, routing=routing.value, trim=trim)
        healthy = Reference("healthy", mean(map(completion_us, runs(**tables))))
        broken, name = runs(**tables, fault=[fault]), f"{routing.value}, {'trimming' if trim else 'dropping'}"
        times_us = map(completion_us, broken)
        yield Figure.of_seeds(f"{name}: time", times_us, "us", healthy, at_most=1.15 * healthy.value)
        delays_us = (_last_drop_us(run) - fault["from_us"] for run in broken)
        yield Figure.of_seeds(f"{name}: last data into it", delays_us, "us", at_most=within_us)


def _last_drop_us(results: Results) -> float:
    if (last_us := results.faults[0].last_data_drop_us) is None:
        raise RunFailed("no data packet was sent into the dead spine")
    return last_us


def _built_like(other: Plan, plan: Plan) -> Plan:
    """Queue limits are registers, so a switch with more RAM behaves the same, and saves a compilation."""
    pairs = zip(plan.switches, other.switches, strict=True)
    return replace(plan, switches=tuple(replace(own, config=larger.config) for own, larger in pairs))


def jain_index(shares: Sequence[float]) -> float:
    return sum(shares) ** 2 / (len(shares) * sum(share**2 for share in shares))


def _fairness(name: str, runs: Sequence[Results], at_least: float) -> Figure:
    """The flows are all of one size."""
    indices = (jain_index([1 / time_us for time_us in durations_us(run)]) for run in runs)
    return Figure.of_seeds(name, indices, "", Reference("equal shares", 1), at_least=at_least)


def incast(rig: Rig) -> Findings:
    """An 8-to-1 incast of 4 MB flows, mean of 10 seeds"""
    senders, size = 8, rig.scaled(4e6)
    tables = {"fabric": LEAF_SPINE, "workload": {"kind": "incast", "senders": senders, "bytes": size}}
    runs, limit = rig.runs(**tables), Reference("wire limit", wire_limit_gbps(rig.plan(**tables)))
    yield _fairness("Jain's index of the flows' rates", runs, 0.98)
    goodputs = (gbps(senders * size, completion_us(run)) for run in runs)
    yield Figure.of_seeds(
        "Use of the link, start to end", goodputs, "Gb/s", limit, at_least=0.97 * limit.value
    )


def wide_incast(rig: Rig) -> Findings:
    """128 hosts write 1 MB to one, and 1,000 QPs 100 KB; mean of 10 seeds"""
    workload = {"kind": "incast", "senders": 128, "bytes": rig.scaled(1e6)}
    runs = rig.runs(fabric={"hosts": 144, "leaves": 9, "spines": 16}, workload=workload)
    yield Figure.of_seeds("128 to 1: slowdown", map(slowdown, runs), at_most=1.05)
    shares = (resends(run) / run.counters["nic"]["data_packets"] for run in runs)
    yield Figure.of_seeds("128 to 1: resends for each packet", shares, at_most=0.3)
    qps = product(range(4, 14), range(100))
    flows = [{"src": host, "dst": 0, "bytes": rig.scaled(1e5), "qp": qp} for host, qp in qps]
    runs = rig.runs(fabric=LEAF_SPINE, flow=flows)
    yield _fairness("1,000 QPs: Jain's index", runs, 0.9)
    yield Figure.of_seeds("1,000 QPs: slowdown", map(slowdown, runs))


def untuned(rig: Rig) -> Findings:
    """Slowdowns where the driver is told nothing of the fabric, mean of 10 seeds"""
    spine, fault = _spine_tables(rig)
    cases: dict[str, tuple[float, dict[str, Any]]] = {
        "A lone flow of 4 MB": (1.1, {"flow": [{"src": 0, "dst": 5, "bytes": rig.scaled(4e6)}]}),
        "A 15-to-1 incast of 1 MB": (1.2, {"workload": {"kind": "incast", "bytes": rig.scaled(1e6)}}),
        "The dead spine": (1.35, spine | {"fault": [fault]}),
    }
    for name, (at_most, tables) in cases.items():
        runs = rig.runs(**{"fabric": LEAF_SPINE} | tables, nic={"tuned": False})
        yield Figure.of_seeds(name, map(slowdown, runs), at_most=at_most)


def balancers(rig: Rig) -> Findings:
    """Each load balancer under a permutation of 2 MB on 16 hosts, ECMP, no memory delay"""
    tables = {"fabric": LEAF_SPINE, "host": {"latency_ns": 0}, "workload": {"bytes": rig.scaled(2e6)}}
    slow_spine = {"kind": "slow", "at": "spine0", "gbps": 25}
    for (name, faults), balancer in product(
        (("Healthy", []), ("One slow spine", [slow_spine])), get_args(Balancer)
    ):
        results = rig.run(rig.plan(**tables, fault=faults, nic={"balancer": balancer}))
        yield Figure(
            f"{name}, {balancer}", completion_us(results), "us", Reference("ideal", results.ideal_us)
        )
