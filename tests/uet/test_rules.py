"""The rules of contexts, one at a time. A test plays the peer by hand, or loses chosen frames."""

from itertools import pairwise

import pytest

from mrcnic_firmware import QpOptions, Received, Status, UetAddress, Write
from mrcnic_hw.abi.uet import MOST_CLOSES, Control, NackCode, PdsType, ReturnCode
from mrcnic_model import wire
from mrcnic_model.wire import uet

from . import packets
from .packets import CLEAR, CLOSE, FIRST_PSN, INITIATOR_ID, JOB, PMTU, PROBE, TARGET_ID, control, data, write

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

    def hear(self, *replies):
        """From a target that the test plays."""
        for fields, _ in replies:
            ids = {"dpdcid": self.sent()[-1].spdcid}
            self.hosts.put(packets.frame(2, 1, fields | ids), host=0)
        self.hosts.run(8)

    def sent(self, kind=PdsType.RUD_REQUEST, ctl_type=0):
        headers = (packet.headers for packet in self.hosts.packets)
        return [each for each in headers if (each.pds_type, each.ctl_type) == (kind, ctl_type)]


def put_trimmed(hosts, request):
    ip = wire.Ip(bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2]), dscp=51)
    envelope = wire.Envelope(hosts.nics[1].mac.to_bytes(6), bytes(6), ip, 0xC000, 4793)
    hosts.put(uet.UetPacket(envelope, uet.Headers(**request[0]), trimmed=True))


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


def test_a_probe_opens_a_context_and_tells_what_has_arrived(hosts):
    target = Target(hosts)
    probe = control(PROBE, syn=1, probe_opaque=9)
    before, ack, after = (target.take(each)[0] for each in (probe, write(0, target.key), probe))
    assert [(each.p, each.spdcid, each.cack_psn) for each in (before, after)] == [
        (1, ack.spdcid, FIRST_PSN + n) for n in (-1, 0)
    ]
    assert hosts.counter(1, "contexts_accepted") == 1


def fill_the_pool(target):
    contexts, empty = target.hosts.nics[1].sizes["qps"], {"request_length": 0, "payload": b""}
    acks = target.take(*(write(0, 0, spdcid=1 + n * contexts, **empty) for n in range(contexts)))
    assert len({each.spdcid for each in acks}) == contexts
    return acks


def test_trimmed_packets_move_no_window(hosts):
    target = Target(hosts)
    (ack,) = target.take(write(0, target.key))
    named = {"syn": 0, "dpdcid": ack.spdcid}
    for step in (1, 2):
        put_trimmed(hosts, write(1, target.key, psn=FIRST_PSN + (step << 22), **named))
    (ack,) = target.take(write(1, target.key, **named))
    assert ack.cack_psn == FIRST_PSN + 1 and target.placed() == [0, 1]


def test_trimmed_packets_keep_no_context_from_being_abandoned(make_hosts):
    hosts = make_hosts(abandon_ns=200_000)
    target = Target(hosts)
    acks = fill_the_pool(target)
    hosts.run(270)
    for ack in acks:
        put_trimmed(hosts, write(1, target.key, syn=0, spdcid=ack.dpdcid, dpdcid=ack.spdcid))
    assert {each.nack_code for each in target.take()} == {NackCode.TRIMMED_LAST_HOP}
    assert [each.pds_type for each in target.take(write(0, target.key))] == [PdsType.ACK_CC]


def test_a_full_pool_refuses_until_a_context_has_long_been_silent(make_hosts):
    hosts = make_hosts(abandon_ns=200_000)
    target = Target(hosts)
    acks = fill_the_pool(target)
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


def test_a_sender_outwaits_a_full_pool_and_spends_no_retry(make_hosts):
    hosts = make_hosts(abandon_ns=1_000_000)
    target = Target(hosts)
    fill_the_pool(target)
    target.endpoint.destroy()
    sender, hosts.fate = Sender(hosts, retry_linear=1, retry_exponential=0), lambda _: True
    sender.post(0)
    assert [each.status for each in hosts.poll(sender.cq, 1, limit_us=5000)] == [OK]
    assert 5 < hosts.counter(1, "rx_no_context") < 20 and hosts.counter(1, "contexts_abandoned") == 1


