"""The rules of contexts, one at a time. A test plays the peer by hand, or loses chosen frames."""

import pytest

from mrcnic_firmware import QpOptions, Received, Status, UetAddress, Write
from mrcnic_hw.abi.uet import MOST_CLOSES, Control, NackCode, PdsType, ReturnCode

from . import packets
from .packets import CLEAR, CLOSE, FIRST_PSN, INITIATOR_ID, JOB, PMTU, control, data, write

WORD = 1 << 32
OK, REFUSED = Status.OK, Status.REMOTE_ACCESS_ERROR


class Target:
    """The second host, to which the test is the initiator."""

    def __init__(self, hosts):
        self.hosts, self.endpoint = hosts, hosts.nics[1].create_endpoint(JOB)
        self.sink = self.endpoint.allocate(16 * PMTU, remote_write=True)
        self.key, hosts.fate = self.sink.key, lambda _: False
        self.wipe()
        hosts.run(20)

    def wipe(self):
        self.sink.write(bytes(self.sink.size))

    def take(self, *sent, dscp=26):
        """The headers of its replies."""
        self.hosts.packets.clear()
        for each in sent:
            self.hosts.put(packets.frame(1, 2, *each, dscp=dscp))
        self.hosts.run(8)
        return [packet.headers for packet in self.hosts.packets]

    def placed(self):
        """The places that hold anything. Each must hold its own packet."""
        parts = [self.sink.read()[n * PMTU : (n + 1) * PMTU] for n in range(16)]
        assert all(part in (bytes(PMTU), data(n)) for n, part in enumerate(parts))
        return [n for n, part in enumerate(parts) if any(part)]


class Sender:
    """A QP of the first host, and an endpoint of the second."""

    def __init__(self, hosts, psn=FIRST_PSN, **options):
        self.hosts, nic = hosts, hosts.nics[0]
        self.endpoint = hosts.nics[1].create_endpoint(JOB, options=QpOptions(ip=4))
        self.sink, self.source = self.endpoint.allocate(16 * PMTU, remote_write=True), nic.allocate(16 * PMTU)
        self.source.write(b"".join(map(data, range(16))))
        self.sink.write(bytes(self.sink.size))
        self.cq = nic.create_cq(64)
        self.qp = nic.create_qp(self.cq, QpOptions(transport="uet", ip=4, **options))
        self.qp.bind(UetAddress(ip="10.0.0.2", mac=hosts.nics[1].mac), job=JOB, psn=psn)

    def post(self, first, count=1, *, key=None):
        local = {"local_address": self.source.address + first * PMTU, "local_key": self.source.key}
        remote = {"remote_address": first * PMTU, "remote_key": key or self.sink.key}
        self.qp.post(Write(length=count * PMTU, **local, **remote))

    def statuses(self, count):
        return [each.status for each in self.hosts.poll(self.cq, count)]

    def sent(self, kind=PdsType.RUD_REQUEST, ctl_type=0):
        headers = (packet.headers for packet in self.hosts.packets)
        return [each for each in headers if (each.pds_type, each.ctl_type) == (kind, ctl_type)]


def losing(hosts, is_lost, count):
    """Lose the first so many frames of a kind. The list fills with them."""
    lost = []

    def fate(packet):
        if doomed := len(lost) < count and is_lost(packet.headers):
            lost.append(packet)
        return not doomed

    hosts.fate = fate
    return lost


def test_any_packet_of_the_first_window_opens_a_context_and_its_copy_places_nothing(hosts):
    target = Target(hosts)
    (ack,) = target.take(write(2, target.key))
    assert (ack.cack_psn, ack.ack_psn_offset, ack.dpdcid) == (FIRST_PSN - 1, 3, INITIATOR_ID)
    assert (ack.cack_psn + ack.sack_psn_offset) % 8 == 0 and ack.sack_bitmap >> 3 - ack.sack_psn_offset == 1
    assert target.placed() == [2]
    target.wipe()
    acks = target.take(*(write(n, target.key) for n in (2, 0, 1)))
    assert [(each.spdcid, each.cack_psn) for each in acks] == [
        (ack.spdcid, (FIRST_PSN + n) % WORD) for n in (-1, 0, 2)
    ]
    assert target.placed() == [0, 1] and hosts.counter(1, "contexts_accepted") == 1


