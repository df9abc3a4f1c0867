"""Reading frames as the most forgiving NIC might, and their numbers that wrap."""

from dataclasses import dataclass
from typing import Any

from mrcnic_model import wire
from mrcnic_model.wire.bodies import CONTROL_BODIES
from mrcnic_model.wire.envelope import ROCE_UDP_PORT

from .events import FrameIn, Settings

PSN_MASK = (1 << 24) - 1
MSN_MASK = (1 << 16) - 1
_ETHERTYPE_AT, _VLAN, _CSIG, _IPV6 = 12, b"\x81\x00", b"\x99\x00", b"\x86\xdd"
_IPV6_BYTES, _NEXT_HEADER_AT, _IPV6_IN_IPV6, _ROUTING = 40, 6, 41, 43


@dataclass(slots=True)
class Arrival:
    """A packet that the NIC may have taken. No pin shows whether it has."""

    event: FrameIn
    packet: Any
    place: int
    """In the `Backlog` of its port."""


def nearest(number: int, near: int, mask: int = PSN_MASK) -> int:
    """The count that does not wrap, ends in these bits, and lies closest to `near`."""
    half = mask // 2 + 1
    return near + (number - near + half & mask) - half


def read(frame: bytes, settings: Settings) -> wire.Packet | None:
    """None if there is no packet, or a damaged one. The iCRC vouches for no outer header (MRC 9.3.5)."""
    udp_ports = settings.udp_port, ROCE_UDP_PORT
    packet = wire.decode(frame, udp_ports, settings.trimmed_dscps)
    if not isinstance(packet, wire.Packet):
        packet = wire.decode(without_outer_header(frame), udp_ports, ())
    if not isinstance(packet, wire.Packet) or packet.icrc_ok is False:
        return None
    if isinstance(packet.body, wire.Invalid):
        control, raw = CONTROL_BODIES.get(packet.bth.opcode), packet.body.raw
        if control and len(raw) > control.LAYOUT.size:
            packet.body = control.unpack(raw[: control.LAYOUT.size])
    return packet


def without_outer_header(frame: bytes) -> bytes:
    """Empty if it has none."""
    start = _ETHERTYPE_AT + 4 * frame.startswith(_VLAN, _ETHERTYPE_AT)
    start += 4 * frame.startswith(_CSIG, start) + len(_IPV6)
    inner = start + _IPV6_BYTES
    if len(frame) < inner + _IPV6_BYTES or not frame.endswith(_IPV6, 0, start):
        return b""
    if frame[start + _NEXT_HEADER_AT] == _ROUTING:
        inner += 8 + 8 * frame[inner + 1]
    elif frame[start + _NEXT_HEADER_AT] != _IPV6_IN_IPV6:
        return b""
    return frame[:start] + frame[inner:]
