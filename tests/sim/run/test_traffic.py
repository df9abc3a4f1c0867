"""Runs on a sound NIC: what is posted when, and what the results say of it."""

import json

import pytest

from mrcnic.capture.pcap import read_capture
from mrcnic.errors import InputError
from mrcnic_hw.abi.switch import port_register
from mrcnic_model import wire


def table(name, **keys):
    return f"[[{name}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def flow(src=0, dst=3, size=40_960, **keys):
    return table("flow", src=src, dst=dst, bytes=size, **keys)


def sent_writes(folder, host=0):
    frames = (
        wire.describe(wire.decode(frame)) for _, frame in read_capture(folder / f"host{host}-port0.pcap")
    )
    return [fields for fields in frames if fields["kind"].startswith("write")]


def test_results_have_the_published_shape(run):
    results = run(flow(start_us=5)).as_json()
    assert {key: results[key] for key in ("format", "backend", "seed", "clock_mhz", "ok", "check")} == {
        **{"format": 1, "backend": "model", "seed": 1, "clock_mhz": 250, "ok": True, "check": None}
    }
    (only,) = results["flows"]
    assert (
        only.items() >= {"id": 1, "src": 0, "dst": 3, "bytes": 40_960, "start_us": 5, "status": "ok"}.items()
    )
    assert results["completion_us"] == only["finish_us"] > results["ideal_us"] > 5
    assert results["slowdown"] == pytest.approx(
        (results["completion_us"] - 5) / (results["ideal_us"] - 5), abs=1e-3
    )
    assert only["slowdown"] == pytest.approx((only["finish_us"] - 5) / only["ideal_us"], abs=1e-3)
    quiet = dict.fromkeys(("retransmits", "timeouts", "trimmed", "dropped", "ecn_marked"), 0)
    assert results["totals"] == {"data_packets": 10, **quiet}
    assert results["speed"]["cycles"] >= results["completion_us"] * 250 - 1


def test_the_seed_alone_decides_the_outcome(run):
    def outcome(seed, **options):
        text = flow(size=400_000) + flow(1, size=400_000) + table("fault", kind="loss", rate=0.01)
        results = run(text, f"seed={seed}", **options)
        return results.flows, results.counters

    reports = []
    assert outcome(1) == outcome(1, progress=reports.append) != outcome(2)
    assert reports


@pytest.mark.parametrize(
    ("ip", "source", "destination"), [(4, "10.0.0.1", "10.0.0.4"), (6, "fd00::1", "fd00::4")]
)
def test_frames_have_the_hosts_addresses_and_are_sprayed(run, tmp_path, ip, source, destination):
    assert run(flow(), f"nic.ip={ip}", captures=[0, 0]).ok
    writes = sent_writes(tmp_path)
    assert {(write["ip_src"], write["ip_dst"]) for write in writes} == {(source, destination)}
    ports = {write["udp_sport"] for write in writes}
    assert len(ports) == 10 and min(ports) >= 0xC000
    assert writes[0]["va"] % 2 == 1


def test_the_single_balancer_keeps_to_one_path(run, tmp_path):
    assert run(flow(), "nic.balancer=single", "fabric.planes=2", captures=[0]).ok
    writes = sent_writes(tmp_path)
    assert len(writes) == 10 and len({write["udp_sport"] for write in writes}) == 1


def test_flows_share_a_qp_in_both_directions_and_may_be_empty(run):
    results = run(flow() + flow(3, 0) + flow(size=0) + flow(size=1, start_us=1))
    assert results.ok and results.totals["data_packets"] == 22
    assert results.flows[0].finish_us <= results.flows[2].finish_us <= results.flows[3].finish_us


def test_a_stream_longer_than_the_ring_keeps_the_link_busy_with_few_doorbells(run, tamper):
    doorbells = []

    def count(simulation):
        write = simulation.hosts[0].write_register

        def counted(address, value):
            doorbells.append(simulation.now_ns > 0)
            write(address, value)

        simulation.hosts[0].write_register = counted

    tamper(count)
    results = run(flow(size=1500 * 1024, message_bytes=1024), "fabric.link_delay_ns=200")
    assert results.ok and results.totals["data_packets"] == 1500
    assert results.slowdown < 1.05
    assert 0 < sum(doorbells) < 50


