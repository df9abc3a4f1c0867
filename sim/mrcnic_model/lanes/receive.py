"""A lane's way in: from frames to packets that can be trusted."""

from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.messages import Arrival
from mrcnic_model.wire import (
    Ecn,
    Invalid,
    NackReason,
    Packet,
    RcWrite,
    Reject,
    Timestamp,
    Trimmed,
    Write,
    decode,
)
from mrcnic_model.wire.bodies import CONTROL_BODIES, NO_TIMESTAMP, WRITE_OPCODES
from mrcnic_model.wire.codec import BTH_BYTES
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
from mrcnic_model.wire.roce import RC_OPCODES, RC_WRITE_OPCODES

_MRC_OPCODES = range(0xC0, 0xE0)
_FRAGMENT_MASK = 0x3FFF
_LONGEST_ENVELOPE_BYTES = ETHERNET_BYTES + IPV6_BYTES + UDP_BYTES
_OUTER_END = ETHERNET_BYTES + IPV6_BYTES
_LONGEST_SRH_OCTETS = 6
_TRAFFIC_CLASS_BITS = 0x0FF0
_VLAN_ID_BITS = 0x0FFF
_CUT_OFF = Timestamp(0, tsr=1)
"""With tsr no service time is added, so a NACK echoes exactly 0."""


def _well_formed(packet: Packet) -> bool:
    """Whether the lengths of an untrimmed packet fit its opcode. Bytes after a control header are ignored."""
    ip, opcode, body = packet.envelope.ip, packet.bth.opcode, packet.body
    udp_length = (ip.length or 0) - (IPV4_BYTES if ip.version == 4 else 0)
    if udp_length % 4:
        return False
    if opcode in WRITE_OPCODES or opcode in RC_WRITE_OPCODES:
        return isinstance(body, Write | RcWrite) and udp_length == packet.envelope.udp_length
    if isinstance(body, Invalid) and (control := CONTROL_BODIES.get(opcode)):
        if len(body.raw) < control.LAYOUT.size:
            return False
        packet.body = control.unpack(body.raw[: control.LAYOUT.size])
    return True


def _timestamp(packet: Packet) -> Timestamp:
    """What a reply echoes: zeros if the request has no timestamp."""
    body, has_tseth = packet.body, packet.bth.ts
    if isinstance(body, Trimmed) and (body.timestamp if has_tseth else body.meth) is None:
        return _CUT_OFF
    stamped = has_tseth or not isinstance(body, Trimmed)
    stamp: Timestamp | None = getattr(body, "timestamp", None) if stamped else None
    return stamp if stamp and stamp.ftype == 1 else NO_TIMESTAMP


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

    KIND = "receive"

    def __init__(self, shared: Shared, port: int) -> None:
        super().__init__(shared, port)
        self.frames = shared.queues[self.name, "frame"]
        self._port = port
        self._to_dispatch = shared.queues["dispatch", f"lane{port}"]
        self._to_host = shared.queues[f"pass_out{port}", "frame"]

    @property
    def sources(self) -> tuple[str, ...]:
        return ("frame",)

    def on_frame(self, frame: bytes, sampled: Sampled) -> None:
        self._counters["rx_frames"] += 1
        (untagged, vlan), own = _without_tag(frame), self._shared.tag
        is_member = own is None or own & _VLAN_ID_BITS == vlan
        packet = self._parse(_without_outer_header(untagged)) if is_member else "rx_foreign"
        if isinstance(packet, str):
            self._counters[packet] += 1
            if packet == "rx_foreign" and self._config.passthrough_bytes:
                self._to_host.append(frame)
        elif sampled.overrun:
            self._counters["rx_overrun"] += 1
        else:
            self._to_dispatch.append(self._arrival(packet, sampled))

    def _parse(self, frame: bytes) -> Packet | str:
        """The packet, or the name of the counter for its drop."""
        bth = self._bth_start(frame)
        if bth is None:
            return "rx_foreign"
        if len(frame) < bth + BTH_BYTES or frame[bth + 1] & 0xF:
            return "rx_malformed"
        port, dscps = int.from_bytes(frame[bth - 6 : bth - 4]), self._shared.dscp
        of_mrc = port == self._shared.control.udp_port and frame[bth] in _MRC_OPCODES
        if not of_mrc and not (self._is_roce(port) and frame[bth] in RC_OPCODES):
            return "rx_malformed"
        trimmed_dscps = dscps.trimmed, dscps.trimmed_last_hop
        packet = decode(_delimited_by_its_end(frame, trimmed_dscps), (port,), trimmed_dscps)
        if isinstance(packet, Reject):
            return "rx_malformed"
        if isinstance(packet.body, Trimmed):
            return packet if packet.bth.opcode in WRITE_OPCODES else "rx_malformed"
        if not _well_formed(packet):
            return "rx_malformed"
        return packet if packet.icrc_ok else "rx_bad_icrc"

    def _bth_start(self, frame: bytes) -> int | None:
        """Where the UDP payload starts, if the frame is addressed to this NIC's transport."""
        own, control = self._shared.address, self._shared.control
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
        port = int.from_bytes(ip[udp + 2 : udp + 4])
        if not ours or not (port == control.udp_port or self._is_roce(port)):
            return None
        return ETHERNET_BYTES + udp + UDP_BYTES

    def _is_roce(self, udp_port: int) -> bool:
        return bool(self._config.roce) and udp_port == ROCE_UDP_PORT

    def _arrival(self, packet: Packet, sampled: Sampled) -> Arrival:
        envelope, body, stamp = packet.envelope, packet.body, _timestamp(packet)
        arrival = Arrival(
            self._port,
            packet,
            entropy=(envelope.ip.flow_label & 0xFFFF) << 16 | envelope.udp_sport,
            marked=envelope.ip.ecn == Ecn.CE,
            timestamp=stamp.tx_timestamp,
            tsr=stamp.tsr,
            arrived=sampled.time & STAMP_MASK,
            crowded=bool(sampled.crowded),
        )
        if isinstance(body, Trimmed):
            last_hop = envelope.ip.dscp == self._shared.dscp.trimmed_last_hop
            arrival.trim_reason = NackReason.TRIMMED_LAST_HOP if last_hop else NackReason.TRIMMED
        elif isinstance(body, Write | RcWrite):
            arrival.no_buffer = bool(sampled.no_buffer) and 0 < len(body.payload) <= self._config.pmtu
        return arrival


def _delimited_by_its_end(frame: bytes, trimmed_dscps: tuple[int, int]) -> bytes:
    """A trimmed frame with the largest IP length, since its own is not to be believed. Any other as it is."""
    first_word = int.from_bytes(frame[ETHERNET_BYTES : ETHERNET_BYTES + 2])
    dscp, length_at = (first_word >> 2, 2) if first_word >> 12 == 4 else (first_word >> 6, 4)
    if dscp & 0x3F not in trimmed_dscps:
        return frame
    return frame[: ETHERNET_BYTES + length_at] + b"\xff\xff" + frame[ETHERNET_BYTES + length_at + 2 :]
