"""How a requester finds and makes good a loss (MRC 7.4.1 to 7.4.6)."""

from itertools import pairwise

import pytest

from mrcnic_firmware import Congestion, QpFailed, State, Status
from mrcnic_model.wire import NackReason, Opcode

from .frames import Frames, psn
from .peer import PACKET_SIZE, PMTU, TRIMMABLE

RETRIABLE = [reason for reason in NackReason if reason is not NackReason.UNEXPECTED_EVENT]
SLACK_NS = 700


def gaps_ns(frames):
    return [later - earlier for earlier, later in pairwise(frames.each("time_ns"))]


@pytest.mark.parametrize(
    ("timeout", "linear", "exponential", "multiples"),
    [(3, 2, 3, [1, 1, 1, 2, 4, 8]), (4, 0, 0, [1]), (4, 0, 2, [1, 2, 4]), (3, 7, 0, [1] * 8)],
)
def test_a_silent_peer_is_retried_and_given_up_at_the_times_of_table_7_1(
    rig, timeout, linear, exponential, multiples
):
    link = rig.connect(timeout=timeout, retry_linear=linear, retry_exponential=exponential)
    waits_ns = [multiple * 1024 << timeout for multiple in multiples]
    link.qp.post(link.work(1))
    writes = rig.run(sum(waits_ns) / 1000)
    assert writes.each("n", "rtx") == [(0, 0)] + [(0, 1)] * (linear + exponential)
    assert gaps_ns(writes) == pytest.approx(waits_ns[:-1], abs=SLACK_NS)
    assert rig.completions() == []
    assert not rig.run(3 + len(multiples) * SLACK_NS / 1000)
    assert rig.completions() == [(0, Status.RETRY_EXCEEDED)]
    assert rig.nic.poll_events() == [QpFailed(link.qp.number, 0)]


def test_each_qp_has_a_timeout_of_its_own(rig):
    links = [rig.connect(timeout=timeout) for timeout in (3, 5)]
    for link in links:
        link.qp.post(link.work(1))
    writes = rig.run(50).each("dest_qp", "rtx")
    assert [writes.count((link.attributes.number, 1)) for link in links] == [5, 1]


def test_progress_gives_back_the_retries_and_the_plain_timeout(rig):
    link = rig.connect(timeout=3, retry_linear=0, retry_exponential=2)
    for message in range(2):
        link.qp.post(link.work(1))
        writes = rig.run(30)
        assert gaps_ns(writes) == pytest.approx([8192, 16384], abs=SLACK_NS)
        link.finish(writes)
        assert rig.completions() == [(message, Status.OK)]
    assert not rig.run(40)


@pytest.mark.parametrize(
    "stopped_by",
    [{}, {"congestion": Congestion(max_cwnd_bytes=120 * PACKET_SIZE), "peer_sack_bytes": 4096}],
    ids=["its_end", "a_large_window"],
)
def test_a_qp_is_not_timed_while_it_streams_and_is_once_it_stops(rig, stopped_by):
    """The timer starts as the last packet is chosen, which the queues put up to 15 us before it leaves."""
    link = rig.connect(timeout=5, probe_delay_ns=25_000, **stopped_by)
    link.qp.post(link.work((128 if stopped_by else 120) * PMTU))
    frames = rig.run(160)
    stream, probe, again = Frames(frames[:120]), frames[120], frames.writes[120]
    assert stream.writes.in_psn_order().each("n", "rtx") == [(n, 0) for n in range(120)]
    assert sum(stream.each("ack_req")) == (0 if stopped_by else 1)
    assert stream[-1].time_ns - stream[0].time_ns > 2 * 32_768
    assert (probe.opcode, again.n, again.rtx) == (Opcode.PROBE, 0, 1)
    assert -15_000 < probe.time_ns - stream[-1].time_ns - 25_000 < SLACK_NS
    assert -15_000 < again.time_ns - stream[-1].time_ns - 32_768 < 10_000  # The RTL first scans the window.


