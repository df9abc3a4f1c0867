"""A lane's way in: from frames to packets that can be trusted."""

from collections.abc import Sequence
from struct import Struct
from typing import Any

from mrcnic_hw.abi.controllers import tagging
from mrcnic_hw.abi.csig import ECHOED, LOAD_TYPE
from mrcnic_model.lanes.format import Format
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.messages import Arrival
from mrcnic_model.wire import BadFrame, Ecn, Frame, NackReason, Tail
from mrcnic_model.wire.csig import without_tag
from mrcnic_model.wire.envelope import (
    ENTROPY_HEADER_BYTES,
    ETHERNET_BYTES,
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    ETHERTYPE_VLAN,
    IPV6_BYTES,
    PROTOCOL_IPV6,
    PROTOCOL_ROUTING,
    PROTOCOL_UDP,
    SRH_ROUTING_TYPE,
    UDP_BYTES,
    VLAN_BYTES,
    word_at,
)

_FRAGMENT_MASK = 0x3FFF
_ETHERTYPE_AT = ETHERNET_BYTES - 2
_OUTER_END = ETHERNET_BYTES + IPV6_BYTES
_LONGEST_SRH_OCTETS = 6
_TRAFFIC_CLASS_BITS = 0x0FF0
_VLAN_ID_BITS = 0x0FFF
_IPV4 = Struct(">14xBB4xHxB6xI2xH4x")
_IPV6 = Struct(">14xH4xB17x16s2xH4x")


def _without_outer_header(frame: bytes) -> bytes:
    """An SRv6 frame as if it had come plain, but with the outer DSCP and ECN. Other IPv6 as it is."""
    inner, protocol = _OUTER_END, frame[ETHERNET_BYTES + 6]
    if protocol == PROTOCOL_ROUTING:
        protocol, octets, routing_type = frame[inner : inner + 3]
        if routing_type != SRH_ROUTING_TYPE or octets > _LONGEST_SRH_OCTETS:
            return frame
        inner += 8 * (octets + 1)
    if protocol != PROTOCOL_IPV6 or frame[ETHERNET_BYTES] >> 4 != 6:
        return frame
    traffic_class = int.from_bytes(frame[ETHERNET_BYTES : ETHERNET_BYTES + 2]) & _TRAFFIC_CLASS_BITS
    first = int.from_bytes(frame[inner : inner + 2]) & ~_TRAFFIC_CLASS_BITS | traffic_class
    return frame[:ETHERNET_BYTES] + first.to_bytes(2) + frame[inner + 2 :]


