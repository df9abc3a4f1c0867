"""A lane's way out: from descriptors to frames."""

from collections.abc import Sequence
from typing import Any

from mrcnic_hw.abi.commands import Encapsulation, Op
from mrcnic_hw.abi.controllers import tagging
from mrcnic_model.lanes.format import Format
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared
from mrcnic_model.lib.queue import Queue
from mrcnic_model.lib.routes import Routes
from mrcnic_model.lib.settings import UNUSED_QP, Fields, peer_address
from mrcnic_model.messages import Addressed, Command, EndpointPacket, Reply, Request, Returned
from mrcnic_model.wire import Envelope, Ip, Srh
from mrcnic_model.wire.csig import Csig

_LOCATOR_BYTES, _USIDS_BYTES = 4, 12
_REPLIES_PER_REQUEST, _BYTES_PER_REPLY, _MOST_OWED = 2, 512, 8


class _Peer:
    """What a lane has made of a QP's context, at its first frame."""

    def __init__(self, qp: int, context: Fields, transport: int, takes_back: bool) -> None:
        self.qp, self.context, self.transport, self.takes_back = qp, context, transport, takes_back
        self.mac, self.address = context.remote_mac.to_bytes(6), peer_address(context)
        self.is_source_routed = context.encapsulation != Encapsulation.NONE
        self.dscp: int | None = None
        """That of its requests, if their format does not choose."""
        self.is_tagged = False
        self.phase = 0
        self._epoch = context.epoch if context.enabled else -1

    def is_stale(self, epoch: int) -> bool:
        return epoch != self._epoch


