"""Reading UET's frames, and which side of a context each is for."""

from mrcnic_model import wire
from mrcnic_model.wire import uet

from ..events import Settings
from ..frames import without_outer_header

PSN_MASK = (1 << 32) - 1
REQUEST, ACK, ACK_CC, NACK, CONTROL, CREDITED_REQUEST = 2, 7, 8, 10, 11, 13
REQUESTS = REQUEST, CREDITED_REQUEST
NO_OP, ACK_REQUEST, CLEAR, CLOSE, PROBE, NEGOTIATION = 0, 1, 2, 4, 6, 9
STANDARD_REQUEST, RESPONSE = 3, 4
WRITE = 1
CLEAR_REQUEST, CLOSE_REQUEST, CREDIT = 3, 5, 7
_FOR_INITIATOR = (CLEAR_REQUEST, CLOSE_REQUEST, CREDIT)
_INITIATOR_IDS = 0x8000
_SUCCESS = (0, 1)


def read(frame: bytes, settings: Settings) -> uet.UetPacket | None:
    """None if there is no packet, or a damaged one. The CRC vouches for no outer header."""
    if not (own := settings.uet):
        return None
    order: uet.ByteOrder = "little" if own.crc_low_first else "big"
    packet = uet.decode(frame, (own.udp_port,), settings.trimmed_dscps, (own.protocol,), order)
    if isinstance(packet, wire.Reject):
        packet = uet.decode(without_outer_header(frame), (own.udp_port,), (), (own.protocol,), order)
    return None if isinstance(packet, wire.Reject) or packet.crc_ok is False else packet


def is_reply(h: uet.Headers) -> bool:
    return h.pds_type in (ACK, ACK_CC, NACK) or (h.pds_type == CONTROL and h.ctl_type in _FOR_INITIATOR)


def is_from_target(h: uet.Headers) -> bool:
    """Of a packet that the NIC sends. Its initiators acknowledge close requests."""
    return is_reply(h) and not (h.pds_type == ACK and h.spdcid >= _INITIATOR_IDS)


def is_refusal(packet: uet.UetPacket) -> bool:
    """Of an ACK: it carries the error of the packet that it names."""
    h = packet.headers
    return not h.p and packet.has_ses and h.next_hdr >= RESPONSE and h.return_code not in _SUCCESS