def test_a_packet_that_names_no_context_or_cannot_open_one_is_refused(hosts):
    target = Target(hosts)
    (ack,) = target.take(write(0, target.key))
    wrong = {
        NackCode.BAD_DPDCID: write(1, target.key, syn=0, dpdcid=ack.spdcid ^ 0x1000),
        NackCode.HEADER_MISMATCH: write(1, target.key, syn=0, dpdcid=ack.spdcid, spdcid=9),
        NackCode.INVALID_SYN: write(1, target.key, psn_offset=4095),
        NackCode.WRONG_MODE: write(1, target.key, pds_type=PdsType.ROD_REQUEST),
    }
    assert [(each.nack_code, each.spdcid) for each in target.take(*wrong.values())] == [(n, 0) for n in wrong]
    assert target.placed() == [0]


def test_a_full_pool_refuses_until_a_context_has_long_been_silent(make_hosts):
    hosts = make_hosts(abandon_ns=200_000)
    target, contexts = Target(hosts), hosts.nics[1].sizes["qps"]
    empty = {"request_length": 0, "payload": b""}
    acks = target.take(*(write(0, 0, spdcid=1 + n * contexts, **empty) for n in range(contexts)))
    assert len({each.spdcid for each in acks}) == contexts
    (nack,) = target.take(write(0, target.key))
    assert (nack.nack_code, nack.spdcid, target.placed()) == (NackCode.NO_CONTEXT, 0, [])
    hosts.run(270)
    (ack,) = target.take(write(0, target.key))
    assert ack.spdcid not in {each.spdcid for each in acks} and target.placed() == [0]
    assert hosts.counter(1, "contexts_abandoned") == 1


def test_a_syn_that_comes_after_the_close_places_nothing(hosts):
    target = Target(hosts)
    (ack,) = target.take(write(0, target.key))
    (closed,), (again,) = (target.take(control(CLOSE, 1, dpdcid=ack.spdcid)) for _ in range(2))
    assert (closed.pds_type, again.nack_code) == (PdsType.ACK, NackCode.BAD_DPDCID)
    target.wipe()
    assert target.take(write(0, target.key)) == [] and target.placed() == []
    assert hosts.counter(1, "rx_late_syn") == 1


def test_an_error_holds_the_cumulative_ack_until_it_is_cleared(hosts):
    target = Target(hosts)
    bad = [write(1 + part, target.key + 1, part=part, parts=2, message_id=5) for part in range(2)]
    early, ack = sorted(target.take(bad[0], write(0, target.key)), key=lambda each: -each.pds_type)
    assert early.nack_code == NackCode.NO_ROOM_FOR_RESPONSE
    error, _, good, repeated = target.take(*bad, write(3, target.key), bad[0])
    for each in (error, repeated):
        assert (each.return_code, each.message_id, each.req) == (ReturnCode.BAD_KEY, 5, 1)
    assert good.cack_psn == FIRST_PSN and good.return_code == ReturnCode.OK
    (cleared,) = target.take(control(CLEAR, 1, dpdcid=ack.spdcid), write(3, target.key))
    assert cleared.cack_psn == (FIRST_PSN + 3) % WORD and target.placed() == [0, 3]


def test_another_job_cannot_use_the_right_key(hosts):
    target = Target(hosts)
    hosts.nics[1].create_endpoint(JOB + 1)
    hosts.run(20)
    errors = target.take(*(write(0, target.key, job_id=JOB + n, spdcid=n) for n in (1, 2)))
    assert [each.return_code for each in errors] == [ReturnCode.BAD_KEY, ReturnCode.BAD_JOB]
    assert target.placed() == []


