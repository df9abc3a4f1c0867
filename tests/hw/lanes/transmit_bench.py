"""A transmit lane with its memory, and the frames that the model's codec makes of the same descriptors."""

from collections import deque
from dataclasses import replace

from mrcnic_hw.abi.commands import EV, QP_CONTEXT, Encapsulation, Op
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.protocol import WITH_IMMEDIATE, WRITES, Operation
from mrcnic_model import wire
from tests.bench import Bench, parameters
from tests.hw.lanes.support import (
    ADDRESSES,
    CONTROL,
    DSCP,
    MAC,
    OPCODES,
    Counters,
    ReadMemory,
    random_fields,
    set_registers,
)

IPV4_QP, IPV6_QP = 0, 1
QPS = 8
"""The odd ones have IPv6, each with another encapsulation."""
ROWS = range(-3, 3)
"""The EV rows that are filled. They wrap."""
LOCATOR = 0xFCBB_BB00


def signed(value):
    return value - (value >> 15 << 16)


class TransmitRig:
    @classmethod
    async def start(cls, dut, *, latency=3, stall=0.0):
        rig = cls(await Bench.start(dut, max_cycles=40_000), latency, stall)
        for row in ROWS:
            rig.set_ev(row)
        for qp in range(QPS):
            rig.set_qp(qp)
            if qp & 1:
                rig.set_route(qp)
        await rig.command.drained()
        rig.setup_commands = len(rig.sent["command"])
        return rig

    def __init__(self, bench, latency, stall):
        self.bench, self.random, self.config = bench, bench.random, parameters()
        set_registers(bench)
        bench.set("backlog", {"bytes": 16384})
        self.configure(control_pkey=0, swap_entropy=0)
        self.endpoint = bench.source("endpoint", stall)
        self.command, self.requests = bench.source("command"), bench.source("requests", stall)
        self.replies, self.frames = bench.source("replies", stall), bench.sink("frames", stall)
        self.returned, self.tap = bench.sink("returned", stall), bench.tap("transmit0")
        self.memory = ReadMemory(bench, self.config.data_bytes, latency=latency, stall=stall)
        self.counters = Counters(bench)
        self.sent = {source: deque() for source in SOURCES["transmit"]}
        self._inside_frame = False
        self._port = bench.port("frames")
        bench.add(self)

    def tick(self, cycle):
        self.bench.set("time_in", cycle * 0x9E37 & 0xFFFFFFFF)
        assert self._port.is_valid() or not self._inside_frame, f"a gap in a frame in cycle {cycle}"
        self._inside_frame = bool(self.frames.items) and not self.frames.items[-1]["last"]

    def configure(self, *, control_pkey, swap_entropy):
        self._control_pkey, self._swap_entropy = control_pkey, swap_entropy
        self.bench.set("fabric", {"srv6_locator": LOCATOR, "control_pkey": control_pkey})
        self.bench.set("control", CONTROL | {"swap_entropy": swap_entropy})

    def _entropy(self):
        return self.random.getrandbits(32)

    def set_route(self, qp):
        route = {"row": self.random.choice(ROWS[:3]) & 0xFFFF, "rows_log": self.random.randrange(3)}
        route |= random_fields(self.random, usids=96)
        self.sent["command"].append((("route", qp), route))
        self.command.send({"op": Op.SET_ROUTE, "index": qp, "ev": EV.pack(**route)})

    def set_ev(self, row):
        usids = random_fields(self.random, usids=96, srh_usids=96)
        self.sent["command"].append((("row", row & 0xFFFF), usids))
        self.command.send({"op": Op.SET_EV, "ev": EV.pack(row=row & 0xFFFF, **usids)})

    def endpoint_packet(self):
        fields = random_fields(
            self.random,
            stranger=1,
            response=1,
            op=1,
            id=16,
            ports=8,
            control_class=1,
            timestamp=16,
            add_time=1,
        )
        fields |= {"qp": self.random.randrange(QPS), "entropy": self._entropy()}
        fields["address"] = random_fields(self.random, ip=128, mac=48, ipv6=1)
        self.sent["endpoint"].append(fields)
        self.endpoint.send(fields)

    def set_qp(self, qp, *, enabled=1, transport=0, **more):
        context = random_fields(
            self.random, local_qpn=24, remote_qpn=24, pkey=16, remote_mac=48, remote_ip=128
        )
        context |= {"ipv6": qp & 1, "trimmable": qp >> 1 & 1, "encapsulation": qp >> 1 if qp & 1 else 0}
        context |= {"enabled": enabled, "epoch": 1, **more}
        self.sent["command"].append((qp, context))
        self.command.send({"index": qp, "transport": transport, "qp_context": QP_CONTEXT.pack(**context)})

    def request(self, address=0, length=0, **given):
        fields = random_fields(self.random, psn=24, ack_request=1, rtx=1, msn=16) | {
            "epoch": 1,
            "entropy": self._entropy(),
            "qp": self.random.randrange(QPS),
            "operation": self.random.choice(WRITES),
            "write": random_fields(self.random, rqmsn=16, va=64, r_key=32, dma_len=32, immediate=32),
            "address": address,
            "length": length,
        }
        self.sent["request"].append(fields | given)
        self.requests.send(fields | given)

    def probe(self):
        self.request(self.random.getrandbits(16), 0, operation=Operation.PROBE)

    def reply(self, operation=None, **given):
        rng = self.random
        sack = {"ack_psn_offset": 16, "sack_offset": 16, "bitmap": 64, "ooo_count": 15, "rcvd_bytes": 24}
        sack |= {"mpr": 8, "restore_cwnd": 1, "rcv_cwnd_pen": 7}
        bodies = {
            Operation.ACK: {"ack": random_fields(rng, syndrome=8, msn=24)},
            Operation.SACK: {"sack": random_fields(rng, m=2, pr=1, **sack)},
            Operation.NACK: {"nack": {"reason": rng.choice([1, 2, 7]), "udp_length": rng.getrandbits(16)}},
        }
        operation = operation or rng.choice(list(bodies))
        fields = random_fields(rng, psn=24, rtx=1, timestamp=16, add_time=1)
        fields |= {"epoch": 1, "entropy": self._entropy()}
        fields |= {"qp": rng.randrange(QPS), "operation": operation, "body": bodies[operation], **given}
        self.sent["reply"].append(fields)
        self.replies.send(fields)

    def sources(self):
        return [SOURCES["transmit"][record["source"]] for record in self.tap.items]

    def frame_ends(self):
        return [
            cycle for cycle, beat in zip(self.frames.cycles, self.frames.items, strict=True) if beat["last"]
        ]

    async def idle(self):
        inputs = (self.command, self.requests, self.replies, self.endpoint)
        await self.bench.until(lambda: all(source.idle for source in inputs))
        await self.bench.cycles(1)
        await self.bench.until(lambda: not self.bench.get("busy"))

    async def check(self):
        """Wait until the lane is idle, and compare everything that it sent, in the order of its tap."""
        await self.idle()
        tables, unread, frames, stale = {}, [], [], 0
        for source, record in zip(self.sources(), self.tap.items, strict=True):
            item = self.sent[source].popleft()
            if source == "command":
                tables[item[0]] = item[1]
            elif source != "endpoint" and self._is_stale(item, tables):
                stale += 1
            elif source == "request" and self._is_refused(item):
                unread.append((item["qp"], item["psn"], 1))
            else:
                frames.append(self._frame(item, tables, record["time"] & 0xFFFF))
        assert not any(self.sent.values())
        assert len(self.frame_ends()) == len(frames) == self.counters["tx_frames"]
        for number, frame in enumerate(frames):
            assert (await self.frames.recv_frame()).hex() == frame.hex(), f"frame {number}"
        assert [(item["qp"], item["psn"], item["unreadable"]) for item in self.returned.items] == unread
        assert self.counters["read_errors"] == len(unread)
        assert self.counters["tx_stale"] == stale

    def _is_stale(self, item, tables):
        return not tables[item["qp"]]["enabled"] or item["epoch"] != 1

    def _is_refused(self, request):
        start = request["address"]
        return request["operation"] in WRITES and any(
            start <= at < start + request["length"] for at in self.memory.refused
        )

    def _frame(self, item, tables, now):
        context = tables[item["qp"]]
        if item.get("stranger"):
            address = item["address"]
            context = {"ipv6": address["ipv6"], "remote_ip": address["ip"], "remote_mac": address["mac"]}
            context |= {"pkey": 0xFFFF, "encapsulation": Encapsulation.NONE}
        own = ADDRESSES[6 if context["ipv6"] else 4]
        ip = wire.Ip(own, context["remote_ip"].to_bytes(16)[-len(own) :], DSCP["control"])
        ip.hop_limit, ip.flow_label = CONTROL["hop_limit"], item["entropy"] >> 16
        envelope = wire.Envelope(context["remote_mac"].to_bytes(6), MAC, ip, item["entropy"] & 0xFFFF)
        echoed = (item.get("timestamp", 0) + now * item.get("add_time", 0)) & 0xFFFF
        if "id" in item:
            bth, body = self._endpoint(item, ip, now, echoed)
        else:
            bth = wire.Bth(OPCODES[item["operation"]], context["remote_qpn"], item["psn"], rtx=item["rtx"])
            if "body" in item:
                body = self._reply(item, context, envelope, bth, echoed)
            else:
                body = self._request(item, context, ip, bth, now)
        provisioned = self._control_pkey and item.get("operation") not in (*WRITES, Operation.ACK)
        bth.pkey = self._control_pkey if provisioned else context["pkey"]
        if encapsulation := context["encapsulation"]:
            route = tables["route", item["qp"]]
            usids = dict(tables["row", route["row"] + item["entropy"] % (1 << route["rows_log"]) & 0xFFFF])
            for name in ["srh_usids"] + ["usids"] * (encapsulation != Encapsulation.SRH):
                usids[name] ^= route["usids"]
            outer, segment = ((LOCATOR << 96 | usids[name]).to_bytes(16) for name in ("usids", "srh_usids"))
            envelope.outer = replace(ip, dst=outer)
            if encapsulation != Encapsulation.SRV6:
                envelope.srh = wire.Srh((segment,), int(encapsulation == Encapsulation.SRH))
        return wire.encode(wire.Packet(envelope, bth, body))

    def _endpoint(self, item, ip, now, echoed):
        if item["response"]:
            return wire.Bth(wire.Opcode.ENDPOINT_RESPONSE, 2, item["id"]), wire.EndpointResponse(
                item["op"], echoed
            )
        if item["op"] and not item["control_class"]:
            ip.dscp = DSCP["trimmable"]
        body = wire.EndpointRequest(item["op"], 0 if item["op"] else item["ports"], wire.Timestamp(now))
        return wire.Bth(wire.Opcode.ENDPOINT_REQUEST, 2, item["id"]), body

    def _request(self, item, context, ip, bth, now):
        bth.ack_req = item["ack_request"]
        if item["operation"] == Operation.PROBE:
            ip.dscp, bth.psn = DSCP["trimmable"], 0
            local, remote = context["local_qpn"] & 0xFFFF, context["remote_qpn"] & 0xFFFF
            return wire.Probe(item["psn"] & 0xFFFF, local, remote, wire.Timestamp(now))
        ip.ecn = wire.Ecn.ECT0
        ip.dscp = DSCP["retransmit" if item["rtx"] else "trimmable" if context["trimmable"] else "no_trim"]
        write = dict(item["write"])
        immediate = write.pop("immediate")
        return wire.Write(
            **write,
            msn=item["msn"],
            payload=self.memory.read(item["address"], item["length"]),
            timestamp=wire.Timestamp(now),
            imm=immediate if item["operation"] in WITH_IMMEDIATE else None,
        )

    def _reply(self, item, context, envelope, bth, echoed):
        if item["operation"] == Operation.ACK:
            return wire.Ack(item["body"]["ack"]["syndrome"], item["body"]["ack"]["msn"])
        label, port = item["entropy"] >> 16 if context["ipv6"] else 0, item["entropy"] & 0xFFFF
        echo = {"spdcid": context["remote_qpn"] & 0xFFFF, "dpdcid": context["local_qpn"] & 0xFFFF}
        echo |= {
            "entropy": port << 16 | label if self._swap_entropy else label << 16 | port,
            "tx_timestamp": echoed,
        }
        if item["operation"] == Operation.NACK:
            nack = item["body"]["nack"]
            envelope.udp_length = nack["udp_length"] if nack["reason"] in (1, 2) else None
            return wire.Nack(nack["reason"], nack_psn=item["psn"], **echo)
        sack = dict(item["body"]["sack"])
        bth.psn = 0 if sack["pr"] else item["psn"]
        sack |= {name: signed(sack[name]) for name in ("ack_psn_offset", "sack_offset")}
        return wire.Sack(sack_bitmap=sack.pop("bitmap"), cack_psn=item["psn"], **sack, **echo)
