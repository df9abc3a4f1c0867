import json
from pathlib import Path

import pytest

from mrcnic.report import write_report
from mrcnic.run import run_plan
from mrcnic.scenario import load_plan

CUT_OFF = ["fault.0.rate=1", "fault.0.at=host0", "nic.retry_exponential=0"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, changes in {"a": [], "b": ["fabric.trim=false", "fault.0.rate=0.0101"], "cut": CUT_OFF}.items():
        plan = load_plan(None, overrides=["workload.bytes=200 KB", "fault.0.rate=0.01", *changes])
        write_report(plan, run_plan(plan, backend="model"), folder / name)
    return folder


def test_runs_are_laid_side_by_side(runs, mrcnic, browse, monkeypatch, tmp_path):
    monkeypatch.chdir(runs)
    status, output, _ = mrcnic("compare", "a", "b/results.json", "cut", "--out", str(tmp_path))
    lines = [" ".join(line.split()) for line in output.splitlines()]
    a, b = (json.loads(Path(name, "results.json").read_text())["completion_us"] for name in "ab")
    assert status == 0 and lines[0] == "fault.0.rate=0.01 fault.0.rate=0.0101 fault.0.rate=1"
    assert lines[1] == "folder a b/results.json cut"
    assert {"fabric.trim true false true", "fault.0.rate 0.01 0.0101 1", "verdict ok ok FAILED"} <= set(lines)
    assert f"against the first - {b / a - 1:+.1%} -" in lines and "workload.bytes" not in output
    seen = browse(tmp_path / "compare.html")
    assert (
        seen["headings"] == ["Settings that differ", "Plots", "Folders"]
        and "fault.0.rate=1: flow 1" in seen["text"]
    )
    goodput = (
        (tmp_path / "compare.html").read_text().split("Goodput of all hosts</text>")[1].split("Time (us)")[0]
    )
    assert goodput.count('class="line"') == 3 and 'class="band"' in goodput


def test_a_later_key_and_a_run_without_series_are_fine(runs, mrcnic):
    stored = json.loads((runs / "a/results.json").read_text())
    Path("later.json").write_text(json.dumps(stored | {"new": 1, "timeline": None, "flows": []}))
    assert mrcnic("compare", "later.json", str(runs / "a"))[0] == 0


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read bad/results.json"),
        ("{", "is not JSON"),
        ("[]", "has no `format`"),
        ({"format": 2}, "has format 2, and this version reads 1"),
        ({"flows": [{"bytes": "many"}]}, "flows.0.bytes"),
        ({"completion_us": float("nan")}, "completion_us"),
        ({"timeline": {"interval_us": 0, "faults": [], "series": {}}}, "timeline.interval_us"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(runs, mrcnic, contents, message):
    Path("bad").mkdir()
    if isinstance(contents, dict):
        contents = json.dumps(json.loads((runs / "a/results.json").read_text()) | contents)
    if contents:
        Path("bad/results.json").write_text(contents)
    status, output, errors = mrcnic("compare", str(runs / "a"), "bad")
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors
    assert not Path("out").exists()


def test_one_run_is_no_comparison(runs, mrcnic):
    status, _, errors = mrcnic("compare", str(runs / "a"), str(runs / "a"))
    assert status == 2 and "2 to 16 different runs" in errors
