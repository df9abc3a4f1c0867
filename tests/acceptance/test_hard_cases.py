"""Wide incasts, losses and dead links, under default settings: no flow fails, and each ends in time."""

from pathlib import Path
from statistics import mean

import pytest

from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from tests.bench.launch import require_verilator

FOLDER = Path(__file__).with_name("hard_cases")
SEEDS = range(1, 6)
MEASURES = {
    "slowdown": lambda run: run.slowdown,
    "us": lambda run: run.completion_us,
    "first_flow_us": lambda run: run.flows[0].finish_us,
    "resends": lambda run: run.totals["retransmits"],
    "retired": lambda run: run.counters["nic"]["evs_retired"],
}
AT_MOST = {
    "incast-25g": {"slowdown": 1.1, "retired": 0},
    "incast-4qps": {"slowdown": 1.15, "retired": 0},
    "all-to-all-oversubscribed": {"slowdown": 1.4, "retired": 0},
    "incast-slow-edge": {"slowdown": 1.15, "resends": 1500, "retired": 0},
    "light-loss-tail": {"us": 110},
    "heavy-loss-on-a-cable": {"us": 530},
    "long-links-loss": {"us": 4500},
    "spine-dies-at-tail": {"us": 190},
    "silent-spine-short-flows": {"us": 160},
    "short-flows-spine-down": {"us": 30},
    "three-spines-down": {"us": 130},
    "flapping-host-link": {"us": 600},
    "crippled-peer": {"first_flow_us": 260},
}
QUICK_ON_THE_RTL = ("incast-4qps", "silent-spine-short-flows", "flapping-host-link")


def run(name, seed, backend):
    plan = load_plan(FOLDER / f"{name}.toml", seed=seed)
    results = run_plan(plan, backend=backend, check=backend == "rtl")
    assert results.ok, (seed, results.problems)
    if plan.network.faults:
        assert results.totals["dropped"] or all(fault.drops_carrier for fault in plan.network.faults)
    else:
        assert results.totals["trimmed"]
    return results


def test_every_case_has_its_bounds():
    assert {path.stem for path in FOLDER.iterdir()} == set(AT_MOST)


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
@pytest.mark.parametrize("name", AT_MOST)
def test_a_case_ends_within_its_bounds(name, backend, record_property):
    if backend == "rtl":
        require_verilator()
    runs = [run(name, seed, backend) for seed in SEEDS]
    found = {measure: [MEASURES[measure](each) for each in runs] for measure in AT_MOST[name]}
    record_property("mean and worst", {measure: (mean(each), max(each)) for measure, each in found.items()})
    over = {measure: mean(each) for measure, each in found.items() if mean(each) > AT_MOST[name][measure]}
    assert not over, AT_MOST[name]


@pytest.mark.parametrize("name", QUICK_ON_THE_RTL)
def test_the_rtl_equals_the_model_and_waits_for_no_timeout(name):
    require_verilator()
    assert run(name, SEEDS[0], "rtl").totals["timeouts"] == 0


def test_a_thousand_qps_of_one_packet_fail_none_on_the_shortest_path():
    """They are over a hundred times too many, and each has only its own packet's retries."""
    links = ["fabric.link_gbps=10", "fabric.link_delay_ns=100", "nic.qps_per_pair=67", "nic.split_flows=true"]
    plan = load_plan(FOLDER / "incast-4qps.toml", overrides=[*links, f"workload.bytes={67 * 4096}"])
    results = run_plan(plan, backend="model")
    assert results.ok, results.problems
    assert results.totals["data_packets"] == 15 * 67 < results.totals["trimmed"]
    assert results.totals["timeouts"] == 0
