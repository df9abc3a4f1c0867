"""UET's rules. Each story is sound up to its last step."""

from dataclasses import replace

import pytest

from mrcnic.checks.pins import events
from mrcnic.checks.pins.monitor import Monitor
from mrcnic.checks.pins.uet.transport import number_of
from mrcnic.checks.pins.violation import Rule
from tests.uet import packets
from tests.uet.packets import (
    CLEAR,
    CLOSE,
    FIRST_PSN,
    INITIATOR_ID,
    JOB,
    PMTU,
    PROBE,
    ack,
    control,
    data,
    nack,
)

from .story import BUS, KEY, NIC, QP, SIZE, THERE, TIMEOUT_NS, Story, breaks

LISTENER, PD, BAD_KEY, LINGER_NS, QPS = 5, 9, 0x1C, 100_000, 16
LATER_PSN = 1 << 24


def write(n, key=KEY, /, **fields):
    return packets.write(n, key, **fields)


class UetStory(Story):
    """A QP that is bound to the peer, and a listener."""

    def __init__(self):
        self.monitor = Monitor(replace(NIC, contexts=2, pdcid_qps=QPS))
        self.cycle = self.busy_cycles = self.posted = self.delivered = 0
        number = number_of(QP, QPS)
        self.tell(events.Settings, uet=events.UetSettings(pmtu=PMTU, linger_ns=LINGER_NS))
        self.tell(events.RegionAdded, KEY, PD, 0, SIZE, BUS, True)
        self.tell(events.Listening, LISTENER, (JOB, 0, 0, 0), PD)
        self.tell(events.ReadyToReceive, QP, "uet", number, number, THERE, PD, 0)
        self.tell(events.ReadyToSend, QP, PMTU, TIMEOUT_NS, 1, 3, FIRST_PSN, mpr=128, job=JOB)

    def receive(self, *sent, dscp=26):
        for each in sent:
            self.tell(events.FrameIn, 0, packets.frame(2, 1, *each, dscp))

    def send(self, *sent):
        for each in sent:
            self.tell(events.FrameOut, 0, packets.frame(1, 2, *each))

    def post(self, count=1, *, packets=1, **fields):
        self.tell(events.SendsPosted, QP, self.posted + count)
        for n in range(self.posted, self.posted + count):
            self.tell(
                events.WorkRequest, QP, packets * PMTU, KEY, 0, KEY, n * PMTU, resource=(0, 0, 0), **fields
            )
        self.posted += count

    def deliver(self, header_data, length=PMTU, initiator=0):
        self.tell(events.Delivery, LISTENER, self.delivered, True, length, header_data, initiator)
        self.delivered += 1


@pytest.fixture
def nic():
    return UetStory()


# The initiator.


def test_a_context_opens_closes_and_opens_again(nic):
    nic.post(3)
    nic.send(write(1), write(0))
    nic.receive(ack(0))
    nic.send(write(1, syn=0, retx=1, clear_psn_offset=-1), control(PROBE))
    nic.receive(ack(1))
    nic.complete(0)
    nic.complete(1)
    nic.send(control(CLOSE, 2), control(CLOSE, 2, retx=1))
    nic.send(write(0, first=LATER_PSN, buffer_offset=2 * PMTU))
    nic.receive(ack(0, cack_psn=LATER_PSN))
    nic.complete(2)
    nic.monitor.finish()


@pytest.mark.parametrize(
    "lie",
    [
        *({name: 1} for name in ("job_id", "pid_on_fep", "resource_index", "ri_generation", "initiator")),
        *({"match_bits": KEY | 1 << 63}, {"buffer_offset": PMTU}, {"request_length": PMTU}, {"opcode": 5}),
        *({"message_offset": 0}, {"payload_length": 1}, {"eom": 0}, {"payload": b"short"}),
    ],
    ids=lambda lie: next(iter(lie)),
)
def test_a_packet_is_true_to_its_work(nic, lie):
    nic.post(packets=2, immediate=1 << 63)
    nic.send(write(0, parts=2, header_data=1 << 63))
    with breaks(Rule.SEGMENT, "not packet 1 of request 0"):
        nic.send(write(1, part=1, parts=2, **lie))


def test_header_data_is_the_works(nic):
    nic.post(immediate=1 << 63)
    with breaks(Rule.SEGMENT):
        nic.send(write(0, header_data=0))


def test_a_packet_goes_only_where_a_qp_is_bound(nic):
    nic.post()
    with breaks(Rule.SEGMENT, "no QP is bound"):
        nic.send(write(0, spdcid=INITIATOR_ID + 1))


@pytest.mark.parametrize(("lie", "text"), [({}, "rtx flag"), ({"retx": 1, "payload": data(9)}, "payloads")])
def test_a_resend_says_so_and_equals_its_original(nic, lie, text):
    nic.post()
    nic.send(write(0))
    with breaks(Rule.RESEND, text):
        nic.send(write(0, **lie))


