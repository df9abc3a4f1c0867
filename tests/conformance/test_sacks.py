"""When a responder sends a SACK or a NACK, and what is in it (MRC 7.4.6, 7.5)."""

import pytest

from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_model.wire import Ecn, NackReason, Timestamp, encode

from .frames import psn
from .peer import CONTROL, ENTROPY, PACKET_SIZE, PMTU, TRIMMED, TRIMMED_LAST_HOP, trimmed


def test_a_new_responder_stands_one_before_the_first_psn(link):
    sack = link.state()
    assert sack.cack_psn == psn(-1)
    assert (sack.sack_offset, sack.reported, sack.ooo_count, sack.rcvd_bytes) == (0, [], 0, 0)


@pytest.mark.parametrize(
    ("trigger", "m", "rtx"), [({"ack_req": 1}, 0, 0), ({"ecn": Ecn.CE}, 1, 0), ({"rtx": 1}, 0, 1)]
)
def test_an_ack_request_a_mark_and_a_resend_each_draw_a_sack(rig, link, trigger, m, rtx):
    assert not rig.send(link.write(0), link.write(1, ecn=Ecn.ECT1))
    assert rig.send(link.write(3, **trigger)).sacks.each("m", "rtx", "pr") == [(m, rtx, 0)]


@pytest.mark.parametrize(("length", "threshold", "every"), [(1, 3072, 4), (1, 3071, 3), (1024, 2048, 3)])
def test_bytes_draw_a_sack_and_a_packet_counts_at_least_1024(rig, length, threshold, every):
    link = rig.connect(pmtu=1024, sack_bytes=threshold)
    sacks = []
    for n in range(2 * every + 2):
        sacks += rig.send(link.write(n, length=length, rtx=n == 1)).sacks.each("cack")
    assert sacks == [1, 1 + every, 1 + 2 * every]


def test_an_ack_request_that_overtook_others_is_answered_again_when_they_have_come(rig, link):
    assert rig.send(link.write(2, ack_req=1)).each("opcode", "cack") == [(0xDC, -1)]
    assert not rig.send(link.write(0))
    answers = rig.send(link.write(1))
    assert (answers.sacks.each("cack"), answers.acks.each("n")) == ([2], [2])
    assert not rig.send(link.write(4), link.write(3))


@pytest.mark.parametrize(("ip", "entropy"), [(6, ENTROPY), (4, ENTROPY & 0xFFFF)])
def test_the_fields_of_a_sack(rig, ip, entropy):
    link = rig.connect(ip=ip)
    rig.send(link.write(0), link.write(2), link.write(3, length=1, entropy=7))
    [sack] = rig.send(link.write(6, ack_req=1, entropy=0xA << 32 | ENTROPY)).sacks
    assert (sack.dest_qp, sack.n, sack.ip.dscp, sack.ack_req, sack.ts) == (
        link.attributes.number,
        0,
        CONTROL,
        0,
        0,
    )
    assert (sack.spdcid, sack.dpdcid) == (link.attributes.number, link.qp.number)
    assert (sack.cack, sack.ack_psn_offset, sack.reported, sack.ooo_count) == (0, 6, [2, 3, 6], 3)
    assert (sack.entropy, sack.tx_timestamp, sack.udp_length) == (entropy, 0x5A5A, 8 + 12 + 36 + 4)
    assert (sack.cc_type, sack.mpr, sack.rcv_cwnd_pen, sack.restore_cwnd) == (0, 0, 0, 0)


