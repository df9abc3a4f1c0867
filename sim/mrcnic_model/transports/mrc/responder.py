"""Accepts requests, places their payload and answers them (MRC 6.3 and 7.5)."""

from dataclasses import replace
from typing import Any

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.config import MPR_UNIT
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, Status
from mrcnic_model.congestion.controller import Arrived, Receiver
from mrcnic_model.congestion.core import receivers
from mrcnic_model.engine.ledger import Repeat
from mrcnic_model.engine.responder import Blocks
from mrcnic_model.engine.responding import Responding
from mrcnic_model.lib.owner import Queue, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK, before, signed
from mrcnic_model.lib.wqes import NOMINAL_HEADER_BYTES
from mrcnic_model.messages import Arrival, Command, Placed, Reply
from mrcnic_model.wire import Ack, Nack, NackReason, Opcode, Probe, Sack, Syndrome, Write
from mrcnic_model.wire.bodies import WRITE_OPCODES

from .receive_state import Immediate, ReceiveState

_HALF_MASK = 0xFFFF
_FIRST, _MIDDLE = int(Opcode.WRITE_FIRST), int(Opcode.WRITE_MIDDLE)
_TRIM_REASONS = (NackReason.TRIMMED, NackReason.TRIMMED_LAST_HOP)
_ONLY, _ONLY_IMM = int(Opcode.WRITE_ONLY), int(Opcode.WRITE_ONLY_IMM)


def _length_fits(opcode: int, write: Write, pmtu: int) -> bool:
    length, total = len(write.payload), write.dma_len
    if opcode in (_ONLY, _ONLY_IMM):
        return length == total <= pmtu
    expected = pmtu if opcode in (_FIRST, _MIDDLE) else (total - 1) % pmtu + 1
    return pmtu < total <= MAX_MESSAGE_BYTES and length == expected


def _size(request: Arrival) -> int:
    return (request.packet.envelope.udp_length or 0) + NOMINAL_HEADER_BYTES


def _reply(state: ReceiveState, request: Arrival, psn: int, body: Ack | Sack | Nack) -> Reply:
    return Reply(state.row, state.epoch, request.port, request.entropy, psn, body)


def _nak(state: ReceiveState, request: Arrival, syndrome: Syndrome) -> Reply:
    return _reply(state, request, request.packet.bth.psn, Ack(syndrome, state.msn))


