"""NSCC in fixed point (MRC 8.2; Ultra Ethernet 1.0, 3.6.13). docs/engine.md states the arithmetic."""

from amaranth.hdl import Module, Mux, Signal, Value, ValueLike, signed
from amaranth.lib import data

from mrcnic_hw.abi.commands import UNIT_LOG
from mrcnic_hw.congestion.pacing import Pacing
from mrcnic_hw.lib.bits import add_with_carry, below, floor_at_zero, minimum, saturate
from mrcnic_hw.lib.divider import Divider
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import CWND_BITS, SignalKind
from mrcnic_hw.protocol import TIMESTAMP_BITS

RTT_BITS = TIMESTAMP_BITS - 1
SUM_BITS = 16
FACTOR_BITS = 18
"""The width of the one multiplier, which is that of a DSP block."""
DELAY_FRACTION_BITS = 8
ALPHA_FRACTION_BITS = 4
FILTER_SHIFT = 4
FLOODED_SHIFT = 3

State = data.StructLayout(
    {
        "cwnd": CWND_BITS,
        "max_cwnd": CWND_BITS,
        "base_rtt": RTT_BITS,
        "delay": RTT_BITS + DELAY_FRACTION_BITS,
        "increase": 31,
        "acked": SUM_BITS,
        "calm": SUM_BITS,
        "fast": 1,
        "achieved": SUM_BITS,
        "ignore": SUM_BITS,
        "armed": 1,
        "qa_open": 1,
        "qa_start": TIMESTAMP_BITS,
        "saved": CWND_BITS,
        "adjusted": TIMESTAMP_BITS,
        "decreased": TIMESTAMP_BITS,
        "target": RTT_BITS,
        "measured": 1,
    }
)


def _register(shape: object, name: str) -> Signal:
    return Signal(shape, name=name, reset_less=True)


