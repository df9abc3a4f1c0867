"""A receive lane with its memory, and an engine that places each payload at its virtual address."""

from ipaddress import ip_address

from mrcnic_hw.lanes.receive import packet_depth
from mrcnic_hw.protocol import Operation
from mrcnic_model import wire
from mrcnic_model.wire import Opcode
from mrcnic_model.wire.bodies import IMMEDIATE_OPCODES, WRITE_OPCODES
from tests.bench import Bench, parameters
from tests.hw.lanes.support import (
    ADDRESSES,
    DSCP,
    MAC,
    OPERATIONS,
    Counters,
    WriteMemory,
    random_fields,
    set_registers,
)

UNWANTED_KEY = 0
"""The engine drops a payload with this R_Key."""
COPIED = {
    **{name: name for name in ("dest_qp", "pkey", "rtx", "udp_length")},
    "ack_request": "ack_req",
}
BODIES = {
    "write": {name: name for name in ("rqmsn", "va", "r_key", "dma_len")} | {"immediate": "imm"},
    "ack": {"syndrome": "syndrome", "msn": "aeth_msn"},
    "sack": {
        name: name for name in ("m", "pr", "ooo_count", "rcvd_bytes", "mpr", "restore_cwnd", "rcv_cwnd_pen")
    }
    | {"bitmap": "sack_bitmap"},
    "nack": {"reason": "nack_reason", "udp_length": "udp_length"},
    "probe": {"id": "probe_id"},
    "endpoint": {"op": "endpoint_op"},
}


def descriptor_of(fields, pmtu):
    """What the lane must say of a frame with these fields, which are named as in the vectors."""
    kind = fields["kind"].split("_")[0]
    length = len(fields.get("payload", "")) // 2
    dscp, ecn = (fields.get(f"outer_{name}", fields[name]) for name in ("dscp", "ecn"))
    stamped = fields.get("ftype", 1) == 1
    expected = {name: fields[theirs] for name, theirs in COPIED.items()} | {
        "operation": OPERATIONS.get(fields["opcode"], Operation.OTHER_REQUEST),
        "psn": fields.get("cack_psn", fields.get("nack_psn", fields["psn"])),
        "marked": ecn == wire.Ecn.CE,
        "trimmed": fields["trimmed"],
        "last_hop": dscp == DSCP["trimmed_last_hop"],
        "entropy": (fields.get("flow_label", 0) & 0xFFFF) << 16 | fields["udp_sport"],
        "timestamp": fields.get("tx_timestamp", 0) * stamped,
        "tsr": fields.get("tsr", 0) * stamped,
        "length": min(length, 8191),
        "held": 0 < length <= pmtu,
        "no_buffer": 0,
        "source.ip": int(ip_address(fields["ip_src"])),
        "source.ipv6": fields["ip_version"] == 6,
    }
    for name, theirs in BODIES.get(kind, {}).items():
        if theirs in fields:
            expected[f"body.{kind}.{name}"] = fields[theirs]
    if kind == "sack":
        expected |= {f"body.sack.{name}": fields[name] & 0xFFFF for name in ("ack_psn_offset", "sack_offset")}
    if kind == "endpoint" and fields["dest_qp"] != wire.ENDPOINT_QP:
        expected["operation"] = Operation.OTHER_REQUEST
    if kind == "endpoint":
        source = {"ip": int(ip_address(fields["ip_src"])), "mac": int(fields["eth_src"].replace(":", ""), 16)}
        source["ipv6"] = fields["ip_version"] == 6
        expected |= {f"body.endpoint.source.{name}": value for name, value in source.items()}
        expected["body.endpoint.ports"] = fields.get("port_status_mask", 0) & 0x1FF
    return expected


def assert_described(packet, expected, name):
    assert {field: packet[field] for field in expected} == expected, name


