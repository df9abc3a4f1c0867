"""A lane's way out: from descriptors to frames."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from mrcnic_hw.abi.commands import Encapsulation, Op
from mrcnic_hw.abi.controllers import tagging
from mrcnic_model.lanes.format import Format
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared
from mrcnic_model.lib.routes import Routes
from mrcnic_model.lib.settings import UNUSED_QP, Fields, peer_address
from mrcnic_model.messages import Addressed, Command, EndpointPacket, Reply, Request, Returned
from mrcnic_model.wire import Envelope, Frame, Ip, Srh
from mrcnic_model.wire.csig import Csig

_LOCATOR_BYTES, _USIDS_BYTES = 4, 12
_REPLIES_PER_REQUEST, _BYTES_PER_REPLY, _MOST_OWED = 2, 512, 8


class Transmitter(Owner):
    """Builds each frame as it starts it, and leaves it in `frames` with its QP, or None for a stranger's."""

    KIND = "transmit"

    def __init__(self, shared: Shared, formats: Sequence[Format[Any]], port: int) -> None:
        super().__init__(shared, port)
        self._formats, self._in_band = formats, shared.config.in_band or 0
        self.frames: deque[tuple[int | None, bytes | Frame]] = deque()
        self.requests = shared.queues[self.name, "request"]
        self.backlog_bytes = 0
        """The payload of `requests`."""
        self._replies = shared.queues[self.name, "reply"]
        self._endpoint_packets = shared.queues[self.name, "endpoint"]
        self._contexts: dict[int, Fields] = {}
        self._routes = Routes(shared.config)
        self._port, self._tagging = port, tagging(shared.config)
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
        most_bytes = self._registers.backlog.bytes
        return len(self.requests) < self._config.lane_packets and self.backlog_bytes < most_bytes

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
            self._routes.store(command.op, command.index, command.argument)

    def on_reply(self, reply: Reply | Addressed, sampled: Sampled) -> None:
        self._allowance = max(self._allowance - 1, -_MOST_OWED) if self._replies else self._reply_run
        if isinstance(reply, Addressed):
            own = self._formats[self._in_band]
            envelope = self._envelope(own, reply.to.eth_src, reply.to.ip.src, reply.entropy)
            self._start(own, None, own.answer(reply, envelope, sampled.time))
        elif not self._drop_if_stale(reply):
            context, own = self._contexts[reply.qp], self._format(reply.qp)
            envelope = self._to_peer(own, reply.qp, reply.entropy)
            self._start(own, reply.qp, own.reply(reply, envelope, context, sampled.time))

    def on_endpoint(self, packet: EndpointPacket, sampled: Sampled) -> None:
        to, own = packet.to, next(each for each in self._formats if each.has_endpoint)
        if isinstance(to, Envelope):
            envelope = self._envelope(own, to.eth_src, to.ip.src, packet.entropy)
            self._start(own, None, own.endpoint(packet, envelope, None, sampled.time))
        else:
            envelope, context = self._to_peer(own, to, packet.entropy), self._contexts.get(to, UNUSED_QP)
            self._start(own, to, own.endpoint(packet, envelope, context, sampled.time))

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
        context, own = self._contexts[request.qp], self._format(request.qp)
        requester = self._shared.transports[self._formats.index(own)].requester
        if request.phase != self._phases[request.qp]:
            self._counters["tx_deferred"] += 1
        elif self._shared.is_paused(context, self._port):
            self._counters["tx_deferred"] += 1
            self._phases[request.qp] ^= 1
            requester.put(f"lane{self._port}", Returned(request, unreadable=False))
        elif read and read.error:
            self._counters["read_errors"] += 1
            requester.put(f"lane{self._port}", Returned(request, unreadable=True))
        else:
            if own.takes_back:
                self._counters["retransmits" if request.rtx else "data_packets"] += 1
            envelope = self._to_peer(own, request.qp, request.entropy)
            packet = own.request(request, envelope, context, sampled.time)
            if context.own_dscp and self._config.has_pfc:
                packet.envelope.ip.dscp = context.dscp
            if context.cc in self._tagging and own is self._formats[0] and request.wqe:
                envelope.csig, envelope.csig_ethertype = Csig(), self._registers.csig.ethertype
            self._start(own, request.qp, packet)

    def _format(self, qp: int) -> Format[Any]:
        return self._formats[self._shared.transport_of(self._contexts[qp])]

    def _is_stale(self, descriptor: Reply | Request) -> bool:
        context = self._contexts.get(descriptor.qp, UNUSED_QP)
        return not context.enabled or context.epoch != descriptor.epoch

    def _drop_if_stale(self, descriptor: Reply | Request) -> bool:
        stale = self._is_stale(descriptor)
        self._counters["tx_stale"] += stale
        return stale

    def _must_wait(self, request: Request) -> bool:
        """A paused request keeps its place, unless it can be returned."""
        if not self._shared.paused[self._port] or self._is_stale(request):
            return False
        context = self._contexts[request.qp]
        return not self._format(request.qp).takes_back and self._shared.is_paused(context, self._port)

    def _to_peer(self, own: Format[Any], qp: int, entropy: int) -> Envelope:
        context = self._contexts.get(qp, UNUSED_QP)
        envelope = self._envelope(own, context.remote_mac.to_bytes(6), peer_address(context), entropy)
        if context.encapsulation != Encapsulation.NONE:
            ev, template = self._routes.row(qp, self._port, entropy), self._routes.route(qp, self._port).usids
            goes_on = context.encapsulation == Encapsulation.SRH
            usids = ev.usids if goes_on else ev.usids ^ template
            ip = envelope.ip
            envelope.outer = Ip(ip.src, self._container(usids), 0, 0, ip.hop_limit, ip.flow_label)
            if context.encapsulation != Encapsulation.SRV6:
                envelope.srh = Srh((self._container(ev.srh_usids ^ template),), int(goes_on))
        return envelope

    def _container(self, usids: int) -> bytes:
        locator: int = self._registers.fabric.srv6_locator
        return locator.to_bytes(_LOCATOR_BYTES) + usids.to_bytes(_USIDS_BYTES)

    def _envelope(self, own: Format[Any], mac: bytes, destination: bytes, entropy: int) -> Envelope:
        address, control = self._registers.address, self._registers.control
        source = (address.ipv4 if len(destination) == 4 else address.ipv6).to_bytes(len(destination))
        ip, own_mac = Ip(source, destination, 0, 0, control.hop_limit, entropy >> 16), address.mac.to_bytes(6)
        envelope = Envelope(mac, own_mac, ip, entropy & 0xFFFF, own.udp_port)
        envelope.vlan = self._shared.tag
        return envelope

    def _start(self, own: Format[Any], qp: int | None, packet: Any) -> None:
        ip, outer = packet.envelope.ip, packet.envelope.outer
        if outer:
            outer.dscp, outer.ecn = ip.dscp, ip.ecn
        self._counters["tx_frames"] += 1
        self.frames.append((qp, own.encode(packet)))
