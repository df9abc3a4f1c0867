from itertools import pairwise

import pytest

from mrcnic.backends.base import Setup, SinkReport
from mrcnic.backends.model import ModelSimulation
from mrcnic.backends.model.host import PACKET_CYCLES
from mrcnic.capture.pcap import read_capture
from mrcnic.network import Endpoint, Fault, FaultKind, Link, Network, Switch
from mrcnic_firmware import Congestion, Nic, QpOptions, Status, Write
from mrcnic_firmware.hardware import Hardware
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.commands import QP_CONTEXT, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_model import wire

PACKET_NS = 4222 * 8 / 100
PACKETS = 100
LENGTH = PACKETS * 4096


class Pair:
    """Two hosts with a switch between them in each plane. Link `2 x plane + host` is that host's."""

    def __init__(self, out_dir, *faults, planes=1, switch_ns=0, bytes_per_cycle=None, pmtu=4096, **settings):
        routes = (range(0, 1), range(1, 2))
        switches = tuple(Switch("leaf0", plane, 2, routes, switch_ns) for plane in range(planes))
        links = tuple(
            Link(Endpoint(host, plane), Endpoint(2 + plane, host), 100, 1000)
            for plane in range(planes)
            for host in range(2)
        )
        config = SwitchConfig(ports=2)
        self.simulation = simulation = ModelSimulation(
            Setup(
                network=Network(2, planes, switches, links, faults),
                nic=NicConfig(ports=planes, qps=4, regions=4, pmtu=pmtu),
                switches=(config,) * planes,
                clock_mhz=250,
                out_dir=out_dir,
                **{"memory_latency_ns": 0, "seed": 1} | settings,
            )
        )
        for bus in simulation.switches:
            driver = SwitchDriver(bus, config)
            driver.set_routes(routes)
            driver.set_port(1, queue_bytes=131072, control_queue_bytes=8192, bytes_per_cycle=bytes_per_cycle)
        self.nics = [
            Nic(host, mac=number, ipv4=f"10.0.0.{number}", ipv6=f"fd00::{number}")
            for number, host in enumerate(simulation.hosts, 1)
        ]
        cqs = [nic.create_cq() for nic in self.nics]
        options = QpOptions(timeout=5, congestion=Congestion(max_cwnd_bytes=120_000 * planes))
        qps = [nic.create_qp(cq, options) for nic, cq in zip(self.nics, cqs, strict=True)]
        qps[0].connect(qps[1].attributes)
        qps[1].connect(qps[0].attributes)
        self.qp, self.cq = qps[0], cqs[0]
        simulation.start()

    def post(self, length, source_missing=0, sink_missing=0):
        sender, receiver = self.simulation.hosts
        self.address = address = sender.memory.stop + 4097
        sender.add_source(address, length - source_missing, 5)
        receiver.add_sink(address, length - sink_missing, 5)
        keys = [nic.register(address, length, remote_write=True).key for nic in self.nics]
        self.qp.post(
            Write(
                length=length,
                local_address=address,
                local_key=keys[0],
                remote_address=address,
                remote_key=keys[1],
            )
        )

    def transfer(self, length=LENGTH):
        """The time at which one write completes, having checked all that it did."""
        self.post(length)
        while not (completions := self.cq.poll()):
            assert self.simulation.advance(1e7)
        finish_ns = self.simulation.now_ns
        assert [completion.status for completion in completions] == [Status.OK]
        assert self.simulation.settle(1e6)
        receiver = self.simulation.hosts[1]
        assert (receiver.sink_report(self.address), receiver.stray_bytes) == (SinkReport(0, 0), 0)
        return finish_ns


def fault(kind, **settings):
    return Fault(FaultKind(kind), links=(1,), **settings)


@pytest.mark.parametrize("planes", [1, 2])
def test_each_further_packet_costs_its_time_on_the_wire(tmp_path, planes):
    short, long = (Pair(tmp_path, planes=planes).transfer(length) for length in (LENGTH, 2 * LENGTH))
    assert long - short == pytest.approx(PACKETS * PACKET_NS / planes, rel=0.01)


def test_latencies_are_charged(tmp_path):
    plain = Pair(tmp_path).transfer(4096)
    assert 4000 + 2 * PACKET_NS < plain < 6000
    # The WQE and the payload are read, and the payload and the completion are written.
    assert Pair(tmp_path, memory_latency_ns=500).transfer(4096) == pytest.approx(plain + 4 * 500)
    assert Pair(tmp_path, switch_ns=300).transfer(4096) == pytest.approx(plain + 2 * 300)


def test_a_slow_link_and_a_rate_limit_both_set_the_pace(tmp_path):
    for pair in (Pair(tmp_path, fault("slow", gbps=25)), Pair(tmp_path, bytes_per_cycle=12.5)):
        assert pair.transfer() - 4 * PACKETS * PACKET_NS == pytest.approx(5000, abs=1000)