def test_a_qp_that_knows_of_a_loss_is_timed_while_it_streams(rig):
    link = rig.connect(timeout=5)
    link.qp.post(link.work(128 * PMTU))
    rig.put(link.nack(rig.run(6).in_psn_order()[0]))
    writes = rig.run(60).each("n", "rtx")
    assert writes.count((0, 1)) == 2
    assert (127, 0) not in writes


def test_a_window_that_shrinks_below_what_drew_no_sack_is_opened_by_a_probe(rig):
    nscc = Congestion(enabled=True, max_cwnd_bytes=16 * PACKET_SIZE, base_rtt_ns=2048, target_ns=5120)
    link = rig.connect(congestion=nscc, peer_sack_bytes=2048, probe_delay_ns=40_000)
    writes = link.post(32 * PMTU)
    assert writes.each("ack_req") == [0] * 16
    link.receive(*writes[:13])
    assert not rig.send(link.sack(writes[13], rcv_cwnd_pen=127))
    link.receive(*writes)
    [probe] = rig.run(40)
    assert rig.send(link.sack(probe)).writes.in_psn_order()[0].n == 16


def test_a_timeout_resends_only_what_was_not_sacked(rig):
    link = rig.connect(timeout=5)
    writes = link.post(4 * PMTU)
    rig.send(link.sack(writes[1]), link.sack(writes[3]))
    assert sorted(rig.run(30).each("n", "rtx")) == [(0, 1), (2, 1)]


def test_a_lost_transport_ack_is_drawn_again(rig):
    link = rig.connect(timeout=4)
    [write] = link.post(1)
    rig.send(link.sack(write))
    assert rig.run(16).each("n", "rtx", "ack_req") == [(0, 1, 1)]


@pytest.mark.parametrize("reason", RETRIABLE, ids=lambda reason: reason.name)
def test_a_nack_draws_the_same_packet_on_another_ev_until_the_retries_are_spent(rig, reason):
    link = rig.connect(retry_linear=2, retry_exponential=1, ports=(0,), evs_per_port=2, balancer="oblivious")
    last = first = link.post(link.work(PMTU + 1, immediate=5), 1)[0]
    same = ("n", "opcode", "msn", "rqmsn", "va", "r_key", "dma_len", "payload")
    for _ in range(3):
        again = rig.send(link.nack(last, reason))
        assert again.each(*same) == Frames([first]).each(*same)
        assert (again[0].rtx, again[0].ev != last.ev) == (1, True)
        last = again[0]
    assert not rig.send(link.nack(last, reason))
    assert rig.completions() == [(0, Status.RETRY_EXCEEDED), (1, Status.FLUSHED)]


def test_25_exponential_retries_are_never_spent(rig):
    """Its window is below a packet, so that it does not hold back, and has no pauses either."""
    small = {"pmtu": 2 * PMTU, "congestion": Congestion(max_cwnd_bytes=PMTU)}
    link = rig.connect(retry_linear=0, retry_exponential=25, **small)
    [write] = link.post(1)
    for _ in range(70):
        [write] = rig.send(link.nack(write))
    link.finish([write])
    assert rig.completions() == [(0, Status.OK)]


def test_nacks_of_a_packet_behind_the_oldest_are_not_counted(rig):
    link = rig.connect(retry_linear=1, retry_exponential=0)
    write = link.post(2 * PMTU)[1]
    for _ in range(3):
        [write] = rig.send(link.nack(write))
    assert link.qp.state is State.RTS


def test_unexpected_event_fails_the_qp_at_once(rig, link):
    writes = link.post(1, 1)
    assert not rig.send(link.nack(writes[0], NackReason.UNEXPECTED_EVENT))
    assert rig.completions() == [(0, Status.REMOTE_OPERATION_ERROR), (1, Status.FLUSHED)]


