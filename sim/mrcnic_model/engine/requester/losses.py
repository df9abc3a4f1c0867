"""Loss detection (MRC 7.4.5), probes (7.4.6) and the timer (7.4.1, 7.4.2)."""

from mrcnic_hw.abi.config import BLOCK_PSNS
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_model.lib.owner import Sampled, Shared
from mrcnic_model.lib.serial import PSN_MASK, STAMP_MASK, TIME_MASK, before
from mrcnic_model.messages import Feedback, Request

from .state import SendState, Sweep, ticks_until
from .steps import Steps

_LONGEST_TIMED_EXPONENT = 10
_MOST_PROBES = 31
_PROBES_PER_DOUBLING = 4
_EXTRA_DOUBLINGS = 3
_PROBES_BEFORE_ACK_REQUEST = 8
_PROBE_BURST = 16
_GENTLE_RETRIES = 6
_MOST_EXTENSIONS = 8


class Losses:
    def __init__(self, shared: Shared, steps: Steps) -> None:
        self._steps = steps
        self._counters = shared.counters
        self._packets = shared.queues["paths", "packet"]
        self._debt = self._gap_start = self._gap_ticks = 0

    def may_probe(self, time: int) -> bool:
        """Each of the NIC's probes is a debt, and each gap pays one off."""
        while self._debt and time - self._gap_start & TIME_MASK >= self._gap_ticks:
            self._debt, self._gap_start = self._debt - 1, self._gap_start + self._gap_ticks
        return self._debt < _PROBE_BURST

    def scan(self, state: SendState, time: int) -> None:
        if passed := state.unscanned and self._judge(state, time):
            state.unscanned -= passed
            self._steps.start_scan(state)
        else:
            state.sweep = Sweep.NONE

    def _judge(self, state: SendState, time: int) -> int:
        """Judge the oldest PSN that is not yet scanned, and return how many to pass."""
        psn, position = state.next_psn - state.unscanned & PSN_MASK, state.outstanding - state.unscanned
        sacked, sweep = state.sacked >> position, state.sweep
        if sacked & 1:
            run = (sacked ^ sacked + 1).bit_length() - 1
            return min(run, BLOCK_PSNS - psn % BLOCK_PSNS)
        record = state.record(psn)
        if record.queued or (record.resent and not sweep):
            return 1
        swept = sweep >= Sweep.TIMEOUT or (sweep == Sweep.FIRST_TIMEOUT and position == 0)
        if not swept and time - record.sent & STAMP_MASK <= time - state.horizon & STAMP_MASK:
            return int(record.resent)
        counts = position == 0 and record.resent and sweep in (Sweep.PROBE, Sweep.CARRIER)
        if counts and not self._steps.retry_oldest(state, time, excused=sweep == Sweep.CARRIER):
            return 0
        record.unsure |= record.resent
        state.requeue(psn)
        self._counters["losses"] += 1
        if sweep == Sweep.CARRIER:
            self._steps.wake(state)
        else:
            self._steps.tell_paths(state, psn, Feedback.LOST)
            self._steps.signal(state, SignalKind.LOSS, record.units)
        return 1

    def resume(self, state: SendState, time: int) -> None:
        """A carrier has changed at either end. If the QP has met silence, that was its cause."""
        if not state.silent:
            return
        state.silent = False
        self._steps.sweep(state, Sweep.CARRIER)
        self._steps.wake(state)
        # Asking for an ACK spends no retry, so its timer must run on however often the carrier changes.
        if state.outstanding:
            state.backoff = 0
            self._steps.release(state, time)

    def visit(self, state: SendState, sampled: Sampled) -> None:
        time = sampled.time
        if state.ticks_until_visit(time) != 0:
            return
        if state.holding:
            self._end_pause(state, sampled)
        elif time - state.timer_start & TIME_MASK >= state.timeout_ticks:
            self._time_out(state, time)
        elif state.ripening and not ticks_until(state.ripe_at, time):
            state.ripening = False
            if not state.sweep:
                state.horizon = state.horizon + state.round_trip.reorder & STAMP_MASK
                self._steps.start_scan(state)
        else:
            # Where a dead switch takes most probes or answers, it may take many tries to get one through.
            eager = not (state.retries or state.paced)
            doublings = state.probes // _PROBES_PER_DOUBLING + _EXTRA_DOUBLINGS * (state.crowded - eager)
            self._probe(state, sampled)
            self._steps.back_off(state, time, doublings)

    def _end_pause(self, state: SendState, sampled: Sampled) -> None:
        """So that the last retries outlast a crowd, each doubles the pause. Probes see if it has left."""
        time = sampled.time
        if state.paced and state.probes < min(state.retries - _GENTLE_RETRIES, _MOST_EXTENSIONS):
            self._probe(state, sampled)
            self._steps.set_alarm(state, time, (time - state.timer_start & TIME_MASK) >> 1, 0)
        else:
            self._steps.release(state, time)

    def _probe(self, state: SendState, sampled: Sampled) -> None:
        time, state.silent = sampled.time, True
        if state.answered and state.outstanding == 0 and state.probes >= _PROBES_BEFORE_ACK_REQUEST:
            state.answered, state.probing, state.needs_ack = False, False, True
            self._steps.wake(state)
        elif sampled.room and state.may_probe:
            if not state.probes or not state.probing or before(time, state.probed_at, STAMP_MASK):
                state.probing, state.probed_at = True, time & STAMP_MASK
            self._counters["probes"] += 1
            if not self._debt:
                self._gap_start = time
            self._debt, self._gap_ticks = self._debt + 1, state.context.probe_gap_ticks
            self._packets.append(Request(state.row, state.context.epoch, 0, probe_id=0, paced=state.paced))
        state.probes = min(state.probes + 1, _MOST_PROBES)

    def _time_out(self, state: SendState, time: int) -> None:
        self._counters["timeouts"] += 1
        if not self._steps.retry(state):
            return
        state.lengthen_timeout()
        self._steps.restart(state, time)
        state.silent = True
        if state.outstanding:
            state.force |= state.paced or state.record(state.next_psn - state.outstanding).queued
        first_and_short = state.retries == 1 and state.context.timeout <= _LONGEST_TIMED_EXPONENT
        state.horizon = time - (4 << state.context.timeout) & STAMP_MASK
        self._steps.sweep(state, Sweep.FIRST_TIMEOUT if first_and_short else Sweep.TIMEOUT)
        self._steps.wake(state)
