"""What holds a requester back: the MPR, the congestion window and the other QPs (MRC 7.4.4, 7.5.4, 8)."""

from dataclasses import replace
from itertools import groupby

import pytest

from mrcnic_firmware import Congestion
from mrcnic_model.wire import NackReason

from .peer import PACKET_SIZE, PMTU

NSCC = Congestion(
    enabled=True,
    max_cwnd_bytes=1 << 16,
    base_rtt_ns=2048,
    target_ns=5120,
    cwnd_bytes_per_ns=32,
    alpha_bytes_per_ns=4,
    fi_bytes=1024,
    near_zero_ns=0,
    disable_qa=True,
)


def fixed_window(size):
    return Congestion(max_cwnd_bytes=size)


def cwnd(link):
    return link.qp.query()["cwnd"]


def test_nothing_is_sent_beyond_the_mpr_until_cack_advances(rig, link):
    writes = link.post(140 * PMTU)
    assert writes.each("n") == list(range(128))
    assert writes[-1].ack_req
    assert not rig.send(link.sack(writes[1]))
    assert rig.send(link.sack(writes[0])).in_psn_order().each("n") == [128, 129]


@pytest.mark.parametrize(("ours", "theirs", "mpr"), [(True, True, 1), (True, False, 0), (False, True, 0)])
def test_sacks_have_an_mpr_only_if_both_ends_offer_dynamic_mpr(rig, ours, theirs, mpr):
    link = rig.connect(dynamic_mpr=ours, offers={"dynamic_mpr": theirs})
    assert rig.send(link.write(0, rtx=1), link.probe()).sacks.each("mpr") == [mpr, mpr]
    writes = link.post(2 * PMTU)
    rig.send(link.sack(writes[0], mpr=0))
    assert rig.counter("zero_mprs") == mpr


def test_a_lowered_mpr_is_advertised_and_a_packet_beyond_it_draws_no_bitmap(wide_rig):
    rig, link = wide_rig, wide_rig.connect(dynamic_mpr=True, offers={"dynamic_mpr": True})
    assert link.state().mpr == 8
    link.qp.tune(mpr=256)
    assert rig.send(link.write(255, rtx=1)).each("mpr") == [2]
    assert rig.send(link.write(256)).each("nack_reason") == [NackReason.NO_BITMAP]


@pytest.mark.parametrize("dynamic", [True, False])
def test_a_new_mpr_is_adopted_when_cack_advances_and_holds_back_resends_too(wide_rig, dynamic):
    rig = wide_rig
    link = rig.connect(dynamic_mpr=dynamic, offers={"dynamic_mpr": True, "mpr": 256})
    writes = link.post(*[100 * PMTU] * 6)
    assert len(writes) == 256
    assert not rig.send(link.sack(writes[5], mpr=3))
    after = rig.send(link.sack(writes[0], mpr=1), link.nack(writes[200]), link.nack(writes[128]))
    assert after.each("n") == ([128] if dynamic else [256, 200, 128])
    link.receive(*writes[:80])
    after = rig.send(link.sack(writes[80], mpr=1))
    assert sorted(after.each("n")) == ([200] if dynamic else list(range(257, 337)))
    assert len(rig.send(link.sack(writes[81], mpr=3))) == (82 + 384 - 256 if dynamic else 1)


@pytest.mark.parametrize(("window", "packets"), [(4 * PACKET_SIZE, 4), (4 * PACKET_SIZE + 1, 5)])
def test_packets_leave_while_cwnd_exceeds_inflight(rig, window, packets):
    link = rig.connect(congestion=fixed_window(window))
    writes = link.post(20 * PMTU)
    assert writes.each("ack_req") == [0] * (packets - 1) + [1]
    assert link.qp.query()["inflight"] == sum(writes.each("size")) == packets * PACKET_SIZE


def test_inflight_falls_by_the_growth_of_rcvd_bytes_and_a_stale_count_is_ignored(rig, link):
    writes = link.post(4 * PMTU, link.work(1, immediate=1))
    sent = sum(writes.each("size"))
    for units, counted in [(2, 2), (1, 2), (2**24 - 1, 2), (2, 2), (5, 5)]:
        rig.send(link.sack(writes[1], rcvd_bytes=units))
        assert link.qp.query()["inflight"] == sent - 256 * counted


