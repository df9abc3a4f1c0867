"""The field's standard figure: slowdown against flow size, at the median and in the tail."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import nan, sqrt

from mrcnic.report.chart import COLOURS, GREY, Chart, Line
from mrcnic.report.text import size
from mrcnic.run.slowdown import LEAST_FLOWS, Measured, SizeRange, by_job, by_size

Curves = Mapping[str, Sequence[SizeRange]]
"""By the name of each job, or of each run."""

NO_JOB = "other flows"
CAPTION = (
    f"Slowdown is a delivered flow's time over its ideal time alone. A median needs {LEAST_FLOWS[50]} flows,"
    f" and a 99th percentile {LEAST_FLOWS[99]}."
)
_KEY = (
    Line("solid: median", (), (), GREY, dots=True),
    Line("dashed: 99th percentile", (), (), GREY, dots=True, dashed=True),
)
_MOST_TOGETHER = 3
"""With more curves, their medians and their tails get a chart each."""


def varied_jobs(flows: Iterable[Measured]) -> Curves:
    """The ranges of each job whose flows differ enough in size to make a curve."""
    jobs = {job or NO_JOB: by_size(own) for job, own in by_job(flows).items()}
    return {
        job: ranges
        for job, ranges in jobs.items()
        if len(ranges) > 1 and ranges[-1].max_bytes >= 2 * ranges[0].min_bytes
    }


def size_charts(panels: Mapping[str, Curves], names: Sequence[str] = ()) -> list[Chart]:
    """Charts for each title that has something to draw, all on the same axes.

    A curve's place in `names` decides its colour.
    """
    names = names or list(dict.fromkeys(name for curves in panels.values() for name in curves))
    drawn = [each for curves in panels.values() for own in curves.values() for each in own if each.median]
    if not drawn:
        return []
    low, high = min(map(_middle, drawn)) / 1.5, 1.5 * max(map(_middle, drawn))
    slowdowns = [value for each in drawn for value in (each.median, each.p99) if value]
    factors = (1, 2, 5) if high < 1000 * low else (1,)
    ticks = (factor * 10**power for power in range(19) for factor in factors)
    chart = Chart(
        title="",
        x_label="Flow size",
        y_label="Slowdown",
        lines=(),
        x_range=(low, high),
        x_ticks={tick: size(tick) for tick in ticks if low <= tick <= high},
        log_x=True,
        log_y_range=(min(1, *slowdowns), max(slowdowns)),
        height=200,
    )
    charts = []
    for title, curves in panels.items():
        medians, tails = (list(_lines(curves, names, tail=tail)) for tail in (False, True))
        if tails and len(curves) <= _MOST_TOGETHER:
            lines = [*medians, *(replace(line, label="") for line in tails), *_KEY]
            charts.append(replace(chart, title=title, lines=lines))
        else:
            parts = (("median", medians), ("99th percentile", tails))
            charts += (replace(chart, title=f"{title}: {name}", lines=own) for name, own in parts if own)
    return charts


def _middle(sizes: SizeRange) -> float:
    return sqrt(max(sizes.min_bytes, 1) * max(sizes.max_bytes, 1))


def _lines(curves: Curves, names: Sequence[str], *, tail: bool) -> Iterator[Line]:
    """The colour tells the curve, and the dashes the percentile."""
    for name, ranges in curves.items():
        if any(values := [each.p99 if tail else each.median for each in ranges]):
            colour, x = COLOURS[names.index(name) % len(COLOURS)], [_middle(each) for each in ranges]
            yield Line(name, x, [value or nan for value in values], colour, dots=True, dashed=tail)
