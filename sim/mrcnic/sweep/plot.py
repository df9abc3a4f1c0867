"""One figure of a sweep against its first dimension, with a line for each setting of the others."""

import numpy

from mrcnic.report.chart import COLOURS, Chart, Line, svg
from mrcnic.scenario.text import parse_number, parse_size
from mrcnic.sweep.grid import Dimension, combinations, label
from mrcnic.sweep.table import Sweep

_LOG_SPAN = 16
"""Values that span this factor get a logarithmic axis."""


def _numbers(dimension: Dimension) -> list[float] | None:
    """Its steps, if they are different numbers or sizes."""
    parsed = (parse_size(step[0]) or parse_number(step[0]) for step in dimension.steps)
    values = [float(value) for value in parsed if value is not None and value < 1e30]
    return values if len(dimension.keys) == 1 and len(set(values)) == len(dimension.steps) else None


def plot(sweep: Sweep, column: str) -> str:
    """A line is the mean of the seeds, and has a gap where one of them failed. Each seed is a dot."""
    first, *others = sweep.dimensions
    seeds = len(others.pop().steps) if others and others[-1].keys == ("seed",) else 1
    ok = sweep.array("ok")
    values = numpy.where(ok, sweep.array(column), numpy.nan).reshape(len(first.steps), -1, seeds)
    numbers = _numbers(first)
    x = numpy.array(numbers or range(len(first.steps)), dtype=float)
    order = numpy.argsort(x)
    lines = []
    for number, settings in enumerate(combinations(others)):
        colour, y = COLOURS[number % len(COLOURS)], values[order, number]
        lines += [
            Line(label(settings), x[order], y.mean(axis=1), colour, dashed=number // len(COLOURS) % 2 == 1),
            Line("", x[order].repeat(seeds), y.ravel(), colour, dots=True, joined=False),
        ]
    chart = Chart(
        title=sweep.notes(f"mean of {seeds} seeds" * (seeds > 1)),
        x_label=":".join(first.keys),
        y_label=column,
        lines=lines,
        x_range=(x.min(), x.max()) if numbers else (-0.5, len(x) - 0.5),
        x_ticks={place: ":".join(step) for place, step in zip(x.tolist(), first.steps, strict=True)},
        log_x=bool(numbers and 0 < _LOG_SPAN * x.min() <= x.max()),
        height=320,
    )
    unknown = int((numpy.isnan(values).ravel() & ok.ravel()).sum())
    why = ": too few flows" * column.endswith("_flow_slowdown")
    return svg(chart, footer=f"{unknown} of {ok.size} points have no {column}{why}." * bool(unknown))