def test_rcvd_bytes_is_followed_across_its_wrap(rig, link):
    """Steps this large stand in for 4 GiB of traffic, and wrap `inflight` too."""
    writes = link.post(2 * PMTU)
    for units in range(1 << 16, 1 << 24, 1 << 16):
        rig.put(link.sack(writes[1], rcvd_bytes=units))
        rig.run(1.5)
    rig.send(link.sack(writes[1], rcvd_bytes=2**24 - 1))
    before = link.qp.query()["inflight"]
    rig.send(link.sack(writes[1], rcvd_bytes=1))
    assert link.qp.query()["inflight"] == before - 2 * 256


@pytest.mark.parametrize(("packets", "asks"), [(11, 1), (13, 0)])
def test_the_packet_that_fills_a_window_asks_for_an_ack_unless_the_window_is_large(rig, packets, asks):
    link = rig.connect(congestion=fixed_window(packets * PACKET_SIZE), peer_sack_bytes=6 * PACKET_SIZE)
    writes = link.post((packets + 2) * PMTU)
    assert writes.each("ack_req") == [0] * (packets - 1) + [asks]
    link.receive(*writes[:6])
    assert rig.send(link.sack(writes[6])).in_psn_order().each("ack_req") == [0, 1]


@pytest.mark.parametrize("peer_sack_bytes", [None, 0], ids=["small", "large"])
def test_a_window_that_only_lost_sacks_keep_shut_lets_one_packet_pass(rig, peer_sack_bytes):
    """It asks for an ACK whatever the window, since no other packet is on its way to draw a SACK."""
    link = rig.connect(congestion=fixed_window(2 * PACKET_SIZE), peer_sack_bytes=peer_sack_bytes)
    assert len(link.post(9 * PMTU)) == 2
    assert rig.send(link.ack(1, -1)).each("n", "ack_req") == [(2, 1)]


def test_a_nacked_packet_leaves_inflight_until_it_is_resent(rig):
    link = rig.connect(congestion=fixed_window(2 * PACKET_SIZE))
    writes = link.post(9 * PMTU)
    assert rig.send(link.nack(writes[1])).each("n") == [1]
    assert link.qp.query()["inflight"] == 2 * PACKET_SIZE


def test_ready_qps_take_turns_and_one_whose_window_is_shut_holds_up_none(rig):
    rig.nic.deny_ports([1])
    shut = rig.connect(ports=(0,), congestion=fixed_window(PACKET_SIZE))
    links = [shut, *(rig.connect(ports=(0,)) for _ in range(3))]
    for link in links:
        link.qp.post(link.work(20 * PMTU))
    order = rig.listen().each("dest_qp")
    assert [order.count(link.attributes.number) for link in links] == [1, 20, 20, 20]
    assert max(len(list(run)) for _, run in groupby(order[20:40])) == 1
    assert len(set(order[20:23])) == 3


@pytest.mark.parametrize(
    ("m", "rtt_us", "change"),
    [(0, 4, 1), (0, 100, 1), (1, 100, -1), (1, 4, 0)],
    ids=["proportional_increase", "fair_increase", "decrease", "none"],
)
def test_the_window_follows_table_8_1(rig, m, rtt_us, change):
    link = rig.connect(congestion=NSCC)
    writes = link.post(16 * PMTU)
    for write in writes[8:]:
        rig.send(link.nack(write))
    before = cwnd(link)
    assert before == NSCC.max_cwnd_bytes - 8 * 512
    for write in writes[:8]:
        rig.send(link.sack(write, m=m, tx_timestamp=int(rig.now_ns - 1000 * rtt_us) // 128 & 0xFFFF))
    assert (cwnd(link) > before) - (cwnd(link) < before) == change


@pytest.mark.parametrize("restore", [0, 1])
@pytest.mark.parametrize(("penalty", "left"), [(64, 1 / 2), (127, 0)])
def test_a_round_trip_of_penalties_shrinks_the_window_and_it_can_be_restored(rig, penalty, left, restore):
    window = 16 * 512
    congestion = replace(NSCC, max_cwnd_bytes=window, alpha_bytes_per_ns=0, fi_bytes=0)
    link = rig.connect(congestion=congestion, pmtu=512)
    link.qp.post(*(link.work(512 - PACKET_SIZE + PMTU) for _ in range(40)))
    writes = rig.listen().in_psn_order()
    assert sum(writes.each("size")) == window
    later = rig.send(*(link.sack(write, rcv_cwnd_pen=penalty, restore_cwnd=restore) for write in writes))
    shrunk = cwnd(link)
    assert shrunk == pytest.approx(window * left, abs=512)
    rig.send(link.sack(later[0], restore_cwnd=restore))
    assert cwnd(link) == (window if restore else shrunk)
