"""One NIC that receives frames made by hand."""

import pytest

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_model.lib.owner import Sampled
from mrcnic_model.wire import Ack, Ecn, Invalid, Nack, Opcode, Probe, Sack, Timestamp, Write

from .rig import BUFFER_BYTES, KEY, PMTU, QP, SINK, VIRTUAL, Host, bodies, frame, trimmed, write_frame

NEVER = (1 << 20) - 1


def reported(sack):
    return [sack.cack_psn + sack.sack_offset + bit for bit in range(64) if sack.sack_bitmap >> bit & 1]


def test_the_sack_example_of_7_5_2_2():
    b = Host(receive_psn=406, receive_mpr=8, sack_bytes=4095)
    for psn in range(800, 805):  # Five SACKs carry the lowest unreported PSN past 673.
        b.take(write_frame(psn, ack_req=1))
    (sack,) = bodies(b.take(*map(write_frame, (673, 704, 705, 680))), Sack)
    assert (sack.cack_psn, sack.sack_offset, sack.ack_psn_offset) == (405, 268, 680 - 405)
    assert (reported(sack), sack.ooo_count) == ([673, 680, 704, 705], 9)


def test_the_bitmap_moves_on_by_64_and_is_pulled_back_at_the_top():
    b = Host(receive_psn=1, receive_mpr=2)
    sacks = bodies(b.take(*(write_frame(psn, ack_req=1) for psn in range(200, 195, -1))), Sack)
    assert [sack.sack_offset for sack in sacks] == [0, 64, 128, 136, 136]
    assert reported(sacks[0]) == [0]
    assert reported(sacks[-1]) == [196, 197, 198, 199]


@pytest.mark.parametrize("trigger", [{}, {"ack_req": 1}, {"rtx": 1}, {"ecn": Ecn.CE}])
def test_sack_triggers_and_what_is_echoed(trigger):
    replies = Host().take(write_frame(5, 200, **trigger))
    assert len(replies) == len(trigger)
    for reply in replies:
        sack = reply.body
        assert (sack.entropy, sack.tx_timestamp, sack.ack_psn_offset) == (0x12345678, 777, 6)
        assert (reply.bth.rtx, sack.m) == ("rtx" in trigger, "ecn" in trigger)
        assert (reply.bth.psn, sack.rcvd_bytes, reply.envelope.ip.dscp) == (0xFFFFFF, 2, 48)


def test_a_small_packet_counts_1024_bytes_towards_a_sack():
    b = Host(sack_bytes=3072)
    assert [len(bodies(b.take(write_frame(psn)), Sack)) for psn in range(8)] == [0, 0, 0, 1] * 2


def test_an_ack_request_that_overtook_others_is_answered_again_when_the_holes_close():
    b = Host(sack_bytes=NEVER)
    assert [type(p.body) for p in b.take(write_frame(2, ack_req=1))] == [Sack]
    assert b.take(write_frame(0)) == []
    sack, ack = b.take(write_frame(1))
    assert (sack.body.cack_psn, ack.bth.psn, ack.body) == (2, 2, Ack(0x1F, 3))


@pytest.mark.parametrize(
    ("distance", "counter"),
    [
        (127, None),
        (128, "rx_out_of_window"),
        (-1, "rx_duplicates"),
        (1 - 2**23, "rx_duplicates"),
        (-(2**23), "rx_out_of_window"),
    ],
)
def test_the_window_of_6_3_1(distance, counter):
    b = Host(receive_psn=0xFFFFF0)
    replies = b.take(write_frame((0xFFFFF0 + distance) % 2**24))
    assert b.counts() == ({counter: 1} if counter else {})
    assert b.payload_writes == (counter is None)
    assert [type(p.body) for p in replies] == ([Sack, Ack] if counter == "rx_duplicates" else [])


def test_a_duplicate_is_not_written_or_counted_again():
    b = Host()
    first, second = bodies(b.take(write_frame(9, 200, ack_req=1), write_frame(9, 200)), Sack)
    assert (first, b.payload_writes) == (second, 1)


def test_a_probe_is_answered_whatever_its_psn():
    sack, _ = Host().take(frame(Opcode.PROBE, 0x123456, Probe(0xBEEF, QP, QP, Timestamp(9))))
    assert (sack.bth.psn, sack.body.pr, sack.body.ack_psn_offset & 0xFFFF, sack.body.tx_timestamp) == (
        0,
        1,
        0xBEEF,
        9,
    )


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(("dscp", "reason"), [(49, 1), (51, 2)])
@pytest.mark.parametrize("kept_bytes", [8, 1000], ids=["cut", "whole"])
def test_a_trimmed_packet_draws_a_nack_and_changes_nothing(version, dscp, reason, kept_bytes):
    b = Host(ipv6=version == 6)
    before = b.report()
    (nack,) = b.take(trimmed(write_frame(0, 200, rtx=1, version=version), dscp, kept_bytes))
    assert nack.body == Nack(reason, 0x12345678 if version == 6 else 0x5678, QP, QP, 0, 777)
    assert (nack.bth.rtx, nack.envelope.udp_length) == (1, 248)
    assert (b.report(), b.payload_writes) == (before, 0)


