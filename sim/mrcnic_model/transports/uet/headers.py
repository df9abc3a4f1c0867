"""UET's frames."""

from typing import NamedTuple

from mrcnic_hw.abi.uet import CREDIT_TARGET_BYTES, Control, NackCode, NextHeader, PdsType, SesOpcode
from mrcnic_model.lanes.format import Format
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Addressed, Arrival, Request, Role
from mrcnic_model.wire import Ecn, Envelope, Frame, Payload, Reject, Tail, uet
from mrcnic_model.wire.envelope import ENTROPY_HEADER_BYTES, PROTOCOL_UDP, UDP_BYTES
from mrcnic_model.wire.uet import ByteOrder, Headers, UetPacket
from mrcnic_model.wire.uet_headers import DELIVERED, write_parts

WORD_MASK = (1 << 32) - 1
_REPLIES = (PdsType.ACK, PdsType.ACK_CC, PdsType.NACK)
_REPLY_CONTROLS = (Control.CLEAR_REQUEST, Control.CLOSE_REQUEST, Control.CREDIT)
_KNOWN = frozenset(
    (*DELIVERED, *_REPLIES, PdsType.CONTROL, PdsType.RUDI_REQUEST, PdsType.RUDI_RESPONSE, PdsType.UUD_REQUEST)
)
_LEAST_PDS_BYTES = 12


class Answer(NamedTuple):
    """A reply's headers, and the PSN and time of arrival of its request."""

    headers: Headers
    psn: int
    arrived: int


def nack(code: int, psn: int, **more: int) -> Headers:
    return Headers(pds_type=PdsType.NACK, nack_code=code, nack_psn=psn, **more)


def is_standard(headers: Headers) -> bool:
    """A request with the one SES header that a target reads."""
    return headers.pds_type in DELIVERED and headers.next_hdr == NextHeader.REQUEST


class UetFormat(Format[UetPacket]):
    @property
    def udp_port(self) -> int:
        return int(self._registers.uet.udp_port)

    @property
    def protocol(self) -> int:
        return int(self._registers.uet.protocol)

    @property
    def _crc_order(self) -> ByteOrder:
        return "little" if self._registers.uet.crc_low_first else "big"

    def encode(self, packet: UetPacket) -> bytes | Frame:
        return uet.to_frame(packet, self._crc_order)

    def admits(self, frame: bytes, start: int) -> bool:
        return len(frame) - start >= _LEAST_PDS_BYTES and frame[start] >> 3 in _KNOWN

    def parse(self, frame: bytes, tail: Tail | None) -> UetPacket | str:
        if isinstance(packet := self._decode(frame, tail), Reject):
            # A switch may have cut off a request's credit target.
            packet = self._decode(frame + bytes(tail or b"") + bytes(CREDIT_TARGET_BYTES), None)
            if isinstance(packet, Reject) or not packet.trimmed:
                return "rx_malformed"
        standard = is_standard(packet.headers)
        if packet.trimmed:
            return packet if standard else "rx_malformed"
        if not packet.has_ses or (
            standard and packet.envelope.udp_length not in (None, packet.transport_bytes)
        ):
            return "rx_malformed"
        front_bytes = UDP_BYTES if packet.envelope.protocol == PROTOCOL_UDP else ENTROPY_HEADER_BYTES
        if packet.transport_bytes < front_bytes + _LEAST_PDS_BYTES + uet.CRC_BYTES:
            return "rx_malformed"
        return packet if packet.crc_ok else "rx_bad_icrc"

    def _decode(self, frame: bytes, tail: Tail | None) -> UetPacket | Reject:
        trims = self._shared.station.trimmed_dscp, self._shared.station.trimmed_last_hop_dscp
        return uet.decode(
            frame, (self.udp_port,), trims, (self.protocol,), self._crc_order, write_parts, tail
        )

    def describe(self, arrival: Arrival[UetPacket]) -> None:
        packet, headers = arrival.packet, arrival.packet.headers
        kind = headers.pds_type
        if kind in _REPLIES or (kind == PdsType.CONTROL and headers.ctl_type in _REPLY_CONTROLS):
            if headers.syn:
                headers.dpdcid = headers.pdc_info << 12 | headers.psn_offset
            arrival.role, arrival.context = Role.REPLY, headers.dpdcid
        elif is_standard(headers) and not packet.trimmed:
            arrival.role, arrival.length = Role.WRITE, len(packet.payload)
            arrival.message = headers.match_bits & WORD_MASK, headers.buffer_offset, headers.request_length

    def request(self, request: Request, envelope: Envelope, context: Fields, time: int) -> UetPacket:
        station, wqe, headers = self._shared.station, request.wqe, request.band
        if wqe is None:
            is_probe = headers.ctl_type == Control.PROBE
            envelope.ip.dscp = station.trimmable_dscp if is_probe else station.control_dscp
            return self._packet(envelope, headers)
        envelope.ip.dscp = station.data_dscp(resent=request.rtx, trimmable=bool(context.trimmable))
        envelope.ip.ecn = Ecn.ECT0
        fields, first, payload = wqe.band, request.psn == wqe.first_psn, request.payload
        vars(headers).update(
            next_hdr=NextHeader.REQUEST,
            opcode=SesOpcode.WRITE,
            dc=context.delivery_complete,
            rel=context.relative,
            hd=first and wqe.has_immediate,
            eom=request.psn == wqe.last_psn,
            som=first,
            message_id=wqe.msn,
            ri_generation=fields.generation,
            job_id=context.job,
            pid_on_fep=fields.pid,
            resource_index=fields.index,
            buffer_offset=fields.remote_address,
            initiator=context.initiator,
            match_bits=fields.key_high << 32 | fields.remote_key,
            header_data=(fields.immediate_high << 32 | fields.immediate) * wqe.has_immediate,
            payload_length=len(payload),
            message_offset=request.offset,
            request_length=wqe.length,
        )
        return self._packet(envelope, headers, payload)

    def answer(self, reply: Addressed, envelope: Envelope, time: int) -> UetPacket:
        headers, psn, arrived = reply.body
        if reply.spoiled:
            echoed = {name: getattr(headers, name) for name in ("m", "retx", "spdcid", "dpdcid")}
            headers = nack(NackCode.UNEXPECTED_EVENT, psn, **echoed)
        headers.service_time = time - arrived & STAMP_MASK
        envelope.ip.dscp = self._shared.station.control_dscp
        return self._packet(envelope, headers)

    def _packet(self, envelope: Envelope, headers: Headers, payload: Payload = b"") -> UetPacket:
        if self._registers.uet.native:
            envelope.protocol = self.protocol
        return UetPacket(envelope, headers, payload)
