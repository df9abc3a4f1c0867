"""The steps that sending, replies and loss detection share, and that reach beyond one QP's state."""

from functools import partial

from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rings import Status
from mrcnic_model.engine.requesting import Requesting
from mrcnic_model.lib.owner import Queue, Shared
from mrcnic_model.lib.serial import shuffle
from mrcnic_model.messages import MAX_PAUSE_TICKS, Feedback, Signal

from .records import Records
from .state import ALARM_MASK, SendState, Sweep

_JITTER_BITS = 5
_MOST_DOUBLINGS = 10
_RINGING_DRAWS = 1 << 10


class Steps(Requesting[SendState]):
    KIND = "requester"
    rearmed: set[int]

    def __init__(self, shared: Shared, retirements: Queue) -> None:
        super().__init__(shared, partial(SendState, places=shared.config.mpr), retirements)
        self.records = self.pool = Records(shared.config)
        self._turns = shared.queues["requester", "turn"]
        self._scans = shared.queues["requester", "scan"]
        self._feedback = shared.queues["paths", "feedback"]
        self._signals = shared.signals("window")

    def wake(self, state: SendState) -> None:
        if not state.listed:
            state.listed = True
            self._turns.append(state.row)

    def fail(self, state: SendState, status: Status) -> SendState:
        self.records.release(super().fail(state, status))
        return state

    def start_scan(self, state: SendState) -> None:
        if not state.scanning:
            state.scanning = True
            self._scans.append(state.row)

    def sweep(self, state: SendState, kind: Sweep) -> None:
        """Judge every outstanding packet again. With none, only the transport ACK can be missing."""
        if state.outstanding:
            state.sweep, state.unscanned, state.ripening = kind, state.outstanding, False
            self.start_scan(state)
        elif kind == Sweep.PROBE:
            state.answered = state.waiting
        else:
            state.needs_ack = state.waiting

    def restart(self, state: SendState, time: int) -> None:
        state.timer_start = time
        state.probes = 0
        if not state.holding:
            state.alarm = time + state.round_trip.probe_delay & ALARM_MASK
        self.rearmed.add(state.row)

    def set_alarm(self, state: SendState, time: int, ticks: int, doublings: int) -> None:
        """For at least that long, doubled so often, and at random up to three times as long."""
        ticks = min(ticks << min(max(doublings, 0), _MOST_DOUBLINGS), MAX_PAUSE_TICKS)
        state.lfsr = shuffle(state.lfsr) ^ time & 0xFF
        jitter = sum(ticks >> bit for bit in range(_JITTER_BITS) if state.lfsr >> bit & 1)
        state.alarm = time + ticks + jitter & ALARM_MASK
        self.rearmed.add(state.row)

    def back_off(self, state: SendState, time: int, doublings: int) -> None:
        self.set_alarm(state, time, state.round_trip.probe_delay >> 3 | 1, doublings)

    def pause(self, state: SendState, time: int, ticks: int) -> None:
        state.holding = True
        self.restart(state, time)
        self.set_alarm(state, time, ticks, 0)

    def release(self, state: SendState, time: int) -> None:
        """One in 64 leaves the alarm ringing. Otherwise short pauses could put off the probe for ever."""
        if state.lfsr < _RINGING_DRAWS and len(state.resends) != state.outstanding:
            self.restart(state, time)
            state.holding = False
            self.wake(state)
        else:
            state.holding = False
            self.restart(state, time)
            self.queue_up(state)

    def queue_up(self, state: SendState) -> None:
        """Wake. With only resends to wait for, the time until its turn is no silence of the peer's."""
        state.streaming |= bool(state.resends) and state.inflight <= 0
        self.wake(state)

    def progress(self, state: SendState, time: int) -> None:
        self.restart(state, time)
        state.retries = state.backoff = state.refusals = 0
        state.needs_ack = state.answered = state.silent = False

    def retry_oldest(self, state: SendState, time: int, *, excused: bool = False) -> bool:
        """The oldest packet was refused, or its resend lost. If that keeps happening, the QP holds back."""
        if not self.retry(state):
            return False
        state.backoff = 0
        self.rearmed.add(state.row)
        if state.retries > 1 and not (state.paced or excused):
            state.holding = True
            self.back_off(state, time, state.retries - 2)
        return True

    def wait_for_room(self, state: SendState, time: int) -> None:
        """A target in band has no room for the oldest packet yet. It is alive, so the retries start anew."""
        state.retries = state.backoff = 0
        self.rearmed.add(state.row)
        if not state.paced:
            state.holding = True
            self.back_off(state, time, state.refusals)
        state.refusals = min(state.refusals + 1, _MOST_DOUBLINGS)

    def signal(self, state: SendState, kind: SignalKind, units: int, timestamp: int = 0) -> Signal:
        signal = Signal(state.row, kind, units, state.inflight_units, timestamp)
        state.deciding = state.paced
        self._signals[state.context.cc].append(signal)
        return signal

    def tell_paths(self, state: SendState, subject: int, feedback: Feedback) -> None:
        self._feedback.append((state.row, subject, feedback))
