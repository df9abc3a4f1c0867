import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mrcnic.backends import rtl
from mrcnic.bench import rates, suite
from mrcnic.bench.figures import Figure
from mrcnic.bench.rig import CABLE, Rig
from mrcnic.run import run_plan as on_the_model
from tests.sim.test_cli import mrcnic  # noqa: F401

MODEL = ("--backend", "model")
PAGE = Path(__file__).resolve().parents[3] / "docs/verification/performance.md"


@pytest.fixture
def bench(mrcnic):  # noqa: F811
    return lambda *arguments: mrcnic("bench", *arguments)


def written(name):
    return json.loads(Path("out", f"{name}.json").read_text())


def benchmark(value, then=lambda rig: None):
    def findings(rig):
        rig.run(rig.plan(fabric=CABLE, flow=[{"bytes": 1}]))
        yield Figure("Speed", value, at_least=5)
        then(rig)

    return findings


def test_a_benchmark_is_printed_and_written_with_its_clock(bench):
    status, output, errors = bench("latency", *MODEL)
    reading = written("latency")
    assert (status, errors) == (0, "")
    assert reading.items() >= {"format": 1, "backend": "model", "clock": "assumed", "ok": True}.items()
    figure = reading["figures"][0]
    assert (figure["at_most"], figure["met"]) == (120, True)
    assert re.search(rf"{figure['value']} cycles +at most 120: met", output)
    assert "model, 250 MHz assumed" in output


def test_fewer_seeds_and_the_checks_are_used_and_written_down(bench, monkeypatch):
    asked = []

    def run_plan(plan, *, check, **_):
        asked.append((plan.seed, check))
        return on_the_model(plan, backend="model")

    def findings(rig):
        yield Figure("Runs", len(rig.runs(fabric=CABLE, flow=[{"bytes": 1}])))

    monkeypatch.setattr(suite, "BENCHMARKS", {"seeded": findings})
    monkeypatch.setattr(suite, "choose_backend", lambda *_, **__: None)
    monkeypatch.setattr("mrcnic.bench.rig.run_plan", run_plan)
    assert bench("--check", "--seeds", "2")[0] == 0 and asked == [(101, True), (102, True)]
    assert written("seeded").items() >= {"checked": True, "seeds": 2}.items()


def test_a_miss_or_a_failed_run_is_status_1_and_the_rest_still_run(bench, monkeypatch):
    def fail(rig):
        rig.run(rig.plan(fabric=CABLE, flow=[{"bytes": 1}], fault=[{"kind": "blackhole"}]))

    benchmarks = {"slow": benchmark(4), "broken": benchmark(6, fail), "fast": benchmark(6), "htsim": None}
    monkeypatch.setattr(suite, "BENCHMARKS", benchmarks)
    status, output, _ = bench(*MODEL)
    assert status == 1 and "MISSED" in output and "Missed or failed: slow, broken" in output
    assert re.search("NOT RUN: .*htsim is absent; name that folder with --htsim", output)
    assert [written(name)["ok"] for name in ("slow", "broken", "fast")] == [False, False, True]
    assert "retry_exceeded" in written("broken")["problem"] and written("broken")["figures"]
    assert [bench(name, *MODEL)[0] for name in ("slow", "broken", "fast")] == [1, 1, 0]


def test_an_interrupt_keeps_what_had_ended(bench, monkeypatch):
    def interrupt(rig):
        raise KeyboardInterrupt

    monkeypatch.setattr(suite, "BENCHMARKS", {"first": benchmark(6), "second": benchmark(6, interrupt)})
    assert bench(*MODEL)[0] == 130
    assert [path.name for path in Path("out").iterdir()] == ["first.json"]


def test_a_curve_is_plotted_to_scale(bench, monkeypatch):
    monkeypatch.setattr(suite, "Rig", lambda **options: Rig(**options, scale=0.02))
    monkeypatch.setattr(rates, "MESSAGE_SIZES", (64, 256, 4096))
    assert bench("message-size", *MODEL)[0] == 0
    gbps = written("message-size")["curve"]["gbps"]
    dots = ElementTree.parse("out/message-size.svg").findall("{*}circle")
    (x0, y0), (x1, y1), (x2, y2) = ((float(dot.get("cx")), float(dot.get("cy"))) for dot in dots)
    assert (x1 - x0) / (x2 - x0) == pytest.approx(2 / 6, abs=0.001) and y0 > y1 > y2
    assert (y1 - y0) / (y2 - y0) == pytest.approx((gbps[1] - gbps[0]) / (gbps[2] - gbps[0]), abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "reference", "message"),
    [
        (("latnecy",), None, "did you mean latency?"),
        (("srv6",), None, "reference.json is absent: name the folder"),
        (("--htsim", "nowhere"), None, "nowhere/reference.json is absent"),
        (("--htsim", "."), "{", "Invalid JSON"),
        (("--htsim", "."), '{"one": {}}', "one: cm: Field required"),
        (("--htsim", "."), "{}", "has no case perm16_2MB"),
        (("simulator-wall", "--against", "."), None, "not a checkout of mrcnic"),
        (("latency", "--out", "reference.json"), "", "it is a file"),
    ],
)
def test_bad_input_is_one_message_before_anything_runs(bench, arguments, reference, message):
    if reference is not None:
        Path("reference.json").write_text(reference)
    status, output, errors = bench(*arguments, *MODEL)
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors
    assert not Path("out").exists()


def test_the_model_never_stands_in_for_the_rtl_unasked(bench, monkeypatch):
    monkeypatch.setattr(rtl, "find_verilator", lambda: None)
    status, _, errors = bench("latency")
    assert status == 2 and "Verilator was not found" in errors


def test_the_help_and_the_page_name_every_benchmark(bench):
    words = re.split(r"[\s,.]+", re.sub(r"-\n\s+", "-", bench("--help")[1]))
    assert all(name in words and f"`{name}`" in PAGE.read_text() for name in suite.BENCHMARKS)
