"""Frames for the switch, built by hand so that any field can lie."""

import random
import struct

from mrcnic_hw.abi.switch import SRV6, port_usid

DATA, RESENT, UNTRIMMABLE, CONTROL, TRIMMED, TRIMMED_LAST_HOP = 26, 34, 12, 48, 49, 51
NOT_ECT, ECT0, CE = 0, 2, 3
LOCATOR = SRV6.fields["locator"].reset
MACS = bytes.fromhex("020000000001 020000000002")


def checksum(header):
    return (sum(struct.unpack(f">{len(header) // 2}H", header)) - 1) % 0xFFFF + 1 ^ 0xFFFF


def frame(
    host, size=128, *, ip=6, dscp=DATA, ecn=ECT0, sport=50000, label=0, protocol=17, options=0, source=99
):
    """`size` bytes to that host, with a payload of their own."""
    tos = dscp << 2 | ecn
    if ip == 4:
        fields = [0x45 + options, tos, size - 14, label & 0xFFFF, 0x4000, 64, protocol, 0]
        addresses = struct.pack(">II", 0x0A000001 + source, 0x0A000001 + host) + bytes([1] * 4 * options)
        fields[-1] = checksum(struct.pack(">BBHHHBBH", *fields) + addresses)
        header = b"\x08\x00" + struct.pack(">BBHHHBBH", *fields) + addresses
    else:
        header = b"\x86\xdd" + struct.pack(">IHBB", 6 << 28 | tos << 20 | label, size - 54, protocol, 64)
        header += b"".join(((0xFD << 120) + 1 + end).to_bytes(16) for end in (source, host))
    return (MACS + header + struct.pack(">HH", sport, 4971) + random.randbytes(size)).ljust(60, b"\0")[
        : max(size, 60)
    ]


def srv6_frame(usids, size=128, *, segment=(), left=1, routing_type=4, locator=LOCATOR, **fields):
    """With an SRH if there is a `segment`. Behind the outer headers come only random bytes."""

    def container(stack):
        return struct.pack(f">I{len(stack)}H", locator, *stack).ljust(16, b"\0")

    plain = frame(0, size, **fields | {"ip": 6, "protocol": 43 if segment else 41})
    srh = bytes([41, 2, routing_type, left, 0, 0, 0, 0]) + container(segment) if segment else b""
    return (plain[:38] + container(usids) + srh + plain[54 + len(srh) :])[: len(plain)]


def _any_srv6_frame(rng, ports, size, **fields):
    first = rng.choice([port_usid(port) for port in ports] * 4 + [0, port_usid(255), port_usid(256)])
    later = [rng.getrandbits(16) for _ in range(5)]
    return srv6_frame(
        [first, *rng.choice([[], [], later[:1], later, [0, 0, 0, 0, 1]])],
        size,
        segment=rng.choice([(), later, [*later, 7]]),
        left=rng.choice([1, 1, 1, 0, 2]),
        routing_type=rng.choice([4] * 7 + [3]),
        **fields,
    )


def traffic_class(sent):
    """The DSCP and the ECN field."""
    return divmod(sent[15] if sent[12] == 0x08 else int.from_bytes(sent[14:16]) >> 4 & 0xFF, 4)


def any_frame(rng, hosts, ports, max_frame_bytes):
    """Mostly sound, with every size and class, and now and then wrong in one way."""
    size = rng.choice([rng.randint(54, 82), rng.randint(60, 160), rng.randint(60, max_frame_bytes)])
    if rng.random() < 0.08:
        size = max_frame_bytes + rng.choice([0, 1, 200])
    fields = dict(
        ip=rng.choice([4, 6]),
        dscp=rng.choice([DATA] * 4 + [RESENT, UNTRIMMABLE, CONTROL, TRIMMED, TRIMMED_LAST_HOP]),
        ecn=rng.choice([0, 1, 2, 2, 3]),
        sport=rng.getrandbits(16),
        label=rng.getrandbits(20),
        protocol=rng.choice([17, 17, 253, 6]),
        options=rng.choice([0, 0, 0, 1]),
        source=rng.getrandbits(24),
    )
    if rng.random() < 0.35:
        sound = _any_srv6_frame(rng, ports, size, **fields)
    else:
        sound = frame(rng.choice(hosts), size, **fields)
    faulty = [
        sound[: rng.choice([1, 59, rng.randint(1, 59)])],
        sound[: rng.choice([77, 78, rng.randint(60, len(sound))])],
        sound + rng.randbytes(rng.choice([1, 70, max_frame_bytes])),
        sound[:12] + rng.choice([b"\x08\x06", b"\x81\x00"]) + sound[14:],
        sound[:16] + b"\xff" * 4 + sound[20:],
        sound[:24] + rng.choice([b"\0\0", b"\0\1", b"\xff\xff"]) + sound[26:],
    ]
    return rng.choice(faulty) if rng.random() < 0.3 else sound
