"""Bad frames of Ultra Ethernet, and its pool of contexts under strain. Each is put to a listening NIC."""

import pytest

from mrcnic_firmware import Received, Status
from mrcnic_hw.abi.uet import NackCode, PdsType, ReturnCode
from tests.campaign.benches import UET
from tests.uet.hosts import make_hosts  # noqa: F401
from tests.uet.packets import (
    CLEAR,
    CLOSE,
    FIRST_PSN,
    JOB,
    PMTU,
    ack,
    control,
    data,
    frame,
    nack,
    write,
)

LINGER_US, ABANDON_US = 500, 4000
SINK_BYTES = 8 * PMTU


class Target:
    def __init__(self, hosts):
        self.hosts, self.endpoint = hosts, hosts.nics[1].create_endpoint(JOB)
        self.sink = self.endpoint.allocate(SINK_BYTES, remote_write=True)
        self.sink.write(bytes(SINK_BYTES))
        self.key, hosts.fate = self.sink.key, lambda packet: False
        hosts.run(10)

    def put(self, sent, dscp=26):
        """Returns the headers of the replies, and the counters of drops that have moved."""
        nic = self.hosts.nics[1]
        before = nic.counters()
        self.hosts.packets.clear()
        self.hosts.put(sent if isinstance(sent, bytes) else frame(1, 2, *sent, dscp))
        self.hosts.run(6)
        moved = {name for name, count in nic.counters().items() if count != before[name]}
        drops = {name for name in moved - {"rx_frames"} if name.startswith(("rx_", "ghost"))}
        return [packet.headers for packet in self.hosts.packets], drops

    def open(self, **fields):
        """Returns the target's PDCID."""
        (reply,), drops = self.put(write(0, self.key, **fields))
        assert (reply.return_code, reply.cack_psn, drops) == (ReturnCode.OK, FIRST_PSN, set())
        return reply.spdcid


@pytest.fixture
def target(make_hosts):  # noqa: F811
    return Target(make_hosts(mpr=128, linger_ns=1000 * LINGER_US, abandon_ns=1000 * ABANDON_US))


def bad_frames(key, pdcid):
    """Each with its counter and its NACK. The context has taken one packet."""
    good = frame(1, 2, *write(1, key))
    for at in range(26, len(good), 13):
        if at not in range(30, 42):
            yield good[:at] + bytes([good[at] ^ 4]) + good[at + 1 :], "rx_bad_icrc", None
    for length in (60, 97, 98, len(good) - 1):
        yield good[:length], "rx_malformed", None
    for kind in (0, 1, 9, 12, 15, 31):
        yield write(1, key, pds_type=kind), "rx_malformed", None
    for kind in (PdsType.RUDI_REQUEST, PdsType.RUDI_RESPONSE, PdsType.UUD_REQUEST):
        yield ({"pds_type": kind}, b"123"), "rx_malformed", None
    for kind in (PdsType.ROD_REQUEST, PdsType.ROD_CC_REQUEST, PdsType.RUDI_REQUEST):
        yield write(1, key, pds_type=kind), "rx_unsupported", NackCode.WRONG_MODE
    for sent in (write(1, key, pds_type=PdsType.UUD_REQUEST), control(15, dpdcid=pdcid)):
        yield sent, "rx_unsupported", None
    yield write(1, key, syn=0, dpdcid=pdcid ^ 0x100), "rx_bad_context", NackCode.BAD_DPDCID
    yield frame(3, 2, *write(1, key, syn=0, dpdcid=pdcid)), "rx_bad_context", NackCode.BAD_DPDCID
    yield frame(3, 2, *control(CLOSE, 1, dpdcid=pdcid)), "rx_bad_context", NackCode.BAD_DPDCID
    yield write(1, key, syn=0, dpdcid=pdcid, spdcid=1), "rx_bad_context", NackCode.HEADER_MISMATCH
    for sent in (write(128, key, spdcid=1), control(CLEAR, syn=1)):
        yield sent, "rx_bad_context", NackCode.INVALID_SYN
    for n in (129, 1 << 22, 1 << 24, 1 << 31):
        yield write(1, key, syn=0, dpdcid=pdcid, psn=FIRST_PSN + n), "rx_out_of_window", None
    yield frame(1, 2, *write(1, key, spdcid=1), dscp=49), "rx_trimmed", NackCode.TRIMMED
    for sent in (ack(0), nack(0, NackCode.CLOSING)):
        yield sent, "rx_unknown_qp", None


