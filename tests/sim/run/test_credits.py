"""`fabric.cbfc` in whole runs: on the model, and for sign-off on the RTL under `--check`."""

from collections import Counter
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrcnic.backends.model.wires import Inlet, Wire
from mrcnic.errors import InputError
from mrcnic.report.link_options import link_figures
from mrcnic.run import run_plan
from mrcnic.run.backend import setup_for, start_backend
from mrcnic.scenario import load_plan
from mrcnic_firmware import Channel, Nic
from mrcnic_model import wire
from mrcnic_model.wire.credits import COUNTS, CreditMessage, dscp_and_cost
from tests.model.packets import write_packet

EXAMPLE = Path(__file__).parents[3] / "examples/credits.toml"
STAR = ["fabric.hosts=4", "fabric.leaves=1", "fabric.spines=0", "workload.bytes=150KB"]
LISTED = [*STAR, "workload={}"]
BACKENDS = pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
QUICKLY = settings(max_examples=40, derandomize=True, deadline=None)


def run(backend, *overrides):
    results = run_plan(load_plan(EXAMPLE, overrides=overrides), backend=backend, check=backend == "rtl")
    assert results.ok, results.problems
    return results, Counter(results.counters["nic"]) + Counter(results.counters["switch"])


def switch_drops(counts):
    return sum(total for name, total in counts.items() if name.startswith("dropped"))


@QUICKLY
@given(st.integers(0, 63), st.booleans(), st.integers(0, COUNTS - 1), st.integers(0, COUNTS - 1))
def test_a_message_is_read_back_and_costs_nothing(dscp, asks, consumed, freed):
    frame = CreditMessage(dscp, asks, consumed, freed).pack()
    assert len(frame) == 60 and CreditMessage.unpack(frame) == (dscp, asks, consumed, freed)
    assert CreditMessage.unpack(frame[:27]) is dscp_and_cost(frame) is wire.Pause.unpack(frame) is None


