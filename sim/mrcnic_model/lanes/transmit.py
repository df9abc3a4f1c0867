"""A lane's way out: from descriptors to frames."""

from collections import deque
from dataclasses import replace

from mrcnic_hw.abi.commands import Encapsulation, Op
from mrcnic_hw.abi.roce import ROCE_UDP_PORT
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import UNUSED_EV, UNUSED_QP, Fields, peer_address
from mrcnic_model.messages import Command, EndpointPacket, Reply, Request, Returned, Wqe
from mrcnic_model.wire import (
    ENDPOINT_QP,
    Ack,
    Bth,
    Cnp,
    Ecn,
    EndpointRequest,
    Envelope,
    Ip,
    Nack,
    Opcode,
    Packet,
    Probe,
    RcOpcode,
    RcWrite,
    Reth,
    Sack,
    Srh,
    Timestamp,
    Write,
    encode,
)
from mrcnic_model.wire.roce import BECN

_REPLY_OPCODES = {Ack: Opcode.ACK, Sack: Opcode.SACK, Nack: Opcode.NACK}
_HALF_MASK = 0xFFFF
_OPERATION_MASK = 0x1F
_ADDRESS_MASK = (1 << 64) - 1
_DEFAULT_PKEY = 0xFFFF
_LOCATOR_BYTES, _USIDS_BYTES = 4, 12
_REPLIES_PER_REQUEST, _BYTES_PER_REPLY, _MOST_OWED = 2, 512, 8


def _write_opcode(wqe: Wqe, psn: int) -> Opcode:
    first = psn == wqe.first_psn
    if psn != wqe.last_psn:
        return Opcode.WRITE_FIRST if first else Opcode.WRITE_MIDDLE
    if wqe.has_immediate:
        return Opcode.WRITE_ONLY_IMM if first else Opcode.WRITE_LAST_IMM
    return Opcode.WRITE_ONLY if first else Opcode.WRITE_LAST


