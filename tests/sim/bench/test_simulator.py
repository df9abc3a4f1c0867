"""The simulator's own cost. What CI asserts is counted, not timed."""

import sys
from itertools import count
from pathlib import Path

import pytest

from mrcnic.bench import commands, meters
from mrcnic.bench.rig import CABLE, LEAF_SPINE, Rig, RunFailed
from mrcnic.bench.simulator import across, two_flows, with_switches_of
from mrcnic.bench.stopwatch import Command, stopwatch
from mrcnic.bench.suite import measure
from tests.bench.launch import require_verilator


@pytest.fixture(params=["model", "rtl"])
def rig(request):
    if request.param == "rtl":
        require_verilator()
    return Rig(backend=request.param, htsim=Path(), scale=0.05)


def evaluations(rig, plan):
    return meters.work(rig.backend, plan).evaluations


def test_idle_time_is_not_evaluated(rig):
    assert evaluations(rig, two_flows(rig, 1_000_000)) == pytest.approx(
        evaluations(rig, two_flows(rig, 1000)), rel=0.01
    )


def test_idle_nics_are_not_evaluated(rig):
    full, sparse = (rig.plan(fabric=LEAF_SPINE | {"hosts": n}, flow=[{"bytes": 50_000}]) for n in (16, 8))
    assert evaluations(rig, full) == pytest.approx(evaluations(rig, with_switches_of(full, sparse)), rel=0.01)


def test_evaluations_grow_with_the_bytes_and_no_faster(rig):
    few, many = (evaluations(rig, rig.plan(**across(CABLE, size))) for size in (200_000, 2_000_000))
    assert 4 * few < many <= 10.1 * few


def test_the_profile_finds_time_both_inside_the_models_and_outside():
    require_verilator()
    rig = Rig(backend="rtl", htsim=Path())
    share, _ = meters.share_in_models(
        rig, rig.plan(fabric=CABLE, flow=[{"bytes": 320_000, "message_bytes": 64}])
    )
    assert 0 < share < 1


@pytest.mark.parametrize("growth", [10, 13])
@pytest.mark.parametrize("slow_runs", [range(2, 3), range(0, 2), range(3, 6), range(5, 99)])
def test_a_spell_of_load_does_not_move_a_ratio_of_costs(growth, slow_runs):
    runs = count()

    def cost(size):
        return size * (1.6 if next(runs) in slow_runs else 1)

    assert meters.cost_ratio(cost, 1, growth, 2) == pytest.approx(growth)
    assert next(runs) > slow_runs.start


@pytest.mark.signoff
@pytest.mark.parametrize("name", ["simulator", "simulator-large"])
def test_the_simulator_meets_its_targets(rig, name):
    reading = measure(name, Rig(backend=rig.backend, htsim=Path()))
    assert reading.ok, (reading.problem, reading.missed)


@pytest.mark.signoff
def test_whole_commands_are_held_against_another_checkout(monkeypatch):
    monkeypatch.setattr(commands, "ROUNDS", 1)
    rig = Rig(backend="model", htsim=Path(), scale=0.01, against=Path(__file__).parents[3])
    reading = measure("simulator-wall", rig)
    assert reading.problem is None and len(reading.figures) == 4
    assert all(figure.at_most == figure.reference.value / 4 for figure in reading.figures)


@pytest.mark.signoff
def test_every_workload_and_front_end_is_timed(monkeypatch):
    monkeypatch.setattr(commands, "MIX_ROUNDS", 1)
    reading = measure("simulator-mix", Rig(backend="model", htsim=Path(), scale=0.01))
    assert reading.problem is None
    assert len({figure.name for figure in reading.figures}) == 2 * (6 * 3 + 2 + (sys.platform == "linux"))


def test_only_what_is_new_may_be_refused_by_the_other_checkout(tmp_path):
    refusing = ["-c", f"import os, sys; sys.exit(2 * ({str(tmp_path)!r} in os.environ['PYTHONPATH']))"]
    with stopwatch(Rig(backend="model", htsim=Path(), against=tmp_path)) as watch:
        assert watch.time("", Command(["-c", ""]), 1).reference.value > 0
        assert watch.time("", Command(refusing, is_new=True), 1).reference is None
        with pytest.raises(RunFailed, match=str(tmp_path)):
            watch.time("", Command(refusing), 1)
