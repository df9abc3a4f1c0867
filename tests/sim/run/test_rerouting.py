"""Under ECMP, flows keep clear of links that are down."""

import pytest

from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from
from tests.bench.launch import require_verilator

SMALL = {"hosts": 4, "leaves": 2, "spines": 2}


def run(backend, faults, *, fabric=SMALL, flows=((0, 2, "600 KB"),), **more):
    if on_rtl := backend == "rtl":
        require_verilator()
    document = {
        "fabric": fabric | more,
        "flow": [{"src": src, "dst": dst, "bytes": size} for src, dst, size in flows],
        "fault": [{"kind": "down"} | fault for fault in faults],
    }
    results = run_plan(plan_from(document, "rerouting"), backend=backend, check=on_rtl)
    assert not results.problems
    return results


def frames_in(results, name):
    return next(switch.frames for switch in results.switches if switch.name == name)


def lost(results):
    return results.frames_lost + results.counters["switch"]["dropped_unroutable"]


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_carrier_alone_keeps_flows_off_a_spine_that_is_down(backend):
    results = run(backend, [{"at": "spine0"}], reroute_us=float("inf"))
    assert frames_in(results, "spine0") == lost(results) == 0
    assert not results.warnings


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_a_distant_leaf_follows_after_the_delay_and_returns(backend):
    fault = {"at": "leaf1-spine0", "from_us": 10}
    soon, late = (run(backend, [fault], reroute_us=delay_us) for delay_us in (2, 15))
    assert 0 < lost(soon) < lost(late) / 2
    back = run(backend, [fault | {"until_us": 20}], reroute_us=2)
    assert frames_in(back, "spine0") > frames_in(soon, "spine0") + 20


def test_a_longer_path_is_taken_when_every_shortest_is_cut():
    faults = [{"at": "leaf0-spine0"}, {"at": "leaf1-spine1"}]
    results = run("model", faults, fabric={"hosts": 6, "leaves": 3, "spines": 2})
    assert lost(results) == 0 and frames_in(results, "leaf2") > 100


def test_a_structured_ev_keeps_its_port_when_that_is_down():
    results = run("model", [{"at": "leaf0-spine0"}], routing="structured-ev")
    assert results.faults[0].hits > 0
