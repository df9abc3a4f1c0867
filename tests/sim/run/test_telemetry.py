"""`nic.cc = "telemetry"` in whole runs: on the model, and for sign-off on the RTL under `--check`."""

import json
from dataclasses import replace
from functools import partial, partialmethod
from ipaddress import IPv4Address
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.capture.decode import decode
from mrcnic.capture.pcap import read_records
from mrcnic.errors import InputError
from mrcnic.manual.bottleneck import bottleneck
from mrcnic.report.switch_options import option_figures
from mrcnic.run import devices, run_plan
from mrcnic.scenario import load_plan
from mrcnic_firmware.options import QpAttributes, peer_context
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.csig import ECHOED, FULL_LOAD
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_model import wire
from mrcnic_model.switch import SwitchModel
from mrcnic_model.wire.csig import Csig, with_tag, without_tag
from tests.model.packets import write_packet

EXAMPLES = Path(__file__).parents[3] / "examples"
BACKENDS = pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
SMALL = ["workload.hosts=[0,5,10]", "workload.bytes=400KB"]


def run(backend, *overrides, example="telemetry", **options):
    plan = load_plan(EXAMPLES / f"{example}.toml", overrides=overrides)
    results = run_plan(plan, backend=backend, check=backend == "rtl", **options)
    assert results.ok, results.problems
    return plan, results


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.binary(min_size=2, max_size=2), st.sampled_from([None, 0x2005]))
def test_a_tag_is_read_back_and_is_outside_the_icrc(raw, vlan):
    packet, tag, at = write_packet(payload=bytes(8)), Csig.unpack(raw), 16 if vlan else 12
    packet.envelope.vlan = vlan
    plain = wire.encode(packet)
    sent = with_tag(plain, tag, at=at)
    assert sent[at : at + 4] == b"\x99\x00" + raw and without_tag(sent, at=at) == (plain, tag)
    assert without_tag(sent[: at + 4], at=at)[1] is None
    read = wire.decode(sent)
    assert (read.envelope.csig, read.icrc_ok, wire.encode(read)) == (tag, True, sent)


def test_the_fields_lie_as_in_the_compact_tag():
    assert Csig(type=5, value=0b10001, locator=0b100011, frozen=1).pack() == bytes([0b10101000, 0b11000111])


@pytest.mark.signoff
@BACKENDS
def test_an_incast_fills_the_link_with_half_the_queue(backend):
    ours, nscc = (bottleneck(*run(backend, f"nic.cc={cc}")) for cc in ("telemetry", "nscc"))
    assert ours["percent"] >= 95 and ours["queue_kb"] <= nscc["queue_kb"] / 2


@BACKENDS
def test_the_last_flow_takes_the_link_in_half_the_time(backend):
    ours, nscc = (
        bottleneck(*run(backend, f"nic.cc={cc}", example="telemetry-ramp")) for cc in ("telemetry", "nscc")
    )
    assert ours["refill_us"] <= nscc["refill_us"] / 2


@BACKENDS
def test_each_sack_echoes_the_tag_of_the_write_that_drew_it(backend, tmp_path):
    _, results = run(backend, *SMALL, captures=[0], out_dir=tmp_path)
    frames = [json.loads(line) for line in decode(next(tmp_path.glob("*.pcap")), as_json=True)]
    writes = [each for each in frames if each["kind"].startswith("write")]
    loads = {(each["ip_src"], each["psn"]): each["csig_value"] for each in writes if not each["trimmed"]}
    sacks = [each for each in frames if each["kind"] == "sack" and not each["pr"]]
    assert len(sacks) > 20 and max(loads.values()) > FULL_LOAD
    for sack in sacks:
        cause = sack["cack_psn"] + sack["ack_psn_offset"] & 0xFFFFFF
        assert sack["telemetry"] == ECHOED + loads[sack["ip_dst"], cause] and "csig_value" not in sack
    assert all(each["csig_frozen"] == each["trimmed"] for each in writes)
    assert f"{results.counters['switch']['csig_written']:,} raised" in dict(option_figures(results))["CSIG"]
    assert results.series["rtt_us"].subjects and results.series["queue_bytes"].values.any()


