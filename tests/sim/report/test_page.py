import csv
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy
import pytest

from mrcnic.report import write_report
from mrcnic.report.findings import findings
from mrcnic.report.run_page import run_page
from mrcnic.report.view import View, bands
from mrcnic.run import Series, execute, run_plan, series
from mrcnic.run.timeline import timeline
from mrcnic.scenario.load import plan_from
from mrcnic_firmware import DriverError

FABRIC = {"hosts": 4, "leaves": 2, "spines": 2}
SMALL = {"fabric": FABRIC, "workload": {"bytes": "300 KB"}}
DEAD_SPINE = {"kind": "blackhole", "at": "spine0", "from_us": 20, "until_us": 40}
SECTIONS = ["Topology", "Goodput", "Link load", "Windows and round trips", "Queues", "EV states"]


def run(tables):
    plan = plan_from(tables, "test")
    return plan, run_plan(plan, backend="model")


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def broken():
    return run({"fabric": FABRIC, "workload": {"kind": "incast", "bytes": "500 KB"}, "fault": [DEAD_SPINE]})


def test_the_page_gives_the_verdict_then_the_cause_then_the_plots(broken, browse, tmp_path):
    page = write_report(*broken, tmp_path)
    seen = browse(page)
    assert seen["headings"] == ["What stands out", *SECTIONS, "Completion times"]
    verdict, causes = seen["text"].split("Topology")[0].split("What stands out")
    assert f"OK: 1.5 MB in {broken[1].completion_us:.1f} us" in verdict
    assert f"(blackhole) on 2 links at spine0, from 20 us to 40 us, hit {broken[1].faults[0].hits}" in causes
    assert "The worst queue was leaf0->host0" in causes
    text = page.read_text()
    assert text.count('class="band"') == text.count(">Time (us)<") == 9
    assert re.search('class="faults" d="(M[^M"]+){2}"', text) and 'class="overflowed"' in text
    assert not browse(page, width=500)["too_wide"]


