"""The wires, memory and clock of the harness, seen through two real NICs back to back."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest

from mrcnic.backends.base import SinkReport
from mrcnic.backends.model.memory import pattern
from mrcnic.capture import capture_path
from mrcnic.capture.pcap import read_capture
from mrcnic.checks import Mismatch
from mrcnic.network import Fault, FaultKind
from mrcnic.run.devices import open_nic
from mrcnic_firmware import QpOptions, Status, Write
from mrcnic_hw.abi.commands import TICK_NS
from tests.sim.backends.rtl.fabrics import BACK_TO_BACK, begin, complete, plan_of, simulation_of

# With a wide, fixed window only the link holds the sender back.
FLOW = f"""{BACK_TO_BACK}
[nic]
cc = "none"
clock_mhz = 250
[nscc]
max_cwnd_bytes = 500_000
[[flow]]
src = 0
dst = 1
bytes = 409_600
"""
PERIOD_NS = 4
DELAY_NS = 1000


class Transfer:
    """One flow, run to its end under the model's check, and its data frames as each end saw them."""

    def __init__(self, folder, *overrides, scenario=FLOW, faults=(), step_ns=1e6, **changes):
        plan = plan_of(folder, scenario, *overrides)
        network = replace(plan.network, faults=tuple(faults))
        changes = {"network": network, "captures": (0, 1), "check": True} | changes
        with closing(simulation_of(plan, folder, **changes)) as simulation:
            traffic = begin(plan, simulation)
            self.completions_ns = complete(traffic, simulation, step_ns)
            self.statistics = simulation.statistics()
            assert traffic.sink_report(traffic.hosts.transfers[0]) == SinkReport(0, 0)
            assert [host.stray_bytes for host in simulation.hosts] == [0, 0]
        self.captures = [list(read_capture(capture_path(folder, host, 0))) for host in (0, 1)]
        self.sent, self.arrived = (
            [seen for seen in capture if len(seen.frame) > 4096] for capture in self.captures
        )

    def frames(self, host):
        return Counter(seen.frame for seen in self.captures[host])


def gbps_of(frames):
    wire_bits = 8 * sum(len(seen.frame) + 24 for seen in frames[:-1])
    return wire_bits / (frames[-1].time_ns - frames[0].time_ns)


def fault(kind, **fields):
    return [Fault(kind, links=(0,), **fields)]


@pytest.mark.parametrize("gbps", [100, 37])
def test_a_link_runs_at_its_rate_with_24_bytes_between_frames(tmp_path, gbps):
    run = Transfer(tmp_path, f"fabric.link_gbps={gbps}")
    assert gbps_of(run.arrived) == pytest.approx(gbps, rel=0.0005)
    assert gbps_of(run.sent) == pytest.approx(gbps, rel=0.001)


def test_a_frame_begins_to_arrive_one_delay_and_one_beat_after_it_began_to_leave(tmp_path):
    run = Transfer(tmp_path)
    assert run.arrived[0].time_ns - run.sent[0].time_ns == DELAY_NS + 2 * PERIOD_NS
    assert run.frames(0) == run.frames(1)
    assert all(a.time_ns <= b.time_ns for capture in run.captures for a, b in pairwise(capture))
    assert run.statistics.checked_events > 500


def test_memory_latency_is_paid_for_the_wqe_the_payload_its_placement_and_the_completion(tmp_path):
    packet = FLOW.replace("409_600", "4096")
    slow, quick = (
        Transfer(tmp_path, scenario=packet, memory_latency_ns=latency_ns) for latency_ns in (500, 300)
    )
    assert slow.sent[0].time_ns - quick.sent[0].time_ns == 2 * 200
    assert slow.completions_ns[-1] - quick.completions_ns[-1] == 4 * 200


def test_nothing_depends_on_the_steps_in_which_time_is_advanced(tmp_path):
    faults = [*fault(FaultKind.REORDER, max_delay_ns=700), *fault(FaultKind.CORRUPT, rate=0.03)]
    whole, stepped = (Transfer(tmp_path, faults=faults, step_ns=step_ns) for step_ns in (1e6, PERIOD_NS))
    assert whole.statistics.frames_lost > 0
    assert whole.completions_ns == stepped.completions_ns
    assert whole.captures == stepped.captures


