"""Line charts and heat maps as SVG, which needs no script, style sheet or font file.

Every run draws a dozen, so they are written directly: a plotting library takes longer to import.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import isfinite

import numpy
from numpy.typing import ArrayLike

from mrcnic.report.axis import Axis, round_log_range, round_range
from mrcnic.report.text import escape, figure

COLOURS = ("#0b62a4", "#e08214", "#1b9e77", "#984ea3", "#8c613c", "#56b4e9", "#e7298a", "#7f8c00")
GREY, RED = "#777", "#d62728"
BLUES = ("#eef3f8", "#d3e3f3", "#afd0e8", "#82b8db", "#559dcc", "#307ebc", "#135fa7", "#08306b")
WIDTH, MARGIN = 760, 24
LETTER = 6.6
"""About the width of one."""


@dataclass(frozen=True)
class Line:
    """It has a gap wherever `y` is NaN or None. Without a colour it takes the next of `COLOURS`."""

    label: str
    x: ArrayLike
    y: ArrayLike
    colour: str | None = None
    dashed: bool = False
    dots: bool = False
    joined: bool = True
    filled: bool = False


@dataclass(frozen=True)
class Band:
    """A shaded stretch of the x axis."""

    start: float
    stop: float
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Chart:
    """The y axis includes 0, or is logarithmic and includes `log_y_range`.

    `x_ticks` puts labels of one's own at those values.
    """

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    bands: Sequence[Band] = ()
    x_range: tuple[float, float] | None = None
    x_ticks: Mapping[float, str] | None = None
    log_x: bool = False
    log_y_range: tuple[float, float] | None = None
    height: int = 240


@dataclass(frozen=True, kw_only=True)
class Heatmap:
    """`values` has a row for each label, and columns of `step` from 0. `full` gets the darkest colour."""

    title: str
    x_label: str
    unit: str
    labels: Sequence[str]
    values: numpy.ndarray
    step: float
    full: float
    x_range: tuple[float, float]
    bands: Sequence[Band] = ()


def svg(
    *panels: Chart | Heatmap, title: str = "", footer: str = "", left: int = 72, width: int = WIDTH
) -> str:
    """The panels, one above the other. `left` is the room for the labels of their y axes."""
    parts, top = [], 0.0
    if title:
        parts, top = [label(8, 22, title, "start", 'font-size="15" font-weight="bold"')], 30
    for panel in panels:
        canvas = _Canvas(left, width - MARGIN, top)
        canvas.chart(panel) if isinstance(panel, Chart) else canvas.heatmap(panel)
        parts += canvas.parts
        top = canvas.top
    if footer:
        parts.append(label(8, top + 8, footer, "start", f'fill="{GREY}"'))
        top += 16
    return document(width, top, title or panels[0].title, parts)


def document(width: float, height: float, title: str, parts: Sequence[str]) -> str:
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:g} {height:g}" width="{width:g}" '
        f'role="img" aria-label="{escape(title)}" font-family="sans-serif" font-size="11" fill="#222">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def label(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def colour_scale(right: float, y: float, full: float, unit: str) -> list[str]:
    """The key to `BLUES`, which ends at `right`."""
    words = f"{figure(full)} {unit}"
    x = right - LETTER * len(words) - 12 * len(BLUES)
    boxes = [f'<path d="M{x + 12 * n:g} {y - 9:g}h12v10h-12z" fill="{c}"/>' for n, c in enumerate(BLUES)]
    return [label(x - 4, y, "0", "end"), *boxes, label(x + 12 * len(BLUES) + 4, y, words, "start")]


def shades(values: ArrayLike, full: float) -> numpy.ndarray:
    """The index in `BLUES` of each value, or -1 for NaN."""
    levels = numpy.rint(numpy.clip(numpy.asarray(values) / (full or 1), 0, 1) * (len(BLUES) - 1))
    return numpy.nan_to_num(levels, nan=-1).astype(int)


class _Canvas:
    """Draws one panel downwards from `top`, and moves that."""

    def __init__(self, left: float, right: float, top: float) -> None:
        self.left, self.right, self.top = left, right, top
        self.parts: list[str] = []

    def chart(self, chart: Chart) -> None:
        lines = [(line, line.colour or COLOURS[n % len(COLOURS)]) for n, line in enumerate(chart.lines)]
        points = [_points(line, chart.log_x) for line in chart.lines]
        xs, ys = numpy.concatenate([numpy.empty((2, 0)), *points], axis=1)
        xs, ys = xs[numpy.isfinite(ys)], ys[numpy.isfinite(ys)]
        low, high = chart.x_range or ((float(xs.min()), float(xs.max())) if len(xs) else (1, 1))
        if high <= low:
            low, high = (low / 2, 2 * low) if chart.log_x else (low - 1, low + 1)
        self._title(chart.title)
        self._legend(lines)
        x, steps = Axis(low, high, self.left, self.right, chart.log_x), min(6, chart.height // 24)
        y_range = round_range(ys.min(initial=0), ys.max(initial=0), steps)
        if chart.log_y_range:
            y_range = round_log_range(*chart.log_y_range)
        y = Axis(*y_range, self.top + chart.height, self.top, bool(chart.log_y_range))
        for value, words in y.ticks(steps).items():
            self.parts.append(f'<path d="M{x.start:g} {y.at(value):g}H{x.end:g}" stroke="#e4e4e4"/>')
            self.parts.append(label(x.start - 6, y.at(value) + 4, words, "end"))
        self.parts.append(label(-(y.start + y.end) / 2, x.start - 54, chart.y_label, style=_UPRIGHT))
        self._bands(chart.bands, x, chart.height)
        for (line, colour), own in zip(lines, points, strict=True):
            self.parts += _draw(line, colour, own, x, y)
        self._x_axis(x, chart.height, chart.x_label, chart.x_ticks)

    def heatmap(self, heatmap: Heatmap) -> None:
        self._title(heatmap.title)
        self.parts += colour_scale(self.right, self.top - 12, heatmap.full, heatmap.unit)
        x, pitch = Axis(*heatmap.x_range, self.left, self.right), 13
        strokes: dict[int, list[str]] = {}
        for row, levels in enumerate(shades(heatmap.values, heatmap.full).tolist()):
            middle, column = self.top + pitch * row + pitch // 2, 0
            self.parts.append(label(x.start - 6, middle + 4, heatmap.labels[row], "end"))
            for level, run in groupby(levels):
                start, column = column, column + len(list(run))
                begin, end = (round(min(x.at(heatmap.step * edge), x.end)) for edge in (start, column))
                strokes.setdefault(level, []).append(f"M{begin} {middle:g}H{end}")
        for level in sorted(strokes.keys() - {-1}):
            path = "".join(strokes[level])
            self.parts.append(f'<path d="{path}" stroke="{BLUES[level]}" stroke-width="{pitch - 1}"/>')
        self._bands([Band(band.start, band.stop) for band in heatmap.bands], x, pitch * len(heatmap.labels))
        self._x_axis(x, pitch * len(heatmap.labels), heatmap.x_label, None)

    def _title(self, title: str) -> None:
        self.parts.append(label(8, self.top + 18, title, "start", 'font-size="13" font-weight="bold"'))
        self.top += 30

    def _legend(self, lines: Sequence[tuple[Line, str]]) -> None:
        x = self.left
        named = [(line, colour) for line, colour in lines if line.label]
        for line, colour in named:
            width = 34 + LETTER * len(line.label)
            if x > self.left and x + width > self.right + MARGIN:
                x, self.top = self.left, self.top + 15
            stroke = _stroke(line, colour, 1.6 if line.dots else 3)
            self.parts.append(f'<path d="M{x:g} {self.top + 2:g}h18" {stroke}/>')
            self.parts += [f"<g>{_dot(line, colour, x + 9, self.top + 2)}</g>"] * line.dots
            self.parts.append(label(x + 22, self.top + 6, line.label, "start"))
            x += width
        self.top += 16 if named else 0

    def _bands(self, bands: Sequence[Band], x: Axis, height: float) -> None:
        taken_until = 0.0
        for band in bands:
            if band.start >= x.high or band.stop <= x.low:
                continue
            start, stop = x.at(max(band.start, x.low)), x.at(min(band.stop, x.high))
            self.parts.append(
                f'<rect class="band" x="{start:g}" y="{self.top:g}" width="{max(stop - start, 1):g}" '
                f'height="{height:g}" fill="{RED}" fill-opacity=".08" stroke="{RED}" stroke-opacity=".4"/>'
            )
            if band.label and start >= taken_until:
                start = min(start + 4, x.end - LETTER * len(band.label))
                self.parts.append(label(start, self.top + height - 5, band.label, "start", f'fill="{RED}"'))
                taken_until = start + LETTER * len(band.label)

    def _x_axis(self, x: Axis, height: float, words: str, ticks: Mapping[float, str] | None) -> None:
        y, taken_until = self.top + height, -100.0
        self.parts.append(f'<path d="M{x.start:g} {y:g}H{x.end:g}" stroke="{GREY}"/>')
        for value, name in sorted((ticks or x.ticks(8)).items()):
            if (value > 0 or not x.logarithmic) and x.at(value) - LETTER * len(name) / 2 >= taken_until:
                self.parts.append(f'<path d="M{x.at(value):g} {y:g}v4" stroke="{GREY}"/>')
                self.parts.append(label(x.at(value), y + 16, name))
                taken_until = x.at(value) + LETTER * (len(name) / 2 + 1)
        if words:
            self.parts.append(label((x.start + x.end) / 2, y + 31, words))
        self.top = y + (38 if words else 22)


_UPRIGHT = 'transform="rotate(-90)"'


def _points(line: Line, log_x: bool) -> numpy.ndarray:
    """A row of x above one of y, which is NaN for what cannot be drawn."""
    points = numpy.array([line.x, line.y], dtype=float)
    points[1, ~numpy.isfinite(points[0]) | (log_x & (points[0] <= 0))] = numpy.nan
    return points


def _stroke(line: Line, colour: str, width: float) -> str:
    return f'stroke="{colour}" stroke-width="{width}"' + ' stroke-dasharray="5 4"' * line.dashed


def _dot(line: Line, colour: str, x: float, y: float) -> str:
    """A dashed line's are hollow, so that one which stands alone can be told."""
    paint = f'fill="white" stroke="{colour}" stroke-width="1.4"' if line.dashed else f'fill="{colour}"'
    return f'<circle cx="{x:g}" cy="{y:g}" r="3" {paint}/>'


