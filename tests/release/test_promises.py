"""What the last release showed its users still works, and what it stored still opens. It comes from git."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mrcnic.bench.stopwatch import PACKAGE_FOLDERS
from mrcnic.report.stored import read_run
from mrcnic.run.backend import setup_for, start_backend
from mrcnic.run.devices import Switches
from mrcnic.scenario import load_plan
from mrcnic_firmware import Status
from mrcnic_hw.abi.options import NicOptions
from tests.sim.stored.test_stored import keys_of, transfers

pytestmark = pytest.mark.signoff

RELEASE = "b12f52e"
ROOT = Path(__file__).resolve().parents[2]
NOT_ALWAYS_THERE = (".event", ".settings.nic.qps_per_pair")
"""Keys of results: what did not happen is left out, and so is a default that depends on other keys."""


def git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=False).stdout


SCENARIOS = re.findall(r"examples/\S+\.(?:toml|cm)", git("ls-tree", "-r", "--name-only", RELEASE).decode())


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    if not SCENARIOS:
        pytest.skip("this checkout has no history")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-xC", folder], input=git("archive", RELEASE), check=True)
    return folder


@pytest.fixture(autouse=True)
def beside_its_examples(release, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(release / "examples")
    monkeypatch.chdir(tmp_path)


def python(*arguments, checkout=ROOT, status=0):
    paths = os.pathsep.join(str(checkout / folder) for folder in PACKAGE_FOLDERS)
    environment = os.environ | {"PYTHONPATH": paths}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def mrcnic(*arguments, **where):
    return python("-m", "mrcnic", *arguments, **where)


def blocks(release, page, kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```", (release / "docs" / page).read_text())


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_example_does_the_same_and_its_old_results_open(release, scenario):
    status = int("and so does the run" in Path(scenario).read_text())
    for out, checkout in (("old", release), ("new", ROOT)):
        mrcnic("run", scenario, "--backend", "model", "--out", out, checkout=checkout, status=status)
    old, new = (json.loads(Path(out, "results.json").read_text()) for out in ("old", "new"))
    assert [each[:3] for each in transfers(new)] == [each[:3] for each in transfers(old)]
    assert {key for key in keys_of(old) - keys_of(new) if not key.startswith(NOT_ALWAYS_THERE)} == set()
    assert read_run(Path("old")).totals == old["totals"]
    mrcnic("compare", "old", "new")


def test_its_sweep_goes_on(release):
    sweep = ["sweep", "examples/lossy-cable.toml", "--backend", "model", "--out", "sweep", "--vary"]
    mrcnic(*sweep, "nic.pmtu=1024,4096", checkout=release)
    stored = {path: path.read_bytes() for path in Path("sweep").glob("points/*/*")}
    mrcnic("compare", *sorted({path.parent for path in stored}))
    mrcnic(*sweep, "nic.pmtu=1024,2048")
    assert stored and all(path.read_bytes() == data for path, data in stored.items())


@pytest.mark.parametrize("page", ["scenarios.md", "fabrics.md", "workloads.md"])
def test_the_scenario_of_a_page_is_taken(release, page):
    (text,) = blocks(release, page, "toml")
    Path("page.toml").write_text(text)
    assert load_plan("page.toml").network.hosts >= 16


@pytest.mark.parametrize("page", ["api.md", "python.md", "sweeps.md"])
def test_the_program_of_a_page_prints_what_it_says(release, page):
    program = "\n".join(blocks(release, page, "python"))
    said = re.findall(r"(?m)^print\(.*  # (.*)", program)
    assert said and python("-c", program).splitlines() == said


def test_its_program_for_the_driver_delivers(release, tmp_path):
    exec(blocks(release, "api.md", "python")[1], names := {})
    plan = load_plan(None)
    simulation = start_backend("model", setup_for(plan, tmp_path))
    Switches(plan, simulation)
    simulation.start()
    outcome = names["write_greeting"](simulation.hosts[:2], lambda: simulation.advance(1e6))
    assert outcome == (Status.OK, b"hello")


def test_its_own_congestion_control_runs():
    assert "dctcp: flows end" in python("examples/own_congestion_control.py")
    mrcnic("compare", "out/nscc", "out/dctcp")


def test_each_name_that_its_docs_show_is_still_there(release):
    pages = " ".join((release / "docs" / page).read_text() for page in ("api.md", "python.md", "sweeps.md"))
    code = " ".join(re.findall(r"(?m)```[^`]*```|`[^`]*`|^    .*", pages))
    modules, shown = re.findall(r"(?m)^## `(mrcnic[\w.]*)`", pages), set(re.findall(r"[\w-]+", code))
    script = Path(__file__).with_name("names.py")
    old, new = (set(python(script, *modules, checkout=each).splitlines()) for each in (release, ROOT))
    new |= {f"mrcnic_firmware Nic {name}" for name in NicOptions.declared}
    promised = {name for name in old if shown.issuperset(name.split()[1:])}
    assert len(promised) > 500
    assert not promised - new, "\n".join(sorted(promised - new))