def test_rcvd_bytes_counts_udp_lengths_plus_40_and_is_rounded_up(rig, link):
    total = 0
    for n, (length, more) in enumerate([(168, {}), (1, {}), (PMTU, {}), (PMTU, {"timestamp": None})] * 3):
        total += PACKET_SIZE - PMTU + length + -length % 4 - 4 * len(more)
        [sack] = rig.send(link.write(n, length=length, body=more, rtx=1)).sacks
        assert sack.rcvd_bytes == -(-total // 256)


def test_the_bitmap_starts_at_the_lowest_packet_not_reported_and_is_pulled_back_at_the_top(rig, link):
    def sack_for(n):
        [sack] = rig.send(link.write(n, length=0, rtx=1)).sacks
        return sack.cack + sack.sack_offset, sack.reported

    rig.send(*(link.write(n, length=0) for n in (3, 62, 63, 100)))
    assert sack_for(127) == (-1, [3, 62])
    assert sack_for(126) == (63, [63, 100, 126])
    assert sack_for(10) == (63, [63, 100, 126])
    rig.send(link.write(20, length=0), link.write(30, length=0))
    assert sack_for(5) == (20, [20, 30, 62, 63])
    rig.send(link.write(0, length=0))
    assert sack_for(6) == (63, [63, 100, 126])


def test_the_bitmap_example_of_7_5_2_2(wide_rig):
    rig, link = wide_rig, wide_rig.connect(sack_bytes=4095)
    rig.send(*(link.write(n, length=0) for n in range(406)))
    rig.send(link.write(1000, length=0), *[link.probe()] * 6)
    [sack] = rig.send(*(link.write(n, length=0) for n in (673, 704, 705, 680))).sacks
    assert (sack.cack, sack.sack_offset, sack.reported) == (405, 268, [673, 680, 704, 705])
    assert sack.ack_psn_offset == 680 - 405


def test_a_probe_is_answered_with_its_id_whatever_its_psn(rig, link):
    rig.send(link.write(0), link.write(2))
    for number, probe_id in [(psn(1), 0x1234), (psn(500), 0xFFFE)]:
        [sack] = rig.send(link.probe(probe_id, number=number, timestamp=(77, 0, 1), ecn=Ecn.CE)).sacks
        assert (sack.pr, sack.ack_psn_offset & 0xFFFF, sack.psn) == (1, probe_id, 0)
        assert (sack.cack, sack.reported, sack.entropy, sack.tx_timestamp, sack.m) == (0, [2], ENTROPY, 77, 1)


@pytest.mark.parametrize("ip", [4, 6])
@pytest.mark.parametrize(("dscp", "reason", "rtx"), [(TRIMMED, 1, 0), (TRIMMED_LAST_HOP, 2, 1)])
def test_a_trimmed_packet_draws_a_nack_at_once(rig, ip, dscp, reason, rtx):
    link = rig.connect(ip=ip)
    sent_ns = rig.now_ns
    [nack] = rig.send(trimmed(link.write(4, rtx=rtx, ack_req=1), dscp))
    assert (nack.opcode, nack.nack_reason, nack.n, nack.nack_psn, nack.rtx) == (0xDD, reason, 4, psn(4), rtx)
    assert (nack.entropy, nack.tx_timestamp) == (ENTROPY & 0xFFFF if ip == 4 else ENTROPY, 0x5A5A)
    assert (nack.spdcid, nack.dpdcid) == (link.attributes.number, link.qp.number)
    assert (nack.size, nack.cc_type, nack.ip.dscp) == (PACKET_SIZE, 2, CONTROL)
    assert nack.time_ns - sent_ns < 1500


@pytest.mark.parametrize("ip", [4, 6])
def test_a_packet_trimmed_anywhere_after_its_bth_draws_a_nack_and_one_without_its_tseth_echoes_0(rig, ip):
    link = rig.connect(ip=ip, service_time=True)
    nacks = rig.send(*(trimmed(link.write(kept), keep_bytes=kept) for kept in range(9)))
    assert nacks.each("nack_reason", "n", "size") == [(1, kept, PACKET_SIZE) for kept in range(9)]
    assert nacks.each("tx_timestamp") == [0] * 8 + [pytest.approx(0x5A5A, abs=8)]


def test_a_trimmed_packet_changes_nothing_even_if_it_is_whole(rig, link):
    link.qp.post_receives(0)
    whole = link.write(0, imm=1, dscp=TRIMMED)
    stale_length = encode(link.write(100, dscp=TRIMMED))[:82]
    bad_key = link.write(1, dscp=TRIMMED, body={"r_key": 0})
    assert rig.send(whole, stale_length, bad_key).each("opcode", "n") == [(0xDD, 0), (0xDD, 100), (0xDD, 1)]
    sack = link.state()
    assert (sack.cack, sack.sack_offset, sack.ooo_count, sack.rcvd_bytes) == (-1, 0, 0, 0)
    assert (link.placed(0), rig.completions()) == (False, [])


def test_a_qp_may_send_no_trim_nacks(rig):
    link = rig.connect(trim_nacks=False)
    assert not link.qp.attributes.trim_nacks
    assert not rig.send(link.write(0, dscp=TRIMMED))
    assert (link.placed(0), rig.counter("rx_trimmed")) == (False, 1)


def test_the_code_points_can_be_set(rig, link):
    register = NIC_REGISTERS["dscp"]
    packed = register.pack(trimmed=5, trimmed_last_hop=6, control=7, trimmable=8, retransmit=9)
    for position, address in enumerate(register.addresses):
        rig.host.write_register(address, packed >> 32 * position & 0xFFFFFFFF)
    rig.sync()
    nacks = rig.send(*(link.write(0, dscp=dscp) for dscp in (5, 6, TRIMMED)))
    assert [(nack.nack_reason, nack.ip.dscp) for nack in nacks] == [(1, 7), (2, 7)]
    assert link.placed(0)
    [write] = link.post(1)
    assert (write.ip.dscp, rig.send(link.nack(write))[0].ip.dscp) == (8, 9)


def test_a_psn_beyond_the_window_can_be_nacked(rig):
    link = rig.connect(window_nacks=True)
    assert rig.send(link.write(128)).each("nack_reason", "n") == [(NackReason.PSN_OUT_OF_WINDOW, 128)]


def test_a_qp_in_error_answers_a_write_with_unexpected_event(rig, link):
    link.qp.fail()
    rig.sync()
    assert rig.send(link.write(0)).each("nack_reason", "n") == [(NackReason.UNEXPECTED_EVENT, 0)]
    assert not link.placed(0)


@pytest.mark.parametrize(
    ("length", "count", "reason"), [(1024, 10, NackReason.NO_PACKET_BUFFER), (0, 100, NackReason.NO_RESOURCE)]
)
@pytest.mark.parametrize("make_rig", ["rtl"], indirect=True)
def test_what_a_slow_memory_leaves_no_room_for_is_nacked_and_taken_later(make_rig, length, count, reason):
    """The model back end never lacks room."""
    rig = make_rig(memory_ns=1_000_000)
    link = rig.connect(pmtu=1024)

    def write(n):
        return link.write(n, length=length if n else 1024, ack_req=1, body={"va": rig.target.address})

    refused = rig.send(*map(write, range(count))).nacks
    assert {nack.nack_reason for nack in refused} == {reason}
    rig.run(5000)
    assert link.state().cack == refused[0].n - 1
    assert rig.send(write(refused[0].n)).sacks[0].cack >= refused[0].n


@pytest.mark.parametrize("make_rig", ["rtl"], indirect=True)
def test_every_write_that_overruns_a_lane_draws_a_nack_and_is_taken_later(make_rig):
    """Each duplicate's ACK waits for the memory, until the responder stands still and the lane fills."""
    rig = make_rig(memory_ns=40_000)
    link, count = rig.connect(service_time=True), 14
    for packet in [link.write(0, length=8)] * 19:
        rig.put(packet)
    for n in range(1, count):
        rig.put(link.write(n, length=8, rtx=n % 2))
        rig.put(link.probe())
    early = rig.run(30)
    overruns = early.nacks
    assert len(overruns) >= count - 4 and rig.counter("rx_overrun") >= 2 * len(overruns)
    for nack in overruns:
        assert (nack.nack_reason, nack.rtx, nack.entropy) == (
            NackReason.NO_PACKET_BUFFER,
            nack.n % 2,
            ENTROPY,
        )
        assert nack.tx_timestamp - 0x5A5A in range(8)

    nacked = set((early + rig.run(150)).nacks.each("n"))
    assert {n for n in range(count) if not link.placed(n, 8)} == nacked
    rig.send(*(link.write(n, length=8) for n in sorted(nacked)))
    rig.run(400)
    assert all(link.placed(n, 8) for n in range(count))


def test_without_service_time_a_timestamp_comes_back_as_it_was(rig, link):
    requests = [link.write(0, rtx=1), link.write(1, rtx=1, body={"timestamp": None})]
    assert rig.send(*requests).sacks.each("tx_timestamp") == [0x5A5A, 0]


@pytest.mark.parametrize("answer", ["sacks", "nacks"])
@pytest.mark.parametrize(
    ("timestamp", "base", "adjusted"),
    [(Timestamp(0xFFFE), 0xFFFE, True), (None, 0, True), (Timestamp(900, tsr=1), 900, False)],
    ids=["128_ns", "no_tseth", "other_resolution"],
)
def test_service_time_is_added_or_reported(wide_rig, answer, timestamp, base, adjusted):
    """The answer has to wait for a long write to leave, which is the time that it must own up to."""
    rig, link = wide_rig, wide_rig.connect(service_time=True, pmtu=1024, ports=(0,))
    request = link.write(0, length=0, rtx=1, body={"timestamp": timestamp})
    frame = encode(request if answer == "sacks" else trimmed(request))
    link.qp.post(link.work(1024))
    rig.run(4)
    arrived_ns = rig.now_ns + len(frame) * rig.byte_ns
    [reply] = getattr(rig.send(frame), answer)
    waited_ns = reply.time_ns - arrived_ns
    assert waited_ns > 1000
    added_ns = 128 * ((reply.tx_timestamp - base) & 0xFFFF)
    assert waited_ns - 700 < added_ns <= waited_ns + 128 if adjusted else added_ns == 0


@pytest.mark.parametrize("enabled", [True, False])
def test_a_crowded_responder_slows_its_peer_unless_the_qp_says_not_to(make_rig, enabled):
    rig = make_rig(crowded_bytes=512, crowded_penalty=99, gbps=25)
    link = rig.connect(flow_control=not enabled, pmtu=1024)
    link.qp.tune(flow_control=enabled)
    rig.sync()
    rig.put(link.write(0, length=1024))
    rig.put(link.write(1, length=0, rtx=1))
    assert rig.run(10).sacks.each("rcv_cwnd_pen", "restore_cwnd") == [(99, 1) if enabled else (0, 0)]
    assert link.state().rcv_cwnd_pen == 0


def test_a_provisioned_pkey_marks_reliability_packets(make_rig):
    rig = make_rig(control_pkey=0x7777)
    link = rig.connect()
    answers = rig.send(link.probe(pkey=0x7777))
    assert (answers.sacks.each("pkey"), answers.acks.each("pkey")) == ([0x7777], [0xFFFF])
    assert not rig.send(link.write(0, pkey=0x7777, ack_req=1))
