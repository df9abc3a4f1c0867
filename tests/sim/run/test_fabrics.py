"""Runs on fabrics that are irregular, large, or slow to notify."""

import tracemalloc

import pytest
from scapy.utils import rdpcap

from mrcnic.errors import InputError
from mrcnic.run import run_plan
from mrcnic.run.backend import choose_backend
from mrcnic.scenario import ideal_us
from mrcnic.scenario.fabric import non_blocking_leaves
from mrcnic_model.wire import RcOpcode
from tests.bench.launch import require_verilator
from tests.sim.scenario.helpers import ROOT, plan_of, refusal, write
from tests.sim.scenario.test_ns3 import files

EIGHT = "fabric={hosts=8, leaves=2, spines=2}"
THREE_TIERS = "fabric={hosts=16, pods=2, leaves=4, spines=4, cores=4, planes=2}"
RING = {"path": ROOT / "examples/ring-flows.txt", "topo": ROOT / "examples/ring-links.txt"}
FEW_FLOWS = "Nodes 8192; Connections 2; 4100->3 start 0 size 100000; 8000->3 start 0 size 100000"


def run(plan, backend="model", **options):
    if backend == "rtl":
        require_verilator()
    results = run_plan(plan, backend=backend, check=backend == "rtl", **options)
    assert results.ok, results.problems
    return results


def frames(results):
    return {switch.name: switch.frames for switch in results.switches}


def test_a_flow_list_runs_on_a_link_list(tmp_path):
    results = run(plan_of(**files(tmp_path)))
    assert [flow.start_us for flow in results.flows] == [10, 20] and results.slowdown < 1.3


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def test_a_ring_with_a_dead_link_carries_its_flows_the_long_way_round(backend):
    results = run(plan_of('fault=[{kind="down", at="switch8-switch11", from_us=5}]', **RING), backend)
    assert results.faults[0].hits or results.counters["switch"]["dropped_unroutable"]


@pytest.mark.parametrize("transport", ["mrc", "rc"])
def test_a_host_with_two_links_is_reached_when_one_is_down(tmp_path, transport):
    cables = ["0 2", "0 3", "1 4", "1 5", "2 6", "3 6", "4 6", "5 6"]
    links = "; ".join(["7 5 8; 2 3 4 5 6", *(f"{cable} 100Gbps 1us" for cable in cables)])
    down = 'fault=[{kind="down", at="host1-switch5"}]'
    results = run(plan_of(down, f"nic.transport={transport}", **files(tmp_path, "1; 0 1 3 200000 0", links)))
    assert results.totals["dropped"] == 0


def test_the_ideal_time_does_not_count_a_missing_cable():
    keys = (EIGHT, "workload.bytes=200 KB")
    missing = plan_of(*keys, 'fabric.missing=["leaf0-spine1"]')
    assert len(missing.network.links) == 11
    assert ideal_us(missing) == pytest.approx(ideal_us(plan_of(*keys, "fabric.spines=1")))
    assert ideal_us(missing) > 1.7 * ideal_us(plan_of(*keys))
    assert frames(run(missing))["spine1"] == 0


def test_a_group_of_links_also_carries_the_flows_that_can_use_only_part_of_it():
    flows = "flow=[{src=0, dst=8}, {src=4, dst=9}, {src=5, dst=10}, {src=6, dst=11}]"
    keys = ("fabric={hosts=12, leaves=3, spines=2}", flows)
    assert ideal_us(plan_of(*keys, "fabric.missing=leaf0-spine1")) == pytest.approx(ideal_us(plan_of(*keys)))


@pytest.mark.parametrize(
    "routing", ["ecmp", "adaptive", "structured-ev", "srv6", "structured-ev planner", "srv6 planner"]
)
def test_no_routing_sends_a_frame_towards_a_missing_cable(routing):
    routing, *planner = routing.split()
    keys = (f"fabric.routing={routing}", f"fabric.planner={bool(planner)}", "fabric.reroute_us=inf")
    missing = 'fabric.missing=["leaf0-spine0", "plane1/spine1-core1"]'
    results = run(plan_of(THREE_TIERS, *keys, missing, "workload={kind='all-to-all', bytes=2000}"))
    assert results.totals["dropped"] == results.totals["retransmits"] == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (['fabric.missing=["leaf0"]'], "takes a link of host0"),
        (['fabric.missing=["leaf0-spine7"]'], "is not in this fabric"),
        (['fabric.missing=["plane1/leaf0-spine0"]'], "there is no plane 1"),
        (['fabric.missing=["leaf0-spine0", "leaf1-spine1"]'], "leaves no path from leaf0 to host4"),
        (["fabric.missing=3"], "must be a list of cables"),
        (
            ["fabric.leaves=4", 'fabric.missing=["leaf0-spine0", "leaf1-spine1"]', "fabric.routing=srv6"],
            "no switch is left above both leaf0 and leaf1",
        ),
        (["fabric.trim_bytes=64"], "at least 74 here"),
        (["fabric.trim_bytes=256"], "at most 255"),
    ],
)
def test_a_bad_key_is_refused(keys, message):
    assert message in refusal(EIGHT, *keys)


