"""Finds each received packet's QP and memory region."""

from mrcnic_hw.abi.commands import Op
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.settings import UNUSED_QP, Fields, peer_address
from mrcnic_model.messages import Arrival, Command, Reply
from mrcnic_model.wire import (
    ENDPOINT_QP,
    Ack,
    EndpointRequest,
    EndpointResponse,
    Nack,
    NackReason,
    Probe,
    Sack,
    Write,
)
from mrcnic_model.wire.bodies import WRITE_OPCODES
from mrcnic_model.wire.roce import RC_OPCODES, RC_REPLY_OPCODES

_FULL_MEMBER = 0x8000
_HALF_MASK = 0xFFFF
_STAMP_QUARTER = 1 << 14


def _pkeys_match(ours: int, theirs: int) -> bool:
    return (ours ^ theirs) & ~_FULL_MEMBER == 0 and (ours | theirs) & _FULL_MEMBER != 0


def _no_round_trip(now: int) -> int:
    """A timestamp that is 2 to 4 ms ahead, from which a sender takes no sample."""
    return (now // _STAMP_QUARTER + 2) % 4 * _STAMP_QUARTER


class Dispatch(Owner):
    KIND = "dispatch"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._contexts: dict[int, Fields] = {}

    def on_command(self, command: Command, _: Sampled) -> None:
        if command.op is Op.SET_QP:
            self._contexts[command.index] = command.argument
        else:
            self._shared.regions.load(command.index, command.argument)

    def on_lane(self, arrival: Arrival, sampled: Sampled) -> None:
        bth, body = arrival.packet.bth, arrival.packet.body
        arrival.qp = bth.dest_qp % self._config.qps
        context = self._contexts.get(arrival.qp, UNUSED_QP)
        if sampled.overrun:
            self._drop(arrival, context)
            return
        if isinstance(body, EndpointRequest | EndpointResponse) and bth.dest_qp == ENDPOINT_QP:
            self._shared.queues["inbox", "packet"].append(arrival)
            return
        if fault := self._fault(arrival, context):
            self._counters[fault] += 1
            return
        transport = self._shared.transports[-(bth.opcode in RC_OPCODES)]
        if isinstance(body, Nack) and not body.tx_timestamp:
            body.tx_timestamp = _no_round_trip(arrival.arrived)
        if isinstance(body, Ack | Sack | Nack) or bth.opcode in RC_REPLY_OPCODES:
            transport.requester.put("reply", arrival)
            return
        if isinstance(body, Write) and body.payload:
            length = len(body.payload)
            arrival.bus_address = self._shared.regions.translate(
                body.r_key, context.pd, body.va, length, remote=True
            )
        transport.responder.put("request", arrival)

    def _fault(self, arrival: Arrival, context: Fields) -> str | None:
        """The counter for a packet that is not known."""
        bth, body = arrival.packet.bth, arrival.packet.body
        provisioned = 0 != bth.pkey == self._shared.fabric.control_pkey
        keyed = (provisioned and isinstance(body, Sack | Nack | Probe)) or _pkeys_match(
            context.pkey, bth.pkey
        )
        rc = bth.opcode in RC_OPCODES
        if not (context.enabled and context.local_qpn == bth.dest_qp and keyed and context.rc == rc):
            return "rx_unknown_qp"
        return None if arrival.packet.envelope.ip.src == peer_address(context) else "rx_wrong_source"

    def _drop(self, arrival: Arrival, context: Fields) -> None:
        """To make room in a lane. A known write draws a NACK (MRC 7.5.3)."""
        self._counters["rx_overrun"] += 1
        bth = arrival.packet.bth
        if bth.opcode in WRITE_OPCODES and not self._fault(arrival, context):
            ends = context.remote_qpn & _HALF_MASK, context.local_qpn & _HALF_MASK
            nack = Nack(NackReason.NO_PACKET_BUFFER, arrival.entropy, *ends, bth.psn)
            reply = Reply(arrival.qp, context.epoch, arrival.port, arrival.entropy, bth.psn, nack, bth.rtx)
            nack.tx_timestamp, reply.add_time = arrival.echo(context.service_time)
            self._shared.queues["replies", "dispatch"].append(reply)
