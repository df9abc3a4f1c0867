"""Slowdown against flow size at each setting of a sweep, with the flows of its seeds taken together."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, fields
from itertools import islice
from typing import Any, NamedTuple

from mrcnic.report.chart import COLOURS, WIDTH, document, label, svg
from mrcnic.report.sizes import CAPTION, Curves, size_charts, varied_jobs
from mrcnic.report.text import csv_text
from mrcnic.run.slowdown import SizeRange
from mrcnic.sweep import grid
from mrcnic.sweep.table import FORMAT, Row, Sweep

MOST_PANELS = 8


class _Flow(NamedTuple):
    bytes: int
    job: str | None
    slowdown: float | None


class BySize:
    """`results_of` gives the contents of a row's `results.json`."""

    def __init__(self, sweep: Sweep, results_of: Callable[[Row], dict[str, Any]]) -> None:
        self._sweep = sweep
        self._dimensions = [each for each in sweep.dimensions if each.keys != ("seed",)]
        every = list(grid.combinations(self._dimensions))
        self._seeds, rows = len(sweep.rows) // len(every), iter(sweep.rows)
        self._points: list[tuple[grid.Settings, Curves]] = []
        self._loads: list[set[float | None]] = []
        for settings in every:
            own = list(islice(rows, self._seeds))
            self._loads.append({row.get("offered_load") for row in own})
            # As in the sweep's other plot, a seed that failed is not hidden behind the rest.
            stored = map(results_of, own) if all(row["ok"] for row in own) else ()
            flows = (_Flow(*map(flow.get, _Flow._fields)) for results in stored for flow in results["flows"])
            self._points.append((settings, varied_jobs(flows)))

    def __bool__(self) -> bool:
        return any(jobs for _, jobs in self._points)

    def as_csv(self) -> str:
        return csv_text(self._rows())

    def _rows(self) -> Iterator[list[object]]:
        yield ["format", *self._points[0][0], "job", *(field.name for field in fields(SizeRange))]
        for settings, jobs in self._points:
            for job, ranges in jobs.items():
                yield from ([FORMAT, *settings.values(), job, *astuple(each)] for each in ranges)

    def as_svg(self) -> str:
        """With several dimensions, each step of the first has a panel."""
        outer = self._dimensions[0].keys if len(self._dimensions) > 1 else ()
        several_jobs = len({job for _, jobs in self._points for job in jobs}) > 1
        panels: dict[str, dict[str, Any]] = {}
        loads: defaultdict[str, list[float]] = defaultdict(list)
        for (settings, jobs), offered in zip(self._points, self._loads, strict=True):
            title = grid.label({key: settings[key] for key in outer}) or "Slowdown against flow size"
            inner = grid.label({key: value for key, value in settings.items() if key not in outer})
            loads[title] += filter(None, offered)
            for job, ranges in jobs.items():
                name = ", ".join(filter(None, (inner, job * several_jobs)))
                panels.setdefault(title, {})[name] = ranges
        names = list(dict.fromkeys(name for curves in panels.values() for name in curves))
        drawn = names[: len(COLOURS)]
        shown = {
            title + _offered(loads[title]): {name: curves[name] for name in drawn if name in curves}
            for title, curves in islice(panels.items(), MOST_PANELS)
        }
        notes = self._sweep.notes(f"flows of {self._seeds} seeds" * (self._seeds > 1))
        notes += "; the table has more" * (len(names) > len(drawn) or len(panels) > len(shown))
        if charts := size_charts(shown, drawn):
            return svg(*charts, title=notes, footer=CAPTION)
        return document(
            WIDTH, 32, notes, [label(8, 20, "Too few flows of different sizes have ended.", "start")]
        )


def _offered(loads: list[float]) -> str:
    ends = dict.fromkeys(f"{load:.2f}" for load in sorted(loads)[:1] + sorted(loads)[-1:])
    return f" (offered load {' to '.join(ends)})" * bool(loads)
