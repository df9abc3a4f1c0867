"""`--check` fails when the RTL is changed on purpose, even in a way that still delivers every byte."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mrcnic_hw
from tests.bench.launch import require_verilator

SCENARIO = """
[fabric]
hosts = 2
leaves = 0
link_gbps = 1
[nic]
profile = "ecp5"
[[flow]]
bytes = "40 KB"
[[fault]]
kind = "reorder"
max_delay_ns = 20000
"""

CHANGES = {
    "cc_nscc.delay": ("congestion/nscc.py", "FILTER_SHIFT = 4", "FILTER_SHIFT = 5"),
    "sack_offset": (
        "engine/responder/answers.py",
        "sack_offset.eq(self._offset)",
        "sack_offset.eq(self._offset - 1)",
    ),
}


@pytest.mark.parametrize("field", CHANGES)
def test_a_deliberate_change_to_the_rtl_is_caught_and_named(field, tmp_path):
    require_verilator()
    file, old, new = CHANGES[field]
    changed = shutil.copytree(Path(mrcnic_hw.__file__).parent, tmp_path / "mrcnic_hw") / file
    assert changed.read_text().count(old) == 1
    changed.write_text(changed.read_text().replace(old, new))
    (tmp_path / "two.toml").write_text(SCENARIO)

    command = [sys.executable, "-m", "mrcnic", "run", "two.toml", "--backend", "rtl", "--check"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 1, run.stdout + run.stderr
    check = json.loads((tmp_path / "out/results.json").read_text())["check"]
    assert check["mismatches"] == 1 and field in check["first"]
    assert "mrcnic run two.toml" in run.stdout + run.stderr, "it says how to repeat the run"
