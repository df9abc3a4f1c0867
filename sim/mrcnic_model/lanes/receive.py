"""A lane's way in: from frames to packets that can be trusted."""

from collections.abc import Container, Sequence

from mrcnic_model.lanes.format import Format
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.messages import Arrival
from mrcnic_model.wire import Ecn, NackReason, Packet
from mrcnic_model.wire.envelope import (
    ETHERNET_BYTES,
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    ETHERTYPE_VLAN,
    IPV4_BYTES,
    IPV6_BYTES,
    PROTOCOL_IPV6,
    PROTOCOL_ROUTING,
    PROTOCOL_UDP,
    SRH_ROUTING_TYPE,
    UDP_BYTES,
    VLAN_BYTES,
)

_FRAGMENT_MASK = 0x3FFF
_LONGEST_ENVELOPE_BYTES = ETHERNET_BYTES + IPV6_BYTES + UDP_BYTES
_OUTER_END = ETHERNET_BYTES + IPV6_BYTES
_LONGEST_SRH_OCTETS = 6
_TRAFFIC_CLASS_BITS = 0x0FF0
_VLAN_ID_BITS = 0x0FFF


def _without_tag(frame: bytes) -> tuple[bytes, int]:
    """The frame as if it had come untagged, and its VLAN."""
    if _ethertype(frame) != ETHERTYPE_VLAN:
        return frame, 0
    start = ETHERNET_BYTES - 2
    tag = int.from_bytes(frame[start : start + VLAN_BYTES])
    return frame[:start] + frame[start + VLAN_BYTES :], tag & _VLAN_ID_BITS


def _without_outer_header(frame: bytes) -> bytes:
    """An SRv6 frame as if it had come plain, but with the outer DSCP and ECN. Any other as it is."""
    outer, inner = frame[ETHERNET_BYTES:_OUTER_END], _OUTER_END
    if len(frame) < inner + IPV6_BYTES or _ethertype(frame) != ETHERTYPE_IPV6 or outer[0] >> 4 != 6:
        return frame
    protocol = outer[6]
    if protocol == PROTOCOL_ROUTING:
        protocol, octets, routing_type = frame[inner : inner + 3]
        if routing_type != SRH_ROUTING_TYPE or octets > _LONGEST_SRH_OCTETS:
            return frame
        inner += 8 * (octets + 1)
    if protocol != PROTOCOL_IPV6:
        return frame
    traffic_class = int.from_bytes(outer[:2]) & _TRAFFIC_CLASS_BITS
    first = int.from_bytes(frame[inner : inner + 2]) & ~_TRAFFIC_CLASS_BITS | traffic_class
    return frame[:ETHERNET_BYTES] + first.to_bytes(2) + frame[inner + 2 :]


def _ethertype(frame: bytes) -> int:
    return int.from_bytes(frame[ETHERNET_BYTES - 2 : ETHERNET_BYTES])


class Receiver(Owner):
    """Takes each frame after its end, and passes it to the dispatch or counts why not."""

    KIND, sources = "receive", ("frame",)

    def __init__(self, shared: Shared, formats: Sequence[Format], port: int) -> None:
        super().__init__(shared, port)
        self._formats = formats
        self.frames = shared.queues[self.name, "frame"]
        self._port = port
        self._to_dispatch = shared.queues["dispatch", f"lane{port}"]
        self._to_host = shared.queues[f"pass_out{port}", "frame"]

    def on_frame(self, frame: bytes, sampled: Sampled) -> None:
        self._counters["rx_frames"] += 1
        (untagged, vlan), own = _without_tag(frame), self._shared.tag
        is_member = own is None or own & _VLAN_ID_BITS == vlan
        arrival = self._parse(_without_outer_header(untagged), sampled) if is_member else "rx_foreign"
        if isinstance(arrival, str):
            self._counters[arrival] += 1
            if arrival == "rx_foreign" and self._config.passthrough_bytes:
                self._to_host.append(frame)
        elif sampled.overrun:
            self._counters["rx_overrun"] += 1
        else:
            self._to_dispatch.append(arrival)

    def _parse(self, frame: bytes, sampled: Sampled) -> Arrival | str:
        """The packet, or the name of the counter for its drop."""
        udp = self._udp_start(frame)
        if udp is None:
            return "rx_foreign"
        port, fault = int.from_bytes(frame[udp + 2 : udp + 4]), "rx_foreign"
        for transport, own in enumerate(self._formats):
            if port == own.udp_port:
                fault = "rx_malformed"
                if own.admits(frame[udp + UDP_BYTES :]):
                    packet = own.parse(_delimited_by_its_end(frame, self._trim_reasons))
                    return packet if isinstance(packet, str) else self._arrival(transport, packet, sampled)
        return fault

    @property
    def _trim_reasons(self) -> dict[int, int]:
        """By DSCP (MRC 7.5.3)."""
        dscps = self._registers.dscp
        return {dscps.trimmed: NackReason.TRIMMED, dscps.trimmed_last_hop: NackReason.TRIMMED_LAST_HOP}

    def _udp_start(self, frame: bytes) -> int | None:
        """Where the UDP header starts, if the frame has one and is addressed to this NIC."""
        own, control = self._registers.address, self._registers.control
        ethertype, ip = _ethertype(frame), frame[ETHERNET_BYTES:_LONGEST_ENVELOPE_BYTES]
        udp = IPV4_BYTES if ethertype == ETHERTYPE_IPV4 else IPV6_BYTES
        if not control.enabled or len(ip) < udp + UDP_BYTES or int.from_bytes(frame[:6]) != own.mac:
            return None
        if ethertype == ETHERTYPE_IPV4:
            plain = ip[0] == 0x45 and not int.from_bytes(ip[6:8]) & _FRAGMENT_MASK and ip[9] == PROTOCOL_UDP
            ours = plain and int.from_bytes(ip[16:20]) == own.ipv4
        else:
            plain = ethertype == ETHERTYPE_IPV6 and ip[0] >> 4 == 6 and ip[6] == PROTOCOL_UDP
            ours = plain and int.from_bytes(ip[24:40]) == own.ipv6
        return ETHERNET_BYTES + udp if ours else None

    def _arrival(self, transport: int, packet: Packet, sampled: Sampled) -> Arrival:
        envelope = packet.envelope
        arrival = Arrival(
            self._port,
            transport,
            packet,
            entropy=(envelope.ip.flow_label & 0xFFFF) << 16 | envelope.udp_sport,
            marked=envelope.ip.ecn == Ecn.CE,
            arrived=sampled.time & STAMP_MASK,
            crowded=bool(sampled.crowded),
            trim_reason=self._trim_reasons.get(envelope.ip.dscp, 0),
        )
        self._formats[transport].describe(arrival)
        arrival.no_buffer = bool(sampled.no_buffer) and 0 < arrival.length <= self._config.pmtu
        return arrival


def _delimited_by_its_end(frame: bytes, trimmed_dscps: Container[int]) -> bytes:
    """A trimmed frame with the largest IP length, since its own is not to be believed. Any other as it is."""
    first_word = int.from_bytes(frame[ETHERNET_BYTES : ETHERNET_BYTES + 2])
    dscp, length_at = (first_word >> 2, 2) if first_word >> 12 == 4 else (first_word >> 6, 4)
    if dscp & 0x3F not in trimmed_dscps:
        return frame
    return frame[: ETHERNET_BYTES + length_at] + b"\xff\xff" + frame[ETHERNET_BYTES + length_at + 2 :]
