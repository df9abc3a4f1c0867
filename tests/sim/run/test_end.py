"""Runs that `end_us` cuts short."""

import json

import pytest

from mrcnic.cli import main
from mrcnic.errors import InputError
from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from
from tests.bench.launch import require_verilator
from tests.sim.run.test_arrivals import INPUTS, plan_of
from tests.sim.run.test_traffic import flow, table


def test_an_endless_flow_needs_an_end():
    with pytest.raises(InputError, match=r"flow\.0: .*limit of 32 GiB.*end_us"):
        plan_of("endless-flow.toml")


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_the_run_stops_and_reports_what_had_been_done(backend, tmp_path, capsys):
    if backend == "rtl":
        require_verilator()
    options = ["--set", "end_us=300", "--set", "fabric.hosts=16", "--set", "flow.2.start_us=400"]
    with pytest.raises(SystemExit) as ended:
        main(
            ["run", str(INPUTS / "endless-flow.toml"), *options, "--backend", backend, "--out", str(tmp_path)]
        )
    assert ended.value.code == 0
    results = json.loads((tmp_path / "results.json").read_text())
    endless, late, _ = flows = results["flows"]
    assert [each["status"] for each in flows] == ["unfinished", "ok", "not_started"]
    assert results["ok"] and results["stopped_us"] == 300 and not results["problems"]
    assert results["completion_us"] is results["slowdown"] is endless["finish_us"] is None
    assert late["delivered_bytes"] == 100_000
    assert 0.9 < 8 * (endless["delivered_bytes"] + 100_000) / (97 * 300_000) < 1
    under_way_bytes = results["totals"]["data_packets"] * 4096 - endless["delivered_bytes"] - 100_000
    assert 0 < under_way_bytes < 250_000
    timeline = results["timeline"]
    assert 295 < timeline["interval_us"] * len(timeline["series"]["goodput_gbps"]) <= 300
    said = "at 300 us, with 1 of 3 flows ended, 1 under way, 1 not started"
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert said in text and " TB" not in text


def test_an_end_that_is_not_reached_changes_nothing(run):
    bounded, free = run(flow(), "end_us=500"), run(flow())
    assert bounded.stopped_us is None and bounded.flows == free.flows and bounded.slowdown == free.slowdown


def test_a_flow_that_failed_before_the_end_still_fails_the_run(run):
    text = flow() + flow(1, 2, size="1 TB") + table("fault", kind="loss", rate=1, at="host3")
    results = run(text, "end_us=150", "nic.retry_linear=0", "nic.retry_exponential=0", "nic.ack_timeout=5")
    assert [each.status for each in results.flows] == ["retry_exceeded", "unfinished"]
    assert results.stopped_us == 150 and len(results.problems) == 1


def test_a_wrong_byte_in_an_unfinished_flow_still_fails_the_run(run, tamper):
    def expect_another_pattern(simulation):
        add = simulation.hosts[3].add_sink
        simulation.hosts[3].add_sink = lambda address, length, seed: add(address, length, seed ^ 1)

    tamper(expect_another_pattern)
    assert "is unfinished, with" in run(flow(size="1 TB"), "end_us=20").problems[0]


def arrivals(end_us):
    workload = {"kind": "poisson", "bytes": 20_000, "duration_us": 1e7}
    return plan_from({"end_us": end_us, "fabric": {"hosts": 4}, "workload": workload}, "long")


def test_only_the_arrivals_before_the_end_are_drawn_and_they_are_those_of_a_longer_run():
    short, longer = arrivals(100), arrivals(200)
    drawn = [[(f.src, f.dst, f.start_ns) for f in plan.flows] for plan in (short, longer)]
    assert 100 < len(drawn[0]) < 150 and drawn[0] == [each for each in drawn[1] if each[2] < 100_000]
    results = run_plan(short, backend="model")
    (job,) = results.jobs
    assert results.ok and job.ok and job.finish_us is job.time_us is None
    assert job.offered_load == pytest.approx(0.5, rel=0.2) and job.median_flow_slowdown > 1


def test_a_collective_is_measured_over_the_iterations_that_ended():
    tables = {"fabric": {"hosts": 4, "leaves": 1}}
    workload = {"kind": "all-gather", "bytes": 40_000, "compute_us": 5}
    plan = plan_from(tables | {"end_us": 80, "workload": workload | {"iterations": 10**12}}, "endless")
    whole = plan_from(tables | {"workload": workload | {"iterations": 3}}, "three")
    (cut,), (three,) = (run_plan(each, backend="model").jobs for each in (plan, whole))
    assert len(plan.flows) < 200 and cut.ok and cut.finish_us is None and cut.results_checked >= 12
    assert cut.busbw_gbps == pytest.approx(three.busbw_gbps, rel=0.05)
