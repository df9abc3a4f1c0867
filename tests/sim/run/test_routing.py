"""Whole runs under each routing, and what a run records of faults."""

import pytest
from scapy.utils import RawPcapReader

from mrcnic.run import history
from mrcnic.scenario import ideal_us
from mrcnic_firmware.planner import Demand, Planner
from tests.sim.scenario.helpers import plan_of, refusal

FLOW = "[[flow]]\nsrc = 0\ndst = 3\nbytes = 200_000\n"
ENCAPSULATIONS = [
    (("nic.ip=4", "fabric.routing=structured-ev"), 62),
    (("fabric.routing=structured-ev",), 82),
    (("fabric.routing=srv6",), 122),
    (("fabric.routing=srv6", "fabric.srh=copy"), 146),
    (("fabric.routing=srv6", "fabric.srh=split"), 146),
]


@pytest.mark.parametrize(("settings", "trimmed_bytes"), ENCAPSULATIONS)
def test_an_incast_over_three_tiers_is_trimmed_and_answered(run, tmp_path, settings, trimmed_bytes):
    fabric = ("fabric.hosts=8", "fabric.leaves=4", "fabric.spines=6", "fabric.pods=2")
    results = run('[workload]\nkind = "incast"\nbytes = 150_000\n', *fabric, *settings, captures=[0])
    assert results.ok, results.problems
    assert results.counters["nic"]["rx_trimmed"] == results.totals["trimmed"] > 0
    assert results.totals["dropped"] == results.totals["timeouts"] == 0
    assert all(switch.frames for switch in results.switches)
    with RawPcapReader(str(tmp_path / "host0-port0.pcap")) as capture:
        lengths = {len(frame) for frame, _ in capture}
    assert trimmed_bytes in lengths and max(lengths) == trimmed_bytes + 16 + 4096 + 4


def test_the_ideal_time_counts_the_encapsulation():
    flow = ("flow.0.bytes=400 MiB", "flow.0.dst=15")
    plain, *encapsulated = (ideal_us(plan_of(*flow, *settings)) for settings, _ in ENCAPSULATIONS[1:])
    assert [time / plain for time in encapsulated] == pytest.approx([4262 / 4222, *[4286 / 4222] * 2], 1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("fabric.routing=srv6", "nic.ip=4"), "nic.ip: must be 6 under SRv6"),
        (("fabric.srh=copy",), "fabric.srh: must be none unless the routing is srv6"),
        (("nic.min_active_evs=65",), "nic.min_active_evs: must be at most nic.evs, which is 64"),
        (("nic.denied_ports=[1]",), "nic.denied_ports: there is no port 1"),
        (("nic.denied_ports=[0]",), "nic.denied_ports: denies every port"),
        (("nic.denied_ports=[-1]",), "nic.denied_ports"),
        (("nic.denied_ports=0",), "nic.denied_ports: must be a list"),
        (("nic.config.cqs=2",), "nic.config.cqs: must be at least 3"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    assert message in refusal(*settings)


def test_a_denied_plane_carries_nothing(run):
    results = run(FLOW, "fabric.planes=3", "nic.denied_ports=[1]")
    assert results.ok and {switch.plane for switch in results.switches if switch.frames} == {0, 2}


@pytest.mark.parametrize("key", ["dynamic_mpr", "service_time", "flow_control"])
def test_an_optional_feature_is_off_until_it_is_asked_for(run, key):
    assert [getattr(plan_of(*given).qp.options, key) for given in ([], [f"nic.{key}=true"])] == [False, True]
    assert run(FLOW, f"nic.{key}=true").ok


@pytest.mark.parametrize("kind", ["blackhole", "down"])
@pytest.mark.parametrize("at", ["host0", "host3", "leaf1"])
def test_a_flow_that_is_cut_off_uses_up_its_retries_while_another_finishes(run, kind, at):
    bystander = "[[flow]]\nsrc = 1\ndst = 0\n" if at != "host0" else "[[flow]]\nsrc = 1\ndst = 2\n"
    results = run(
        f'{FLOW}immediate = true\n{bystander}bytes = 9999\n[[fault]]\nkind = "{kind}"\nat = "{at}"\n'
    )
    assert [flow.status for flow in results.flows] == ["retry_exceeded", "ok"]
    assert len(results.problems) == 1 and results.totals["timeouts"] == 15


def test_the_history_is_bounded_but_every_event_is_counted(run, monkeypatch):
    monkeypatch.setattr(history, "MAX_EVENTS", 3)
    dead = f'{FLOW}[[fault]]\nkind = "blackhole"\nat = "spine0"\n'
    results = run(dead, "fabric.routing=srv6", "flow.0.bytes=2 MB")
    assert results.event_counts == {"ev_bad": results.counters["nic"]["evs_retired"]}
    assert len(results.events) == 3 < results.event_counts["ev_bad"]
    for event in results.as_json()["events"]:
        assert (event["host"], event["peer"], set(event["details"])) == (0, 3, {"port", "k"})


def test_the_planner_is_told_each_qps_share_of_a_split_flow(run, monkeypatch):
    told, plan = [], Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda *given: told.extend(given[1]) or plan(*given))
    keys = ("fabric.routing=srv6", "fabric.planner=true", "nic.qps_per_pair=2", "nic.split_flows=true")
    assert run("[[flow]]\nsrc = 3\ndst = 0\nbytes = 8192\n", *keys).ok
    assert told == [Demand(0, 3, 0, 4096)] * 2
