"""Files as a release wrote or took them. Add a folder for each new format, and never edit an old one."""

import json
import shutil
from pathlib import Path

import pytest

from mrcnic.report.compare import compare
from mrcnic.report.stored import read_run
from mrcnic.run import run_plan
from mrcnic.run.results import FORMAT
from mrcnic.scenario import load_plan
from mrcnic.sweep import run_sweep

HERE = Path(__file__).parent


@pytest.fixture(params=range(1, FORMAT + 1))
def folder(request):
    return HERE / f"format-{request.param}"


def keys_of(value, place=""):
    """Every dotted key. The items of a list share theirs."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, place)}
    if isinstance(value, dict):
        return {key for name, inner in value.items() for key in keys_of(inner, f"{place}.{name}")}
    return {place}


def transfers(results):
    return sorted((flow["src"], flow["dst"], flow["bytes"], flow["status"]) for flow in results["flows"])


def test_stored_results_open(folder):
    stored, run = json.loads((folder / "results.json").read_text()), read_run(folder)
    assert (run.completion_us, run.totals) == (stored["completion_us"], stored["totals"])
    assert (run.settings, run.timeline.series) == (stored["settings"], stored["timeline"]["series"])
    assert [flow.finish_us for flow in run.flows] == [flow["finish_us"] for flow in stored["flows"]]


def test_a_stored_scenario_means_the_same_and_its_results_lose_no_key(folder):
    stored = json.loads((folder / "results.json").read_text())
    results = run_plan(load_plan(folder / "scenario.toml"), backend="model").as_json()
    assert results["ok"] and transfers(results) == transfers(stored)
    assert {key: results["settings"].get(key) for key in stored["settings"]} == stored["settings"]
    assert keys_of(stored) - keys_of(results) == set()


def test_a_stored_sweeps_points_compare_by_todays_definitions(folder, tmp_path, capsys):
    rows = json.loads((folder / "sweep/sweep.json").read_text())["rows"]
    points = [folder / "sweep" / row["folder"] for row in rows]
    assert "Slowdown by size" in compare(points, tmp_path).read_text()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "workload.load=0.5 workload.load=0.8" and "p99 flow slowdown - -" in lines
    assert "median flow slowdown " + " ".join(f"{row['median_flow_slowdown']:.2f}" for row in rows) in lines
    run = read_run(points[0])
    assert run.first_start_us > 20 and run.slowdown > 1.2 * run.completion_us / run.ideal_us


def test_a_stored_sweep_goes_on_and_loses_no_point_and_no_column(folder, tmp_path):
    out = shutil.copytree(folder / "sweep", tmp_path / "sweep")
    points = {path: path.read_bytes() for path in out.glob("points/*/*")}
    stored, _ = json.loads((out / "sweep.json").read_text())["rows"]
    done = run_sweep(
        out / "arrivals.toml", {"workload.load": [0.5]}, out_dir=out, backend="model", processes=1
    )
    assert done.ok and done.rows[0].keys() >= stored.keys()
    assert len(points) == 2 and all(path.read_bytes() == data for path, data in points.items())