def test_a_nack_sets_the_timer_back_to_its_plain_value(rig):
    link = rig.connect(timeout=3, retry_linear=0, retry_exponential=7)
    link.qp.post(link.work(1))
    writes = rig.run(30)
    assert len(writes) == 3
    rig.put(link.nack(writes[-1]))
    assert gaps_ns(rig.run(15)) == pytest.approx([8192], abs=SLACK_NS)


def test_a_nack_of_a_packet_known_to_have_arrived_or_already_resent_draws_nothing(rig, link):
    writes = link.post(4 * PMTU)
    rig.send(link.sack(writes[0]), link.sack(writes[2]))
    assert rig.send(*map(link.nack, [writes[0], writes[2], writes[3], writes[3]])).each("n") == [3]


@pytest.mark.parametrize("arrives_after_all", [False, True])
def test_a_resend_waits_for_the_window_and_is_cancelled_by_a_sack(rig, arrives_after_all):
    link = rig.connect(congestion=Congestion(max_cwnd_bytes=3 * PACKET_SIZE, enabled=True))
    writes = link.post(3 * PMTU)
    assert not rig.send(link.nack(writes[1]))
    assert link.qp.query()["resends"] == 1
    link.receive(*[writes[1]] * arrives_after_all, writes[2])
    assert rig.send(link.sack(writes[0])).each("n", "rtx") == ([] if arrives_after_all else [(1, 1)])


def test_the_first_resend_after_a_timeout_passes_a_shut_window(rig):
    link = rig.connect(timeout=5, congestion=Congestion(max_cwnd_bytes=3 * PACKET_SIZE, enabled=True))
    writes = link.post(3 * PMTU)
    rig.send(link.sack(writes[1], rcvd_bytes=0), link.sack(writes[2], rcvd_bytes=0))
    assert not rig.send(link.nack(writes[0]))
    assert rig.run(35).each("n", "rtx") == [(0, 1)]


def test_reordering_resends_nothing_and_a_loss_is_resent_once(rig):
    link = rig.connect(reorder_window_ns=10_000)
    writes = link.post(4 * PMTU)
    assert not rig.send(*(link.sack(writes[n]) for n in (3, 2)))
    link.receive(writes[1])
    resent = []
    for _ in range(4):
        resent += rig.run(12).each("n", "rtx")
        resent += rig.send(link.sack(*link.post(1))).each("n", "rtx")
    assert resent == [(0, 1)]


def test_a_bitmap_may_start_anywhere_and_the_packet_that_drew_it_counts_too(rig):
    link = rig.connect(timeout=8)
    writes = link.post(100 * PMTU)
    rig.send(
        link.sack(
            writes[0], cack_psn=psn(9), ack_psn_offset=90, sack_offset=-8, sack_bitmap=~(1 << 9) % 2**64
        ),
        link.sack(writes[0], cack_psn=psn(9), ack_psn_offset=-4, sack_offset=56, sack_bitmap=2**33 - 3),
    )
    assert sorted(rig.run(280).each("n")) == [10, 66, 98]


def test_a_probe_takes_no_psn_and_its_answer_finds_a_lost_tail(rig):
    link = rig.connect(probe_delay_ns=20_000, reorder_window_ns=5000)
    writes = link.post(2 * PMTU)
    link.receive(writes[0])
    probe = rig.run(20)[0]
    assert (probe.opcode, probe.psn, probe.dest_qp) == (0xDE, 0, link.attributes.number)
    assert (probe.spdcid, probe.dpdcid, probe.ip.dscp) == (link.qp.number, link.attributes.number, TRIMMABLE)
    answer = link.sack(probe)
    answer.bth.psn = psn(1)
    assert rig.send(answer).writes.each("n", "rtx") == [(1, 1)]
    assert link.post(1).each("n") == [2]
    assert rig.run(20).probes[0].probe_id != probe.probe_id
