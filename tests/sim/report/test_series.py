"""The series of both back ends, held against the devices' own counters and against physics."""

from dataclasses import replace
from functools import cache

import numpy
import pytest

from mrcnic.backends.model import recorder
from mrcnic.run import run_plan, series
from mrcnic.scenario.load import plan_from
from tests.bench.launch import require_verilator

FABRIC = {"hosts": 4, "leaves": 2, "spines": 2}
INCAST = {"kind": "incast", "bytes": "400 KB"}
DEAD_SPINE = {"kind": "blackhole", "at": "spine0", "from_us": 10, "until_us": 30}
CASES = {
    "trimming": {"fabric": FABRIC, "workload": INCAST, "fault": [DEAD_SPINE]},
    "outage": {
        "fabric": FABRIC,
        "nic": {"evs": 8},
        "flow": [{"dst": 2, "bytes": "2.5 MB"}],
        "fault": [DEAD_SPINE | {"until_us": 160}],
    },
    "srv6": {"fabric": FABRIC | {"routing": "srv6", "srh": "copy", "link_delay_ns": 0}, "workload": INCAST},
    "dropping": {
        "fabric": FABRIC | {"trim": False, "queue_bytes": 60_000},
        "workload": INCAST,
        "nic": {"ip": 4, "cc": "none"},
    },
    "alone": {"fabric": FABRIC, "flow": [{"dst": 2, "bytes": "500 KB", "start_us": 10}]},
    "damaged": {
        "fabric": {"hosts": 2, "leaves": 0},
        "nic": {"pmtu": 256, "sack_bytes": 256},
        "nscc": {"max_cwnd_bytes": 5000},  # Too small to queue in the NIC.
        "flow": [{"bytes": "500 KB"}],
        "fault": [{"kind": "corrupt", "rate": 0.1}],
    },
}
both = pytest.mark.parametrize("backend", ["model", "rtl"])


@cache
def run(backend, case):
    if backend == "rtl":
        require_verilator()
    plan = plan_from(CASES[case], case)
    # Smaller queues fit the switches of the usual size, which saves a build.
    usual = plan_from({"fabric": FABRIC}, "usual").switches
    plan = replace(
        plan, switches=tuple(replace(s, config=u.config) for s, u in zip(plan.switches, usual, strict=False))
    )
    results = run_plan(plan, backend=backend)
    assert results.ok and not results.warnings, results.problems
    return plan, results


def total(results, name):
    return results.series[name].values.sum()


@both
@pytest.mark.parametrize(
    ("case", "happened"),
    [("trimming", ("trims", "marks", "fault_drops")), ("srv6", ("trims",)), ("dropping", ("switch_drops",))],
)
def test_the_series_add_up_to_the_counters(backend, case, happened):
    _, results = run(backend, case)
    assert all(total(results, name) for name in (*happened, "retransmits"))
    assert total(results, "trims") == results.totals["trimmed"]
    assert total(results, "marks") == results.totals["ecn_marked"]
    assert total(results, "retransmits") == results.totals["retransmits"]
    assert total(results, "fault_drops") == results.frames_lost
    assert total(results, "switch_drops") == results.totals["dropped"] - results.frames_lost
    goodput = results.series["goodput_gbps"]
    assert goodput["host0"].sum() * goodput.interval_us * 1000 / 8 == pytest.approx(1.2e6)
    assert not goodput.values[1:].any()


@both
def test_an_incast_fills_the_last_queue_to_its_limit_and_shrinks_the_windows(backend):
    plan, results = run(backend, "trimming")
    queues, limit = results.series["queue_bytes"], plan.switches[0].ports[0].data_queue_bytes
    assert 0.9 * limit < queues["leaf0->host0"].max() == queues.values.max() <= limit
    assert not queues.values[:, -1].any()
    assert results.series["trims"]["leaf0->host0"].sum() > 0.9 * total(results, "trims")
    windows = results.series["cwnd_bytes"].values
    assert windows[:, 0] == pytest.approx(plan.nscc.initial_cwnd_bytes, abs=256)
    assert numpy.nanmin(windows, axis=1).mean() < plan.nscc.initial_cwnd_bytes / 2
    longest_us = (plan.nscc.base_rtt_ns + 8 * limit / 100) / 1000
    assert numpy.nanmax(results.series["rtt_us"].values) == pytest.approx(longest_us, rel=0.15)


