"""MRC's frames (MRC 6.2.2, 7.5.5 and 7.5.6)."""

from collections.abc import Sequence
from enum import IntEnum

from amaranth.hdl import Cat, Const, Module, Mux, Value, ValueLike
from amaranth.lib import data, wiring

from mrcnic_hw.abi.csig import ECHO_BITS
from mrcnic_hw.lanes.format import ByHeader
from mrcnic_hw.lanes.wire.fields import Fields
from mrcnic_hw.lanes.wire.headers import ECN_ECT0, header
from mrcnic_hw.protocol import WITH_IMMEDIATE, WRITES, NackReason, Operation
from mrcnic_hw.transports.infiniband import HEADERS, OPCODES, BthFormat

ENDPOINT_QP = 2
_STRANGER_PKEY = 0xFFFF
_FTYPE_TIMESTAMP = 1
_NETH_CC_TYPE = 2


class EndpointOp(IntEnum):
    PORT_STATUS = 0
    EV_PROBE = 1


_TIMESTAMP = {"timestamp": 16, "tsr": 1, "_ts": 11, "ftype": 4}
_ECHO = {"entropy": 32, "spdcid": 16, "dpdcid": 16, "_echo": 8}
# fmt: off
_HEADERS = {
    "tseth": header(**_TIMESTAMP),  # 6.2.2.3
    "meth": header(rqmsn=16, msn=16),  # 6.2.2.4
    "cc_state": header(  # 7.5.5.4
        timestamp=16, _1=1, ooo_count=15, restore_cwnd=1, rcv_cwnd_pen=7, rcvd_bytes=24,
    ),
    "seth": header(  # 7.5.5.5
        _0=2, telemetry=ECHO_BITS, _1=1, m=2, _2=3, pr=1, _3=1, ack_psn_offset=16, **_ECHO, cack_psn=24,
        cc_type=4, cc_fl=4, mpr=8, sack_offset=16, bitmap=64,
    ),
    "neth": header(  # 7.5.5.6
        _1=16, reason=8, vendor_info=8, **_ECHO, nack_psn=24, cc_type=4, cc_fl=4, _2=8, timestamp=16,
    ),
    "peth": header(_1=24, vendor_info=8, id=16, _2=16, spdcid=16, dpdcid=16, **_TIMESTAMP),  # 7.5.5.7
    "erth": header(_1=14, op=2, _2=8, vendor_info=8, ports=32, _3=32, **_TIMESTAMP),  # 7.5.6.1
    "eeth": header(_1=12, op=2, _2=210, timestamp=16, _3=48),  # 7.5.6.2
}
# fmt: on
_CONTROL = {
    Operation.ACK: (0xD1, ["aeth"]),
    Operation.ENDPOINT_REQUEST: (0xD8, ["erth"]),
    Operation.ENDPOINT_RESPONSE: (0xD9, ["eeth"]),
    Operation.SACK: (0xDC, ["seth", "cc_state"]),
    Operation.NACK: (0xDD, ["neth"]),
    Operation.PROBE: (0xDE, ["peth"]),
}
"""The opcode and the headers after the BTH (table 6-2)."""