def test_loss_removes_the_frames_that_it_counts_and_the_seed_picks_them(tmp_path):
    runs = [Transfer(tmp_path, faults=fault(FaultKind.LOSS, rate=0.1), seed=seed) for seed in (1, 1, 2)]
    run = runs[0]
    unmatched = (run.frames(0) - run.frames(1)) + (run.frames(1) - run.frames(0))
    assert run.statistics.fault_hits == (run.statistics.frames_lost,) == (unmatched.total(),)
    assert 5 < unmatched.total() < 30
    assert run.captures == runs[1].captures != runs[2].captures


def test_corruption_flips_one_bit_anywhere(tmp_path):
    run = Transfer(tmp_path, faults=fault(FaultKind.CORRUPT, rate=0.2))
    flips = [
        int.from_bytes(sent.frame) ^ int.from_bytes(arrived.frame)
        for sent, arrived in zip(run.sent, run.arrived, strict=True)
        if sent.frame != arrived.frame
    ]
    assert 10 < len(flips) <= run.statistics.frames_lost
    assert {flip.bit_count() for flip in flips} == {1}
    assert min(flips).bit_length() < 8 * 1000 < 8 * 3000 < max(flips).bit_length()


def test_a_duplicate_arrives_twice_and_takes_its_time_on_the_wire(tmp_path):
    run = Transfer(tmp_path, faults=fault(FaultKind.DUPLICATE, rate=0.2))
    assert 5 < len(run.arrived) - len(run.sent) <= run.statistics.fault_hits[0]
    assert {seen.frame for seen in run.arrived} == {seen.frame for seen in run.sent}
    assert gbps_of(run.arrived) <= 100.05
    assert run.statistics.frames_lost == 0


def test_reordering_delays_frames_within_its_bound_and_keeps_them_whole(tmp_path):
    run = Transfer(tmp_path, faults=fault(FaultKind.REORDER, max_delay_ns=1000))
    sent_ns = {seen.frame: seen.time_ns for seen in run.sent}
    assert [seen.frame for seen in run.arrived] != list(sent_ns)
    extra_ns = [seen.time_ns - sent_ns[seen.frame] - DELAY_NS for seen in run.arrived]
    assert min(extra_ns) >= 0
    # A frame may also wait for those that overtook it.
    assert 900 < max(extra_ns) < 2 * 1000
    assert min(b.time_ns - a.time_ns for a, b in pairwise(run.arrived)) >= 4096 * 8 / 100


