import numpy
import pytest

from mrcnic.backends.model import simulation
from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from

FABRIC = {"hosts": 6, "leaves": 2, "spines": 2}
INCAST = {"fabric": FABRIC, "workload": {"kind": "incast", "bytes": 150_000}}
LOSSY = [{"rate": 0.02}, {"kind": "reorder", "at": "spine0"}, {"kind": "corrupt", "at": "host1"}]


@pytest.mark.parametrize(
    ("tables", "runs_ahead"),
    [
        (INCAST, True),
        (INCAST | {"fault": [*LOSSY, {"kind": "flap", "at": "leaf0-spine1", "period_us": 20}]}, True),
        (INCAST | {"fault": LOSSY[:1], "nic": {"transport": "rc"}, "fabric": FABRIC | {"pfc": True}}, True),
        (INCAST | {"fault": [{"kind": "slow", "at": "host0"}]}, False),
    ],
)
def test_running_ahead_changes_no_result(monkeypatch, tables, runs_ahead):
    close, counts = simulation.ModelSimulation.close, []
    monkeypatch.setattr(
        simulation.ModelSimulation,
        "close",
        lambda self: counts.append(self._scheduler.ran_ahead) or close(self),
    )
    plan = plan_from(tables, "x")
    plain = run_plan(plan, backend="model")
    monkeypatch.setattr(simulation, "MANY_HOSTS", 0)
    ahead = run_plan(plan, backend="model")
    plain.cpu_s = ahead.cpu_s
    assert plain.ok and ahead.as_json() == plain.as_json()
    assert all(
        numpy.array_equal(each.values, plain.series[name].values, True) for name, each in ahead.series.items()
    )
    assert counts[0] == 0 and (counts[1] > 1000) == runs_ahead