def test_more_immediates_than_the_peer_can_keep_survive_loss(run):
    stream = {"size": 300 * 5000, "message_bytes": 5000, "immediate": True}
    results = run(flow(**stream) + flow(3, 0, **stream) + table("fault", kind="loss", rate=0.005))
    assert results.ok and results.faults[0].hits > 0


def test_triggers_start_flows_when_others_are_sent_or_received(run):
    results = run(
        "Nodes 4\nConnections 3\nTriggers 2\n"
        "0->3 id 1 start 0 size 50000 send_done_trigger 1 recv_done_trigger 2\n"
        "1->2 id 2 trigger 1 size 1000\n"
        "3->2 id 3 trigger 2 size 1000\n"
        "trigger id 1 oneshot\ntrigger id 2 oneshot\n",
        matrix=True,
    )
    first, after_sent, after_received = results.flows
    assert results.ok
    assert 4 < after_received.start_us < after_sent.start_us == first.finish_us


def test_dropped_counts_both_switches_and_faults(run):
    incast = "".join(flow(src, size=500_000) for src in range(3))
    results = run(
        incast + table("fault", kind="loss", rate=0.01), "fabric.trim=false", "fabric.queue_bytes=30000"
    )
    by_switches, by_fault = results.counters["switch"]["dropped_data_full"], results.faults[0].hits
    assert results.ok and by_switches > 0 and by_fault > 0
    assert results.totals["dropped"] == by_switches + by_fault


def test_a_slow_fault_scales_its_queues_while_it_lasts(run, tamper):
    limits = []

    def watch(simulation):
        leaf, register = simulation.switches[0], port_register(0)
        write = leaf.write_register

        def note(address, value):
            if address == register.offset:
                limits.append((simulation.now_ns, register.unpack(value)["data_limit_cells"]))
            write(address, value)

        leaf.write_register = note

    tamper(watch)
    slow = table("fault", kind="slow", at="host0-leaf0", gbps=25, from_us=2, until_us=9)
    assert run(flow(size=400_000) + slow, "fabric.queue_bytes=128000").ok
    assert limits == [(0, 2000), (2000, 500), (9000, 2000)]


def test_a_fault_that_hits_nothing_is_pointed_out(run):
    results = run(flow() + table("fault", kind="blackhole", at="host1-leaf0"))
    assert results.ok
    assert ["fault 1 (blackhole) never hit" in warning for warning in results.warnings] == [True]


def test_a_dead_peer_fails_its_flows_and_starts_none_that_wait_for_them(run):
    results = run(
        "Nodes 4\nConnections 4\nTriggers 1\n"
        "0->3 id 1 start 0 size 50000 send_done_trigger 1\n"
        "0->3 id 2 start 0 size 50000\n"
        "1->2 id 3 trigger 1 size 1000\n"
        "1->2 id 4 start 0 size 1000\n"
        "trigger id 1 oneshot\n",
        "fault.0.rate=1",
        "fault.0.at=host3",
        matrix=True,
    )
    assert [flow.status for flow in results.flows] == ["retry_exceeded", "flushed", "not_started", "ok"]
    assert not results.ok and not results.stuck
    assert results.completion_us is results.slowdown is None


def test_retrying_for_ever_outlasts_a_long_outage(run):
    outage = table("fault", kind="blackhole", at="host3-leaf1", until_us=300_000)
    results = run(flow(size=1) + outage, "nic.retry_exponential=25")
    assert results.ok and results.completion_us > 300_000


def test_retrying_for_ever_in_vain_is_a_stall(run):
    results = run(flow() + table("fault", rate=1, at="host3-leaf1"), "nic.retry_exponential=25")
    assert "no byte was placed" in results.problems[0]
    assert results.flows[0].status == "unfinished"
    (stuck,) = results.stuck
    assert stuck.flows == [1]
    assert stuck.sender.items() >= {"host": 0, "send_state": "ready", "outstanding": 10}.items()
    assert stuck.sender["retries"] >= 14
    assert stuck.receiver.items() >= {"host": 3, "receive_state": "ready", "cack_psn": 0xFFFFFF}.items()


def test_a_late_start_is_no_stall(run):
    assert run(flow() + flow(1, start_us=5_000_000)).ok


def test_buffers_beyond_the_nics_addresses_are_bad_input(run):
    with pytest.raises(InputError, match=r"nic\.config\.address_bits"):
        run(flow(size=20_000_000), "nic.config.address_bits=24")
