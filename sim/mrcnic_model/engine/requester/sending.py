"""A turn: which packet a QP sends next, if any (MRC 7.4.4, 8.3)."""

from mrcnic_hw.abi.commands import UNIT_BYTES
from mrcnic_hw.abi.config import BLOCK_PSNS, MPR_UNIT, RUN_PACKETS
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import asking
from mrcnic_hw.abi.rings import Status
from mrcnic_model.lib.owner import Sampled, Shared
from mrcnic_model.lib.serial import MSN_MASK, PSN_MASK, STAMP_MASK
from mrcnic_model.messages import Request, Wqe

from .state import SendState, SentPacket
from .steps import Steps

_SHORT_QUEUE_MESSAGES = 8
_SMALL_BYTES = 256
_MOST_UNASKED_PACKETS = 19


class Sending:
    def __init__(self, shared: Shared, steps: Steps) -> None:
        self._steps = steps
        self._told = sum(1 << cc for cc in asking(shared.config, "window", SignalKind.SENT))
        self._counters = shared.counters
        self._packets = shared.queues["paths", "packet"]
        self._runs = shared.config.pipelined
        self.run_length = 0
        """The small packets that this turn has sent, or 0 once it is over."""
        self.ran = False
        """The last packet was part of a run, and not its first."""

    def may_go_on(self, state: SendState) -> bool:
        """Whether the RTL would now send the next message in the same turn."""
        barred = state.deciding or bool(state.resends) or self._told >> state.cc & 1
        if barred or self.run_length == RUN_PACKETS or not state.window_open:
            return False
        wqe, psn, records = self._steps.wqe(state, state.send_msn), state.next_psn, self._steps.records
        small = wqe.status is Status.OK and wqe.last_psn == psn and wqe.packet_size(psn) < _SMALL_BYTES
        return small and bool(
            psn % BLOCK_PSNS or (records.is_plentiful(records.free) and state.outstanding > 1)
        )

    def take_turn(self, state: SendState, sampled: Sampled) -> None:
        if state.holding or (state.deciding and not state.force):
            return
        if state.resends and not state.yields:
            self._resend(state, sampled.time)
            self._steps.records.release(state)
        elif state.needs_ack:
            state.needs_ack = False
            self._send_again(state, state.next_psn - 1 & PSN_MASK)
        elif state.send_msn != state.posted_msn:
            self._send_new(state, sampled)

    def _resend(self, state: SendState, time: int) -> None:
        if not state.pass_over_resends():
            return
        psn: int = state.resends[0]
        if not state.unacknowledged(psn):
            state.take_resend()
            self._steps.wake(state)
        elif state.window_open:
            record = state.take_resend()
            record.sent, record.resent, record.queued = time & STAMP_MASK, True, False
            if state.position(psn) == 0:
                self._steps.restart(state, time)
            self._send_again(state, psn)

    def _send_again(self, state: SendState, psn: int) -> None:
        self._counters["retransmits"] += 1
        self._send(state, psn, rtx=True, ack_request=True)

    def _send_new(self, state: SendState, sampled: Sampled) -> None:
        time, psn, msn, mpr = sampled.time, state.next_psn, state.send_msn, MPR_UNIT * state.mpr
        wqe = self._steps.wqe(state, msn)
        if wqe.status is not Status.OK:
            if state.acked_msn == msn:
                self._steps.fail(state, wqe.status)
        elif state.window_open and state.outstanding < mpr and not state.spilled:
            if not state.waiting:
                state.ripening = False
                self._steps.restart(state, time)
            # What else counts as in flight may then have arrived long ago, and draw no more SACKs.
            exempt = state.force or state.outstanding == 0
            self._steps.records.cover_next_psn(state, sampled.free_records)
            state.add_packet(SentPacket(wqe.slot, wqe.packet_size(psn), time & STAMP_MASK, msn))
            if psn == wqe.last_psn:
                state.send_msn = msn + 1 & MSN_MASK
            if state.outstanding == 1:
                self._steps.records.release(state)
            fills = state.inflight >= state.cwnd and (
                exempt or state.cwnd // UNIT_BYTES <= state.context.asking_units
            )
            pausing = state.send_msn == state.posted_msn or fills or state.outstanding == mpr or state.spilled
            state.streaming = not pausing and not state.retries and state.unscanned == state.outstanding
            self._counters["data_packets"] += 1
            asks = self._asks(state, wqe, psn, pausing, sampled.again)
            self._send(state, psn, rtx=False, ack_request=asks, ends=psn == wqe.last_psn)
            self.ran = bool(sampled.again)
            goes_on = (
                self._runs and not pausing and psn == wqe.last_psn and state.record(psn).size < _SMALL_BYTES
            )
            self.run_length = self.run_length + 1 if goes_on else 0

    def _asks(self, state: SendState, wqe: Wqe, psn: int, pausing: bool, again: int) -> bool:
        """A message that software waits for asks for an ACK; but if they come fast, one for many."""
        ends, owed = psn == wqe.last_psn, state.unasked > 0
        awaited = ends and wqe.fields.signaled
        few_wait = state.posted_msn - state.send_msn & MSN_MASK < _SHORT_QUEUE_MESSAGES
        urgent = awaited and few_wait and wqe.packet_size(psn) >= _SMALL_BYTES
        overdue = state.unasked == _MOST_UNASKED_PACKETS
        asks = bool(pausing or (overdue and not again) or urgent or (ends and state.faulty))
        state.unasked = 0 if asks else state.unasked + bool((owed or awaited) and not overdue)
        return asks

    def _send(self, state: SendState, psn: int, *, rtx: bool, ack_request: bool, ends: bool = False) -> None:
        record = state.record(psn)
        request = Request(state.row, state.epoch, psn, record.slot, rtx, ack_request, paced=state.paced)
        request.ends, request.units = ends, record.units
        self._packets.append(request)
        state.force = self.ran = False
        if self._told >> state.cc & 1:
            self._steps.signal(state, SignalKind.SENT, 0).size = record.size
        if rtx or state.has_packets:
            self._steps.wake(state)
