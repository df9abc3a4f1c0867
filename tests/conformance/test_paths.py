"""The choice of an EV and a port, and the states of an EV (MRC 9.3.1, 9.3.2)."""

from collections import Counter

import pytest

from mrcnic_firmware import EvBad, EvGood, EvState
from mrcnic_model.wire import NackReason

from .peer import PMTU

FEW = {"evs_per_port": 4}


def evs_of(link):
    """The port and number of each entropy."""
    evs, profile = link.qp.evs, link.qp.evs.profile
    return {evs.entropy(port, k): (port, k) for port in profile.ports for k in range(profile.evs_per_port)}


def unwell(link):
    """The EVs that are not GOOD, by entropy."""
    states = {entropy: link.qp.evs.state(*ev) for entropy, ev in evs_of(link).items()}
    return {entropy: state for entropy, state in states.items() if state is not EvState.GOOD}


def spray(link, packets):
    link.qp.post(link.work(packets * PMTU))
    return link.rig.listen()


def test_every_ev_starts_good_keeps_to_one_port_and_gets_its_share(rig):
    link = rig.connect(**FEW)
    assert unwell(link) == {}
    writes = link.post(64 * PMTU)
    assert set(writes.each("ev", "port")) == {(entropy, port) for entropy, (port, _) in evs_of(link).items()}
    assert set(Counter(writes.each("ev")).values()) <= {7, 8, 9}


def test_the_order_changes_from_pass_to_pass_and_from_qp_to_qp(rig):
    orders = [tuple(rig.connect(ports=(0,), seed=seed).post(48 * PMTU).each("ev")) for seed in (1, 0x1234)]
    passes = [order[first : first + 16] for order in orders for first in (0, 16, 32)]
    assert all(len(set(one)) == 16 for one in passes)
    assert len(set(passes)) >= 4
    assert orders[0] != orders[1]


@pytest.mark.parametrize(
    ("answer", "skipped"),
    [
        (lambda link, write: link.sack(write, m=1), True),
        (lambda link, write: link.nack(write, NackReason.TRIMMED), True),
        (lambda link, write: link.nack(write, NackReason.TRIMMED_LAST_HOP), False),
        (lambda link, write: link.nack(write, NackReason.NO_PACKET_BUFFER), False),
    ],
    ids=["mark", "trim", "trim_at_the_last_hop", "no_buffer"],
)
def test_congestion_on_a_path_makes_its_ev_skip_for_a_while(rig, answer, skipped):
    """The answer comes by the other plane, and is still charged to the EV that the write took."""
    link = rig.connect(**FEW)
    write = link.post(8 * PMTU)[3]
    resent = rig.send(answer(link, write), port=1 - write.port)
    assert unwell(link) == ({write.ev: EvState.SKIP} if skipped else {})
    evs = [frame.ev for frame in resent + link.post(56 * PMTU)]
    assert write.ev not in evs[:8] or not skipped
    assert write.ev in evs
    assert unwell(link) == {}


@pytest.mark.parametrize(("m", "state"), [(0, EvState.GOOD), (1, EvState.SKIP), (2, EvState.ASSUMED_BAD)])
def test_always_skip_retires_an_ev_until_a_probe_on_it_is_answered(rig, m, state):
    link = rig.connect(path_probe_ns=5000, **FEW)
    write = link.post(8 * PMTU)[3]
    ev = evs_of(link)[write.ev]
    rig.send(link.sack(write, m=2))
    assert unwell(link) == {write.ev: EvState.ASSUMED_BAD}
    sent = spray(link, 48)
    assert write.ev not in sent.writes.each("ev")
    assert set(sent.probes.each("ev", "port")) == {(write.ev, write.port)}
    assert len(set(sent.probes.each("probe_id"))) == len(sent.probes) >= 2
    rig.send(link.sack(sent.probes[-1], m=m))
    assert link.qp.evs.state(*ev) is state
    events = [EvBad(link.qp.number, *ev), EvGood(link.qp.number, *ev)]
    assert rig.nic.poll_events() == events[: 1 if m == 2 else 2]
    assert (write.ev in spray(link, 24).writes.each("ev")) == (m != 2)


@pytest.mark.parametrize(("recycled", "m"), [(0, 0), (6, 0), (0, 1), (0, 2)])
def test_a_resend_follows_the_probe_that_was_answered(rig, recycled, m):
    """Whatever EVs were waiting to be recycled, but not if the answer says to skip that path.

    The first probe takes the EV that last worked, which the lost write may have taken too.
    """
    link = rig.connect(
        balancer="recycle", pmtu=1024, probe_delay_ns=60_000, reorder_window_ns=1000, timeout=8
    )
    if recycled:
        link.finish(long_writes(link, recycled))
    [lost] = link.post(1)
    probe = rig.run(90).probes[1]
    [again] = rig.send(link.sack(probe, m=m))
    assert (again.n, again.ev == probe.ev) == (lost.n, m != 2)


def test_a_denied_ev_is_not_used_until_it_is_allowed(rig):
    profile = rig.nic.create_ev_profile(**FEW)
    profile.deny(0, 1)
    link = rig.connect(ev_profile=profile, path_probe_ns=1000)
    profile.deny(1, 2)
    denied = {link.qp.evs.entropy(0, 1), link.qp.evs.entropy(1, 2)}
    assert unwell(link) == dict.fromkeys(denied, EvState.DENIED)
    assert set(spray(link, 24).each("ev")) == set(evs_of(link)) - denied
    profile.allow(0, 1)
    assert set(spray(link, 24).each("ev")) == set(evs_of(link)) - {link.qp.evs.entropy(1, 2)}


