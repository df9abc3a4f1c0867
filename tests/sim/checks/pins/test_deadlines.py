"""No timeout is late, and every QP with work makes progress."""

import pytest

from mrcnic.checks.pins import events
from mrcnic.checks.pins.violation import Rule
from mrcnic_model import wire
from mrcnic_model.wire import NackReason, RcOpcode

from .story import NIC, OURS, QP, RNR, THEIRS, TIMEOUT_NS, Story, breaks

IN_TIME, LATE = 1.4 * TIMEOUT_NS, 0.4 * TIMEOUT_NS


@pytest.fixture
def waiting(story):
    story.post()
    story.send(story.write(0))
    return story


def test_no_timeout_is_late(waiting):
    waiting.wait(IN_TIME)
    with breaks(Rule.TIMEOUT, "(?s)8,192 ns.*sent on port 0"):
        waiting.wait(LATE)


def test_the_timeout_doubles_after_the_linear_retries_as_often_as_is_set(rc):
    rc.post()
    for multiple in (1, 1, 2, 4, 8, 8):
        rc.send(rc.write(0))
        rc.wait(multiple * IN_TIME)
    with breaks(Rule.TIMEOUT, "65,536 ns"):
        rc.wait(8 * LATE)


def test_time_in_which_the_pins_are_busy_does_not_count(waiting):
    waiting.wait(IN_TIME)
    waiting.wait(20 * TIMEOUT_NS, busy=True)
    with breaks(Rule.TIMEOUT):
        waiting.wait(LATE)


@pytest.mark.parametrize(
    "excuse",
    [
        lambda story: story.wait(1000, disturbed=True),
        lambda story: story.tell(events.FrameIn, 1, wire.Pause(bytes(6), 1, (2000,) * 8).pack()),
        lambda story: [story.tell(events.Settings, enabled) for enabled in (False, True)],
    ],
    ids=["port", "pause", "disabled"],
)
def test_a_disturbance_restarts_the_deadline(waiting, excuse):
    waiting.wait(IN_TIME)
    excuse(waiting)
    waiting.wait(IN_TIME)
    with breaks(Rule.TIMEOUT):
        waiting.wait(4 * TIMEOUT_NS)


def test_an_rnr_nak_is_waited_for(rc):
    rc.post()
    rc.send(rc.write(0))
    rc.receive(rc.ack(0, syndrome=RNR + 6))
    rc.wait(120_000 + IN_TIME)
    with breaks(Rule.TIMEOUT):
        rc.wait(LATE)


def test_after_a_sign_of_congestion_a_qp_may_be_paced(waiting):
    cnp = {"opcode": RcOpcode.CNP, "psn": 0}, wire.Cnp()
    waiting.receive(waiting.nack(0, NackReason.TRIMMED) if waiting.is_mrc else cnp)
    waiting.wait(NIC.pacing_ns)
    with breaks(Rule.TIMEOUT):
        waiting.wait(3 * TIMEOUT_NS)


def test_a_flight_shows_that_a_window_is_not_paced(mrc):
    mrc.post(packets=8)
    mrc.send(*(mrc.part(n, 8) for n in range(8)))
    mrc.receive(mrc.sack(6))
    with breaks(Rule.TIMEOUT):
        mrc.wait(IN_TIME + LATE)


def test_answers_to_probes_are_no_progress(mrc):
    mrc.post(packets=8)
    mrc.send(*(mrc.part(n, 8) for n in range(8)))
    with breaks(Rule.PROGRESS, "neither sent nor completed"):
        for _ in range(5):
            mrc.receive(mrc.sack(6, pr=1))
            mrc.wait(TIMEOUT_NS)


def test_a_doorbell_must_be_followed(story):
    story.tell(events.SendsPosted, QP, 1)
    with breaks(Rule.PROGRESS, "SendsPosted"):
        story.wait(4 * TIMEOUT_NS)


def test_a_nic_may_not_come_to_rest_before_the_completion(waiting):
    waiting.receive(waiting.ack(0))
    with breaks(Rule.PROGRESS, "rest"):
        waiting.monitor.finish()
    waiting.complete(0)
    waiting.wait(10 * TIMEOUT_NS)
    waiting.monitor.finish()


@pytest.mark.parametrize("end", ["unsignaled", "reset", "overflow"])
def test_some_work_ends_without_one(story, end):
    story.post(signaled=end != "unsignaled")
    if end == "unsignaled":
        story.receive(story.ack(0))
    else:
        story.tell(events.QpReset if end == "reset" else events.CompletionsLost, QP)
    story.wait(10 * TIMEOUT_NS)
    story.monitor.finish()


@pytest.mark.parametrize("transport", ["mrc", "rc"])
def test_a_busy_nic_must_give_each_qp_a_turn_on_its_ports(transport):
    story = Story(transport, ports=(1,))
    story.post()
    story.connect(QP + 1, OURS + 1, THEIRS + 1)
    story.post(qp=QP + 1)

    def serve_the_other(port):
        for _ in range(5):
            story.wait(2 * TIMEOUT_NS, busy=True)
            story.send(*[story.write(0, again=True)] * 150, port=port, to=THEIRS + 1)

    serve_the_other(0)
    with breaks(Rule.PROGRESS, "for other QPs") as caught:
        serve_the_other(1)
    assert caught.value.qp == QP
