"""MRC's frames (MRC 6.2.2, 7.5.5 and 7.5.6). Their code points are those of table 7-8."""

from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Arrival, EndpointPacket, Reply, Request, Role
from mrcnic_model.transports.infiniband import BthFormat, immediate, write_opcode
from mrcnic_model.wire import (
    ENDPOINT_QP,
    Ack,
    Bth,
    Ecn,
    EndpointRequest,
    EndpointResponse,
    Envelope,
    Nack,
    Opcode,
    Packet,
    Probe,
    Sack,
    Timestamp,
    Trimmed,
    Write,
)
from mrcnic_model.wire.bodies import NO_TIMESTAMP, WRITE_OPCODES

_REPLY_OPCODES = {Ack: Opcode.ACK, Sack: Opcode.SACK, Nack: Opcode.NACK}
_HALF_MASK, _ADDRESS_MASK = 0xFFFF, (1 << 64) - 1
_STRANGER_PKEY = 0xFFFF
_CUT_OFF = Timestamp(0, tsr=1)
"""With tsr no service time is added, so a NACK echoes exactly 0."""


def _timestamp(packet: Packet) -> Timestamp:
    """What a reply echoes: zeros if the request has no timestamp."""
    body, stamp = packet.body, None
    if isinstance(body, (Write, Probe, EndpointRequest)):
        stamp = body.timestamp
    elif isinstance(body, Trimmed):
        stamp = body.timestamp if packet.bth.ts else None
        if stamp is None and (packet.bth.ts or body.meth is None):
            return _CUT_OFF
    return stamp if stamp is not None and stamp.ftype == 1 else NO_TIMESTAMP


class MrcFormat(BthFormat):
    has_endpoint = has_nacks = True

    @property
    def udp_port(self) -> int:
        return self._shared.station.udp_port

    def owns(self, opcode: int) -> bool:
        return 0xC0 <= opcode < 0xE0

    def is_write(self, opcode: int) -> bool:
        return opcode in WRITE_OPCODES

    def is_trimmable(self, opcode: int) -> bool:
        return self.is_write(opcode)

    def describe(self, arrival: Arrival) -> None:
        packet: Packet = arrival.packet
        body, stamp = packet.body, _timestamp(packet)
        arrival.timestamp, arrival.tsr = stamp.tx_timestamp, stamp.tsr
        if isinstance(body, Write):
            arrival.role, arrival.length = Role.WRITE, len(body.payload)
        elif isinstance(body, (Sack, Ack, Nack)):
            arrival.role = Role.REPLY
        elif self.is_write(packet.bth.opcode):
            arrival.role = Role.WRITE
        elif isinstance(body, (EndpointRequest, EndpointResponse)) and packet.bth.dest_qp == ENDPOINT_QP:
            arrival.role = Role.ENDPOINT

    def request(self, request: Request, envelope: Envelope, context: Fields, time: int) -> Packet:
        station, wqe, psn, stamp = (
            self._shared.station,
            request.wqe,
            request.psn,
            Timestamp(time & STAMP_MASK),
        )
        if wqe is None:
            envelope.ip.dscp = station.trimmable_dscp
            bth = Bth(
                Opcode.PROBE, context.remote_qpn, 0, self._registers.fabric.control_pkey or context.pkey
            )
            ends = context.local_qpn & _HALF_MASK, context.remote_qpn & _HALF_MASK
            return Packet(envelope, bth, Probe(request.probe_id or 0, *ends, stamp))
        envelope.ip.dscp = station.data_dscp(resent=request.rtx, trimmable=bool(context.trimmable))
        envelope.ip.ecn = Ecn.ECT0
        opcode = 0xC0 | write_opcode(wqe, psn)
        bth = Bth(opcode, context.remote_qpn, psn, context.pkey, request.ack_request, request.rtx)
        body = Write(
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
        if isinstance(body, (Sack, Nack)):
            pkey = self._registers.fabric.control_pkey or pkey
            high, low = reply.entropy >> 16 if context.ipv6 else 0, reply.entropy & _HALF_MASK
            body.entropy = low << 16 | high if self._registers.control.swap_entropy else high << 16 | low
            body.tx_timestamp = body.tx_timestamp + reply.add_time * time & STAMP_MASK
        envelope.ip.dscp, envelope.udp_length = self._shared.station.control_dscp, reply.udp_length
        bth = Bth(_REPLY_OPCODES[type(body)], context.remote_qpn, reply.psn, pkey, rtx=reply.rtx)
        return Packet(envelope, bth, body)

    def endpoint(
        self, packet: EndpointPacket, envelope: Envelope, context: Fields | None, time: int
    ) -> Packet:
        body, station = packet.body, self._shared.station
        envelope.ip.dscp = station.trimmable_dscp if packet.trimmable else station.control_dscp
        if isinstance(body, EndpointRequest):
            opcode, body.timestamp = Opcode.ENDPOINT_REQUEST, Timestamp(time & STAMP_MASK)
        else:
            opcode = Opcode.ENDPOINT_RESPONSE
            body.tx_timestamp = body.tx_timestamp + packet.add_time * time & STAMP_MASK
        pkey = self._registers.fabric.control_pkey or (context.pkey if context else _STRANGER_PKEY)
        return Packet(envelope, Bth(opcode, ENDPOINT_QP, packet.identifier, pkey), body)
