"""What a requester sends, and how its work completes (MRC 6.2)."""

import pytest

from mrcnic_firmware import Status
from mrcnic_model.wire import Ecn, Opcode

from .frames import msn, rqmsn
from .peer import NO_TRIM, PMTU, REMOTE_ADDRESS, REMOTE_KEY, RETRANSMIT, TRIMMABLE
from .rig import SOURCE


@pytest.mark.parametrize("pmtu", [256, 512, 1024])
def test_a_message_is_cut_at_the_smaller_pmtu_and_each_packet_says_where_it_goes(rig, pmtu):
    link = rig.connect(pmtu=1024, offers={"pmtu": pmtu})
    length = 3 * pmtu + 5
    link.qp.post(link.work(length, offset=3))
    writes = rig.run(20).in_psn_order()
    assert writes.each("n", "opcode") == [(0, 0xC6), (1, 0xC7), (2, 0xC7), (3, 0xC8)]
    assert [len(write.payload) for write in writes] == [pmtu, pmtu, pmtu, 5]
    assert b"".join(writes.each("payload")) == SOURCE[3 : 3 + length]
    assert writes.each("va") == [REMOTE_ADDRESS + n * pmtu for n in range(4)]
    assert writes.each("pad_count") == [0, 0, 0, 3]
    assert set(writes.each("r_key", "dma_len", "msn")) == {(REMOTE_KEY, length, msn(0) & 0xFFFF)}


def test_opcodes_and_message_numbers(link):
    shapes = [(0, None), (0, 7), (PMTU, None), (PMTU + 1, 8), (2 * PMTU, None), (1, 9)]
    writes = link.post(*(link.work(length, immediate=immediate) for length, immediate in shapes))
    assert writes.each("n") == list(range(8))
    assert writes.each("opcode") == [0xCA, 0xCB, 0xCA, 0xC6, 0xC9, 0xC6, 0xC8, 0xCB]
    assert writes.each("imm") == [None, 7, None, None, 8, None, None, 9]
    assert writes.each("msn") == [msn(message) & 0xFFFF for message in (0, 1, 2, 3, 3, 4, 4, 5)]
    assert [writes[n].rqmsn for n in (1, 3, 4, 7)] == [rqmsn(0), rqmsn(1), rqmsn(1), rqmsn(2)]


@pytest.mark.parametrize("ip", [4, 6])
def test_the_headers_of_a_write(rig, ip):
    link = rig.connect(ip=ip, pkey=0x8123)
    [write] = link.post(PMTU)
    own = rig.nic.ipv4 if ip == 4 else rig.nic.ipv6
    assert (write.eth_src, write.eth_dst) == (rig.nic.mac.to_bytes(6), rig.peer.mac.to_bytes(6))
    assert (write.ip.src, write.ip.dst, write.ip.checksum_ok) == (own.packed, rig.peer.ips[ip].packed, True)
    assert (write.ip.dscp, write.ip.ecn, write.outer) == (TRIMMABLE, Ecn.ECT0, None)
    assert (write.udp_dport, write.udp_length) == (4971, 8 + 12 + 4 + 4 + 16 + PMTU + 4)
    assert (write.dest_qp, write.pkey, write.rtx, write.variant) == (link.attributes.number, 0x8123, 0, 0)


def test_a_timestamp_counts_128_ns_and_is_taken_within_half_a_microsecond_of_sending(link):
    writes = link.post(12 * PMTU)
    assert len(writes) == 12
    for write in writes:
        assert (write.ts, write.timestamp.tsr, write.timestamp.ftype) == (1, 0, 1)
        assert 0 <= write.time_ns - 128 * write.timestamp.tx_timestamp < 500 + 128


def test_the_udp_port_can_be_set(make_rig):
    rig = make_rig(udp_port=4791)
    link = rig.connect()
    assert link.post(1).each("udp_dport") == [4791]
    elsewhere = link.write(0, ack_req=1)
    elsewhere.envelope.udp_dport = 4971
    assert not rig.send(elsewhere)
    assert rig.send(link.write(0, ack_req=1)).each("udp_dport") == [4791, 4791]


