"""Scenarios of Ultra Ethernet."""

from pathlib import Path

import numpy
import pytest

from mrcnic.capture.pcap import read_capture
from mrcnic.errors import InputError
from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.load import plan_from
from mrcnic.scenario.schema import BadKeyError
from mrcnic_model.wire import uet
from tests.bench.launch import require_verilator

EXAMPLE = Path(__file__).parents[2] / "examples/three-transports.toml"


def plan(nic=None, **tables):
    return plan_from(
        {"fabric": {"hosts": 4, "leaves": 1}, "nic": {"transport": "uet"} | (nic or {})} | tables, "t"
    )


def run(made, **options):
    results = run_plan(made, backend="model", **options)
    assert results.ok, results.problems
    return results


@pytest.mark.parametrize(("ip", "native"), [(4, True), (6, False)])
def test_the_ideal_time_counts_the_bytes_that_are_really_sent(tmp_path, ip, native):
    flow = {"bytes": 10_001, "message_bytes": 5000, "immediate": True}
    made = plan({"ip": ip}, uet={"native": native}, flow=[flow])
    results = run(made, captures=[0], out_dir=tmp_path)
    sent = [
        (uet.decode(frame).headers.pds_type, len(frame) + 24)
        for _, frame in read_capture(*tmp_path.glob("*.pcap"))
    ]
    frames = Frames(ip, 4096, native=native)
    assert sum(size for kind, size in sent if kind == 2) == frames.flow_wire_bytes(made.flows[0])
    assert {size for kind, size in sent if kind == 8} == {frames.ack_wire_bytes("uet")}
    assert results.resolved["uet"]["native"] is results.settings["uet.native"] is native
    assert results.counters["nic"]["contexts_closed"] == results.counters["nic"]["contexts_released"] == 1
    series = results.series["goodput_gbps"]
    assert series.time_us[-1] < 3 * results.completion_us


@pytest.mark.parametrize("native", [False, True])
def test_lost_and_reordered_header_data_arrives_once_and_the_series_count_the_resends(native):
    faults = [{"kind": "loss", "rate": 0.03}, {"kind": "reorder", "max_delay_ns": 3000}]
    workload = {"kind": "incast", "bytes": 100_000, "message_bytes": 6000, "immediate": True}
    results = run(plan(uet={"native": native}, workload=workload, fault=faults))
    assert results.series["retransmits"].values.sum() == results.totals["retransmits"] > 0


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def test_the_round_trip_is_recorded_as_for_mrc(backend):
    if backend == "rtl":
        require_verilator()
    tables = {"fabric": {"hosts": 2, "leaves": 0}, "flow": [{"bytes": 200_000}]}
    runs = (run_plan(plan({"transport": name}, **tables), backend=backend) for name in ("uet", "mrc"))
    uet_us, mrc_us = (numpy.nanmedian(results.series["rtt_us"].values) for results in runs)
    assert uet_us == pytest.approx(mrc_us, rel=0.15)


def test_a_receiver_gets_a_context_for_each_sender_and_for_each_that_lingers():
    fabric = {"hosts": 65, "leaves": 5, "spines": 1}
    once = [{"src": src, "dst": 0} for src in range(1, 65)]
    assert [plan(fabric=fabric, flow=flows).nic.contexts for flows in (once, once + once[:1])] == [64, 128]


def test_senders_that_find_no_context_wait_for_one():
    flows = [{"src": src, "dst": 0, "bytes": 20_000} for src in range(1, 7)]
    results = run(plan({"config": {"qps": 4}}, fabric={"hosts": 7, "leaves": 1}, flow=flows))
    assert results.counters["nic"]["rx_no_context"] > 0


def test_srv6_is_refused_for_uet_alone():
    with pytest.raises(InputError, match="routing: srv6 does not apply to UET"):
        load_plan(EXAMPLE, overrides=["fabric.routing=srv6"])
    with pytest.raises(BadKeyError, match="uet: must be 1 for flows of UET"):
        plan({"config": {"uet": 0}})


def test_a_nic_may_speak_nothing_else():
    results = run(
        plan({"config": {"mrc": 0, "uet": 1}}, workload={"kind": "ring-all-reduce", "bytes": 64_000})
    )
    assert results.jobs[0].results_checked == 4


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def test_three_transports_share_the_nics_and_the_fabric(backend):
    if backend == "rtl":
        require_verilator()
    made = load_plan(EXAMPLE, overrides=["job.0.bytes=100kB", "job.1.bytes=100kB", "job.2.bytes=50kB"])
    results = run_plan(made, backend=backend, check=backend == "rtl")
    assert made.nic.transports == ("mrc", "rc", "uet")
    assert results.ok and [job.ok for job in results.jobs] == [True] * 3, results.problems


def test_the_window_covers_the_wait_of_an_ack_for_the_memory():
    tables = {"fabric": {"hosts": 2, "leaves": 0}, "workload": {"kind": "permutation", "bytes": 2_000_000}}
    uet_us, mrc_us = (run(plan({"transport": name}, **tables)).completion_us for name in ("uet", "mrc"))
    assert uet_us < 1.02 * mrc_us


def test_acks_come_more_often_only_where_a_burst_would_wait_long():
    cable = {"hosts": 2, "leaves": 0, "link_delay_ns": 10}
    slow, fast = (plan(fabric=cable | {"link_gbps": gbps}).uet.sack_bytes for gbps in (10, 400))
    assert slow < 4096 and fast == plan().qp.options.sack_bytes
