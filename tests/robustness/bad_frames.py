"""Frames that must leave their QP as it was. Each kind yields them with the counter that each one moves.

`link` has sent packets 0 and 1 and received none. Wherever a frame could be a write, it is one that the NIC
would place but for its one fault.
"""

from dataclasses import replace
from ipaddress import ip_address
from random import Random

from mrcnic_model import wire
from mrcnic_model.wire import EndpointOp, Opcode, encode
from tests.conformance.frames import psn
from tests.conformance.peer import trimmed
from tests.conformance.test_sources import other_sources, sent_from

FOREIGN, MALFORMED, BAD_ICRC = "rx_foreign", "rx_malformed", "rx_bad_icrc"
ETHERNET, UDP, BTH = 14, 8, 12
IP_BYTES = {4: 20, 6: 40}
CUT = 1280
"""Where the ports of the `ecp5` NIC cut a frame off."""
SEGMENT = ip_address("fcbb:bb00:1::").packed


def patched(frame, at, new):
    return frame[:at] + new + frame[at + len(new) :]


def bth_start(link):
    return ETHERNET + IP_BYTES[link.options.ip] + UDP


def wrapped(packet, segments=0):
    outer = replace(packet.envelope.ip, dst=SEGMENT, length=None)
    srh = wire.Srh((SEGMENT,) * segments) if segments else None
    return replace(packet, envelope=replace(packet.envelope, outer=outer, srh=srh))


def runts(link, sent):
    """Shorter than Ethernet allows, and each after a frame of which it could pass for the rest."""
    good = encode(link.write(0, length=8))
    for length in range(1, 42):
        yield good[:-length], MALFORMED
        yield good[-length:], FOREIGN
    for length in range(1, 60):
        yield bytes(length), FOREIGN
        yield (good[:ETHERNET] + b"\xff" * 60)[:length], FOREIGN


def giants(link, sent):
    headers = len(encode(link.write(0, length=0)))
    for length in (CUT + 1 - headers, 1500, 2048, 4096, 9000):
        yield encode(link.write(0, length=length)), MALFORMED
    for length in (CUT - 1, CUT, CUT + 1, 2 * CUT, 2**16 + 1):
        yield Random(length).randbytes(length), FOREIGN
    # What follows the cut must not be taken for a frame.
    for length in (CUT - 4, CUT, CUT + 4, 2 * CUT, 2048):
        yield bytes(length) + encode(link.write(0)), FOREIGN


def truncations(link, sent):
    ip = link.options.ip
    packets = [link.write(0, length=5, imm=1), link.ack(1, 1), link.sack(sent[0]), link.nack(sent[0])]
    packets += [link.probe(), link.peer.request(EndpointOp.EV_PROBE, 1, ip=ip)]
    forms = [(packet, 0) for packet in packets]
    forms += [(wrapped(packets[0]), 40), (wrapped(packets[0], 1), 64)] if ip == 6 else []
    for packet, outer_bytes in forms:
        frame = encode(packet)
        for length in range(1, len(frame)):
            yield frame[:length], FOREIGN if length < outer_bytes + bth_start(link) else MALFORMED


def trimmed_too_far(link, sent):
    for keep_bytes in range(24):
        yield encode(trimmed(link.write(0), keep_bytes=keep_bytes)), "rx_trimmed"
    for missing in range(1, BTH + 1):
        yield encode(trimmed(link.write(0), keep_bytes=0))[:-missing], MALFORMED
    for packet in (link.ack(1, 1), link.sack(sent[0]), link.probe()):
        yield encode(trimmed(packet, keep_bytes=64)), MALFORMED


def lying_lengths(link, sent):
    """The iCRC is right for the frame as it stands, lie included."""
    payload, ip_header = 64, 20 * (link.options.ip == 4)
    true = len(encode(link.write(0, length=payload))) - bth_start(link) + UDP

    def lying(ip_length, udp_length):
        packet = link.write(0, length=payload)
        packet.envelope.ip.length, packet.envelope.udp_length = (ip_length + ip_header) % 2**16, udp_length
        return encode(packet)

    for lie in (
        *range(true),
        *range(true + 1, true + 9),
        *(true + (1 << bit) for bit in range(4, 16)),
        0xFFFC,
    ):
        yield lying(lie, true), MALFORMED
        yield lying(true, lie), MALFORMED
        plausible = true - payload <= lie < true and lie % 4 == 0
        yield lying(lie, lie), BAD_ICRC if plausible else MALFORMED
    yield patched(encode(link.write(0, length=0)), bth_start(link) + 1, b"\x30"), MALFORMED