@pytest.mark.parametrize(
    ("options", "dscp"),
    [({}, TRIMMABLE), ({"trimmable": False}, NO_TRIM), ({"offers": {"trim_nacks": False}}, NO_TRIM)],
)
def test_the_classes_of_table_7_8(rig, options, dscp):
    link = rig.connect(**options)
    [write] = link.post(1)
    [again] = rig.send(link.nack(write, 0x07))
    assert (write.ip.dscp, again.ip.dscp) == (dscp, RETRANSMIT)


def test_a_sender_that_goes_idle_asks_for_an_ack(link):
    unsignaled = (link.work(packets * PMTU, signaled=False) for packets in (3, 2))
    assert link.post(*unsignaled).each("ack_req") == [0, 0, 0, 0, 1]
    assert link.post(1).each("opcode", "ack_req") == [(Opcode.WRITE_ONLY, 1)]


def test_each_of_eight_signaled_messages_asks_for_an_ack(link):
    assert link.post(*[2 * PMTU] * 8).each("ack_req") == [0, 1] * 8


@pytest.mark.parametrize(("size", "asks"), [(164, 0), (168, 1)])
def test_small_messages_leave_the_asking_to_the_last(link, size, asks):
    writes = link.post(link.work(40 * PMTU, signaled=False), size, size, size)
    assert writes.each("ack_req")[40:] == [asks, asks, 1]


@pytest.mark.parametrize(
    ("signaled", "asking"),
    [({0}, [19]), ({2, 5}, [21]), ({21}, []), ({22}, [22]), (range(30), [19, *range(22, 29)])],
)
def test_in_a_long_queue_a_signaled_message_is_asked_for_within_19_packets(link, signaled, asking):
    """All 30 are fetched while the first, long message is sent."""
    short = (link.work(PMTU, signaled=n in signaled) for n in range(30))
    writes = link.post(link.work(40 * PMTU, signaled=False), *short)
    assert [write.n - 40 for write in writes if write.ack_req] == [*asking, 29]


def test_the_message_before_a_bad_wqe_asks_for_an_ack(rig, link):
    writes = link.post(link.work(2 * PMTU, signaled=False), link.work(1, local_key=rig.source.key ^ 1 << 20))
    assert writes.each("n", "ack_req") == [(0, 0), (1, 1)]
    link.finish(writes)
    assert rig.completions() == [(1, Status.LOCAL_PROTECTION_ERROR)]


def test_work_completes_in_posted_order_and_only_on_a_transport_ack(rig, link):
    writes = link.post(2 * PMTU, 1, 0, 1)
    rig.send(*(link.sack(write) for write in reversed(writes)))
    assert link.qp.query()["outstanding"] == 0
    assert rig.completions() == []
    rig.send(link.ack(2, 1))
    assert rig.completions() == [(0, Status.OK), (1, Status.OK)]
    rig.send(link.ack(1, 0), link.ack(2, 1))
    assert rig.completions() == []
    rig.send(link.ack(4, 3))
    assert rig.completions() == [(2, Status.OK), (3, Status.OK)]


def test_an_ack_within_a_message_completes_nothing(rig, link):
    link.post(3 * PMTU)
    rig.send(link.ack(1, -1))
    assert (rig.completions(), link.qp.query()["outstanding"]) == ([], 1)


def test_unsignaled_work_is_silent(rig, link):
    link.finish(link.post(link.work(1, signaled=False), link.work(1), link.work(1, signaled=False)))
    assert rig.completions() == [(1, Status.OK)]


def test_every_ring_wraps(rig):
    cq = rig.nic.create_cq(16)
    link = rig.connect(cq=cq, send_entries=8, receive_entries=8)
    for first in range(0, 42, 6):
        six = range(first, first + 6)
        writes = link.post(*(link.work(4, offset=n) for n in six))
        assert writes.each("n", "payload") == [(n, SOURCE[n : n + 4]) for n in six]
        link.finish(writes)
        link.qp.post_receives(*six)
        rig.send(*(link.write(n, length=0, imm=n, nth_imm=n) for n in six))
        expected = [(n, False, 0) for n in six] + [(n, True, n) for n in six]
        assert [(done.wr_id, done.receive, done.immediate) for done in cq.poll()] == expected
