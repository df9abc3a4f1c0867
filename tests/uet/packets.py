"""UET's packets, written by hand."""

from random import Random

from mrcnic_model import wire
from mrcnic_model.wire import uet

PMTU, JOB, FIRST_PSN = 256, 7, (1 << 32) - 2
INITIATOR_ID, TARGET_ID = 0x8003, 0x4001
CLEAR, CLOSE, PROBE = 2, 4, 6


def data(n):
    return Random(n).randbytes(PMTU)


def frame(source, destination, fields, payload=b"", dscp=26):
    """Between hosts 1 and 2."""
    macs = [(0x02_00_00_00_00_00 + host).to_bytes(6) for host in (destination, source)]
    ip = wire.Ip(bytes([10, 0, 0, source]), bytes([10, 0, 0, destination]), dscp=dscp)
    packet = uet.UetPacket(wire.Envelope(*macs, ip, 0xC000, 4793), uet.Headers(**fields), payload)
    return uet.encode(packet).ljust(60, b"\0")


def write(n, key, /, *, part=0, parts=1, first=FIRST_PSN, payload=None, **fields):
    """The packet with the context's PSN `n`, which by default is a whole message for the place `n`."""
    own = {"pds_type": 2, "next_hdr": 3, "syn": 1, "ar": 1, "spdcid": INITIATOR_ID, "dpdcid": TARGET_ID}
    own |= {"psn": first + n, "psn_offset": n, "clear_psn_offset": -1 - n, "opcode": 1, "dc": 1, "rel": 1}
    own |= {
        "job_id": JOB,
        "match_bits": key,
        "buffer_offset": (n - part) * PMTU,
        "request_length": parts * PMTU,
    }
    own |= {"som": part == 0, "eom": part == parts - 1, "payload_length": PMTU, "message_offset": part * PMTU}
    return own | {"hd": "header_data" in fields} | fields, data(n) if payload is None else payload


def control(kind, n=0, /, **fields):
    own = {"pds_type": 11, "ctl_type": kind, "spdcid": INITIATOR_ID, "dpdcid": TARGET_ID, "ar": 1}
    return own | {"psn": FIRST_PSN + n, "ctl_payload": FIRST_PSN + n} | fields, b""


def ack(cack, /, *above, error=None, **fields):
    """With `error` it refuses the packet that follows `cack`."""
    own = {"pds_type": 8, "next_hdr": 4, "spdcid": TARGET_ID, "dpdcid": INITIATOR_ID, "mpr": 1}
    own |= {"cack_psn": FIRST_PSN + cack, "sack_bitmap": sum(1 << n - cack for n in above), "return_code": 1}
    if error:
        own |= {"return_code": error, "opcode": 1, "req": 1, "ack_psn_offset": 1}
    return own | fields, b""


def nack(n, code):
    return {"pds_type": 10, "nack_code": code, "nack_psn": FIRST_PSN + n, "dpdcid": INITIATOR_ID}, b""
