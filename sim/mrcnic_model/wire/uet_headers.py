"""Ultra Ethernet's PDS and SES headers, bit by bit. Reserved bits are sent as zero and ignored on receipt."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mrcnic_hw.abi.uet import NextHeader, PdsType

RUD_REQUESTS = (PdsType.RUD_REQUEST, PdsType.RUD_CC_REQUEST)
ROD_REQUESTS = (PdsType.ROD_REQUEST, PdsType.ROD_CC_REQUEST)
REQUESTS = frozenset((*RUD_REQUESTS, *ROD_REQUESTS, PdsType.RUDI_REQUEST, PdsType.UUD_REQUEST))
DELIVERED = frozenset((*RUD_REQUESTS, *ROD_REQUESTS))
"""The requests that belong to a context."""
ACKS = frozenset((PdsType.ACK, PdsType.ACK_CC, PdsType.ACK_CCX))
NACKS = frozenset((PdsType.NACK, PdsType.NACK_CCX))
WRITE = 0x01
DEFAULT_RESPONSE, RESPONSE = 0, 1
NSCC_STATE, CREDIT_STATE = 0, 1
_ATOMICS = (0x03, 0x04, 0x0D, 0x0E)
_RENDEZVOUS = (0x06, 0x0A)


class Headers:
    """The fields of a packet's headers, by name. One that the packet lacks is 0."""

    def __init__(self, /, **values: int) -> None:
        self.__dict__ = values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Headers) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Headers(**{vars(self)})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: int) -> None: ...


class Part:
    """Whole bytes of a header, given as `name:bits` from the first bit on. `-` before the bits is a sign."""

    def __init__(self, text: str) -> None:
        members = [(name, int(bits)) for name, bits in (each.split(":") for each in text.split())]
        shift = sum(abs(bits) for _, bits in members)
        self.size = shift // 8
        self.cuts: list[tuple[str, int, int, int]] = []
        """Of each field: its name, place and mask, and its sign bit or 0."""
        for name, bits in members:
            shift -= abs(bits)
            if name:
                self.cuts.append((name, shift, (1 << abs(bits)) - 1, 1 << -bits - 1 if bits < 0 else 0))
                setattr(Headers, name, 0)

    def pack(self, headers: Headers) -> bytes:
        """A value is cut to its width, as numbers that wrap are."""
        packed, values = 0, vars(headers)
        for name, shift, mask, _ in self.cuts:
            if name in values:
                packed |= (values[name] & mask) << shift
        return packed.to_bytes(self.size)

    def unpack(self, raw: bytes, headers: Headers) -> None:
        packed, values = int.from_bytes(raw), vars(headers)
        for name, shift, mask, sign in self.cuts:
            values[name] = (packed >> shift & mask ^ sign) - sign


_FIRST = "pds_type:5 next_hdr:4"
_REQUEST = Part(f"{_FIRST} :2 retx:1 ar:1 syn:1 :2 clear_psn_offset:-16 psn:32 spdcid:16")
_CONTROL = Part("pds_type:5 ctl_type:4 :1 isrod:1 retx:1 ar:1 syn:1 :2 probe_opaque:16 psn:32 spdcid:16")
_DESTINATION = Part("dpdcid:16"), Part("pdc_info:4 psn_offset:12")
_CREDIT_TARGET = Part("ccc_id:8 credit_target:24")
_CONTROL_PAYLOAD = Part("ctl_payload:32")
_ACK_FLAGS = Part(f"{_FIRST} :1 m:1 retx:1 p:1 req:2 :1")
_ACK = [
    Part(f"{first} cack_psn:32 spdcid:16 dpdcid:16") for first in ("ack_psn_offset:-16", "probe_opaque:16")
]
_SACK = Part("cc_type:4 :4 mpr:8 sack_psn_offset:-16 sack_bitmap:64")
_STATES = {
    NSCC_STATE: Part("service_time:16 restore_cwnd:1 rcv_cwnd_pend:7 rcvd_bytes:24 ooo_count:16"),
    CREDIT_STATE: Part("credit:24 :24 ooo_count:16"),
}
_OTHER_STATE, _MORE_STATE = Part("cc_state:64"), Part("ccx_state:64")
_NACK = Part(
    f"{_FIRST} :1 m:1 retx:1 nt:1 :3 nack_code:8 vendor_code:8 nack_psn:32 "
    "spdcid:16 dpdcid:16 nack_payload:32"
)
_RUDI = Part(f"{_FIRST} :1 m:1 retx:1 :20 pkt_id:32")
_UUD = Part(f"{_FIRST} :23")
_UNKNOWN = Part("pds_type:5 :3")

