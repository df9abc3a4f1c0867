"""Packets for tests: plain ones, and Hypothesis strategies for all that the codec can build."""

from hypothesis import strategies as st

from mrcnic_model import wire


def write_packet(ip_version=6, payload=bytes(range(256)), dscp=26, ecn=2, sport=50000, dst=1, psn=7):
    size = 4 if ip_version == 4 else 16
    ip = wire.Ip(src=(0x0A0000FF).to_bytes(size), dst=(0x0A000000 + dst).to_bytes(size), dscp=dscp, ecn=ecn)
    return wire.Packet(
        wire.Envelope(bytes.fromhex("020000000001"), bytes.fromhex("020000000002"), ip, sport),
        wire.Bth(wire.Opcode.WRITE_ONLY, dest_qp=5, psn=psn),
        wire.Write(1, 1, 0x1000, 0x42, len(payload), payload, wire.Timestamp(9)),
    )


def bits(width):
    return st.integers(0, (1 << width) - 1)


def octets(size):
    return st.binary(min_size=size, max_size=size)


def fields(cls, **widths):
    return st.builds(cls, **{name: bits(w) if isinstance(w, int) else w for name, w in widths.items()})


_dscps = bits(6).filter(lambda dscp: dscp not in (49, 51))
_ipv4 = fields(wire.Ip, src=octets(4), dst=octets(4), dscp=_dscps, ecn=2, hop_limit=8, ipv4_id=16, ipv4_df=1)
_ipv6 = fields(wire.Ip, src=octets(16), dst=octets(16), dscp=_dscps, ecn=2, hop_limit=8, flow_label=20)
_srh = fields(
    wire.Srh,
    segments=st.lists(octets(16), min_size=1, max_size=3).map(tuple),
    segments_left=2,
    tlvs=st.just(b"") | octets(8),
)


def _envelopes(**headers):
    vlan = st.none() | bits(16)
    return fields(wire.Envelope, eth_dst=octets(6), eth_src=octets(6), udp_sport=16, vlan=vlan, **headers)


envelopes = _envelopes(ip=_ipv4 | _ipv6) | _envelopes(ip=_ipv6, outer=_ipv6, srh=st.none() | _srh)

_timestamps = fields(wire.Timestamp, tx_timestamp=16, tsr=1, ftype=4)
_offsets = st.integers(-(1 << 15), (1 << 15) - 1)
_reply = dict(entropy=32, spdcid=16, dpdcid=16, cc_type=4, cc_fl=4, tx_timestamp=16)


def _writes(imm):
    payload, timestamp = st.binary(max_size=40), st.none() | _timestamps
    return fields(
        wire.Write,
        rqmsn=16,
        msn=16,
        va=64,
        r_key=32,
        dma_len=32,
        payload=payload,
        timestamp=timestamp,
        imm=imm,
    )


BODIES = {
    **{
        opcode: _writes(32 if "IMM" in opcode.name else st.none())
        for opcode in wire.Opcode
        if "WRITE" in opcode.name
    },
    wire.Opcode.ACK: fields(wire.Ack, syndrome=8, aeth_msn=24),
    wire.Opcode.SACK: fields(
        wire.Sack,
        **_reply,
        **dict(m=2, pr=1, ack_psn_offset=_offsets, cack_psn=24, mpr=8, sack_offset=_offsets, sack_bitmap=64),
        **dict(ooo_count=15, rcv_cwnd_pen=7, rcvd_bytes=24, restore_cwnd=1),
    ),
    wire.Opcode.NACK: fields(wire.Nack, **_reply, nack_reason=8, vendor_info=8, nack_psn=24),
    wire.Opcode.PROBE: fields(
        wire.Probe, probe_id=16, spdcid=16, dpdcid=16, timestamp=_timestamps, vendor_info=8
    ),
    wire.Opcode.ENDPOINT_REQUEST: fields(
        wire.EndpointRequest, endpoint_op=2, port_status_mask=32, timestamp=_timestamps, vendor_info=8
    ),
    wire.Opcode.ENDPOINT_RESPONSE: fields(wire.EndpointResponse, endpoint_op=2, tx_timestamp=16),
}


def _packets(opcode):
    bth = fields(wire.Bth, opcode=st.just(opcode), dest_qp=24, psn=24, pkey=16, ack_req=1, rtx=1, variant=8)
    return st.builds(wire.Packet, envelopes, bth, BODIES[opcode])


packets = st.one_of([_packets(opcode) for opcode in wire.Opcode])
writes = st.one_of([_packets(opcode) for opcode in wire.Opcode if "WRITE" in opcode.name])
