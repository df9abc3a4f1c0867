"""Files as a release wrote or took them. Add a folder for each new format, and never edit an old one."""

import json
from pathlib import Path

import pytest

from mrcnic.report.stored import read_run
from mrcnic.run import run_plan
from mrcnic.run.results import FORMAT
from mrcnic.scenario import load_plan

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
