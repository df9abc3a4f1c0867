"""What a benchmark finds, and its JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from statistics import mean
from typing import Any

FORMAT = 1


def shown(value: float) -> str:
    return f"{value:,.{0 if value == int(value) else 3 if value < 10 else 2 if value < 100 else 1}f}"


@dataclass(frozen=True)
class Reference:
    """What a figure is compared with, in the figure's unit."""

    name: str
    value: float


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    reference: Reference | None = None
    at_least: float | None = None
    at_most: float | None = None
    worst: float | None = None
    """Of the seeds, if `value` is their mean."""

    @classmethod
    def of_seeds(
        cls,
        name: str,
        values: Iterable[float],
        unit: str = "",
        reference: Reference | None = None,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> "Figure":
        """The worst is the highest, unless the target is a least value."""
        each = list(values)
        worst = max(each) if at_least is None else min(each)
        return cls(name, mean(each), unit, reference, at_least, at_most, worst)

    @property
    def met(self) -> bool | None:
        """None if it has no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most


@dataclass(frozen=True, kw_only=True)
class Curve:
    """Goodput in Gb/s, and its reference, at each `x`."""

    title: str
    x_label: str
    reference_name: str
    x: list[float]
    gbps: list[float]
    reference_gbps: list[float]


Findings = Iterator[Figure | Curve]


@dataclass(kw_only=True)
class Reading:
    """One benchmark's result. A run that fails ends it, with the figures so far and a `problem`."""

    name: str
    description: str
    backend: str
    checked: bool = False
    seeds: int | None = None
    """Their number, if it was not left to the benchmark."""
    clock_mhz: float | None = None
    figures: list[Figure] = field(default_factory=list)
    curve: Curve | None = None
    problem: str | None = None
    cycles: int = 0
    cpu_s: float = 0

    @property
    def missed(self) -> list[Figure]:
        return [figure for figure in self.figures if figure.met is False]

    @property
    def ok(self) -> bool:
        return not (self.missed or self.problem)

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "name": self.name,
            "description": self.description,
            "backend": self.backend,
            "checked": self.checked,
            "seeds": self.seeds,
            "clock_mhz": self.clock_mhz,
            "clock": "assumed",
            "ok": self.ok,
            "problem": self.problem,
            "figures": [asdict(figure) | {"met": figure.met} for figure in self.figures],
            "curve": self.curve and asdict(self.curve),
            "speed": {"cycles": self.cycles, "cpu_s": round(self.cpu_s, 3)},
        }
