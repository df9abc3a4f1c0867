"""The fixed-point NSCC against the algorithm in floating point, in bytes and microseconds.

The fabric is 100 Gb/s with a round trip of 73 ticks. The filter's weight is 1/16 on both sides.
"""

from types import SimpleNamespace

import pytest

from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import CC_PROFILE
from mrcnic_model.congestion.nscc import Nscc
from mrcnic_model.messages import Signal

TICK_US = 0.128
RATE, PACKET, R0, TARGET = 12_500, 4352, 73 * TICK_US, 55 * TICK_US
SCALE = RATE * R0 / 150_000
ALPHA, FI, ETA, FI_SCALE = 4 * PACKET * SCALE / 12, 5 * PACKET * SCALE, 0.15 * PACKET * SCALE, 0.25 * SCALE
MAX_WINDOW = 1.5 * RATE * R0

PROFILE = {
    "base_rtt": 73,
    "target_delay": 55,
    "qa_threshold": 4 * 55,
    "adjust_period": 73,
    "adjust_units": 8 * PACKET // 256,
    "min_cwnd": PACKET,
    "max_cwnd": round(MAX_WINDOW),
    "cwnd_per_tick": round(1.5 * RATE * TICK_US),
    "alpha": round(16 * ALPHA * TICK_US),
    "fi": round(FI),
    "eta": round(ETA),
    "fi_scale": round(256 * FI_SCALE),
}
EPSILON = 1e-9


class Reference:
    def __init__(self, window):
        self.window, self.max_window, self.base_rtt = window, MAX_WINDOW, R0
        self.delay = self.increase = self.acked = self.achieved = self.drained = self.to_ignore = 0
        self.calm = self.adjusted = self.decreased = 0
        self.fast = self.armed = False
        self.interval_end = None
        self.cases = set()

    def sample(self, rtt):
        if rtt < self.base_rtt - EPSILON:
            self.base_rtt, self.max_window = rtt, 1.5 * RATE * rtt
            self.cases.add("shorter round trip")
        return rtt - self.base_rtt

    def clamp(self):
        self.window = max(PACKET, min(self.window, self.max_window))

    def quick_adapt(self, now, marked, delay, inflight):
        handled = marked and self.drained < self.to_ignore
        if handled:
            self.cases.add("ignored")
        elif self.interval_end is None or now > self.interval_end + EPSILON:
            wanted = self.interval_end is not None and (self.armed or delay > 4 * TARGET)
            if wanted and self.achieved < self.max_window / 8:
                self.window, self.to_ignore, self.drained = max(self.achieved, PACKET), inflight, 0
                self.armed, handled = False, True
                self.cases.add("quick adapt")
            self.achieved, self.interval_end = 0, now + self.base_rtt + TARGET
        if handled:
            self.increase = self.acked = 0
        return handled

    def sack(self, now, size, rtt, marked, inflight):
        self.achieved, self.acked, self.drained = self.achieved + size, self.acked + size, self.drained + size
        delay = self.sample(rtt)
        self.delay += ((self.base_rtt / 4 if not marked and delay > TARGET else delay) - self.delay) / 16
        if self.quick_adapt(now, marked, delay, inflight):
            return
        self.cases.add(self.react(now, size, delay, marked))
        self.clamp()
        if self.acked > 8 * PACKET or now - self.adjusted > R0 + EPSILON:
            self.window += self.increase / self.window
            if now - self.adjusted >= R0 - EPSILON:
                self.window, self.adjusted = self.window + ETA, now
            self.increase = self.acked = 0
            self.clamp()

    def react(self, now, size, delay, marked):
        if marked and delay < TARGET:
            return "no change"
        if marked:
            self.fast, self.calm = False, 0
            if self.delay > TARGET and now - self.decreased > self.base_rtt + EPSILON:
                self.window *= max(0.5, 1 - 0.8 * (self.delay - TARGET) / self.delay)
                self.decreased = now
                return "decrease"
            return "no change"
        if delay >= TARGET:
            self.increase += FI * size
            return "fair"
        self.calm = self.calm + size if delay < 1 else 0
        self.fast = delay < 1 and (self.fast or self.calm > self.window)
        if self.fast:
            self.window += FI_SCALE * size
            return "fast"
        self.increase += ALPHA * size * (TARGET - delay)
        return "proportional"

    def trim(self, now, size, rtt, marked, inflight):
        self.sample(rtt)
        self.drained += size
        self.delay += (R0 - self.delay) / 16
        self.armed = True
        if not self.quick_adapt(now, True, 0, inflight):
            self.window -= size
            self.cases.add("trim")
        self.clamp()

    def loss(self, now, size, rtt, marked, inflight):
        self.drained += size
        self.window -= size
        self.cases.add("loss")
        self.clamp()


