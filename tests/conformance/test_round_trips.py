"""Losses are found in round trips, whatever the timeout (MRC 7.4.5, 7.4.6)."""

import pytest

from mrcnic_firmware import Status

from .peer import PMTU
from .responder import LEARNING, Responder, first, is_probe, is_write

ROUND_TRIP_US = 20
"""At most, with the responder's usual delay."""


def resent(frames):
    return [write.n for write in frames.writes if write.rtx]


@pytest.mark.parametrize(
    ("losses", "resends", "round_trips"),
    [
        ([(1, is_write(3))], [3], 5),
        ([(1, is_write(3)), (5, is_probe)], [3], 8),
        ([(1, is_write(2))], [2], 5),
        ([(2, is_write(1))], [1, 1], 8),
        ([(2, is_write(1)), (2, is_write(2))], [1, 1, 2, 2], 8),
    ],
    ids=["last_packet", "probes", "hole", "resend", "two_resends"],
)
def test_a_lost_packet_probe_or_resend_is_found_in_round_trips(rig, losses, resends, round_trips):
    link, loses = rig.connect(**LEARNING), [first(*loss) for loss in losses]
    link.qp.post(link.work(4 * PMTU))
    sent = Responder(link, *loses).run(round_trips * ROUND_TRIP_US)
    assert rig.completions() == [(0, Status.OK)]
    assert (sorted(resent(sent)), [lose.left for lose in loses]) == (resends, [0] * len(loses))
    assert not rig.run(3 * ROUND_TRIP_US)


def test_a_hole_near_the_tail_is_resent_as_the_reorder_window_ends(rig):
    """No later packet and no probe is there to show it."""
    link = rig.connect(timeout=20, reorder_window_ns=30_000)
    link.post(1)
    rig.put(link.sack(*link.post(1)))
    assert not rig.run(29)
    assert rig.run(6).each("n", "rtx") == [(0, 1)]


@pytest.mark.parametrize(("acks_probes", "resends", "round_trips"), [(True, [], 5), (False, [0], 12)])
def test_a_lost_transport_ack_is_drawn_in_round_trips(rig, acks_probes, resends, round_trips):
    """MRC 7.4.6 promises a probe only a SACK, so in the end a duplicate must ask."""
    link = rig.connect(**LEARNING)
    lost = first(1, is_write(0))
    peer = Responder(link, withholds_ack=lambda frame: lost(frame) or (is_probe(frame) and not acks_probes))
    link.qp.post(link.work(1))
    sent = peer.run(round_trips * ROUND_TRIP_US)
    assert (rig.completions(), resent(sent), lost.left) == ([(0, Status.OK)], resends, 0)
    assert sent.probes


def test_probes_go_on_if_that_duplicate_draws_no_ack_either(rig):
    link = rig.connect(**LEARNING)
    link.qp.post(link.work(1))
    sent = Responder(link, withholds_ack=lambda frame: True).run(20 * ROUND_TRIP_US)
    kinds = "".join("p" if is_probe(frame) else "w" for frame in sent)
    assert "pwp" in kinds.replace("ww", "w"), kinds


def test_a_peer_that_answers_probes_but_takes_no_data_fails_the_qp(rig):
    link = rig.connect(retry_linear=2, retry_exponential=1, **LEARNING)
    link.qp.post(link.work(1))
    sent = Responder(link, is_write(0)).run(20 * ROUND_TRIP_US)
    assert rig.completions() == [(0, Status.RETRY_EXCEEDED)]
    assert (resent(sent), rig.counter("timeouts")) == ([0] * (1 + 3), 0)


def test_unanswered_probes_grow_rarer_and_spend_no_retry(rig):
    link = rig.connect(timeout=20, probe_delay_ns=16_000, retry_linear=0, retry_exponential=0)
    link.qp.post(link.work(1))
    times_ns = rig.run(470).probes.each("time_ns")
    assert len(times_ns) >= 25 and rig.completions() == []
    for start, doublings in zip(range(0, 24, 4), (0, 0, 0, 0, 1, 2), strict=True):
        four_gaps_ns = times_ns[start + 4] - times_ns[start]
        assert 0.9 < four_gaps_ns / (4 * 2000 << doublings) < 3.1


@pytest.mark.parametrize("delay_us", [8, 80])
def test_the_round_trip_is_learnt_whether_it_is_shorter_or_longer_than_was_assumed(rig, delay_us):
    link = rig.connect(**LEARNING | {"round_trip_ns": 40_000})
    peer = Responder(link, is_write(1), delay_us=delay_us)
    link.qp.post(link.work(1))
    assert bool(peer.run(1.6 * delay_us + 60).probes) == (delay_us > 40)
    link.qp.post(link.work(1))
    write, probe, *_ = peer.run(1.5 * delay_us + 20)
    learnt_us = (probe.time_ns - write.time_ns) / 1000 - 8
    assert delay_us * 9 / 8 - 1 < learnt_us < (delay_us + 5) * 9 / 8


@pytest.mark.parametrize(("second_delay_us", "waits_us"), [(10, (8, 16)), (40, (36, 48))])
def test_the_reorder_window_widens_with_the_spread_of_the_round_trips(rig, second_delay_us, waits_us):
    link = rig.connect(**LEARNING | {"probe_delay_ns": 0})
    peer = Responder(link, first(1, is_write(1)), delay_us=10)
    for delay_us, us in ((10, 20), (10, 2), (second_delay_us, 100)):
        peer.delay_us = delay_us
        link.qp.post(link.work(1))
        peer.run(us)
    *_, overtaker, again = peer.seen
    assert (overtaker.n, again.n, again.rtx) == (2, 1, 1)
    assert waits_us[0] < (again.time_ns - overtaker.time_ns) / 1000 - second_delay_us < waits_us[1]
