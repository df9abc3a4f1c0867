"""A lane's way in: from frames to packets that can be trusted."""

from collections.abc import Sequence
from typing import Any

from mrcnic_hw.abi.controllers import tagging
from mrcnic_hw.abi.csig import ECHOED, LOAD_TYPE
from mrcnic_model.lanes.format import Format
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.station import Station
from mrcnic_model.messages import Arrival
from mrcnic_model.wire import BadFrame, Ecn, Envelope, Frame, NackReason, Tail
from mrcnic_model.wire.csig import without_tag
from mrcnic_model.wire.envelope import (
    ENTROPY_HEADER_BYTES,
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
    word_at,
)

_FRAGMENT_MASK = 0x3FFF
_ETHERTYPE_AT = ETHERNET_BYTES - 2
_OUTER_END = ETHERNET_BYTES + IPV6_BYTES
_LONGEST_SRH_OCTETS = 6
_TRAFFIC_CLASS_BITS = 0x0FF0
_VLAN_ID_BITS = 0x0FFF
_CE = int(Ecn.CE)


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


def _addressed_to(station: Station, frame: bytes, ethertype: int) -> tuple[int, int, int, int]:
    """Of IP to that NIC: the DSCP, the protocol, where its length is and its header ends. Or zeros."""
    ip = ETHERNET_BYTES
    if frame.startswith(station.mac):
        is_ipv6 = ethertype == ETHERTYPE_IPV6 and frame[ip + 24 : ip + IPV6_BYTES] == station.ipv6
        if is_ipv6 and frame[ip] >> 4 == 6:
            return word_at(frame, ip) >> 6 & 0x3F, frame[ip + 6], ip + 4, ip + IPV6_BYTES
        is_ipv4 = ethertype == ETHERTYPE_IPV4 and frame[ip + 16 : ip + IPV4_BYTES] == station.ipv4
        if is_ipv4 and frame[ip] == 0x45 and not word_at(frame, ip + 6) & _FRAGMENT_MASK:
            return frame[ip + 1] >> 2, frame[ip + 9], ip + 2, ip + IPV4_BYTES
    return 0, 0, 0, 0


def _trim_reason(station: Station, dscp: int) -> int:
    """0 unless that is the DSCP of a trimmed frame (MRC 7.5.3)."""
    if dscp == station.trimmed_last_hop_dscp:
        return NackReason.TRIMMED_LAST_HOP
    return NackReason.TRIMMED if dscp == station.trimmed_dscp else 0


class Receiver(Owner):
    """Takes each frame after its end, and passes it to the dispatch or counts why not."""

    KIND, INPUTS = "receive", ("frame",)

    def __init__(self, shared: Shared, formats: Sequence[Format[Any]], port: int) -> None:
        super().__init__(shared, port)
        self._formats, self._knows_csig = list(formats), bool(tagging(shared.config))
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
        ethertype, vlan, station = word_at(frame, _ETHERTYPE_AT), 0, self._shared.station
        if ethertype == ETHERTYPE_VLAN:
            vlan = word_at(frame, ETHERNET_BYTES)
            frame = frame[:_ETHERTYPE_AT] + frame[_ETHERTYPE_AT + VLAN_BYTES :]
            ethertype = word_at(frame, _ETHERTYPE_AT)
        csig = None
        if self._knows_csig:
            frame, csig = without_tag(frame, self._registers.csig.ethertype)
            ethertype = word_at(frame, _ETHERTYPE_AT)
        if ethertype == ETHERTYPE_IPV6 and len(frame) >= _OUTER_END + IPV6_BYTES:
            frame = _without_outer_header(frame)
        if not self._shared.enabled or (station.tag is not None and (station.tag ^ vlan) & _VLAN_ID_BITS):
            return "rx_foreign"
        dscp, protocol, length_at, udp_at = _addressed_to(station, frame, ethertype)
        payload_at = udp_at + (UDP_BYTES if protocol == PROTOCOL_UDP else ENTROPY_HEADER_BYTES)
        if not udp_at or len(frame) < payload_at:
            return "rx_foreign"
        if trim_reason := _trim_reason(
            station, dscp
        ):  # Its length is not to be believed: its end delimits it.
            frame = frame[:length_at] + b"\xff\xff" + frame[length_at + 2 :]
        port, fault = word_at(frame, udp_at + 2), "rx_foreign"
        for transport, own in enumerate(self._formats):
            if port == own.udp_port if protocol == PROTOCOL_UDP else protocol == own.protocol:
                fault = "rx_malformed"
                if own.admits(frame, payload_at):
                    if isinstance(packet := own.parse(frame, tail), str):
                        return packet
                    arrival = self._arrival(transport, packet, sampled)
                    arrival.trim_reason = trim_reason
                    own.describe(arrival)
                    arrival.no_buffer = bool(sampled.no_buffer) and 0 < arrival.length <= self._config.pmtu
                    if csig is not None and csig.type == LOAD_TYPE:
                        arrival.telemetry = ECHOED + csig.value
                    return arrival
        return fault

    def _arrival(self, transport: int, packet: Any, sampled: Sampled) -> Arrival:
        envelope: Envelope = packet.envelope
        entropy, marked = (envelope.ip.flow_label & 0xFFFF) << 16 | envelope.udp_sport, envelope.ip.ecn == _CE
        arrived = sampled.time & STAMP_MASK
        return Arrival(self._port, transport, packet, entropy, marked, arrived, bool(sampled.crowded))
