import time

import psutil
import pytest

from mrcnic.sweep import run_sweep

PATIENCE_S = 120
SCENARIO = """
[fabric]
hosts = 3
leaves = 1
[workload]
kind = "ring-all-reduce"
bytes = 6000
"""


@pytest.fixture
def scenario(tmp_path):
    path = tmp_path / "ring.toml"
    path.write_text(SCENARIO)
    return path


@pytest.fixture
def said():
    return []


@pytest.fixture
def sweep(scenario, tmp_path, said):
    def sweep(vary, **options):
        said.clear()
        usual = {"backend": "model", "out_dir": tmp_path / "out", "announce": said.append}
        return run_sweep(
            scenario, vary, **usual | ({} if "scheduler" in options else {"processes": 1}) | options
        )

    return sweep


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def runners(parent=None):
    """The processes that run points for that one, or for the test itself."""

    def is_runner(child):
        try:
            return "serve()" in " ".join(child.cmdline())
        except psutil.Error:
            return False

    return [child for child in psutil.Process(parent).children() if is_runner(child)]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