def test_trim_nacks_can_be_turned_off():
    b = Host(trim_nacks=0)
    assert (b.take(trimmed(write_frame(0))), b.counts()) == ([], {"rx_trimmed": 1})


def test_a_psn_beyond_the_window_draws_a_nack_if_that_is_asked_for():
    b = Host(window_nacks=1)
    (nack,) = bodies(b.take(write_frame(127), write_frame(128)), Nack)
    assert (nack.nack_reason, nack.nack_psn, b.payload_writes) == (0x0B, 128, 1)


def test_a_full_ledger_draws_a_nack_and_the_packet_is_taken_later():
    b = Host()
    b.nic.receive(0, write_frame(0))
    b.nic.receivers[0].step("frame", Sampled())
    b.nic.owners["dispatch"].step("lane", Sampled())
    b.nic.owners["responder"].step("request", Sampled(room=0))
    assert [nack.nack_reason for nack in bodies(b.packets(), Nack)] == [0x0A]
    b.take(write_frame(0, rtx=1))
    assert (b.counts(), b.payload_writes) == ({"rx_no_resource": 1}, 1)


def test_a_qp_that_failed_without_a_nak_tells_writers_so():
    b = Host()
    b.command(Op.FAIL_QP, QP)
    whole, cut = b.take(write_frame(0), trimmed(write_frame(1)), frame(Opcode.PROBE, 0, Probe(2, QP, QP)))
    assert [(p.body.nack_reason, p.envelope.udp_length) for p in (whole, cut)] == [(0x19, 44)] * 2


@pytest.mark.parametrize("kind", [Sack, Nack])
@pytest.mark.parametrize(
    ("service_time", "stamp", "echoed"),
    [
        (1, Timestamp(0xFFFE), 5),
        (1, Timestamp(777, tsr=1), 777),
        (1, None, 7),
        (1, Timestamp(777, ftype=2), 7),
        (0, Timestamp(777), 777),
        (0, None, 0),
    ],
)
def test_service_time_as_in_7_5_5_8(kind, service_time, stamp, echoed):
    b = Host(service_time=service_time)
    request = frame(Opcode.WRITE_ONLY, 5, Write(1, 1, 0, 0, 0, b"", stamp), ack_req=1)
    b.tick = 1000
    b.nic.receive(0, request if kind is Sack else trimmed(request))
    b.run()
    b.tick += 7
    assert [reply.tx_timestamp for reply in bodies(b.packets(), kind)] == [echoed]


def test_the_halves_of_the_echoed_entropy_can_be_swapped():
    b = Host()
    b.write("control", enabled=1, swap_entropy=1)
    (sack,) = b.take(write_frame(5, ack_req=1))
    assert (sack.body.entropy, sack.envelope.udp_sport) == (0x56781234, 0x5678)


def test_a_provisioned_pkey_is_for_reliability_packets_only():
    b = Host()
    b.write("fabric", control_pkey=0x1234)
    replies = b.take(frame(Opcode.PROBE, 0, Probe(2, QP, QP), pkey=0x1234), write_frame(0, pkey=0x1234))
    assert [(type(p.body), p.bth.pkey) for p in replies] == [(Sack, 0x1234), (Ack, 0xFFFF)]
    assert b.counts() == {"rx_unknown_qp": 1}


def test_a_full_lane_drops_or_nacks():
    b = Host()
    for sampled in (Sampled(overrun=1), Sampled(no_buffer=1)):
        b.nic.receive(0, write_frame(0))
        b.nic.receivers[0].step("frame", sampled)
    assert [nack.nack_reason for nack in bodies(b.packets(), Nack)] == [7]
    assert (b.counts(), b.payload_writes) == ({"rx_overrun": 1, "rx_no_buffer": 1}, 0)


