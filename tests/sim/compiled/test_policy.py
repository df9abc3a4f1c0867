"""When the model is compiled, and what a run does where it cannot be."""

import fcntl
from contextlib import closing

import pytest

from mrcnic.compiled import build, policy
from mrcnic.compiled.sources import FAILURE, FILE
from mrcnic.errors import BuildError, InputError
from mrcnic.scenario.load import plan_from
from mrcnic.sweep import worker
from mrcnic.sweep.task import Task


@pytest.fixture
def new_run(monkeypatch, tmp_path):
    """What a new process is told as it starts the model."""
    monkeypatch.setenv("MRCNIC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MRCNIC_COMPILE", "auto")

    def told():
        monkeypatch.setattr(policy, "_asked", False)
        policy._folder.cache_clear()
        policy.compile_for_later((said := []).append)
        policy.compile_for_later(said.append)
        return "\n".join(said)

    yield told
    policy._folder.cache_clear()


def test_one_build_at_a_time_goes_on_in_the_background(new_run, monkeypatch, tmp_path):
    log, go = tmp_path / "log", tmp_path / "go"
    script = f"echo started >> {log}; for i in $(seq 500); do [ -e {go} ] || sleep 0.02; done"
    monkeypatch.setattr(build, "_COMMAND", ("sh", "-c", script))
    monkeypatch.setattr(build, "missing_tool", lambda: None)
    assert new_run().count("in the background") == 1
    assert new_run() == ""
    go.touch()
    with (tmp_path / "cache" / ".compiling").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert log.read_text() == "started\n"


def test_without_a_compiler_a_run_says_what_it_needs(new_run, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "needs a C compiler" in new_run()
    with pytest.raises(BuildError, match="needs a C compiler"):
        build.library(print)
    monkeypatch.setenv("MRCNIC_COMPILE", "never")
    assert new_run() == ""


def test_a_build_that_failed_is_tried_again_only_when_asked(new_run, monkeypatch):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setattr(build, "missing_tool", lambda: None)
    monkeypatch.setattr(build, "_translate", lambda sources, folder: folder.mkdir())
    with pytest.raises(BuildError, match="the C compiler refused the model"):
        build.library(print)
    assert new_run().endswith(FAILURE)
    monkeypatch.setattr(build, "_compile", lambda folder, output: output.write_text("no library"))
    assert [path.name for path in build.library(print).parent.iterdir()] == [FILE]
    assert new_run() == ""


def test_an_unknown_mode_is_refused(new_run, monkeypatch):
    monkeypatch.setenv("MRCNIC_COMPILE", "yes")
    with pytest.raises(InputError, match="MRCNIC_COMPILE must be auto, wait or never"):
        new_run()


def test_a_sweep_replaces_its_process_once_the_library_has_come(new_run, monkeypatch, tmp_path):
    """This one cannot be loaded, which must neither fail a run nor replace every process after it."""
    start, started, runner = worker._start, [], worker.Worker()
    monkeypatch.setattr(worker, "_start", lambda: started.append(start()) or started[-1])
    plan = plan_from({"fabric": {"hosts": 2, "leaves": 0}, "flow": [{"bytes": 8}]}, "tiny")
    task, counts = Task.of(plan, backend="model", check=False, report=False), []
    (tmp_path / "cache").mkdir()
    with closing(runner), (tmp_path / "cache" / ".compiling").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        new_run()
        for _ in range(4):
            assert not isinstance(runner.run(task), str)
            counts.append(len(started))
            policy._folder().mkdir(exist_ok=True)
            (policy._folder() / FILE).write_text("no library")
    assert counts == [1, 1, 2, 2]
