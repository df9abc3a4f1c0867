"""The driver's endpoints."""

from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from mrcnic.checks.pins.violation import Violation
from mrcnic_firmware import (
    DriverError,
    Encapsulation,
    Ev,
    Nic,
    QpOptions,
    QueueFull,
    Received,
    Sent,
    Status,
    UetAddress,
    UetOptions,
)
from mrcnic_hw.abi.uet import Control, PdsType, Phase
from mrcnic_model.transports.uet.initiator_state import InitiatorState

from .hosts import PMTU

DATA = Random(1).randbytes(5000)
OK, REFUSED = Status.OK, Status.REMOTE_ACCESS_ERROR
HEADER_DATA = 0xFEDC_BA98_7654_3210


def endpoints(hosts, job=7, **options):
    """A sender, its source, a receiver and its sink."""
    a = hosts.nics[0].create_endpoint(job, initiator=0x8000_0001, seed=job, **options)
    b = hosts.nics[1].create_endpoint(job, pid=4095, index=9, generation=3, seed=job, **options)
    source, sink = a.allocate(len(DATA)), b.allocate(len(DATA), remote_write=True)
    source.write(DATA)
    sink.write(bytes(sink.size))
    return a, source, b, sink


@pytest.mark.parametrize(("ip", "native"), [(4, False), (4, True), (6, False), (6, True)])
def test_the_first_frame_to_a_new_peer_is_data_and_both_sides_complete(make_hosts, ip, native):
    hosts = make_hosts(native=native)
    a, source, b, sink = endpoints(hosts, options=QpOptions(ip=ip))
    a.write(b.address, source, key=sink.key, offset=3, source_offset=5, length=999, header_data=HEADER_DATA)
    a.write(b.address, source, key=sink.key, offset=2000, source_offset=4999, wr_id=1)
    assert hosts.poll(a, 2) == [Sent(0, OK), Sent(1, OK)]
    assert hosts.poll(b, 1) == [Received(0x8000_0001, HEADER_DATA, 999, OK)]
    assert sink.read() == (bytes(3) + DATA[5:1004]).ljust(2000, b"\0") + DATA[-1:] + bytes(2999)
    first = hosts.packets[0]
    assert (first.headers.syn, len(first.payload), first.envelope.ip.version) == (1, PMTU, ip)
    assert {packet.envelope.protocol for packet in hosts.packets} == {253 if native else 17}


def test_a_first_write_takes_no_longer_than_a_later_one(hosts):
    a, source, b, sink = endpoints(hosts)
    frames = []
    for _ in range(2):
        a.write(b.address, source, key=sink.key, length=8)
        hosts.poll(a, 1)
        frames.append([(each.headers.pds_type, each.headers.syn) for each in hosts.packets])
        hosts.packets.clear()
    assert frames == [[(PdsType.RUD_REQUEST, syn), (PdsType.ACK_CC, 0)] for syn in (1, 0)]


def test_a_refused_write_fails_alone_and_no_job_reaches_another(hosts):
    a, source, b, sink = endpoints(hosts)
    stranger, its_source, _, its_sink = endpoints(hosts, job=8)
    of_qps, closed = hosts.nics[1].allocate(600, remote_write=True), b.allocate(600)
    untouched = [region.read() for region in (its_sink, of_qps, closed)]
    good = {"to": b.address, "key": sink.key}
    faults = [
        *({"key": key} for key in (its_sink.key, closed.key, sink.key | 1 << 32)),
        {"key": of_qps.key, "offset": of_qps.address},
        *({"offset": offset} for offset in (sink.size - 599, (1 << 64) - 1)),
        *({"to": replace(b.address, **{name: 1})} for name in ("pid", "index", "generation")),
    ]
    for n, fault in enumerate(faults):
        a.write(source=source, length=600, header_data=99, **good | {"offset": 1000} | fault)
        a.write(source=source, length=1, source_offset=n, offset=n, header_data=n, **good)
    stranger.write(source=its_source, length=600, offset=1000, **good)
    assert [each.status for each in hosts.poll(a, 2 * len(faults))] == [REFUSED, OK] * len(faults)
    assert hosts.poll(stranger, 1) == [Sent(0, REFUSED)]
    assert sorted(each.header_data for each in hosts.poll(b, len(faults))) == list(range(len(faults)))
    assert sink.read() == DATA[: len(faults)].ljust(sink.size, b"\0")
    assert [region.read() for region in (its_sink, of_qps, closed)] == untouched
    assert hosts.counter(0, "contexts_opened") == 2


