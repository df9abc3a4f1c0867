"""Buffers exist only while their flows need them."""

import pytest

from mrcnic.run import run_plan
from mrcnic.run.buffers import Buffers
from mrcnic.scenario.load import plan_from
from tests.bench.launch import require_verilator


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_buffers_go_when_their_flows_have_ended(backend, monkeypatch):
    if backend == "rtl":
        require_verilator()
    live, place = [], Buffers._place
    monkeypatch.setattr("mrcnic.run.buffers.KEPT_BUFFERS", 4)
    monkeypatch.setattr(Buffers, "_place", lambda self, n: (live.append(len(self._taken)), place(self, n))[1])
    flows = [{"src": n % 2, "dst": 1 - n % 2, "bytes": 5000, "start_us": 4 * n} for n in range(40)]
    results = run_plan(plan_from({"flow": flows}, "many"), backend=backend)
    assert results.ok and {flow.delivered_bytes for flow in results.flows} == {5000}
    assert len(live) == 80 and max(live) < 10
