"""Opens, clears and closes a QP's context, and puts its replies in the requester's terms."""

from functools import partial

from mrcnic_hw.abi.commands import Op, QpState
from mrcnic_hw.abi.controllers import credited
from mrcnic_hw.abi.rings import Event
from mrcnic_hw.abi.uet import (
    BUSY_NACKS,
    FATAL_NACKS,
    MOST_CLOSES,
    SACK_ALIGNMENT,
    STATUS_OF_CODE,
    Asks,
    Control,
    NackCode,
    PdsType,
    Phase,
    ReturnCode,
)
from mrcnic_model.engine.requesting import NAK_STATUS
from mrcnic_model.lib.owner import Owner, Queue, Sampled, Shared
from mrcnic_model.lib.serial import CREDIT_MASK, PSN_MASK, STAMP_MASK, TIME_MASK, signed
from mrcnic_model.lib.settings import QpTable
from mrcnic_model.lib.timers import Timers
from mrcnic_model.messages import Arrival, CarrierChanged, Command, Credit, Notice, Recalled, Request
from mrcnic_model.wire import Ack, Nack, NackReason, Sack, Syndrome
from mrcnic_model.wire.uet import Headers, UetPacket
from mrcnic_model.wire.uet_headers import CREDIT_STATE, NSCC_STATE

from .headers import WORD_MASK
from .initiator_state import InitiatorState, Probes, SentProbe

_PROBED_PSNS = 55
"""A probe asks for a SACK that starts this far below the newest PSN, so that it covers that."""
_OLDEST_ACK = 1 << 22
_NO_CAUSE = -(1 << 15)
_UNLIMITED_MPR = 63
_OOO_MASK = 0x7FFF
_MOST_STALLS = 2
_LEAP_MASK = 0x7F
_ACKS = (PdsType.ACK, PdsType.ACK_CC)
_IGNORED_NACKS = (NackCode.NOT_RECEIVED, NackCode.STILL_PROCESSING)
_REASON_OF_CODE: dict[int, int] = {
    **dict.fromkeys(FATAL_NACKS, NackReason.UNEXPECTED_EVENT),
    **dict.fromkeys(BUSY_NACKS, NackReason.NO_RESOURCE),
}
_SYNDROMES = {status: syndrome for syndrome, status in NAK_STATUS.items()}
_SYNDROME_OF_CODE = {code: _SYNDROMES[status] for code, status in STATUS_OF_CODE.items()}


