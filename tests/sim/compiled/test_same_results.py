"""The compiled model gives what the interpreted one does, and runs only for its own source."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mrcnic_model
from mrcnic.compiled.build import missing_tool
from tests.bench.launch import require_verilator
from tests.sim.compiled import cases, damaged

pytestmark = pytest.mark.skipif(bool(missing_tool()), reason=f"compiling needs {missing_tool()}")


def python(*arguments, folder, **variables):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def outcome(folder):
    results = json.loads((folder / "results.json").read_text())
    del results["speed"]["cpu_s"]
    # As text, in which 1, 1.0 and true differ.
    return json.dumps(results), {path.name: path.read_bytes() for path in folder.glob("*.pcap")}


def compare(names, folder, **variables):
    for mode, kind in (("wait", "compiled"), ("never", "interpreted")):
        assert python(cases.__file__, *names, folder=folder / kind, MRCNIC_COMPILE=mode, **variables) == kind
    for name in names:
        assert outcome(folder / "compiled" / name) == outcome(folder / "interpreted" / name), name


@pytest.mark.skipif(not shutil.which("tcc"), reason="only tcc compiles it in a second")
def test_a_quick_build_gives_the_same_and_is_not_used_after_an_edit(tmp_path):
    copy = tmp_path / "source" / "mrcnic_model"
    shutil.copytree(Path(mrcnic_model.__file__).parent, copy)
    paths = os.pathsep.join([str(copy.parent), os.environ.get("PYTHONPATH", "")])
    variables = {"CC": "tcc", "MRCNIC_CACHE": str(tmp_path / "cache"), "PYTHONPATH": paths}
    compare(cases.QUICK, tmp_path, **variables)

    def show(imports, mode="auto"):
        program = f"import {imports}, mrcnic_model.lib.serial as s; print(s.__file__[-2:], s.shuffle(1))"
        return python("-c", program, folder=tmp_path, MRCNIC_COMPILE=mode, **variables)

    assert show("mrcnic") == "so 46080"
    assert show("mrcnic", "never") == show("mrcnic_model.lib.pool, mrcnic") == "py 46080"
    serial = copy / "lib" / "serial.py"
    serial.write_text(serial.read_text().replace("0xB400", "0xB401"))
    shutil.rmtree(copy / "lib" / "__pycache__", ignore_errors=True)
    assert show("mrcnic") == "py 46081"


@pytest.mark.signoff
def test_the_real_build_gives_the_same(tmp_path):
    compare(cases.ALL, tmp_path)


@pytest.mark.signoff
def test_the_lock_step_runs_on_it(tmp_path):
    require_verilator()
    python("-m", "mrcnic", "run", "--check", folder=tmp_path, MRCNIC_COMPILE="wait")
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert results["ok"] and results["check"]


@pytest.mark.signoff
def test_a_mismatch_is_told_in_the_same_words(tmp_path):
    require_verilator()
    compiled, interpreted = (
        json.loads(python(damaged.__file__, folder=tmp_path, MRCNIC_COMPILE=mode))
        for mode in ("wait", "never")
    )
    assert compiled == interpreted
    assert all(f"differ at {node}" in str(compiled) for node in ("host0", "host1", "leaf0"))


@pytest.mark.signoff
def test_the_monitor_finds_the_same_breaches():
    """But for the test that patches it."""
    chosen = "tests/sim/checks/pins", "-m", "not signoff", "-k", "not test_check_runs_it"
    python("-m", "pytest", *chosen, folder=Path(__file__).parents[3], MRCNIC_COMPILE="wait")
