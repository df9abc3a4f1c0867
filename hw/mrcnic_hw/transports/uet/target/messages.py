"""What a target's contexts tell its responder."""

from enum import Enum

from amaranth.lib import data

from mrcnic_hw import in_band
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.rccc import CREDIT_BITS
from mrcnic_hw.abi.uet import LIFE_BITS, UET_CONTEXT
from mrcnic_hw.descriptors import ReceivedPacket
from mrcnic_hw.lib.layout import Named, subset
from mrcnic_hw.messages import SIZE_BITS
from mrcnic_hw.protocol import PSN_BITS

RECENT_BITS = 10
"""So many of a PSN's top bits are kept with its context. The responder keeps the low 24."""


class Errand(Enum):
    """Only a `REQUEST` has a response. The last two have no context."""

    REQUEST = 0
    NO_OP = 1
    ACK_REQUEST = 2
    PROBE = 3
    CLEAR = 4
    CLOSE = 5
    REFUSE = 6
    DROP = 7


Resource = data.StructLayout(
    subset(UET_CONTEXT, "listens", "job", "pid", "index", "generation")
    | subset(QP_CONTEXT, "pd")
    | {"life": LIFE_BITS}
)
_OF_THE_PACKET = (
    *("operation", "psn", "ack_request", "rtx", "marked", "trimmed", "last_hop", "held", "no_buffer"),
    *("crowded", "entropy", "arrived", "length"),
)


def header_data(config: NicConfig) -> data.StructLayout:
    """All that a message's completion needs."""
    words = dict.fromkeys(("low", "high", "length", "initiator"), 32)
    return data.StructLayout({**words, "resource": range(config.resources), "life": LIFE_BITS})


def meaning(config: NicConfig) -> data.StructLayout:
    """A request's return `code`, and its message's `last` PSN. Header data is `kept` if more follows."""
    flags = dict.fromkeys(("places", "has_header_data", "kept"), 1)
    return data.StructLayout({"code": 6, "last": PSN_BITS, **flags, "header": header_data(config)})


def judged(config: NicConfig) -> data.StructLayout:
    """A request and its context, `qp`. `start` is the PSN before the first of one that it `opens`.

    `word` is its CLEAR_PSN, or the base that a probe wants. `name` is its message's id, or a probe's.
    """
    packet = {name: ReceivedPacket.members[name] for name in _OF_THE_PACKET} | {"size": SIZE_BITS}
    return data.StructLayout(
        {
            "qp": range(config.contexts),
            "port": range(config.ports),
            "address": config.address_bits,
            "packet": data.StructLayout(packet),
            "errand": Named(Errand),
            "refusal": 8,
            **dict.fromkeys(("opens", "reused", "of_no_context"), 1),
            **dict.fromkeys(("start", "word"), PSN_BITS),
            "psn_high": in_band.WIRE_PSN_BITS - PSN_BITS,
            "recent": RECENT_BITS,
            "peer": in_band.Address,
            **dict.fromkeys(("spdcid", "dpdcid", "name"), 16),
            **subset(UET_CONTEXT, "job", "generation"),
            "meaning": meaning(config),
            **in_band.with_credits(config, asks_credit=1, wanted=CREDIT_BITS),
        }
    )