@pytest.mark.parametrize(("kind", "carrier"), [(FaultKind.BLACKHOLE, {1}), (FaultKind.DOWN, {0, 1})])
def test_an_outage_takes_the_frames_that_start_in_it(tmp_path, kind, carrier):
    plan = plan_of(tmp_path, FLOW)
    network = replace(plan.network, faults=tuple(fault(kind, from_ns=5000, until_ns=8000)))
    with closing(
        simulation_of(plan, tmp_path, network=network, captures=(0, 1), record_pins=[0])
    ) as simulation:
        begin(plan, simulation)
        while simulation.now_ns < 10_500:  # A change of carrier writes an event, which ends one `advance`.
            simulation.advance(10_500)
    sent, arrived = (list(read_capture(capture_path(tmp_path, host, 0))) for host in (0, 1))
    frames = {seen.frame for seen in arrived}
    due = [seen for seen in sent if len(seen.frame) > 4096 and seen.time_ns < 9000]
    lost_ns = [seen.time_ns for seen in due if seen.frame not in frames]
    assert len(lost_ns) in (8, 9)
    assert 4980 <= min(lost_ns) <= max(lost_ns) < 8000
    levels = Counter(levels["link_up"] for levels in simulation.pin_history[0])
    assert levels.keys() == carrier
    assert levels[0] in (0, 3000 // PERIOD_NS)


def test_a_slow_link_holds_the_sender_back(tmp_path):
    run = Transfer(tmp_path, faults=fault(FaultKind.SLOW, gbps=10))
    assert gbps_of(run.sent[:10]) == pytest.approx(10, rel=0.01)
    assert run.statistics.fault_hits[0] == run.frames(0).total()


class Pair:
    def __init__(self, simulation, plan):
        self.simulation = simulation
        self.nics = [open_nic(plan, simulation, host) for host in (0, 1)]
        self.cqs = [nic.create_cq() for nic in self.nics]
        self.qps = [nic.create_qp(cq, QpOptions()) for nic, cq in zip(self.nics, self.cqs, strict=True)]
        self.qps[0].connect(self.qps[1].attributes)
        self.qps[1].connect(self.qps[0].attributes)
        self.above = simulation.hosts[0].memory.stop + 5000
        simulation.start()

    def post(self, source, sink, length):
        local, remote = (
            self.nics[0].register(source, length),
            self.nics[1].register(sink, length, remote_write=True),
        )
        places = {
            "local_address": source,
            "local_key": local.key,
            "remote_address": sink,
            "remote_key": remote.key,
        }
        self.qps[0].post(Write(length=length, **places))

    def write(self, source, sink, length):
        self.post(source, sink, length)
        assert self.simulation.settle(1e6)
        return self.cqs[0].poll()[0].status


@pytest.fixture
def pair(tmp_path):
    plan = plan_of(tmp_path, BACK_TO_BACK)
    with closing(simulation_of(plan, tmp_path, check=True)) as simulation:
        yield Pair(simulation, plan)


def test_a_source_holds_the_pattern_at_any_alignment(pair):
    sender, receiver = pair.simulation.hosts
    sender.add_source(pair.above + 3, 10_000, seed=77)
    sink = pair.nics[1].allocate(9000)
    assert pair.write(pair.above + 8, sink.address, 9000) is Status.OK
    assert receiver.read_memory(sink.address, 9000) == pattern(77, 5, 9000)


def test_a_sink_counts_missing_wrong_and_stray_bytes(pair):
    receiver = pair.simulation.hosts[1]
    receiver.add_sink(pair.above, 1000, seed=9)
    data = bytearray(pattern(9, 0, 1010))
    data[150] ^= 1
    source = pair.nics[0].allocate(len(data))
    source.write(data)
    for offset, length, report in [(600, 100, (900, 0)), (100, 100, (800, 1)), (190, 420, (400, 1))]:
        assert pair.write(source.address + offset, pair.above + offset, length) is Status.OK
        assert receiver.sink_report(pair.above) == SinkReport(*report)
    assert receiver.stray_bytes == 0
    assert pair.write(source.address + 990, pair.above + 990, 20) is Status.REMOTE_OPERATION_ERROR
    assert receiver.stray_bytes == 10


def test_reading_where_nothing_is_gives_an_error(pair):
    assert pair.write(pair.above, pair.nics[1].allocate(100).address, 100) is Status.LOCAL_ACCESS_ERROR


def test_a_completion_written_during_register_reads_is_reported_at_once(pair):
    pair.post(*(nic.allocate(8).address for nic in pair.nics), 8)
    assert not pair.simulation.settle(0)
    while pair.simulation.now_ns < 10_000:
        pair.nics[1].counters()
    now_ns = pair.simulation.now_ns
    assert pair.simulation.advance(1e9) == [0]
    assert pair.simulation.now_ns == now_ns


def test_idle_time_runs_no_clock(tmp_path):
    plan = plan_of(tmp_path, FLOW)
    with closing(simulation_of(plan, tmp_path, record_pins=[0])) as simulation:
        simulation.start()
        assert simulation.advance(1e12 + 1) == []
        assert simulation.now_ns == 1e12 + PERIOD_NS
        simulation.hosts[0].read_register(0)
        assert simulation.settle(1000)
    history = simulation.pin_history[0]
    assert len(history) < 1000
    assert history[-1]["time_in"] - 10**12 // TICK_NS % 2**32 in (0, 1)


def test_after_a_mismatch_the_fabric_can_still_be_read(pair):
    checker = pair.simulation._checks.nodes[1].checker
    checker.frame_in = lambda *frame: None
    with pytest.raises(Mismatch, match="host1"):
        pair.write(*(nic.allocate(8).address for nic in pair.nics), 8)
    assert pair.simulation.settle(1e6)
    assert pair.nics[1].counters()["rx_frames"] == 1


def test_the_driver_is_kept_inside_the_memory_and_the_registers(pair):
    host = pair.simulation.hosts[0]
    host.add_source(pair.above, 100, seed=1)
    refused = [
        lambda: host.read_memory(host.memory.stop - 1, 2),
        lambda: host.write_memory(-1, b"x"),
        lambda: host.add_sink(pair.above - 10, 11, seed=1),
        lambda: host.add_sink(host.memory.stop - 1, 10, seed=1),
        lambda: host.write_register(0, 1 << 32),
        lambda: host.read_register(1 << 20),
    ]
    for action in refused:
        with pytest.raises(ValueError, match="0x"):
            action()
    pair.simulation.close()
    with pytest.raises(ValueError, match="closed"):
        host.read_register(0)