class MrcFormat(BthFormat):
    headers = HEADERS | _HEADERS
    operations = {write: 0xC0 | OPCODES[write] for write in WRITES} | {o: c for o, (c, _) in _CONTROL.items()}
    admitted = ("110-----",)
    option = ("bth", "ts")
    trimmed_from = "reth"  # 7.5.3
    alike = (
        *((("neth", word), ("seth", word)) for word in (1, 2, 3)),
        *(((name, 3), ("tseth", 0)) for name in ("peth", "erth")),
        (("aeth", 0), ("seth", 6)),
    )

    def stack(self, operation: Operation, optional: bool) -> Sequence[str]:
        if operation in WRITES:
            return ["bth", "meth", *["tseth"] * optional, "reth", *["immdt"] * (operation in WITH_IMMEDIATE)]
        return ["bth", *(_CONTROL[operation][1] if operation in _CONTROL else ())]

    def udp_port(self, lane: wiring.Component) -> ValueLike:
        return lane.control.udp_port  # 7.5.5.2

    def copies(self, packet: data.View) -> ByHeader:
        body, stamp = packet.body, {"timestamp": packet.timestamp}
        own = self.namesakes(body.write, "meth") | self.namesakes(body.sack, "seth", "cc_state")
        own |= self.namesakes(body.nack, "neth") | self.namesakes(body.probe, "peth")
        own |= self.namesakes(body.endpoint, "erth", "eeth")
        own["seth"] |= _telemetry(packet)
        own["seth"]["cack_psn"] = own["neth"]["nack_psn"] = packet.psn
        for name in ("cc_state", "neth", "eeth"):
            own[name] |= stamp
        return {**super().copies(packet), **own}

    def describe(self, m: Module, fields: Fields, parsed: data.View, packet: data.View) -> None:
        for name in ("tseth", "peth", "erth"):
            stamp = (fields.pieces(name, field) for field in ("ftype", "timestamp", "tsr"))
            for ftype, timestamp, tsr in zip(*stamp, strict=True):
                with m.If(ftype.there & (ftype.value == _FTYPE_TIMESTAMP)):
                    m.d.sync += [parsed.timestamp.eq(timestamp.value), parsed.tsr.eq(tsr.value)]
        with m.If(parsed.operation == Operation.NACK):  # 7.5.5.6
            m.d.comb += packet.body.nack.udp_length.eq(parsed.udp_length)
        endpoint = parsed.operation.matches(Operation.ENDPOINT_REQUEST, Operation.ENDPOINT_RESPONSE)
        with m.If(endpoint & (parsed.dest_qp != ENDPOINT_QP)):  # 7.3
            m.d.comb += packet.operation.eq(Operation.OTHER_REQUEST)

    def compose(self, lane: wiring.Component) -> ByHeader:
        return {
            "form": {"optional": 1},
            "envelope": _envelope(lane),
            **self.transport_headers(lane, **_bth(lane)),
            **_requests(lane),
            **self._replies(lane),
        }

    def _replies(self, lane: wiring.Component) -> ByHeader:
        """They reflect the request's entropy (7.5.2.1) and timestamp (7.5.2.3)."""
        reply, peer, stamp = lane.reply, lane.peer, {"timestamp": lane.chosen.timestamp}
        port, label = reply.entropy[:16], Mux(peer.ipv6, reply.entropy[16:], Const(0, 16))
        entropy = Mux(lane.control.swap_entropy, Cat(label, port), Cat(port, label))
        echo = {"entropy": entropy, "spdcid": peer.remote_qpn, "dpdcid": peer.local_qpn}
        sack, reason = self.namesakes(reply.body.sack, "seth", "cc_state"), reply.body.nack.reason
        return {
            "seth": {**sack["seth"], "cack_psn": reply.psn, **echo, **_telemetry(reply)},
            "cc_state": sack["cc_state"] | stamp,
            "neth": {"reason": reason, "nack_psn": reply.psn, "cc_type": _NETH_CC_TYPE, **echo, **stamp},
            "eeth": {"op": lane.endpoint.op, **stamp},
        }


def _telemetry(descriptor: data.View) -> dict[str, Value]:
    """Our own field, in bits that MRC reserves. Only a NIC that knows CSIG has it."""
    return {name: descriptor[name] for name, _ in descriptor.shape() if name == "telemetry"}


def _envelope(lane: wiring.Component) -> dict[str, ValueLike]:
    """The code points of table 7-8. A trim NACK has the UDP length of the trimmed packet (7.5.5.6)."""
    dscp, operation, endpoint, nack = lane.dscp, lane.choice.operation, lane.endpoint, lane.reply.body.nack
    of_write = Mux(lane.request.rtx, dscp.retransmit, Mux(lane.peer.trimmable, dscp.trimmable, dscp.no_trim))
    ev_probe = (operation == Operation.ENDPOINT_REQUEST) & (endpoint.op == EndpointOp.EV_PROBE)
    as_data = (operation == Operation.PROBE) | ev_probe & ~endpoint.control_class
    trim = nack.reason.matches(NackReason.TRIMMED, NackReason.TRIMMED_LAST_HOP)
    write = operation.matches(*WRITES)
    return {
        "dscp": Mux(write, of_write, Mux(as_data, dscp.trimmable, dscp.control)),
        "ecn": Mux(write, ECN_ECT0, 0),
        "other_udp_length": (operation == Operation.NACK) & trim,
        "udp_length": nack.udp_length,
    }


def _bth(lane: wiring.Component) -> dict[str, ValueLike]:
    """Tables 7-6 and 7-11. A probe and its answer have no PSN (7.4.6)."""
    choice, operation, control_pkey = lane.choice, lane.choice.operation, lane.fabric.control_pkey
    probing = (operation == Operation.PROBE) | (operation == Operation.SACK) & lane.reply.body.sack.pr
    provisioned = (control_pkey != 0) & ~operation.matches(*WRITES, Operation.ACK)
    return {
        "pkey": Mux(provisioned, control_pkey, Mux(choice.stranger, _STRANGER_PKEY, lane.peer.pkey)),
        "dest_qp": Mux(choice.endpoint, ENDPOINT_QP, lane.peer.remote_qpn),
        "rtx": lane.chosen.rtx,
        "ts": operation.matches(*WRITES),
        "psn": Mux(probing, 0, lane.chosen.psn),
    }


def _requests(lane: wiring.Component) -> ByHeader:
    request, peer, endpoint = lane.request, lane.peer, lane.endpoint
    stamp = {"timestamp": lane.now, "ftype": _FTYPE_TIMESTAMP}
    ports = Mux(endpoint.op == EndpointOp.EV_PROBE, 0, endpoint.ports)
    return {
        "meth": {"rqmsn": request.write.rqmsn, "msn": request.msn},
        "tseth": stamp,
        "peth": {"id": request.psn, "spdcid": peer.local_qpn, "dpdcid": peer.remote_qpn, **stamp},
        "erth": {"op": endpoint.op, "ports": ports, **stamp},
    }