def test_the_window_ends_at_the_mpr(nic):
    nic.post(130)
    nic.send(write(127))
    nic.receive(ack(0))
    nic.send(write(128))
    with breaks(Rule.MPR):
        nic.send(write(129))


@pytest.mark.parametrize("sent", [write(2, clear_psn_offset=-1), control(CLEAR, 1)])
def test_only_what_has_been_answered_is_cleared(nic, sent):
    nic.post(3)
    nic.send(write(0), write(1))
    nic.receive(ack(0, 1))
    with breaks(Rule.CLAIM, "CLEAR_PSN"):
        nic.send(sent)


@pytest.mark.parametrize(
    ("sent", "text"),
    [
        (write(2, syn=0, dpdcid=1), "no reply has named"),
        (control(CLEAR, syn=1), "only data"),
        (control(CLOSE, 1), "not all acknowledged"),
        (write(0, first=LATER_PSN), "not all acknowledged"),
        (write(0, first=FIRST_PSN + 5), "within 2.16"),
    ],
)
def test_a_context_that_is_in_use_is_named_as_told_and_not_left(nic, sent, text):
    nic.post(3)
    nic.send(write(0), write(1))
    nic.receive(ack(0))
    with breaks(Rule.CONTEXT, text):
        nic.send(sent)


def test_the_first_psn_is_the_one_that_software_chose(nic):
    nic.post()
    with breaks(Rule.CONTEXT, "the first PSN is"):
        nic.send(write(0, first=LATER_PSN))


def test_a_context_closes_only_between_messages(nic):
    nic.post(packets=2)
    nic.send(write(0, parts=2))
    nic.receive(ack(0))
    with breaks(Rule.CONTEXT, "middle of a message"):
        nic.send(write(0, first=LATER_PSN, part=1, parts=2))


def give_up(nic):
    nic.post(3)
    nic.send(write(0), write(1))
    nic.receive(ack(0))
    nic.send(control(CLOSE, 2))
    nic.complete(0)
    nic.receive(ack(1))


def test_only_a_qp_that_fails_closes_a_busy_context():
    give_up(nic := UetStory())
    nic.complete(1, ok=False)
    give_up(nic := UetStory())
    with breaks(Rule.CONTEXT, "closed its context before request 1"):
        nic.complete(1)
    with breaks(Rule.CONTEXT, "given up"):
        nic.send(write(0, first=LATER_PSN, buffer_offset=2 * PMTU))


def test_an_initiator_acknowledges_only_a_close_request(nic):
    nic.post()
    nic.send(write(0))
    nic.receive(control(5, 7, spdcid=packets.TARGET_ID, dpdcid=INITIATOR_ID))
    plain = {"pds_type": 7, "next_hdr": 0, "spdcid": INITIATOR_ID, "dpdcid": packets.TARGET_ID}
    nic.send(ack(7, **plain))
    with breaks(Rule.CLAIM, "no such close request"):
        nic.send(ack(8, **plain))


def test_a_closed_context_carries_nothing_more(nic):
    nic.post(2)
    nic.send(write(0))
    nic.receive(ack(0))
    nic.send(control(CLOSE, 1))
    with breaks(Rule.CONTEXT, "has closed"):
        nic.send(write(1, syn=0))


def test_a_sack_completes_nothing(nic):
    nic.post()
    nic.send(write(0))
    nic.receive(ack(-1, 0))
    with breaks(Rule.PLACEMENT):
        nic.complete(0)


def refuse_the_first_of_three(nic):
    nic.post(3)
    nic.send(write(0), write(1), write(2))
    nic.receive(ack(-1, error=BAD_KEY))
    nic.send(control(CLEAR, 0))
    nic.receive(ack(2))


def test_a_refused_write_does_not_succeed(nic):
    refuse_the_first_of_three(nic)
    with breaks(Rule.PLACEMENT, "refused request 0"):
        nic.complete(0)


def test_a_refusal_fails_one_write_and_any_other_error_all(nic):
    refuse_the_first_of_three(nic)
    nic.complete(0, ok=False)
    nic.complete(1, ok=False)
    with breaks(Rule.ORDER, "must be flushed"):
        nic.complete(2)
    refuse_the_first_of_three(other := UetStory())
    other.complete(0, ok=False)
    other.complete(1)


def test_a_lost_syn_is_sent_again_in_time(nic):
    nic.post()
    nic.send(write(0))
    nic.wait(TIMEOUT_NS)
    with breaks(Rule.TIMEOUT):
        nic.wait(TIMEOUT_NS)


def test_posted_work_is_sent(nic):
    nic.post()
    with breaks(Rule.PROGRESS):
        nic.monitor.finish()


# The target.