def test_two_flows_among_8192_hosts_build_only_what_they_cross(tmp_path):
    plan = plan_of(path=write(tmp_path / "few.cm", FEW_FLOWS))
    assert plan.network.present_hosts == (3, 4100, 8000)
    assert [switch.name for switch in plan.network.switches[:4]] == ["leaf0", "leaf64", "leaf125", "spine0"]
    assert [switch.ports for switch in plan.network.switches] == [65] * 3 + [3] * 64
    assert plan.nscc == plan_of(path=tmp_path / "few.cm", whole=True).nscc
    assert choose_backend("auto", check=False, waves=False, announce=print, plans=[plan]) == "model"
    results = run(plan)
    assert [(flow.src, flow.dst) for flow in results.flows] == [(4100, 3), (8000, 3)]
    assert results.series["goodput_gbps"].subjects == ("host3", "host4100", "host8000")
    with pytest.raises(InputError, match="--capture 4: it carries no traffic"):
        run(plan, captures=[4], out_dir=tmp_path)


@pytest.mark.parametrize(
    ("backend", "routing"), [("model", "structured-ev"), ("model", "srv6"), ("rtl", "ecmp")]
)
def test_a_fabric_that_is_cut_down_keeps_its_hosts_faults_and_ideal_time(backend, routing, tmp_path):
    keys = (
        f"fabric={{hosts=200, leaves=10, spines=2, routing='{routing}'}}",
        "flow=[{src=199, dst=21, bytes=200000}, {src=198, dst=180, bytes=9000}]",
        "fault=[{at='leaf9-spine1', rate=0.2}, {at='host5'}]",
    )
    plan = plan_of(*keys)
    assert ideal_us(plan) == ideal_us(plan_of(*keys, whole=True))
    results = run(plan, backend, captures=[21], out_dir=tmp_path)
    assert list(frames(results)) == ["leaf1", "leaf9", "spine0", "spine1"]
    assert [fault.hits > 0 for fault in results.faults] == [True, False]
    assert (
        results.series["goodput_gbps"]["host21"].any()
        and results.series["fault_drops"]["leaf9->spine1"].any()
    )
    assert next(tmp_path.glob("host21*.pcap")).stat().st_size > 200_000


def test_every_count_of_hosts_gets_switches_that_can_be_built():
    for hosts in range(7950, 8193, 30):
        leaves = non_blocking_leaves(hosts, equal_only=False)
        assert max(leaves, 2 * -(-hosts // leaves)) <= 128


def test_a_flap_takes_no_memory_ahead_of_its_time():
    def peak_bytes(*faults):
        tracemalloc.start()
        results = run(plan_of("fabric.hosts=32", "flow=[{src=0, dst=5, bytes=100}]", *faults))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert bool(faults) == (results.completion_us > 50)
        return peak

    assert peak_bytes('fault=[{kind="flap"}]') < peak_bytes() + 3_000_000


@pytest.mark.parametrize("trim_bytes", [74, 255])
def test_the_trim_size_is_that_of_the_trimmed_frames(trim_bytes, tmp_path):
    incast = ("fabric={hosts=4, leaves=1}", "workload={kind='incast', dst=0, bytes=100000}")
    results = run(plan_of(*incast, f"fabric.trim_bytes={trim_bytes}"), captures=[0], out_dir=tmp_path)
    lengths = [len(frame) for frame in rdpcap(str(next(tmp_path.glob("*.pcap"))))]
    assert lengths.count(trim_bytes) == results.totals["trimmed"] > 0 == results.totals["timeouts"]


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_a_cnp_arrives_later_by_its_delay_and_other_frames_do_not(backend, tmp_path):
    def first_arrivals_us(*keys):
        incast = ("fabric={hosts=4, leaves=1, pfc=true}", "workload={kind='incast', dst=0, bytes=300000}")
        marking = "class=[{ecn_min_bytes=0, ecn_max_bytes=1}]"
        run(plan_of(*incast, marking, "nic.transport=rc", *keys), backend, captures=[1], out_dir=tmp_path)
        firsts = {}
        for frame in rdpcap(str(next(tmp_path.glob("*.pcap")))):
            firsts.setdefault(bytes(frame)[62], float(frame.time) * 1e6)
        return firsts[RcOpcode.CNP], firsts[RcOpcode.ACK]

    (cnp_us, ack_us), late = first_arrivals_us(), first_arrivals_us("dcqcn.cnp_delay_ns=7000")
    assert late == pytest.approx((cnp_us + 7, ack_us), abs=0.05)


def test_a_slow_host_obeys_a_pause_for_as_long_as_its_own_link_takes(tmp_path):
    """The receiver is so slow that one pause must last until the switch repeats it."""
    links = "4 1 3; 3; 0 3 400Gbps 500ns; 1 3 25Gbps 500ns; 2 3 0.1Gbps 500ns"
    keys = ("nic.transport=rc", "nic.cc=none", "fabric.pfc=true", "class=[{xoff_bytes=20000}]", "end_us=400")
    results = run(plan_of(*keys, **files(tmp_path, "1; 1 2 3 400000 0", links)))
    assert results.counters["switch"]["pause_frames_out"] and results.totals["dropped"] == 0
