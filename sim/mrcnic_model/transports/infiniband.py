"""What MRC and RC both take from InfiniBand and from its annex on RoCEv2."""

from collections.abc import Container
from typing import ClassVar

from mrcnic_model.lanes.format import Format
from mrcnic_model.messages import Wqe
from mrcnic_model.wire import Frame, Invalid, Packet, RcOpcode, RcWrite, Reject, Tail, Trimmed, Write, decode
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
    opcodes: ClassVar[Container[int]]
    """Those that are its own, known or not."""
    writes: ClassVar[Container[int]]
    trimmable: ClassVar[Container[int]] = ()

    def encode(self, packet: Packet) -> bytes | Frame:
        return to_frame(packet)

    def admits(self, payload: bytes) -> bool:
        return len(payload) >= BTH_BYTES and payload[0] in self.opcodes and not payload[1] & 0xF

    def parse(self, frame: bytes, tail: Tail | None) -> Packet | str:
        dscps = self._registers.dscp
        packet = decode(frame, (self.udp_port,), (dscps.trimmed, dscps.trimmed_last_hop), tail)
        if isinstance(packet, Reject):
            return "rx_malformed"
        if isinstance(packet.body, Trimmed):
            return packet if packet.bth.opcode in self.trimmable else "rx_malformed"
        if not self._well_formed(packet):
            return "rx_malformed"
        return packet if packet.icrc_ok else "rx_bad_icrc"

    def _well_formed(self, packet: Packet) -> bool:
        """Whether the lengths fit the opcode. Bytes after a control header are ignored."""
        ip, opcode, body = packet.envelope.ip, packet.bth.opcode, packet.body
        udp_length = (ip.length or 0) - (IPV4_BYTES if len(ip.src) == 4 else 0)
        if udp_length % 4:
            return False
        if opcode in self.writes:
            return isinstance(body, (Write, RcWrite)) and udp_length == packet.envelope.udp_length
        if isinstance(body, Invalid) and (control := CONTROL_BODIES.get(opcode)):
            if len(body.raw) < control.LAYOUT.size:
                return False
            packet.body = control.unpack(body.raw[: control.LAYOUT.size])
        return True
