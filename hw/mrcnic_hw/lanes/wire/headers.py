"""The headers of MRC and RC, and where each lies in a frame.

Positions count 32-bit words from two bytes before the frame, which puts every header from IP on, the payload
and the iCRC on a word boundary. They leave out any outer headers, which move the rest by a number of words.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from typing import NamedTuple

from amaranth.hdl import Array, Cat, Const, Mux, Value, ValueLike
from amaranth.lib import data

from mrcnic_hw.protocol import RC_OPERATION_BITS, WITH_IMMEDIATE, WRITES, Opcode, RcOpcode

WORD_BITS = 32
ETHERTYPE_IPV4 = 0x0800
ETHERTYPE_IPV6 = 0x86DD
PROTOCOL_UDP = 17
PROTOCOL_IPV6 = 41
PROTOCOL_ROUTING = 43
SRH_ROUTING_TYPE = 4
ECN_ECT0 = 2
ECN_CE = 3
FTYPE_TIMESTAMP = 1
NETH_CC_TYPE = 2


def _header(**fields: int) -> data.StructLayout:
    """Fields in the order of the wire, so the first is the most significant. `_1` and so on are reserved."""
    return data.StructLayout(dict(reversed(fields.items())))


_TIMESTAMP = {"timestamp": 16, "tsr": 1, "_ts": 11, "ftype": 4}
_ECHO = {"entropy": 32, "spdcid": 16, "dpdcid": 16, "_echo": 8}

# fmt: off
ETHERNET = _header(_1=16, destination=48, source=48, ethertype=16)
SRH = _header(protocol=8, length=8, routing_type=8, segments_left=8, last_entry=8, flags=8, tag=16)
HEADERS = {
    "ipv4": _header(
        version=4, words=4, dscp=6, ecn=2, length=16,
        identification=16, _1=1, dont_fragment=1, more_fragments=1, fragment_offset=13,
        hop_limit=8, protocol=8, checksum=16,
        source=32, destination=32,
    ),
    "ipv6": _header(
        version=4, dscp=6, ecn=2, flow_label=20,
        length=16, protocol=8, hop_limit=8,
        source=128, destination=128,
    ),
    "udp": _header(source=16, destination=16, length=16, checksum=16),
    "bth": _header(
        opcode=8, _1=2, pad=2, version=4, pkey=16,
        variant=8, dest_qp=24,
        ack_request=1, _2=1, rtx=1, ts=1, _3=4, psn=24,
    ),
    "meth": _header(rqmsn=16, msn=16),
    "tseth": _header(**_TIMESTAMP),
    "reth": _header(va=64, r_key=32, dma_len=32),
    "immdt": _header(immediate=32),
    "aeth": _header(syndrome=8, msn=24),
    "seth": _header(
        _1=9, m=2, _2=3, pr=1, _3=1, ack_psn_offset=16,
        **_ECHO, cack_psn=24,
        cc_type=4, cc_fl=4, mpr=8, sack_offset=16,
        bitmap=64,
    ),
    "cc_state": _header(timestamp=16, _1=1, ooo_count=15, restore_cwnd=1, rcv_cwnd_pen=7, rcvd_bytes=24),
    "neth": _header(
        _1=16, reason=8, vendor_info=8,
        **_ECHO, nack_psn=24,
        cc_type=4, cc_fl=4, _2=8, timestamp=16,
    ),
    "peth": _header(_1=24, vendor_info=8, id=16, _2=16, spdcid=16, dpdcid=16, **_TIMESTAMP),
    "erth": _header(_1=14, op=2, _2=8, vendor_info=8, ports=32, _3=32, **_TIMESTAMP),
    "eeth": _header(_1=12, op=2, _2=210, timestamp=16, _3=48),
}
# fmt: on

Headers = data.StructLayout(HEADERS)
"""Every header from the inner IP header on, side by side. A frame has those that its `Form` calls for."""
Front = data.StructLayout({"ethernet": ETHERNET, "outer": HEADERS["ipv6"], "srh": SRH})
"""The headers before those, but for the SRH's segment."""

IP_WORD = ETHERNET.size // WORD_BITS
OUTER_WORDS = HEADERS["ipv6"].size // WORD_BITS
SEGMENT_WORDS = 4


class Wrapping(Enum):
    """The outer headers of a frame that is sent."""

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


class Kind(Enum):
    """Opcodes that have the same headers."""

    OTHER = 0
    ACK = 1
    SACK = 2
    NACK = 3
    WRITE = 4
    WRITE_IMMEDIATE = 5
    PROBE = 6
    ENDPOINT_REQUEST = 7
    ENDPOINT_RESPONSE = 8


_BODIES = {
    Kind.ACK: ("aeth",),
    Kind.SACK: ("seth", "cc_state"),
    Kind.NACK: ("neth",),
    Kind.WRITE: ("meth", "tseth", "reth"),
    Kind.WRITE_IMMEDIATE: ("meth", "tseth", "reth", "immdt"),
    Kind.PROBE: ("peth",),
    Kind.ENDPOINT_REQUEST: ("erth",),
    Kind.ENDPOINT_RESPONSE: ("eeth",),
}

Form = data.StructLayout({"ipv6": 1, "ts": 1, "kind": Kind})
"""All that decides which headers a frame has. `ts` is the BTH's bit, and matters only in a write."""
RoceForm = data.StructLayout({**Form.members, "rc": 1, "reth": 1})
"""The same in a NIC with `roce`. An RC write has no METH or TSETH, and a RETH only if `reth` says so."""