class Transmitter(Owner):
    """Builds each frame as it starts it, and leaves it in `frames` with its QP, or None for a stranger's."""

    KIND = "transmit"

    def __init__(self, shared: Shared, formats: Sequence[Format[Any]], port: int) -> None:
        super().__init__(shared, port)
        self._formats, self._in_band = list(formats), shared.config.in_band or 0
        self.frames = Queue()
        self.requests = shared.queues[self.name, "request"]
        self.backlog_bytes = 0
        """The payload of `requests`."""
        self._replies = shared.queues[self.name, "reply"]
        self._endpoint_packets = shared.queues[self.name, "endpoint"]
        self._contexts: dict[int, Fields] = {}
        self._routes = Routes(shared.config)
        self._port, self._tagging = port, tagging(shared.config)
        self._most_requests = shared.config.lane_packets
        self._allowance = self._reply_run = max(64, 2 * shared.config.lane_packets)
        """How many more replies may go before a request. It matters only to `ready`."""
        self._peers: dict[int, _Peer] = {}
        self.pauses = shared.queues[self.name, "pause"]
        """PFC frames. They join the others at the port, so they may overtake some that have started."""
        self.inputs["pause"] = self.pauses, lambda frame, _: self.frames.append((None, frame))

    @property
    def is_overfull(self) -> bool:
        """Its last request would still be waiting at its door, and holding up those of other lanes."""
        return self.requests.size > self._most_requests

    @property
    def has_room(self) -> bool:
        return (
            self.requests.size < self._most_requests
            and self.backlog_bytes < self._shared.station.backlog_bytes
        )

    @property
    def ready(self) -> str | None:
        """The source whose frame should start next, if any can."""
        if self.pauses.size:
            return "pause"
        if self._replies.size and (self._allowance > 0 or not self._can_request()):
            return "reply"
        if self._endpoint_packets.size:
            return "endpoint"
        return "request" if self._can_request() else None

    def _can_request(self) -> bool:
        if not self.requests.size:
            return False
        request: Request = self.requests[0]
        return (request.read is None or request.read.answered) and not self._must_wait(request)

    def add(self, request: Request) -> None:
        self.requests.append(request)
        if request.read:
            self.backlog_bytes += request.read.length

    def on_command(self, command: Command, _: Sampled) -> None:
        if command.op is Op.SET_QP:
            self._contexts[command.index] = command.argument
            self._peers.pop(command.index, None)
        else:
            self._routes.store(command.op, command.index, command.argument)

    def on_reply(self, reply: Reply | Addressed, sampled: Sampled) -> None:
        self._allowance = max(self._allowance - 1, -_MOST_OWED) if self._replies else self._reply_run
        if isinstance(reply, Addressed):
            own = self._formats[self._in_band]
            envelope = self._envelope(own, reply.to.eth_src, reply.to.ip.src, reply.entropy)
            self._start(own, None, envelope, own.answer(reply, envelope, sampled.time))
        elif (peer := self._peer(reply.qp)).is_stale(reply.epoch):
            self._counters["tx_stale"] += 1
        else:
            own = self._formats[peer.transport]
            envelope = self._to_peer(own, peer, reply.entropy)
            self._start(own, reply.qp, envelope, own.reply(reply, envelope, peer.context, sampled.time))

    def on_endpoint(self, packet: EndpointPacket, sampled: Sampled) -> None:
        to, own = packet.to, next(each for each in self._formats if each.has_endpoint)
        if isinstance(to, Envelope):
            envelope = self._envelope(own, to.eth_src, to.ip.src, packet.entropy)
            self._start(own, None, envelope, own.endpoint(packet, envelope, None, sampled.time))
        else:
            envelope, context = self._to_peer(own, self._peer(to), packet.entropy), self._peer(to).context
            self._start(own, to, envelope, own.endpoint(packet, envelope, context, sampled.time))

    def on_request(self, request: Request, sampled: Sampled) -> None:
        if self._must_wait(request):
            raise NotPending("paused")
        if read := request.read:
            if not read.answered:
                raise NotPending("waiting for its payload")
            self.backlog_bytes -= read.length
        if self._allowance <= 0:
            self._allowance += _REPLIES_PER_REQUEST + (read.length if read else 0) // _BYTES_PER_REPLY
        peer = self._peer(request.qp)
        if peer.is_stale(request.epoch):
            self._counters["tx_stale"] += 1
        elif request.phase != peer.phase:
            self._counters["tx_deferred"] += 1
        elif self._shared.is_paused(peer.context, self._port):
            self._counters["tx_deferred"] += 1
            peer.phase ^= 1
            self._give_back(peer, Returned(request, unreadable=False))
        elif read and read.error:
            self._counters["read_errors"] += 1
            self._give_back(peer, Returned(request, unreadable=True))
        else:
            self._start_request(request, peer, sampled.time)

    def _give_back(self, peer: _Peer, returned: Returned) -> None:
        self._shared.transports[peer.transport].requester.put(f"lane{self._port}", returned)

    def _start_request(self, request: Request, peer: _Peer, time: int) -> None:
        own = self._formats[peer.transport]
        if peer.takes_back:
            self._counters["retransmits" if request.rtx else "data_packets"] += 1
        envelope = self._to_peer(own, peer, request.entropy)
        packet = own.request(request, envelope, peer.context, time)
        if peer.dscp is not None:
            envelope.ip.dscp = peer.dscp
        if peer.is_tagged and request.wqe:
            envelope.csig, envelope.csig_ethertype = Csig(), self._registers.csig.ethertype
        self._start(own, request.qp, envelope, packet)

    def _peer(self, qp: int) -> _Peer:
        if (peer := self._peers.get(qp)) is None:
            context = self._contexts.get(qp, UNUSED_QP)
            transport = self._shared.transport_of(context)
            peer = self._peers[qp] = _Peer(qp, context, transport, self._formats[transport].takes_back)
            peer.dscp = context.dscp if context.own_dscp and self._config.has_pfc else None
            peer.is_tagged = context.cc in self._tagging and transport == 0
        return peer

    def _must_wait(self, request: Request) -> bool:
        """A paused request keeps its place, unless it can be returned."""
        if not self._shared.paused[self._port] or (peer := self._peer(request.qp)).is_stale(request.epoch):
            return False
        return not peer.takes_back and self._shared.is_paused(peer.context, self._port)

    def _to_peer(self, own: Format[Any], peer: _Peer, entropy: int) -> Envelope:
        envelope = self._envelope(own, peer.mac, peer.address, entropy)
        if peer.is_source_routed:
            qp, encapsulation = peer.qp, peer.context.encapsulation
            ev, template = self._routes.row(qp, self._port, entropy), self._routes.route(qp, self._port).usids
            goes_on = encapsulation == Encapsulation.SRH
            usids = ev.usids if goes_on else ev.usids ^ template
            ip = envelope.ip
            envelope.outer = Ip(ip.src, self._container(usids), 0, 0, ip.hop_limit, ip.flow_label)
            if encapsulation != Encapsulation.SRV6:
                envelope.srh = Srh((self._container(ev.srh_usids ^ template),), int(goes_on))
        return envelope

    def _container(self, usids: int) -> bytes:
        locator: int = self._registers.fabric.srv6_locator
        return locator.to_bytes(_LOCATOR_BYTES) + usids.to_bytes(_USIDS_BYTES)

    def _envelope(self, own: Format[Any], mac: bytes, destination: bytes, entropy: int) -> Envelope:
        station = self._shared.station
        source = station.ipv4 if len(destination) == 4 else station.ipv6
        ip = Ip(source, destination, 0, 0, station.hop_limit, entropy >> 16)
        return Envelope(mac, station.mac, ip, entropy & 0xFFFF, own.udp_port, vlan=station.tag)

    def _start(self, own: Format[Any], qp: int | None, envelope: Envelope, packet: Any) -> None:
        if (outer := envelope.outer) is not None:
            outer.dscp, outer.ecn = envelope.ip.dscp, envelope.ip.ecn
        self._counters["tx_frames"] += 1
        self.frames.append((qp, own.encode(packet)))
