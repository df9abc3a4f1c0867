"""What the engine and a lane say to each other. The engine sees these, and never payload.

A `port` is a number within the lane, and has no bits unless ports share one.
"""

from amaranth.hdl import Value
from amaranth.lib import data

from mrcnic_hw import in_band
from mrcnic_hw.abi.config import MAX_PORTS, NicConfig
from mrcnic_hw.abi.controllers import tagging
from mrcnic_hw.abi.csig import ECHO_BITS
from mrcnic_hw.abi.rccc import CREDIT_BITS
from mrcnic_hw.lib.layout import Named
from mrcnic_hw.protocol import (
    MSN_BITS,
    PSN_BITS,
    SACK_BITMAP_BITS,
    TIMESTAMP_BITS,
    NackReason,
    Operation,
    Syndrome,
)

LENGTH_BITS = 13
EPOCH_BITS = 2
LAP_BITS = 2
TRANSPORT_BITS = 2
PORT_MASK_BITS = MAX_PORTS + 1
"""Of the mask on the wire, whose first port may be bit 1."""
_IPV4_BITS = 32

# In these orders most fields lie in the same bits of a 32-bit word as on the wire, so a narrow lane parses
# into their union without multiplexers.
WriteFields = data.StructLayout({"va": 64, "r_key": 32, "dma_len": 32, "rqmsn": MSN_BITS, "immediate": 32})
SackFields = data.StructLayout(
    {
        "bitmap": SACK_BITMAP_BITS,
        "ack_psn_offset": 16,
        "ooo_count": 15,
        "pr": 1,
        "rcvd_bytes": 24,
        "rcv_cwnd_pen": 7,
        "restore_cwnd": 1,
        "sack_offset": 16,
        "mpr": 8,
        "m": 2,
    }
)
NackFields = data.StructLayout({"reason": Named(NackReason, 8), "udp_length": 16})
AckFields = data.StructLayout({"msn": 24, "syndrome": Named(Syndrome, 8)})
ProbeFields = data.StructLayout({"id": 16})
EndpointFields = data.StructLayout({"source": in_band.Address, "op": 2, "ports": PORT_MASK_BITS})

ReplyBody = data.UnionLayout({"sack": SackFields, "nack": NackFields, "ack": AckFields})

ReceivedPacket = data.StructLayout(
    {
        "transport": TRANSPORT_BITS,
        "operation": Named(Operation),
        "dest_qp": 24,
        "pkey": 16,
        # A write's own; a SACK's cack_psn; a NACK's nack_psn; an ACK's BTH PSN.
        "psn": PSN_BITS,
        "ack_request": 1,
        "rtx": 1,
        "marked": 1,
        "trimmed": 1,
        "last_hop": 1,
        # The lane holds the payload, and waits for a verdict on it.
        "held": 1,
        "no_buffer": 1,
        "crowded": 1,
        # Of the packet's own IP and UDP headers.
        "entropy": 32,
        # From the TSETH, PETH, ERTH, EETH, CC_STATE or NETH. 0 if there is none, with `tsr` if cut off.
        "timestamp": TIMESTAMP_BITS,
        "tsr": 1,
        "arrived": TIMESTAMP_BITS,
        "udp_length": 16,
        # Payload bytes without the pad, saturating.
        "length": LENGTH_BITS,
        "body": data.UnionLayout(
            {"write": WriteFields, "probe": ProbeFields, "endpoint": EndpointFields, **ReplyBody.members}
        ),
    }
)


Source = data.StructLayout({"ip": 128, "ipv6": 1})


def with_telemetry(config: NicConfig) -> dict[str, int]:
    """The field for what a SACK echoes, or what a write's CSIG tag gives it to echo."""
    return {"telemetry": ECHO_BITS} if tagging(config) else {}


def received_packet(config: NicConfig) -> data.StructLayout:
    """`credit` is the word after the first header: a grant, or how much is wanted."""
    besides = in_band.only(config, band=in_band.Received) | in_band.with_credits(config, credit=32)
    return data.StructLayout(ReceivedPacket.members | besides | with_telemetry(config))


def parsed_packet(config: NicConfig) -> data.StructLayout:
    """As a lane offers it. The source, of the inner IP header, goes no further than the dispatch."""
    return data.StructLayout({**received_packet(config).members, "source": Source})


def is_from(source: data.View, qp: data.View) -> Value:
    """Whether that is the address of the QP's peer."""
    differing = qp.remote_ip ^ source.ip
    same_ip = ~differing[:_IPV4_BITS].any() & ~(source.ipv6 & differing[_IPV4_BITS:].any())
    return (qp.ipv6 == source.ipv6) & same_ip


def verdict(config: NicConfig) -> data.StructLayout:
    """What to do with the oldest payload that a lane holds."""
    return data.StructLayout({"place": 1, "address": config.address_bits})


def _way_back(config: NicConfig) -> dict[str, range]:
    """Where a request may be returned for a pause, its requester needs the slot of its WQE to go back to."""
    return {"slot": range(config.wqe_slots)} if config.has_pfc else {}


def returned(config: NicConfig) -> data.StructLayout:
    """A request that was not sent: its payload was `unreadable`, or else its priority was paused."""
    kept = {name: request(config).members[name] for name in ("qp", "port", "psn", "msn", "rtx", "lap")}
    return data.StructLayout({**kept, **_way_back(config), "transport": TRANSPORT_BITS, "unreadable": 1})


def request(config: NicConfig) -> data.StructLayout:
    """A write to send, or a reliability probe, whose id is the low bits of `psn` and whose length is 0."""
    return data.StructLayout(
        {
            "qp": range(config.qps),
            "port": config.lane_port,
            "epoch": EPOCH_BITS,
            "operation": Named(Operation),
            "psn": PSN_BITS,
            "ack_request": 1,
            "rtx": 1,
            "entropy": 32,
            "msn": MSN_BITS,
            **_way_back(config),
            "write": WriteFields,
            "address": config.address_bits,
            "length": LENGTH_BITS,
            # How often its requester had gone back, and had had a request returned.
            "lap": LAP_BITS,
            "phase": 1,
            **in_band.only(config, band=in_band.Sent, destination=in_band.Destination),
            **in_band.only(config, offset=in_band.OFFSET_BITS, with_immediate=1),
            **in_band.with_credits(config, asks_credit=1, wanted=CREDIT_BITS),
        }
    )


def reply(config: NicConfig) -> data.StructLayout:
    """An ACK, SACK, NACK or CNP to send. `entropy` is both echoed and used for its own headers."""
    return data.StructLayout(
        {
            "qp": range(config.qps),
            "port": config.lane_port,
            "epoch": EPOCH_BITS,
            "operation": Named(Operation),
            "psn": PSN_BITS,
            "rtx": 1,
            "entropy": 32,
            "timestamp": TIMESTAMP_BITS,
            "add_time": 1,
            "body": ReplyBody,
            **in_band.only(config, band=in_band.Answer),
            **with_telemetry(config),
        }
    )


def endpoint_packet(config: NicConfig) -> data.StructLayout:
    """An endpoint request or response to send: to the peer of `qp`, or if it is a `stranger` to `address`."""
    return data.StructLayout(
        {
            "qp": range(config.qps),
            "port": config.lane_port,
            "stranger": 1,
            "address": in_band.Address,
            "response": 1,
            "op": 2,
            "id": 16,
            "ports": PORT_MASK_BITS,
            "control_class": 1,
            "entropy": 32,
            "timestamp": TIMESTAMP_BITS,
            "add_time": 1,
        }
    )