def test_header_data_waits_until_the_target_has_polled(hosts):
    a, _, b, _ = endpoints(hosts, receives=4)
    for n in range(10):
        a.write(b.address, header_data=n)
    hosts.run(30)
    assert len(a.poll()) <= 4 and hosts.counter(1, "rx_no_resource") > 0
    assert sorted(each.header_data for each in hosts.poll(b, 10)) == list(range(10))


def test_an_idle_context_closes_and_the_next_write_opens_another(make_hosts):
    hosts = make_hosts(idle_ns=10_000)
    a, source, b, sink = endpoints(hosts)
    for opened in (1, 2):
        a.write(b.address, source, key=sink.key, length=8)
        assert hosts.poll(a, 1) == [Sent(0, OK)]
        hosts.run(40)
        assert hosts.counter(0, "contexts_closed") == hosts.counter(1, "contexts_released") == opened


def test_a_qp_is_rebound_only_when_idle_and_its_context_is_closed_first(make_hosts):
    hosts = make_hosts(idle_ns=0)
    a, source, b, sink = endpoints(hosts, peers=1)
    other = replace(b.address, ip="10.0.0.2")
    a.write(b.address, source, key=sink.key, length=8)
    with pytest.raises(QueueFull, match="no QP for another"):
        a.write(other, source, key=sink.key)
    hosts.run(20)
    a.write(other, source, key=sink.key, wr_id=1)
    assert hosts.counter(1, "contexts_released") == 1
    assert hosts.poll(a, 2) == [Sent(0, OK), Sent(1, OK)] and sink.read() == DATA
    a.destroy()
    assert hosts.counter(1, "contexts_released") == 2
    assert [each.headers.ctl_type for each in hosts.packets].count(Control.CLOSE) == 2


def test_a_silent_peer_fails_its_writes_and_can_be_written_to_again(hosts):
    a, source, b, sink = endpoints(hosts, options=QpOptions(timeout=4, retry_linear=1, retry_exponential=0))
    hosts.fate = lambda packet: False
    for _ in range(2):
        a.write(b.address, source, key=sink.key, length=8)
    assert [each.status for each in hosts.poll(a, 2)] == [Status.RETRY_EXCEEDED, Status.FLUSHED]
    hosts.fate = lambda packet: True
    a.write(b.address, source, key=sink.key)
    assert hosts.poll(a, 1) == [Sent(0, OK)] and sink.read() == DATA


def test_a_destroyed_endpoint_refuses_writes_and_gives_everything_back(hosts):
    a, source, b, sink = endpoints(hosts)
    b.destroy()
    a.write(b.address, source, key=sink.key, length=8)
    assert hosts.poll(a, 1) == [Sent(0, REFUSED)]
    for _ in range(20):
        hosts.nics[1].create_endpoint(7).destroy()
    with pytest.raises(DriverError, match="destroyed"):
        b.poll()


