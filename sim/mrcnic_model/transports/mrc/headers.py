"""MRC's frames (MRC 6.2.2, 7.5.5 and 7.5.6). Their code points are those of table 7-8."""

from mrcnic_model import wire
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Arrival, EndpointPacket, Reply, Request, Role
from mrcnic_model.transports.infiniband import BthFormat, immediate, write_opcode
from mrcnic_model.wire import ENDPOINT_QP, Bth, Ecn, Envelope, Opcode, Packet, Timestamp, Trimmed
from mrcnic_model.wire.bodies import NO_TIMESTAMP, WRITE_OPCODES

_REPLY_OPCODES = {wire.Ack: Opcode.ACK, wire.Sack: Opcode.SACK, wire.Nack: Opcode.NACK}
_HALF_MASK, _ADDRESS_MASK = 0xFFFF, (1 << 64) - 1
_STRANGER_PKEY = 0xFFFF
_CUT_OFF = Timestamp(0, tsr=1)
"""With tsr no service time is added, so a NACK echoes exactly 0."""


def _timestamp(packet: Packet) -> Timestamp:
    """What a reply echoes: zeros if the request has no timestamp."""
    body, has_tseth = packet.body, packet.bth.ts
    if isinstance(body, Trimmed) and (body.timestamp if has_tseth else body.meth) is None:
        return _CUT_OFF
    stamped = has_tseth or not isinstance(body, Trimmed)
    stamp: Timestamp | None = getattr(body, "timestamp", None) if stamped else None
    return stamp if stamp and stamp.ftype == 1 else NO_TIMESTAMP


class MrcFormat(BthFormat):
    opcodes = range(0xC0, 0xE0)
    writes = trimmable = WRITE_OPCODES
    has_endpoint = has_nacks = True

    @property
    def udp_port(self) -> int:
        return int(self._registers.control.udp_port)

    def describe(self, arrival: Arrival) -> None:
        bth, body, stamp = arrival.packet.bth, arrival.packet.body, _timestamp(arrival.packet)
        arrival.timestamp, arrival.tsr = stamp.tx_timestamp, stamp.tsr
        if bth.opcode in WRITE_OPCODES:
            arrival.role = Role.WRITE
            arrival.length = len(body.payload) if isinstance(body, wire.Write) else 0
        elif type(body) in _REPLY_OPCODES:
            arrival.role = Role.REPLY
        elif isinstance(body, wire.EndpointRequest | wire.EndpointResponse) and bth.dest_qp == ENDPOINT_QP:
            arrival.role = Role.ENDPOINT

    def request(self, request: Request, envelope: Envelope, context: Fields, time: int) -> Packet:
        dscps, wqe, psn, stamp = self._registers.dscp, request.wqe, request.psn, Timestamp(time & STAMP_MASK)
        if wqe is None:
            envelope.ip.dscp = dscps.trimmable
            bth = Bth(
                Opcode.PROBE, context.remote_qpn, 0, self._registers.fabric.control_pkey or context.pkey
            )
            ends = context.local_qpn & _HALF_MASK, context.remote_qpn & _HALF_MASK
            return Packet(envelope, bth, wire.Probe(request.probe_id or 0, *ends, stamp))
        first_dscp = dscps.trimmable if context.trimmable else dscps.no_trim
        envelope.ip.dscp, envelope.ip.ecn = dscps.retransmit if request.rtx else first_dscp, Ecn.ECT0
        opcode = 0xC0 | write_opcode(wqe, psn)
        bth = Bth(opcode, context.remote_qpn, psn, context.pkey, request.ack_request, request.rtx)
        body = wire.Write(
            rqmsn=wqe.rqmsn,
            msn=wqe.msn,
            va=wqe.fields.remote_address + request.offset & _ADDRESS_MASK,
            r_key=wqe.fields.remote_key,
            dma_len=wqe.length,
            payload=request.payload,
            timestamp=stamp,
            imm=immediate(wqe, psn),
        )
        return Packet(envelope, bth, body)

    def reply(self, reply: Reply, envelope: Envelope, context: Fields, time: int) -> Packet:
        body, pkey = reply.body, context.pkey
        if isinstance(body, wire.Sack | wire.Nack):
            pkey = self._registers.fabric.control_pkey or pkey
            high, low = reply.entropy >> 16 if context.ipv6 else 0, reply.entropy & _HALF_MASK
            body.entropy = low << 16 | high if self._registers.control.swap_entropy else high << 16 | low
            body.tx_timestamp = body.tx_timestamp + reply.add_time * time & STAMP_MASK
        envelope.ip.dscp, envelope.udp_length = self._registers.dscp.control, reply.udp_length
        bth = Bth(_REPLY_OPCODES[type(body)], context.remote_qpn, reply.psn, pkey, rtx=reply.rtx)
        return Packet(envelope, bth, body)

    def endpoint(
        self, packet: EndpointPacket, envelope: Envelope, context: Fields | None, time: int
    ) -> Packet:
        body, dscps = packet.body, self._registers.dscp
        envelope.ip.dscp = dscps.trimmable if packet.trimmable else dscps.control
        if isinstance(body, wire.EndpointRequest):
            opcode, body.timestamp = Opcode.ENDPOINT_REQUEST, Timestamp(time & STAMP_MASK)
        else:
            opcode = Opcode.ENDPOINT_RESPONSE
            body.tx_timestamp = body.tx_timestamp + packet.add_time * time & STAMP_MASK
        pkey = self._registers.fabric.control_pkey or (context.pkey if context else _STRANGER_PKEY)
        return Packet(envelope, Bth(opcode, ENDPOINT_QP, packet.identifier, pkey), body)