CNP_KIND = Kind.PROBE
"""RC has no probes, so in its frames that number is free."""
_CNP_RESERVED_WORDS = 4
_RC_BODIES = {Kind.ACK: ("aeth",), Kind.WRITE: ("reth",), Kind.WRITE_IMMEDIATE: ("reth", "immdt")}


def form_layout(roce: int) -> data.StructLayout:
    return RoceForm if roce else Form


class Plan(NamedTuple):
    """The first word of each header in the frames of one `Form`, and the word after the last."""

    starts: dict[str, int]
    end: int

    @property
    def ip(self) -> str:
        return "ipv6" if "ipv6" in self.starts else "ipv4"


def words_of(name: str) -> int:
    return HEADERS[name].size // WORD_BITS


def _plan(bits: int, *, rc: bool = False) -> Plan:
    """Numbers that are no `Kind` count as the last one, which takes the least logic."""
    ipv6, has_optional, kind = bits & 1, bits >> 1 & 1, Kind(min(bits >> 2, len(Kind) - 1))
    bodies, optional = (_RC_BODIES, "reth") if rc else (_BODIES, "tseth")
    starts, word = {}, IP_WORD
    for name in ("ipv6" if ipv6 else "ipv4", "udp", "bth", *bodies.get(kind, ())):
        if has_optional or name != optional:
            starts[name] = word
            word += words_of(name)
    return Plan(starts, word + _CNP_RESERVED_WORDS * (rc and kind == CNP_KIND))


PLANS = [_plan(bits) for bits in range(1 << Form.size)]
"""Indexed by the bits of a `Form`."""
_ROCE_PLANS = PLANS + [_plan(bits, rc=True) for bits in range(1 << Form.size)]
MAX_HEADER_WORDS = max(plan.end for plan in PLANS)


def _plans(form: data.View) -> tuple[list[Plan], Value]:
    """Those that a form chooses among, and the index of its own."""
    if form.shape() == Form:
        return PLANS, form.as_value()
    return _ROCE_PLANS, Cat(form.ipv6, Mux(form.rc, form.reth, form.ts), form.kind, form.rc)


def planned(form: data.View, figure: Callable[[Plan], int]) -> Value:
    """A figure of the plan that `form` selects."""
    plans, index = _plans(form)
    return Value.cast(Array(figure(plan) for plan in plans)[index])


def places(name: str, form: data.View) -> Iterator[tuple[int, Value]]:
    """Each word at which a header can start, with the condition that it does.

    A condition depends only on what earlier headers say, so `form` may still be filling in.
    """
    forms, (plans, index) = defaultdict(list), _plans(form)
    for bits, plan in enumerate(plans):
        if name in plan.starts:
            forms[plan.starts[name]].append(bits)
    for start, members in forms.items():
        yield start, Const(sum(1 << bits for bits in members), len(plans)).bit_select(index, 1)


def kind_of(opcode: Value) -> Value:
    opcodes = {
        Kind.ACK: (Opcode.ACK,),
        Kind.SACK: (Opcode.SACK,),
        Kind.NACK: (Opcode.NACK,),
        Kind.WRITE: tuple(write for write in WRITES if write not in WITH_IMMEDIATE),
        Kind.WRITE_IMMEDIATE: WITH_IMMEDIATE,
        Kind.PROBE: (Opcode.PROBE,),
        Kind.ENDPOINT_REQUEST: (Opcode.ENDPOINT_REQUEST,),
        Kind.ENDPOINT_RESPONSE: (Opcode.ENDPOINT_RESPONSE,),
    }
    result: Value = Value.cast(Kind.OTHER)
    for kind, members in opcodes.items():
        result |= Mux(opcode.matches(*members), kind, 0)
    return result


def rc_kind_of(opcode: Value) -> Value:
    """RC's writes and its ACK have the kind of their namesakes in MRC."""
    namesake = kind_of(Cat(opcode[:RC_OPERATION_BITS], Const(Opcode.ACK >> RC_OPERATION_BITS, 3)))
    shared = opcode.matches(*(each for each in RcOpcode if each != RcOpcode.CNP))
    return Mux(shared, namesake, Mux(opcode == RcOpcode.CNP, CNP_KIND, Kind.OTHER))


def is_write(kind: ValueLike) -> Value:
    return Value.cast(kind).matches(Kind.WRITE, Kind.WRITE_IMMEDIATE)


def swap_bytes(value: Value) -> Value:
    """Between a big-endian number and bytes in the order of the wire, the first lowest."""
    return Cat(value[bit : bit + 8] for bit in reversed(range(0, len(value), 8)))


def header_word(header: ValueLike, index: int) -> Value:
    """One word of a header, as a big-endian number. Word 0 is the first on the wire."""
    bits = Value.cast(header)
    return bits[len(bits) - WORD_BITS * (index + 1) : len(bits) - WORD_BITS * index]


def field_bits(name: str, *fields: str) -> int:
    """A header in the order of the wire, with ones in the named fields."""
    layout = HEADERS[name]
    ones = sum(((1 << layout[field].width) - 1) << layout[field].offset for field in fields)
    return int.from_bytes(ones.to_bytes(layout.size // 8, "big"), "little")
