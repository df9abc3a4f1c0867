"""Two model NICs and a wire."""

import pytest

from mrcnic_hw.abi.commands import RETRY_FOR_EVER, Balancer, Op, QpState
from mrcnic_hw.abi.rings import Status
from mrcnic_model.congestion.core import CLASSES
from mrcnic_model.congestion.window import WindowController
from mrcnic_model.wire import Ack, Opcode, Write, decode

from .rig import (
    CONFIG,
    DELAY_TICKS,
    KEY,
    PACKET_SIZE,
    PMTU,
    QP,
    SINK,
    SOURCE,
    SQ,
    VIRTUAL,
    Host,
    assert_delivered,
    converse,
    hostile,
    perfect,
    wqe,
)

OK, FLUSHED = Status.OK, Status.FLUSHED
LENGTHS = [0, 1, 255, 256, 257, 0, 3, 9000, 512, 30_001, 2, 20_000] * 2


def post_messages(sender, receiver):
    """Every other one has an immediate. Return their total length."""
    receiver.post_receives(len(LENGTHS) // 2)
    for n, length in enumerate(LENGTHS):
        sender.post(wqe(length, sum(LENGTHS[:n]), immediate=1000 + n if n % 2 else None))
    return sum(LENGTHS)


def assert_messages_completed(sender, receiver):
    sent = [(c["index"], c["status"]) for c in sender.completions if not c["receive"]]
    first = sender.context["send_msn"]
    assert sent == [((first + n) % 65536, OK) for n in range(len(LENGTHS))]
    received = [(c["immediate"], c["length"], c["status"]) for c in receiver.completions if c["receive"]]
    assert received == [(1000 + n, length, OK) for n, length in enumerate(LENGTHS) if n % 2]
    assert_delivered(sender, receiver, sum(LENGTHS))
    assert receiver.payload_writes == sum(-(-length // PMTU) for length in LENGTHS)


@pytest.mark.parametrize("ipv6", [0, 1])
def test_a_clean_wire_needs_no_resend(ipv6):
    a, b = Host(1, ipv6=ipv6), Host(2, ipv6=ipv6)
    post_messages(a, b)
    converse(a, b)
    assert_messages_completed(a, b)
    assert a.counts() == {"data_packets": sum(max(1, -(-length // PMTU)) for length in LENGTHS)}
    assert b.counts() == {}
    assert -256 < a.report()["inflight"] - (1 << 32) * (a.report()["inflight"] > 0) <= 0


def test_messages_are_cut_as_the_specification_says():
    a = Host(send_psn=100)
    a.post(wqe(2 * PMTU + 1, immediate=7), wqe(0), wqe(PMTU, immediate=8))
    packets = sorted(a.packets(), key=lambda packet: packet.bth.psn)
    seen = [
        (p.bth.opcode, p.bth.psn, p.body.msn, p.body.va - VIRTUAL - SINK, len(p.body.payload), p.body.dma_len)
        for p in packets
    ]
    assert seen == [
        (Opcode.WRITE_FIRST, 100, 1, 0, 256, 513),
        (Opcode.WRITE_MIDDLE, 101, 1, 256, 256, 513),
        (Opcode.WRITE_LAST_IMM, 102, 1, 512, 1, 513),
        (Opcode.WRITE_ONLY, 103, 2, 0, 0, 0),
        (Opcode.WRITE_ONLY_IMM, 104, 3, 0, 256, 256),
    ]
    assert [(p.body.rqmsn, p.body.imm) for p in packets] == [(1, None), (1, None), (1, 7), (2, None), (2, 8)]
    assert [p.bth.ack_req for p in packets] == [0, 0, 0, 0, 1], "small packets leave it to the last"
    assert a.report()["inflight"] == sum(p.envelope.udp_length + 40 for p in packets)


FAULTS = {
    "loss": ({"loss": 0.1}, "losses"),
    "trim": ({"trim": 0.2}, "nacks"),
    "duplicate": ({"duplicate": 0.2}, "rx_duplicates"),
    "corrupt": ({"corrupt": 0.05}, "rx_bad_icrc"),
    "all": ({"loss": 0.1, "trim": 0.1, "duplicate": 0.1, "mark": 0.3, "jitter_ticks": 200}, "probes"),
}


@pytest.mark.parametrize("balancer", Balancer)
@pytest.mark.parametrize(("fault", "probe_ticks"), [*((fault, 150) for fault in FAULTS), ("all", 0)])
def test_data_is_exact_both_ways_across_every_wrap(fault, probe_ticks, balancer):
    rates, counter = FAULTS[fault]
    numbers = {"send_psn": 0xFFFFF0, "send_msn": 0xFFFA, "send_rqmsn": 0xFFFD}
    numbers |= {"receive_psn": 0xFFFFF0, "receive_msn": 0xFFFFFA, "receive_rqmsn": 0xFFFD}
    a, b = (
        Host(n, balancer=balancer, probe_ticks=probe_ticks, retry_exponential=RETRY_FOR_EVER, **numbers)
        for n in (1, 2)
    )
    a.tick = b.tick = (1 << 32) - 100
    post_messages(a, b)
    post_messages(b, a)
    converse(a, b, hostile(balancer, **rates))
    assert_messages_completed(a, b)
    assert_messages_completed(b, a)
    assert a.counts()[counter if probe_ticks else "timeouts"] > 0
    # Once a last SACK has come through, every byte that was counted in has been counted out.
    a.post(wqe(0))
    converse(a, b)
    assert -256 < a.nic.owners["requester"].qps[QP].inflight <= 0


def test_reordering_by_half_a_round_trip_resends_nothing():
    a, b = Host(1), Host(2)
    post_messages(a, b)
    log = converse(a, b, hostile(1, jitter_ticks=DELAY_TICKS))
    assert_messages_completed(a, b)
    assert max(getattr(packet.body, "ooo_count", 0) for _, _, packet in log) > 10
    assert "retransmits" not in a.counts()


def test_an_immediate_is_delivered_only_after_all_earlier_data():
    a, b = Host(1), Host(2)
    b.post_receives(2)
    a.post(wqe(PMTU), wqe(4, PMTU, immediate=1), wqe(0, immediate=2))
    late, *others = sorted((frame for _, frame in a.send()), key=lambda frame: decode(frame).bth.psn)
    b.take(*reversed(others))
    assert (b.payload_writes, b.completions) == (1, [])
    b.stalled = True
    assert [packet.bth.opcode for packet in b.take(late)] == [Opcode.SACK]
    assert b.completions == []
    b.stalled = False
    assert [packet.body for packet in b.packets()] == [Ack(0x1F, 3)]
    assert [(c["index"], c["immediate"]) for c in b.completions] == [(1, 1), (2, 2)]


def test_a_sack_completes_nothing_and_a_lost_ack_is_drawn_again():
    a, b = Host(1), Host(2)
    a.post(wqe(1000))
    log = converse(a, b, lambda f: [] if decode(f).bth.opcode == Opcode.ACK and a.tick < 100 else perfect(f))
    resends = [(tick, p.bth.psn) for tick, _, p in log if isinstance(p.body, Write) and p.bth.rtx]
    assert resends == [(2 * DELAY_TICKS + 512, 3)]
    assert (a.statuses(), b.payload_writes) == ([OK], 4)


def test_a_probe_finds_a_lost_tail_before_the_timeout():
    a, b = Host(1, probe_ticks=100), Host(2)
    a.post(wqe(3 * PMTU))
    log = converse(a, b, lambda f: [] if a.tick == 0 and decode(f).bth.psn == 2 else perfect(f))
    probes = [tick for tick, _, packet in log if packet.bth.opcode == Opcode.PROBE]
    assert 100 == probes[0] <= probes[-1] <= 100 + 2 * DELAY_TICKS
    assert a.counts() == {"data_packets": 3, "probes": len(probes), "losses": 1, "retransmits": 1}
    assert_delivered(a, b, 3 * PMTU)


def test_only_signaled_work_is_completed():
    a, b = Host(1), Host(2)
    a.post(*(wqe(1, n, signaled=n % 10 == 9) for n in range(30)))
    converse(a, b)
    assert [c["index"] for c in a.completions] == [10, 20, 30]
    assert not a.report()["fetching"]


LOCAL_ERRORS = [
    ({"opcode": 9}, Status.LOCAL_QP_OPERATION_ERROR),
    ({"length": (1 << 31) + 1}, Status.LOCAL_LENGTH_ERROR),
    ({"length": 1 << 31}, Status.LOCAL_PROTECTION_ERROR),
    ({"local_key": KEY + CONFIG.regions}, Status.LOCAL_PROTECTION_ERROR),
    ({"local_address": VIRTUAL + SOURCE - 1}, Status.LOCAL_PROTECTION_ERROR),
]
REMOTE_ERRORS = [
    ({"remote_key": KEY + 1}, Status.REMOTE_ACCESS_ERROR),
    ({"immediate": 5}, Status.REMOTE_OPERATION_ERROR),
]


@pytest.mark.parametrize(("fields", "status"), LOCAL_ERRORS + REMOTE_ERRORS)
def test_a_bad_wqe_takes_the_error_and_the_rest_are_flushed(fields, status):
    a, b = Host(1, ports=1), Host(2)
    a.post_receives(1)
    a.post(wqe(4), wqe(**{"length": 4} | fields), wqe(4, signaled=0))
    converse(a, b)
    a.post(wqe(4))
    assert [c["status"] for c in a.completions if not c["receive"]] == [OK, status, FLUSHED, FLUSHED]
    assert [c["status"] for c in a.completions if c["receive"]] == [FLUSHED]
    assert a.report()["send_state"] == a.report()["receive_state"] == QpState.ERROR


def test_too_many_immediates_are_an_invalid_request():
    a, b = Host(1, ports=1), Host(2, immediates=2)
    b.post_receives(3)
    a.post(wqe(4), *(wqe(4, immediate=n) for n in range(3)))
    converse(a, b, lambda f: [] if a.tick == 0 and decode(f).bth.psn == 0 else perfect(f))
    assert a.statuses() == [Status.REMOTE_INVALID_REQUEST, FLUSHED, FLUSHED, FLUSHED]
    assert b.statuses() == [FLUSHED] * 3


@pytest.mark.parametrize("refused", [range(SQ, SQ + 512), range(SOURCE, SINK)], ids=["wqe", "payload"])
def test_a_refused_read_is_a_local_access_error(refused):
    a, b = Host(1), Host(2)
    a.refused = refused
    a.post(wqe(4))
    assert converse(a, b) == []
    assert a.statuses() == [Status.LOCAL_ACCESS_ERROR]
    assert a.counts().get("read_errors", 0) == (SOURCE in refused)


def test_a_refused_write_is_never_acknowledged_or_delivered():
    a, b = Host(1, ports=1), Host(2)
    b.refused = range(SINK + 4, SINK + 8)
    b.post_receives(1)
    a.post(wqe(4), wqe(4, 4, immediate=9))
    converse(a, b)
    assert a.statuses() == [OK, Status.REMOTE_OPERATION_ERROR]
    assert [(c["status"], c["immediate"]) for c in b.completions] == [(FLUSHED, 0)]
    assert b.counts() == {"write_errors": 1}


def test_a_failed_qp_flushes_and_can_be_set_again():
    a, b = Host(1), Host(2)
    a.post(wqe(4))
    a.command(Op.FAIL_QP, QP)
    a.post_receives(1)
    assert len(a.packets()) == 1
    assert a.statuses() == [FLUSHED, FLUSHED]
    a.set_qp()
    a.posted = 1
    a.post(wqe(4))
    converse(a, b)
    assert a.statuses() == [FLUSHED, FLUSHED, OK]


def test_a_long_outage_is_made_good_in_one_round():
    """Its timeouts back off until they are far longer than the 16 bits in which packets' ages are kept."""
    a, b = Host(1, retry_exponential=RETRY_FOR_EVER, path_probe_ticks=100), Host(2)
    a.post(wqe(30 * PMTU))
    log = converse(a, b, lambda f: perfect(f) if a.tick > 1 << 20 else [])
    assert a.counts()["timeouts"] == 8 + 10  # Eight of 512 ticks and ten doubled ones pass 2^20.
    resent = [p.bth.psn for tick, _, p in log if tick > 1 << 20 and isinstance(p.body, Write)]
    assert sorted(resent) == list(range(30))
    assert (a.statuses(), b.payload_writes) == ([OK], 30)
    assert_delivered(a, b, 30 * PMTU)


def test_the_congestion_control_can_be_replaced(monkeypatch):
    class TwoPackets(WindowController):
        def react(self, signal):
            self.cwnd = 2 * PACKET_SIZE

    monkeypatch.setitem(CLASSES, "nscc", TwoPackets)
    a, b = Host(1), Host(2)
    a.post(wqe(100 * PMTU))
    converse(a, b)
    assert_delivered(a, b, 100 * PMTU)
    assert a.report()["cwnd"] == 2 * PACKET_SIZE