def profile(**changes):
    return SimpleNamespace(**CC_PROFILE.unpack(CC_PROFILE.pack(**PROFILE | changes)))


def started(cwnd, settings, now):
    return Nscc(0, SimpleNamespace(initial_cwnd=cwnd), settings, now)


def signals(kind, number, *, delay_ticks=0, marked=False, gap_ticks=10, packets=4):
    return [(kind, gap_ticks, packets * PACKET, 73 + delay_ticks, marked)] * number


SACK, TRIM, LOSS = SignalKind.SACK, SignalKind.TRIM, SignalKind.LOSS
CASES = {
    "proportional": (40_000, signals(SACK, 30, delay_ticks=30)),
    "fast": (40_000, signals(SACK, 25, delay_ticks=2)),
    "fair": (40_000, signals(SACK, 30, delay_ticks=80)),
    "no change": (40_000, signals(SACK, 30, delay_ticks=30, marked=True)),
    "decrease": (170_000, signals(SACK, 60, delay_ticks=200, marked=True, gap_ticks=5)),
    "trim": (170_000, signals(TRIM, 10, packets=1)),
    "loss": (40_000, signals(LOSS, 12, packets=1)),
    "quick adapt": (170_000, signals(SACK, 8, delay_ticks=300, gap_ticks=50, packets=1)),
    "ignored": (170_000, signals(SACK, 3, packets=1) + signals(TRIM, 40, packets=1)),
    "shorter round trip": (170_000, signals(SACK, 5, delay_ticks=-20)),
}


@pytest.mark.parametrize("start_tick", [0, 0xFFF0])
@pytest.mark.parametrize("case", CASES)
def test_each_case_stays_within_three_percent_of_floating_point(case, start_tick):
    """The largest error is in the decrease, which reads the average delay in whole ticks."""
    window, steps = CASES[case]
    gains, inflight, tick = profile(), 20 * PACKET, 0
    fixed, exact = started(window, gains, start_tick), Reference(window)
    for kind, gap_ticks, size, rtt_ticks, marked in steps:
        tick += gap_ticks
        now = start_tick + tick
        signal = Signal(0, kind, size // 256, inflight // 256, (now - rtt_ticks) % 65536, marked)
        fixed.take(signal, gains, now % 65536)
        getattr(exact, kind.name.lower())(tick * TICK_US, size, rtt_ticks * TICK_US, marked, inflight)
        assert fixed.cwnd == pytest.approx(exact.window, rel=0.03)
    assert case in exact.cases
    assert exact.window != window


def test_one_decrease_takes_at_most_half():
    nscc = started(102_400, profile(), 0)
    nscc.delay = 1000 << 8
    nscc.take(Signal(0, SACK, 1, 0, 0, marked=True), profile(eta=0), 1073)
    assert nscc.cwnd == 51_200


def test_a_decrease_to_below_one_unit_divides_by_one():
    gains = profile(packet_bytes=344, min_cwnd=16, eta=0)
    nscc = started(344, gains, 0)
    nscc.delay, nscc.increase = 1000 << 8, 10
    nscc.take(Signal(0, SACK, 1, 0, 0, marked=True), gains, 1073)
    assert nscc.cwnd == 344 - 128 + 10


def test_quick_adapt_can_be_turned_off():
    gains = profile(disable_qa=1)
    nscc = started(170_000, gains, 0)
    for now in (100, 300, 500):
        nscc.take(Signal(0, TRIM, 17, 0, now - 73), gains, now)
    assert nscc.cwnd == 170_000 - 3 * PACKET


@pytest.mark.parametrize(
    ("kind", "timestamp"), [(SignalKind.NACK, 0), (SignalKind.PROBE_ANSWER, 0), (SACK, 101)]
)
def test_other_nacks_probe_answers_and_timestamps_from_the_future_leave_the_window(kind, timestamp):
    nscc = started(40_000, profile(), 0)
    nscc.take(Signal(0, kind, 200, 0, timestamp), profile(), 100)
    assert (nscc.cwnd, nscc.base_rtt) == (40_000, 73)


@pytest.mark.parametrize(("learn_rtt", "target"), [(0, 40), (1, 55)])
def test_a_running_qp_follows_a_new_target_unless_it_learns_its_own(learn_rtt, target):
    nscc = started(40_000, profile(learn_rtt=learn_rtt), 0)
    nscc.take(Signal(0, SACK, 17, 0, 0), profile(learn_rtt=learn_rtt), 73)
    nscc.take(Signal(0, SACK, 17, 0, 100), profile(learn_rtt=learn_rtt, target_delay=40), 180)
    assert nscc.target == target
