"""The pool of PSN records, in the model."""

from dataclasses import replace

import pytest

from mrcnic_hw.abi.commands import QP_CONTEXT, RETRY_FOR_EVER, Op
from mrcnic_hw.abi.config import BLOCK_PSNS
from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import NotPending, Sampled
from mrcnic_model.running import RunningNic

from .rig import CONFIG, PMTU, QP, Host, assert_delivered, converse, hostile, wqe
from .test_requester import FIXED_WINDOW, nack, psns, sack

WIDE_OPEN = {"profile": FIXED_WINDOW, "initial_cwnd": 1 << 23}
OTHERS = -1
"""It holds the blocks that a test keeps from its QP."""


def host_with(psn_records, **context):
    host = Host(nic=RunningNic(replace(CONFIG, psn_records=psn_records, mpr=128)), send_mpr=1, **context)
    return host, host.nic.owners["requester"].records


@pytest.mark.parametrize("first_psn", [0, 7, (1 << 24) - 1])
def test_one_qp_can_fill_its_mpr(first_psn):
    a, records = host_with(4 * 128, send_psn=first_psn, **WIDE_OPEN)
    a.post(wqe(200 * PMTU))
    assert len(a.packets()) == 128
    assert records.held == {QP: 8 + bool(first_psn)}


def test_a_qp_that_is_refused_a_block_sends_one_packet_that_asks_for_an_ack():
    a, records = host_with(2 * BLOCK_PSNS, **WIDE_OPEN)
    records.take(OTHERS, 2)
    a.post(wqe(100 * PMTU))
    assert [(packet.bth.psn, packet.bth.ack_req) for packet in a.packets()] == [(0, 1)]
    assert psns(a.take(nack(0))) == [0]
    assert psns(a.take(sack(0, 0, packets=1))) == [1]
    records.give(OTHERS, 2)
    sent = a.take(sack(1, 1, packets=2))
    assert psns(sent) == list(range(2, 33))
    assert psns(packet for packet in sent if packet.bth.ack_req) == [32]


def test_dead_peers_leave_blocks_to_the_others():
    """Each takes what it can, and keeps it."""
    a, records = host_with(4096, **WIDE_OPEN)
    held = []
    for dead in range(64):
        a.set_qp()
        a.posted = a.context["send_msn"]
        a.post(wqe(128 * PMTU))
        held.append(len(a.packets()))
        records.held[OTHERS - dead] = records.held.pop(QP, 0)
        a.command(Op.FAIL_QP, QP)
    assert held[:16] == [128] * 16
    assert min(held) > BLOCK_PSNS and records.free > 16


def test_the_last_blocks_go_only_to_a_qp_whose_peer_has_answered():
    config = replace(CONFIG, qps=64, psn_records=64 * BLOCK_PSNS, mpr=128)
    a = Host(nic=RunningNic(config), send_mpr=1, **WIDE_OPEN)
    a.nic.owners["requester"].records.take(OTHERS, 56)
    a.post(wqe(4 * PMTU))
    assert psns(a.packets()) == [0]
    assert psns(a.take(sack(0, 0, packets=1))) == [1, 2, 3]


@pytest.mark.parametrize("end", [Op.FAIL_QP, Op.SET_QP])
def test_a_qp_that_fails_or_is_reset_gives_everything_back(end):
    a, records = host_with(4 * BLOCK_PSNS, **WIDE_OPEN)
    a.post(wqe(100 * PMTU))
    a.packets()
    a.nic.receive(0, nack(3))
    assert records.held == {QP: 3}
    a.command(end, QP, QP_CONTEXT.pack(enabled=0))
    assert records.held == {}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("others", [0, 2])
def test_a_dry_pool_delivers_over_a_hostile_wire(seed, others):
    a, records = host_with(2 * BLOCK_PSNS, retry_exponential=RETRY_FOR_EVER, send_psn=5)
    b, lowest = Host(2, receive_psn=5), [records.free]
    records.take(OTHERS, others)
    wire = hostile(seed, loss=0.05, trim=0.05, duplicate=0.05, jitter_ticks=30)
    a.post(*(wqe(20 * PMTU, 20 * PMTU * n) for n in range(5)))
    converse(a, b, lambda frame: lowest.append(records.free) or wire(frame))
    assert_delivered(a, b, 100 * PMTU)
    assert (a.statuses(), min(lowest), records.free) == ([Status.OK] * 5, 0, 2 - others)


@pytest.mark.parametrize(("theirs", "settled"), [(3, 0), (1, 1)])
def test_the_lock_step_notices_a_block_that_is_lost_or_freed_twice(theirs, settled):
    a, _ = host_with(2 * BLOCK_PSNS)
    with pytest.raises(NotPending, match=f"2 blocks of PSN records are free, not {theirs}"):
        a.nic.owners["requester"].step("turn", Sampled(free_records=theirs, settled=settled))