def _draw(line: Line, colour: str, points: numpy.ndarray, x: Axis, y: Axis) -> Iterator[str]:
    shown = groupby(points.T.tolist(), lambda point: isfinite(point[1]))
    runs = [[(x.at(a), y.at(b)) for a, b in run] for finite, run in shown if finite]
    if line.dots:
        yield from (_dot(line, colour, a, b) for run in runs for a, b in run)
    if not (line.joined and runs):
        return
    # A point on the level between its neighbours adds nothing, and `h0` shows one that stands alone.
    paths = [
        "M" + " ".join(f"{a:g},{b:g}" for n, (a, b) in enumerate(run) if not _is_level(run, n)) + "h0"
        for run in runs
    ]
    if line.filled:
        areas = (f"{path}V{y.at(0):g}H{run[0][0]:g}z" for path, run in zip(paths, runs, strict=True))
        yield f'<path d="{"".join(areas)}" fill="{colour}" fill-opacity=".15"/>'
    ends = 'stroke-linejoin="round"' + ' stroke-linecap="round"' * (not line.dashed)
    yield f'<path class="line" d="{"".join(paths)}" fill="none" {ends} {_stroke(line, colour, 1.6)}/>'


def _is_level(run: Sequence[tuple[float, float]], n: int) -> bool:
    return 0 < n < len(run) - 1 and run[n - 1][1] == run[n][1] == run[n + 1][1]
