"""DCQCN's reaction point: the owner of each RC QP's rate."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.roce import RATE_BITS
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lib.bits import minimum, ones_below
from mrcnic_hw.lib.divider import Divider
from mrcnic_hw.lib.owner import Owner
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.messages import TIME_BITS, Command
from mrcnic_hw.transports.rc import messages

ALPHA_BITS = 16
MOST_INCREASES = 64
GAP_AT_ONE_MBPS = (8000 << messages.GAP_FRACTION_BITS) // TICK_NS

_State = data.StructLayout(
    {
        "rate": RATE_BITS,
        "target": RATE_BITS,
        "alpha": ALPHA_BITS,
        "periods": 8,
        "volumes": 8,
        "sent_bytes": 27,
        **dict.fromkeys(("decayed_at", "increased_at", "cut_at"), TIME_BITS),
    }
)


class Dcqcn(wiring.Component):
    """Turn a sender's signals into limits on its rate.

    It has no timers: each signal first makes up for the time since the last. A signal takes five cycles, one
    more for each decay of alpha, three for each increase, and 32 to divide if the rate has changed.

    Members
    -------
    dcqcn : In, the register
    command, signals : In
    limits : Out
        A register. The next limit waits until the last has been taken.
    """

    def __init__(self, config: NicConfig) -> None:
        self._owner = Owner(
            "dcqcn", SOURCES["dcqcn"], rows=config.qps, state=_State, sampled={"time": TIME_BITS}
        )
        self.taps = self._owner.taps
        super().__init__(
            {
                **messages.registers("dcqcn"),
                "time": In(TIME_BITS),
                "command": In(stream.Signature(Command)),
                "signals": In(stream.Signature(messages.signal(config))),
                "limits": Out(stream.Signature(messages.limit(config))),
                "busy": Out(1),
            }
        )
        self._now = Signal(TIME_BITS, name="now", reset_less=True)
        self._increases = Signal(range(MOST_INCREASES + 1), name="increases")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        owner, state, gains = self._owner, self._owner.state, self.dcqcn
        owner.offer_command(self.command)
        signal = owner.offer("signal", self.signals, self.signals.p.qp)
        owner.elaborate_into(m)
        m.d.comb += [owner.tap.data.time.eq(self.time), self.busy.eq(owner.busy | self.limits.valid)]
        with m.If(owner.taking):
            m.d.sync += self._now.eq(self.time)
        with m.If(self.limits.ready):
            m.d.sync += self.limits.valid.eq(0)

        former = Signal(RATE_BITS, reset_less=True)
        with m.FSM():
            with m.State("IDLE"):
                owner.dispatch(m)
            with m.State("COMMAND"):
                m.d.sync += state.eq(0)
                m.next = "IDLE"
            with m.State("SIGNAL"):
                m.d.sync += [former.eq(state.rate), self._increases.eq(0)]
                with m.If(state.rate != 0):
                    m.next = "DECAY"
                with m.Elif(signal.cnp):
                    m.d.sync += [state[name].eq(gains.line_rate) for name in ("rate", "target")]
                    m.d.sync += state.alpha.eq(gains.initial_alpha)
                    m.next = "CUT"
                with m.Else():
                    m.next = "IDLE"
            self._catch_up_states(m, signal)
            self._change_states(m)
            self._answer_states(m, former)
        return m

    def _catch_up_states(self, m: Module, signal: data.View) -> None:
        state, gains, now = self._owner.state, self.dcqcn, self._now
        with m.State("DECAY"):
            with m.If((state.alpha != 0) & (distance(now, state.decayed_at) >= gains.alpha_ticks)):
                rounded_up = state.alpha + ones_below(gains.g_log, ALPHA_BITS)
                m.d.sync += state.alpha.eq(state.alpha - (rounded_up >> gains.g_log))
                m.d.sync += state.decayed_at.eq(state.decayed_at + gains.alpha_ticks)
            with m.Else():
                with m.If(~signal.cnp):
                    m.d.sync += state.sent_bytes.eq(state.sent_bytes + signal.size)
                m.next = "COUNT"
        with m.State("COUNT"):
            m.next = "AIM"
            with m.If(~self._increases[-1] & (distance(now, state.increased_at) >= gains.increase_ticks)):
                m.d.sync += state.increased_at.eq(state.increased_at + gains.increase_ticks)
                m.d.sync += state.periods.eq(state.periods + ~state.periods.all())
                m.d.sync += self._increases.eq(self._increases + 1)
            with m.Elif((state.sent_bytes != 0) & (state.sent_bytes >= gains.increase_bytes)):
                m.d.sync += [state.sent_bytes.eq(0), state.volumes.eq(state.volumes + ~state.volumes.all())]
            with m.Elif(signal.cnp & (distance(now, state.cut_at) >= gains.cut_ticks)):
                m.next = "CUT"
            with m.Else():
                with m.If(state.rate >= gains.line_rate):
                    m.d.sync += state.rate.eq(0)
                m.next = "DIVIDE"

    def _change_states(self, m: Module) -> None:
        state, gains = self._owner.state, self.dcqcn
        with m.State("AIM"):
            fewer = minimum(state.periods, state.volumes)
            either = (state.periods > gains.threshold) | (state.volumes > gains.threshold)
            hyper = distance(fewer, gains.threshold) * gains.hyper
            step = Mux(fewer > gains.threshold, hyper, Mux(either, gains.additive, 0))
            m.d.sync += state.target.eq(minimum(state.target + step, gains.line_rate))
            m.next = "APPROACH"
        with m.State("APPROACH"):
            m.d.sync += state.rate.eq((state.rate + state.target + 1) >> 1)
            m.next = "COUNT"
        with m.State("CUT"):
            with m.If(gains.clamp | (state.periods != 0) | (state.volumes != 0)):
                m.d.sync += state.target.eq(state.rate)
            m.d.sync += [
                state.rate.eq(state.rate - (state.rate * state.alpha)[ALPHA_BITS + 1 :]),
                state.alpha.eq(state.alpha + (~state.alpha >> gains.g_log)),
                *(state[name].eq(0) for name in ("periods", "volumes", "sent_bytes")),
                *(state[name].eq(self._now) for name in ("decayed_at", "increased_at", "cut_at")),
            ]
            m.next = "FLOOR"
        with m.State("FLOOR"):
            with m.If(state.rate < gains.min_rate):
                m.d.sync += state.rate.eq(gains.min_rate)
            m.next = "DIVIDE"

    def _answer_states(self, m: Module, former: Signal) -> None:
        rate, limits = self._owner.state.rate, self.limits
        m.submodules.divider = divider = Divider(messages.GAP_BITS, RATE_BITS)
        m.d.comb += [divider.dividend.eq(GAP_AT_ONE_MBPS), divider.divisor.eq(rate)]
        with m.State("DIVIDE"):
            m.next = "IDLE"
            with m.If(rate != former):
                m.d.comb += divider.start.eq(rate != 0)
                m.next = "ANSWER"
        with m.State("ANSWER"), m.If(~divider.busy & ~limits.valid):
            m.d.sync += [limits.valid.eq(1), limits.p.qp.eq(self._owner.row), limits.p.rate.eq(rate)]
            m.d.sync += limits.p.gap.eq(Mux(rate, divider.quotient, 0))
            m.next = "IDLE"
