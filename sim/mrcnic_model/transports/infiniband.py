"""What MRC and RC both take from InfiniBand and from its annex on RoCEv2."""

from mrcnic_model.lanes.format import Format
from mrcnic_model.messages import Wqe
from mrcnic_model.wire import Frame, Invalid, Packet, RcOpcode, RcWrite, Tail, Trimmed, Write, decode
from mrcnic_model.wire.bodies import CONTROL_BODIES
from mrcnic_model.wire.codec import BTH_BYTES, to_frame
from mrcnic_model.wire.envelope import IPV4_BYTES


def write_opcode(wqe: Wqe, psn: int) -> int:
    """But for the top three bits, which name the transport."""
    first = psn == wqe.first_psn
    if psn != wqe.last_psn:
        return RcOpcode.WRITE_FIRST if first else RcOpcode.WRITE_MIDDLE
    if wqe.has_immediate:
        return RcOpcode.WRITE_ONLY_IMM if first else RcOpcode.WRITE_LAST_IMM
    return RcOpcode.WRITE_ONLY if first else RcOpcode.WRITE_LAST


def immediate(wqe: Wqe, psn: int) -> int | None:
    return wqe.fields.immediate if wqe.has_immediate and psn == wqe.last_psn else None


class BthFormat(Format):
    def owns(self, opcode: int) -> bool:
        """Known or not."""
        raise NotImplementedError

    def is_write(self, opcode: int) -> bool:
        raise NotImplementedError

    def is_trimmable(self, opcode: int) -> bool:
        return False

    def encode(self, packet: Packet) -> bytes | Frame:
        return to_frame(packet)

    def admits(self, frame: bytes, start: int) -> bool:
        return len(frame) - start >= BTH_BYTES and self.owns(frame[start]) and not frame[start + 1] & 0xF

    def parse(self, frame: bytes, tail: Tail | None) -> Packet | str:
        station = self._shared.station
        packet = decode(frame, (self.udp_port,), (station.trimmed_dscp, station.trimmed_last_hop_dscp), tail)
        if not isinstance(packet, Packet):
            return "rx_malformed"
        if isinstance(packet.body, Trimmed):
            return packet if self.is_trimmable(packet.bth.opcode) else "rx_malformed"
        if not self._well_formed(packet):
            return "rx_malformed"
        return packet if packet.icrc_ok else "rx_bad_icrc"

    def _well_formed(self, packet: Packet) -> bool:
        """Whether the lengths fit the opcode. Bytes after a control header are ignored."""
        ip, opcode, body = packet.envelope.ip, packet.bth.opcode, packet.body
        udp_length = (ip.length or 0) - (IPV4_BYTES if len(ip.src) == 4 else 0)
        if udp_length % 4:
            return False
        if self.is_write(opcode):
            return isinstance(body, (Write, RcWrite)) and udp_length == packet.envelope.udp_length
        if isinstance(body, Invalid) and (control := CONTROL_BODIES.get(opcode)):
            if len(body.raw) < control.LAYOUT.size:
                return False
            packet.body = control.unpack(body.raw[: control.LAYOUT.size])
        return True
