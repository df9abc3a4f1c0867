"""DCQCN's reaction point: the owner of each RC QP's rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import TIME_MASK
from mrcnic_model.lib.settings import Fields, QpTable
from mrcnic_model.messages import Command

_ALPHA_MASK = 0xFFFF
_MOST_COUNTED = 255
_MOST_INCREASES = 64
_GAP_AT_ONE_MBPS = (8000 << 24) // TICK_NS


class RateSignal(NamedTuple):
    """A CNP, or else a packet of that size sent."""

    qp: int
    cnp: bool
    size: int = 0


class Limit(NamedTuple):
    qp: int
    rate: int
    """In Mb/s. 0 lifts the limit."""
    gap: int
    """The ticks of one byte, times 2^24."""


@dataclass(slots=True)
class RateState:
    """The fields are those of `docs/roce.md`."""

    row: int
    context: Fields
    rate: int = 0
    target: int = 0
    alpha: int = 0
    periods: int = 0
    volumes: int = 0
    sent_bytes: int = 0
    decayed_at: int = 0
    increased_at: int = 0
    cut_at: int = 0

    def take(self, signal: RateSignal, gains: Fields, time: int) -> None:
        if self.rate:
            self._catch_up(gains, time, signal.size)
            if signal.cnp and time - self.cut_at & TIME_MASK >= gains.cut_ticks:
                self._cut(gains, time)
            elif self.rate >= gains.line_rate:
                self.rate = 0
        elif signal.cnp:
            self.rate = self.target = gains.line_rate
            self.alpha = gains.initial_alpha
            self._cut(gains, time)

    def _catch_up(self, gains: Fields, time: int, size: int) -> None:
        while self.alpha and time - self.decayed_at & TIME_MASK >= gains.alpha_ticks:
            self.alpha += -self.alpha >> gains.g_log
            self.decayed_at = self.decayed_at + gains.alpha_ticks & TIME_MASK
        for _ in range(_MOST_INCREASES):
            if time - self.increased_at & TIME_MASK < gains.increase_ticks:
                break
            self.increased_at = self.increased_at + gains.increase_ticks & TIME_MASK
            self.periods = min(self.periods + 1, _MOST_COUNTED)
            self._increase(gains)
        self.sent_bytes += size
        if self.sent_bytes and self.sent_bytes >= gains.increase_bytes:
            self.sent_bytes, self.volumes = 0, min(self.volumes + 1, _MOST_COUNTED)
            self._increase(gains)

    def _increase(self, gains: Fields) -> None:
        fewer, more = sorted((self.periods, self.volumes))
        if fewer > gains.threshold:
            self.target += (fewer - gains.threshold) * gains.hyper
        elif more > gains.threshold:
            self.target += gains.additive
        self.target = min(self.target, gains.line_rate)
        self.rate = self.rate + self.target + 1 >> 1

    def _cut(self, gains: Fields, time: int) -> None:
        if gains.clamp or self.periods or self.volumes:
            self.target = self.rate
        self.rate = max(self.rate - (self.rate * self.alpha >> 17), gains.min_rate)
        self.alpha += _ALPHA_MASK - self.alpha >> gains.g_log
        self.periods = self.volumes = self.sent_bytes = 0
        self.decayed_at = self.increased_at = self.cut_at = time


class Dcqcn(Owner):
    """Answers each signal that changes a QP's rate with its new limit."""

    KIND = "dcqcn"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.qps = QpTable(RateState)
        self.watch: Callable[[int, int], None] = lambda qp, rate: None
        """Is told of each change of a rate."""
        self._limits = shared.queues["rc_sender", "limit"]

    def on_command(self, command: Command, _: Sampled) -> RateState:
        self.watch(command.index, 0)
        return self.qps.load(command.index, command.argument)

    def on_signal(self, signal: RateSignal, sampled: Sampled) -> RateState:
        state = self.qps[signal.qp]
        former = state.rate
        state.take(signal, self._shared.dcqcn, sampled.time)
        if state.rate != former:
            self._limits.append(Limit(signal.qp, state.rate, state.rate and _GAP_AT_ONE_MBPS // state.rate))
            self.watch(signal.qp, state.rate)
        return state
