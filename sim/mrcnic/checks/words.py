"""Frames and bytes, in a line of a message."""

from mrcnic_model import wire
from mrcnic_model.wire import uet

_SHOWN_BYTES = 16
_FRAME_FIELDS = (
    *("dest_qp", "psn", "rtx", "msn", "rqmsn", "va", "r_key", "dma_len", "imm", "syndrome", "aeth_msn"),
    *("cack_psn", "pr", "ack_psn_offset", "sack_offset", "sack_bitmap", "ooo_count", "mpr", "nack_reason"),
)
_IN_HEX = ("va", "r_key", "imm", "syndrome", "sack_bitmap", "nack_reason")


def show_frame(frame: bytes) -> str:
    if isinstance(of_uet := uet.decode(frame), uet.UetPacket):
        shown = (f"{name}={value}" for name, value in vars(of_uet.headers).items() if value)
        return " ".join(["UET", *["trimmed"] * of_uet.trimmed, *shown, show_bytes(bytes(of_uet.payload))])
    packet = wire.decode(frame, range(1 << 16))
    return show_packet(packet) if isinstance(packet, wire.Packet) else show_bytes(frame)


def show_packet(packet: wire.Packet) -> str:
    fields = wire.describe(packet)
    shown = [
        f"{name}={fields[name]:{'#x' if name in _IN_HEX else 'd'}}"
        for name in _FRAME_FIELDS
        if name in fields
    ]
    payload = [show_bytes(bytes.fromhex(fields["payload"]))] if "payload" in fields else []
    return " ".join([fields["kind"], *shown, *payload])


def show_bytes(data: bytes) -> str:
    return f"{len(data)} bytes [{data[:_SHOWN_BYTES].hex()}{'...' * (len(data) > _SHOWN_BYTES)}]"