REFUSED = {
    "unknown opcode": (frame(0xC4, 0, Invalid(bytes(8))), 0x61),
    "only, not dma_len": (write_frame(0, 4, body={"dma_len": 5}), 0x61),
    "only, above the PMTU": (write_frame(0, PMTU + 1), 0x61),
    "short first": (write_frame(0, 4, opcode=Opcode.WRITE_FIRST, body={"dma_len": 999}), 0x61),
    "first of one": (write_frame(0, PMTU, opcode=Opcode.WRITE_FIRST), 0x61),
    "empty last": (write_frame(0, 0, opcode=Opcode.WRITE_LAST, body={"dma_len": 512}), 0x61),
    "too long": (write_frame(0, PMTU, opcode=Opcode.WRITE_MIDDLE, body={"dma_len": 2**31 + 1}), 0x61),
    "stale key": (write_frame(0, body={"r_key": KEY + 0x100}), 0x62),
    "past the end": (write_frame(0, body={"va": VIRTUAL + SINK + BUFFER_BYTES - 3}), 0x62),
    "address wraps": (write_frame(0, body={"va": 2**64 - 2}), 0x62),
    "no receive WQE": (write_frame(0, 0, body={"imm": 1}), 0x63),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_draws_a_nak_and_fails_the_qp(case):
    request, syndrome = REFUSED[case]
    b = Host()
    naks = b.take(request, write_frame(1))
    assert [(nak.body, nak.bth.psn) for nak in naks] == [(Ack(syndrome, 0), 0)] * 2
    assert (b.counts(), b.payload_writes) == ({"rx_refused": 1, "rx_not_ready": 1}, 0)
    assert b.report()["send_state"] == QpState.ERROR


@pytest.mark.parametrize("region", [{"enabled": 0}, {"remote_write": 0}, {"pd": 1}])
def test_a_region_must_admit_the_peer_unless_the_write_is_empty(region):
    b = Host()
    b.set_region(**region)
    assert bodies(b.take(write_frame(0, 0), write_frame(1)), Ack) == [Ack(0x62, 1)]


def changed(whole, at, value):
    return whole[:at] + bytes([value]) + whole[at + 1 :]


V4, V6 = write_frame(0, version=4), write_frame(0)
DROPPED = {
    "MAC": (changed(V6, 5, 9), "rx_foreign"),
    "ethertype": (changed(V6, 12, 0x81), "rx_foreign"),
    "IPv6 address": (changed(V6, 53, 9), "rx_foreign"),
    "extension header": (changed(V6, 20, 43), "rx_foreign"),
    "IPv4 address": (changed(V4, 33, 9), "rx_foreign"),
    "options": (changed(V4, 14, 0x46), "rx_foreign"),
    "fragment": (changed(V4, 20, 0x20), "rx_foreign"),
    "UDP port": (changed(V4, 37, 0), "rx_foreign"),
    "half a UDP header": (V6[:60], "rx_foreign"),
    "half a BTH": (V6[:70], "rx_malformed"),
    "RC opcode": (changed(V4, 42, 0x0A), "rx_malformed"),
    "BTH version": (changed(V4, 43, 1), "rx_malformed"),
    "cut short": (V6[:-1], "rx_malformed"),
    "UDP length": (changed(V4, 39, 0), "rx_malformed"),
    "odd length": (frame(0xC4, 0, Invalid(bytes(5))), "rx_malformed"),
    "short SACK": (frame(Opcode.SACK, 0, Invalid(bytes(32))), "rx_malformed"),
    "trimmed BTH": (trimmed(V6, kept_bytes=0)[:-1], "rx_malformed"),
    "trimmed ACK": (frame(Opcode.ACK, 0, Ack(0x1F, 0), dscp=49), "rx_malformed"),
    "payload bit": (changed(V6, len(V6) - 5, 0), "rx_bad_icrc"),
    "QP with the same index": (write_frame(0, dest_qp=QP + 4), "rx_unknown_qp"),
    "unused QP": (write_frame(0, dest_qp=0), "rx_unknown_qp"),
    "P_Key": (write_frame(0, pkey=0xFFFE), "rx_unknown_qp"),
    "the other IP version": (V4, "rx_wrong_source"),
}


@pytest.mark.parametrize("case", DROPPED)
def test_each_drop_is_counted(case):
    dropped, counter = DROPPED[case]
    b = Host()
    assert (b.take(dropped), b.counts(), b.payload_writes) == ([], {counter: 1}, 0)


def test_padding_a_limited_pkey_and_a_wrong_ip_length_when_trimmed_are_accepted():
    b = Host()
    b.take(V6 + bytes(7), write_frame(1, pkey=0x7FFF), changed(trimmed(V6), 19, 0))
    assert (b.counts(), b.payload_writes) == ({"rx_trimmed": 1}, 2)
    b = Host(ipv6=0)
    b.take(changed(trimmed(V4), 16, 9))
    assert b.counts() == {"rx_trimmed": 1}
