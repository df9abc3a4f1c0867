"""Against a real scheduler and workers, each a process on loopback with a folder of its own."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import distributed  # noqa: F401 - Its defaults must be in place before a test changes one.
import pytest

from mrcnic.errors import InputError
from mrcnic.sweep import cluster
from tests.sim.sweep.conftest import has_ended, runners, wait_for

LOOPBACK = "127.0.0.1"
ONE_RUN = """
import sys, threading
if "serve()" in sys.orig_argv[-1]:
    from mrcnic.sweep.task import Task
    run, turn = Task.run, threading.Lock()
    Task.run = lambda task: turn.acquire() and run(task)
"""
"""A `sitecustomize` under which a worker's second run never ends, so a test need not be quick to stop it."""


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, kind, *options, customize=""):
        home = self.folder / f"{kind}{len(self.processes)}"
        home.mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", "--host", LOOPBACK, "--no-dashboard"]
        command += ["--dashboard-address", f"{LOOPBACK}:0", *options]
        with (home / "log").open("w") as log:
            (home / "sitecustomize.py").write_text(customize)
            paths = os.pathsep.join(filter(None, [str(home), os.environ.get("PYTHONPATH")]))
            environment = os.environ | {"TMPDIR": str(home), "PYTHONPATH": paths}
            self.processes.append(
                subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
            )
        return self.processes[-1], home

    def start_scheduler(self):
        self.scheduler, home = self.start("scheduler", "--port", "0", "--scheduler-file", "address")
        text = wait_for(lambda: (home / "address").exists() and (home / "address").read_text())
        self.address = json.loads(text)["address"]

    def start_worker(self, customize=""):
        worker, home = self.start(
            "worker", self.address, "--nthreads", "1", "--no-nanny", customize=customize
        )
        wait_for(lambda: "Registered to" in (home / "log").read_text())
        return worker


@pytest.fixture
def dask_cluster(tmp_path):
    made = Cluster(tmp_path)
    try:
        made.start_scheduler()
        with dask.config.set({"distributed.comm.timeouts.connect": "5s"}):
            yield made
    finally:
        for process in made.processes:
            process.kill()
            process.wait()


def test_a_sweep_outlives_a_worker_and_needs_no_shared_file(dask_cluster, sweep, scenario, said, tmp_path):
    (tmp_path / "sizes").write_text("1000 0.5\n9000 1")
    text = '[fabric]\nhosts = 3\n[workload]\nkind = "poisson"\ncdf_file = "sizes"\nduration_us = 5\n'
    scenario.write_text(text)
    vary, seeds = {"workload.load": [0.3, 0.6]}, [1, 2]
    here = sweep(vary, seeds=seeds, out_dir=tmp_path / "here")
    said.clear()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sweep, vary, seeds=seeds, scheduler=dask_cluster.address)
        try:
            wait_for(lambda: any("no workers yet" in line for line in said))
            scenario.unlink()
            (tmp_path / "sizes").unlink()
            victim = dask_cluster.start_worker(ONE_RUN)
            wait_for(lambda: any(line.startswith("[1/4]") for line in said))
            (runner,) = wait_for(lambda: runners(victim.pid))
            victim.kill()
            wait_for(lambda: has_ended(runner))
            assert not running.done()
            dask_cluster.start_worker()
            there = running.result(timeout=120)
        finally:
            dask_cluster.scheduler.kill()
    assert there.ok and (there.array("completion_us") == here.array("completion_us")).all()
    assert (there.array("folder") == here.array("folder")).all()


def test_other_source_is_refused_and_a_lost_scheduler_loses_nothing(dask_cluster, sweep, said, monkeypatch):
    dask_cluster.start_worker(ONE_RUN)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="another version of mrcnic"):
        patch.setattr(cluster, "source_digest", lambda: "edited")
        sweep({}, seeds=[1], scheduler=dask_cluster.address)

    def announce(line):
        if line.startswith("[1/6]"):
            dask_cluster.scheduler.kill()

    cut_short = sweep({}, seeds=range(6), scheduler=dask_cluster.address, announce=announce)
    kept = cut_short.array("ok").sum()
    assert kept == 1 and all(
        "scheduler was lost" in row["problem"] for row in cut_short.rows if not row["ok"]
    )
    assert sweep({}, seeds=range(6)).ok and f"{kept} stored" in said[0]


def test_a_scheduler_that_does_not_answer_is_bad_input(sweep, tmp_path):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind((LOOPBACK, 0))
        for scheme in ("tcp", "nonsense"):
            with pytest.raises(InputError, match="cannot connect"):
                sweep({}, seeds=[1], scheduler=f"{scheme}://{LOOPBACK}:{deaf.getsockname()[1]}")
    assert not (tmp_path / "out/sweep.csv").exists()


def test_without_dask_the_message_says_how_to_get_it(sweep, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"\.\[dask\]"):
        sweep({}, seeds=[1], scheduler="never used")
