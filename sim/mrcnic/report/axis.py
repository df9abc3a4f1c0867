"""Round numbers along the side of a plot, and where a value falls among them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, floor, log, log10

TICKS = 6
"""The most steps on an axis."""


@dataclass(frozen=True)
class Axis:
    """`low` is drawn at the coordinate `start`, and `high` at `end`."""

    low: float
    high: float
    start: float
    end: float
    logarithmic: bool = False

    def at(self, value: float) -> float:
        if self.logarithmic:
            share = log(value / self.low) / log(self.high / self.low)
        else:
            share = (value - self.low) / (self.high - self.low)
        return round(self.start + (self.end - self.start) * share, 1)

    def ticks(self, steps: int = TICKS) -> Mapping[float, str]:
        if self.logarithmic:
            decades = range(floor(log10(self.low)), ceil(log10(self.high)) + 1)
            factors: tuple[float, ...] = (1, 2, 5) if len(decades) <= 4 else (1,)
            factors = (1, 1.2, 1.5, 2, 3, 4, 5, 7) if self.high <= 5 * self.low else factors
            values = [factor * 10.0**decade for decade in decades for factor in factors]
        else:
            step = round_step((self.high - self.low) / steps)
            values = [n * step for n in range(floor(self.low / step), ceil(self.high / step) + 1)]
        slack = 1e-9 * (self.low if self.logarithmic else self.high - self.low)
        return {value: f"{value:,.10g}" for value in values if self.low - slack <= value <= self.high + slack}


def round_step(least: float) -> float:
    """The smallest of 1, 2 and 5 times a power of ten that is no less."""
    decade = 10.0 ** floor(log10(least))
    return next(factor * decade for factor in (1, 2, 5, 10) if factor * decade >= least * (1 - 1e-9))


def round_range(low: float, high: float, steps: int = TICKS) -> tuple[float, float]:
    """One that holds both, and begins and ends on a tick."""
    if high <= low:
        high = low + (abs(low) or 1)
    step = round_step((high - low) / steps)
    return floor(low / step) * step, ceil(high / step - 1e-9) * step


def round_log_range(low: float, high: float) -> tuple[float, float]:
    """The same for a logarithmic axis."""
    low = 1 / round_step(1 / low)
    return low, round_step(max(high, 2 * low))