@both
def test_a_dead_spine_shows_where_and_when_it_drops_and_costs_evs(backend):
    _, results = run(backend, "outage")
    drops, bad = results.series["fault_drops"], results.series["evs_bad"]
    rows, columns = drops.values.nonzero()
    assert all("spine0" in drops.subjects[row] for row in rows)
    assert drops.time_us[columns].min() > 10 and drops.time_us[columns].max() < 160
    assert not bad.values[:, bad.time_us < 10].any() and bad.values.max() >= 1
    counters = results.counters["nic"]
    assert bad.values[:, -1].sum() == pytest.approx(counters["evs_retired"] - counters["evs_revived"], abs=1)
    assert results.series["evs_skipped"].values.max() >= 1


@both
def test_a_lone_flow_fills_its_link_at_the_base_round_trip(backend):
    plan, results = run(backend, "alone")
    link, window = results.series["link_gbps"], results.series["cwnd_bytes"]["host0->host2"]
    assert link["host0->leaf0"][(link.time_us > 15) & (link.time_us < 45)].mean() == pytest.approx(
        100, rel=0.02
    )
    assert numpy.isnan(window[link.time_us < 10]).all() and numpy.isfinite(window[link.time_us > 10]).all()
    rtt_us = numpy.nanmedian(results.series["rtt_us"].values)
    assert rtt_us == pytest.approx(plan.nscc.base_rtt_ns / 1000, rel=0.08)


@both
def test_a_damaged_sack_gives_no_round_trip(backend):
    _, results = run(backend, "damaged")
    assert results.series["fault_drops"]["host1->host0"].sum() > 150
    assert (
        2 < numpy.nanmin(results.series["rtt_us"].values) <= numpy.nanmax(results.series["rtt_us"].values) < 3
    )


@both
def test_recording_changes_nothing(backend, monkeypatch):
    plan, recorded = run(backend, "trimming")
    monkeypatch.setattr(series, "most_intervals", lambda plan: 0)
    monkeypatch.setattr(series, "gather", lambda plan, traffic, tracks, *_: dict.fromkeys(tracks))
    blind = run_plan(plan, backend=backend)
    assert not blind.series and blind.cycles == recorded.cycles
    unlike = {"timeline": None, "speed": None}
    assert blind.as_json() | unlike == recorded.as_json() | unlike


@both
def test_a_run_that_outgrows_its_intervals_joins_them(backend, monkeypatch):
    plan, fine = run(backend, "trimming")
    monkeypatch.setattr(series, "most_intervals", lambda plan: 8)
    gather, lengths = series.gather, []

    def measure(plan, traffic, tracks, *rest):
        tracks = list(tracks)
        lengths.extend(len(track.cells) for track in tracks)
        return gather(plan, traffic, tracks, *rest)

    monkeypatch.setattr(series, "gather", measure)
    coarse = run_plan(plan, backend=backend)
    assert 4 < max(lengths) <= 8
    for name in ("queue_bytes", "link_gbps"):
        few, many = coarse.series[name], fine.series[name]
        joined = round(few.interval_us / many.interval_us)
        assert joined >= 8
        means = many.values[:, : 4 * joined].reshape(-1, 4, joined).mean(axis=2)
        assert few.values[:, :4] == pytest.approx(means, abs=1)


def test_frames_that_never_come_out_are_not_kept_for_ever(monkeypatch):
    plan, whole = run("model", "dropping")
    assert total(whole, "switch_drops") > 150
    monkeypatch.setattr(recorder, "MOST_INSIDE", 150)
    finish, kept = recorder.SwitchRecorder.finish, []
    monkeypatch.setattr(
        recorder.SwitchRecorder, "finish", lambda r, n: kept.append(len(r._inside)) or finish(r, n)
    )
    drops = run_plan(plan, backend="model").series["switch_drops"]
    assert 0 < max(kept) <= 150 and (drops.values == whole.series["switch_drops"].values).all()


def test_a_run_without_windows_has_no_series_of_qps(monkeypatch):
    plan, usual = run("model", "alone")
    monkeypatch.setattr(recorder.HostRecorder, "_on_window", lambda *_: None)
    found = run_plan(plan, backend="model").series
    assert set(usual.series) - set(found) == {"cwnd_bytes", "rtt_us", "evs_bad", "evs_skipped"}


def test_planes_and_parallel_qps_have_names_of_their_own():
    tables = {"fabric": {"hosts": 2, "leaves": 1, "planes": 2}, "nic": {"qps_per_pair": 2}}
    found = run_plan(plan_from(tables | {"flow": [{"bytes": 9000}] * 2}, "x"), backend="model").series
    assert found["cwnd_bytes"].subjects == ("host0->host1", "host0->host1#2")
    assert found["switch_drops"].subjects == ("leaf0/p0", "leaf0/p1")
    assert found["link_gbps"]["host0->leaf0/p1"].any() and found["link_gbps"]["leaf0->host1/p1"].any()
    with pytest.raises(KeyError, match="such as 'host0'"):
        found["goodput_gbps"]["host9"]