@pytest.mark.parametrize("order", [(4, 3, 2, 1, 0), (0, 3, 4, 2, 1), (3, 0, 1, 4, 2)])
def test_header_data_is_delivered_only_with_the_whole_of_its_message(hosts, order):
    target = Target(hosts)
    told = [{"header_data": 0xAB << 56 | n, "initiator": 9} for n in range(2)]
    sent = [write(n, target.key, part=n, parts=3, **({} if n else told[0])) for n in range(3)]
    sent += [write(3 + n, target.key, part=n, parts=2, **({} if n else told[1])) for n in range(2)]
    for n in order:
        assert target.endpoint.poll() == []
        target.take(sent[n])
    assert target.endpoint.poll() == [Received(9, 0xAB << 56 | n, (3 - n) * PMTU, OK) for n in range(2)]


@pytest.mark.parametrize("wrap", [1 << 24, WORD])
def test_psns_wrap_under_loss(hosts, wrap):
    sender = Sender(hosts, psn=wrap - 3)
    lost = losing(hosts, lambda each: each.psn in (wrap - 1, wrap % WORD + 1) and not each.retx, 2)
    sender.post(0, 5)
    sender.post(5, 11)
    assert sender.statuses(2) == [OK, OK] and sender.sink.read() == sender.source.read() and len(lost) == 2
    assert {each.psn for each in sender.sent()} == {(wrap + n) % WORD for n in range(-3, 13)}


@pytest.mark.parametrize(
    "is_lost",
    [lambda each: each.return_code > ReturnCode.OK, lambda each: each.ctl_type == Control.CLEAR],
    ids=["the error", "the clear"],
)
def test_a_message_fails_alone_whatever_is_lost(hosts, is_lost):
    sender, lost = Sender(hosts), losing(hosts, is_lost, 2)
    sender.post(0, 2)
    sender.post(2, 3, key=sender.sink.key + 1)
    sender.post(5)
    assert sender.statuses(3) == [OK, REFUSED, OK] and len(lost) == 2
    assert sender.sink.read(0, 6 * PMTU) == data(0) + data(1) + bytes(3 * PMTU) + data(5)


@pytest.mark.parametrize(
    ("kind", "losses", "closes", "closed"),
    [(PdsType.CONTROL, 2, 3, 1), (PdsType.ACK, 1, 2, 1), (PdsType.CONTROL, MOST_CLOSES, MOST_CLOSES, 0)],
)
def test_a_close_is_repeated_while_the_next_context_is_in_use(make_hosts, kind, losses, closes, closed):
    hosts = make_hosts(idle_ns=100_000)
    sender = Sender(hosts, timeout=4)
    sender.post(0)
    assert sender.statuses(1) == [OK]
    lost = losing(hosts, lambda each: each.pds_type == kind and each.ctl_type in (0, Control.CLOSE), losses)
    while not lost:
        hosts.run(2)
    sender.post(1)
    assert sender.statuses(1) == [OK]
    hosts.run(100)
    first, second = sender.sent()[0], sender.sent()[-1]
    assert second.syn and second.spdcid != first.spdcid and (second.psn - first.psn) % WORD > 1 << 16
    assert [each.spdcid for each in sender.sent(PdsType.CONTROL, Control.CLOSE)] == [first.spdcid] * closes
    assert hosts.counter(0, "contexts_closed") == closed


def test_plain_acks_that_count_no_bytes_carry_a_message_of_many_windows(hosts):
    window = hosts.nics[0].congestion_profile("nscc", max_cwnd_bytes=4 * PMTU)
    sender = Sender(hosts, congestion=window)

    def acknowledge(packet):
        if (got := packet.headers).pds_type == PdsType.RUD_REQUEST:
            ack = packets.ack(got.psn - FIRST_PSN, pds_type=PdsType.ACK, dpdcid=got.spdcid, return_code=0)
            hosts.put(packets.frame(2, 1, *ack), host=0)

    hosts.fate = acknowledge
    sender.post(0, 16)
    assert sender.statuses(1) == [OK]
    assert sorted((each.psn - FIRST_PSN) % WORD for each in sender.sent()) == list(range(16))
    assert (sender.sent()[0].syn, sender.sent()[-1].dpdcid) == (1, packets.TARGET_ID)
