"""`fabric.llr` in whole runs: on the model, and for sign-off on the RTL under `--check`."""

import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.capture.decode import decode
from mrcnic.errors import InputError
from mrcnic.report.link_options import link_figures
from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.llr import Kind
from mrcnic_hw.nic import Nic
from mrcnic_model.wire.retry import NUMBERS, Tag, tag_of, tagged, untagged

EXAMPLE = Path(__file__).parents[3] / "examples/link-retry.toml"
BACKENDS = pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])


def run(backend, *overrides, **options):
    plan = load_plan(EXAMPLE, overrides=["flow.0.bytes=1MB", *overrides])
    results = run_plan(plan, backend=backend, check=backend == "rtl", **options)
    assert results.ok, results.problems
    return results, Counter(results.counters["nic"]) + Counter(results.counters["switch"])


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.binary(min_size=13, max_size=80), st.sampled_from(Kind), st.integers(0, NUMBERS - 1))
def test_a_tag_is_read_back_and_taken_off(frame, kind, number):
    sent = tagged(frame, Tag(kind, number))
    assert sent[12:16] == b"\x88\xb6" + (kind << 14 | number).to_bytes(2)
    assert (tag_of(sent), untagged(sent), tag_of(sent[:16])) == ((kind, number), frame, None)


@BACKENDS
@pytest.mark.parametrize("fault", ["loss", "duplicate"])
def test_rc_resends_nothing_over_bad_links(backend, fault):
    results, counts = run(backend, f"fault.0.kind={fault}", "fault.0.at=all", "fault.0.rate=0.04")
    assert results.faults[0].hits > 10 and counts["llr_discarded"] > 10
    assert counts["retransmits"] == counts["llr_flushes"] == 0 and results.slowdown < 2
    assert counts["frames_in"] == counts["tx_frames"] == counts["rx_frames"]
    assert not any(results.series[name].values.any() for name in ("retransmits", "switch_drops"))
    assert f"{counts['llr_replayed']} frames replayed" in dict(link_figures(results))["Link retry"]


@BACKENDS
@pytest.mark.parametrize("fault", ["blackhole", "down"])
def test_a_dead_link_is_flushed_and_is_protected_again_once_it_is_back(backend, fault):
    outage = [f"fault.1.kind={fault}", "fault.1.at=host1", "fault.1.from_us=3", "fault.1.until_us=80"]
    results, counts = run(backend, *outage, "fault.0.from_us=100", "fault.0.rate=0.05", "rc.ack_timeout=7")
    assert counts["llr_flushes"] == 1 and counts["retransmits"] > 0
    assert counts["llr_nacks"] > 3 and counts["llr_timeouts"] >= 7 * (fault == "blackhole")
    assert "1 flush" in dict(link_figures(results))["Link retry"]


@BACKENDS
def test_a_link_that_stays_dead_lets_the_run_end(backend):
    dead = ["fault.0.kind=blackhole", "fault.0.plane=1", "fault.0.from_us=10"]
    _, counts = run(backend, "nic.transport=mrc", "fabric.planes=2", *dead)
    assert 1 <= counts["llr_flushes"] <= 2 and counts["llr_unprotected"] > 0


def test_a_link_at_a_quarter_of_its_rate_draws_no_replay():
    both_ways = ["workload.kind=permutation", "workload.bytes=300KB", "flow=[]"]
    results, counts = run("model", "fault=[{kind='slow',at='host1'}]", *both_ways)
    assert results.faults[0].hits > 100 and counts["llr_replayed"] == 0


@BACKENDS
def test_a_capture_shows_the_tags_and_the_answers(backend, tmp_path):
    _, counts = run(backend, "flow.0.bytes=200KB", "fault.0.rate=0.1", captures=[1], out_dir=tmp_path)
    frames = [json.loads(line) for line in decode(tmp_path / "host1-port0.pcap", as_json=True)]
    writes = [frame for frame in frames if "payload" in frame]
    assert all(frame["icrc_ok"] for frame in writes) and len(writes) > counts["data_packets"]
    assert {frame["llr_number"] for frame in writes} == set(range(counts["data_packets"]))
    assert sum(frame["kind"] == "llr_nack" for frame in frames) > 0


def test_the_buffer_and_the_timeout_follow_the_longest_cable():
    near, far = (load_plan(EXAMPLE, overrides=[f"fabric.link_delay_ns={ns}"]) for ns in (1000, 10_000))
    assert (near.nic.llr_bytes, far.nic.llr_bytes) == (1 << 16, 1 << 19)
    assert far.switches[0].config.llr_bytes == 1 << 19
    assert far.llr.timeout_ns - near.llr.timeout_ns == pytest.approx(18_000)


@pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")
def test_nothing_of_it_is_built_unless_it_is_asked_for():
    plan = load_plan(EXAMPLE, overrides=["fabric.llr=false"])
    assert (plan.llr, plan.nic.llr_bytes, plan.switches[0].config.llr_bytes) == (None, 0, 0)
    assert not any(name.startswith("llr") for name in Nic(PROFILES["ecp5"]).blocks)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["fabric.llr=false", "llr.retries=1"], "llr.retries: has no effect"),
        (["fabric.llr=false", "nic.config.llr_bytes=64KiB"], "llr_bytes: has no effect"),
        (["nic.config.llr_bytes=0"], "must hold two frames"),
        (["nic.config.llr_bytes=8KiB"], "must hold two frames"),
        (["llr.retries=16"], "llr.retries"),
        (["llr.timeout_ns=1"], "llr.timeout_ns"),
        (["nic.profile=ecp5", "fabric.planes=2", "fabric.link_gbps=1"], "set nic.config.lane_ports to 1"),
    ],
)
def test_bad_settings_are_refused(overrides, words):
    with pytest.raises(InputError, match=words):
        load_plan(EXAMPLE, overrides=overrides)
