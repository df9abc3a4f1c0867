"""Peers that mostly keep the rules, and break each now and then. The lock step holds the RTL to the model."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from random import Random

import pytest

from mrcnic_firmware import QpOptions, UetAddress, UetOptions, Write
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.rings import Status
from mrcnic_hw.abi.uet import UET_PROTOCOL, UET_UDP_PORT, Control, NackCode, PdsType
from mrcnic_model import wire
from mrcnic_model.wire import uet
from tests.bench.launch import require_verilator
from tests.conformance.peer import CONTROL, TRIMMABLE, TRIMMED, TRIMMED_LAST_HOP
from tests.conformance.rig import REGION_BYTES, Rig

PMTU, JOB = 256, 7
CONFIGS = {
    "narrow": replace(PROFILES["ecp5"], uet=1, mrc=0, qps=4, receive_blocks=16),
    "wide": replace(PROFILES["100g"], uet=1, qps=4, mpr=256, receive_blocks=16),
}
ACKS = (PdsType.ACK, PdsType.ACK_CC)


@pytest.fixture(params=["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def backend(request):
    if request.param == "rtl":
        require_verilator()
    return request.param


@pytest.fixture(params=CONFIGS)
def rig(request, backend):
    options = UetOptions(pmtu=PMTU, linger_ns=20_000, abandon_ns=200_000, idle_ns=20_000, sack_bytes=4000)
    gbps = 2.5 if request.param == "narrow" else 100
    with closing(Rig(backend, config=CONFIGS[request.param], gbps=gbps, uet=options)) as rig:
        yield rig


def send(rig, rng, host, headers, payload=b"", *, dscp=CONTROL, cut=False):
    source, own = bytes((10, 0, 0, host)), rig.nic
    ip = wire.Ip(source, own.ipv4.packed, dscp, wire.Ecn.CE if rng.random() < 0.1 else wire.Ecn.ECT0)
    envelope = wire.Envelope(own.mac.to_bytes(6), host.to_bytes(6), ip, rng.getrandbits(16), UET_UDP_PORT)
    if rng.random() < 0.2:
        envelope.protocol = UET_PROTOCOL
    packet = uet.UetPacket(envelope, uet.Headers(**headers), b"" if cut else payload, trimmed=cut)
    return rig.put(uet.encode(packet).ljust(60, b"\0"))


def wait(rig, us):
    """The UET packets that the NIC sends meanwhile."""
    until_ns = rig.now_ns + 1000 * us
    while rig.now_ns < until_ns:
        rig.simulation.advance(until_ns)
    return [uet.decode(raw) for plug in rig.plugs for _, raw in plug.take()]


@dataclass
class Context:
    """A peer's side of one. `unsent` has the packets of its window, in any order."""

    host: int
    spdcid: int
    first: int
    count: int = 0
    cleared: int = 0
    dpdcid: int = 0
    packets: dict = field(default_factory=dict)
    unsent: list = field(default_factory=list)

    def numbers(self, n):
        where = {"dpdcid": self.dpdcid} if self.dpdcid else {"syn": 1, "psn_offset": n}
        return {"psn": self.first + n, "spdcid": self.spdcid, **where}

    def hear(self, headers):
        if headers.pds_type in ACKS:
            self.dpdcid = headers.spdcid
            cleared = (headers.cack_psn + 1 - self.first) % (1 << 32)
            cleared += headers.req == 1 and headers.ack_psn_offset == 1
            if cleared <= self.count:
                self.cleared = max(self.cleared, cleared)


def add_message(context, rng, own, other):
    length = rng.choice((0, 1, 7, PMTU, PMTU + 1, 3 * PMTU, 5 * PMTU - 3, 40 * PMTU))
    ses = {"opcode": 1, "rel": 1, "job_id": JOB, "message_id": rng.getrandbits(16), "request_length": length}
    ses |= {"match_bits": own.key, "buffer_offset": own.address + rng.randrange(REGION_BYTES - length)}
    if rng.random() < 0.15:
        ses |= rng.choice(
            (
                {"match_bits": other.key, "buffer_offset": other.address},
                *(
                    {name: rng.getrandbits(3)}
                    for name in ("opcode", "job_id", "pid_on_fep", "resource_index")
                ),
                *({name: 1} for name in ("ri_generation", "ie", "ver")),
                {"match_bits": own.key | 1 << 40},
                {"buffer_offset": own.address + REGION_BYTES - length + 1},
                {"request_length": rng.choice((length + 1, 1 << 31 | 1))},
            )
        )
    for offset in range(0, max(length, 1), PMTU):
        size = min(PMTU, length - offset)
        first = {"som": 1, "hd": rng.getrandbits(1), "header_data": rng.getrandbits(64)}
        extent = {"message_offset": offset, "payload_length": size} if offset else first
        context.packets[context.count] = ses | extent | {"eom": offset + size == length}, rng.randbytes(size)
        context.unsent.append(context.count)
        context.count += 1


