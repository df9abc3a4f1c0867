"""The two ways in which a responder slows its peer: the window penalty (MRC 7.5.1) and the MPR (7.5.4)."""

from dataclasses import replace

import pytest

from mrcnic_hw.abi.commands import QP_TUNING, Op
from mrcnic_model.running import RunningNic
from mrcnic_model.wire import Nack, Sack

from .rig import (
    CONFIG,
    DELAY_TICKS,
    PMTU,
    QP,
    Host,
    assert_delivered,
    bodies,
    converse,
    hostile,
    wqe,
    write_frame,
)
from .test_requester import nack, psns, sack, sending

FULL_SIZE = 1024 + 88
WINDOW = 40 * FULL_SIZE


def round_trip(a, b, packets):
    """Deliver these frames and their answers, and return what the requester sends next."""
    a.tick = b.tick = a.tick + 2 * DELAY_TICKS
    later = []
    for _, each in packets:
        b.nic.receive(0, each)
        for _, reply in b.send():
            a.nic.receive(0, reply)
        later += a.send()
    return later


def crowded_pair(penalty, **context):
    a = Host(1, ports=1, pmtu_log=2, initial_cwnd=WINDOW, profile={"max_cwnd": WINDOW, "min_cwnd": FULL_SIZE})
    b = Host(2, pmtu_log=2, flow_control=1, sack_bytes=0, **context)
    b.write("flow_control", crowded_bytes=1000, penalty=penalty)
    b.nic.waiting_bytes[0] = 1001
    a.post(wqe(700 * PMTU))
    return a, b, a.send()


def test_a_penalty_of_64_halves_the_window_in_each_round_trip():
    a, b, flying = crowded_pair(64)
    for share in (1 / 2, 1 / 4):
        flying = round_trip(a, b, flying)
        assert a.report()["cwnd"] == pytest.approx(WINDOW * share, abs=FULL_SIZE)


def test_a_penalty_of_127_leaves_a_window_of_one_packet():
    a, b, flying = crowded_pair(127)
    round_trip(a, b, flying)
    assert a.report()["cwnd"] == FULL_SIZE


@pytest.mark.parametrize("restore_cwnd", [0, 1])
def test_the_window_is_restored_afterwards_if_the_responder_says_so(restore_cwnd):
    a, b, flying = crowded_pair(64, restore_cwnd=restore_cwnd)
    flying = round_trip(a, b, round_trip(a, b, flying))
    b.nic.waiting_bytes[0] = 1000
    round_trip(a, b, flying[:1])
    assert a.report()["cwnd"] == pytest.approx(WINDOW if restore_cwnd else WINDOW / 4, abs=2 * FULL_SIZE)


def test_flow_control_can_be_turned_off_for_one_qp():
    a, b, flying = crowded_pair(64)
    b.command(Op.TUNE_QP, QP, QP_TUNING.pack(flow_control=0))
    round_trip(a, b, flying)
    assert a.report()["cwnd"] == WINDOW


@pytest.mark.parametrize(("dynamic_mpr", "advertised"), [(0, 0), (1, 4)])
def test_every_sack_has_the_mpr_if_that_was_agreed(dynamic_mpr, advertised):
    b = Host(receive_mpr=4, dynamic_mpr=dynamic_mpr)
    assert [each.mpr for each in bodies(b.take(write_frame(0, ack_req=1)), Sack)] == [advertised]


def test_a_packet_beyond_a_lowered_mpr_draws_no_bitmap():
    b = Host(receive_mpr=4, dynamic_mpr=1)
    b.command(Op.TUNE_QP, QP, QP_TUNING.pack(mpr=1))
    (refusal,) = bodies(b.take(write_frame(127), write_frame(128)), Nack)
    assert (refusal.nack_reason, refusal.nack_psn, b.counts()) == (6, 128, {"rx_no_bitmap": 1})


def wide_open(packets, **context):
    return sending(packets, initial_cwnd=1 << 20, **{"dynamic_mpr": 1} | context)[0]


def test_a_raised_mpr_is_adopted_when_cack_advances_and_up_to_the_nics_own():
    a = Host(
        nic=RunningNic(replace(CONFIG, mpr=256)), profile={"enabled": 0}, dynamic_mpr=1, initial_cwnd=1 << 20
    )
    a.post(wqe(400 * PMTU))
    assert len(a.packets()) == 128
    assert a.take(sack(-1, 5, mpr=2)) == []
    assert psns(a.take(sack(0, 0, mpr=200))) == list(range(128, 257))


def test_a_lowered_mpr_holds_back_new_packets_and_resends_beyond_it():
    a = wide_open(300, send_mpr=2)
    assert a.take(sack(0, 0, mpr=1), nack(129), nack(200)) == []
    assert psns(a.take(nack(128))) == [128]
    assert psns(a.take(sack(1, 1, mpr=1))) == [129]
    assert psns(a.take(sack(129, 129, mpr=1))) == [200, 256, 257]


def test_the_field_is_ignored_unless_agreed_and_a_zero_is_counted():
    for dynamic_mpr, mpr in ((0, 2), (1, 0)):
        a = wide_open(300, dynamic_mpr=dynamic_mpr)
        assert psns(a.take(sack(0, 0, mpr=mpr))) == [128]
        assert a.counts().get("zero_mprs", 0) == dynamic_mpr


def test_data_is_exact_when_the_mpr_is_lowered_under_traffic_and_loss():
    options = {"dynamic_mpr": 1, "send_mpr": 4, "receive_mpr": 4, "initial_cwnd": 1 << 20, "probe_ticks": 100}
    a, b = (Host(n, profile={"enabled": 0}, **options) for n in (1, 2))
    b.command(Op.TUNE_QP, QP, QP_TUNING.pack(mpr=1))
    a.post(wqe(700 * PMTU))
    converse(a, b, hostile(1, loss=0.05))
    assert b.counts()["rx_no_bitmap"] > 100
    assert_delivered(a, b, 700 * PMTU)
