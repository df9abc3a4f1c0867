"""With a fault in the RTL and the model alike, the lock step passes and the monitor does not."""

import json
import os
import subprocess
import sys

import pytest

from mrcnic.checks.pins.violation import Rule
from tests.bench.launch import require_verilator
from tests.mutants.subject import ROOT

from . import planted


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    require_verilator()
    planted.plant(folder := tmp_path_factory.mktemp("planted"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [folder, ROOT, *sys.path]))}
    command = [sys.executable, "-m", planted.__name__]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return dict(zip(planted.CASES, json.loads(run.stdout), strict=True))


@pytest.mark.signoff
@pytest.mark.parametrize(("name", "transport"), planted.CASES)
def test_only_the_monitor_finds_it(outcomes, name, transport):
    sound, faulty = outcomes[name, transport]
    assert sound == {"mismatch": None, "violation": []}
    assert faulty["mismatch"] is None
    assert faulty["violation"][:1] == [planted.FAULTS[name].rule.name], faulty


def test_every_rule_has_a_fault():
    """That of UET's contexts is planted in the model alone, by tests/uet/test_endpoint.py."""
    assert {fault.rule for fault in planted.FAULTS.values()} == set(Rule) - {Rule.CONTEXT}


def test_every_fault_still_has_its_place_in_the_sources(tmp_path):
    planted.plant(tmp_path)
    assert "SELECTED" in (tmp_path / "mrcnic_hw" / "host" / "regions.py").read_text()