@pytest.mark.parametrize("balancer", ["skip", "recycle"])
@pytest.mark.parametrize("since", ["nothing", "denied", "port_down", "nacked"])
def test_an_ev_that_has_just_worked_is_used_again_unless_it_has_been_ruled_out(rig, balancer, since):
    link = rig.connect(balancer=balancer, **FEW)
    writes = link.post(16 * PMTU)
    good = writes[3]
    rig.send(link.sack(good))
    if since == "denied":
        link.qp.evs.profile.deny(*evs_of(link)[good.ev])
    if since == "port_down":
        rig.set_carrier(good.port, False)
    if since == "nacked":
        twin = next(write for write in writes if write.ev == good.ev and write is not good)
        [following] = rig.send(link.nack(twin, NackReason.NO_RESOURCE))
    else:
        [following] = link.post(1)
    assert (following.ev == good.ev) == (since == "nothing")


def long_writes(link, packets):
    """Each may take longer than the rig listens."""
    link.qp.post(link.work(packets * link.options.pmtu))
    return link.rig.run(6 * packets).in_psn_order()


def next_evs(link, packets):
    """Only the last of them asks for an ACK."""
    return long_writes(link, packets).each("ev")


@pytest.mark.parametrize(
    ("balancer", "pmtu", "m", "reused"),
    [
        ("recycle", 1024, 0, [0, 1, 3, 5, 6]),
        ("recycle", 1024, 1, [0, 1, 3, 5]),
        ("recycle", 256, 0, [6]),
        ("skip", 1024, 0, [6]),
    ],
    ids=["unmarked", "marked", "short_packets", "skip"],
)
def test_recycling_sends_a_packet_down_each_path_that_delivered_one_unmarked(rig, balancer, pmtu, m, reused):
    """Only `cack_psn` tells of packets 0 and 1, and the bitmap of 3 and 5. A copy of a SACK is no news."""
    link = rig.connect(balancer=balancer, pmtu=pmtu, ports=(0,))
    writes = long_writes(link, 8)
    packet_of = dict(writes.each("ev", "n"))
    assert len(packet_of) == 8
    link.receive(*(writes[n] for n in (0, 1, 3, 5)))
    rig.send(*[link.sack(writes[6], m=m)] * (1 if m else 2))
    again = [packet_of.get(ev) for ev in next_evs(link, 8)]
    assert sorted(n for n in again if n not in (None, 6)) == [n for n in reused if n != 6]
    assert (6 in again) == (6 in reused)
    assert unwell(link) == {}


def test_recycling_keeps_a_marked_path_if_the_packet_before_drew_a_sack_too(rig):
    link = rig.connect(balancer="recycle", pmtu=1024, ports=(0,))
    writes = long_writes(link, 4)
    link.receive(writes[0])
    rig.send(link.sack(writes[1], m=1), link.sack(writes[2], m=1))
    first, *others = next_evs(link, 4)
    assert first == writes[0].ev
    assert set(others) & set(writes.each("ev")) == {writes[2].ev}


def test_recycling_does_not_hold_a_qp_of_lone_packets_to_its_first_paths(rig):
    link = rig.connect(balancer="recycle", pmtu=1024, ports=(0,))
    evs = set()
    for _ in range(4):
        writes = []
        for _ in range(2):
            link.qp.post(link.work(1024))
            writes += rig.run(20)
        rig.send(*(link.sack(write) for write in writes))
        evs |= {write.ev for write in writes}
    assert len(evs) == 2 + 3, "one of each later pair follows the last that was answered"


def test_a_port_whose_evs_are_all_denied_is_left(rig):
    link = rig.connect(**FEW)
    for k in range(4):
        link.qp.evs.profile.deny(0, k)
    assert set(link.post(12 * PMTU).each("port")) == {1}


def test_a_reply_takes_the_port_and_entropy_of_its_request(rig, link):
    for port in (1, 0):
        answers = rig.send(link.write(1 - port, ack_req=1, entropy=0xABCD_0000 + port), port=port)
        assert answers.each("port", "ev") == [(port, 0xABCD_0000 + port)] * 2


def test_a_denied_port_carries_neither_requests_nor_replies(rig, link):
    rig.nic.deny_ports([0])
    assert set(link.post(8 * PMTU).each("port")) == {1}
    assert rig.send(link.write(0, ack_req=1), port=0).each("port") == [1, 1]
    rig.nic.deny_ports([])
    assert set(link.post(8 * PMTU).each("port")) == {0, 1}


def test_a_port_without_room_is_passed_over(wide_rig):
    rig = wide_rig
    pinned, free = rig.connect(ports=(0,), pmtu=1024), rig.connect()
    pinned.qp.post(pinned.work(16 * 1024))
    rig.run(5)
    free.qp.post(free.work(16 * PMTU))
    ports = [write.port for write in rig.listen() if write.dest_qp == free.attributes.number]
    assert len(ports) == 16
    assert ports.count(1) > 12
