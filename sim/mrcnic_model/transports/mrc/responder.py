"""Accepts requests, places their payload and answers them (MRC 6.3 and 7.5)."""

from dataclasses import replace

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, Status
from mrcnic_model.congestion.controller import Advice, Arrived
from mrcnic_model.congestion.core import receivers
from mrcnic_model.engine.ledger import Repeat
from mrcnic_model.engine.responder import Blocks
from mrcnic_model.engine.responding import Responding
from mrcnic_model.lib.owner import Queue, Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK, before, signed
from mrcnic_model.messages import (
    NOMINAL_HEADER_BYTES,
    Arrival,
    Command,
    Placed,
    Reply,
)
from mrcnic_model.wire import Ack, Nack, NackReason, Opcode, Probe, Sack, Syndrome, Write
from mrcnic_model.wire.bodies import WRITE_OPCODES

from .receive_state import Immediate, ReceiveState

_HALF_MASK = 0xFFFF
_FULL_OPCODES = (Opcode.WRITE_FIRST, Opcode.WRITE_MIDDLE)
_TRIM_REASONS = (NackReason.TRIMMED, NackReason.TRIMMED_LAST_HOP)
_ONLY_OPCODES = (Opcode.WRITE_ONLY, Opcode.WRITE_ONLY_IMM)


def _length_fits(opcode: int, write: Write, pmtu: int) -> bool:
    length, total = len(write.payload), write.dma_len
    if opcode in _ONLY_OPCODES:
        return length == total <= pmtu
    expected = pmtu if opcode in _FULL_OPCODES else (total - 1) % pmtu + 1
    return pmtu < total <= MAX_MESSAGE_BYTES and length == expected


def _reply(state: ReceiveState, request: Arrival, psn: int, body: Ack | Sack | Nack) -> Reply:
    return Reply(state.row, state.context.epoch, request.port, request.entropy, psn, body)


def _nak(state: ReceiveState, request: Arrival, syndrome: Syndrome) -> Reply:
    return _reply(state, request, request.packet.bth.psn, Ack(syndrome, state.msn))


class Responder(Responding[ReceiveState]):
    KIND = "responder"

    def __init__(self, shared: Shared, entries: Queue, replies: Queue, failures: Queue) -> None:
        super().__init__(shared, ReceiveState, entries, failures)
        self._replies, self._receivers, self._advice = replies, receivers(shared.config), Advice()
        self.pool = Blocks(shared)

    def release(self, qp: int) -> None:
        self.pool.hold(qp, 0)

    def may_hold(self, qp: int) -> bool:
        state = self.qps[qp]
        return state.status == QpState.READY and (state.span > 0 or bool(state.immediates))

    def obey(self, state: ReceiveState, command: Command) -> None:
        if command.op is Op.TUNE_QP:
            state.mpr, state.flow_control = command.argument.mpr, command.argument.flow_control
        else:
            self._shared.report.update(
                ooo_count=state.ooo_count, cack_psn=state.cack_psn, receive_state=state.status
            )

    def on_request(self, request: Arrival, sampled: Sampled) -> ReceiveState:
        state = self.qps[request.qp]
        size = (request.packet.envelope.udp_length or 0) + NOMINAL_HEADER_BYTES
        crowding = self._registers.flow_control.penalty if request.crowded else 0
        arrived = Arrived(request.qp, size, request.marked, request.trim_reason != 0, crowding)
        self._advice = self._receivers[state.context.cc].advise(arrived)
        offset = request.packet.bth.psn - state.cack_psn & PSN_MASK
        window = MPR_UNIT * state.context.receive_mpr
        if state.status != QpState.READY:
            self._counters["rx_not_ready"] += 1
            if state.refused:
                self._ledger.append(Repeat(state.row, request.port, request.entropy))
            elif state.status == QpState.ERROR and request.packet.bth.opcode in WRITE_OPCODES:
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

    def _validate(self, state: ReceiveState, request: Arrival, offset: int, sampled: Sampled) -> None:
        context, opcode, write = state.context, request.packet.bth.opcode, request.packet.body
        if not isinstance(write, Write) or not _length_fits(opcode, write, MIN_PMTU << context.pmtu_log):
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
        size = (request.packet.envelope.udp_length or 0) + NOMINAL_HEADER_BYTES
        state.ends |= (bth.opcode not in _FULL_OPCODES) << offset
        if passed := state.accept(offset, size, length):
            state.count_messages(passed)
        if stranded := self._deliver(state):
            self._refuse(state, replace(nak, psn=stranded.psn))
            return
        self.pool.follow(state)
        self._acknowledge(state, request, offset)

    def _deliver(self, state: ReceiveState) -> Immediate | None:
        """Complete the immediates that nothing holds back (MRC 6.3.2). Return one that finds no receive."""
        while kept := state.immediates.get(state.rqmsn):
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
        if state.draws_sack(offset, bth.ack_req, request.marked or bth.rtx, state.context.sack_bytes):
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
            sack.rcv_cwnd_pen = self._advice.penalty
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
