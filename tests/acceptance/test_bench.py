"""The benchmarks on the RTL meet their targets, in counted cycles."""

import json
from functools import partial
from pathlib import Path

import pytest

from mrcnic.bench.rig import Rig
from mrcnic.bench.suite import NEED_HTSIM, measure
from mrcnic.run import run_plan
from tests.bench.launch import require_verilator
from tests.shared import shared_path

CHEAP = ["latency", "both-ways", "small-writes"]
SLOW = [
    "800g",
    "1600g",
    "many-qps",
    "most-qps",
    "ram",
    "message-cycles",
    "message-rate",
    "srv6",
    "htsim",
    "loss",
    "dead-spine",
    "incast",
    "tail-latency",
    "untuned",
    "wide-incast",
    "uet-800g",
    "uet-loss",
    "uet-htsim",
    "uet-credits",
]


@pytest.mark.parametrize("name", CHEAP + [pytest.param(name, marks=pytest.mark.signoff) for name in SLOW])
def test_a_benchmark_meets_its_targets(name, record_property):
    require_verilator()
    backend = "model" if name == "wide-incast" else "rtl"
    reading = measure(
        name, Rig(backend=backend, htsim=shared_path("htsim") if name in NEED_HTSIM else Path())
    )
    record_property("reading", json.dumps(reading.as_json()))
    assert reading.ok, (reading.problem, reading.missed)
    assert any(figure.met for figure in reading.figures)


@pytest.mark.signoff
@pytest.mark.parametrize("name", ["message-cycles", "message-rate", "1600g", "most-qps"])
def test_a_tenth_of_a_benchmark_passes_both_checks(name, monkeypatch):
    require_verilator()
    monkeypatch.setattr("mrcnic.bench.rig.run_plan", partial(run_plan, check=True))
    reading = measure(name, Rig(backend="rtl", htsim=Path(), scale=0.1))
    assert reading.problem is None and reading.figures
