"""The checks find the same, at the same point of a run, in any number of processes."""

import os
import signal
import threading
from contextlib import closing

import pytest

from mrcnic.backends.rtl import checking, forked
from mrcnic.backends.rtl.checking import Checks, NodeChecks
from mrcnic.checks import Mismatch, records
from mrcnic.checks.lockstep.nic import NicChecker
from mrcnic.errors import InputError
from mrcnic.run import run_plan
from mrcnic.run.traffic import Traffic
from mrcnic.scenario.load import plan_from
from mrcnic_firmware import DriverError
from tests.bench.launch import require_verilator

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def forking(monkeypatch):
    """Whatever threads pytest has. Little may be due, so that the limits are reached."""
    monkeypatch.setattr(checking, "can_fork", lambda: True)
    for module in (checking, forked):
        monkeypatch.setattr(module, "MOST_BYTES", 5000)


class Reader:
    """Counts the bytes of each trace, which must all be the same."""

    def __init__(self, name):
        self.name, self.events = name, 0

    def read(self, trace):
        self.events += trace.count(trace[0])
        if trace == b"die":
            os.kill(os.getpid(), signal.SIGKILL)
        if trace == b"bug":
            raise KeyError(self.name)
        if trace.count(trace[0]) != len(trace):
            raise Mismatch(self.name, self.events, "trace", trace, None)

    def finish(self):
        if self.events % 2:
            raise Mismatch(self.name, self.events, "the end", 1, 0)


@pytest.fixture(params=[1, 2, 3])
def checks(request, monkeypatch):
    monkeypatch.setattr(records, "feed", lambda checker, monitor, taps, trace: checker.read(trace))
    nodes = {node: NodeChecks(Reader(f"node{node}"), None, []) for node in range(4)}
    with closing(Checks(nodes, request.param)) as checks:
        yield checks


def test_traces_of_any_length_arrive_whole(checks):
    lengths = [2 * (turn * 997 % 1400) for turn in range(100)] + [5000, 4998, 2, 200_000] + [2] * 3000
    for turn, length in enumerate(lengths):
        checks.follow(turn % 4, memoryview(bytes([turn % 251]) * length))
    checks.finish()
    assert checks.events == sum(lengths)


def test_the_first_failure_is_raised_once_too_much_is_due_and_ends_the_checks(checks):
    for node, trace in ((0, b"aa"), (3, b"aab"), (0, b"ab"), (1, b"a" * 4993)):
        checks.follow(node, memoryview(trace))
    with pytest.raises(Mismatch, match="node3, cycle 2"):
        checks.follow(2, memoryview(b"aaa"))
    checks.follow(2, memoryview(b"ab"))
    checks.finish()
    assert checks.events == 4


def test_work_that_is_left_shows_at_the_end(checks):
    checks.follow(1, memoryview(b"a"))
    with pytest.raises(Mismatch, match="node1, cycle 1: the end"):
        checks.finish()


@pytest.mark.parametrize("checks", [2], indirect=True)
@pytest.mark.parametrize(
    ("trace", "error", "text"), [(b"die", InputError, "died"), (b"bug", KeyError, "in read")]
)
def test_a_process_that_breaks_does_not_pass_for_one_that_agrees(checks, trace, error, text):
    checks.follow(1, memoryview(trace))
    with pytest.raises(error, match=text):
        checks.finish()


def run(jobs):
    require_verilator()
    fabric, flow = {"hosts": 2, "leaves": 0, "link_gbps": 1}, {"bytes": 30_000}
    plan = plan_from({"fabric": fabric, "nic": {"profile": "ecp5"}, "flow": [flow]}, "two")
    return run_plan(plan, backend="rtl", check=True, jobs=jobs)


@pytest.fixture
def deaf(monkeypatch):
    monkeypatch.setattr(NicChecker, "frame_in", lambda *_: None)


def without_speed(results):
    return results.as_json() | {"speed": None}


def test_a_run_passes_alike_with_any_jobs():
    one, two = run(1), run(2)
    assert one.ok and one.checked_events > 500 and without_speed(one) == without_speed(two)


def test_the_build_leaves_no_thread_that_would_keep_the_checks_in_one_process(monkeypatch):
    before, at_the_fork = threading.active_count(), []
    monkeypatch.setattr(checking, "can_fork", lambda: at_the_fork.append(threading.active_count()))
    run(2)
    assert at_the_fork == [before]


def test_a_run_fails_alike_with_any_jobs(deaf):
    one, two = run(1), run(2)
    assert one.mismatch and without_speed(one) == without_speed(two)


def test_a_mismatch_that_is_yet_to_be_told_comes_before_the_failure_that_it_causes(deaf, monkeypatch):
    def give_up(traffic, hosts):
        if hosts:
            traffic._simulation.advance(0)
            raise DriverError("it came later")
        step(traffic, hosts)

    step = Traffic.step
    monkeypatch.setattr(Traffic, "step", give_up)
    monkeypatch.setattr(checking, "MOST_BYTES", 1 << 20)
    results = run(1)
    assert results.mismatch and not [each for each in results.problems if "it came later" in each]