@pytest.mark.parametrize("sent", [ack(1), ack(0, 1), ack(0, ack_psn_offset=1), ack(-2)])
def test_an_ack_claims_only_what_arrived_whole(nic, sent):
    nic.receive(write(2), write(0))
    nic.receive(write(1), dscp=49)
    nic.place(0)
    nic.send(ack(0, 2, ack_psn_offset=2))
    with breaks(Rule.CLAIM, "has not arrived whole"):
        nic.send(sent)


@pytest.mark.parametrize(
    ("sent", "dscp"), [(write(0), 49), (write(0, syn=0), 26), (control(CLOSE, syn=1), 26)]
)
def test_only_a_whole_syn_opens_a_context(nic, sent, dscp):
    nic.receive(sent, dscp=dscp)
    with breaks(Rule.CONTEXT, "no syn"):
        nic.send(ack(-1))


def test_a_packet_for_another_pdcid_is_not_placed(nic):
    nic.receive(write(0))
    nic.send(ack(-1, 0))
    nic.receive(write(1, syn=0), write(2, syn=0, dpdcid=1))
    nic.place(1)
    with breaks(Rule.ONCE):
        nic.place(2)


@pytest.mark.parametrize("name", ["job_id", "pid_on_fep", "resource_index", "ri_generation", "match_bits"])
def test_a_write_reaches_only_the_memory_of_its_own_address(nic, name):
    nic.tell(events.Listening, LISTENER + 1, (1, 0, 0, 0), PD + 1)
    nic.receive(write(0, **{name: 1}))
    with breaks(Rule.REGION):
        nic.place(0)


@pytest.mark.parametrize(
    "sent", [write(0), write(0, opcode=5), write(0, job_id=1, payload=b"", request_length=0)]
)
def test_success_is_told_only_of_what_is_in_memory(nic, sent):
    nic.receive(sent)
    nic.send(ack(-1, 0))
    with breaks(Rule.PLACEMENT):
        nic.send(ack(0))


def test_an_error_holds_the_cumulative_ack_back_until_it_is_cleared(nic):
    for story in (nic, other := UetStory()):
        story.receive(write(0, 1, parts=2), write(1, 1, part=1, parts=2), write(2))
        story.send(ack(-1, 1, 2, error=BAD_KEY))
    with breaks(Rule.CLAIM, "has not been cleared"):
        other.send(ack(1))
    nic.receive(control(CLEAR, 0))
    nic.send(ack(1))
    with breaks(Rule.PLACEMENT):
        nic.send(ack(2))


def test_an_ack_does_not_cover_its_own_error(nic):
    nic.receive(write(0, 1))
    with breaks(Rule.CLAIM, "covers the error"):
        nic.send(ack(0, error=BAD_KEY, ack_psn_offset=0))


def close_after_one_write(nic, **ids):
    nic.receive(write(0, **ids))
    nic.place(0)
    back = {"dpdcid": ids.get("spdcid", INITIATOR_ID)}
    nic.send(ack(0, **back))
    nic.receive(control(CLOSE, 1, **ids))
    nic.send(ack(1, pds_type=7, next_hdr=0, **back))


def test_a_late_syn_places_nothing_while_its_context_lingers(nic):
    for story, wait_ns in ((nic, LINGER_NS / 2), (other := UetStory(), LINGER_NS)):
        close_after_one_write(story)
        story.wait(wait_ns)
        story.receive(write(0))
    other.place(0)
    with breaks(Rule.ONCE):
        nic.place(0)


def test_a_refusal_for_want_of_a_context_is_true(nic):
    close_after_one_write(nic)
    nic.receive(write(0, spdcid=1))
    with breaks(Rule.ROOM, "at most 1 of its 2"):
        nic.send(nack(0, 4))
    nic.receive(write(0, spdcid=2))
    nic.send(nack(0, 4))


def test_a_trimmed_syn_that_asks_for_credit_may_take_a_context(nic):
    nic.receive(*(write(0, pds_type=13, spdcid=n) for n in (1, 2, 3)), dscp=49)
    nic.send(nack(0, 4))


def test_header_data_is_delivered_once_as_it_came_and_after_all_its_message(nic):
    nic.receive(write(0, parts=2, header_data=5, initiator=6), write(1, part=1, parts=2))
    nic.place(0)
    with breaks(Rule.PLACEMENT):
        nic.deliver(5, 2 * PMTU, 6)
    nic.place(1)
    for wrong in ((4, 2 * PMTU, 6), (5, PMTU, 6), (5, 2 * PMTU, 7)):
        with breaks(Rule.ORDER, "no write with this header data"):
            nic.deliver(*wrong)
    nic.deliver(5, 2 * PMTU, 6)
    nic.receive(write(0, parts=2, header_data=5, initiator=6, retx=1))
    with breaks(Rule.ORDER, "no write with this header data"):
        nic.deliver(5, 2 * PMTU, 6)
    with breaks(Rule.ORDER, "receive 1 is next"):
        nic.tell(events.Delivery, LISTENER, 2, True, 0, 0, 0)
