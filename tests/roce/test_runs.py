"""Whole runs of RC. Those on the RTL are held against the model."""

import re
from dataclasses import replace

import pytest
from scapy.contrib.roce import AETH, BTH, CNPPadding
from scapy.layers.inet import IP, UDP
from scapy.utils import rdpcap

from mrcnic.backends.rtl.designs import exported
from mrcnic.errors import InputError
from mrcnic.run import run_plan
from mrcnic.scenario import ideal_us, load_plan
from mrcnic_firmware import Pfc, QpOptions
from mrcnic_hw.abi.config import PROFILES
from tests.acceptance.test_multipath import rate_gbps
from tests.bench.launch import require_verilator
from tests.conformance.rig import Rig

from .rig import ROCE

CABLE = ("fabric={hosts=2, leaves=0}", "fault=[]", "workload={}", "nic.transport=rc")
ONE_SWITCH = ("fabric={hosts=4, leaves=1, pfc=true}", "fault=[]", "nic.transport=rc")
FABRIC = ("fabric={hosts=16, leaves=4, spines=4}", "fault=[]", "workload={}", "nic.transport=rc")


def run(*overrides, backend="rtl", **options):
    if backend == "rtl":
        require_verilator()
    results = run_plan(
        load_plan(None, overrides=overrides), backend=backend, check=backend == "rtl", **options
    )
    assert results.ok, results.problems
    assert all(fault.hits for fault in results.faults)
    return results


@pytest.mark.parametrize(("ip", "header_bytes"), [(4, 58), (6, 78)])
def test_a_long_flow_fills_its_link(ip, header_bytes, record_property):
    results = run(*CABLE, 'flow=[{bytes="7 MB"}]', f"nic.ip={ip}")
    share = rate_gbps(results, 0, results.completion_us) / (100 * 4096 / (4096 + header_bytes + 24))
    record_property("share of the wire limit", round(float(share), 4))
    assert 0.98 <= share < 1.001


@pytest.mark.parametrize(
    "fault",
    [
        'kind="loss", rate=0.02',
        'kind="corrupt", rate=0.02',
        'kind="duplicate", rate=0.1',
        'kind="reorder", max_delay_ns=400',
    ],
)
def test_data_is_exact_in_both_directions_under_faults(fault):
    flow = 'bytes="300 KB", message_bytes=9001, immediate=true'
    results = run(
        *CABLE,
        f"flow=[{{{flow}}}, {{src=1, dst=0, {flow}}}]",
        f"fault=[{{{fault}}}]",
        *("nic.ip=4", "nic.pmtu=2048", "nic.initial_psn=0xFFFFF0", "nic.first_msn=0xFFF8"),
    )
    counters = results.counters["nic"]
    assert counters["rx_duplicates"] if "duplicate" in fault else results.totals["retransmits"]


def test_data_is_exact_when_receives_run_out(monkeypatch):
    monkeypatch.setattr("mrcnic.run.hosts.RECEIVES_PER_WQE", 1 / 32)
    fault = 'fault=[{kind="loss", rate=0.01}]'
    results = run(*CABLE, 'flow=[{bytes="20 KB", message_bytes=100, immediate=true}]', fault)
    assert results.counters["nic"]["rnr_naks"] > 5


@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def test_a_nic_with_rc_alone_carries_data_both_ways_under_loss(backend):
    flow = 'bytes="100 KB", message_bytes=3001, immediate=true'
    results = run(
        *(
            "fabric={hosts=2, leaves=0, planes=2, link_gbps=1}",
            "workload={}",
            'fault=[{at="host0", rate=0.03}]',
        ),
        *("nic.profile=ecp5", "nic.config.mrc=0", "nic.config.roce=1", "nic.transport=rc"),
        f"flow=[{{{flow}}}, {{src=1, dst=0, {flow}}}]",
        backend=backend,
    )
    assert results.totals["retransmits"] > 0


def test_both_transports_share_a_link_evenly():
    results = run(*CABLE, 'flow=[{bytes="1 MB"}, {bytes="1 MB", transport="mrc"}]')
    assert results.totals["retransmits"] == 0 and results.slowdown < 1.1
    assert min(flow.finish_us for flow in results.flows) > 0.7 * results.completion_us


@pytest.mark.parametrize("ip", [4, 6])
def test_scapy_accepts_every_frame_of_a_congested_run(ip, tmp_path):
    incast = 'workload={kind="incast", bytes="150 KB", message_bytes=10001, immediate=true}'
    marking = ("class=[{ecn_min_bytes=0, ecn_max_bytes=8000}]", "dcqcn.min_gbps=20")
    loss = 'fault=[{kind="loss", at="host1", rate=0.05}]'
    run(*ONE_SWITCH, incast, f"nic.ip={ip}", loss, *marking, captures=[0], out_dir=tmp_path)
    opcodes, syndromes = set(), set()
    for frame in rdpcap(str(tmp_path / "host0-port0.pcap")):
        raw, bth = bytes(frame), frame[BTH]
        assert frame[UDP].dport == 4791 and (CNPPadding in frame) == (bth.opcode == 0x81)
        assert bth.migreq == (bth.opcode != 0x81), "a QP without an alternate path counts as migrated"
        opcodes.add(bth.opcode)
        syndromes |= {frame[AETH].syndrome} if AETH in frame else set()
        del bth.icrc, frame[UDP].len
        if IP in frame:
            del frame[IP].chksum, frame[IP].len
        assert bytes(frame) == raw
    assert opcodes == {0x06, 0x07, 0x09, 0x11, 0x81} and syndromes == {0x1F, 0x60}