@QUICKLY
@given(st.sampled_from([4, 6]), st.integers(0, 63), st.integers(0, 200), st.sampled_from([None, 7]))
def test_a_frame_costs_its_cells(ip_version, dscp, length, vlan):
    packet = write_packet(ip_version=ip_version, payload=bytes(length))
    packet.envelope.ip.dscp, packet.envelope.vlan = dscp, vlan
    frame = wire.encode(packet)
    assert dscp_and_cost(frame) == (dscp, -(-len(frame) // 64))


def test_a_wide_incast_drops_nothing_in_a_buffer_that_is_too_small_for_pfc():
    results, counts = run("model", "workload.bytes=200KB")
    assert results.totals["dropped"] == counts["retransmits"] == counts["pause_frames_out"] == 0
    assert results.slowdown < 1.05 and not results.series["pauses"].values.any()
    assert f"{counts['cbfc_stalls']:,} waits for credit" in dict(link_figures(results))["Credits"]
    pfc = ["fabric.cbfc=false", "fabric.pfc=true", "class=[{xoff_bytes=64,headroom_bytes=24512}]"]
    assert run("model", "workload.bytes=100KB", *pfc)[1]["dropped_headroom_full"] > 0


@BACKENDS
@pytest.mark.parametrize("pmtu", [256, 4096])
def test_the_least_buffer_never_overflows(backend, pmtu):
    least = ["class.0.queue_bytes=11264", f"nic.pmtu={pmtu}", f"workload.bytes={pmtu * 100}"]
    _, counts = run(backend, *STAR, *least, "workload.message_bytes=4100")
    assert counts["cbfc_stalls"] > 10 and switch_drops(counts) == counts["retransmits"] == 0


def test_by_default_one_flow_fills_its_links():
    results, _ = run("model", *STAR, "class=[]", "workload.senders=1", "workload.bytes=1MB")
    assert results.slowdown < 1.04


def test_half_of_the_messages_are_lost_and_no_credit_leaks(monkeypatch):
    send, messages = Wire.send, count()

    def lossy(self, frame):
        receiver = self.receiver
        if CreditMessage.unpack(bytes(frame)) and self.scheduler.now_ns < 60_000 and next(messages) % 7 < 4:
            self.receiver = Inlet()
        send(self, frame)
        self.receiver = receiver

    flows = 'flow=[{src=1,dst=0,bytes="400KB"},{src=1,dst=0,bytes="400KB",start_us=300}]'
    sound, _ = run("model", *LISTED, flows)
    monkeypatch.setattr(Wire, "send", lossy)
    results, counts = run("model", *LISTED, flows)
    assert next(messages) > 30 and switch_drops(counts) == counts["cbfc_silences"] == 0
    assert results.flows[0].finish_us > sound.flows[0].finish_us
    assert results.completion_us == pytest.approx(sound.completion_us, abs=0.5)


@BACKENDS
def test_after_heavy_loss_of_data_and_messages_a_flow_is_as_fast_as_ever(backend):
    flows = 'flow=[{src=1,dst=0,bytes="300KB"},{src=1,dst=0,bytes="400KB",start_us=3000}]'
    sound, _ = run(backend, *LISTED, flows, "rc.ack_timeout=5")
    results, counts = run(backend, *LISTED, flows, "rc.ack_timeout=5", "fault=[{rate=0.2,until_us=150}]")
    assert results.frames_lost > 50 and counts["cbfc_repairs"] > 10 and switch_drops(counts) == 0
    assert results.completion_us == pytest.approx(sound.completion_us, abs=0.5)


@BACKENDS
def test_with_link_retry_a_lossy_incast_loses_nothing(backend):
    results, counts = run(backend, *STAR, "fabric.llr=true", "fault=[{rate=0.04}]")
    assert results.frames_lost > 10 and counts["llr_replayed"] and counts["cbfc_stalls"]
    assert switch_drops(counts) == counts["retransmits"] == counts["cbfc_repairs"] == 0


@BACKENDS
@pytest.mark.parametrize("fault", ["blackhole", "down"])
def test_a_dead_link_holds_nothing_for_ever(backend, fault):
    dead = f'fault=[{{kind="{fault}",at="host0",from_us=10,until_us=300}}]'
    _, counts = run(backend, *STAR, dead, "rc.ack_timeout=7")
    assert counts["cbfc_silences"] > 0 and counts["retransmits"] > 0


@BACKENDS
def test_each_class_has_credits_of_its_own(backend):
    """The slow class leaves host 1 by the same link as the other, which must not wait for it."""
    classes = 'class=[{name="a",queue_bytes=16384},{name="b"}]'
    slow = ",".join(f'{{src={src},dst=0,bytes="300KB",class="a"}}' for src in (1, 2, 3))
    flows = f'flow=[{slow},{{src=1,dst=2,bytes="300KB",class="b"}}]'
    results, counts = run(backend, *LISTED, classes, flows)
    assert results.flows[3].finish_us < 0.7 * min(flow.finish_us for flow in results.flows[:3])
    assert counts["cbfc_stalls"] > 10 and switch_drops(counts) == 0


def test_mrc_can_use_a_class_with_credits():
    _, counts = run("model", *STAR, "nic.transport=mrc", "nic.cc=none", "workload.class=class0")
    assert counts["cbfc_stalls"] > 10 and switch_drops(counts) == counts["trimmed"] == 0


@pytest.mark.parametrize(
    ("channels", "words"),
    [([Channel()] * 3, "built for 2 channels"), ([Channel(credit_bytes=64)] * 2, "a dscp of its own")],
)
def test_the_driver_finds_the_channels_and_refuses_what_does_not_fit(tmp_path, channels, words):
    plan = load_plan(EXAMPLE, overrides=[*STAR, "nic.config.cbfc=2"])
    host = start_backend("model", setup_for(plan, tmp_path)).hosts[0]
    with pytest.raises(ValueError, match=words):
        Nic(host, mac=2, ipv4="10.0.0.1", ipv6="fd00::1", channels=channels)


def test_nothing_of_it_is_built_unless_it_is_asked_for():
    plan = load_plan(EXAMPLE, overrides=["fabric.cbfc=false", "fabric.pfc=true", "class=[]"])
    assert (plan.cbfc, plan.channels, plan.nic.cbfc, plan.switches[0].config.cbfc) == (None, (), 0, 0)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["fabric.cbfc=false", "cbfc.probes=1"], "cbfc.probes: has no effect"),
        (["class.0.xoff_bytes=9000"], "queue_bytes is the limit"),
        (["class.0.queue_bytes=9000"], "must be at least 11264"),
        (["class.0.mode=drop"], "no class is lossless"),
        (["cbfc.report_bytes=16KiB"], "at most half of the credits"),
        (["fabric.scheduled=true"], "remove one of the two"),
        (["cbfc.probes=0"], "cbfc.probes"),
        (["nic.config.cbfc=0"], "must be at least 1"),
        (["nic.profile=ecp5", "fabric.planes=2", "fabric.link_gbps=1"], "set nic.config.lane_ports to 1"),
    ],
)
def test_bad_settings_are_refused(overrides, words):
    with pytest.raises(InputError, match=words):
        load_plan(EXAMPLE, overrides=overrides)
