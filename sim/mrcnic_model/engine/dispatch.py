"""Finds each received packet's QP and memory region."""

from collections.abc import Sequence
from typing import Any

from mrcnic_hw.abi.commands import Op
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import no_round_trip
from mrcnic_model.lib.settings import Fields, peer_address
from mrcnic_model.messages import Arrival, Command, Reply, Role
from mrcnic_model.wire import Nack, NackReason, Probe, Sack, Write

_FULL_MEMBER = 0x8000
_HALF_MASK = 0xFFFF


def _pkeys_match(ours: int, theirs: int) -> bool:
    return (ours ^ theirs) & ~_FULL_MEMBER == 0 and (ours | theirs) & _FULL_MEMBER != 0


class _Qp:
    """What each packet is held against."""

    __slots__ = ("context", "local_qpn", "pd", "peer", "pkey", "transport")

    def __init__(self, context: Fields, transport: int) -> None:
        self.context, self.transport, self.peer = context, transport, peer_address(context)
        self.local_qpn, self.pkey, self.pd = context.local_qpn, context.pkey, context.pd


class Dispatch(Owner):
    KIND = "dispatch"

    def __init__(self, shared: Shared, nacking: Sequence[bool]) -> None:
        super().__init__(shared)
        self._nacking, self._in_band = nacking, shared.config.in_band
        self._qps: dict[int, _Qp] = {}
        """Those that are enabled."""
        self._rows = shared.config.qps

    def on_command(self, command: Command, _: Sampled) -> None:
        if command.op is not Op.SET_QP:
            self._shared.regions.load(command.index, command.argument)
        elif command.argument.enabled:
            self._qps[command.index] = _Qp(command.argument, self._shared.transport_of(command.argument))
        else:
            self._qps.pop(command.index, None)

    def on_lane(self, arrival: Arrival[Any], sampled: Sampled) -> None:
        if arrival.transport == self._in_band:
            self._pass_in_band(arrival, sampled)
        else:
            self._pass(arrival, sampled)

    def _pass(self, arrival: Arrival, sampled: Sampled) -> None:
        bth, body = arrival.packet.bth, arrival.packet.body
        arrival.qp = bth.dest_qp % self._rows
        qp = self._qps.get(arrival.qp)
        if sampled.overrun:
            self._drop(arrival, qp)
            return
        if arrival.role is Role.ENDPOINT:
            self._shared.queues["inbox", "packet"].append(arrival)
            return
        if fault := self._fault(arrival, qp):
            self._counters[fault] += 1
            return
        assert qp
        doors = self._shared.transports[arrival.transport].doors
        if isinstance(body, Nack) and not body.tx_timestamp:
            body.tx_timestamp = no_round_trip(arrival.arrived)
        if arrival.role is Role.REPLY:
            doors["reply"].append(arrival)
            return
        if isinstance(body, Write) and body.payload:
            length = len(body.payload)
            arrival.bus_address = self._shared.regions.translate(
                body.r_key, qp.pd, body.va, length, remote=True
            )
        doors["request"].append(arrival)

    def _pass_in_band(self, arrival: Arrival[Any], sampled: Sampled) -> None:
        """Only a reply has a QP. A write's region is checked for its whole message, in any domain."""
        shared, doors = self._shared, self._shared.transports[arrival.transport].doors
        if sampled.overrun:
            self._counters["rx_overrun"] += 1
        elif arrival.role is Role.REPLY:
            arrival.qp = arrival.context % self._rows
            qp = self._qps.get(arrival.qp)
            if qp is None or qp.transport != self._in_band:
                self._counters["rx_unknown_qp"] += 1
            elif arrival.packet.envelope.ip.src != qp.peer:
                self._counters["rx_wrong_source"] += 1
            else:
                doors["reply"].append(arrival)
        else:
            if arrival.message:
                key, address, length = arrival.message
                pd = arrival.pd = shared.regions.domain(key)
                if pd is not None:
                    arrival.bus_address = shared.regions.translate(key, pd, address, length, remote=True)
            doors["request"].append(arrival)

    def _fault(self, arrival: Arrival, qp: _Qp | None) -> str | None:
        """The counter for a packet that is not known."""
        bth, body = arrival.packet.bth, arrival.packet.body
        if qp is None or qp.local_qpn != bth.dest_qp or qp.transport != arrival.transport:
            return "rx_unknown_qp"
        if not _pkeys_match(qp.pkey, bth.pkey):
            provisioned = 0 != bth.pkey == self._registers.fabric.control_pkey
            if not (provisioned and isinstance(body, Sack | Nack | Probe)):
                return "rx_unknown_qp"
        return None if arrival.packet.envelope.ip.src == qp.peer else "rx_wrong_source"

    def _drop(self, arrival: Arrival, qp: _Qp | None) -> None:
        """To make room in a lane. A known write draws a NACK (MRC 7.5.3)."""
        self._counters["rx_overrun"] += 1
        draws_nack = arrival.role is Role.WRITE and self._nacking[arrival.transport]
        if qp and draws_nack and not self._fault(arrival, qp):
            bth, context = arrival.packet.bth, qp.context
            ends = context.remote_qpn & _HALF_MASK, context.local_qpn & _HALF_MASK
            nack = Nack(NackReason.NO_PACKET_BUFFER, arrival.entropy, *ends, bth.psn)
            reply = Reply(arrival.qp, context.epoch, arrival.port, arrival.entropy, bth.psn, nack, bth.rtx)
            nack.tx_timestamp, reply.add_time = arrival.echo(context.service_time)
            self._shared.queues["replies", "dispatch"].append(reply)
