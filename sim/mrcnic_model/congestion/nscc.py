"""NSCC (MRC 8.2) in fixed point. Times are ticks, and a unit is 256 bytes."""

from mrcnic_hw.abi.commands import UNIT_BYTES
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import MAX_PAUSE_TICKS, Signal, SignalKind

_MAX_SUM_UNITS = 0xFFFF
_MAX_RTT_TICKS = (1 << 15) - 1
_MAX_GAIN_BYTES = (1 << 18) - 1
_DELAY_FRACTION_BITS = 8
_FILTER_WEIGHT_BITS = 4
_ALPHA_FRACTION_BITS = 4
_PENALTY_FRACTION_BITS = 7
_FLOOD_TARGETS = 3
_FLOODED_SHIFT = 3
_MOST_PACED_INCREASE_BYTES = 64
_LEAST_PACED_INCREASE_BYTES = 4


def _round_trip(signal: Signal, now: int) -> int | None:
    rtt = now - signal.timestamp & STAMP_MASK
    return rtt if rtt <= _MAX_RTT_TICKS else None


class Nscc:
    """One QP's window. The fields are those of `docs/engine.md`."""

    __slots__ = (
        *("cwnd", "max_cwnd", "base_rtt", "delay", "increase", "acked", "calm", "fast"),
        *("achieved", "ignore", "armed", "qa_open", "qa_start", "saved", "adjusted", "decreased"),
        *("target", "measured"),
    )

    def __init__(self, cwnd: int, profile: Fields, now: int) -> None:
        self.cwnd = cwnd
        self.max_cwnd: int = profile.max_cwnd
        self.base_rtt: int = profile.base_rtt
        self.target: int = profile.target_delay
        self.measured = not profile.learn_rtt
        self.delay = self.increase = self.acked = self.calm = 0
        self.achieved = self.ignore = self.qa_start = self.saved = 0
        self.fast = self.armed = self.qa_open = False
        self.adjusted = self.decreased = now

    def on_signal(self, signal: Signal, profile: Fields, now: int) -> int:
        kind, units = signal.kind, signal.units
        if not profile.learn_rtt:
            self.target = profile.target_delay
        if kind is not SignalKind.NACK:
            self.ignore = max(self.ignore - units, 0)
        if kind is SignalKind.NACK:
            self._sample(signal, profile, now)
        elif kind is SignalKind.LOSS:
            self._shrink(signal, profile)
        elif kind in (SignalKind.TRIM, SignalKind.LAST_HOP_TRIM):
            self._on_trim(signal, profile, now)
        else:
            self.achieved = min(self.achieved + units, _MAX_SUM_UNITS)
            self.acked = min(self.acked + units, _MAX_SUM_UNITS)
            self._obey_responder(signal, profile)
            if kind is SignalKind.SACK:
                self._on_sack(signal, profile, now)
        self._clamp(profile)
        excess = min(UNIT_BYTES * units, profile.packet_bytes) - self.cwnd
        if excess <= 0:
            return 0
        return min((self.base_rtt + self.target) * excess // self.cwnd >> 1, MAX_PAUSE_TICKS)

    def _shrink(self, signal: Signal, profile: Fields) -> None:
        """By the packet, down to a window of one. Below that by an eighth, once for each flight."""
        size, inflight = UNIT_BYTES * signal.units, UNIT_BYTES * signal.inflight_units
        if self.cwnd > profile.packet_bytes:
            self.cwnd -= size
            if signal.kind is not SignalKind.LOSS and profile.packet_bytes:
                # A window that is not in use would let each trimmed packet be resent at once.
                self.cwnd = min(self.cwnd, inflight + size)
            self.cwnd = max(self.cwnd, profile.packet_bytes)
        elif inflight < self.cwnd:
            self.cwnd -= self.cwnd >> 3

    def _follow_delay(self, signal: Signal, delay: int, profile: Fields) -> None:
        """A paced QP has few samples. Each moves its window by a share, and a little towards the others'."""
        self.increase = self.acked = 0
        if not signal.units or signal.rcv_cwnd_pen:
            return
        eighth = self.cwnd >> 3
        if delay < profile.near_zero:
            change = 3 * self.cwnd
        elif delay < self.target >> 1:
            change = self.cwnd >> 1
        else:
            change = eighth if delay < self.target else -eighth
        self.cwnd += change + min(eighth, _MOST_PACED_INCREASE_BYTES) + _LEAST_PACED_INCREASE_BYTES

    def _obey_responder(self, signal: Signal, profile: Fields) -> None:
        """Flow control (MRC 7.5.1): a rcv_cwnd_pen of 128 would take all that was acknowledged."""
        if signal.rcv_cwnd_pen:
            self.saved = self.saved or self.cwnd
            self.cwnd = min(self.cwnd, UNIT_BYTES * (signal.inflight_units + signal.units))
            self.cwnd -= UNIT_BYTES * signal.units * signal.rcv_cwnd_pen >> _PENALTY_FRACTION_BITS
        elif signal.restore_cwnd and self.saved:
            self.cwnd, self.saved = self.saved, 0
        self._clamp(profile)

    def _on_trim(self, signal: Signal, profile: Fields, now: int) -> None:
        # A packet trimmed earlier crosses the remaining links faster than any whole one can.
        if signal.kind is SignalKind.LAST_HOP_TRIM:
            self._sample(signal, profile, now)
        self._filter(profile.base_rtt)
        self.armed = True
        rtt = _round_trip(signal, now) or 0
        # Where even the headers queue for long, the senders are many times too many.
        flooded = rtt - self.base_rtt > _FLOOD_TARGETS * self.target and not self.achieved
        if flooded and profile.packet_bytes:
            self.cwnd = min(self.cwnd, profile.packet_bytes >> _FLOODED_SHIFT)
            self.increase = self.acked = 0
        elif not self._quick_adapt(signal, profile, now, congested=True, delay=0):
            self._shrink(signal, profile)

    def _on_sack(self, signal: Signal, profile: Fields, now: int) -> None:
        delay = self._sample(signal, profile, now)
        if delay is None:
            return
        outlier = not signal.marked and delay > self.target
        self._filter(self.base_rtt >> 2 if outlier else delay)
        if self._quick_adapt(signal, profile, now, congested=signal.marked, delay=delay):
            return
        if self.cwnd < profile.packet_bytes:
            self._follow_delay(signal, delay, profile)
            return
        if signal.marked:
            if delay >= self.target:
                self._decrease(profile, now)
        elif not signal.rcv_cwnd_pen:
            if delay < self.target:
                self._fast_or_proportional_increase(signal.units, delay, profile)
            else:
                self.increase += signal.units * profile.fi
        self._fulfil(profile, now)

    def _sample(self, signal: Signal, profile: Fields, now: int) -> int | None:
        """Follow the least RTT, and return the queueing delay if the sample is valid."""
        if (rtt := _round_trip(signal, now)) is None:
            return None
        if rtt < self.base_rtt or not self.measured:
            self.base_rtt, self.measured = rtt, True
            if profile.learn_rtt:
                self.target = max(profile.target_delay, rtt - (rtt >> 2))
            limit = rtt * profile.cwnd_per_tick + UNIT_BYTES * profile.headroom_units
            self.max_cwnd = min(profile.max_cwnd, limit)
        return rtt - self.base_rtt

    def _filter(self, delay: int) -> None:
        self.delay += (delay << _DELAY_FRACTION_BITS) - self.delay >> _FILTER_WEIGHT_BITS

    def _quick_adapt(self, signal: Signal, profile: Fields, now: int, *, congested: bool, delay: int) -> bool:
        """Cut the window to what the last interval delivered. Return whether the signal is handled."""
        handled = congested and self.ignore > 0
        ended = not self.qa_open or now - self.qa_start & STAMP_MASK > self.base_rtt + self.target
        if ended and not handled:
            wanted = self.qa_open and not profile.disable_qa and (self.armed or delay > profile.qa_threshold)
            starved = self.achieved < self.max_cwnd // UNIT_BYTES >> profile.qa_gate
            if wanted and starved and self.cwnd > profile.packet_bytes:
                self.cwnd = max(UNIT_BYTES * self.achieved, profile.packet_bytes)
                self.ignore = signal.inflight_units
                self.armed = False
                handled = True
            self.achieved, self.qa_start, self.qa_open = 0, now, True
        if handled:
            self.increase = self.acked = 0
        return handled

    def _fast_or_proportional_increase(self, units: int, delay: int, profile: Fields) -> None:
        near_zero = delay < profile.near_zero
        self.calm = min(self.calm + units, _MAX_SUM_UNITS) if near_zero else 0
        self.fast = near_zero and (self.fast or self.calm > self.cwnd // UNIT_BYTES)
        if self.fast:
            self.cwnd += profile.fi_scale * units
        else:
            gain = profile.alpha * (self.target - delay) >> _ALPHA_FRACTION_BITS
            self.increase += units * min(gain, _MAX_GAIN_BYTES)

    def _decrease(self, profile: Fields, now: int) -> None:
        self.fast, self.calm = False, 0
        average = self.delay >> _DELAY_FRACTION_BITS
        if average > self.target and now - self.decreased & STAMP_MASK > self.base_rtt:
            cut = min(profile.gamma * (average - self.target) // average, profile.max_cut)
            self.cwnd -= self.cwnd // UNIT_BYTES * cut
            self.decreased = now

    def _fulfil(self, profile: Fields, now: int) -> None:
        self._clamp(profile)
        elapsed = now - self.adjusted & STAMP_MASK
        if self.acked > profile.adjust_units or elapsed > profile.adjust_period:
            self.cwnd += self.increase // max(self.cwnd // UNIT_BYTES, 1)
            if elapsed >= profile.adjust_period:
                self.cwnd += profile.eta
                self.adjusted = now
            self.increase = self.acked = 0

    def _clamp(self, profile: Fields) -> None:
        self.cwnd = max(profile.min_cwnd, min(self.max_cwnd, self.cwnd))