def test_the_timeline_stands_alone_and_the_tables_hold_the_arrays(broken, tmp_path):
    results = broken[1]
    write_report(*broken, tmp_path)
    root = ElementTree.parse(tmp_path / "timeline.svg").getroot()
    assert root.tag == "{http://www.w3.org/2000/svg}svg" and len(root.findall("*[@class='band']")) == 3
    header, *flows = rows_of(tmp_path / "flows.csv")
    assert [float(row[header.index("finish_us")]) for row in flows] == list(results.flow_array()["finish_us"])
    header, *rows = rows_of(tmp_path / "series.csv")
    assert list(map(float, header[3:])) == list(results.series["trims"].time_us)
    assert {row[1] for row in rows} == set(results.series) - {"pauses", "switch_drops", "evs_bad"}
    for version, name, subject, *cells in rows:
        expected = pytest.approx(results.series[name][subject], abs=1e-3, nan_ok=True)
        assert version == "1" and [float(cell or "nan") for cell in cells] == expected


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"fabric": FABRIC | {"ecn_min_bytes": 100_000}}, None),
        ({"nic": {"balancer": "single"}, "fabric": FABRIC | {"spines": 4}}, "The load was uneven"),
        ({"fault": [DEAD_SPINE | {"at": "all", "from_us": 10, "until_us": 300}]}, "Nothing arrived anywhere"),
        (
            {
                "fault": [{"kind": "slow", "at": "host0", "gbps": 5}],
                "workload": {},
                "flow": [{"bytes": 9000}],
            },
            "(slow)",
        ),
        (
            {
                "fabric": FABRIC | {"trim": False, "queue_bytes": 20_000},
                "workload": {"kind": "incast", "bytes": 1e5},
            },
            "of them in leaf0",
        ),
        ({"workload": {}, "flow": [{"bytes": 300_000}, {"bytes": 9000}]}, "The slowest flow, 2 "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_findings_name_the_cause_and_invent_none(changes, said):
    found = findings(View(*run(SMALL | changes)))
    assert any(said in sentence for sentence in found) if said else len(found) == 1, found


def test_a_stalled_run_gets_a_page(mrcnic, browse):
    dead = ("fault.0.rate=1", "fault.0.at=host0", "nic.retry_exponential=25", "workload.bytes=20 KB")
    assert mrcnic("run", "--backend", "model", *(f"--set={setting}" for setting in dead))[0] == 1
    seen = browse(Path("out/report.html"))
    assert "FAILED, with 0 of 3 flows delivered" in seen["text"] and "stalled at" in seen["text"]
    assert "No flow completed." in seen["text"] and seen["headings"][-1] == "Stuck QPs"


def test_so_does_one_that_ends_in_its_set_up(monkeypatch, tmp_path):
    def give_up(*_):
        raise DriverError("no answer")

    monkeypatch.setattr(execute, "Traffic", give_up)
    page = write_report(*run(SMALL), tmp_path).read_text()
    assert "the driver gave up: no answer" in page and "nothing to plot" in page
    assert "FAILED" in (tmp_path / "timeline.svg").read_text()
    assert rows_of(tmp_path / "series.csv") == [["format", "series", "subject"]]


@pytest.mark.parametrize(
    "tables",
    [
        {"fabric": {"hosts": 2, "leaves": 0, "planes": 2}, "workload": {"bytes": 0}},
        {"fabric": {"hosts": 8, "leaves": 4, "spines": 4, "pods": 2}, "workload": {"bytes": 1}},
        {"fabric": FABRIC, "workload": {"kind": "ring-all-reduce", "bytes": 8000}, "nic": {"cc": "none"}},
    ],
    ids=["cable", "three tiers", "collective"],
)
def test_a_page_does_without_any_series_that_a_run_may_lack(tables, tmp_path):
    plan, results = run(tables)
    whole = write_report(plan, results, tmp_path).read_text()
    assert ("busbw" in whole) == ("kind" in tables["workload"])
    always = {name: results.series[name] for name in ("goodput_gbps", "link_gbps", "queue_bytes")}
    lacking = run_page(View(plan, replace(results, series=always)))
    assert "no window and no round trip" in lacking and "no window" not in whole
    assert not re.search(r"\b(nan|None)\b", whole + lacking)


def test_a_thousand_hosts_make_a_small_page_that_says_what_it_leaves_out(broken, browse, tmp_path):
    """With noise for series, which is the hardest to draw in few bytes."""
    plan = plan_from({"fabric": {"hosts": 1024}, "fault": [DEAD_SPINE]}, "large")
    links = [f"leaf{row // 64}->spine{row % 64}" for row in range(2 * len(plan.network.links))]
    random, noise = numpy.random.default_rng(1), {}
    for name, small in broken[1].series.items():
        rows = {16: len(links), 4: 1024 if name != "switch_drops" else len(plan.switches), 3: 1024}
        subjects = tuple(links[: rows[len(small.subjects)]])
        noise[name] = Series(
            subjects, 1, random.integers(100, size=(len(subjects), series.most_intervals(plan)))
        )
    noise["trims"].values[::2] = 0  # Hosts have no queue.
    flows = [replace(broken[1].flows[0], id=flow.id, finish_us=50 + flow.id / 20) for flow in plan.flows]
    results = replace(broken[1], series=noise, flows=flows, timeline=timeline(noise, plan.network.faults))
    page = tmp_path / "large.html"
    page.write_text(run_page(View(plan, results)), encoding="utf-8")
    assert page.stat().st_size < 200_000
    text = browse(page)["text"]
    for words in (
        "4 slowest of 1,024 QPs",
        "of 4,096 link directions",
        "worst 10 of 1,024 flows",
        "up to 32 neigh",
    ):
        assert words in text


def test_names_stay_text(mrcnic, browse, tmp_path):
    name = "<img src=x onerror=alert(1)>\"'&amp;<script>"
    jobs = ["=cmd|' /C calc'!A0", '</svg></td><b onclick="x">']
    tables = (
        f"[[job]]\nname = '''{job}'''\nbytes = 9000\nhosts = [{n}, {n + 2}]\n" for n, job in enumerate(jobs)
    )
    (tmp_path / f"{name}.toml").write_text("[fabric]\nhosts = 4\n" + "".join(tables))
    assert mrcnic("run", f"{name}.toml", "--backend", "model", "--out", name)[0] == 0
    seen = browse(tmp_path / name / "report.html")
    assert seen["title"] == name and all(job in seen["text"] for job in jobs)
    assert name in ElementTree.parse(tmp_path / name / "timeline.svg").getroot().get("aria-label")
    assert {row[2] for row in rows_of(tmp_path / name / "flows.csv")[1:]} == {f"'{jobs[0]}", jobs[1]}

    assert mrcnic("run", "--backend", "model", "--set", "workload.bytes=1", "--out", "[red]\x1b[2J")[0] == 0
    status, output, _ = mrcnic("compare", name, "[red]\x1b[2J")
    assert status == 0 and "[red]\ufffd[2J" in output and "\x1b" not in output
    assert all(words in browse(tmp_path / "out/compare.html")["text"] for words in (name, jobs[1]))


def test_a_file_of_the_users_own_is_not_replaced_but_an_earlier_runs_is(mrcnic):
    command = ("run", "--backend", "model", "--set", "workload.bytes=1", "--out", ".")
    Path("flows.csv").write_text("mine")
    status, _, errors = mrcnic(*command)
    assert status == 2 and "flows.csv is not an earlier run's" in errors
    assert Path("flows.csv").read_text() == "mine"
    Path("flows.csv").unlink()
    assert mrcnic(*command)[0] == mrcnic(*command)[0] == 0


def test_overlapping_faults_share_a_band_and_a_crowd_of_them_is_thinned():
    spans = [("down", 5, 10), ("loss", 8, 20), ("down", 30, None)]
    shaded = bands([{"kind": kind, "from_us": a, "until_us": b} for kind, a, b in spans], 100)
    assert [(b.start, b.stop, b.label) for b in shaded] == [(5, 20, "down, loss"), (30, float("inf"), "down")]
    (one,) = bands([{"kind": "down", "from_us": n, "until_us": n + 0.5} for n in range(1000)], 1000)
    assert (one.start, one.stop) == (0, 999.5)


def test_each_outage_of_a_flapping_link_is_shaded():
    flap = {"kind": "flap", "at": "leaf0-spine0", "from_us": 5, "until_us": 25, "period_us": 10, "down_us": 2}
    assert [(band.start, band.stop) for band in View(*run(SMALL | {"fault": [flap]})).bands] == [
        (5, 7),
        (15, 17),
    ]