class Initiator(Owner):
    KIND = "uet_initiator"

    def __init__(self, shared: Shared, packets: Queue, heard: Queue, failures: Queue, events: Queue) -> None:
        super().__init__(shared)
        self.qps = QpTable(partial(InitiatorState, qps=shared.config.qps))
        self._packets, self._heard, self._failures, self._events = packets, heard, failures, events
        self._probes, self._credited = Probes(), credited(shared.config)
        self._timers = Timers(self.qps, InitiatorState.ticks_until_visit, self._visit)
        shared.timers.append(self._timers)

    def on_command(self, command: Command, sampled: Sampled) -> InitiatorState:
        if command.op is Op.SET_QP:
            return self.qps.load(command.index, command.argument)
        state = self.qps[command.index]
        if command.op is Op.QUERY_QP:
            self._shared.report.update(phase=state.phase, closing=state.tries > 0)
        elif state.status == QpState.READY and state.phase != Phase.CLOSED:
            self._leave(state, sampled.time)
        return state

    def on_failed(self, qp: int, sampled: Sampled) -> InitiatorState:
        """It gives up what is pending, so that its context closes as an idle one would."""
        state = self.qps[qp]
        if state.status == QpState.READY:
            state.status, state.ends = QpState.ERROR, True
            state.clear = state.clear + state.pending & WORD_MASK
            self._events.append(Notice(Event.QP_FAILED, qp, 0))
            self._leave(state, sampled.time)
        return state

    def on_carrier(self, qp: int, _: Sampled) -> InitiatorState:
        state = self.qps[qp]
        if state.status == QpState.READY:
            self._heard.append(CarrierChanged(qp))
        return state

    def on_overflow(self, qp: int, _: Sampled) -> InitiatorState:
        state = self.qps[qp]
        if state.status == QpState.READY:
            self._failures.append(qp)
        return state

    # Packets

    def on_packet(self, request: Request, sampled: Sampled) -> InitiatorState:
        state = self.qps[request.qp]
        if state.status != QpState.READY or request.epoch != state.context.epoch:
            return state
        if request.probe_id is None:
            self._pass(state, request)
        elif state.phase != Phase.CLOSED:
            opaque = self._probes.add(SentProbe(state.row, request.probe_id, sampled.time))
            base = state.clear + max(1, state.pending - _PROBED_PSNS)
            request.band = _control(state, Control.PROBE, ar=1, probe_opaque=opaque, ctl_payload=base)
            if state.phase == Phase.OPENING:
                request.band.syn, request.band.psn = 1, state.clear + 1
            self._packets.append(request)
        return state

    def _pass(self, state: InitiatorState, request: Request) -> None:
        ahead = signed(request.psn - state.clear, PSN_MASK)
        state.wanted = state.wanted + request.units & CREDIT_MASK
        if ahead <= 0:
            return
        if state.phase == Phase.CLOSED:
            state.phase = Phase.OPENING
            self._counters["contexts_opened"] += 1
        if not request.rtx:
            state.newest, state.ends = request.psn, request.ends
        state.port, state.entropy = request.port, request.entropy
        request.band = Headers(
            pds_type=PdsType.RUD_CC_REQUEST if state.context.cc in self._credited else PdsType.RUD_REQUEST,
            retx=request.rtx,
            ar=request.ack_request,
            syn=state.phase == Phase.OPENING,
            clear_psn_offset=-ahead,
            psn=state.clear + ahead,
            spdcid=state.spdcid,
            dpdcid=state.dpdcid,
            psn_offset=ahead - 1,
            credit_target=state.wanted,
        )
        self._packets.append(request)

    def _send(self, state: InitiatorState, headers: Headers, detour: int = 0) -> None:
        request = Request(state.row, state.context.epoch, 0, probe_id=0, port=state.port, band=headers)
        request.entropy = state.entropy + detour & WORD_MASK
        self._packets.append(request)

    def _send_clear(self, state: InitiatorState) -> None:
        self._send(state, _control(state, Control.CLEAR, ctl_payload=state.clear))

    # Replies

    def on_reply(self, arrival: Arrival[UetPacket], sampled: Sampled) -> InitiatorState:
        state, reply, time = self.qps[arrival.qp], arrival.packet.headers, sampled.time
        if _answers_close(state, reply):
            state.tries = 0
            self._counters["contexts_closed"] += 1
            self._rest(state, time)
        elif not _is_current(state, reply):
            self._counters["ghost_replies"] += 1
        elif state.status != QpState.READY:
            self._counters["ghost_replies"] += 1
            if reply.pds_type in _ACKS:  # A close needs the target's id.
                state.phase, state.dpdcid = Phase.OPEN, reply.spdcid
                self._leave(state, time)
        elif reply.pds_type == PdsType.NACK:
            self._nack(state, reply)
        elif reply.pds_type != PdsType.CONTROL:
            self._ack(state, reply, time)
        elif reply.ctl_type == Control.CREDIT:
            self._credit(state, reply.ctl_payload >> 8)
        elif reply.ctl_type == Control.CLOSE_REQUEST:
            ids = {"spdcid": state.spdcid, "dpdcid": reply.spdcid}
            self._send(state, Headers(pds_type=PdsType.ACK, retx=reply.retx, cack_psn=reply.psn, **ids))
            self._leave(state, time)
        elif reply.ctl_type == Control.CLEAR_REQUEST and state.phase == Phase.OPEN:
            self._send_clear(state)
        return state

    def _credit(self, state: InitiatorState, units: int) -> None:
        if state.context.cc in self._credited:
            self._heard.append(Credit(state.row, state.repaid + units & CREDIT_MASK))

    def _nack(self, state: InitiatorState, nack: Headers) -> None:
        ahead, code = nack.nack_psn - state.clear & WORD_MASK, nack.nack_code
        of_probe = ahead == 1 and code == NackCode.INVALID_SYN  # No first PSN is beyond the window.
        if 1 <= ahead <= state.pending and not (nack.nt or of_probe or code in _IGNORED_NACKS):
            psn, reason = nack.nack_psn & PSN_MASK, _REASON_OF_CODE.get(code, code)
            self._heard.append(Recalled(state.row, psn, Nack(reason, 0, 0, 0, psn), nack.retx))

    def _ack(self, state: InitiatorState, ack: Headers, time: int) -> None:
        gain, pending = signed(ack.cack_psn - state.clear, WORD_MASK), state.pending
        if not -_OLDEST_ACK <= gain <= pending:
            self._counters["ghost_replies"] += 1
            return
        rebases, state.phase, state.dpdcid = state.phase == Phase.OPENING, Phase.OPEN, ack.spdcid
        state.uncleared &= gain < 0
        state.leaving |= ack.req == Asks.CLOSE
        moved, cause = max(gain, 0), gain + ack.ack_psn_offset
        refused = not ack.p and ack.return_code > ReturnCode.OK
        if refused and 1 <= cause <= min(moved + 1, pending):
            self._retire(state, cause - 1, _SYNDROME_OF_CODE.get(ack.return_code, Syndrome.REMOTE_OPERATION))
            state.uncleared |= cause > gain
            moved = max(moved, cause)
        probe = self._probes.find(state.row, ack.probe_opaque) if ack.p else None
        sack = self._sack(state, ack, probe)
        if gain > 0:
            state.mpr = sack.mpr
        self._heard.append(Recalled(state.row, sack.cack_psn, sack, ack.retx, not probe, rebases))
        if ack.cc_type == CREDIT_STATE:
            self._credit(state, ack.credit)
        stalled = False
        if moved:
            state.clear, state.stalls = state.clear + moved & WORD_MASK, 0
            self._retire(state, 0, Syndrome.ACK)
        elif probe and not probe.identifier & 1:
            state.stalls = min(state.stalls + 1, _MOST_STALLS)
            stalled = state.stalls == _MOST_STALLS
        if state.uncleared:
            self._send_clear(state)
        if state.pending and (state.uncleared or stalled):
            self._send(state, _control(state, Control.ACK_REQUEST, psn=state.clear + 1, retx=1, ar=1))
        if not state.tries and (moved or ack.req == Asks.CLOSE):
            self._rest(state, time)

    def _retire(self, state: InitiatorState, ahead: int, syndrome: int) -> None:
        self._heard.append(Recalled(state.row, state.clear + ahead & PSN_MASK, Ack(syndrome, 0)))

    def _sack(self, state: InitiatorState, ack: Headers, probe: SentProbe | None) -> Sack:
        offset, bitmap = ack.sack_psn_offset, ack.sack_bitmap
        if -SACK_ALIGNMENT < offset < 0:
            offset, bitmap = 0, bitmap >> -offset
        sack = Sack(
            m=ack.m,
            ack_psn_offset=_NO_CAUSE if ack.p else ack.ack_psn_offset,
            entropy=0,
            spdcid=0,
            dpdcid=0,
            cack_psn=ack.cack_psn & PSN_MASK,
            sack_offset=offset,
            sack_bitmap=bitmap,
        )
        if ack.pds_type == PdsType.ACK:
            sack.mpr, sack.ooo_count = state.mpr or self._registers.uet.mpr, ack.ack_psn_offset > 0
        else:
            # Whatever the state's type, its last two bytes are taken for the count.
            sack.mpr, sack.ooo_count = ack.mpr or _UNLIMITED_MPR, (ack.ooo_count | ack.cc_state) & _OOO_MASK
        if ack.cc_type == NSCC_STATE:
            sack.rcvd_bytes, sack.tx_timestamp = ack.rcvd_bytes, ack.service_time
            sack.rcv_cwnd_pen, sack.restore_cwnd = ack.rcv_cwnd_pend, ack.restore_cwnd
        if probe:
            sack.pr, sack.ack_psn_offset = 1, probe.identifier
            sack.tx_timestamp = probe.time + sack.tx_timestamp & STAMP_MASK
        return sack

    # Closing

    def _leave(self, state: InitiatorState, time: int) -> None:
        state.leaving = True
        if not state.tries:
            self._rest(state, time)

    def _rest(self, state: InitiatorState, time: int) -> None:
        state.rest(time)
        self._timers.rearmed.add(state.row)

    def _visit(self, qp: int, time: int) -> None:
        self.on_timer(qp, Sampled(time))

    def on_timer(self, qp: int, sampled: Sampled) -> InitiatorState:
        state, time = self.qps[qp], sampled.time
        if state.ticks_until_visit(time) != 0:
            return state
        if state.tries == MOST_CLOSES:
            state.tries = 0
            self._rest(state, time)
            return state
        if not state.tries:
            is_named = state.phase == Phase.OPEN
            state.close_psn, state.close_dpdcid = state.clear + 1 & WORD_MASK, state.dpdcid
            state.use, state.phase, state.stalls, state.mpr = state.use + 1, Phase.CLOSED, 0, 0
            state.leaving = state.uncleared = False
            self._credit(state, state.wanted)  # What the old context is still owed would never come.
            state.wanted, state.repaid = 0, state.repaid + state.wanted & CREDIT_MASK
            state.clear = state.clear + (1 + (time & _LEAP_MASK) << 24) & WORD_MASK
            if not is_named:
                return state
        close = _control(state, Control.CLOSE, psn=state.close_psn, ar=1, retx=state.tries > 0)
        close.spdcid, close.dpdcid = state.last_spdcid, state.close_dpdcid
        self._send(state, close, detour=state.tries)
        state.tries += 1
        state.alarm = time + state.timeout_ticks & TIME_MASK
        return state


def _control(state: InitiatorState, kind: Control, **more: int) -> Headers:
    return Headers(pds_type=PdsType.CONTROL, ctl_type=kind, spdcid=state.spdcid, dpdcid=state.dpdcid, **more)


def _answers_close(state: InitiatorState, reply: Headers) -> bool:
    """A target that has closed already answers with a NACK."""
    if not state.tries or reply.dpdcid != state.last_spdcid or reply.pds_type == PdsType.CONTROL or reply.p:
        return False
    named = reply.nack_psn if reply.pds_type == PdsType.NACK else reply.cack_psn + reply.ack_psn_offset
    return bool(named & WORD_MASK == state.close_psn)


def _is_current(state: InitiatorState, reply: Headers) -> bool:
    if state.phase == Phase.CLOSED or reply.dpdcid != state.spdcid:
        return False
    nameless = reply.pds_type == PdsType.NACK and not reply.spdcid
    return state.phase == Phase.OPENING or nameless or reply.spdcid == state.dpdcid
