import tracemalloc
from dataclasses import replace

import pytest

from mrcnic.report.console import print_summary
from mrcnic.run import run_plan
from mrcnic.run.collectives import Collectives
from mrcnic.scenario import ideal_us
from mrcnic.scenario.kinds import COLLECTIVES
from mrcnic.scenario.load import plan_from
from tests.bench.launch import require_verilator


def plan_of(kind, ranks=4, *, tables=None, **keys):
    fabric = {"hosts": ranks, "leaves": 1}
    return plan_from({"fabric": fabric, "workload": {"kind": kind, **keys}} | (tables or {}), kind)


def run(*arguments, **keys):
    return run_plan(plan_of(*arguments, **keys), backend="model")


@pytest.mark.parametrize("kind", COLLECTIVES)
@pytest.mark.parametrize(("ranks", "size"), [(2, 20_004), (5, 20_004), (6, 8)])
def test_every_rank_gets_the_right_result_in_every_iteration(kind, ranks, size):
    results = run(kind, ranks, bytes=size, chunk_bytes=3000, iterations=3, hosts=f"{ranks - 1}-0")
    (job,) = results.jobs
    assert results.ok and job.ok and job.results_checked == 3 * ranks
    assert job.time_us == pytest.approx(results.completion_us / 3, abs=1e-3) and job.slowdown > 1
    assert job.algbw_gbps == pytest.approx(8 * size / job.time_us / 1000, rel=1e-3)
    crossings = sum(flow.bytes for flow in results.flows) / (3 * ranks * size)
    assert job.busbw_gbps == pytest.approx(job.algbw_gbps * crossings, rel=1e-3)


@pytest.mark.parametrize("kind", COLLECTIVES)
def test_a_rank_that_lags_keeps_what_arrives_for_its_next_iteration(kind, monkeypatch):
    early, begin = [], Collectives._begin
    monkeypatch.setattr(
        Collectives, "_begin", lambda self, rank: (early.extend(rank.early), begin(self, rank))
    )
    faults = [{"kind": "reorder", "max_delay_ns": 8000}, {"kind": "loss", "rate": 0.03}]
    results = run(
        kind, bytes=8000, channels=2, iterations=5, tables={"fault": faults, "nic": {"qps_per_pair": 2}}
    )
    assert results.ok and results.jobs[0].results_checked == 20
    assert early and all(fault.hits for fault in results.faults)


@pytest.mark.parametrize("kind", COLLECTIVES)
def test_one_wrong_bit_in_what_a_rank_holds_fails_the_run(kind, monkeypatch):
    set_up = Collectives.__init__

    def damage(self, plan):
        set_up(self, plan)
        self.ranks[0, 1].values[1000] ^= 1

    monkeypatch.setattr(Collectives, "__init__", damage)
    results = run(kind, bytes=4000, chunk_bytes=1000, iterations=2)
    assert not results.ok and all(flow.status == "ok" for flow in results.flows)
    assert len(results.problems) == (1 if kind == "reduce-scatter" else 4)
    assert all("after iteration 1" in text and "at byte 1,000" in text for text in results.problems)
    assert not results.jobs[0].ok and results.jobs[0].busbw_gbps is None


def test_the_sum_is_made_of_what_the_nic_wrote(tamper):
    def send_other_bytes_once(simulation):
        host = simulation.hosts[1]
        add = host.add_source

        def other(address, length, seed):
            add(address, length, seed ^ 1)
            host.add_source = add

        host.add_source = other

    tamper(send_other_bytes_once)
    results = run("ring-all-reduce", bytes=4000)
    assert [flow.status for flow in results.flows].count("wrong_data") == 1
    assert sum("a wrong result in 1,000 of 4,000 bytes" in problem for problem in results.problems) == 4


def test_a_piece_that_is_passed_on_too_soon_fails_the_run():
    plan = plan_of("ring-all-reduce", bytes=4000)
    hasty = replace(plan, flows=(plan.flows[0], replace(plan.flows[1], trigger=None), *plan.flows[2:]))
    results = run_plan(hasty, backend="model")
    assert all(flow.status == "ok" for flow in results.flows) and len(results.problems) == 4


