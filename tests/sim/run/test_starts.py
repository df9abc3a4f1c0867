"""The start times of a matrix."""

import pytest

from mrcnic.errors import InputError
from mrcnic.report.console import print_summary
from mrcnic.run import run_plan
from tests.sim.run.test_arrivals import plan_of


def test_a_start_that_may_be_picoseconds_is_refused():
    with pytest.raises(InputError, match=r"line 3: start 400000 .*picoseconds.*workload\.time_unit"):
        plan_of("start-in-picoseconds.cm")


def test_with_its_unit_it_is_the_same_matrix():
    assert (
        plan_of("start-in-picoseconds.cm", "workload.time_unit=ps").flows
        == plan_of("start-in-microseconds.cm").flows
    )
    for unit, start_ns in (("ns", 4e5), ("us", 4e8)):
        assert plan_of("start-in-picoseconds.cm", f"workload.time_unit={unit}").flows[0].start_ns == start_ns


def test_a_time_unit_without_a_matrix_is_refused():
    with pytest.raises(InputError, match="time_unit: has no effect"):
        plan_of("stated-mean.toml", "workload.time_unit=ps")


def test_the_summary_says_that_a_start_beside_a_trigger_is_ignored(capsys):
    plan = plan_of("wait-after-trigger.cm")
    results = run_plan(plan, backend="model")
    print_summary(plan, results)
    assert results.ok and results.flows[1].start_us < 20
    assert "the start on line 5 of wait-after-trigger.cm is ignored" in capsys.readouterr().out