def test_mistakes_are_refused_and_cost_nothing(hosts):
    a, source, b, sink = endpoints(hosts)
    nic, hardware = hosts.nics[0], hosts.nics[0]._hardware
    qp = nic.create_qp(nic.create_cq(), QpOptions(transport="uet"))
    srv6 = nic.create_ev_profile([Ev(usids=(1,))], encapsulation=Encapsulation.SRV6)
    free = hardware.qp_numbers.free, hardware.cq_numbers.free, hardware.resources.free
    mistakes = {
        "has an endpoint at pid 0": lambda: nic.create_endpoint(7),
        "job": lambda: nic.create_endpoint(1 << 24),
        "pid": lambda: UetAddress(ip="10.0.0.2", mac=2, pid=4096),
        "receives": lambda: nic.create_endpoint(9, receives=-1),
        "must be left to the endpoint": lambda: nic.create_endpoint(9, options=QpOptions(pd=1)),
        "endpoint's own": lambda: nic.allocate(8, pd=255),
        "that of the NIC's UetOptions": lambda: nic.create_endpoint(9, options=QpOptions(pmtu=512)),
        "must not use SRv6": lambda: nic.create_endpoint(9, ev_profile=srv6),
        "one of this endpoint's regions": lambda: a.write(b.address, sink),
        "length": lambda: a.write(b.address, source, source_offset=1, length=source.size),
        "header_data": lambda: a.write(b.address, header_data=1 << 64),
        "bind it": lambda: qp.connect(qp.attributes),
        "only sends": lambda: qp.post_receives(0),
        "pmtu": lambda: Nic(hardware.device, mac=2, ipv4="10.0.0.1", ipv6="::1", uet=UetOptions(pmtu=4096)),
    }
    for text, mistake in mistakes.items():
        with pytest.raises((ValueError, DriverError), match=text):
            mistake()
    assert (hardware.qp_numbers.free, hardware.cq_numbers.free, hardware.resources.free) == free


def test_a_new_owner_takes_over_a_nic_whose_endpoints_are_busy(hosts):
    a, source, b, sink = endpoints(hosts)
    a.write(b.address, source, key=sink.key)
    hosts.run(2)
    for n, nic in enumerate(hosts.nics):
        own = {"mac": nic.mac, "ipv4": nic.ipv4, "ipv6": nic.ipv6, "fabric": nic.fabric}
        hosts.nics[n] = Nic(nic._hardware.device, uet=UetOptions(pmtu=PMTU), **own)
    hosts.run(20)
    a, source, b, sink = endpoints(hosts, job=8)
    old_job = hosts.nics[0].create_endpoint(7)
    old_job.write(b.address, header_data=1)
    a.write(b.address, source, key=sink.key)
    assert hosts.poll(old_job, 1) == [Sent(0, REFUSED)]
    assert hosts.poll(a, 1) == [Sent(0, OK)] and sink.read() == DATA


def test_the_guides_example_works(hosts):
    page = (Path(__file__).parents[2] / "docs/guide/uet.md").read_text(encoding="utf-8")
    exec(page.split("```python")[1].split("```")[0], names := {})
    assert names["write_greeting"](hosts.simulation.hosts, lambda: hosts.run(2)) == (42, b"hello")


@pytest.mark.parametrize("make_hosts", ["model"], indirect=True)
def test_the_monitor_finds_a_nic_that_closes_a_busy_context(make_hosts, monkeypatch):
    def due_even_if_busy(state, time):
        return 0 if state.phase == Phase.OPEN and not state.tries else None

    monkeypatch.setattr(InitiatorState, "ticks_until_visit", due_even_if_busy)
    a, source, b, sink = endpoints(hosts := make_hosts(sack_bytes=0))
    hosts.fate = lambda packet: not packet.headers.eom
    a.write(b.address, source, key=sink.key)
    with pytest.raises(Violation, match="a context opens and closes in order"):
        hosts.poll(a, 1)


def test_an_endpoint_that_is_destroyed_under_traffic_has_finished_its_writes(make_hosts):
    hosts = make_hosts(memory_ns=6000)
    a, source, b, sink = endpoints(hosts)
    memory, where = hosts.simulation.hosts[1], (sink.bus_address, sink.size)
    a.write(b.address, source, key=sink.key, offset=0)
    while not hosts.counter(1, "contexts_accepted"):
        hosts.run(2)
    assert memory.read_memory(*where) == bytes(sink.size)
    b.destroy()
    left = memory.read_memory(*where)
    hosts.poll(a, 1)
    assert memory.read_memory(*where) == left != bytes(sink.size)
