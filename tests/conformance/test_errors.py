"""Errors at either end, with their NAKs, completions and events (MRC 6.2.4, 6.3.5)."""

import pytest

from mrcnic_firmware import CqOverflow, QpFailed, State, Status, Write
from mrcnic_hw.abi.rings import SEND_WQE
from mrcnic_model.wire import Invalid, Opcode

from .frames import msn, psn
from .peer import PMTU, trimmed

OK, FLUSHED = Status.OK, Status.FLUSHED
FIRST, MIDDLE, LAST, ONLY = Opcode.WRITE_FIRST, Opcode.WRITE_MIDDLE, Opcode.WRITE_LAST, Opcode.WRITE_ONLY


def assert_refused(rig, link, request, syndrome):
    """`request` is packet 1. It draws a NAK that names it, places nothing, and flushes both rings."""
    link.qp.post_receives(50, 51)
    link.post(1)
    rig.send(link.write(0))
    assert rig.send(request).acks.each("syndrome", "n", "aeth_msn") == [(syndrome, 1, msn(0))]
    assert not rig.send(link.write(2, ack_req=1)).sacks
    assert not any(rig.target.read(PMTU))
    assert sorted(rig.completions()) == [(0, FLUSHED), (50, FLUSHED), (51, FLUSHED)]
    assert rig.nic.poll_events() == [QpFailed(link.qp.number, syndrome)]
    assert link.qp.state is State.ERROR


@pytest.mark.parametrize("opcode", [0xC4, 0xCC, 0xD3, 0xDF], ids=["send", "read", "atomic", "reserved"])
def test_an_unsupported_opcode_is_an_invalid_request(rig, link, opcode):
    assert_refused(rig, link, link.packet(opcode, psn(1), Invalid(bytes(24))), 0x61)


@pytest.mark.parametrize(
    ("opcode", "length", "dma_len"),
    [
        (ONLY, PMTU + 4, PMTU + 4),
        (ONLY, 1100, 1100),
        (ONLY, 8, 9),
        (ONLY, 9, 8),
        (FIRST, PMTU - 1, 2 * PMTU),
        (FIRST, PMTU, PMTU),
        (MIDDLE, PMTU + 1, 3 * PMTU),
        (LAST, 0, 2 * PMTU),
        (LAST, PMTU + 1, 2 * PMTU + 1),
        (FIRST, PMTU, (1 << 31) + 1),
    ],
)
def test_a_length_that_does_not_fit_is_an_invalid_request(rig, link, opcode, length, dma_len):
    assert_refused(rig, link, link.write(1, opcode, length=length, body={"dma_len": dma_len}), 0x61)


def destroyed(rig):
    region = rig.nic.register(rig.target.address, rig.target.size, remote_write=True)
    region.destroy()
    return {"r_key": region.key}


def over_the_target(rig, **rights):
    return {"r_key": rig.nic.register(rig.target.address, rig.target.size, **rights).key}


VIOLATIONS = {
    "wrong_key": lambda rig: {"r_key": rig.target.key ^ 1 << 31},
    "revoked_key": destroyed,
    "not_writable": over_the_target,
    "other_domain": lambda rig: over_the_target(rig, remote_write=True, pd=1),
    "one_byte_before": lambda rig: {"va": rig.target.address - 1},
    "one_byte_beyond": lambda rig: {"va": rig.target.address + rig.target.size - PMTU + 1},
    "far_beyond": lambda rig: {"va": rig.target.address + (1 << 40)},
    "wrapping": lambda rig: {"va": (1 << 64) - 1},
}


@pytest.mark.parametrize("violation", VIOLATIONS)
def test_every_packet_is_checked_against_its_region(rig, link, violation):
    body = VIOLATIONS[violation](rig) | {"dma_len": 3 * PMTU}
    assert_refused(rig, link, link.write(1, MIDDLE, body=body), 0x62)


def test_a_write_may_end_with_its_region_and_an_empty_one_needs_none(rig, link):
    rig.send(link.write(0, body={"va": rig.target.address + rig.target.size - PMTU}))
    answers = rig.send(link.write(1, length=0, body={"va": 0, "r_key": 0}, ack_req=1))
    assert answers.acks.each("n", "syndrome") == [(1, 0x1F)]


def test_a_write_that_the_memory_refuses_is_sacked_but_never_acknowledged_or_delivered(rig, link):
    region = rig.unbacked_region(remote_write=True)
    link.qp.post_receives(0)
    answers = rig.send(link.write(0, imm=1, ack_req=1, body={"va": region.address, "r_key": region.key}))
    assert answers.sacks.each("cack") == [0]
    assert answers.acks.each("syndrome", "n", "aeth_msn") == [(0x63, 0, msn(-1))]
    assert rig.completions() == [(0, FLUSHED)]
    assert rig.nic.poll_events() == [QpFailed(link.qp.number, 0x63)]


def unbacked(rig):
    region = rig.unbacked_region(remote_write=True)
    return {"va": region.address, "r_key": region.key}


