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


@dataclass(frozen=True)
class Frames:
    """A frame's length excludes the FCS. Its wire bytes include preamble, FCS and gap."""

    ip: int
    pmtu: int
    outer_bytes: int = 0
    """Of the SRv6 encapsulation."""

    @property
    def full_bytes(self) -> int:
        return self._frame_bytes(sum(TRANSPORTS["mrc"].header_bytes) + self.pmtu)

    @property
    def bth_end_bytes(self) -> int:
        return self._frame_bytes(-_ICRC_BYTES)

    @property
    def full_wire_bytes(self) -> int:
        return self.full_bytes + WIRE_OVERHEAD_BYTES

    @property
    def sack_wire_bytes(self) -> int:
        return self._frame_bytes(_SETH_CC_STATE_BYTES) + WIRE_OVERHEAD_BYTES

    @property
    def ack_wire_bytes(self) -> int:
        return self._frame_bytes(_AETH_BYTES) + WIRE_OVERHEAD_BYTES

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
        padded = length + -length % 4
        per_packet, per_message = TRANSPORTS[transport].header_bytes
        headers = packets * (self._frame_bytes(per_packet) + WIRE_OVERHEAD_BYTES) + per_message
        return headers + padded + immediate * _IMMEDIATE_BYTES

    def _frame_bytes(self, body_bytes: int) -> int:
        return _ETHERNET_BYTES + self.outer_bytes + _IP_BYTES[self.ip] + _UDP_BTH_ICRC_BYTES + body_bytes
