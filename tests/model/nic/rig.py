"""Model NICs with a memory each, programmed through their registers, and a wire between two of them."""

import random
from heapq import heappop, heappush
from itertools import count

from mrcnic_hw.abi.commands import CQ_CONTEXT, EV, QP_CONTEXT, QP_TUNING, REGION, Op
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import CC_PROFILE
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.rings import CQE, SEND_WQE, Event, WorkOpcode
from mrcnic_hw.abi.units import Balancer
from mrcnic_model.running import RunningNic
from mrcnic_model.wire import (
    Bth,
    Ecn,
    Envelope,
    Ip,
    Opcode,
    Packet,
    Timestamp,
    Trimmed,
    Write,
    decode,
    encode,
)

CONFIG = NicConfig(
    ports=2,
    data_bits=32,
    qps=4,
    cqs=2,
    regions=4,
    evs=16,
    pmtu=1024,
    wqes=8,
    passthrough_bytes=0,
)
RECORDS = {
    Op.SET_QP: QP_CONTEXT,
    Op.SET_REGION: REGION,
    Op.SET_CQ: CQ_CONTEXT,
    Op.SET_CC_PROFILE: CC_PROFILE,
    Op.TUNE_QP: QP_TUNING,
    **dict.fromkeys((Op.SET_EV, Op.SET_ROUTE, Op.DENY_EV, Op.QUERY_EV, Op.PROBE_EV), EV),
}
PMTU = 256
PACKET_SIZE = PMTU + 88
"""Of a full packet, as the window counts it."""
QP, KEY = 3, 0x105
SQ, CQ, EVENT_CQ, RING_LOG = 0x0000, 0x4000, 0x8000, 8
SOURCE, SINK, BUFFER_BYTES = 0x10000, 0x40000, 0x30000
VIRTUAL = 0x7F00_0000_0000
"""The virtual address of bus address 0."""
DELAY_TICKS = 20

PROFILE = {
    "base_rtt": 2 * DELAY_TICKS,
    "target_delay": 30,
    "adjust_period": 40,
    "adjust_units": 11,
    "min_cwnd": PACKET_SIZE,
    "max_cwnd": 40 * PACKET_SIZE,
    "cwnd_per_tick": PACKET_SIZE,
    "alpha": 160,
    "fi": 1000,
    "eta": 30,
    "fi_scale": 50,
}
CONTEXT = {
    "enabled": 1,
    "ipv6": 1,
    "ports": 0b11,
    "evs_log": 3,
    "balancer": Balancer.SKIP,
    "seed": 0xACE1,
    "local_qpn": QP,
    "remote_qpn": QP,
    "sq_address": SQ,
    "sq_log": RING_LOG,
    "immediates": 32,
    "sack_bytes": 4095,
    "timeout": 6,
    "reorder_ticks": DELAY_TICKS,
    "initial_cwnd": 40 * PACKET_SIZE,
}


