"""What credit flow control reads of the frames that pass: their class and cost, or its peer's message."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.utils import exact_log2

from mrcnic_hw.abi.cbfc import (
    COUNT_BITS,
    CREDIT_BYTES,
    CREDIT_ORGANIZATION,
    CREDIT_TYPE_AND_OPCODE,
    HEADER_BYTES,
)
from mrcnic_hw.lib.bits import swap_bytes
from mrcnic_hw.link.own_frames import Opening
from mrcnic_hw.link.tag_words import TAG_BYTES, TAG_POSITION

Message = data.StructLayout(
    {"freed": COUNT_BITS, "_low": 32 - COUNT_BITS, "consumed": COUNT_BITS, "_high": 32 - COUNT_BITS}
    | {"dscp": 6, "_flag": 1, "asks": 1}
)
"""As one big-endian number, after the organization."""
MESSAGE_START = Const(int.from_bytes(CREDIT_TYPE_AND_OPCODE + CREDIT_ORGANIZATION, "little"), 56)
COST_BITS = 11
_IPV4, _IPV6 = 0x0800, 0x86DD
_ETHERNET_BYTES, _IPV6_BYTES = 14, 40


class Header(Opening):
    """The latest frame of a stream. Its IP header may lie behind one tag of any kind."""

    def __init__(self, m: Module, frames: stream.Interface, name: str) -> None:
        super().__init__(m, frames, HEADER_BYTES)
        after_addresses = self.raw[8 * TAG_POSITION :]
        plain, behind_tag = (swap_bytes(after_addresses[8 * skip :][:64]) for skip in (0, TAG_BYTES))
        untagged, first = plain[48:].matches(_IPV4, _IPV6), Signal(64, name=f"{name}_first")
        """The EtherType and six bytes of IP."""
        m.d.comb += first.eq(Mux(untagged, plain, behind_tag))
        self.is_ip, ipv6 = first[48:].matches(_IPV4, _IPV6), first[63]
        self.dscp = Mux(ipv6, first[38:44], first[34:40])
        uncounted = (
            _ETHERNET_BYTES + CREDIT_BYTES - 1 + Mux(ipv6, _IPV6_BYTES, 0) + Mux(untagged, 0, TAG_BYTES)
        )
        self.cost = (Mux(ipv6, first[:16], first[16:32]) + uncounted)[exact_log2(CREDIT_BYTES) :][:COST_BITS]
        self.is_message = after_addresses[: len(MESSAGE_START)] == MESSAGE_START
        self.message = Message(swap_bytes(after_addresses[len(MESSAGE_START) :]))


def message_body(message: data.View) -> Value:
    """From the EtherType on, the first byte lowest."""
    return Cat(MESSAGE_START, swap_bytes(message.as_value()))