_OPERATION = ":2 opcode:6 ver:2 dc:1 ie:1 rel:1 hd:1 eom:1 som:1"
_ADDRESS = "ri_generation:8 job_id:24 :4 pid_on_fep:12 :4 resource_index:12 buffer_offset:64"
_SHORT = f"{_OPERATION} :2 request_length:14 {_ADDRESS}"
_OUTCOME = "list:2 opcode:6 ver:2 return_code:6"
_SES: dict[int, Part] = {
    NextHeader.SMALL_REQUEST: Part(_SHORT),
    NextHeader.MEDIUM_REQUEST: Part(f"{_SHORT} initiator:32 match_bits:64"),
    NextHeader.REQUEST: Part(f"{_OPERATION} message_id:16 {_ADDRESS} initiator:32 match_bits:64"),
    NextHeader.RESPONSE: Part(f"{_OUTCOME} message_id:16 ri_generation:8 job_id:24 modified_length:32"),
    NextHeader.RESPONSE_WITH_DATA: Part(
        f"{_OUTCOME} message_id:16 :8 job_id:24 read_request_message_id:16 :2 payload_length:14 "
        "modified_length:32 message_offset:32"
    ),
    NextHeader.SMALL_RESPONSE_WITH_DATA: Part(
        f"{_OUTCOME} :2 payload_length:14 :8 job_id:24 original_request_psn:32"
    ),
}
_EXTENT = (
    Part(":18 payload_length:14 message_offset:32 request_length:32"),
    Part("header_data:64 request_length:32"),
)
_ATOMIC = Part("atomic_opcode:8 atomic_datatype:8 atomic_control:8 :8")
_EAGER = Part(
    "eager_length:32 read_ri_generation:8 read_pid_on_fep:12 read_resource_index:12 "
    "read_offset:64 read_key:64"
)


def pds_parts(h: Headers) -> Iterator[Part]:
    """In order. Which comes next depends on `pds_type`, and on the fields of those before."""
    kind = h.pds_type
    if kind in RUD_REQUESTS or kind in ROD_REQUESTS:
        yield _REQUEST
        yield _DESTINATION[h.syn]
        if kind >= PdsType.RUD_CC_REQUEST:
            yield _CREDIT_TARGET
    elif kind in ACKS:
        yield _ACK_FLAGS
        yield _ACK[h.p]
        if kind != PdsType.ACK:
            yield _SACK
            yield _STATES.get(h.cc_type, _OTHER_STATE)
        if kind == PdsType.ACK_CCX:
            yield _MORE_STATE
    elif kind in NACKS:
        yield _NACK
        if kind == PdsType.NACK_CCX:
            yield from (_OTHER_STATE, _MORE_STATE)
    elif kind == PdsType.CONTROL:
        yield _CONTROL
        yield _DESTINATION[h.syn]
        yield _CONTROL_PAYLOAD
    elif kind in (PdsType.RUDI_REQUEST, PdsType.RUDI_RESPONSE):
        yield _RUDI
    else:
        yield _UUD if kind == PdsType.UUD_REQUEST else _UNKNOWN


def write_parts(h: Headers) -> Iterator[Part]:
    """As `ses_parts`, but only what a write and its response have."""
    if h.next_hdr == NextHeader.REQUEST and h.pds_type in DELIVERED:
        yield _SES[NextHeader.REQUEST]
        yield _EXTENT[h.som]
    elif h.next_hdr in (NextHeader.RESPONSE, NextHeader.RESPONSE_WITH_DATA) and h.pds_type in ACKS:
        yield _SES[NextHeader.RESPONSE]


def ses_parts(h: Headers) -> Iterator[Part]:
    """As `pds_parts`, for the header that `next_hdr` announces."""
    if h.next_hdr in _SES:
        yield _SES[h.next_hdr]
        if h.next_hdr == NextHeader.REQUEST:
            yield _EXTENT[h.som]
        if h.next_hdr <= NextHeader.REQUEST and h.opcode in _ATOMICS:
            yield _ATOMIC
        elif h.next_hdr == NextHeader.REQUEST and h.opcode in _RENDEZVOUS:
            yield _EAGER
