"""EV probes and port status updates, which belong to no QP (MRC 7.3, 7.4.7, 7.4.8)."""

from mrcnic_hw.abi.commands import Op
from mrcnic_hw.abi.rings import Event
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared, lowest_port
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import Fields, peer_address
from mrcnic_model.messages import Arrival, Command, EndpointPacket, Notice
from mrcnic_model.wire import EndpointOp, EndpointRequest, EndpointResponse

_ID_MASK = 0xFFFF
_EVENT_PORTS_MASK = 0xFF


class Inbox(Owner):
    """Drops what the endpoint has no room for, so that it never holds up the dispatch."""

    KIND, INPUTS = "inbox", ("packet",)

    def on_packet(self, arrival: Arrival, sampled: Sampled) -> None:
        if sampled.room:
            self._shared.queues["endpoint", "packet"].append(arrival)
        else:
            self._counters["endpoint_dropped"] += 1


class Endpoint(Owner):
    """A change of carrier is taken for no message, so whoever sees one calls `on_carrier` itself."""

    KIND = "endpoint"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._all_ports = self._carrier = (1 << shared.config.ports) - 1
        self._next_id = 0
        self._enabled: dict[int, Fields] = {}
        self._events = shared.queues["completions", "endpoint"]
        self._returned = shared.queues["requester", "returned"]

    def is_news(self, carrier: int) -> bool:
        return carrier != self._carrier and self._shared.enabled

    def on_command(self, command: Command, _: Sampled) -> None:
        qp, argument = command.index, command.argument
        if command.op is Op.PROBE_EV:
            probe = EndpointPacket(qp, argument.id, argument.entropy, EndpointRequest(EndpointOp.EV_PROBE))
            probe.trimmable = not argument.control_class
            self._send(argument.port, probe)
        elif argument.enabled:
            self._enabled[qp] = argument
        else:
            self._enabled.pop(qp, None)

    def on_carrier(self, _: object, sampled: Sampled) -> None:
        up = sampled.up
        if not self.is_news(up):
            raise NotPending("no change to report")
        self._carrier = up
        self._events.append(Notice(Event.PORTS, 0, up))
        if not up:
            return
        for qp, context in sorted(self._enabled.items()):
            update = EndpointRequest(EndpointOp.PORT_STATUS, up << self._registers.control.first_port_bit)
            self._send(lowest_port(up), EndpointPacket(qp, self._next_id, context.entropy, update))
            self._next_id = self._next_id + 1 & _ID_MASK
            self._returned.append(qp)

    def on_packet(self, arrival: Arrival, _: Sampled) -> None:
        body, identifier = arrival.packet.body, arrival.packet.bth.psn & _ID_MASK
        assert isinstance(body, EndpointRequest | EndpointResponse)
        if body.endpoint_op > EndpointOp.EV_PROBE:
            self._counters["endpoint_dropped"] += 1
            return
        self._counters["endpoint_packets"] += 1
        if isinstance(body, EndpointRequest):
            self._serve(arrival, body, identifier)
        elif body.endpoint_op == EndpointOp.EV_PROBE:
            round_trip = arrival.arrived - body.tx_timestamp & STAMP_MASK
            self._events.append(Notice(Event.EV_PROBE_ANSWER, 0, round_trip << 16 | identifier))

    def _serve(self, arrival: Arrival, request: EndpointRequest, identifier: int) -> None:
        envelope = arrival.packet.envelope
        matches = sorted(
            qp for qp, context in self._enabled.items() if peer_address(context) == envelope.ip.src
        )
        if request.endpoint_op == EndpointOp.PORT_STATUS and matches:
            mask = request.port_status_mask >> self._registers.control.first_port_bit
            self._shared.queues["paths", "peer"].extend((qp, mask & self._all_ports) for qp in matches)
            self._returned.extend(matches)
            self._events.append(Notice(Event.PEER_PORTS, matches[0], mask & _EVENT_PORTS_MASK))
        timestamp, add_time = arrival.echo(self._registers.control.service_time)
        body = EndpointResponse(request.endpoint_op, timestamp)
        to = matches[0] if matches else envelope
        self._send(arrival.port, EndpointPacket(to, identifier, arrival.entropy, body, add_time))

    def _send(self, port: int, packet: EndpointPacket) -> None:
        self._shared.queues[f"transmit{port}", "endpoint"].append(packet)
