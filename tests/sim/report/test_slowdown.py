"""The standard figure, and the numbers around it."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrcnic.report.names import run_names, telling_rows
from mrcnic.run import run_plan
from mrcnic.run.slowdown import LEAST_FLOWS, by_size, percentile
from mrcnic.scenario import load_plan
from mrcnic.scenario.load import plan_from

INPUTS = Path(__file__).with_name("inputs")
ARRIVALS = """
[fabric]
hosts = 3
leaves = 1
[workload]
kind = "poisson"
load = 0.3
duration_us = 40
sizes = [["200 B", 10], ["20 KB", 1]]
"""


def stored(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def rank(values, percent):
    return numpy.percentile(values, percent, method="inverted_cdf")


@given(st.integers(0, 300), st.sampled_from([50, 99]), st.randoms(use_true_random=False))
def test_a_percentile_is_the_nearest_rank_of_enough_values(count, percent, random):
    values = [random.random() for _ in range(count)]
    assert percentile(values, percent) == (rank(values, percent) if count >= LEAST_FLOWS[percent] else None)


@given(
    st.lists(st.tuples(st.integers(0, 40).map(lambda n: int(1.7**n) - 1), st.integers(1, 120)), max_size=9)
)
def test_each_flow_is_in_one_range_whatever_became_of_it(counts):
    sizes = [size for size, count in counts for _ in range(count)]
    ranges = by_size(SimpleNamespace(bytes=size, slowdown=size + 1.0) for size in sizes)
    lost = by_size(SimpleNamespace(bytes=size, slowdown=None) for size in sizes)
    assert sum(each.flows for each in ranges) == len(sizes)
    for each, other in zip(ranges, lost, strict=True):
        own = [size + 1.0 for size in sizes if each.min_bytes <= size <= each.max_bytes]
        assert (each.flows, each.median, each.p99) == (len(own), percentile(own, 50), percentile(own, 99))
        assert each.max_bytes <= 16 * max(each.min_bytes, 1)
        assert (other.min_bytes, other.flows, other.undelivered, other.p99) == (
            each.min_bytes,
            0,
            len(own),
            None,
        )


@pytest.mark.parametrize(("seed", "offered"), [(1, 0.22), (2, 1.77), (3, 0.17)])
def test_the_load_is_shown_as_drawn_and_few_flows_have_no_tail(mrcnic, seed, offered):
    _, output, _ = mrcnic("run", str(INPUTS / "load-not-reached.toml"), "--backend=model", f"--seed={seed}")
    (job,) = stored()["jobs"]
    assert job["offered_load"] == pytest.approx(offered, abs=0.005) and job["p99_flow_slowdown"] is None
    assert f"offered load {job['offered_load']:.3g} (0.6 was asked)" in output
    assert "too few for a 99th percentile" in output and f"worst {job['max_flow_slowdown']:.2f}" in output


def test_the_summary_gives_the_mean_size_with_its_unit(mrcnic):
    keys = ("kind=poisson", "load=0.01", "duration_us=2", f"cdf_file={INPUTS / 'sizes-in-packets.cdf'}")
    Path("s.toml").write_text("[fabric]\nhosts = 4\n")
    _, output, _ = mrcnic("run", "s.toml", "--backend=model", *(f"--set=workload.{key}" for key in keys))
    mean = numpy.mean([flow["bytes"] for flow in stored()["flows"]])
    assert stored()["jobs"][0]["mean_flow_bytes"] == pytest.approx(mean, abs=0.01)
    assert f"mean flow size {mean:.0f} bytes" in output


def test_idle_time_before_the_first_flow_does_not_hide_a_slowdown():
    def slowdown(start_us):
        changes = ["fault.0.kind=blackhole", "workload.hosts=0-7", f"workload.start_us={start_us}"]
        results = run_plan(load_plan(INPUTS / "late-start-slowdown.toml", overrides=changes), backend="model")
        assert results.faults[0].hits and results.first_start_us == start_us
        assert results.slowdown == pytest.approx(results.jobs[0].slowdown, abs=1e-3)
        return results.slowdown

    assert slowdown(100_000) > 1.5 and slowdown(0) > 1.5


@pytest.mark.parametrize(("gap_us", "judged_by"), [(0.1, "completion"), (20, "tail")])
def test_a_list_of_flows_that_keep_arriving_is_judged_by_its_tail(gap_us, judged_by):
    flows = [{"bytes": 20_000, "start_us": 50 + n * gap_us} for n in range(6)]
    plan = plan_from({"fabric": {"hosts": 2}, "flow": flows}, "list")
    assert run_plan(plan, backend="model").judged_by == judged_by


def test_run_compare_and_sweep_give_the_same_figures(mrcnic, browse):
    Path("s.toml").write_text(ARRIVALS)
    _, summary, _ = mrcnic("run", "s.toml", "--backend=model")
    results = stored()
    (job,), flows = results["jobs"], results["flows"]
    tail = rank([flow["slowdown"] for flow in flows], 99)
    assert job["p99_flow_slowdown"] == tail < job["max_flow_slowdown"]
    assert f"99th percentile {tail:.2f}" in summary and "ideal" not in summary
    small, large = job["slowdown_by_size"]
    own = [flow["slowdown"] for flow in flows if flow["bytes"] == 200]
    figures = {"flows": len(own), "undelivered": 0, "median": rank(own, 50), "p99": rank(own, 99)}
    assert small == {"min_bytes": 200, "max_bytes": 200} | figures
    assert large["min_bytes"] == 20_000 and large["median"] and large["p99"] is None
    seen = browse(Path("out/report.html"))
    assert "Slowdown by size" in seen["headings"] and f"99th percentile {tail:.2f}" in seen["text"]
    assert "times the ideal" not in seen["text"]

    vary = ("--vary=workload.load=0.3,0.1", "--vary=nic.transport=mrc,rc")
    status, output, _ = mrcnic("sweep", "s.toml", *vary, "--backend=model", "--processes=1", "--out=sweep")
    rows = json.loads(Path("sweep/sweep.json").read_text())["rows"]
    assert status == 0 and "slowdown-by-size.svg" in output
    assert (rows[0]["p99_flow_slowdown"], rows[0]["offered_load"]) == (tail, job["offered_load"])
    first = next(csv.DictReader(Path("sweep/slowdown-by-size.csv").read_text().splitlines()))
    assert {key: float(first[key]) for key in small} == small and first["nic.transport"] == "mrc"
    words = list(ElementTree.parse("sweep/slowdown-by-size.svg").getroot().itertext())
    assert f"workload.load=0.3 (offered load {job['offered_load']:.2f})" in words
    assert words.count("nic.transport=rc") == 2

    _, output, _ = mrcnic("compare", *(f"sweep/{row['folder']}" for row in rows[:2]), "--out=compared")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert f"p99 flow slowdown {tail:.2f} {rows[1]['p99_flow_slowdown']:.2f}" in lines
    assert lines[0] == "nic.transport=mrc nic.transport=rc" and "against the first" not in output
    mrcnic("compare", *(f"sweep/{row['folder']}" for row in rows), "--out=compared")
    assert "flow size: 99th percentile" in browse(Path("compared/compare.html"))["text"]


def test_flows_that_the_end_cuts_short_are_counted_apart(mrcnic):
    Path("s.toml").write_text(ARRIVALS)
    for end_us in (20, 30):
        assert mrcnic("run", "s.toml", "--backend=model", f"--set=end_us={end_us}", f"--out={end_us}")[0] == 0
    (job,), flows = stored("30")["jobs"], stored("30")["flows"]
    ended = [flow["slowdown"] for flow in flows if flow["status"] == "ok"]
    assert sum(each["undelivered"] for each in job["slowdown_by_size"]) == len(flows) - len(ended) > 0
    assert job["median_flow_slowdown"] == rank(ended, 50)
    assert job["offered_load"] == pytest.approx(
        8 * sum(flow["bytes"] for flow in flows) / (300 * 30e3), abs=1e-6
    )
    assert "stopped at us 20.00 30.00" in " ".join(mrcnic("compare", "20", "30")[1].split())


def test_a_sweep_pools_its_seeds_and_leaves_no_stale_figure(mrcnic):
    Path("s.toml").write_text(ARRIVALS.replace("40", "10"))
    sweep = ("sweep", "s.toml", "--seeds=1-3", "--backend=model", "--processes=1", "--out=sweep")
    assert mrcnic(*sweep)[0] == 0
    flows = [flow for folder in Path("sweep/points").iterdir() for flow in stored(folder)["flows"]]
    own = [flow["slowdown"] for flow in flows if flow["bytes"] == 200]
    table = Path("sweep/slowdown-by-size.csv")
    first = next(csv.DictReader(table.read_text().splitlines()))
    assert (int(first["flows"]), float(first["p99"])) == (len(own), rank(own, 99))
    assert mrcnic(*sweep, "--set=workload.bytes=20KB")[0] == 0 and len(table.read_text().splitlines()) == 1


@pytest.mark.parametrize(
    ("differences", "names"),
    [
        ([], ["a", "b", "c"]),
        ([["k", "1", "2", "2"]], ["k=1", "k=2, b", "k=2, c"]),
        ([["j", "x", "x", "y"], ["k", "1", "not set", "1"]], ["j=x, k=1", "j=x, no k", "j=y, k=1"]),
        ([["i", "x", "x", "y"], ["j", "1", "2", "not set"], ["k", "1", "2", "3"]], ["k=1", "k=2", "k=3"]),
    ],
)
def test_runs_are_named_by_what_tells_them_apart(differences, names):
    assert run_names(telling_rows(differences), "abc") == names
