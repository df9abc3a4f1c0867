"""The simulator's own cost. Unlike the other benchmarks, these depend on the machine and on its load."""

from dataclasses import replace
from functools import partial
from typing import Any

from mrcnic.bench import meters
from mrcnic.bench.figures import Figure, Findings
from mrcnic.bench.rig import CABLE, LEAF_SPINE, Rig
from mrcnic.run import Results
from mrcnic.scenario import Plan

MOST_CPU_FOR_TENFOLD = 12
NEXT_TO_NOTHING = 1.05
LARGEST_HOSTS = {"rtl": (128,), "model": (1024, 8192)}
MOST_MIB = 4096

FEW_HOSTS = {"hosts": 12, "leaves": 2, "spines": 6}
MANY_HOSTS = {"hosts": 128, "leaves": 16, "spines": 8}


def across(fabric: dict[str, int], size_bytes: int, **flow: Any) -> dict[str, Any]:
    """The tables of a permutation in which each host writes to its counterpart in the other half."""
    hosts = fabric["hosts"]
    pairs = ({"src": host, "dst": (host + hosts // 2) % hosts} for host in range(hosts))
    return {"fabric": fabric, "flow": [pair | flow | {"bytes": size_bytes} for pair in pairs]}


def with_switches_of(other: Plan, plan: Plan) -> Plan:
    """Each switch is built as its namesake in `other` is, though fewer of its ports are cabled."""
    names = [[switch.name for switch in each.network.switches] for each in (other, plan)]
    configs = {name: switch.config for name, switch in zip(names[0], other.switches, strict=True)}
    pairs = zip(names[1], plan.switches, strict=True)
    return replace(plan, switches=tuple(replace(switch, config=configs[name]) for name, switch in pairs))


def two_flows(rig: Rig, gap_us: float) -> Plan:
    size = rig.scaled(1_000_000)
    return rig.plan(fabric=CABLE, flow=[{"bytes": size}, {"bytes": size, "start_us": gap_us}])


def simulator(rig: Rig) -> Findings:
    """The simulator on small fabrics: its speed, where its time goes, and what a longer run costs"""
    small_writes = rig.plan(fabric=CABLE, flow=[{"bytes": 64 * rig.scaled(40_000), "message_bytes": 64}])
    lossy = {"fault": [{"kind": "loss", "at": "host15", "rate": 0.01}], "fabric": LEAF_SPINE}
    for name, plan, at_least in (
        ("Cable", rig.plan(**across(CABLE, rig.scaled(16_000_000))), 80),
        ("16 hosts", rig.plan(**across(LEAF_SPINE, rig.scaled(2_000_000))), 80),
        ("1% loss", rig.plan(**lossy, flow=[{"dst": 15, "bytes": max(rig.scaled(8e6), 1_000_000)}]), 80),
        ("Small writes", small_writes, None),
    ):
        if rig.backend == "rtl":
            share, results = meters.share_in_models(rig, plan)
            yield Figure(f"{name}: CPU in the models", 100 * share, "%", at_least=at_least)
        else:
            results = meters.run(rig, plan)
        yield Figure(f"{name}: cycles a second", round(results.cycles / results.cpu_s, -2))
        yield Figure(f"{name}: frames a second", _frames_a_second(results))
    if rig.backend == "rtl":
        yield Figure(
            "Checked small writes: frames a second",
            _frames_a_second(meters.run(rig, small_writes, check=True)),
        )

    soon, late = two_flows(rig, 1000), two_flows(rig, 1_000_000)
    short, long = (meters.work(rig.backend, plan).evaluations for plan in (soon, late))
    yield Figure("An idle second: evaluations", long / short, "times", at_most=NEXT_TO_NOTHING)
    traffic_cpu_s = partial(_traffic_cpu_s, rig)
    yield Figure("An idle second: CPU", meters.cost_ratio(traffic_cpu_s, soon, late, 1), "times")

    brief, tenfold = (rig.plan(**across(CABLE, n * rig.scaled(2e6), message_bytes=4096)) for n in (1, 10))
    ratio = meters.cost_ratio(traffic_cpu_s, brief, tenfold, 5)
    yield Figure("Ten times the bytes: CPU", ratio, "times", at_most=MOST_CPU_FOR_TENFOLD)
    watched = {"captures": [0, 1], "check": rig.backend == "rtl"}
    short_mib, long_mib = (meters.peak_mib(rig, plan, **watched)[0] for plan in (brief, tenfold))
    yield Figure("Watched run: peak memory", short_mib, "MiB")
    yield Figure("Ten times as long: peak memory", long_mib, "MiB", at_most=1.1 * short_mib)


def large_fabrics(rig: Rig) -> Findings:
    """The simulator on large fabrics: what more hosts cost, idle and busy, and the most memory"""
    one_flow = [{"bytes": rig.scaled(8_000_000)}]
    full = rig.plan(fabric=MANY_HOSTS, flow=one_flow)
    sparse = with_switches_of(full, rig.plan(fabric=MANY_HOSTS | {"hosts": 32}, flow=one_flow))
    idle = full.network.hosts - sparse.network.hosts
    meters.build(rig, full)
    few, many = (meters.work(rig.backend, plan) for plan in (sparse, full))
    ratio = many.evaluations / few.evaluations
    yield Figure(f"{idle} more idle NICs: evaluations", ratio, "times", at_most=NEXT_TO_NOTHING)
    yield Figure(f"{idle} more idle NICs: CPU", many.traffic_s / few.traffic_s, "times")
    yield Figure("Setting up one NIC: CPU", 1000 * (many.set_up_s - few.set_up_s) / idle, "ms")

    small, large = (rig.plan(**across(fabric, rig.scaled(400_000))) for fabric in (FEW_HOSTS, MANY_HOSTS))
    ratio = meters.cost_ratio(partial(meters.whole_cpu_s, rig), with_switches_of(large, small), large, 3)
    ratio *= 10 * small.network.hosts / large.network.hosts
    yield Figure("Ten times the hosts: CPU", ratio, "times", at_most=MOST_CPU_FOR_TENFOLD)

    permutation = {"kind": "permutation", "bytes": rig.scaled(2_000_000)}
    for hosts in LARGEST_HOSTS[rig.backend] if rig.scale == 1 else [MANY_HOSTS["hosts"]]:
        peak_mib, results = meters.peak_mib(rig, rig.plan(fabric={"hosts": hosts}, workload=permutation))
        yield Figure(f"Permutation on {hosts:,} hosts: peak memory", peak_mib, "MiB", at_most=MOST_MIB)
        yield Figure(f"Permutation on {hosts:,} hosts: CPU", results.cpu_s, "s")


def _traffic_cpu_s(rig: Rig, plan: Plan) -> float:
    return meters.run(rig, plan).cpu_s


def _frames_a_second(results: Results) -> float:
    return round(results.counters["nic"]["tx_frames"] / results.cpu_s, -1)
