"""GOAL traces, run."""

import pytest

from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from tests.bench.launch import require_verilator
from tests.sim.run.test_arrivals import plan_of
from tests.sim.scenario.helpers import ROOT
from tests.sim.scenario.test_goal import goal


@pytest.fixture
def play(tmp_path):
    def play(*ranks, overrides=()):
        return run_plan(load_plan(goal(tmp_path, *ranks), overrides=overrides), backend="model")

    return play


def test_the_send_begins_when_its_computation_ends():
    results = run_plan(plan_of("compute-then-send.goal"), backend="model")
    (flow,) = results.flows
    assert results.ok and (flow.start_us, flow.bytes) == (20, 60_000)
    assert results.ideal_us == pytest.approx(20 + flow.ideal_us) and results.completion_us == flow.finish_us


@pytest.mark.parametrize(("backend", "transport"), [("model", "mrc"), ("model", "rc"), ("rtl", "mrc")])
def test_the_example_overlaps_its_messages_with_computation(backend, transport):
    if on_rtl := backend == "rtl":
        require_verilator()
    overrides = ["fabric.hosts=16", "workload.hosts=0,4,8,12", f"nic.transport={transport}"]
    results = run_plan(
        load_plan(ROOT / "examples/training-step.goal", overrides=overrides), backend=backend, check=on_rtl
    )
    assert results.ok and [flow.start_us for flow in results.flows] == [50, 80] * 4
    assert [(flow.src, flow.dst) for flow in results.flows[::2]] == [(0, 4), (4, 8), (8, 12), (12, 0)]
    assert results.completion_us == results.trace_end_us > max(flow.finish_us for flow in results.flows)
    assert 1 < results.slowdown < 1.2


def test_irequires_waits_for_the_start_and_calcs_take_turns_on_their_cpu(play):
    sender = (
        "a: calc 10000; b: calc 10000; c: calc 7000 cpu 1;"
        "x: send 8b to 1; x irequires b; y: send 8b to 1; y requires b; z: send 8b to 1; z requires c"
    )
    results = play(sender, "recv 8b from 0; " * 3)
    assert results.ok and [flow.start_us for flow in results.flows] == [10, 20, 7]


def test_a_receive_takes_the_message_with_its_tag(play):
    results = play(
        "send 8b to 1 tag 1; a: calc 50000; b: send 8b to 1 tag 2; b requires a;"
        "recv 8b from 1; recv 8b from 1",
        "a: recv 8b from 0 tag 2; b: recv 8b from 0 tag 1;"
        "x: send 8b to 0; x requires a; y: send 8b to 0; y requires b",
    )
    assert results.ok and results.flows[3].start_us < 10 and 50 < results.flows[2].start_us < 60


def test_a_message_does_not_overtake_one_with_its_tag_on_another_qp(play):
    results = play(
        "send 400000b to 1; send 8b to 1; recv 8b from 1",
        "a: recv 400000b from 0; recv 8b from 0; b: send 8b to 0; b requires a",
        overrides=["nic.qps_per_pair=2"],
    )
    large, small, answer = results.flows
    assert results.ok and small.finish_us < 15 and large.finish_us - 10 < answer.start_us


def test_the_ideal_time_counts_messages_that_share_a_link_before_a_computation(play):
    gather = "".join(f"r{n}: recv 200000b from {n}; c requires r{n}; " for n in (1, 2, 3)) + "c: calc 100000"
    results = play(gather, *["send 200000b to 0"] * 3, overrides=["fabric.leaves=1"])
    assert (
        results.ideal_us == pytest.approx(3 * 200 * 8 / 97 + 2 + 100, abs=1) and 1 < results.slowdown < 1.15
    )


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_minutes_of_computation_pass_at_once(backend, tmp_path):
    if backend == "rtl":
        require_verilator()
    sender = "a: send 9000b to 1; b: calc 600e9; b requires a; c: send 9000b to 1; c requires b"
    plan = load_plan(goal(tmp_path, sender, "recv 9000b from 0; " * 2), overrides=["fabric.hosts=16"])
    results = run_plan(plan, backend=backend)
    first, second = results.flows
    assert results.ok and second.start_us == pytest.approx(first.finish_us + 600e6, abs=0.01)
    assert second.slowdown == pytest.approx(first.slowdown, rel=0.1)


def test_a_wildcard_that_takes_another_message_than_in_the_rehearsal_is_reported(play):
    ranks = (
        "a: recv 8b from -1; b: recv 8b from 2; b requires a",
        "send 8b to 0",
        "a: calc 1000; b: send 8b to 0; b requires a",
    )
    assert play(*ranks).ok
    results = play(*ranks, overrides=['fault=[{kind="blackhole", at="host1", until_us=30}]'])
    assert (
        results.faults[0].hits
        and "line 4: unmatched message: rank 0's recv from rank 2" in results.problems[0]
    )


def test_end_us_stops_a_trace_in_its_last_computation(play):
    results = play("send 8b to 1", "a: recv 8b from 0; b: calc 1e6; b requires a", overrides=["end_us=100"])
    assert results.ok and results.flows[0].status == "ok"
    assert results.stopped_us == 100 and results.completion_us is results.trace_end_us is None
