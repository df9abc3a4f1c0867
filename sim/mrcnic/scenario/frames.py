"""The lengths of the frames that a NIC sends."""

from dataclasses import dataclass

from mrcnic.scenario.plan import Flow
from mrcnic_hw.abi.switch import WIRE_OVERHEAD_BYTES
from mrcnic_hw.abi.transports import TRANSPORTS

_ETHERNET_BYTES = 14
_IP_BYTES = {4: 20, 6: 40}
_ICRC_BYTES = 4
_UDP_BTH_ICRC_BYTES = 8 + 12 + _ICRC_BYTES
_IMMEDIATE_BYTES = 4
_SETH_CC_STATE_BYTES = 28 + 8
_AETH_BYTES = 4
_UET_ACK_BYTES = 20 + 12
"""What an ACK_CC has beyond a BTH's length, and its response."""
_NATIVE_SAVES_BYTES = 4


@dataclass(frozen=True)
class Frames:
    """A frame's length excludes the FCS. Its wire bytes include preamble, FCS and gap."""

    ip: int
    pmtu: int
    outer_bytes: int = 0
    """Of the SRv6 encapsulation."""
    transports: frozenset[str] = frozenset()
    """Those in use."""
    native: bool = False
    """UET has an entropy header in the place of UDP's."""

    @property
    def full_bytes(self) -> int:
        """Of MRC, or of a transport in use whose are longer."""
        names = {"mrc", *self.transports}
        return self.pmtu + max(self._frame_bytes(sum(TRANSPORTS[each].header_bytes), each) for each in names)

    @property
    def bth_end_bytes(self) -> int:
        return self._frame_bytes(-_ICRC_BYTES)

    @property
    def full_wire_bytes(self) -> int:
        return self.full_bytes + WIRE_OVERHEAD_BYTES

    @property
    def sack_wire_bytes(self) -> int:
        return self._frame_bytes(_SETH_CC_STATE_BYTES) + WIRE_OVERHEAD_BYTES

    def ack_wire_bytes(self, transport: str) -> int:
        body_bytes = _UET_ACK_BYTES if transport == "uet" else _AETH_BYTES
        return self._frame_bytes(body_bytes, transport) + WIRE_OVERHEAD_BYTES

    def flow_wire_bytes(self, flow: Flow) -> int:
        return sum(self._share_wire_bytes(share) for _, share in flow.shares())

    def first_wire_bytes(self, flow: Flow) -> int:
        """Of the flow's first packet, which is its largest."""
        length = min(flow.shares()[0][1].bytes, flow.message_bytes, self.pmtu)
        return self._write_wire_bytes(length, flow.transport, immediate=False)

    def _share_wire_bytes(self, flow: Flow) -> int:
        earlier, kind = flow.write_count - 1, (flow.transport, flow.immediate)
        last = self._write_wire_bytes(flow.bytes - earlier * flow.message_bytes, *kind)
        return earlier * self._write_wire_bytes(flow.message_bytes, *kind) + last

    def _write_wire_bytes(self, length: int, transport: str, immediate: bool) -> int:
        packets = max(1, -(-length // self.pmtu))
        per_packet, per_message = TRANSPORTS[transport].header_bytes
        headers = packets * (self._frame_bytes(per_packet, transport) + WIRE_OVERHEAD_BYTES) + per_message
        trailer = 0 if transport == "uet" else -length % 4 + immediate * _IMMEDIATE_BYTES
        return headers + length + trailer

    def _frame_bytes(self, body_bytes: int, transport: str = "mrc") -> int:
        body_bytes -= _NATIVE_SAVES_BYTES * (self.native and transport == "uet")
        return _ETHERNET_BYTES + self.outer_bytes + _IP_BYTES[self.ip] + _UDP_BTH_ICRC_BYTES + body_bytes
