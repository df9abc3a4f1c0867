"""Bad frames on both ports at once, and bad WQEs, beside a transfer that must not notice."""

from collections import Counter
from random import Random

import pytest

from mrcnic_firmware import QpFailed, State, Status, Write
from mrcnic_hw.abi.rings import SEND_WQE
from mrcnic_model.wire import Invalid, Opcode
from tests.bench.launch import require_verilator
from tests.conformance.frames import psn
from tests.conformance.peer import PMTU, data

from .bad_frames import BAD_ICRC, FOREIGN, KINDS, MALFORMED
from .loop import PORTS, Bystander, Loop

OK, FLUSHED = Status.OK, Status.FLUSHED
INVALID_REQUEST, ACCESS_ERROR = 0x61, 0x62
TOP = 1 << 64


def on_both_ports(cases):
    return Counter(counter for _, counter in cases for _ in PORTS)


def assert_still_works(loop, link, sent):
    """In both directions."""
    loop.answers.clear()
    loop.put(link.write(0, ack_req=1))
    loop.expect(loop.target.address, data(0))
    assert loop.outcomes(link.qp) == []
    loop.put(link.ack(1, 1))
    loop.drain()
    assert loop.answers.acks.each("n", "syndrome") == [(0, 0x1F)]
    assert loop.outcomes(link.qp) == [(n, OK) for n in range(len(sent))]


@pytest.mark.parametrize("ip", [4, 6])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_bad_frame_is_counted_and_changes_nothing(loop, kind, ip):
    link = loop.connect(ip=ip)
    sent = link.post(1, 1)
    cases, before = list(kind(link, sent)), link.qp.query()
    bystander = Bystander(loop, ip=ip)
    assert bystander.suffer([frame for frame, _ in cases]) > 0
    bystander.assert_unharmed()
    assert loop.drops() == on_both_ports(cases)
    assert link.qp.query() == before
    assert_still_works(loop, link, sent)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.signoff) for n in range(1, 4))])
def test_frames_that_the_lane_drops_may_come_in_any_order_at_line_rate(loop, seed):
    """Short frames pile up behind long ones, and so reach the parser with no gap between them."""
    links = [loop.connect(ip=ip) for ip in (4, 6)]
    sent = [link.post(1, 1) for link in links]
    cases = [case for both in zip(links, sent, strict=True) for kind in KINDS for case in kind(*both)]
    cases = [(frame, counter) for frame, counter in cases if counter in (FOREIGN, MALFORMED, BAD_ICRC)]
    random, bystander = Random(seed), Bystander(loop)
    long = [case for case in cases if 1000 < len(case[0]) < 3000]
    cases = random.sample(cases, 1500) + 4 * long
    random.shuffle(cases)
    assert bystander.suffer([frame for frame, _ in cases], line_rate=True) > 20
    bystander.assert_unharmed()
    assert loop.drops() == on_both_ports(cases)
    assert_still_works(loop, links[0], sent[0])


def test_one_byte_that_nobody_expects_is_noticed():
    require_verilator()
    loop = Loop()
    loop.send(loop.connect().write(1, length=1))
    with pytest.raises(AssertionError, match=f"the byte at {loop.target.address + PMTU:#x}"):
        loop.close()


def unknown_opcodes(loop):
    for opcode in sorted(set(range(0xC0, 0xE0)) - set(Opcode)):
        yield lambda link, op=opcode: link.packet(op, psn(0), Invalid(link.write(0).body.pack()))


def lying_dma_lengths(loop):
    for dma_len in (0, PMTU - 1, PMTU + 1, PMTU + 2**16, 2**31 + PMTU, 2**32 - 1):
        yield lambda link, dma_len=dma_len: link.write(0, body={"dma_len": dma_len})
    for length in (PMTU + 1, 1024, 1025, 1176):
        yield lambda link, length=length: link.write(0, length=length)


def wrong_keys(loop):
    for key in (0, 2**32 - 1, *(loop.target.key ^ 1 << bit for bit in range(32))):
        yield lambda link, key=key: link.write(0, body={"r_key": key})
    yield lambda link: link.write(0, body={"r_key": loop.source.key, "va": loop.source.address})