class Transmitter(Owner):
    """Builds each frame as it starts it, and leaves it in `frames` with its QP, or None for a stranger's."""

    KIND = "transmit"

    def __init__(self, shared: Shared, port: int) -> None:
        super().__init__(shared, port)
        self.frames: deque[tuple[int | None, bytes]] = deque()
        self.requests = shared.queues[self.name, "request"]
        self.backlog_bytes = 0
        """The payload of `requests`."""
        self._replies = shared.queues[self.name, "reply"]
        self._endpoint_packets = shared.queues[self.name, "endpoint"]
        self._contexts: dict[int, Fields] = {}
        self._evs: dict[tuple[int, int], Fields] = {}
        self._read_errors = shared.queues["requester", f"lane{port}"]
        self._port = port
        self._allowance = self._reply_run = max(64, 2 * shared.config.lane_packets)
        """How many more replies may go before a request. It matters only to `ready`."""
        self._phases: dict[int, int] = {}
        self.pauses = shared.queues[self.name, "pause"]
        """PFC frames. They join the others at the port, so they may overtake some that have started."""
        self.inputs["pause"] = self.pauses, lambda frame, _: self.frames.append((None, frame))

    @property
    def is_overfull(self) -> bool:
        """Its last request would still be waiting at its door, and holding up those of other lanes."""
        return len(self.requests) > self._config.lane_packets

    @property
    def has_room(self) -> bool:
        return (
            len(self.requests) < self._config.lane_packets and self.backlog_bytes < self._shared.backlog.bytes
        )

    @property
    def ready(self) -> str | None:
        """The source whose frame should start next, if any can."""
        if self.pauses:
            return "pause"
        if self._replies and (self._allowance > 0 or not self._can_request()):
            return "reply"
        if self._endpoint_packets:
            return "endpoint"
        return "request" if self._can_request() else None

    def _can_request(self) -> bool:
        if not self.requests:
            return False
        read = self.requests[0].read
        return (read is None or read.answered) and not self._must_wait(self.requests[0])

    def add(self, request: Request) -> None:
        self.requests.append(request)
        if request.read:
            self.backlog_bytes += request.read.length

    def on_command(self, command: Command, _: Sampled) -> None:
        if command.op is Op.SET_QP:
            self._contexts[command.index] = command.argument
            self._phases[command.index] = 0
        else:
            self._evs[command.index, command.argument.k % self._config.evs_per_port] = command.argument

    def on_reply(self, reply: Reply, sampled: Sampled) -> None:
        self._allowance = max(self._allowance - 1, -_MOST_OWED) if self._replies else self._reply_run
        if self._drop_if_stale(reply):
            return
        context, body = self._contexts[reply.qp], reply.body
        if context.rc or isinstance(body, Cnp):
            self._start(reply.qp, self._rc_reply(reply))
            return
        pkey = context.pkey
        if not isinstance(body, Ack):
            pkey = self._shared.fabric.control_pkey or pkey
            high, low = reply.entropy >> 16 if context.ipv6 else 0, reply.entropy & _HALF_MASK
            body.entropy = low << 16 | high if self._shared.control.swap_entropy else high << 16 | low
            body.tx_timestamp = body.tx_timestamp + reply.add_time * sampled.time & STAMP_MASK
        envelope = self._to_peer(reply.qp, reply.entropy, self._shared.dscp.control)
        envelope.udp_length = reply.udp_length
        bth = Bth(_REPLY_OPCODES[type(body)], context.remote_qpn, reply.psn, pkey, rtx=reply.rtx)
        self._start(reply.qp, Packet(envelope, bth, body))

    def on_endpoint(self, packet: EndpointPacket, sampled: Sampled) -> None:
        to, body, dscps = packet.to, packet.body, self._shared.dscp
        dscp = dscps.trimmable if packet.trimmable else dscps.control
        if isinstance(to, Envelope):
            qp, pkey = None, _DEFAULT_PKEY
            envelope = self._envelope(to.eth_src, to.ip.src, packet.entropy, dscp, Ecn.NOT_ECT)
        else:
            qp, pkey = to, self._contexts.get(to, UNUSED_QP).pkey
            envelope = self._to_peer(to, packet.entropy, dscp)
        if isinstance(body, EndpointRequest):
            opcode, body.timestamp = Opcode.ENDPOINT_REQUEST, Timestamp(sampled.time & STAMP_MASK)
        else:
            opcode = Opcode.ENDPOINT_RESPONSE
            body.tx_timestamp = body.tx_timestamp + packet.add_time * sampled.time & STAMP_MASK
        bth = Bth(opcode, ENDPOINT_QP, packet.identifier, self._shared.fabric.control_pkey or pkey)
        self._start(qp, Packet(envelope, bth, body))

    def on_request(self, request: Request, sampled: Sampled) -> None:
        if self._must_wait(request):
            raise NotPending("paused")
        if read := request.read:
            if not read.answered:
                raise NotPending("waiting for its payload")
            self.backlog_bytes -= read.length
        if self._allowance <= 0:
            self._allowance += _REPLIES_PER_REQUEST + (read.length if read else 0) // _BYTES_PER_REPLY
        if self._drop_if_stale(request):
            return
        timestamp = Timestamp(sampled.time & STAMP_MASK)
        if self._contexts[request.qp].rc and request.wqe:
            self._rc_request(request, request.wqe)
        elif read and read.error:
            self._counters["read_errors"] += 1
            self._read_errors.append(request.qp)
        elif request.wqe:
            self._start(request.qp, self._write(request, request.wqe, timestamp))
        elif request.probe_id is not None:
            self._start(request.qp, self._probe(request, request.probe_id, timestamp))

    def _is_stale(self, descriptor: Reply | Request) -> bool:
        context = self._contexts.get(descriptor.qp, UNUSED_QP)
        return not context.enabled or context.epoch != descriptor.epoch

    def _drop_if_stale(self, descriptor: Reply | Request) -> bool:
        stale = self._is_stale(descriptor)
        self._counters["tx_stale"] += stale
        return stale

    def _must_wait(self, request: Request) -> bool:
        """A paused request of MRC keeps its place."""
        if not self._shared.paused[self._port] or self._is_stale(request):
            return False
        context = self._contexts[request.qp]
        return not context.rc and self._shared.is_paused(context, self._port)

    def _rc_request(self, request: Request, wqe: Wqe) -> None:
        context, read = self._contexts[request.qp], request.read
        returned = self._shared.queues["rc_sender", f"lane{self._port}"]
        if request.phase != self._phases[request.qp]:
            self._counters["tx_deferred"] += 1
        elif self._shared.is_paused(context, self._port):
            self._counters["tx_deferred"] += 1
            self._phases[request.qp] ^= 1
            returned.append(Returned(request, unreadable=False))
        elif read and read.error:
            self._counters["read_errors"] += 1
            returned.append(Returned(request, unreadable=True))
        else:
            self._counters["retransmits" if request.rtx else "data_packets"] += 1
            fields, psn = wqe.fields, request.psn
            body = RcWrite(
                reth=Reth(fields.remote_address, fields.remote_key, wqe.length)
                if psn == wqe.first_psn
                else None,
                imm=fields.immediate if wqe.has_immediate and psn == wqe.last_psn else None,
                payload=(read and read.data) or b"",
            )
            opcode = _write_opcode(wqe, psn) & _OPERATION_MASK
            bth = Bth(opcode, context.remote_qpn, psn, context.pkey, request.ack_request)
            bth.mig_req = self._shared.roce.mig_req
            self._start(request.qp, Packet(self._to_rc_peer(request, context.dscp, Ecn.ECT0), bth, body))

    def _rc_reply(self, reply: Reply) -> Packet:
        context, roce = self._contexts[reply.qp], self._shared.roce
        bth = Bth(RcOpcode.ACK, context.remote_qpn, reply.psn, context.pkey)
        if not isinstance(reply.body, Cnp):
            bth.mig_req = roce.mig_req
            return Packet(self._to_rc_peer(reply, roce.ack_dscp, Ecn.ECT0), bth, reply.body)
        bth.opcode, bth.variant = RcOpcode.CNP, BECN
        return Packet(self._to_rc_peer(reply, roce.cnp_dscp, Ecn.NOT_ECT), bth, reply.body)

    def _to_rc_peer(self, descriptor: Reply | Request, dscp: int, ecn: Ecn) -> Envelope:
        envelope = self._to_peer(descriptor.qp, descriptor.entropy, dscp, ecn)
        envelope.udp_dport = ROCE_UDP_PORT
        return envelope

    def _write(self, request: Request, wqe: Wqe, timestamp: Timestamp) -> Packet:
        context, dscps, fields, psn = self._contexts[request.qp], self._shared.dscp, wqe.fields, request.psn
        dscp = dscps.retransmit if request.rtx else dscps.trimmable if context.trimmable else dscps.no_trim
        if context.own_dscp:
            dscp = context.dscp
        bth = Bth(
            _write_opcode(wqe, psn), context.remote_qpn, psn, context.pkey, request.ack_request, request.rtx
        )
        body = Write(
            rqmsn=wqe.rqmsn,
            msn=wqe.msn,
            va=fields.remote_address + request.offset & _ADDRESS_MASK,
            r_key=fields.remote_key,
            dma_len=wqe.length,
            payload=(request.read and request.read.data) or b"",
            timestamp=timestamp,
            imm=fields.immediate if wqe.has_immediate and psn == wqe.last_psn else None,
        )
        return Packet(self._to_peer(request.qp, request.entropy, dscp, Ecn.ECT0), bth, body)

    def _probe(self, request: Request, probe_id: int, timestamp: Timestamp) -> Packet:
        context = self._contexts[request.qp]
        dscp = context.dscp if context.own_dscp else self._shared.dscp.trimmable
        envelope = self._to_peer(request.qp, request.entropy, dscp)
        bth = Bth(Opcode.PROBE, context.remote_qpn, 0, self._shared.fabric.control_pkey or context.pkey)
        ends = context.local_qpn & _HALF_MASK, context.remote_qpn & _HALF_MASK
        return Packet(envelope, bth, Probe(probe_id, *ends, timestamp))

    def _to_peer(self, qp: int, entropy: int, dscp: int, ecn: Ecn = Ecn.NOT_ECT) -> Envelope:
        context = self._contexts.get(qp, UNUSED_QP)
        envelope = self._envelope(context.remote_mac.to_bytes(6), peer_address(context), entropy, dscp, ecn)
        if context.encapsulation != Encapsulation.NONE:
            ev = self._evs.get((qp, entropy % self._config.evs_per_port), UNUSED_EV)
            envelope.outer = replace(envelope.ip, dst=self._container(ev.usids))
            if context.encapsulation != Encapsulation.SRV6:
                segments_left = int(context.encapsulation == Encapsulation.SRH)
                envelope.srh = Srh((self._container(ev.srh_usids),), segments_left)
        return envelope

    def _container(self, usids: int) -> bytes:
        locator: int = self._shared.fabric.srv6_locator
        return locator.to_bytes(_LOCATOR_BYTES) + usids.to_bytes(_USIDS_BYTES)

    def _envelope(self, mac: bytes, destination: bytes, entropy: int, dscp: int, ecn: Ecn) -> Envelope:
        own, control = self._shared.address, self._shared.control
        source = (own.ipv4 if len(destination) == 4 else own.ipv6).to_bytes(len(destination))
        ip = Ip(source, destination, dscp, ecn, control.hop_limit, flow_label=entropy >> 16)
        ports = entropy & _HALF_MASK, control.udp_port
        return Envelope(mac, own.mac.to_bytes(6), ip, *ports, vlan=self._shared.tag)

    def _start(self, qp: int | None, packet: Packet) -> None:
        self._counters["tx_frames"] += 1
        self.frames.append((qp, encode(packet)))
