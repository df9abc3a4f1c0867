import pytest

from mrcnic.console import print_summary
from mrcnic.run import run_plan
from mrcnic.run.collectives import Collectives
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


def flip(host, address):
    host.write_memory(address, bytes([host.read_memory(address, 1)[0] ^ 1]))


def after_set_up(monkeypatch, change):
    set_up = Collectives.__init__
    monkeypatch.setattr(Collectives, "__init__", lambda self, *given: (set_up(self, *given), change(self))[0])


@pytest.mark.parametrize("kind", COLLECTIVES)
def test_one_wrong_bit_in_an_array_fails_the_run(kind, monkeypatch):
    after_set_up(monkeypatch, lambda all_: flip(all_.ranks[0, 1].host, all_.ranks[0, 1].address + 4 * 300))
    results = run(kind, bytes=4000, iterations=2)
    assert not results.ok and all(flow.status == "ok" for flow in results.flows)
    assert len(results.problems) == (1 if kind == "reduce-scatter" else 4)
    assert all("after iteration 1" in text and "element 300 is" in text for text in results.problems)
    assert not results.jobs[0].ok and results.jobs[0].busbw_gbps is None


def test_the_sum_is_made_of_what_the_nic_wrote(monkeypatch):
    received = Collectives.received

    def damage(self, flow):
        if flow == 0:
            flip(self._pieces[0].receiver.host, self.buffers[0][1].bus_address)
        received(self, flow)

    monkeypatch.setattr(Collectives, "received", damage)
    results = run("ring-all-reduce", bytes=4000)
    assert results.flows[0].status == "wrong_data"
    assert sum("element 0 is" in problem for problem in results.problems) == 4


def test_a_byte_written_beside_an_array_fails_the_run(monkeypatch):
    after_set_up(monkeypatch, lambda all_: flip(all_.ranks[0, 2].host, all_.ranks[0, 2].address + 4000))
    assert run("all-gather", bytes=4000).problems == ["host2's NIC wrote 1 bytes outside every buffer"]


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