@pytest.mark.parametrize(
    ("acting", "loses", "counter"),
    [
        (fault("loss", rate=0.1), True, "retransmits"),
        (fault("corrupt", rate=0.1), True, "rx_bad_icrc"),
        (fault("duplicate", rate=0.1), False, "rx_duplicates"),
        (fault("blackhole", until_ns=50_000), True, "timeouts"),
        (fault("down", from_ns=5000, until_ns=8000), True, "retransmits"),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_the_data_survives_each_fault(tmp_path, acting, loses, counter):
    pair = Pair(tmp_path, acting)
    pair.transfer()
    statistics = pair.simulation.statistics()
    assert statistics.fault_hits[0] > 0
    assert statistics.frames_lost == statistics.fault_hits[0] * loses
    assert sum(nic.counters()[counter] for nic in pair.nics) > 0


def test_the_seed_decides_the_faults(tmp_path):
    first, again, other = (
        Pair(tmp_path, fault("loss", rate=0.1), seed=seed).transfer() for seed in (1, 1, 2)
    )
    assert first == again != other


def test_a_capture_shows_reordering_in_the_order_of_time(tmp_path):
    pair = Pair(tmp_path, fault("reorder", max_delay_ns=2000), captures=(1,))
    pair.transfer()
    counters = pair.nics[1].counters()
    pair.simulation.close()
    times, frames = zip(*read_capture(tmp_path / "host1-port0.pcap"), strict=True)
    assert list(times) == sorted(times) and len(frames) == counters["rx_frames"] + counters["tx_frames"]
    psns = [packet.bth.psn for packet in map(wire.decode, frames) if isinstance(packet.body, wire.Write)]
    arrivals = [time for time, frame in zip(times, frames, strict=True) if len(frame) > 4096]
    assert min(b - a for a, b in pairwise(arrivals)) > PACKET_NS - 1
    assert sorted(psns) == list(range(PACKETS)) and any(a > b for a, b in pairwise(psns))


def test_carrier_follows_overlapping_outages(tmp_path):
    pair = Pair(tmp_path, fault("down", until_ns=2000), fault("down", from_ns=1000, until_ns=3000), planes=2)
    seen = []
    for time_ns in (0, 2500, 3500):
        while pair.simulation.advance(time_ns):
            pass
        seen.append(pair.nics[1].ports_up())
    assert seen == [[1], [1], [0, 1]]


def test_a_port_that_goes_down_is_left_alone_once_the_peer_has_heard(tmp_path):
    pair = Pair(tmp_path, fault("down", from_ns=1000), planes=2)
    assert pair.simulation.advance(1e6) == [1]
    assert pair.simulation.settle(1e6)
    pair.transfer()
    assert pair.simulation.statistics().frames_lost == 0
    assert pair.nics[0].counters()["endpoint_packets"] == 1


def test_the_requester_bounds_the_rate_of_small_packets(tmp_path):
    short, long = (Pair(tmp_path, planes=4, pmtu=256).transfer(256 * packets) for packets in (400, 800))
    assert (long - short) / 400 == pytest.approx(PACKET_CYCLES * 4, rel=0.05)


def test_a_running_timer_keeps_it_from_settling(tmp_path):
    pair = Pair(tmp_path, fault("blackhole"))
    pair.post(100)
    assert not pair.simulation.settle(20_000)
    assert pair.simulation.statistics().cycles == 5000
    assert pair.simulation.settle(1e9)
    assert [completion.status for completion in pair.cq.poll()] == [Status.RETRY_EXCEEDED]


def test_a_completion_written_during_register_reads_is_reported(tmp_path):
    pair = Pair(tmp_path)
    pair.post(100)
    while pair.simulation.now_ns < 10_000:
        pair.nics[0].counters()
    assert pair.simulation.advance(0) == [0]


@pytest.mark.parametrize(
    ("missing", "status", "stray_bytes"),
    [
        ({"source_missing": 100}, Status.LOCAL_ACCESS_ERROR, 0),
        ({"sink_missing": 100}, Status.REMOTE_OPERATION_ERROR, 100),
    ],
)
def test_memory_that_is_not_there_refuses_the_nic(tmp_path, missing, status, stray_bytes):
    pair = Pair(tmp_path)
    pair.post(1000, **missing)
    assert pair.simulation.settle(1e6)
    assert [completion.status for completion in pair.cq.poll()] == [status]
    assert pair.simulation.hosts[1].stray_bytes == stray_bytes


def test_the_driver_is_kept_inside_the_memory(tmp_path):
    host = Pair(tmp_path).simulation.hosts[0]
    with pytest.raises(ValueError, match="not all in"):
        host.write_memory(host.memory.stop - 1, b"ab")


def test_a_long_flow_keeps_only_the_records_of_its_window(tmp_path):
    pair = Pair(tmp_path)
    pair.transfer(4 * LENGTH)
    state = pair.simulation.hosts[0].nic.owners["requester"].qps[pair.qp.index]
    assert 0 < len(state._records) < PACKETS


def test_commands_before_the_start_take_effect_by_the_next_read_or_the_start(tmp_path):
    simulation = ModelSimulation(
        Setup(
            network=Network(1, 1, (), ()),
            nic=NicConfig(),
            switches=(),
            clock_mhz=250,
            out_dir=tmp_path,
            memory_latency_ns=0,
            seed=1,
        )
    )
    [host] = simulation.hosts
    hardware = Hardware(host)
    hardware.load(Op.SET_QP, 3, QP_CONTEXT, enabled=1, send_psn=77)
    assert hardware.query_qp(3)["next_psn"] == 77
    hardware.load(Op.SET_QP, 3, QP_CONTEXT, enabled=0)
    simulation.start()
    assert host.nic.pending() == []