def wrapping_addresses(loop):
    """Of regions at both ends of the address space, and beyond the width of the bus."""
    target = loop.target
    lowest, highest = (
        loop.nic.register(target.address, target.size, address=address, remote_write=True)
        for address in (0, TOP - target.size)
    )
    places = [(region, va) for region in (lowest, highest) for va in (TOP - 1, TOP - PMTU + 1)]
    places += [(lowest, TOP - PMTU), (highest, 0), (target, TOP - 1)]
    places += [(target, target.address + (1 << bit)) for bit in (16, 23, 24, 25, 31, 32, 48, 63)]
    for region, va in places:
        yield lambda link, body={"r_key": region.key, "va": va}: link.write(0, body=body)


REFUSALS = {
    unknown_opcodes: INVALID_REQUEST,
    lying_dma_lengths: INVALID_REQUEST,
    wrong_keys: ACCESS_ERROR,
    wrapping_addresses: ACCESS_ERROR,
}


@pytest.mark.parametrize("kind", REFUSALS, ids=lambda kind: kind.__name__)
def test_a_bad_request_fails_its_own_qp_and_no_other(loop, kind):
    """Each goes to one QP on each port at once, and a good write after it draws the NAK again."""
    links, cases = [loop.connect(ip=ip) for ip in (4, 6)], list(kind(loop))
    bystander = Bystander(loop)
    for request in cases:
        loop.answers.clear()
        for port, link in enumerate(links):
            loop.put(request(link), port)
            loop.put(link.write(0), port)
        bystander.wait(lambda: len(loop.answers) >= 2 * len(links))
        for _ in range(4):
            bystander.step()
        naks = [(port, link.attributes.number, REFUSALS[kind]) for port, link in enumerate(links)]
        assert sorted(loop.answers.each("port", "dest_qp", "syndrome")) == sorted(2 * naks)
        assert set(loop.nic.poll_events()) == {QpFailed(link.qp.number, REFUSALS[kind]) for link in links}
        for link in links:
            link.qp.reset()
            link.qp.connect(link.attributes)
        loop.sync()
    bystander.assert_unharmed()
    assert loop.drops() == {"rx_refused": 2 * len(cases), "rx_not_ready": 2 * len(cases)}


def test_a_sack_cannot_acknowledge_packets_before_they_are_sent(loop):
    link = loop.connect(timeout=5)
    [first] = link.post(1)
    loop.put(link.sack(first, sack_bitmap=2**64 - 1, ack_psn_offset=2))
    loop.put(link.ack(0, 0))
    loop.drain()
    link.qp.post(link.work(3 * PMTU))
    loop.until(lambda: len(loop.answers.writes) >= 6, limit_us=100)
    assert sorted(loop.answers.writes.each("rtx", "n")) == [(rtx, n) for rtx in (0, 1) for n in (1, 2, 3)]


def bad_wqes(loop):
    source, unbacked = loop.source, loop.unbacked_region()
    for opcode in (0, 3, 0x81, 0xFF):
        yield {"opcode": opcode}, Status.LOCAL_QP_OPERATION_ERROR
    for length in (2**31 + 1, 2**32 - 1):
        yield {"length": length}, Status.LOCAL_LENGTH_ERROR
    for length in (source.size + 1, 2**24 + 1, 2**31):
        yield {"length": length}, Status.LOCAL_PROTECTION_ERROR
    for key in (0, source.key ^ 1 << 31, loop.target.key):
        yield {"local_key": key}, Status.LOCAL_PROTECTION_ERROR
    for address in (source.address - 1, source.address + 2**24, source.address + 2**63, TOP - 1):
        yield {"local_address": address}, Status.LOCAL_PROTECTION_ERROR
    for _ in range(4):
        yield {"local_address": unbacked.address, "local_key": unbacked.key}, Status.LOCAL_ACCESS_ERROR


def test_a_bad_wqe_completes_with_its_error_and_sends_nothing(loop):
    link, bystander = loop.connect(), Bystander(loop)
    for damage, status in bad_wqes(loop):

        class Damaged(Write):
            def wqe(self, signaled, damage=damage):
                return SEND_WQE.to_bytes(**SEND_WQE.from_bytes(super().wqe(signaled)) | damage)

        link.qp.post(Damaged(**vars(link.work(3 * PMTU, signaled=False)) | {"wr_id": 0}))
        bystander.wait(lambda: loop.outcomes(link.qp))
        link.qp.post(Write(wr_id=1))
        bystander.wait(lambda: len(loop.outcomes(link.qp)) > 1)
        assert (loop.outcomes(link.qp), link.qp.state) == ([(0, status), (1, FLUSHED)], State.ERROR)
        link.qp.reset()
        link.qp.connect(link.attributes)
    bystander.assert_unharmed()
    assert (loop.answers, set(loop.drops())) == ([], {"read_errors"})
