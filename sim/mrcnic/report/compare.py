"""`mrcnic compare`: stored runs side by side, in the terminal and on a page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy
from rich.console import Console
from rich.table import Table

from mrcnic.errors import InputError
from mrcnic.files import prepare_folder, write_whole
from mrcnic.report.chart import COLOURS, Chart, Line, svg
from mrcnic.report.html import Html, bullets, note, page, picture, table, tag
from mrcnic.report.names import ABSENT, own_parts, run_names, telling_rows
from mrcnic.report.plots import cumulative, distribution, time_chart
from mrcnic.report.sizes import CAPTION, NO_JOB, size_charts, varied_jobs
from mrcnic.report.stored import Stored, read_run
from mrcnic.report.text import printable, setting, shown
from mrcnic.report.view import bands, coarse
from mrcnic.run.slowdown import SizeRange, Tail, by_job

MOST_RUNS = 2 * len(COLOURS)
# The title and unit of each chart, and what its series is divided by. None makes a count a rate.
CHARTS = {
    "goodput_gbps": ("Goodput of all hosts", "Gb/s", 1),
    "cwnd_bytes": ("Mean window", "KB", 1000),
    "rtt_us": ("Mean round trip", "us", 1),
    "dcqcn_gbps": ("Mean rate of DCQCN", "Gb/s", 1),
    "queue_bytes": ("Deepest switch queue", "KB", 1000),
    "marks": ("ECN marks", "Frames per us", None),
    "trims": ("Trims", "Frames per us", None),
    "switch_drops": ("Drops in switches", "Frames per us", None),
    "fault_drops": ("Frames lost to faults", "Frames per us", None),
    "pauses": ("PFC frames", "Frames per us", None),
    "retransmits": ("Resends", "Frames per us", None),
    "evs_bad": ("EVs assumed bad, in all QPs", "EVs", 1),
}

Runs = Mapping[str, Stored]
Rows = list[list[str]]


def compare(paths: Sequence[Path], out: Path) -> Path:
    """Print the table, and return the path of the page."""
    folders = list(dict.fromkeys(map(str, paths)))
    if not 2 <= len(folders) <= MOST_RUNS:
        raise InputError(f"name 2 to {MOST_RUNS} different runs to compare, not {len(folders)}")
    stored = [read_run(Path(folder)) for folder in folders]
    prepare_folder(out, "compare.html")
    settings = _differences(stored)
    figures, telling = _figures(stored), telling_rows(settings)
    runs = dict(zip(run_names(telling, folders), stored, strict=True))
    titles = [", ".join(row[0] for row in telling), *run_names(telling, folders, keys=False)]
    places = bullets(f"{name}: {folder}" for name, folder in zip(runs, folders, strict=True))
    parts = [*_parts(runs, titles, figures, settings), tag("h2", "Folders"), places]
    write_whole(out / "compare.html", page("Runs compared", parts))

    terminal = Table(box=None, pad_edge=False)
    for name in ("", *runs):
        terminal.add_column(printable(name).replace(", ", "\n"), justify="right" if name else "left")
    for row in [["folder", *own_parts(folders)], *settings, [], *figures]:
        terminal.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False, width=10_000).print(terminal)
    return out / "compare.html"


def _side_by_side(
    columns: Sequence[Mapping[str, object]], show: Callable[[object], str], absent: object
) -> Rows:
    keys = dict.fromkeys(key for column in columns for key in column)
    return [[key, *(show(column.get(key, absent)) for column in columns)] for key in keys]


def _differences(runs: Sequence[Stored]) -> Rows:
    columns = [{"scenario": run.name, "backend": run.backend, **run.settings} for run in runs]
    return [row for row in _side_by_side(columns, setting, ABSENT) if len(set(row[1:])) > 1]


def _figures(runs: Sequence[Stored]) -> Rows:
    """Where flows keep arriving the last finish says little, so it is held against nothing."""
    columns = []
    for run in runs:
        column: dict[str, object] = {
            "verdict": "ok" if run.ok else "FAILED",
            "flows delivered": f"{sum(flow.status == 'ok' for flow in run.flows):,} of {len(run.flows):,}",
            "completion us": run.completion_us,
        }
        if any(each.stopped_us is not None for each in runs):
            column["stopped at us"] = run.stopped_us
        if not run.has_arrivals:
            change = None if run is runs[0] else _change(run, runs[0])
            column |= {"against the first": change, "ideal us": run.ideal_us, "slowdown": run.slowdown}
        totals = {name.replace("_", " "): total for name, total in run.totals.items()}
        columns.append(column | _job_figures(run) | totals)
    return _side_by_side(columns, shown, None)


def _change(run: Stored, first: Stored) -> str | None:
    took_us, first_us = ((r.completion_us or 0) - r.first_start_us if r.ok else 0 for r in (run, first))
    return f"{took_us / first_us - 1:+.1%}" if took_us > 0 and first_us > 0 else None


def _job_figures(run: Stored) -> dict[str, object]:
    figures: dict[str, object] = {}
    jobs, flows_of = {job.name: job for job in run.jobs}, by_job(run.flows)
    for name, flows in flows_of.items():
        tail, job = Tail.of(flows), jobs.get(name or "")
        of_job = f" of {name or NO_JOB}" * (len(flows_of) > 1)
        if job and job.kind == "poisson":
            figures[f"offered load{of_job}"] = job.offered_load and f"{job.offered_load:.3g}"
            figures[f"mean flow bytes{of_job}"] = round(sum(flow.bytes for flow in flows) / len(flows))
        for words, value in (("median", tail.median), ("p99", tail.p99), ("worst", tail.worst)):
            figures[f"{words} flow slowdown{of_job}"] = value
        if job and job.busbw_gbps:
            figures[f"busbw GB/s of {name}"] = job.busbw_gbps / 8
    return figures


def _parts(runs: Runs, titles: Sequence[str], figures: Rows, settings: Rows) -> Iterator[Html]:
    yield table(titles, figures)
    if problems := [f"{name}: {run.problems[0]}" for name, run in runs.items() if run.problems]:
        yield tag("div", tag("p", "Failed runs"), bullets(problems), css="verdict failed")
    yield tag("h2", "Settings that differ")
    yield table(titles, settings) if settings else note("None.")
    if charts := _size_charts(runs):
        yield from (tag("h2", "Slowdown by size"), picture(svg(*charts)), note(CAPTION))
    if charts := list(_charts(runs)):
        yield from (tag("h2", "Plots"), picture(svg(*charts)))
    if any(chart.bands for chart in charts):
        yield note("The faults of all runs are shaded.")


def _size_charts(runs: Runs) -> list[Chart]:
    """For each job, and for as many runs at a time as there are colours."""
    panels: dict[str, dict[str, Sequence[SizeRange]]] = {}
    for number, (name, run) in enumerate(runs.items()):
        for job, ranges in islice(varied_jobs(run.flows).items(), MOST_RUNS):
            title = "Slowdown against flow size" + f", of {job}" * (len(run.jobs) > 1)
            panels.setdefault(title + ", continued" * (number >= len(COLOURS)), {})[_legend(name)] = ranges
    return size_charts(panels, [_legend(name) for name in runs])


def _legend(name: str) -> str:
    return name if len(name) <= 90 else f"{name[:40]}...{name[-47:]}"


def _charts(runs: Runs) -> Iterator[Chart]:
    def line(name: str, x: numpy.ndarray, y: numpy.ndarray) -> Line:
        lap, colour = divmod(list(runs).index(name), len(COLOURS))
        return Line(_legend(name), x, y, COLOURS[colour], dashed=lap > 0)

    timelines = {name: run.timeline for name, run in runs.items() if run.timeline}
    lengths = (t.interval_us * len(values) for t in timelines.values() for values in t.series.values())
    end_us = max(lengths, default=0)
    shaded = bands((dict(fault) for timeline in timelines.values() for fault in timeline.faults), end_us)
    for key, (title, unit, divisor) in CHARTS.items():
        lines = []
        for name, timeline in timelines.items():
            if key in timeline.series:
                values = numpy.array(timeline.series[key], float) / (divisor or timeline.interval_us)
                time_us = (numpy.arange(len(values)) + 0.5) * timeline.interval_us
                lines.append(line(name, coarse(time_us), coarse(values, highest=key == "queue_bytes")))
        if any(numpy.nansum(numpy.asarray(one.y)) for one in lines):
            yield time_chart(title, unit, lines, shaded, end_us)
    steps = [line(name, *cumulative(_durations_us(run))) for name, run in runs.items()]
    if any(numpy.size(one.x) for one in steps):
        yield distribution(steps)


def _durations_us(run: Stored) -> numpy.ndarray:
    times = [(flow.start_us, flow.finish_us if flow.status == "ok" else None) for flow in run.flows]
    return numpy.diff(numpy.array(times, float).reshape(-1, 2)).ravel()
