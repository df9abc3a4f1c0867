"""What all controllers of a window share: its bounds, the round trip, flow control and pacing."""

from mrcnic_hw.abi.commands import UNIT_BYTES
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_model.congestion.controller import Controller
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.messages import MAX_PAUSE_TICKS, Answer, Signal

_MAX_RTT_TICKS = (1 << 15) - 1
_PENALTY_FRACTION_BITS = 7
_MOST_PACED_INCREASE_BYTES = 64
_LEAST_PACED_INCREASE_BYTES = 4
_ACKNOWLEDGEMENTS = (SignalKind.SACK, SignalKind.PROBE_ANSWER)
_SAMPLES = (SignalKind.SACK, SignalKind.LAST_HOP_TRIM, SignalKind.NACK)
_TIMED = (*_SAMPLES, SignalKind.TRIM, SignalKind.PROBE_ANSWER)
_LEADING = (SignalKind.LAST_HOP_TRIM, SignalKind.PROBE_ANSWER)
_MOST_MISSES = 2


def _smaller(cwnd: int, packet: int, *, hastened: bool) -> int:
    """Short pauses spend the retries quickly, so they grow faster than long ones."""
    if cwnd > packet:
        return cwnd >> 2
    return cwnd - (cwnd >> (2 if hastened or cwnd > (packet >> 3) + (packet >> 4) else 3))


class WindowController(Controller):
    """Answers every signal with a window, and below one packet with a pause.

    The rule moves `cwnd`, which is clamped afterwards. `rtt` is the signal's round trip if `timed`, and
    `queueing` is its excess over the least. It may set `pause` itself, for a window of a packet or more.
    """

    rtt = queueing = pause = 0
    timed = rouses = False

    @property
    def stamp(self) -> int:
        """The time, in the width of a packet's timestamp."""
        return self.now & STAMP_MASK

    @property
    def paced(self) -> bool:
        return bool(self.cwnd < self.settings.packet_bytes)

    def clamp(self) -> None:
        self.cwnd: int = int(max(self.settings.min_cwnd, min(self.max_cwnd, self.cwnd)))

    def shrink(self, signal: Signal) -> None:
        """By the packet, down to a window of one. Below that by a share, once for each flight."""
        size, inflight = UNIT_BYTES * signal.units, UNIT_BYTES * signal.inflight_units
        packet_bytes, lost = self.settings.packet_bytes, signal.kind is SignalKind.LOSS
        if self.cwnd > packet_bytes > 0 and not (lost or inflight):
            self.cwnd = packet_bytes - (packet_bytes >> 2)
        elif self.cwnd > packet_bytes:
            self.cwnd -= size
            if packet_bytes and not lost:
                # A window that is not in use would let each trimmed packet be resent at once.
                self.cwnd = min(self.cwnd, inflight + size)
            self.cwnd = max(self.cwnd, packet_bytes)
        elif inflight < self.cwnd:
            # Every path shares the last hop, so a run of trims there is no bad luck with paths.
            hastened = signal.kind is SignalKind.LAST_HOP_TRIM and self.misses == _MOST_MISSES
            packet = packet_bytes if lost else min(size, packet_bytes)
            self.cwnd = _smaller(self.cwnd, packet, hastened=hastened)
            self.misses: int = min(self.misses + 1, _MOST_MISSES)

    def follow_delay(self, signal: Signal) -> None:
        """A paced QP has few samples. Each moves its window a little towards the others', and by a share."""
        near_zero = self.queueing < self.settings.near_zero
        if signal.penalty or not (near_zero if signal.kind is SignalKind.PROBE_ANSWER else signal.units):
            return
        eighth = self.cwnd >> 3
        self.rouses = near_zero or self.queueing < self.target >> 1
        if near_zero:
            change = 3 * self.cwnd
        elif self.rouses:
            change = self.cwnd >> 1
        else:
            change = eighth if self.queueing < self.target else -(eighth >> 1)
        self.cwnd += change + min(eighth, _MOST_PACED_INCREASE_BYTES) + _LEAST_PACED_INCREASE_BYTES

    def _start(self) -> None:
        self.cwnd, self.saved, self.misses = self.context.initial_cwnd, 0, 0
        self.max_cwnd: int = self.settings.max_cwnd
        self.base_rtt: int = self.settings.base_rtt
        self.target: int = self.settings.target_delay
        self.measured = not self.settings.learn_rtt

    def _answer(self, signal: Signal) -> Answer:
        if not self.settings.enabled:
            return Answer(self.row, self.cwnd)
        if signal.kind in _ACKNOWLEDGEMENTS:
            self._obey_responder(signal)
            if signal.units:
                self.misses = 0
        self._sample(signal)
        self.pause, self.rouses = 0, False
        self.react(signal)
        self.clamp()
        excess = min(UNIT_BYTES * signal.units, self.settings.packet_bytes) - self.cwnd
        if excess > 0:
            self.pause = min((self.base_rtt + self.target) * excess // self.cwnd >> 1, MAX_PAUSE_TICKS)
        return Answer(self.row, self.cwnd, int(self.pause), 0, 0, bool(self.rouses))

    def _obey_responder(self, signal: Signal) -> None:
        """MRC 7.5.1: a rcv_cwnd_pen of 128 would take all that was acknowledged."""
        if signal.penalty:
            self.saved = self.saved or self.cwnd
            self.cwnd = min(self.cwnd, UNIT_BYTES * (signal.inflight_units + signal.units))
            self.cwnd -= UNIT_BYTES * signal.units * signal.penalty >> _PENALTY_FRACTION_BITS
            self.clamp()
        elif signal.restore and self.saved:
            self.cwnd, self.saved = self.saved, 0
            self.clamp()

    def _sample(self, signal: Signal) -> None:
        """The target and the largest window follow the least round trip."""
        settings = self.settings
        elapsed = self.now - signal.timestamp + settings.header_lead * (signal.kind in _LEADING)
        rtt = self.rtt = elapsed & STAMP_MASK if signal.kind in _TIMED else STAMP_MASK
        self.timed = rtt <= _MAX_RTT_TICKS
        if not settings.learn_rtt:
            self.target = settings.target_delay
        # A probe, or a packet trimmed earlier, gains on a whole one at an unknown number of links.
        if self.timed and signal.kind in _SAMPLES and (rtt < self.base_rtt or not self.measured):
            self.base_rtt, self.measured = rtt, True
            if settings.learn_rtt:
                self.target = max(settings.target_delay, rtt - (rtt >> 2))
            limit = rtt * settings.cwnd_per_tick + UNIT_BYTES * settings.headroom_units
            self.max_cwnd = min(settings.max_cwnd, limit)
        self.queueing = max(rtt - self.base_rtt, 0) if self.timed else 0