def test_pfc_alone_carries_an_incast_without_a_drop():
    results = run(*ONE_SWITCH, 'workload={kind="incast", bytes="1600 KB"}', "nic.cc=none")
    nic = results.counters["nic"]
    assert nic["pauses_received"] > 10 and nic["tx_deferred"] and results.slowdown < 1.05
    assert [results.totals[name] for name in ("dropped", "retransmits", "timeouts")] == [0, 0, 0]


def test_a_class_that_drops_is_not_stopped_by_the_pauses_of_another():
    classes = 'class=[{name="lossless", xoff_bytes=10000}, {name="lossy", dscp=25, mode="drop"}]'
    slow = 'fault=[{kind="slow", at="host1", gbps=1}]'
    flows = 'flow=[{src=0, dst=1, bytes="150 KB"}, {src=0, dst=2, bytes="1 MB", class="lossy"}]'
    results = run(*ONE_SWITCH, "workload={}", classes, slow, flows, backend="model")
    assert results.counters["nic"]["pauses_received"] and results.flows[1].finish_us < 110


def test_a_split_flow_uses_all_its_qps_at_once():
    flow = "flow=[{src=0, dst=5, bytes=1000001, immediate=true}, {src=1, dst=9, bytes=300}]"
    settings = (*FABRIC, flow, "nic.qps_per_pair=16")
    whole, split = (run(*settings, f"nic.split_flows={each}", backend="model") for each in ("false", "true"))
    spines = [
        [s.frames for s in results.switches if s.name.startswith("spine")] for results in (whole, split)
    ]
    assert sum(frames > 20 for frames in spines[0]) <= 2 and min(spines[1]) > 20
    assert split.slowdown < 1.1 and len(split.flows) == 2


def test_a_split_flow_fails_as_one():
    settings = (*CABLE, 'flow=[{bytes="100 KB"}]', "nic.qps_per_pair=4", "nic.split_flows=true")
    plan = load_plan(None, overrides=[*settings, 'fault=[{kind="blackhole"}]', "rc.retry_exponential=0"])
    assert [flow.status for flow in run_plan(plan, backend="model").flows] == ["retry_exceeded"]


@pytest.mark.parametrize(
    "more",
    [("fabric.planes=2", "nic.qps_per_pair=2"), ("fabric.routing=srv6",), ("fabric.routing=structured-ev",)],
)
def test_a_collective_runs_over_any_fabric(more):
    run(
        *FABRIC, 'workload={kind="ring-all-reduce", bytes="64 KiB", hosts=[0, 5, 10]}', *more, backend="model"
    )


def test_the_ideal_time_counts_the_frames_of_rc():
    def ideal_ns(packets):
        return 1000 * ideal_us(load_plan(None, overrides=[*CABLE, f"flow=[{{bytes={4096 * packets}}}]"]))

    assert ideal_ns(1002) - ideal_ns(2) == pytest.approx(1000 * (4096 + 78 + 24) * 8 / 100)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (("nic.cc=dcqcn",), "nic.cc: dcqcn is for RC"),
        (("nic.transport=rc", "nic.config.roce=0"), "nic.config.roce: must be 1"),
        (("nic.config.mrc=0", "nic.config.roce=1"), "nic.config.mrc: must be 1 for flows of MRC"),
        (("nic.config.mrc=0",), "nic.config.mrc: must be 1 unless roce is"),
        (("nic.transport=rc", "dcqcn.g=0.3"), "dcqcn.g: must be a power of two"),
        (("nic.transport=rc", "dcqcn.min_gbps=200"), "dcqcn.min_gbps: must not exceed"),
    ],
)
def test_bad_keys_are_refused(settings, complaint):
    with pytest.raises(InputError, match=complaint):
        load_plan(None, overrides=settings)


def test_without_the_option_the_driver_refuses_its_settings():
    with pytest.raises(ValueError, match="roce=1"):
        Rig("model", pfc=Pfc())
    rig = Rig("model")
    for options in ({"transport": "rc"}, {"dscp": 10}, {"priority": 3}):
        with pytest.raises(ValueError, match="roce=1"):
            rig.nic.create_qp(rig.cq, QpOptions(**options))


def test_without_the_option_none_of_its_logic_is_built():
    def words(config):
        return set(re.findall(r"[a-z]+", exported(config).verilog))

    own = {"rc", "roce", "dcqcn", "pfc", "quanta"}
    assert own <= words(ROCE)
    for config in PROFILES.values():
        assert not config.roce
    assert not own & (words(PROFILES["ecp5"]) | words(replace(ROCE, roce=0)))


@pytest.mark.parametrize("gbps", [1, 800])
def test_the_default_gains_follow_the_link(gbps):
    gains = load_plan(None, overrides=[*CABLE, f"fabric.link_gbps={gbps}"]).roce.dcqcn
    assert (gains.line_gbps, gains.additive_gbps) == (gbps, gbps / 50)