REFUSALS = {
    "bad key": (0x62, lambda rig, link: [link.write(2, body={"r_key": 0})]),
    "bad length": (0x61, lambda rig, link: [link.write(2, body={"dma_len": 9})]),
    "no receive": (0x63, lambda rig, link: [link.write(2, imm=1), link.write(1)]),
    "no memory": (0x63, lambda rig, link: [link.write(2, body=unbacked(rig)), link.write(3)]),
    "no memory, then a bad key": (
        0x63,
        lambda rig, link: [
            link.write(2, length=4, body=unbacked(rig)),
            link.write(3, length=4, body={"r_key": 0}),
        ],
    ),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_nak_names_the_packet_at_fault_and_every_later_request_draws_it_again(make_rig, refusal):
    rig, (syndrome, requests) = make_rig(memory_ns=2000), REFUSALS[refusal]
    link, nak = rig.connect(), [(0xD1, syndrome, 2, msn(0))]
    rig.send(link.write(0))
    for request in requests(rig, link):
        rig.put(request)
    assert rig.run(12).each("opcode", "syndrome", "n", "aeth_msn") == nak
    for number, later in enumerate(
        [link.write(0), link.write(4, rtx=1), trimmed(link.write(5)), link.probe()]
    ):
        later.envelope.udp_sport = 0xC000 + number
        again = rig.send(later, port=number % 2)
        assert again.each("opcode", "syndrome", "n", "aeth_msn") == nak
        assert again.each("port", "udp_sport") == [(number % 2, 0xC000 + number)]
    assert not link.placed(4)
    assert [type(event) for event in rig.nic.poll_events()] == [QpFailed]


def test_a_qp_that_is_used_again_has_forgotten_its_nak(rig, link):
    assert rig.send(link.write(0, body={"r_key": 0})).acks.each("syndrome") == [0x62]
    link.qp.reset()
    link.qp.connect(link.attributes)
    rig.sync()
    assert rig.send(link.write(0, ack_req=1)).acks.each("syndrome") == [0x1F]


@pytest.mark.parametrize(
    ("syndrome", "status"),
    [
        (0x61, Status.REMOTE_INVALID_REQUEST),
        (0x62, Status.REMOTE_ACCESS_ERROR),
        (0x63, Status.REMOTE_OPERATION_ERROR),
        (0x20, Status.BAD_RESPONSE),
        (0x60, Status.BAD_RESPONSE),
    ],
)
def test_a_nak_fails_a_message_that_was_sacked_and_the_rest_are_flushed(rig, link, syndrome, status):
    link.qp.post_receives(50)
    writes = link.post(*(link.work(1, signaled=signaled) for signaled in (True, False, False, True)))
    rig.send(*map(link.sack, writes), link.ack(0, 0, syndrome))
    sent = [(done.wr_id, done.status) for done in rig.cq.poll() if not done.receive]
    assert sent == [(0, OK), (1, status), (2, FLUSHED), (3, FLUSHED)]
    assert link.post(1) == []
    assert rig.completions() == [(4, FLUSHED)]
    assert rig.nic.poll_events() == [QpFailed(link.qp.number, 0)]


def test_ghost_acknowledgements_are_ignored(rig, link):
    writes = link.post(1, 1)
    ghost_sack = link.sack(writes[0], cack_psn=psn(2))
    assert not rig.send(link.ack(2, 1), link.ack(1, 2), link.ack(2, 0, 0x62), ghost_sack)
    assert (rig.completions(), link.qp.query()["outstanding"], rig.counter("ghost_replies")) == ([], 2, 4)
    link.finish(writes)
    assert rig.completions() == [(0, OK), (1, OK)]


@pytest.mark.parametrize(
    ("damage", "status"),
    [
        (lambda wqe: {"opcode": 3}, Status.LOCAL_QP_OPERATION_ERROR),
        (lambda wqe: {"length": (1 << 31) + 1}, Status.LOCAL_LENGTH_ERROR),
        (lambda wqe: {"local_key": wqe["local_key"] ^ 1 << 20}, Status.LOCAL_PROTECTION_ERROR),
        (lambda wqe: {"length": (1 << 16) + 1}, Status.LOCAL_PROTECTION_ERROR),
    ],
    ids=["opcode", "length", "key", "bounds"],
)
def test_a_bad_wqe_fails_in_its_turn_and_nothing_from_it_on_is_sent(rig, link, damage, status):
    class Damaged(Write):
        def wqe(self, signaled):
            fields = SEND_WQE.from_bytes(super().wqe(signaled))
            return SEND_WQE.to_bytes(**fields | damage(fields))

    writes = link.post(link.work(1), Damaged(**vars(link.work(1))), link.work(1))
    assert (writes.each("n"), rig.completions()) == ([0], [])
    assert not link.finish(writes).writes
    assert rig.completions() == [(0, OK), (1, status), (2, FLUSHED)]


def test_a_payload_that_the_memory_refuses_is_not_sent(rig, link):
    region = rig.unbacked_region()
    assert link.post(link.work(2 * PMTU, local_address=region.address, local_key=region.key)) == []
    assert rig.completions() == [(0, Status.LOCAL_ACCESS_ERROR)]
    assert link.qp.state is State.ERROR


@pytest.mark.parametrize("side", ["requester", "responder"])
def test_a_cq_that_overflows_fails_its_qp_and_keeps_its_entries(rig, side):
    cq = rig.nic.create_cq(8, may_overflow=True)
    link, other = rig.connect(cq=cq), rig.connect()
    if side == "requester":
        link.finish(link.post(*[0] * 9))
    else:
        link.qp.post_receives(*range(9))
        rig.send(*(link.write(n, length=0, imm=n, nth_imm=n) for n in range(9)))
    assert set(rig.nic.poll_events()) == {CqOverflow(cq.index), QpFailed(link.qp.number, 0)}
    assert [(done.wr_id, done.status) for done in cq.poll()] == [(n, OK) for n in range(8)]
    other.finish(other.post(1))
    assert rig.completions() == [(0, OK)]