def request(rig, rng, context, n):
    ses, payload = context.packets[n]
    pds = {"pds_type": PdsType.RUD_REQUEST, "next_hdr": 3, "clear_psn_offset": context.cleared - 1 - n}
    pds |= context.numbers(n) | {"ar": rng.random() < 0.2, "retx": rng.random() < 0.1}
    if rng.random() < 0.04:
        wrong = {
            "pds_type": rng.choice((3, 4, 6, 13)),
            "spdcid": 9,
            "dpdcid": rng.getrandbits(16),
            "next_hdr": 1,
        }
        wrong |= {"psn": pds["psn"] + rng.choice((300, 1 << 24, 1 << 31)), "psn_offset": 4000}
        pds |= dict([rng.choice(list(wrong.items()))])
    cut = rng.random() < 0.05
    dscp = rng.choice((TRIMMED, TRIMMED_LAST_HOP)) if cut else TRIMMABLE
    return send(rig, rng, context.host, pds | ses, payload, dscp=dscp, cut=cut)


def control(rig, rng, context, kind):
    n = context.cleared + rng.randrange(3) * (kind == Control.ACK_REQUEST)
    numbers = context.numbers(n) | ({"psn": 0} if kind in (Control.PROBE, Control.CLEAR) else {})
    word = context.first + context.cleared + (-1 if kind == Control.CLEAR else rng.randrange(-5, 80))
    headers = {"pds_type": PdsType.CONTROL, "ctl_type": kind, "ar": 1, "probe_opaque": rng.getrandbits(16)}
    return send(rig, rng, context.host, headers | numbers | {"ctl_payload": word})


@pytest.mark.parametrize("seed", range(2))
def test_a_target_keeps_wild_initiators_out_of_another_jobs_memory(rig, seed):
    rng, nic = Random(seed), rig.nic
    listener = nic.listen(JOB, receives=2)
    nic.listen(JOB + 1, options=QpOptions(pd=1))
    other = nic.allocate(REGION_BYTES, remote_write=True, pd=1)
    rig.sync()

    def opened():
        first = rng.choice((0, 1 << 22, 1 << 24, rng.getrandbits(32))) - rng.randrange(60)
        return Context(rng.randrange(2, 5), rng.randrange(1, 1 << 16), first % (1 << 32))

    contexts, former, received = [opened() for _ in range(3)], [], []
    for step in range(6000):
        context, draw = contexts[place := rng.randrange(len(contexts))], rng.random()
        if context.count - context.cleared < 70:
            add_message(context, rng, rig.target, other)
        if draw < 0.005:
            us = control(rig, rng, context, Control.CLOSE) if rng.random() < 0.7 else 0
            former.append(replace(context, dpdcid=0))
            contexts[place] = opened()
        elif draw < 0.01 and former:
            us = request(rig, rng, former[-1], 0)
        elif draw < 0.1:
            kinds = (Control.PROBE, Control.CLEAR, Control.ACK_REQUEST) * 4 + (Control.NOOP, 8, 12)
            us = control(rig, rng, context, rng.choice(kinds))
        elif draw < 0.3 or not context.unsent:
            us = request(rig, rng, context, min(context.cleared + int(rng.expovariate(1)), context.count - 1))
        else:
            us = request(rig, rng, context, context.unsent.pop(int(rng.expovariate(1)) % len(context.unsent)))
        for packet in wait(rig, us * rng.choice((1.3, 1.3, 3, 20))):
            for each in contexts:
                if each.spdcid == packet.headers.dpdcid:
                    each.hear(packet.headers)
        if step % 40 == 0:
            received += listener.poll()
        if step % 1500 == 1499:
            wait(rig, 300)
    wait(rig, 50)

    assert other.read() == bytes(REGION_BYTES) != rig.target.read()
    assert {each.length > PMTU for each in received} == {False, True}
    counters = nic.counters()
    met = (
        *("contexts_released", "contexts_abandoned", "rx_no_context", "rx_bad_context", "rx_late_syn"),
        *("rx_unsupported", "rx_no_response_room", "rx_refused", "rx_duplicates", "rx_trimmed"),
        *("rx_out_of_window", "rx_no_resource"),
    )
    assert [name for name in met if not counters[name]] == []