class Nscc:
    """The states from `SIGNAL` to a new `cwnd`. They share one multiplier, one divider and one adder.

    `profile` is valid from the second state on. A product is ready two states after its factors are set.
    """

    def __init__(
        self, m: Module, state: data.View, profile: data.View, signal: data.View, now: Value
    ) -> None:
        self.m, self.state, self.profile, self.signal, self.now = m, state, profile, signal, now
        m.submodules.divider = self._divider = Divider(len(state.increase), CWND_BITS - UNIT_LOG)
        self._factors = _register(FACTOR_BITS, "multiplicand"), _register(FACTOR_BITS, "multiplier")
        self._product = _register(2 * FACTOR_BITS, "product")
        m.d.sync += self._product.eq(self._factors[0] * self._factors[1])

        self._window = _register(signed(CWND_BITS + 3), "window")
        """The next `cwnd`, before it is clamped."""
        self._change, self._cutting = Signal(self._window.shape(), name="change"), Signal(name="cutting")
        change = Mux(self._cutting, ~self._change, self._change)
        m.d.sync += self._window.eq(add_with_carry(self._window, change, self._cutting))

        self._delay = _register(RTT_BITS, "queueing_delay")
        self._below_target = _register(1, "below_target")
        self._near_zero = _register(1, "near_zero")
        self._since_adjusted = _register(TIMESTAMP_BITS, "since_adjusted")
        self._is_trim = signal.kind.matches(SignalKind.TRIM, SignalKind.LAST_HOP_TRIM)
        self._units_before = _register(SUM_BITS + 1, "units_before")
        m.d.sync += self._units_before.eq(signal.inflight_units + signal.units)
        self._cwnd_units = state.cwnd[UNIT_LOG:]
        self._pacing = Pacing(m, state, profile, signal, self._window, self._change, self._cutting)
        self.pause = self._pacing.pause

    def states(self, *, done: str) -> None:
        m = self.m
        self._sample_states(done)
        self._flow_control_states()
        self._adapt_states()
        self._increase_states()
        self._decrease_states()
        self._fulfil_states()
        self._pacing.window_states(self._delay, self._near_zero, self._below_target, self._units_before)
        self._pacing.pause_states(self._multiply, self._product, self._divider, done)
        with m.State("FINISH"):
            self._clamp()
            m.next = "PACE"

    def _multiply(self, a: ValueLike, b: ValueLike) -> None:
        self.m.d.sync += [self._factors[0].eq(a), self._factors[1].eq(b)]

    def _clamp(self) -> None:
        window, low, high = self._window, self.profile.min_cwnd, self.state.max_cwnd
        capped = Mux(window[:-1] < high, window[: len(high)], high)
        self.m.d.sync += self.state.cwnd.eq(Mux(below(window, low) | (high < low), low, capped))

    def _sample_states(self, done: str) -> None:
        m, state, profile, signal = self.m, self.state, self.profile, self.signal
        rtt = _register(TIMESTAMP_BITS, "rtt")
        valid, excess = ~rtt[-1], rtt - state.base_rtt

        with m.State("SIGNAL"):
            m.d.sync += [rtt.eq(self.now - signal.timestamp), self._window.eq(state.cwnd)]
            m.d.sync += self._since_adjusted.eq(self.now - state.adjusted)
            m.d.sync += self.pause.eq(0)
            m.next = "COUNT"

        def after_sampling() -> None:
            m.next = "FINISH"
            with m.If(self._is_trim | (signal.kind == SignalKind.SACK) & valid):
                m.next = "COMPARE"

        def sample() -> None:
            is_sample = (
                signal.kind.matches(SignalKind.SACK, SignalKind.LAST_HOP_TRIM, SignalKind.NACK) & valid
            )
            with m.If(is_sample & (excess[-1] | ~state.measured)):
                m.next = "LOWER_BASE"
            with m.Else():
                after_sampling()

        with m.State("COUNT"):
            m.d.sync += self._delay.eq(Mux(valid, floor_at_zero(excess), 0))
            acknowledges = signal.kind.matches(SignalKind.SACK, SignalKind.PROBE_ANSWER)
            with m.If(profile.enabled & (signal.kind != SignalKind.NACK)):
                m.d.sync += state.ignore.eq(floor_at_zero(state.ignore - signal.units))
            with m.If(profile.enabled & ~profile.learn_rtt):
                m.d.sync += state.target.eq(profile.target_delay)
            with m.If(profile.enabled & acknowledges):
                m.d.sync += state.achieved.eq(saturate(state.achieved + signal.units, SUM_BITS))
                m.d.sync += state.acked.eq(saturate(state.acked + signal.units, SUM_BITS))
            with m.If(~profile.enabled):
                m.next = done
            with m.Elif(signal.kind == SignalKind.LOSS):
                m.next = "SHRINK"
            with m.Elif(acknowledges & (signal.penalty != 0)):
                m.next = "THROTTLE"
            with m.Elif(acknowledges & signal.restore & (state.saved != 0)):
                m.next = "RESTORE"
            with m.Else():
                sample()
        with m.State("RESUME"):
            m.d.sync += self._window.eq(state.cwnd)
            sample()

        with m.State("LOWER_BASE"):
            m.d.sync += [state.base_rtt.eq(rtt), state.measured.eq(1), self._delay.eq(0)]
            self._multiply(rtt, profile.cwnd_per_tick)
            m.next = "MULTIPLY_BASE"
        with m.State("MULTIPLY_BASE"):
            learnt = state.base_rtt - (state.base_rtt >> 2)
            with m.If(profile.learn_rtt):
                m.d.sync += state.target.eq(Mux(learnt > profile.target_delay, learnt, profile.target_delay))
            m.next = "SCALE_BASE"
        with m.State("SCALE_BASE"):
            reach = self._product + profile.headroom_units.shift_left(UNIT_LOG)
            m.d.sync += state.max_cwnd.eq(saturate(reach, CWND_BITS))
            m.next = "CAP_BASE"
        with m.State("CAP_BASE"):
            m.d.sync += state.max_cwnd.eq(minimum(state.max_cwnd, profile.max_cwnd))
            after_sampling()

    def _flow_control_states(self) -> None:
        """MRC 7.5.1."""
        m, state, signal = self.m, self.state, self.signal
        units_before = self._units_before
        with m.State("THROTTLE"):
            self._multiply(signal.penalty.shift_left(UNIT_LOG - len(signal.penalty)), signal.units)
            with m.If(state.saved == 0):
                m.d.sync += state.saved.eq(state.cwnd)
            m.next = "HOLD_TO_INFLIGHT"
        with m.State("HOLD_TO_INFLIGHT"):
            with m.If(units_before <= self._cwnd_units):
                m.d.sync += self._window.eq(units_before.shift_left(UNIT_LOG))
            m.next = "PENALISE"
        with m.State("PENALISE"):
            m.d.comb += [self._change.eq(self._product[:CWND_BITS]), self._cutting.eq(1)]
            m.next = "SETTLE"
        with m.State("RESTORE"):
            m.d.sync += [self._window.eq(state.saved), state.saved.eq(0)]
            m.next = "SETTLE"
        with m.State("SETTLE"):
            self._clamp()
            m.next = "RESUME"

    def _adapt_states(self) -> None:
        m, state, profile, signal, delay = self.m, self.state, self.profile, self.signal, self._delay
        filtered = _register(RTT_BITS, "filtered")
        ignored, interval_over, wanted, starved, flooded = (
            _register(1, name) for name in ("ignored", "interval_over", "wanted", "starved", "flooded")
        )
        packet_bytes = profile.packet_bytes

        with m.State("COMPARE"):
            gap = state.target - delay
            # An unmarked packet with a long delay met a queue that has since gone, or a slow path.
            unconfirmed = ~signal.marked & gap[-1]
            interval = state.base_rtt + state.target
            long_wait = delay > state.target + (state.target << 1)
            self._multiply(profile.alpha, gap[:RTT_BITS])
            m.d.sync += [
                filtered.eq(
                    Mux(self._is_trim, profile.base_rtt, Mux(unconfirmed, state.base_rtt >> 2, delay))
                ),
                self._below_target.eq(delay < state.target),
                self._near_zero.eq(delay < profile.near_zero),
                ignored.eq((signal.marked | self._is_trim) & (state.ignore != 0)),
                interval_over.eq(~state.qa_open | (distance(self.now, state.qa_start) > interval)),
                wanted.eq(state.armed | self._is_trim | (delay > profile.qa_threshold)),
                starved.eq(
                    (state.achieved < state.max_cwnd[UNIT_LOG:] >> profile.qa_gate)
                    & (state.cwnd > packet_bytes)
                ),
                # Where even the headers queue for long, the senders are many times too many.
                flooded.eq(self._is_trim & long_wait & (state.achieved == 0) & packet_bytes.any()),
                state.armed.eq(state.armed | self._is_trim),
            ]
            m.next = "ADAPT"

        with m.State("ADAPT"):
            error = filtered.shift_left(DELAY_FRACTION_BITS) - state.delay
            m.d.sync += state.delay.eq(state.delay + error.shift_right(FILTER_SHIFT))
            closes = ~flooded & ~ignored & interval_over
            fires = closes & state.qa_open & ~profile.disable_qa & wanted & starved
            with m.If(closes):
                m.d.sync += [state.achieved.eq(0), state.qa_start.eq(self.now), state.qa_open.eq(1)]
            with m.If(fires):
                m.d.sync += self._window.eq(state.achieved.shift_left(UNIT_LOG))
                m.d.sync += [state.ignore.eq(signal.inflight_units), state.armed.eq(0)]

            with m.If(flooded & (state.cwnd > packet_bytes >> FLOODED_SHIFT)):
                m.d.sync += self._window.eq(packet_bytes >> FLOODED_SHIFT)

            with m.If(flooded | ignored | fires):
                m.d.sync += [state.increase.eq(0), state.acked.eq(0)]
                m.next = "FINISH"
                with m.If(fires):
                    m.next = "KEEP_A_PACKET"
            with m.Elif(self._is_trim):
                m.next = "SHRINK"
            with m.Elif(state.cwnd < packet_bytes):
                m.next = "FOLLOW_DELAY"
            with m.Elif(Mux(signal.marked, self._below_target, signal.penalty != 0)):
                m.next = "FULFIL"
            with m.Elif(signal.marked):
                m.next = "DECREASE"
            with m.Elif(self._below_target):
                m.d.sync += state.calm.eq(
                    Mux(self._near_zero, saturate(state.calm + signal.units, SUM_BITS), 0)
                )
                m.next = "PROPORTIONAL"
            with m.Else():
                self._multiply(profile.fi, signal.units)
                m.next = "MULTIPLY_INCREASE"

    def _increase_states(self) -> None:
        m, state, units = self.m, self.state, self.signal.units
        with m.State("PROPORTIONAL"):
            with m.If(self._near_zero & (state.fast | (state.calm > self._cwnd_units))):
                m.d.sync += state.fast.eq(1)
                self._multiply(self.profile.fi_scale, units)
                m.next = "MULTIPLY_FAST"
            with m.Else():
                m.d.sync += state.fast.eq(0)
                self._multiply(saturate(self._product[ALPHA_FRACTION_BITS:], FACTOR_BITS), units)
                m.next = "MULTIPLY_INCREASE"
        with m.State("MULTIPLY_FAST"):
            m.next = "FAST"
        with m.State("FAST"):
            m.d.comb += self._change.eq(self._product[:CWND_BITS])
            m.next = "FULFIL"
        with m.State("MULTIPLY_INCREASE"):
            m.next = "DEFER"
        with m.State("DEFER"):
            m.d.sync += state.increase.eq(state.increase + self._product)
            m.next = "FULFIL"

    def _decrease_states(self) -> None:
        m, state, profile, divider = self.m, self.state, self.profile, self._divider
        average = state.delay[DELAY_FRACTION_BITS:]
        due = _register(1, "decrease_due")
        with m.State("DECREASE"):
            self._multiply(profile.gamma, distance(average, state.target))
            rested = distance(self.now, state.decreased) > state.base_rtt
            m.d.sync += [
                state.fast.eq(0),
                state.calm.eq(0),
                due.eq((average > state.target) & rested),
            ]
            m.next = "MULTIPLY_EXCESS"
        with m.State("MULTIPLY_EXCESS"):
            m.next = "FULFIL"
            with m.If(due):
                m.next = "DIVIDE_EXCESS"
        with m.State("DIVIDE_EXCESS"):
            m.d.comb += [divider.start.eq(1), divider.dividend.eq(self._product), divider.divisor.eq(average)]
            m.d.sync += state.decreased.eq(self.now)
            m.next = "LIMIT_CUT"
        with m.State("LIMIT_CUT"), m.If(~divider.busy):
            # The quotient is below gamma, so it is no wider.
            self._multiply(minimum(divider.quotient[: len(profile.gamma)], profile.max_cut), self._cwnd_units)
            m.next = "MULTIPLY_CUT"
        with m.State("MULTIPLY_CUT"):
            m.next = "CUT"
        with m.State("CUT"):
            m.d.comb += [self._change.eq(self._product[:CWND_BITS]), self._cutting.eq(1)]
            m.next = "FULFIL"

    def _fulfil_states(self) -> None:
        m, state, profile, divider = self.m, self.state, self.profile, self._divider
        with m.State("FULFIL"):
            self._clamp()
            m.next = "PACE"
            with m.If((state.acked > profile.adjust_units) | (self._since_adjusted > profile.adjust_period)):
                m.next = "DIVIDE_INCREASE"
        with m.State("DIVIDE_INCREASE"):
            m.d.sync += [self._window.eq(state.cwnd), state.increase.eq(0), state.acked.eq(0)]
            units = self._cwnd_units | (self._cwnd_units == 0)  # A decrease may have left less than one.
            m.d.comb += [divider.dividend.eq(state.increase), divider.divisor.eq(units)]
            m.next = "PERIODIC"
            with m.If((state.increase != 0) & (state.cwnd != state.max_cwnd)):
                m.d.comb += divider.start.eq(1)
                m.next = "APPLY_INCREASE"
        with m.State("APPLY_INCREASE"), m.If(~divider.busy):
            m.d.comb += self._change.eq(saturate(divider.quotient, CWND_BITS))
            m.next = "PERIODIC"
        with m.State("PERIODIC"):
            with m.If(self._since_adjusted >= profile.adjust_period):
                m.d.comb += self._change.eq(profile.eta)
                m.d.sync += state.adjusted.eq(self.now)
            m.next = "FINISH"