class Receiver(Owner):
    """Takes each frame after its end, and passes it to the dispatch or counts why not."""

    KIND, INPUTS = "receive", ("frame",)

    def __init__(self, shared: Shared, formats: Sequence[Format[Any]], port: int) -> None:
        super().__init__(shared, port)
        self._formats, self._knows_csig = formats, bool(tagging(shared.config))
        self.frames = shared.queues[self.name, "frame"]
        self._port = port
        self._to_dispatch = shared.queues["dispatch", f"lane{port}"]
        self._to_host = shared.queues[f"pass_out{port}", "frame"]

    def on_frame(self, frame: bytes | Frame, sampled: Sampled) -> None:
        self._counters["rx_frames"] += 1
        head, tail = (frame.head, frame.tail) if isinstance(frame, Frame) else (frame, None)
        arrival = "rx_mac_errors" if isinstance(head, BadFrame) else self._parse(head, tail, sampled)
        if isinstance(arrival, str):
            self._counters[arrival] += 1
            if arrival == "rx_foreign" and self._config.passthrough_bytes:
                self._to_host.append(bytes(frame))
        elif sampled.overrun:
            self._counters["rx_overrun"] += 1
        else:
            self._to_dispatch.append(arrival)

    def _parse(self, frame: bytes, tail: Tail | None, sampled: Sampled) -> Arrival | str:
        """The packet, or the name of the counter for its drop."""
        ethertype, vlan, tag = word_at(frame, _ETHERTYPE_AT), 0, self._shared.tag
        if ethertype == ETHERTYPE_VLAN:
            vlan = int.from_bytes(frame[ETHERNET_BYTES : ETHERNET_BYTES + 2])
            frame = frame[: ETHERNET_BYTES - 2] + frame[ETHERNET_BYTES - 2 + VLAN_BYTES :]
            ethertype = word_at(frame, _ETHERTYPE_AT)
        csig = None
        if self._knows_csig:
            frame, csig = without_tag(frame, self._registers.csig.ethertype)
            ethertype = word_at(frame, _ETHERTYPE_AT)
        if ethertype == ETHERTYPE_IPV6 and len(frame) >= _OUTER_END + IPV6_BYTES:
            frame = _without_outer_header(frame)
        listens = self._registers.control.enabled and (tag is None or not (tag ^ vlan) & _VLAN_ID_BITS)
        if not (listens and (found := self._addressed_here(frame, ethertype))):
            return "rx_foreign"
        (dscp, protocol, port, length_at, payload_at), fault = found, "rx_foreign"
        if trim_reason := self._trim_reason(dscp):  # Its length is not to be believed: its end delimits it.
            frame = frame[:length_at] + b"\xff\xff" + frame[length_at + 2 :]
        for transport, own in enumerate(self._formats):
            if port == own.udp_port if protocol == PROTOCOL_UDP else protocol == own.protocol:
                fault = "rx_malformed"
                if own.admits(frame[payload_at:]):
                    if isinstance(packet := own.parse(frame, tail), str):
                        return packet
                    arrival = self._arrival(transport, packet, trim_reason, sampled)
                    if csig and csig.type == LOAD_TYPE:
                        arrival.telemetry = ECHOED + csig.value
                    return arrival
        return fault

    def _trim_reason(self, dscp: int) -> int:
        """0 unless that is the DSCP of a trimmed frame (MRC 7.5.3)."""
        if dscp == self._registers.dscp.trimmed_last_hop:
            return NackReason.TRIMMED_LAST_HOP
        return NackReason.TRIMMED if dscp == self._registers.dscp.trimmed else 0

    def _addressed_here(self, frame: bytes, ethertype: int) -> tuple[int, int, int, int, int] | None:
        """Of IP to this NIC: the DSCP, protocol and UDP port, and where the IP length and payload are."""
        own, layout = self._registers.address, _IPV4 if ethertype == ETHERTYPE_IPV4 else _IPV6
        if int.from_bytes(frame[:6]) != own.mac:
            return None
        size, frame = len(frame), frame.ljust(layout.size)
        if ethertype == ETHERTYPE_IPV4:
            first, traffic_class, flags, protocol, address, port = layout.unpack_from(frame)
            ours = first == 0x45 and not flags & _FRAGMENT_MASK and address == own.ipv4
            length_at = ETHERNET_BYTES + 2
        else:
            first, protocol, address, port = layout.unpack_from(frame)
            ours = ethertype == ETHERTYPE_IPV6 and first >> 12 == 6 and int.from_bytes(address) == own.ipv6
            traffic_class, length_at = first >> 4 & 0xFF, ETHERNET_BYTES + 4
        payload_at = layout.size - (0 if protocol == PROTOCOL_UDP else UDP_BYTES - ENTROPY_HEADER_BYTES)
        return (
            (traffic_class >> 2, protocol, port, length_at, payload_at)
            if ours and size >= payload_at
            else None
        )

    def _arrival(self, transport: int, packet: Any, trim_reason: int, sampled: Sampled) -> Arrival:
        ip, arrived = packet.envelope.ip, sampled.time & STAMP_MASK
        entropy, marked = (ip.flow_label & 0xFFFF) << 16 | packet.envelope.udp_sport, ip.ecn == Ecn.CE
        arrival = Arrival(self._port, transport, packet, entropy, marked, arrived, bool(sampled.crowded))
        arrival.trim_reason = trim_reason
        self._formats[transport].describe(arrival)
        arrival.no_buffer = bool(sampled.no_buffer) and 0 < arrival.length <= self._config.pmtu
        return arrival