class Host:
    """Host `number` is connected to host `3 - number`. Its memory answers at once unless it is `stalled`."""

    def __init__(self, number=1, *, nic=None, profile=(), **context):
        self.nic = nic or RunningNic(CONFIG)
        self.number, self.tick = number, 0
        self.memory = bytearray(SINK + BUFFER_BYTES)
        self.memory[SOURCE:SINK] = random.Random(number).randbytes(BUFFER_BYTES)
        self.refused, self.stalled, self.payload_writes = range(0), False, 0
        self.completions, self.events = [], []
        peer = {"remote_mac": 3 - number, "remote_ip": 3 - number}
        none_posted = {"receives_posted": context.get("receive_rqmsn", 1)}
        self.context = QP_CONTEXT.unpack(QP_CONTEXT.pack(**CONTEXT | peer | none_posted | context))
        self.posted, self.receives = self.context["send_msn"], self.context["receive_rqmsn"]

        self.write("address", mac=number, ipv4=number, ipv6=number)
        self.command(Op.SET_CC_PROFILE, 0, CC_PROFILE.pack(**PROFILE | dict(profile)))
        self.command(Op.SET_CQ, 0, CQ_CONTEXT.pack(address=CQ, size_log=RING_LOG))
        self.command(Op.SET_CQ, 1, CQ_CONTEXT.pack(address=EVENT_CQ, size_log=10))
        self.write("events", cq=1, enabled=1)
        self.set_region()
        self.set_qp()
        self.write("control", enabled=1)

    def write(self, name, **fields):
        for address, word in NIC_REGISTERS[name].writes(**fields):
            self.nic.write_register(address, word)
        self.run()

    def read(self, name):
        return NIC_REGISTERS[name].read(self.nic.read_register)

    def command(self, op, index, argument=0):
        if record := RECORDS.get(op):
            self.write(record.name, **record.unpack(argument))
        self.write("command", op=op, index=index)

    def set_region(self, **fields):
        place = {"start": VIRTUAL + SOURCE, "size": 2 * BUFFER_BYTES, "bus_address": SOURCE}
        region = {"enabled": 1, "remote_write": 1, "key": KEY} | place | fields
        self.command(Op.SET_REGION, KEY, REGION.pack(**region))

    def report(self):
        self.command(Op.QUERY_QP, QP)
        return self.read("report")

    def set_qp(self, **changes):
        self.command(Op.SET_QP, QP, QP_CONTEXT.pack(**self.context | changes))

    def ev_command(self, op, ev, **fields):
        port, k = divmod(ev, CONFIG.evs_per_port)
        self.command(op, QP, EV.pack(port=port, k=k, **fields))

    def set_route(self, port, rows, *, first=0, template=0):
        for row, fields in enumerate(rows, first):
            self.command(Op.SET_EV, 0, EV.pack(port=port, row=row, **fields))
        route = {"row": first, "rows_log": len(rows).bit_length() - 1, "usids": template}
        self.command(Op.SET_ROUTE, QP, EV.pack(port=port, **route))

    def ev_report(self, ev):
        self.ev_command(Op.QUERY_EV, ev)
        return self.read("ev_report")

    def bad_evs(self):
        return [ev for ev in range(CONFIG.evs) if self.ev_report(ev)["bad"]]

    def counts(self):
        """The counters that are not 0, but for those of frames."""
        counters = {
            name: self.nic.read_register(NIC_REGISTERS.counter_address(name)) for name in self.nic.counters
        }
        return {name: value for name, value in counters.items() if value and not name.endswith("_frames")}

    def post(self, *wqes):
        for wqe in wqes:
            at = SQ + self.posted % (1 << RING_LOG) * SEND_WQE.size_bytes
            self.memory[at : at + SEND_WQE.size_bytes] = wqe
            self.posted = (self.posted + 1) % (1 << 16)
        self.write("send_doorbell", queue=QP, index=self.posted)

    def post_receives(self, number):
        self.receives = (self.receives + number) % (1 << 16)
        self.write("receive_doorbell", queue=QP, index=self.receives)

    def statuses(self):
        return [completion["status"] for completion in self.completions]

    def run(self):
        self.nic.run(self.tick)
        while self.nic.accesses and not self.stalled:
            self.serve(self.nic.accesses.popleft())
            self.nic.run(self.tick)

    def serve(self, access):
        place = slice(access.address, access.address + access.length)
        refused = access.address in self.refused
        if access.data is not None and not refused:
            self.memory[place] = bytes(access.data)
            if access.master is not None:
                self.payload_writes += 1
            elif (cqe := CQE.from_bytes(access.data))["event"]:
                self.events.append((Event(cqe["event"]), cqe["qp"], cqe["immediate"]))
            else:
                self.completions.append(cqe)
        access.answer(bytes(self.memory[place]), refused)

    def send(self):
        """Every frame that is ready, with its port."""
        frames = []
        while True:
            self.run()
            started = [(port, self.nic.transmit(port, self.tick)) for port in range(CONFIG.ports)]
            if not any(frame for _, frame in started):
                self.run()
                return frames
            frames += [(port, frame) for port, frame in started if frame]

    def packets(self):
        return [decode(frame) for _, frame in self.send()]

    def take(self, *frames):
        """Receive these frames, and return the packets that follow."""
        for frame in frames:
            self.nic.receive(0, frame)
            self.run()
        return self.packets()