@pytest.mark.parametrize("kind", COLLECTIVES)
def test_computation_delays_each_iteration_and_is_not_in_the_bandwidth(kind):
    busy, plain = (run(kind, bytes=80_000, chunk_bytes=4000, iterations=3, compute_us=us) for us in (100, 0))
    assert busy.ok and busy.completion_us == pytest.approx(plain.completion_us + 200, abs=3)
    assert busy.ideal_us == pytest.approx(plain.ideal_us + 200)
    assert busy.jobs[0].ideal_us == pytest.approx(plain.jobs[0].ideal_us)
    assert busy.jobs[0].busbw_gbps == pytest.approx(plain.jobs[0].busbw_gbps, rel=0.05)


def test_links_that_bound_the_ideal_time_are_idle_while_the_ranks_compute():
    busy, plain = (plan_of("all-gather", bytes="16 MB", iterations=3, compute_us=us) for us in (100, 0))
    assert ideal_us(busy) == pytest.approx(ideal_us(plain) + 200)


def test_an_array_of_gigabytes_has_no_more_flows_and_takes_no_memory():
    small, large = (
        plan_of("ring-all-reduce", 2, bytes=size, tables={"end_us": 20}) for size in (2**27, 2**36)
    )
    assert len(large.flows) == len(small.flows)
    tracemalloc.start()
    results = run_plan(large, backend="model")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.ok and sum(flow.delivered_bytes for flow in results.flows) > 300_000
    assert peak_bytes < 30e6


def test_iterations_go_on_where_the_bus_is_too_narrow_to_hold_them_all():
    nic = {"config": {"address_bits": 20}}
    results = run("ring-all-reduce", 2, bytes=20_000, iterations=20, tables={"nic": nic})
    assert results.ok and results.jobs[0].results_checked == 40


def test_a_rank_that_is_cut_off_fails_its_job_in_a_few_lines():
    tables = {"fault": [{"kind": "blackhole", "at": "host2"}], "nic": {"retry_exponential": 0}}
    results = run("ring-all-reduce", bytes=4000, iterations=20, tables=tables)
    assert results.faults[0].hits and len(results.problems) < 8
    assert "flows never started" in results.problems[-1] and results.jobs[0].finish_us is None


def test_pieces_fill_the_link_that_whole_shares_leave_idle():
    whole, cut = (run("ring-all-reduce", bytes="512 KiB", channels=count).jobs[0] for count in (1, 8))
    assert whole.busbw_gbps < 75 and 85 < cut.busbw_gbps < 97
    assert 1 < whole.slowdown < 1.3 and 1 < cut.slowdown < 1.1


def test_a_long_piece_shows_its_progress_and_is_no_stall(monkeypatch):
    monkeypatch.setattr("mrcnic.run.execute.PROGRESS_INTERVAL_S", 0)
    nic = {"ack_timeout": 4, "retry_linear": 0, "retry_exponential": 0}
    tables = {"nic": nic, "fabric": {"hosts": 2, "leaves": 0, "link_delay_ns": 100}}
    job, seen = {"kind": "all-gather", "bytes": "2 MB", "chunk_bytes": "1 MB"}, []
    results = run_plan(plan_from(tables | {"workload": job}, "test"), backend="model", progress=seen.append)
    placed = [now.placed_bytes for now in seen]
    assert results.ok and any(0 < size < 1e6 for size in placed) and placed == sorted(placed)


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_jobs_of_every_kind_run_at_once(backend, capsys):
    if on_rtl := backend == "rtl":
        require_verilator()
    kinds = [*COLLECTIVES, "permutation", "incast", "all-to-all", "poisson"]
    jobs = [{"name": kind, "kind": kind, "bytes": 12_000, "start_us": n} for n, kind in enumerate(kinds)]
    jobs[0] |= {"iterations": 2, "hosts": [0, 4, 8, 12]}
    jobs[-1] |= {"duration_us": 10}
    plan = plan_from({"job": [{"hosts": [8, 0, 5]} | job for job in jobs]}, "jobs")
    results = run_plan(plan, backend=backend, check=on_rtl)
    assert results.ok and [job.results_checked for job in results.jobs] == [8, 3, 3, 3, 0, 0, 0, 0]
    for job in results.as_json()["jobs"]:
        assert min(flow.start_us for flow in results.flows if flow.job == job["name"]) >= job["start_us"]
        assert job["slowdown"] > 1 and job["max_flow_slowdown"] > 1
    exchange = results.jobs[6]
    assert exchange.busbw_gbps == pytest.approx(8 * 2 * 12_000 / exchange.time_us / 1000, rel=1e-3)
    print_summary(plan, results)
    assert f"busbw {results.jobs[0].busbw_gbps / 8:.2f} GB/s" in capsys.readouterr().out