@pytest.mark.parametrize(
    "overrides",
    [
        ["fabric.routing=srv6"],
        ["fabric.llr=true", "fault.0.rate=0.02"],
        ["fabric.trim=false", "fault.0.rate=0.02"],
        ["nic.tuned=false"],
        ["fabric.cbfc=true", 'class=[{name="kept",mode="lossless"}]', "workload.class=kept"],
    ],
)
def test_it_works_with_the_fabrics_other_settings(overrides):
    results, nscc = (run("model", *SMALL, *overrides, f"nic.cc={cc}")[1] for cc in ("telemetry", "nscc"))
    assert results.counters["switch"]["csig_written"] > 100 and results.slowdown < 1.5 * nscc.slowdown
    assert all(fault.hits for fault in results.faults)


def test_the_ethertype_is_a_setting(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "Nic", partial(devices.Nic, csig_ethertype=0x9912))
    monkeypatch.setattr(SwitchDriver, "set_csig", partialmethod(SwitchDriver.set_csig, ethertype=0x9912))
    _, results = run("model", *SMALL, captures=[0], out_dir=tmp_path)
    types = {record.unwrapped()[0][12:14].hex() for record in read_records(next(tmp_path.glob("*.pcap")))}
    assert types == {"9912", "86dd"} and results.counters["switch"]["csig_written"] > 100
    with pytest.raises(ValueError, match="csig_ethertype needs a NIC"):
        run("model", *SMALL, "nic.cc=nscc")


def test_a_slowed_port_reports_its_load_by_its_new_rate():
    slow = ["fault.0.kind=slow", "fault.0.at=host0", "fault.0.gbps=25", "workload.bytes=1MB"]
    figures = bottleneck(*run("model", *SMALL, *slow))
    assert figures["percent"] > 23.5 and figures["queue_kb"] < 15


@pytest.mark.parametrize("transport", ["rc", "uet"])
def test_only_mrc_carries_it(transport):
    with pytest.raises(InputError, match=r"echoes no telemetry; set .* to mrc"):
        load_plan(EXAMPLES / "telemetry.toml", overrides=[f"nic.transport={transport}"])


def test_a_scheduled_fabric_is_refused():
    with pytest.raises(InputError, match="reads no frame with a CSIG tag"):
        load_plan(EXAMPLES / "telemetry.toml", overrides=["fabric.scheduled=true"])


def test_both_ends_must_agree():
    ip = IPv4Address("10.0.0.1")
    plain = QpAttributes(number=1, mac=1, ip=ip, pmtu=1024, mpr=128, immediates=1, psn=0, msn=1, rqmsn=1)
    tagging, sizes = replace(plain, telemetry=True), {"mpr": 128}
    assert peer_context(tagging, tagging, sizes) == peer_context(plain, plain, sizes)
    for own, peer, end in ((tagging, plain, "this QP"), (plain, tagging, "its peer")):
        with pytest.raises(ValueError, match=f"only {end} uses telemetry"):
            peer_context(own, peer, sizes)


def test_the_switchs_driver_refuses_what_cannot_work():
    with pytest.raises(ValueError, match="built without csig"):
        SwitchDriver(SwitchModel(SwitchConfig()), SwitchConfig()).set_csig(interval_ns=1, clock_mhz=250)
    driver = SwitchDriver(SwitchModel(SwitchConfig(csig=1)), SwitchConfig(csig=1))
    with pytest.raises(ValueError, match="set_csig must come before"):
        driver.set_csig_port(0, gbps=100)
    for interval_ns in (0, float("nan"), 1e6):
        with pytest.raises(ValueError, match="interval_ns"):
            driver.set_csig(interval_ns=interval_ns, clock_mhz=250)
    driver.set_csig(interval_ns=5000, clock_mhz=250)
    for wrong in ({"port": 8}, {"gbps": 0}, {"locator": 64}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            driver.set_csig_port(**{"port": 0, "gbps": 100} | wrong)


def test_nothing_of_it_is_built_unless_it_is_named():
    plan = load_plan(EXAMPLES / "telemetry.toml", overrides=["nic.cc=nscc"])
    assert "telemetry" not in plan.nic.controllers and not any(each.config.csig for each in plan.switches)