class ReceiveRig:
    @classmethod
    async def start(cls, dut, *, latency=3, stall=0.0):
        return cls(await Bench.start(dut, max_cycles=40_000), latency, stall)

    def __init__(self, bench, latency, stall):
        self.bench, self.random = bench, bench.random
        self.config, self.vectors = parameters()
        set_registers(bench)
        bench.set("flow_control", {"crowded_bytes": self.config.lane_bytes})
        self.frames, self.packets = bench.source("frames", stall), bench.sink("packets")
        self.verdicts, self.written = bench.source("verdicts", stall), bench.sink("written", stall)
        self.memory = WriteMemory(bench, self.config.data_bytes, latency=latency, stall=stall)
        self.counters, self.tap = Counters(bench), bench.tap("receive0")
        self.judging = True
        self.accepted = []
        self._sent = self._judged = 0
        bench.add(self)

    def tick(self, cycle):
        self.bench.set("time_in", cycle * 0x9E37 & 0xFFFFFFFF)
        while self.judging and self._judged < len(self.packets.items):
            packet = self.packets.items[self._judged]
            self._judged += 1
            if packet["held"]:
                address = packet["body.write.va"] % (1 << self.config.address_bits)
                self.verdicts.send({"place": packet["body.write.r_key"] != UNWANTED_KEY, "address": address})

    def packet(self, opcode, body, version=None):
        """Unless a version is given, some have outer headers."""
        rng = self.random
        wrapped = not version and rng.random() < 0.4
        version = 6 if wrapped else version or rng.choice([4, 6])
        ip = wire.Ip(rng.randbytes(len(ADDRESSES[version])), ADDRESSES[version], DSCP["trimmable"])
        ip.ecn, ip.hop_limit, ip.flow_label = rng.getrandbits(2), rng.getrandbits(8), rng.getrandbits(20)
        envelope = wire.Envelope(
            MAC, rng.randbytes(6), ip, rng.getrandbits(16), udp_checksum=rng.getrandbits(16)
        )
        bth = wire.Bth(opcode, **random_fields(rng, dest_qp=24, psn=24, pkey=16, ack_req=1, rtx=1, variant=8))
        packet = wire.Packet(envelope, bth, body)
        return self.wrap(packet, rng.choice([None, rng.randint(2, 6)])) if wrapped else packet

    def wrap(self, packet, srh_length=None):
        """Add an outer header, and an SRH with that length field."""
        rng, envelope = self.random, packet.envelope
        envelope.outer = wire.Ip(rng.randbytes(16), rng.randbytes(16), DSCP["trimmable"], rng.getrandbits(2))
        if srh_length is not None:
            segments = tuple(rng.randbytes(16) for _ in range(srh_length // 2))
            envelope.srh = wire.Srh(segments, 0, rng.randbytes(srh_length % 2 * 8))
        return packet

    def write(self, address, length, *, version=None, opcode=None, ts=None, r_key=1):
        rng = self.random
        opcode, ts = opcode or rng.choice(sorted(WRITE_OPCODES)), rng.getrandbits(1) if ts is None else ts
        body = wire.Write(
            **random_fields(rng, rqmsn=16, msn=16, dma_len=32),
            va=address,
            r_key=r_key,
            payload=rng.randbytes(length),
            timestamp=wire.Timestamp(rng.getrandbits(16), rng.getrandbits(1), rng.choice([0, 1, 1, 3]))
            if ts
            else None,
            imm=rng.getrandbits(32) if opcode in IMMEDIATE_OPCODES else None,
        )
        return self.packet(opcode, body, version)

    def ack(self, version=None):
        return self.packet(
            Opcode.ACK, wire.Ack(**random_fields(self.random, syndrome=8, aeth_msn=24)), version
        )

    def send(self, frame):
        self._sent += 1
        self.frames.send_frame(bytes(frame))

    def deliver(self, packet, trailer=0):
        """Send a packet that must reach the engine."""
        self.accept(wire.encode(packet) + self.random.randbytes(trailer))

    def accept(self, frame):
        self.accepted.append(wire.describe(wire.decode(bytes(frame))))
        self.send(frame)

    def descriptor_of(self, fields):
        return descriptor_of(fields, self.config.pmtu)

    async def arrived(self):
        await self.bench.until(lambda: len(self.tap.items) == self._sent)
        await self.bench.cycles(2)

    async def idle(self):
        await self.arrived()
        await self.bench.until(lambda: not self.bench.get("busy"))

    async def check(self, *, unbuffered=(), **drops):
        """Compare the descriptors, the memory, the reports and the counters with what was accepted."""
        await self.idle()
        assert dict(self.counters) == {"rx_frames": self._sent, **drops}, dict(self.counters)
        assert len(self.packets.items) == len(self.accepted)
        times = {
            cycle + min(packet_depth(self.config), 2): record["time"] & 0xFFFF
            for cycle, record in zip(self.tap.cycles, self.tap.items, strict=True)
        }
        if not drops.get("rx_overrun"):
            assert [packet["arrived"] for packet in self.packets.items] == [
                times[cycle] for cycle in self.packets.cycles
            ]
        contents, reports = {}, []
        for number, (packet, fields) in enumerate(zip(self.packets.items, self.accepted, strict=True)):
            expected = self.descriptor_of(fields)
            if number in unbuffered:
                expected |= {"held": 0, "no_buffer": 1}
            assert_described(packet, expected, f"packet {number}")
            if expected["held"] and expected["body.write.r_key"] != UNWANTED_KEY:
                start = expected["body.write.va"] % (1 << self.config.address_bits)
                placed = dict(enumerate(bytes.fromhex(fields["payload"]), start))
                contents |= placed
                reports.append(int(not self.memory.refused.isdisjoint(placed)))
        wrong = sorted(set(self.memory.contents.items()) ^ set(contents.items()))
        assert not wrong, f"memory differs from {wrong[0][0]:#x}"
        assert self.written.items == reports