def wqe(length, offset=0, *, immediate=None, **fields):
    """A signaled write from `SOURCE + offset` to the peer's `SINK + offset`."""
    usual = {
        "opcode": WorkOpcode.WRITE if immediate is None else WorkOpcode.WRITE_IMMEDIATE,
        "signaled": 1,
        "length": length,
        "local_key": KEY,
        "remote_key": KEY,
        "local_address": VIRTUAL + SOURCE + offset,
        "remote_address": VIRTUAL + SINK + offset,
        "immediate": immediate or 0,
    }
    return SEND_WQE.to_bytes(**usual | fields)


def frame(opcode, psn, body, *, version=6, dscp=26, ecn=Ecn.ECT0, **bth):
    """From host 2 to host 1, with the entropy 0x12345678."""
    size = 16 if version == 6 else 4
    ip = Ip((2).to_bytes(size), (1).to_bytes(size), dscp, ecn, flow_label=0x1234)
    envelope = Envelope((1).to_bytes(6), (2).to_bytes(6), ip, 0x5678)
    return encode(Packet(envelope, Bth(opcode, psn=psn, **{"dest_qp": QP} | bth), body))


def write_frame(psn, length=4, *, opcode=None, body=(), **headers):
    """A message of one packet, unless `opcode` and `body` say otherwise."""
    usual = {"rqmsn": 1, "msn": psn + 1 & 0xFFFF, "va": VIRTUAL + SINK, "r_key": KEY, "dma_len": length}
    write = Write(**usual | dict(body), payload=b"\xa5" * length, timestamp=Timestamp(777))
    only = Opcode.WRITE_ONLY if write.imm is None else Opcode.WRITE_ONLY_IMM
    return frame(opcode or only, psn, write, **headers)


def trimmed(whole, dscp=49, kept_bytes=8):
    """A write as a switch would cut it, with that much left after the BTH."""
    packet = decode(whole)
    packet.envelope.ip.dscp, packet.envelope.ip.length = dscp, None
    packet.body = Trimmed(packet.body.pack()[:kept_bytes])
    return encode(packet)


def ev_of(packet):
    return packet.envelope.udp_sport ^ 0xC000


def bodies(packets, kind):
    return [packet.body for packet in packets if isinstance(packet.body, kind)]


def perfect(frame):
    """A wire returns what arrives of a frame: a list of delays, each with a frame."""
    return [(DELAY_TICKS, frame)]


def hostile(seed, *, loss=0.0, trim=0.0, duplicate=0.0, corrupt=0.0, mark=0.0, jitter_ticks=0):
    rng = random.Random(seed)

    def wire(frame):
        packet = decode(frame)
        if isinstance(packet.body, Write) and rng.random() < mark:
            packet.envelope.ip.ecn = Ecn.CE
            frame = encode(packet)
        if isinstance(packet.body, Write) and rng.random() < trim:
            frame = trimmed(frame)
        elif rng.random() < corrupt:
            frame = frame[:-5] + bytes([frame[-5] ^ 1]) + frame[-4:]
        copies = 0 if rng.random() < loss else 1 + (rng.random() < duplicate)
        return [(DELAY_TICKS + rng.randint(0, jitter_ticks), frame) for _ in range(copies)]

    return wire


def converse(a, b, wire=perfect, limit_ticks=1 << 26):
    """Run two hosts until nothing moves and no timer runs. Return every packet sent: (tick, host, packet)."""
    flying, order, log = [], count(), []
    limit_ticks += a.tick
    while True:
        for host, peer in ((a, b), (b, a)):
            for port, sent in host.send():
                log.append((host.tick, host, decode(sent)))
                for delay, arriving in wire(sent):
                    heappush(flying, (host.tick + delay, next(order), peer, port, arriving))
        due = [host.nic.wake_tick for host in (a, b) if host.nic.wake_tick is not None]
        if not due and not flying:
            assert a.nic.pending() == b.nic.pending() == []
            return log
        a.tick = b.tick = min(due + [entry[0] for entry in flying[:1]])
        assert a.tick < limit_ticks, "the hosts never came to rest"
        while flying and flying[0][0] == a.tick:
            _, _, host, port, arriving = heappop(flying)
            host.nic.receive(port, arriving)


def assert_delivered(sender, receiver, length):
    """The first `length` bytes of the sink equal the source, and the rest are untouched."""
    assert receiver.memory[SINK:] == sender.memory[SOURCE : SOURCE + length] + bytes(BUFFER_BYTES - length)