class Responder(Responding[ReceiveState]):
    KIND = "responder"

    def __init__(self, shared: Shared, entries: Queue, replies: Queue, failures: Queue) -> None:
        super().__init__(shared, ReceiveState, entries, failures)
        self._replies, self._receivers, self._penalty = replies, receivers(shared.config), 0
        self._always_advised = any(type(each) is not Receiver for each in self._receivers)
        """The plain one keeps no state, and has no advice unless the lane is crowded."""
        self.pool = Blocks(shared)

    def release(self, qp: int) -> None:
        self.pool.hold(qp, 0)

    def may_hold(self, qp: int) -> bool:
        state = self.qps[qp]
        return state.status is QpState.READY and (state.span > 0 or bool(state.immediates))

    def obey(self, state: ReceiveState, command: Command) -> None:
        if command.op is Op.TUNE_QP:
            state.mpr, state.flow_control = command.argument.mpr, command.argument.flow_control
        else:
            self._shared.report.update(
                ooo_count=state.ooo_count, cack_psn=state.cack_psn, receive_state=state.status
            )

    def on_request(self, request: Arrival, sampled: Sampled) -> ReceiveState:
        state = self.qps[request.qp]
        self._penalty = self._advise(state, request) if request.crowded or self._always_advised else 0
        offset = request.packet.bth.psn - state.cack_psn & PSN_MASK
        window = state.window
        if state.status is not QpState.READY:
            self._counters["rx_not_ready"] += 1
            if state.refused:
                self._ledger.append(Repeat(state.row, request.port, request.entropy))
            elif state.status is QpState.ERROR and request.packet.bth.opcode in WRITE_OPCODES:
                self._nack(state, request, NackReason.UNEXPECTED_EVENT)
        elif isinstance(request.packet.body, Probe):
            self._sack(state, request)
            self._ack(state, request)
        elif state.is_beyond(offset, window):
            self._counters["rx_out_of_window"] += 1
            if state.context.window_nacks:
                self._nack(state, request, NackReason.PSN_OUT_OF_WINDOW)
        elif request.trim_reason:
            self._counters["rx_trimmed"] += 1
            if state.context.trim_nacks:
                self._nack(state, request, request.trim_reason)
        elif state.has(offset, window):
            self._counters["rx_duplicates"] += 1
            self._sack(state, request)
            self._ack(state, request)
        else:
            self._validate(state, request, offset, sampled)
        return state

    def _advise(self, state: ReceiveState, request: Arrival) -> int:
        crowding = self._registers.flow_control.penalty if request.crowded else 0
        arrived = Arrived(request.qp, _size(request), request.marked, request.trim_reason != 0, crowding)
        advice: Any = self._receivers[state.context.cc].advise(arrived)
        return int(advice.penalty)

    def _validate(self, state: ReceiveState, request: Arrival, offset: int, sampled: Sampled) -> None:
        context, opcode, write = state.context, request.packet.bth.opcode, request.packet.body
        if not isinstance(write, Write) or not _length_fits(opcode, write, state.pmtu):
            self._refuse(state, _nak(state, request, Syndrome.INVALID_REQUEST))
        elif write.payload and request.bus_address is None:
            self._refuse(state, _nak(state, request, Syndrome.REMOTE_ACCESS))
        elif write.imm is not None and write.rqmsn - state.rqmsn & MSN_MASK >= context.immediates:
            self._refuse(state, _nak(state, request, Syndrome.INVALID_REQUEST))
        elif offset > MPR_UNIT * state.mpr:
            self._nack(state, request, self.pool.no_bitmap())
        else:
            keeps = write.imm is not None and (offset != 1 or write.rqmsn != state.rqmsn)
            if reason := self.pool.shortage(state, request, sampled, offset, keeps=keeps):
                self._nack(state, request, reason)
            else:
                self._accept(state, request, write, offset)

    def _accept(self, state: ReceiveState, request: Arrival, write: Write, offset: int) -> None:
        bth, length = request.packet.bth, len(write.payload)
        nak = _nak(state, request, Syndrome.REMOTE_OPERATION)
        if request.bus_address is not None:
            access = self._shared.access(request.port, state.row, request.bus_address, length, write.payload)
            self._ledger.append(Placed(access, nak))
        if write.imm is not None:
            state.immediates[write.rqmsn] = Immediate(bth.psn, write.imm, write.dma_len)
        state.ends |= (bth.opcode not in (_FIRST, _MIDDLE)) << offset
        if passed := state.accept(offset, _size(request), length):
            state.count_messages(passed)
        if stranded := self._deliver(state):
            self._refuse(state, replace(nak, psn=stranded.psn))
            return
        self.pool.follow(state)
        self._acknowledge(state, request, offset)

    def _deliver(self, state: ReceiveState) -> Immediate | None:
        """Complete the immediates that nothing holds back (MRC 6.3.2). Return one that finds no receive."""
        while state.immediates and (kept := state.immediates.get(state.rqmsn)):
            if before(state.cack_psn, kept.psn, PSN_MASK):
                break
            if state.rqmsn == state.rq_posted:
                return kept
            del state.immediates[state.rqmsn]
            self._complete(state, Status.OK, kept.length, kept.value)
        return None

    def _acknowledge(self, state: ReceiveState, request: Arrival, offset: int) -> None:
        bth = request.packet.bth
        closed = state.prev_ar and state.span == 0
        if state.draws_sack(offset, bth.ack_req, request.marked or bth.rtx, state.sack_bytes):
            self._sack(state, request)
            if (bth.ack_req and offset == 1) or closed or state.ack_due:
                self._ack(state, request)

    def _sack(self, state: ReceiveState, request: Arrival) -> None:
        bth, body = request.packet.bth, request.packet.body
        sack_offset, bitmap = state.report()
        cause = signed(body.probe_id, _HALF_MASK) if isinstance(body, Probe) else state.cause(bth.psn)
        sack = Sack(
            m=request.marked,
            pr=isinstance(body, Probe),
            ack_psn_offset=cause,
            entropy=request.entropy,
            spdcid=state.context.remote_qpn & _HALF_MASK,
            dpdcid=state.context.local_qpn & _HALF_MASK,
            cack_psn=state.cack_psn,
            mpr=state.mpr if state.context.dynamic_mpr else 0,
            sack_offset=sack_offset,
            sack_bitmap=bitmap,
            ooo_count=state.ooo_count,
            rcvd_bytes=state.rcvd_units,
            telemetry=request.telemetry or None,
        )
        if state.flow_control:
            sack.restore_cwnd = state.context.restore_cwnd
            sack.rcv_cwnd_pen = self._penalty
        self._echo(state, request, 0 if sack.pr else state.cack_psn, sack)

    def _nack(self, state: ReceiveState, request: Arrival, reason: int) -> None:
        context, psn = state.context, request.packet.bth.psn
        ends = context.remote_qpn & _HALF_MASK, context.local_qpn & _HALF_MASK
        self._echo(state, request, psn, Nack(reason, request.entropy, *ends, psn))

    def _echo(self, state: ReceiveState, request: Arrival, psn: int, body: Sack | Nack) -> None:
        """Send a SACK or NACK with what it repeats of its request (MRC 7.5.2.1)."""
        reply = _reply(state, request, psn, body)
        reply.rtx = request.packet.bth.rtx
        body.tx_timestamp, reply.add_time = request.echo(state.context.service_time)
        if isinstance(body, Nack) and body.nack_reason in _TRIM_REASONS:
            reply.udp_length = request.packet.envelope.udp_length
        self._replies.append(reply)

    def _ack(self, state: ReceiveState, request: Arrival) -> None:
        state.ack_due = False
        self._ledger.append(_reply(state, request, state.cack_psn, Ack(Syndrome.ACK, state.msn)))
