"""Random arrivals: their sizes, their QPs, and incasts among them."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

import pytest

from mrcnic.report.view import View
from mrcnic.run import run_plan
from mrcnic.run.series import senders
from mrcnic.scenario import load_plan
from mrcnic.scenario.load import plan_from
from mrcnic.scenario.sizes import read_cdf
from tests.sim.scenario.helpers import ROOT, write

INPUTS = Path(__file__).with_name("inputs")


def plan_of(name, *overrides):
    return load_plan(INPUTS / name, overrides=overrides)


def qps_of_hosts(plan):
    return Counter(host for connection in plan.connections for host in (connection.a, connection.b))


def test_a_small_flow_does_not_wait_behind_a_large_one_unless_the_scenario_says_so():
    idle, queued = (
        run_plan(plan_of("small-behind-large.toml", *more), backend="model")
        for more in ((), ("nic.qps_per_pair=1",))
    )
    small = [max(flow.slowdown for flow in each.flows if flow.bytes == 4000) for each in (idle, queued)]
    assert idle.ok and queued.ok and not idle.warnings + queued.warnings
    assert small[0] < 3 and small[1] > 6


def test_the_report_shows_first_the_qp_that_the_slowest_arrival_took():
    plan = plan_of("small-behind-large.toml")
    results = run_plan(plan, backend="model")
    assert results.connections != [flow.connection for flow in plan.flows]
    worst, rows = max(results.flows, key=lambda flow: flow.slowdown), View(plan, results).slowest_qps
    windows = results.series["cwnd_bytes"]
    assert sorted(rows) == list(range(len(windows.subjects)))
    assert senders(plan)[rows[0]] == (results.connections[results.flows.index(worst)], worst.src)
    assert windows.values[rows[0], int(worst.start_us / windows.interval_us)] > 0


def test_arrivals_that_find_no_idle_qp_are_counted_and_delivered():
    workload = {"kind": "poisson", "load": 0.9, "duration_us": 400, "bytes": 200_000, "immediate": True}
    plan = plan_from({"fabric": {"hosts": 2}, "nic": {"config": {"qps": 4}}, "workload": workload}, "few")
    results = run_plan(plan, backend="model")
    assert len(plan.connections) == 4 and results.ok
    assert "found no idle QP" in results.warnings[0]


@pytest.mark.parametrize(("hosts", "most"), [(2, 64), (16, 64), (40, 256)])
def test_the_qps_of_arrivals_are_bounded(hosts, most):
    workload = {"kind": "poisson", "load": 1, "duration_us": 30, "bytes": 2000}
    plan = plan_from({"fabric": {"hosts": hosts}, "workload": workload}, "many")
    assert max(qps_of_hosts(plan).values()) == plan.nic.qps == most


def test_arrivals_that_are_far_apart_need_one_qp():
    workload = {"kind": "poisson", "load": 1e-6, "duration_us": 1e6, "bytes": 1000}
    plan = plan_from({"fabric": {"hosts": 2}, "workload": workload}, "sparse")
    assert len(plan.flows) > 10 and len(plan.connections) == 1


def test_a_file_that_states_its_mean_has_steps():
    plan = plan_of("stated-mean.toml", "workload.duration_us=2000")
    assert {flow.bytes for flow in plan.flows} == {100, 10_000} and not plan.notes
    assert mean(flow.bytes for flow in plan.flows) == pytest.approx(5050, rel=0.05)
    assert read_cdf(INPUTS / "stated-mean.cdf", 1).mean_bytes == 5050


def test_a_stated_mean_that_fits_neither_reading_is_pointed_out(tmp_path):
    sizes = read_cdf(write(tmp_path / "sizes", "7; 100 0.5; 300 1"), 10)
    assert sizes.mean_bytes == 2000 and "states a mean of 70 bytes" in sizes.notes[0]


def test_sizes_that_look_like_packets_are_pointed_out():
    keys = (f"workload.cdf_file={INPUTS / 'sizes-in-packets.cdf'}", "workload.duration_us=0.2")
    (warning,) = run_plan(plan_of("stated-mean.toml", *keys), backend="model").warnings[:1]
    assert "a mean of 55 bytes" in warning and "workload.cdf_unit_bytes" in warning
    packets = plan_of("stated-mean.toml", keys[0], "workload.cdf_unit_bytes=1460")
    assert not packets.notes and min(flow.bytes for flow in packets.flows) == 1460


def test_the_web_search_example_has_the_figures_that_it_states():
    sizes = read_cdf(ROOT / "examples/web-search.cdf", 1)
    drawn = [sizes.at(share / 10_000) for share in range(10_000)]
    assert (sizes.at(0.5), sizes.at(0.7), round(sizes.mean_bytes, -5)) == (75_000, 1_000_000, 1_700_000)
    assert sum(drawn[7000:]) / sum(drawn) == pytest.approx(0.95, abs=0.01)


def test_incasts_arrive_at_random_and_offer_their_load():
    plan = plan_of("repeated-incast.toml", "job.1.duration_us=20000")
    bursts = defaultdict(list)
    for flow in plan.flows:
        if flow.job == 1:
            bursts[flow.start_ns, flow.dst].append(flow.src)
    assert {len(set(senders) - {dst}) for (_, dst), senders in bursts.items()} == {6}
    assert len({dst for _, dst in bursts}) == len({src for each in bursts.values() for src in each}) == 16
    assert len(bursts) * 6 * 20_000 * 8 / (16 * 100 * 20e6) == pytest.approx(0.02, rel=0.1)


def test_incasts_run_beside_other_arrivals():
    results = run_plan(plan_of("repeated-incast.toml", "job.0.duration_us=5"), backend="model")
    assert results.ok and [job.name for job in results.jobs] == ["job0", "job1"]


def test_a_job_in_which_nothing_arrives_does_not_stop_the_others():
    plan = plan_of("repeated-incast.toml", "job.1.duration_us=0.001")
    assert {flow.job for flow in plan.flows} == {0} and "no incast of job1 arrives" in plan.notes[0]