def test_a_bad_uet_frame_is_counted_and_changes_nothing(target):
    pdcid = target.open()
    for sent, counter, code in bad_frames(target.key, pdcid):
        replies, drops = target.put(sent)
        assert (drops, [each.nack_code for each in replies]) == ({counter}, [code] * bool(code)), sent
    (reply,), _ = target.put(write(1, target.key, syn=0, dpdcid=pdcid, payload=data(77)))
    assert reply.cack_psn == FIRST_PSN + 1 and target.hosts.counter(1, "contexts_accepted") == 1
    assert target.sink.read() == (data(0) + data(77)).ljust(SINK_BYTES, b"\0")


REFUSALS = [
    *(({"opcode": opcode}, ReturnCode.UNSUPPORTED_OPERATION) for opcode in (2, 3, 5, 9, 0x3F)),
    *((fields, ReturnCode.UNSUPPORTED_OPERATION) for fields in ({"ver": 1}, {"next_hdr": 1})),
    *(({"request_length": length}, ReturnCode.UNSUPPORTED_SIZE) for length in (0, PMTU - 1, PMTU + 1)),
    ({"request_length": PMTU + 1, "payload": bytes(PMTU + 1)}, ReturnCode.UNSUPPORTED_SIZE),
    ({"request_length": (1 << 32) - 1}, ReturnCode.TOO_LONG),
    ({"ie": 1}, ReturnCode.INITIATOR_ERROR),
    ({"job_id": JOB + 1}, ReturnCode.BAD_JOB),
    ({"pid_on_fep": 1}, ReturnCode.BAD_PID),
    ({"resource_index": 1}, ReturnCode.BAD_INDEX),
    ({"ri_generation": 1}, ReturnCode.BAD_GENERATION),
    ({"match_bits": 0}, ReturnCode.BAD_KEY),
    *(({"buffer_offset": at}, ReturnCode.BAD_ADDRESS) for at in (SINK_BYTES - PMTU + 1, 1 << 40, -1)),
]


def test_a_bad_uet_request_is_refused_until_cleared_and_fails_alone(target):
    pdcid = target.open()
    for n, (fields, code) in enumerate(REFUSALS, 1):
        for retx in (0, 1):
            sent = write(n, target.key, **{"buffer_offset": PMTU, "header_data": 1, "retx": retx} | fields)
            (reply,), _ = target.put(sent)
            assert (reply.return_code, reply.req, reply.ack_psn_offset) == (code, 1, 1), fields
        assert target.put(control(CLEAR, n, dpdcid=pdcid)) == ([], set())
    (reply,), _ = target.put(write(n + 1, target.key, buffer_offset=2 * PMTU, header_data=2))
    assert (reply.return_code, reply.ack_psn_offset) == (ReturnCode.OK, 0)
    assert target.endpoint.poll() == [Received(0, 2, PMTU, Status.OK)]
    assert target.sink.read() == (data(0) + bytes(PMTU) + data(n + 1)).ljust(SINK_BYTES, b"\0")


def test_a_trimmed_packet_clears_no_error(target):
    """No CRC vouches for its CLEAR_PSN."""
    pdcid = target.open()
    target.put(bad := write(1, 0))
    assert target.put(write(2, target.key, syn=0, dpdcid=pdcid, clear_psn_offset=-1), 49)[1] == {"rx_trimmed"}
    (reply,), _ = target.put(bad)
    assert reply.return_code == ReturnCode.BAD_KEY


def test_a_repeated_or_late_syn_delivers_nothing_again(target):
    pdcid = target.open(header_data=1)
    target.sink.write(bytes(PMTU))
    assert target.put(again := write(0, target.key, header_data=1))[1] == {"rx_duplicates"}
    (reply,), _ = target.put(control(CLOSE, 1, dpdcid=pdcid))
    assert reply.pds_type == PdsType.ACK
    assert target.put(again) == ([], {"rx_late_syn"})
    assert len(target.endpoint.poll()) == 1 and target.sink.read() == bytes(SINK_BYTES)


def test_a_full_pool_refuses_until_a_silent_context_is_abandoned(target):
    assert len({target.open(spdcid=n) for n in range(1, 1 + UET.nic.contexts)}) == UET.nic.contexts
    (reply,), drops = target.put(write(0, target.key))
    assert (reply.nack_code, reply.spdcid, drops) == (NackCode.NO_CONTEXT, 0, {"rx_no_context"})
    target.hosts.run(1.1 * ABANDON_US)
    target.open()
    assert target.hosts.counter(1, "contexts_abandoned") == 1
