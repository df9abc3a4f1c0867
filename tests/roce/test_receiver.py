import pytest
from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether

from mrcnic_firmware import Dcqcn, QpFailed, State, Status
from mrcnic_model import wire
from mrcnic_model.wire import RcOpcode, Syndrome
from tests.conformance.peer import PMTU, data
from tests.conformance.test_sources import other_sources, sent_from

from .rig import ACK, RNR, SEQUENCE


def answers(frames):
    return frames.each("syndrome", "n", "aeth_msn")


def test_a_message_is_placed_from_the_reth_of_its_first_packet(rig, link):
    assert answers(rig.send(*link.message(0, 5))) == [(ACK, 4, 1)]
    assert all(link.placed(n) for n in range(5))


def test_the_header_bits_that_other_nics_set_are_ignored(rig):
    link = rig.connect(ip=4)
    for packet in link.message(0, 3):
        frame = Ether(wire.encode(packet))
        bth = frame[BTH]
        bth.solicited = bth.migreq = bth.fecn = bth.becn = 1
        bth.resv6, bth.resv7 = 0x3F, 0x7F
        del bth.icrc
        replies = rig.send(bytes(frame))
    assert answers(replies) == [(ACK, 2, 1)] and all(link.placed(n) for n in range(3))


def test_a_gap_draws_one_nak_and_nothing_after_it_is_placed(rig, link):
    packets = link.message(0, 6)
    assert answers(rig.send(packets[0], *packets[2:])) == [(SEQUENCE, 1, 0)]
    assert not any(link.placed(n) for n in range(1, 6)) and rig.counter("rx_out_of_sequence") == 4
    assert answers(rig.send(packets[1], *packets[3:])) == [(SEQUENCE, 2, 0)], "the next gap draws its own"
    assert answers(rig.send(*packets[2:])) == [(ACK, 5, 1)]
    assert all(link.placed(n) for n in range(6))


def test_a_duplicate_is_acknowledged_and_neither_written_nor_delivered_again(rig, link):
    link.qp.post_receives(0, 1)
    rig.send(link.write(0, imm=5), link.write(1))
    rig.target.write(bytes(PMTU))
    assert answers(rig.send(link.write(0, imm=5))) == [(ACK, 1, 2)]
    assert not link.placed(0) and rig.completions() == [(0, Status.OK)] and rig.counter("rx_duplicates") == 1


def test_half_of_all_psns_are_duplicates(rig, link):
    assert answers(rig.send(link.write(-(1 << 23)))) == [(ACK, -1, 0)]
    assert answers(rig.send(link.write((1 << 23) - 1))) == [(SEQUENCE, 0, 0)]


def test_an_immediate_without_a_receive_draws_an_rnr_nak(rig):
    link = rig.connect(rnr_timer=12)
    first = link.write(0, RcOpcode.WRITE_FIRST, reth={"dma_len": PMTU + 9}, ack_req=0)
    last = link.write(1, RcOpcode.WRITE_LAST_IMM, length=9, imm=0xABC)
    assert answers(rig.send(first, last, link.write(2))) == [(RNR | 12, 1, 0)]
    link.qp.post_receives(4)
    assert answers(rig.send(last)) == [(ACK, 1, 1)] and link.placed(1, 9)
    assert [(each.wr_id, each.immediate, each.length) for each in rig.cq.poll()] == [(4, 0xABC, PMTU + 9)]


def test_an_empty_write_needs_no_region(rig, link):
    link.qp.post_receives(0)
    assert answers(rig.send(link.write(0, length=0, imm=1, reth={"r_key": 0}))) == [(ACK, 0, 1)]
    assert rig.completions() == [(0, Status.OK)]


def opened(link, total=3 * PMTU):
    return link.write(0, RcOpcode.WRITE_FIRST, reth={"dma_len": total}, ack_req=0)


INVALID = {
    "middle without first": lambda link: [link.write(0, RcOpcode.WRITE_MIDDLE)],
    "empty last without first": lambda link: [link.write(0, RcOpcode.WRITE_LAST, length=0)],
    "only inside a message": lambda link: [opened(link), link.write(1)],
    "first of one PMTU": lambda link: [opened(link, PMTU)],
    "first too long": lambda link: [opened(link, (1 << 31) + 1)],
    "short middle": lambda link: [opened(link), link.write(1, RcOpcode.WRITE_MIDDLE, length=PMTU - 4)],
    "middle at the end": lambda link: [opened(link, 2 * PMTU), link.write(1, RcOpcode.WRITE_MIDDLE)],
    "early last": lambda link: [opened(link), link.write(1, RcOpcode.WRITE_LAST)],
    "long last": lambda link: [opened(link, PMTU + 4), link.write(1, RcOpcode.WRITE_LAST, length=5)],
    "only above the PMTU": lambda link: [link.write(0, length=PMTU + 1)],
    "only above its RETH": lambda link: [link.write(0, reth={"dma_len": 8})],
    "a send": lambda link: [link.packet(0x04, link.options.psn, wire.Invalid(bytes(8)))],
}


def test_a_packet_that_does_not_fit_fails_the_qp(rig):
    for name, make in INVALID.items():
        link = rig.connect(send_entries=8, receive_entries=8)
        rig.target.write(bytes(2 * PMTU))
        packets = make(link)
        n = len(packets) - 1
        assert answers(rig.send(*packets)) == [(Syndrome.INVALID_REQUEST, n, 0)], name
        assert rig.target.read(n * PMTU, 4) == bytes(4) and link.qp.state is State.ERROR, name
        assert not rig.send(link.write(n + 1)), name
        assert (
            answers(rig.send(link.write(n - 1), link.write(n))) == [(Syndrome.INVALID_REQUEST, n, 0)] * 2
        ), name


