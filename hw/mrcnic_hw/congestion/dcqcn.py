"""DCQCN's reaction point (Zhu et al., SIGCOMM 2015). docs/design/roce.md says how it differs."""

from typing import ClassVar

from amaranth.hdl import Cat, Module, Mux, Value

from mrcnic_hw.abi.congestion import RATE_BITS, SignalKind
from mrcnic_hw.congestion.controller import register
from mrcnic_hw.congestion.rate import RateController
from mrcnic_hw.lib.bits import minimum, ones_below
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import TIME_BITS

ALPHA_BITS = 16
MOST_INCREASES = 64


class Dcqcn(RateController):
    """It needs no timer: each signal first makes up for the time since the last.

    That takes two cycles, one more for each decay of alpha, and five for each increase.
    """

    STATE: ClassVar = {
        "target": RATE_BITS,
        "alpha": ALPHA_BITS,
        "periods": 8,
        "volumes": 8,
        "sent_bytes": 27,
        **dict.fromkeys(("decayed_at", "increased_at", "cut_at"), TIME_BITS),
    }

    @property
    def _is_cnp(self) -> Value:
        return self.signal.kind == SignalKind.CNP

    def react(self, m: Module) -> None:
        state, gains = self.state, self.settings
        with m.If(state.rate != 0):
            m.next = "DECAY"
        with m.Elif(self._is_cnp):
            m.d.sync += [state[name].eq(gains.line_rate) for name in ("rate", "target")]
            m.d.sync += state.alpha.eq(gains.initial_alpha)
            m.next = "WEIGH"

    def states(self, m: Module) -> None:
        self._catch_up_states(m, register(range(MOST_INCREASES + 1), "increases"))
        self._change_states(m)

    def _catch_up_states(self, m: Module, increases: Value) -> None:
        state, gains, now = self.state, self.settings, self.now
        with m.State("DECAY"):
            with m.If((state.alpha != 0) & (distance(now, state.decayed_at) >= gains.alpha_ticks)):
                rounded_up = state.alpha + ones_below(gains.g_log, ALPHA_BITS)
                m.d.sync += state.alpha.eq(state.alpha - (rounded_up >> gains.g_log))
                m.d.sync += state.decayed_at.eq(state.decayed_at + gains.alpha_ticks)
            with m.Else():
                m.d.sync += [state.sent_bytes.eq(state.sent_bytes + self.signal.size), increases.eq(0)]
                m.next = "COUNT"
        with m.State("COUNT"):
            m.next = "STAGE"
            with m.If(~increases[-1] & (distance(now, state.increased_at) >= gains.increase_ticks)):
                m.d.sync += state.increased_at.eq(state.increased_at + gains.increase_ticks)
                m.d.sync += state.periods.eq(state.periods + ~state.periods.all())
                m.d.sync += increases.eq(increases + 1)
            with m.Elif((state.sent_bytes != 0) & (state.sent_bytes >= gains.increase_bytes)):
                m.d.sync += [state.sent_bytes.eq(0), state.volumes.eq(state.volumes + ~state.volumes.all())]
            with m.Elif(self._is_cnp & (distance(now, state.cut_at) >= gains.cut_ticks)):
                m.next = "WEIGH"
            with m.Else():
                with m.If(state.rate >= gains.line_rate):
                    m.d.sync += state.rate.eq(0)
                m.next = "FINISH"

    def _change_states(self, m: Module) -> None:
        state, gains = self.state, self.settings
        steps, size = register(len(state.periods), "steps"), register(len(gains.hyper), "size")
        change = register(max(len(steps) + len(size), RATE_BITS), "change")
        with m.State("STAGE"):
            past = Cat(state.periods > gains.threshold, state.volumes > gains.threshold)
            beyond = distance(minimum(state.periods, state.volumes), gains.threshold)
            m.d.sync += steps.eq(Mux(past.all(), beyond, past.any()))
            m.d.sync += size.eq(Mux(past.all(), gains.hyper, gains.additive))
            m.next = "STEP"
        with m.State("STEP"):
            m.d.sync += change.eq(steps * size)
            m.next = "AIM"
        with m.State("AIM"):
            m.d.sync += state.target.eq(minimum(state.target + change, gains.line_rate))
            m.next = "APPROACH"
        with m.State("APPROACH"):
            m.d.sync += state.rate.eq((state.rate + state.target + 1) >> 1)
            m.next = "COUNT"
        with m.State("WEIGH"):
            m.d.sync += change.eq((state.rate * state.alpha)[ALPHA_BITS + 1 :])
            m.next = "CUT"
        with m.State("CUT"):
            with m.If(gains.clamp | (state.periods != 0) | (state.volumes != 0)):
                m.d.sync += state.target.eq(state.rate)
            m.d.sync += [
                state.rate.eq(state.rate - change),
                state.alpha.eq(state.alpha + (~state.alpha >> gains.g_log)),
                *(state[name].eq(0) for name in ("periods", "volumes", "sent_bytes")),
                *(state[name].eq(self.now) for name in ("decayed_at", "increased_at", "cut_at")),
            ]
            m.next = "FLOOR"
        with m.State("FLOOR"):
            with m.If(state.rate < gains.min_rate):
                m.d.sync += state.rate.eq(gains.min_rate)
            m.next = "FINISH"