@pytest.mark.parametrize("code", [0x04, 0x08, 0x0A])
def test_each_refusal_for_lack_of_room_lengthens_the_wait(hosts, code):
    sender, times_ns = Sender(hosts, retry_linear=1, retry_exponential=0, probe_delay_ns=40_000), []

    def refuse(packet):
        times_ns.append(hosts.simulation.now_ns)
        nack = packets.nack(0, code)[0] | {"dpdcid": packet.headers.spdcid, "retx": packet.headers.retx}
        hosts.put(packets.frame(2, 1, nack), host=0)

    hosts.fate = refuse
    sender.post(0)
    while len(times_ns) < 7:
        hosts.run(2)
    waits_ns = [later - earlier for earlier, later in pairwise(times_ns)]
    assert all(wait_ns >= 4000 << n for n, wait_ns in enumerate(waits_ns)) and sender.cq.poll() == []


@pytest.mark.parametrize("answered", [False, True])
def test_a_sender_that_is_reset_under_traffic_closes_its_context(hosts, answered):
    sender = Sender(hosts)
    if answered:
        sender.post(0)
        sender.statuses(1)
    lost = losing(hosts, lambda each: each.psn == FIRST_PSN + 1 and each.next_hdr == 3, 100)
    sender.post(1, 8)
    while not lost:
        hosts.run(2)
    assert hosts.counter(1, "contexts_accepted") == answered
    sender.qp.reset()
    assert hosts.counter(1, "contexts_released") == hosts.counter(0, "contexts_closed") == 1
    (close,) = sender.sent(PdsType.CONTROL, Control.CLOSE)
    assert close.psn > max(each.psn for each in sender.sent() if each.psn < FIRST_PSN)


def test_a_sender_whose_retries_run_out_closes_its_context(hosts):
    sender = Sender(hosts, timeout=4, retry_linear=1, retry_exponential=0)
    sender.post(0)
    sender.statuses(1)
    losing(hosts, lambda each: each.pds_type == PdsType.RUD_REQUEST, 100)
    sender.post(1)
    assert sender.statuses(1) == [Status.RETRY_EXCEEDED]
    hosts.run(10)
    assert hosts.counter(1, "contexts_released") == 1


def test_a_lost_first_window_draws_probes_and_a_target_may_refuse_those(hosts):
    sender, hosts.fate = Sender(hosts, timeout=10), lambda _: False
    sender.post(0, 3)
    hosts.run(40)
    probes = {(each.syn, each.psn, each.psn_offset) for each in sender.sent(PdsType.CONTROL, Control.PROBE)}
    assert probes == {(1, FIRST_PSN, 0)} and len(sender.sent()) == 3
    sender.hear(packets.nack(0, NackCode.INVALID_SYN))
    hosts.fate = lambda _: True
    assert sender.statuses(1) == [OK] and hosts.counter(0, "timeouts") == 0


def test_a_close_request_is_acknowledged_each_time_and_obeyed_once_idle(make_hosts):
    hosts = make_hosts(idle_ns=0)
    sender, hosts.fate = Sender(hosts), lambda _: False
    sender.post(0)
    hosts.run(8)
    sender.hear(*(control(Control.CLOSE_REQUEST, spdcid=TARGET_ID, retx=retx) for retx in (0, 1)))
    acks = [
        (each.next_hdr, each.cack_psn + each.ack_psn_offset, each.spdcid, each.dpdcid, each.retx)
        for each in sender.sent(PdsType.ACK)
    ]
    assert sorted(acks) == [(0, FIRST_PSN, sender.sent()[0].spdcid, TARGET_ID, retx) for retx in (0, 1)]
    assert not sender.sent(PdsType.CONTROL, Control.CLOSE)
    sender.hear(packets.ack(0))
    assert sender.sent(PdsType.CONTROL, Control.CLOSE)


def test_a_plain_ack_leaves_a_lowered_mpr_as_it_is(hosts):
    unlimited = hosts.nics[0].congestion_profile("nscc", enabled=False, max_cwnd_bytes=1 << 20)
    sender, hosts.fate = Sender(hosts, congestion=unlimited), lambda _: False
    assert hosts.nics[0].sizes["mpr"] > 128
    sender.post(0, 2)
    hosts.run(8)
    sender.hear(packets.ack(0, mpr=1), packets.ack(1, pds_type=PdsType.ACK))
    for _ in range(10):
        sender.post(0, 16)
    hosts.run(60)
    assert len({each.psn for each in sender.sent()}) == 2 + 128


def test_a_sender_that_has_met_silence_resends_as_its_carrier_changes(hosts):
    sender, hosts.fate = Sender(hosts, timeout=12), lambda _: False
    sender.post(0)
    hosts.run(60)
    assert len(sender.sent()) == 1
    hosts.simulation.plugs[0].set_carrier(False)
    hosts.run(8)
    assert len(sender.sent()) == 2
