"""Each rule of sending: first the nearest thing that is allowed, and then the breach."""

import pytest

from mrcnic.checks.pins import events
from mrcnic.checks.pins.violation import Rule

from .story import BUS, MPR, PMTU, QP, START, Story, breaks, data


def test_no_psn_passes_the_mpr(mrc):
    mrc.post(2 * MPR)
    mrc.send(*map(mrc.write, range(MPR)))
    mrc.receive(mrc.sack(1, mpr=2), mrc.sack(1 << 22))
    mrc.receive(mrc.sack(50), source=bytes(4))
    mrc.send(mrc.write(MPR), mrc.write(MPR + 1))
    with breaks(Rule.MPR):
        mrc.send(mrc.write(MPR + 2))


def test_a_dynamic_mpr_is_the_one_that_came_with_the_cack():
    story = Story("mrc", dynamic_mpr=True)
    story.post(4 * MPR)
    story.receive(story.sack(0, mpr=2))
    story.send(story.write(2 * MPR))
    story.receive(story.sack(MPR + 5, mpr=1))
    story.send(story.write(2 * MPR + 5))
    with breaks(Rule.MPR):
        story.send(story.write(2 * MPR + 6))


@pytest.mark.parametrize("change", [{"at": START + 4}, {"key": 1}, {"imm": 0}, {"payload": bytes(PMTU)}])
def test_a_resend_equals_its_original(story, change):
    story.post()
    story.send(story.write(0), story.write(0, again=True))
    with breaks(Rule.RESEND):
        story.send(story.write(0, again=True, **change))


def test_a_resend_may_have_what_software_has_put_in_its_source_but_no_other_place(story):
    story.post()
    story.send(story.write(0))
    for at in (0, 128):
        story.tell(events.MemoryRead, 0, BUS + at, (data(8) + data(9))[at : at + 128 * (1 + 2 * bool(at))])
    story.send(story.write(0, again=True, payload=data(8)))
    with breaks(Rule.RESEND):
        story.send(story.write(0, again=True, payload=data(9)))


def test_only_one_copy_lacks_the_rtx_flag_though_it_may_be_overtaken(mrc):
    mrc.post()
    mrc.send(mrc.write(0, again=True), mrc.write(0))
    with breaks(Rule.RESEND, "rtx"):
        mrc.send(mrc.write(0))


def test_a_packet_is_a_part_of_its_work_request(story):
    story.post(packets=3)
    story.send(story.part(0, 3), story.part(1, 3))
    with breaks(Rule.SEGMENT, "packet 2 of request 0"):
        story.send(story.part(2, 4))
    with breaks(Rule.SEGMENT, "no work request"):
        story.send(story.write(3))


@pytest.mark.parametrize("numbers", [[1], [0, 0], [0, 1, 2]], ids=["skipped", "twice", "never posted"])
def test_completions_come_in_order(story, numbers):
    story.post(2)
    story.receive(story.ack(1))
    for n in numbers[:-1]:
        story.complete(n)
    with breaks(Rule.ORDER):
        story.complete(numbers[-1])


@pytest.mark.parametrize(("n", "ok"), [(3, True), (4, False)])
def test_after_an_error_each_request_is_flushed_signaled_or_not(story, n, ok):
    story.post(5, signaled=False)
    story.receive(story.ack(3))
    story.complete(1, ok=False)
    story.complete(2, ok=False)
    with breaks(Rule.ORDER, "flushed"):
        story.complete(n, ok=ok)


def test_only_a_transport_ack_completes_work(story):
    story.post(2)
    story.send(story.write(0), story.write(1))
    story.receive(
        story.ack(0), story.ack(900), story.sack(1) if story.is_mrc else story.ack(1, syndrome=0x60)
    )
    story.complete(0)
    with breaks(Rule.PLACEMENT):
        story.complete(1)


def test_a_frame_of_a_qps_last_life_may_still_leave(story):
    story.post(2)
    story.tell(events.QpReset, QP)
    story.connect()
    story.send(story.write(1))
    with breaks(Rule.SEGMENT):
        story.send(story.write(2))