def other_transports(link, sent):
    for opcode in (*range(0xC0), *range(0xE0, 0x100)):
        yield (
            encode(replace(write := link.write(0, length=4), bth=replace(write.bth, opcode=opcode))),
            MALFORMED,
        )
    for version in range(1, 16):
        yield patched(encode(link.write(0, length=4)), bth_start(link) + 1, bytes([version])), MALFORMED
    for op in (2, 3):
        yield encode(link.peer.request(op, 1, ip=link.options.ip)), "endpoint_dropped"


def wrong_qps(link, sent):
    for packet in (link.write(0, length=4), link.ack(1, 1), link.nack(sent[0], 0x19)):
        numbers = [link.qp.number ^ 1 << bit for bit in range(3, 24)]
        changes = [{"dest_qp": number} for number in (0, 1, 2, *numbers)]
        changes += [{"pkey": 0xFFFF ^ 1 << bit} for bit in range(15)]
        for change in changes:
            yield encode(replace(packet, bth=replace(packet.bth, **change))), "rx_unknown_qp"


def wrong_sources(link, sent):
    for packet in (link.write(0, length=4), link.ack(1, 1), link.nack(sent[0], 0x19), link.probe()):
        yield from ((encode(sent_from(packet, source)), "rx_wrong_source") for source in other_sources(link))


def wrong_psns(link, sent):
    for n in (128, 129, 255, 256, *(1 << bit for bit in range(9, 24))):
        yield encode(link.write(n, length=4)), "rx_out_of_window"
    for n in (*(-1 << bit for bit in range(23)), 1 - 2**23):
        yield encode(link.write(n, length=4)), "rx_duplicates"


def ghosts(link, sent):
    for n in (2, 3, 127, 128, 129, 2**16, 2**16 + 1, 2**23):
        nack = link.nack(sent[0])
        packets = [link.sack(sent[0], cack_psn=psn(n)), link.ack(n, 1), link.ack(n, 0, 0x62)]
        for reason in (1, 0x19):
            packets += [
                link.packet(Opcode.NACK, psn(n), replace(nack.body, nack_psn=psn(n), nack_reason=reason))
            ]
        yield from ((encode(packet), "ghost_replies") for packet in packets)
    for message in (2, 3, 32, 33, 2**15 - 2):
        yield encode(link.ack(1, message)), "ghost_replies"


def extension_headers(link, sent):
    write = link.write(0, length=4)
    frame, udp = encode(write), bth_start(link) - UDP
    if link.options.ip == 4:
        for words in range(6, 16):
            yield patched(frame, ETHERNET, bytes([0x40 | words])), FOREIGN
            options = b"\x01" * 4 * (words - 5)
            yield patched(frame[:udp], ETHERNET, bytes([0x40 | words])) + options + frame[udp:], FOREIGN
        for bit in range(14):
            yield patched(frame, ETHERNET + 6, (1 << bit).to_bytes(2)), FOREIGN
        for protocol in (4, 41, 43, 50, 51):
            yield patched(frame, ETHERNET + 9, bytes([protocol])), FOREIGN
        return

    def extended(frame, ip, kind):
        """With eight bytes of that header after the IPv6 header at `ip`."""
        length, following = int.from_bytes(frame[ip + 4 : ip + 6]) + 8, frame[ip + 6]
        front = patched(frame[: ip + 40], ip + 4, length.to_bytes(2) + bytes([kind]))
        return front + bytes([following]) + bytes(7) + frame[ip + 40 :]

    bare, routed = encode(wrapped(write)), encode(wrapped(write, 1))
    for kind in (0, 41, 43, 44, 50, 51, 59, 60, 135, 139, 140, 253):
        yield patched(frame, ETHERNET + 6, bytes([kind])), FOREIGN
        for original, ip in ((frame, ETHERNET), (bare, ETHERNET), (bare, udp), (routed, udp + 24)):
            yield extended(original, ip, kind), FOREIGN
    for routing_type in (0, 2, 3, 5, 0x84):
        yield patched(routed, udp + 2, bytes([routing_type])), FOREIGN
    for length in (0, 1, 3, 6, 7, 10, 0x82, 0xFF):
        yield patched(routed, udp + 1, bytes([length])), FOREIGN
    yield encode(wrapped(write, 4)), FOREIGN
    yield bare[:udp] + bare[ETHERNET:], FOREIGN


KINDS = [
    runts,
    giants,
    truncations,
    trimmed_too_far,
    lying_lengths,
    other_transports,
    wrong_qps,
    wrong_sources,
    wrong_psns,
    ghosts,
    extension_headers,
]