def test_a_message_that_would_end_outside_its_region_is_refused_at_its_start(rig, link):
    link.qp.post_receives(3)
    packets = link.message(0, 3, va=rig.target.address + rig.target.size - 3 * PMTU + 1)
    assert answers(rig.send(*packets)) == [(Syndrome.REMOTE_ACCESS, 0, 0)]
    assert not any(rig.target.read(0, rig.target.size)) and rig.completions() == [(3, Status.FLUSHED)]
    assert [type(event) for event in rig.nic.poll_events()] == [QpFailed]


@pytest.mark.parametrize("replaced", [False, True])
def test_nothing_is_written_once_the_region_is_destroyed_in_the_middle_of_a_message(rig, link, replaced):
    region = rig.nic.register(rig.target.address, 4 * PMTU, remote_write=True)
    packets = link.message(0, 4, r_key=region.key)
    rig.send(*packets[:2])
    region.destroy()
    if replaced:
        rig.nic.register(rig.target.address, 4 * PMTU, remote_write=True)
    rig.sync()
    assert answers(rig.send(*packets[2:])) == [(Syndrome.REMOTE_ACCESS, 2, 0)]
    assert rig.target.read(0, 4 * PMTU) == data(0) + data(1) + bytes(2 * PMTU)


def test_a_region_serves_only_the_qps_of_its_domain(rig):
    region = rig.nic.register(rig.target.address, PMTU, remote_write=True, pd=1)
    for pd, syndrome in ((0, Syndrome.REMOTE_ACCESS), (1, ACK)):
        link = rig.connect(pd=pd)
        assert rig.send(link.write(0, reth={"r_key": region.key})).each("syndrome") == [syndrome]
        assert link.placed(0) == (pd == 1)


def test_a_write_that_the_memory_refuses_is_never_acknowledged(rig, link):
    region = rig.unbacked_region(remote_write=True)
    packet = link.write(0, reth={"va": region.address, "r_key": region.key})
    assert answers(rig.send(packet)) == [(Syndrome.REMOTE_OPERATION, 0, 0)]
    assert link.qp.state is State.ERROR
    assert answers(rig.send(packet)) == [(Syndrome.REMOTE_OPERATION, 0, 0)], "the NAK is repeated"


def test_a_qp_that_software_has_failed_is_silent(rig, link):
    link.qp.fail()
    rig.sync()
    assert not rig.send(link.write(0)) and rig.counter("rx_not_ready") == 1


@pytest.mark.parametrize("ip", [4, 6])
def test_nothing_from_another_host_is_placed_or_believed(rig, ip):
    link = rig.connect(ip=ip)
    link.post(1)
    packets = [link.write(0, ecn=wire.Ecn.CE), link.answer(0), link.answer(0, SEQUENCE), link.cnp()]
    strays = [sent_from(packet, source) for packet in packets for source in other_sources(link)]
    assert not rig.send(*strays) and not link.placed(0) and rig.completions() == []
    assert (rig.counter("rx_wrong_source"), rig.counter("cnps_received")) == (len(strays), 0)
    assert answers(rig.send(link.write(0), link.answer(0))) == [(ACK, 0, 1)]
    assert link.placed(0) and rig.completions() == [(0, Status.OK)]


def test_marks_draw_one_cnp_in_each_period_for_each_qp(make_rig):
    rig = make_rig(dcqcn=Dcqcn(cnp_period_ns=50_000))
    links, frames = [rig.connect(), rig.connect()], []
    for n in range(24):
        for link in links:
            rig.put(link.write(n, ecn=wire.Ecn.CE, ack_req=0))
        frames += rig.run(5)
    for link in links:
        own = [frame for frame in frames if frame.dest_qp == link.attributes.number]
        assert {(frame.opcode, frame.ip.dscp, frame.variant) for frame in own} == {(RcOpcode.CNP, 48, 0x40)}
        first, second, third = (frame.time_ns for frame in own)
        assert 49_800 < second - first < 55_200 and 49_800 < third - second < 55_200


def test_each_transport_keeps_to_its_own_qps_and_udp_port(rig, link):
    mrc = rig.connect_mrc()
    strays = [link.write(0), mrc.write(0), link.write(0), mrc.write(0), link.write(0, dscp=49)]
    strays[0].bth.dest_qp, strays[1].bth.dest_qp = mrc.qp.number, link.qp.number
    strays[2].envelope.udp_dport, strays[3].envelope.udp_dport = 4971, 4791
    assert not rig.send(*strays) and not link.placed(0)
    assert (rig.counter("rx_unknown_qp"), rig.counter("rx_malformed")) == (2, 3)


def test_short_packets_of_both_transports_back_to_back(make_rig):
    """On IPv4 a last packet's payload starts in its first beat, as the frame before it is judged."""
    rig = make_rig()
    rc, mrc = rig.connect(ip=4), rig.connect_mrc(ip=4)
    lengths = range(1, 13)
    for message, length in enumerate(lengths):
        last = rc.write(2 * message + 1, RcOpcode.WRITE_LAST, length=length)
        rig.put(rc.write(2 * message, RcOpcode.WRITE_FIRST, reth={"dma_len": PMTU + length}))
        rig.put(wire.encode(last)[:-1] + b"?")
        rig.put(last)
        rig.put(mrc.write(message, length=length, body={"va": rig.target.address + (100 + message) * PMTU}))
    rig.listen()
    for message, length in enumerate(lengths):
        assert rc.placed(2 * message) and rc.placed(2 * message + 1, length)
        assert rig.target.read((100 + message) * PMTU, length + 1) == data(message, length) + b"\0"
