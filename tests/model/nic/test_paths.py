"""The choice of port and entropy value (MRC 9.3)."""

from collections import Counter

from mrcnic_hw.abi.commands import Balancer
from mrcnic_model.lib.owner import Sampled
from mrcnic_model.messages import Feedback

from .rig import PMTU, QP, Host, ev_of, wqe, write_frame
from .test_requester import nack, sack, sending


def evs(packets):
    return [ev_of(packet) for packet in packets]


def test_each_pass_uses_every_ev_once_in_a_new_order():
    _, sent = sending(32, ports=1)
    passes = [tuple(evs(sent[start : start + 8])) for start in range(0, 32, 8)]
    assert [sorted(each) for each in passes] == [list(range(8))] * 4
    assert len(set(passes)) > 1


def test_feedback_that_comes_after_a_reset_takes_no_block():
    a, sent = sending(8, ports=1)
    packet = next(packet for packet in sent if ev_of(packet))
    a.set_qp(enabled=0, send_psn=sent[-1].bth.psn + 1)
    a.run()
    paths = a.nic.owners["paths"]
    state = paths.on_feedback((QP, packet.bth.psn, Feedback.GOOD), Sampled())
    assert not (state.has_proven or paths.pool.held)


def test_ports_share_the_load_and_one_without_carrier_is_avoided():
    a = Host()
    a.post(wqe(10 * PMTU))
    assert Counter(port for port, _ in a.send()) == {0: 5, 1: 5}
    a.nic.links_up = 0b10
    a.send()
    a.post(wqe(10 * PMTU))
    assert {ev // 8 for ev in evs(a.packets())} == {1}
    assert a.read("links") == {"up": 0b10, "stalled": 0}


def test_a_denied_port_carries_neither_requests_nor_replies():
    a = Host()
    a.write("fabric", denied_ports=0b01)
    a.post(wqe(10 * PMTU))
    a.nic.receive(0, write_frame(0, ack_req=1))
    assert [port for port, _ in a.send()] == [1] * 12


def test_explicit_evs_replace_the_generated_ones_and_outlast_a_reset():
    a = Host(ports=0b10, evs_log=1, explicit_evs=1)
    a.set_route(1, [{"entropy": 0xABCD0100 << k & 0xFFFFFFFF} for k in range(2)], first=5)
    a.set_qp()
    a.post(wqe(4 * PMTU))
    used = Counter((p.envelope.ip.flow_label, p.envelope.udp_sport) for p in a.packets())
    assert used == {(0xABCD, 0x100): 2, (0x579A, 0x200): 2}


def test_what_asks_for_an_ack_takes_an_ev_that_has_just_worked():
    a, sent = sending(8, ports=1)
    for psn in (5, 2):
        a.take(sack(-1, psn))
        a.post(wqe(4))
        assert evs(a.packets()) == [evs(sent)[psn]]


def test_a_port_without_room_is_passed_over():
    a = Host()
    a.write("backlog", bytes=2 * PMTU)
    a.post(wqe(20 * PMTU))
    sent = 0
    while a.nic.transmit(1, 0):
        sent += 1
        a.run()
    assert (sent, a.nic.transmitters[0].backlog_bytes) == (18, 2 * PMTU)


def uses_after_a_trim(reason, balancer):
    """How often a trimmed packet's EV is used by the next 48 packets, which make about six passes."""
    a, sent = sending(8, ports=1, balancer=balancer, initial_cwnd=1 << 20)
    later = a.take(nack(3, reason))
    a.post(wqe(47 * PMTU))
    return evs(later + a.packets()).count(evs(sent)[3])


def test_a_trim_before_the_last_hop_makes_its_ev_miss_four_passes():
    assert uses_after_a_trim(1, Balancer.SKIP) in (2, 3)
    assert uses_after_a_trim(2, Balancer.SKIP) >= 5
    assert uses_after_a_trim(1, Balancer.OBLIVIOUS) >= 5


def test_an_ev_that_did_well_is_recycled():
    a, sent = sending(8, ports=1, balancer=Balancer.RECYCLE)
    a.take(sack(-1, 5), sack(-1, 2))
    a.post(wqe(2 * PMTU))
    assert evs(a.packets()) == [evs(sent)[5], evs(sent)[2]]


def with_room_for_one_packet(**context):
    a = Host(**context)
    a.write("backlog", bytes=PMTU)
    return a


def sent_while_port_0_stalls(a):
    frames = []
    for _ in range(20):
        frames.append(a.nic.transmit(1, a.tick))
        a.run()
    return sum(map(bool, frames))


def test_packets_wait_once_one_has_shunned_a_port_with_room_for_one_without():
    a = with_room_for_one_packet()
    a.nic.owners["paths"].on_peer((QP, 0b01), Sampled())
    a.post(wqe(10 * PMTU))
    assert [len(lane.requests) for lane in a.nic.transmitters] == [2, 0]
    assert [port for port, _ in a.send()] == [0] * 10


def test_a_dropped_packet_holds_up_no_other():
    a = with_room_for_one_packet()
    a.post(wqe(10 * PMTU))
    a.set_qp(epoch=1, send_msn=a.posted)
    assert sent_while_port_0_stalls(a) == 0 and a.counts()["tx_stale"] == 3
    a.post(wqe(5 * PMTU))
    assert sent_while_port_0_stalls(a) == 5
