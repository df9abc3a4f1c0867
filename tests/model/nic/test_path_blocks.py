"""The paths' pool, on a NIC that has fewer blocks than QPs."""

from dataclasses import replace

import pytest

from mrcnic_hw.abi.commands import EV, QP_CONTEXT, RETRY_FOR_EVER, Balancer, Op
from mrcnic_model.lib.owner import Sampled
from mrcnic_model.messages import Feedback
from mrcnic_model.running import RunningNic
from mrcnic_model.wire import decode

from .rig import CONFIG, PMTU, QP, Host, assert_delivered, converse, ev_of, perfect, wqe

BLOCKS, AGE_TICKS = 4, 1024
OTHERS = range(QP + 1, QP + 1 + BLOCKS)


def with_other_qps(**context):
    usual = {"path_probe_ticks": 100, "probe_ticks": 100, "retry_exponential": RETRY_FOR_EVER}
    a = Host(nic=RunningNic(replace(CONFIG, qps=8, path_blocks=BLOCKS)), **usual | context)
    for qp in OTHERS:
        a.command(Op.SET_QP, qp, QP_CONTEXT.pack(**a.context))
    return a, a.nic.owners["paths"]


def tell(a, qps, feedback):
    """About the PSN before the first, whose EV is taken to be 0."""
    for qp in qps:
        a.nic.owners["paths"].on_feedback((qp, -1, feedback), Sampled(a.tick))


def test_the_last_quarter_is_kept_for_losses_and_a_reset_gives_a_block_back():
    a, paths = with_other_qps()
    tell(a, OTHERS, Feedback.GOOD)
    assert [*paths.pool.held] == [*OTHERS[:-1]]
    tell(a, [QP], Feedback.LOST)
    assert (paths.pool.free, a.ev_report(0)["doubt"]) == (0, 1)
    a.set_qp(enabled=0)
    assert paths.pool.free == 1


@pytest.mark.parametrize("balancer", Balancer)
def test_a_qp_without_a_block_finishes_round_dead_paths_and_keeps_its_denials(balancer):
    a, paths = with_other_qps(balancer=balancer)
    b = Host(2)
    tell(a, OTHERS, Feedback.LOST)
    a.ev_command(Op.DENY_EV, 1, denied=1)
    a.post(wqe(100 * PMTU))

    def wire(frame):
        tell(a, OTHERS, Feedback.TRIMMED)
        return [] if ev_of(decode(frame)) % 4 == 0 else perfect(frame)

    log = converse(a, b, wire)
    assert_delivered(a, b, 100 * PMTU)
    assert QP not in paths.pool.held and a.counts()["retransmits"] > 10
    assert {ev_of(packet) for _, sender, packet in log if sender is a} == set(range(16)) - {1}


def test_holders_that_hear_only_of_losses_give_way_and_keep_their_denials():
    a, paths = with_other_qps()
    for qp in OTHERS:
        a.command(Op.DENY_EV, qp, EV.pack(k=1, denied=1))
    for _ in range(2):
        tell(a, OTHERS, Feedback.LOST)
        tell(a, [QP], Feedback.LOST)
        assert not paths.pool.free and QP not in paths.pool.held
        a.tick += AGE_TICKS
        a.run()
    [gave_way] = set(OTHERS) - set(paths.pool.held)
    state = paths.qps[gave_way]
    assert (state.health(0).active, state.health(1).denied, sum(state.active)) == (True, True, 15)
    tell(a, [QP], Feedback.LOST)
    assert a.ev_report(0)["doubt"] == 1
