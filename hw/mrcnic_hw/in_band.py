"""What descriptors carry besides, in a NIC with a transport whose contexts open in band.

Its target has no QP. So a request names where it is going, and a reply has its whole address with it.
In any other NIC no descriptor has these fields.
"""

from amaranth.hdl import Mux, ShapeLike, Value
from amaranth.lib import data

from mrcnic_hw.abi.commands import REGION
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import credited, creditor
from mrcnic_hw.abi.uet import CREDIT_TARGET_BYTES, UET_WQE
from mrcnic_hw.lib.layout import layout_of, subset

WIRE_PSN_BITS = 32
OVERHEAD_BITS = 8
OFFSET_BITS = 31
"""Of a packet's place in its message."""

Address = data.StructLayout({"ip": 128, "mac": 48, "ipv6": 1})
"""An IPv4 address has zeros above it."""

Wqe = layout_of(UET_WQE)
Destination = data.StructLayout(subset(UET_WQE, "pid", "index", "generation", "immediate_high", "key_high"))
"""What a WQE has besides."""

_NUMBERS = {"psn": WIRE_PSN_BITS, "spdcid": 16, "dpdcid": 16}
Sent = data.StructLayout(
    {
        "present": 1,
        # Of a `PROBE`, which stands for every control packet.
        "control": 4,
        # It leaves as a plain ACK instead, with `psn` as its cack_psn.
        "acknowledges": 1,
        "syn": 1,
        "offset": 16,
        **_NUMBERS,
        # A control packet's payload, or the initiator's identity.
        "word": 32,
        "job": 24,
        "relative": 1,
        "delivery_complete": 1,
    }
)
Response = data.StructLayout({"opcode": 1, "code": 6, "message_id": 16, "generation": 8, "job": 24})
Answer = data.StructLayout(
    {
        "present": 1,
        "address": Address,
        # `psn` is that of the request.
        **_NUMBERS,
        "cack_psn": WIRE_PSN_BITS,
        "marked": 1,
        "asks": 2,
        "of_no_context": 1,
        "responds": 1,
        "response": Response,
        "length": 32,
    }
)
Received = data.StructLayout(
    {
        "mac": 48,
        # The IP packet's bytes after its header.
        "size": 16,
        **{"kind": 5, "next_header": 4, "flags": 7, "offset": 16, **_NUMBERS},
        # As in `Sent`.
        "word": 32,
        # A request's version and flags, or a response's version and code.
        "detail": 8,
        "opcode": 6,
        "job": 24,
        "cc_type": 4,
        "ooo_count": 16,
        **Destination.members,
    }
)


Heard = data.StructLayout(
    {
        name: Received.members[name]
        for name in ("kind", "next_header", "flags", "offset", *_NUMBERS, "detail", "cc_type", "ooo_count")
    }
)
"""As much of that as a reply has."""
Region = data.StructLayout({"known": 1, **subset(REGION, "pd")})
"""What a request's key names. The transport says which domain the request may reach."""


def only(config: NicConfig, **fields: ShapeLike) -> dict[str, ShapeLike]:
    """Those fields, if the NIC has such a transport."""
    return fields if config.in_band is not None else {}


def with_credits(config: NicConfig, **fields: ShapeLike) -> dict[str, ShapeLike]:
    """Those fields, if that transport has receiver credits too."""
    return fields if creditor(config) else {}


def asks_credit(config: NicConfig, context: data.View) -> Value:
    """Whether a QP with that `qp_context` does, if it is in band."""
    return context.cc.matches(*credited(config))


def overhead_of(overhead: Value, row: data.View) -> Value:
    """That of a QP's writes. Its row has `asks_credit` if any QP may."""
    if "asks_credit" not in row.shape().members:
        return overhead
    return (overhead + Mux(row.asks_credit, CREDIT_TARGET_BYTES, 0))[:OVERHEAD_BITS]
