"""The headers up to UDP, which all transports have. `forms.py` says how positions are counted."""

from enum import Enum

from amaranth.hdl import Value, ValueLike
from amaranth.lib import data

WORD_BITS = 32
ETHERTYPE_IPV4 = 0x0800
ETHERTYPE_IPV6 = 0x86DD
PROTOCOL_UDP = 17
PROTOCOL_IPV6 = 41
PROTOCOL_ROUTING = 43
SRH_ROUTING_TYPE = 4
ECN_ECT0 = 2
ECN_CE = 3
MAX_SRH_LENGTH = 6
"""Of one that is received, in its own unit: eight bytes, after the first eight."""


def header(**fields: int) -> data.StructLayout:
    """Fields in the order of the wire, so the first is the most significant. `_1` and so on are reserved."""
    return data.StructLayout(dict(reversed(fields.items())))


# fmt: off
ETHERNET = header(_1=16, destination=48, source=48, ethertype=16)
SRH = header(protocol=8, length=8, routing_type=8, segments_left=8, last_entry=8, flags=8, tag=16)
NETWORK = {
    "ipv4": header(
        version=4, words=4, dscp=6, ecn=2, length=16,
        identification=16, _1=1, dont_fragment=1, more_fragments=1, fragment_offset=13,
        hop_limit=8, protocol=8, checksum=16,
        source=32, destination=32,
    ),
    "ipv6": header(
        version=4, dscp=6, ecn=2, flow_label=20,
        length=16, protocol=8, hop_limit=8,
        source=128, destination=128,
    ),
    "udp": header(source=16, destination=16, length=16, checksum=16),
}
ENTROPY = header(source=16, _1=16)
"""It stands in for UDP's in a frame that is `native`, which has its transport directly on IP."""
# fmt: on

Front = data.StructLayout({"ethernet": ETHERNET, "outer": NETWORK["ipv6"], "srh": SRH})
"""The headers before the inner IP header, but for the SRH's segment."""

IP_WORD = ETHERNET.size // WORD_BITS
IPV4_WORDS, OUTER_WORDS = (NETWORK[ip].size // WORD_BITS for ip in ("ipv4", "ipv6"))
LONGEST_FRONT_WORDS = IP_WORD + OUTER_WORDS + 2 + 2 * MAX_SRH_LENGTH
SEGMENT_WORDS = 4


class Wrapping(Enum):
    """The outer headers of a frame that is sent (MRC 9.2)."""

    NONE = 0
    BARE = 1
    """An IPv6 header."""
    ROUTED = 2
    """That, and an SRH with one segment."""


WRAPPING_WORDS = {
    Wrapping.NONE: 0,
    Wrapping.BARE: OUTER_WORDS,
    Wrapping.ROUTED: OUTER_WORDS + SRH.size // WORD_BITS + SEGMENT_WORDS,
}


def header_word(header: ValueLike, index: int) -> Value:
    """One word of a header, as a big-endian number. Word 0 is the first on the wire."""
    bits = Value.cast(header)
    return bits[len(bits) - WORD_BITS * (index + 1) : len(bits) - WORD_BITS * index]