class Target:
    """It loses, refuses and misnumbers at random, but never acknowledges a write that it has failed."""

    def __init__(self, rig, rng):
        self.rig, self.rng, self.contexts, self.failed = rig, rng, {}, set()

    def take(self, packet):
        rng, got = self.rng, packet.headers
        if got.pds_type in ACKS:
            return []
        if got.syn:
            fresh = {"cack": got.psn - got.psn_offset - 1, "arrived": set(), "errors": {}, "bytes": 0}
            self.contexts.setdefault(got.spdcid, fresh)
        if (context := self.contexts.get(got.spdcid)) is None or rng.random() < 0.08:
            return []
        ahead = (got.psn - context["cack"] + (1 << 31)) % (1 << 32) - (1 << 31)
        psn, ids = context["cack"] + ahead, {"spdcid": got.spdcid ^ 0x8001, "dpdcid": got.spdcid}
        ack = {"pds_type": PdsType.ACK_CC, "retx": got.retx, "m": rng.random() < 0.1, **ids}
        if got.pds_type != PdsType.CONTROL:
            if rng.random() < 0.05:
                code = rng.choice((1, 2, 4, 7, 8, NackCode.NOT_RECEIVED, NackCode.STILL_PROCESSING))
                return [ack | {"pds_type": PdsType.NACK, "nack_code": code, "nack_psn": psn}]
            if ahead > 0 and psn not in context["arrived"]:
                context["arrived"].add(psn)
                context["bytes"] += packet.transport_bytes + 40
                if rng.random() < 0.03:
                    context["errors"][psn] = rng.choice((0x1C, 0x06, 0x1F))
                    self.failed.add(got.message_id)
            self.clear(context, psn + got.clear_psn_offset)
        elif got.ctl_type == Control.CLOSE:
            del self.contexts[got.spdcid]
            return [ack | {"pds_type": PdsType.ACK, "cack_psn": psn}]
        elif got.ctl_type == Control.CLEAR:
            self.clear(context, context["cack"] + (got.ctl_payload - context["cack"] + 999) % (1 << 32) - 999)
            return []
        elif got.ctl_type == Control.PROBE:
            ack |= {"p": 1, "probe_opaque": got.probe_opaque + 1000 * (rng.random() < 0.1)}
        elif psn not in context["arrived"]:
            return [ack | {"pds_type": PdsType.NACK, "nack_code": NackCode.NOT_RECEIVED, "nack_psn": psn}]
        return [self.acknowledge(context, psn, ack), *self.strays(ack, context)]

    def clear(self, context, psn):
        context["errors"] = {held: code for held, code in context["errors"].items() if held > psn}
        while context["cack"] + 1 in context["arrived"] and context["cack"] + 1 not in context["errors"]:
            context["cack"] += 1

    def acknowledge(self, context, psn, ack):
        rng, cack = self.rng, context["cack"]
        base = rng.randrange(-9, 9)
        ack |= {"cack_psn": cack, "sack_psn_offset": base, "mpr": rng.choice((0, 1, 1, 2))}
        ack |= {"sack_bitmap": sum(1 << bit for bit in range(64) if cack + base + bit in context["arrived"])}
        ack |= {"rcvd_bytes": -(-context["bytes"] // 256), "service_time": rng.randrange(2)}
        ack |= {"ooo_count": rng.choice((0xFFFF, sum(each > cack for each in context["arrived"])))}
        ack |= rng.choice(({}, {}, {}, {}, {"pds_type": PdsType.ACK}, {"cc_type": 1}))
        if not ack.get("p"):
            code = context["errors"].get(psn)
            ack |= {"ack_psn_offset": psn - cack, "next_hdr": 4, "return_code": code or rng.getrandbits(1)}
            ack |= {"opcode": bool(code), "req": 1 if code else 2 * (rng.random() < 0.02)}
        return ack

    def strays(self, ack, context):
        if self.rng.random() < 0.95:
            return []
        control = {"pds_type": PdsType.CONTROL, "ctl_type": self.rng.choice((3, 5, 7))}
        wrong = ({"dpdcid": ack["dpdcid"] ^ 0x100}, {"cack_psn": context["cack"] + 5000}, control)
        return [ack | self.rng.choice(wrong)]


@pytest.mark.parametrize("seed", range(2))
def test_an_initiator_fails_just_the_messages_that_a_wild_target_refuses(rig, seed):
    rng, source = Random(seed), rig.source
    qp = rig.nic.create_qp(rig.cq, QpOptions(transport="uet", pmtu=PMTU, timeout=6, retry_exponential=20))
    qp.bind(UetAddress(ip="10.0.0.2", mac=2), job=JOB, psn=(1 << 32 - 8 * seed) - 40)
    target, statuses, posted = Target(rig, rng), {}, 0
    local = {"local_address": source.address, "local_key": source.key, "remote_address": 0, "remote_key": 1}
    for _ in range(40):
        for _ in range(rng.choice((1, 3, 30))):
            length, immediate = rng.choice((0, 5, 64, PMTU, 3 * PMTU + 1)), rng.choice((None, 1 << 40))
            qp.post(Write(length=length, wr_id=posted, immediate=immediate, signaled=True, **local))
            posted += 1
        for _ in range(rng.choice((0, 60)), 20_000):
            for packet in wait(rig, 1):
                for answer in target.take(packet):
                    send(rig, rng, 2, answer)
            statuses |= dict(rig.completions())
            if len(statuses) == posted:
                break
        for _ in range(rng.choice((0, 0, 100))):
            for answer in (answer for packet in wait(rig, 1) for answer in target.take(packet)):
                send(rig, rng, 2, answer)
    wait(rig, 1000)

    refused = {Status.REMOTE_ACCESS_ERROR, Status.REMOTE_INVALID_REQUEST, Status.REMOTE_OPERATION_ERROR}
    assert len(statuses) == posted and set(statuses.values()) == {Status.OK, *refused}
    assert {wr_id + qp.attributes.msn for wr_id, status in statuses.items() if status} == target.failed
    counters = rig.nic.counters()
    assert counters["contexts_closed"] > 3 and counters["ghost_replies"] and counters["probes"]
