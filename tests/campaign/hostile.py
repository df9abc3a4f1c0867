"""Bad frames, made from good ones. Each function may change the packet that it is given."""

from dataclasses import fields, replace

from mrcnic_model import wire
from mrcnic_model.wire import EndpointOp, Opcode, RcOpcode

from .settings import coin

_PSN_MASK = 0xFFFFFF
_FAR = 1 << 22
_SYNDROMES = (0x00, 0x1F, 0x21, 0x60, 0x61, 0x62, 0x63, 0x64, 0x40, 0xE1)
"""An RNR NAK may ask for a wait of 0.6 s, so only its shortest is here."""
_BITS = {"m": 2, "pr": 1, "mpr": 3, "restore_cwnd": 1, "rcv_cwnd_pen": 7, "nack_reason": 5, "va": 64}
_BITS |= dict.fromkeys(["tx_timestamp", "ooo_count", "rqmsn", "msn", "probe_id"], 15)
_BITS |= dict.fromkeys(["cack_psn", "nack_psn", "rcvd_bytes", "aeth_msn"], 24)
_BITS |= {"sack_bitmap": 64, "r_key": 32, "dma_len": 32, "tx_timestamp": 16}
_BITS |= dict.fromkeys(["ack_psn_offset", "sack_offset"], 15)


def trimmed(random, packet, keep_bytes=8):
    """As a switch leaves it."""
    header = packet.envelope.outermost
    header.dscp, header.length = random.choice([49, 51]), None
    return wire.encode(
        wire.Packet(packet.envelope, packet.bth, wire.Trimmed(packet.body.pack()[:keep_bytes]))
    )


def _resized(packet):
    envelope = packet.envelope
    envelope.udp_length = envelope.ip.length = envelope.outermost.length = None
    return wire.encode(packet)


def _endpoint_request(random, packet, op):
    timestamp = wire.Timestamp(random.getrandbits(16), random.getrandbits(1), random.getrandbits(1))
    packet.body = wire.EndpointRequest(op, random.getrandbits(8), timestamp)
    packet.bth = wire.Bth(Opcode.ENDPOINT_REQUEST, wire.ENDPOINT_QP, random.getrandbits(16))
    packet.envelope.udp_dport = 4971
    if coin(random):
        packet.envelope.ip.src = random.randbytes(len(packet.envelope.ip.src))
    return _resized(packet)


def harmless(random, packet, frame):
    """A frame that its QP must outlive with exact data."""
    bth, body = packet.bth, packet.body
    match random.randrange(11):
        case 0:
            return frame[: random.randrange(1, len(frame))]
        case 1:
            return frame[: random.randrange(60)] + random.randbytes(random.choice([1, 60, 300, 5000]))
        case 2:
            return frame + random.randbytes(random.choice([1, 4, 70, 5000]))
        case 3:
            bth.dest_qp ^= 1 << random.randrange(16, 24)
        case 4:
            bth.opcode = random.choice([*range(0x20, 0x81), *range(0xE0, 0x100)])
        case 5:
            return trimmed(random, packet, random.randrange(8))
        case 6:
            return _endpoint_request(random, packet, random.randrange(4))
        case 7:
            packet.envelope.ip.length = packet.envelope.udp_length = random.randrange(64)
        case 8:
            packet.envelope.ip.src = random.randbytes(len(packet.envelope.ip.src))
            return forged(random, packet)
        case _:
            bth.psn = bth.psn + _FAR & _PSN_MASK
            for name in ("cack_psn", "nack_psn"):
                if hasattr(body, name):
                    setattr(body, name, getattr(body, name) + _FAR & _PSN_MASK)
    return wire.encode(packet)


def flood(random, packet, frame):
    """One frame, for sending many times over."""
    if coin(random, 0.3):
        return _endpoint_request(random, packet, EndpointOp.EV_PROBE)
    return trimmed(random, packet) if isinstance(packet.body, wire.Write) and coin(random) else frame


def forged(random, packet):
    """For the same QP, with a good iCRC, and a lie in one field."""
    bth, body = packet.bth, packet.body
    names = [field.name for field in fields(body) if field.name in _BITS]
    if names and coin(random, 0.4):
        name = random.choice(names)
        setattr(body, name, getattr(body, name) ^ 1 << random.randrange(_BITS[name]))
    elif isinstance(body, wire.Sack):
        lie = random.choice([{"mpr": 0}, {"m": 2}, {"tx_timestamp": body.tx_timestamp ^ 0x8000}])
        packet.body = replace(body, **lie)
    elif isinstance(body, wire.Ack) and coin(random, 0.7):
        body.syndrome = random.choice(_SYNDROMES)
    elif isinstance(body, wire.Write | wire.RcWrite) and coin(random):
        _forge_write(random, bth, body)
    elif coin(random, 0.8):
        bth.psn = bth.psn + random.choice([-1, 1, random.randint(100, 300), 1 << 23]) & _PSN_MASK
    else:
        bth.opcode = bth.opcode & 0xC0 | random.choice([0, 4, 0x0C, 0x0D, 0x12, 0x1F])
    return _resized(packet)


def _forge_write(random, bth, body):
    if coin(random):
        body.payload = random.randbytes(max(0, len(body.payload) + random.choice([-4, -1, 1, 4, 4096])))
    elif isinstance(body, wire.Write):
        body.timestamp = random.choice([None, wire.Timestamp(random.getrandbits(16), 1, random.randrange(3))])
    elif body.reth:
        name, bits = random.choice([("va", 64), ("r_key", 32), ("dma_len", 32)])
        body.reth = body.reth._replace(**{name: getattr(body.reth, name) ^ 1 << random.randrange(bits)})
    else:
        bth.opcode = random.choice([RcOpcode.WRITE_MIDDLE, RcOpcode.WRITE_LAST])


def pause(random, most_quanta):
    quanta = tuple(random.choice([0, random.randrange(most_quanta)]) for _ in range(8))
    return wire.Pause(random.randbytes(6), random.getrandbits(8), quanta).pack()
