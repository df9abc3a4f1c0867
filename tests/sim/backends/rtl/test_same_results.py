"""No result depends on the number of threads, or on the completions that the harness lets pass."""

import os

import pytest

from mrcnic.backends.rtl import RtlSimulation
from mrcnic.errors import InputError
from mrcnic.run import run_plan
from tests.bench.launch import require_verilator
from tests.sim.backends.rtl.fabrics import BACK_TO_BACK, plan_of
from tests.sim.backends.rtl.test_replay import SCENARIO

FAULTS = "".join(
    f'[[fault]]\nkind = "{kind}"\nat = "leaf0"\n{setting}\n'
    for kind, setting in (
        ("loss", "rate = 0.02"),
        ("duplicate", "rate = 0.05"),
        ("reorder", "max_delay_ns = 300"),
    )
)


def test_results_and_captures_are_the_same_on_any_number(tmp_path):
    require_verilator()
    plan, outcomes, threads = plan_of(tmp_path, SCENARIO + FAULTS, "workload.bytes=60000"), [], {}
    for jobs in (1, 2, 5):

        def count_threads(_, jobs=jobs):
            threads[jobs] = len(os.listdir("/proc/self/task"))

        options = {"check": True, "captures": [0, 3], "out_dir": tmp_path, "progress": count_threads}
        results = run_plan(plan, backend="rtl", jobs=jobs, **options)
        assert results.ok and results.counters["nic"]["retransmits"]
        results.cpu_s = 0
        outcomes.append((results.as_json(), [path.read_bytes() for path in sorted(tmp_path.glob("*.pcap"))]))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert threads[5] >= threads[1] + 3


def test_no_threads_are_refused(tmp_path):
    with pytest.raises(InputError, match="jobs must be at least 1"):
        run_plan(plan_of(tmp_path, SCENARIO), jobs=0)


@pytest.mark.parametrize(
    ("fault", "ok"), [('"loss"\nrate = 0.01', True), ('"blackhole"\nfrom_us = 40', False)]
)
def test_small_writes_seldom_enter_python(tmp_path, monkeypatch, fault, ok):
    require_verilator()
    flow = "[[flow]]\nbytes = 128000\nmessage_bytes = 64\n"
    scenario = f"{BACK_TO_BACK}{flow}{flow}start_us = 20\n[[fault]]\nkind = {fault}\n"
    plan, advance = (
        plan_of(tmp_path, scenario, "nic.retry_linear=1", "nic.retry_exponential=0"),
        RtlSimulation.advance,
    )

    def run():
        calls = []
        monkeypatch.setattr(RtlSimulation, "advance", lambda *given: calls.append(1) or advance(*given))
        results = run_plan(plan, backend="rtl", captures=[0], out_dir=tmp_path)
        assert results.ok == ok
        results.cpu_s = 0
        return len(calls), results.as_json(), (tmp_path / "host0-port0.pcap").read_bytes()

    few, *passing = run()
    monkeypatch.setattr(RtlSimulation, "let_pass", lambda *_: None)
    many, *stopping = run()
    assert passing == stopping and few < many / (5 if ok else 2)
