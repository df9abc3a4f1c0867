"""`report.html` and `timeline.svg`."""

from collections.abc import Callable, Iterator
from itertools import islice

from rich import filesize

from mrcnic.report import plots
from mrcnic.report.chart import COLOURS, LETTER, WIDTH, document, label, svg
from mrcnic.report.console import heading, offer_in_words, stop_in_words, tail_in_words
from mrcnic.report.findings import findings
from mrcnic.report.html import Html, bullets, note, page, picture, table, tag
from mrcnic.report.sizes import CAPTION, size_charts, varied_jobs
from mrcnic.report.text import count, figure, setting, shown, size
from mrcnic.report.topology import topology
from mrcnic.report.view import View, badness
from mrcnic.run import JobResult, Results

SHOWN_PROBLEMS = 8
SHOWN_FLOWS = 10
SHOWN_JOBS = 16
SHOWN_QPS = 4

Plot = Callable[[View], plots.Panels]
# The charts of each section, and what to say if there are none.
SECTIONS: dict[str, tuple[tuple[Plot, ...], str]] = {
    "Goodput": ((plots.goodput,), ""),
    "Link load": ((plots.link_load, plots.link_map), ""),
    "Windows and round trips": ((plots.windows,), "This run has no window and no round trip to show."),
    "Queues": ((plots.queues,), "No frame waited in a switch, and none was marked, trimmed or lost."),
    "EV states": ((plots.ev_states, plots.ev_map), "No EV was skipped or taken out of use."),
    "Completion times": ((plots.completion_times,), "No flow completed."),
}


def run_page(view: View) -> str:
    return page(view.results.name, _parts(view))


def timeline_svg(view: View) -> str:
    title = f"{view.results.name}: {_outcome(view.results)}"
    if not view.series:
        return document(WIDTH, 32, title, [label(8, 20, title, "start")])
    panels = (panel for plot in (plots.goodput, plots.link_load, plots.ev_states) for panel in plot(view))
    return svg(*panels, title=title, footer=heading(view.plan, view.results))


def _parts(view: View) -> Iterator[Html]:
    results = view.results
    yield note(heading(view.plan, results))
    yield _verdict(results)
    if found := findings(view):
        yield from (tag("h2", "What stands out"), bullets(found))
    if results.counters:
        yield table(
            [name.replace("_", " ") for name in results.totals], [map(shown, results.totals.values())]
        )
    yield from _jobs(results)
    yield from _sizes(results)
    drawing, caption = topology(view)
    yield from (tag("h2", "Topology"), picture(drawing), note(caption))
    yield from _sections(view)
    yield from _flows(results)
    yield from _stuck(results)
    settings = table(("key", "value"), ((key, setting(value)) for key, value in results.settings.items()))
    yield tag("details", tag("summary", "Settings"), settings)


def _outcome(results: Results) -> str:
    if not results.ok:
        good = sum(flow.status == "ok" for flow in results.flows)
        return f"FAILED, with {good:,} of {count(len(results.flows), 'flow')} delivered"
    if results.judged_by == "tail":
        return f"slowdown {results.arrivals_tail()[1]}"
    words, start_us = (
        filesize.decimal(sum(flow.delivered_bytes for flow in results.flows)),
        results.first_start_us,
    )
    if results.stopped_us is not None:
        words += f" by {results.stopped_us:,.10g} us"
    if results.completion_us is not None:
        words += f" in {results.completion_us - start_us:,.1f} us"
    if results.slowdown:
        words += f", {results.slowdown:.2f} times the ideal {results.ideal_us - start_us:,.1f} us"
    return words


def _verdict(results: Results) -> Html:
    items = results.problems[:SHOWN_PROBLEMS] + [
        f"Warning: {text}" for text in results.warnings[:SHOWN_PROBLEMS]
    ]
    if hidden := len(results.problems) + len(results.warnings) - len(items):
        items.append(f"... and {hidden:,} more in results.json")
    parts = [tag("p", "OK: " * results.ok + _outcome(results))]
    if results.ok and results.judged_by == "tail":
        parts = [tag("p", f"OK: slowdown {tail_in_words(results)}")]
    elif results.slowdown and results.first_start_us:
        parts.append(tag("p", f"Both count from the first start, at {results.first_start_us:,.1f} us."))
    if results.stopped_us is not None:
        parts.append(tag("p", f"Stopped {stop_in_words(results)}."))
    arrivals = [job for job in results.jobs if job.asked_load is not None][:SHOWN_JOBS]
    parts += (tag("p", f"{job.name}: {offer_in_words(job)}.") for job in arrivals)
    if results.ok:
        checked = results.checked_events
        held = "" if checked is None else f" The RTL agreed with the model in {checked:,} events."
        parts.append(tag("p", f"Every byte was compared, and the guards are intact.{held}"))
    return tag(
        "div", *parts, *[bullets(items)] * bool(items), css="verdict" if results.ok else "verdict failed"
    )


def _jobs(results: Results) -> Iterator[Html]:
    jobs = sorted(results.jobs, key=lambda job: -(job.slowdown or float("inf")))[:SHOWN_JOBS]
    if len(jobs) > 1 or any(job.busbw_gbps for job in jobs):
        rows = [_job_row(job) for job in jobs]
        titles = [title for title in rows[0] if any(row[title] is not None for row in rows)]
        yield from (
            tag("h2", "Jobs"),
            table(titles, ([shown(row[title]) for title in titles] for row in rows)),
        )
    if len(results.jobs) > len(jobs):
        yield note(f"The slowest {len(jobs)} of {len(results.jobs):,} jobs.")


def _job_row(job: JobResult) -> dict[str, object]:
    """Random arrivals have a tail in place of a time."""
    whole = {
        "iterations": job.iterations,
        "us each": job.time_us,
        "ideal us": job.ideal_us,
        "slowdown": job.slowdown,
        "busbw GB/s": job.busbw_gbps and job.busbw_gbps / 8,
    }
    tail = {"median flow slowdown": job.median_flow_slowdown, "p99 flow slowdown": job.p99_flow_slowdown}
    figures = whole | tail | dict.fromkeys(tail if job.asked_load is None else whole)
    status = "ok" if job.ok else "failed"
    return {"job": job.name, "kind": job.kind, "hosts": len(job.hosts), **figures, "status": status}


def _sizes(results: Results) -> Iterator[Html]:
    jobs = varied_jobs(results.flows)
    first = dict(islice(jobs.items(), len(COLOURS)))
    curves = {job * (len(results.jobs) > 1 or len(jobs) > 1): ranges for job, ranges in first.items()}
    if not (charts := size_charts({"Slowdown against flow size": curves})):
        return
    rows = (
        (job, size(each.min_bytes), size(each.max_bytes), each.flows, each.undelivered, each.median, each.p99)
        for job, ranges in first.items()
        for each in ranges
    )
    titles = ("job", "from", "to", "flows", "not delivered", "median", "99th percentile")
    some = f" These are the first {len(first)} of {len(jobs):,} jobs." * (len(jobs) > len(first))
    yield from (tag("h2", "Slowdown by size"), picture(svg(*charts)), note(CAPTION + some))
    yield table(titles, (map(shown, row) for row in rows))


def _sections(view: View) -> Iterator[Html]:
    if not view.series:
        yield note("The run ended during its set-up, so there is nothing to plot.")
        return
    longest = max(len(name) for series in view.series.values() for name in series.subjects)
    for title, (makers, otherwise) in SECTIONS.items():
        panels = [panel for plot in makers for panel in plot(view)]
        yield tag("h2", title)
        yield picture(svg(*panels, left=round(12 + LETTER * max(longest, 9)))) if panels else note(otherwise)
        if makers == (plots.goodput,):
            shaded = " Faults are shaded on every time axis." * bool(view.bands)
            yield note(f"Each point stands for {figure(view.step_us)} us; series.csv has them all.{shaded}")


def _flows(results: Results) -> Iterator[Html]:
    worst = sorted(results.flows, key=lambda flow: -badness(flow))[:SHOWN_FLOWS]
    titles = ("flow", "job", "src", "dst", "bytes", "start us", "finish us", "slowdown", "status")
    rows = (
        (f.id, f.job, f.src, f.dst, f.bytes, f.start_us, f.finish_us, f.slowdown, f.status) for f in worst
    )
    yield table(titles, (map(shown, row) for row in rows))
    if len(results.flows) > len(worst):
        yield note(f"The worst {len(worst)} of {len(results.flows):,} flows; flows.csv has them all.")


def _stuck(results: Results) -> Iterator[Html]:
    if not results.stuck:
        return
    qps = results.stuck[:SHOWN_QPS]
    ends = [
        (f"flow {qp.flows[0]}: {side}", getattr(qp, side)) for qp in qps for side in ("sender", "receiver")
    ]
    keys = dict.fromkeys(key for qp in qps for key in qp.sender)
    yield tag("h2", "Stuck QPs")
    yield table(
        ["", *(title for title, _ in ends)], ([key, *(end.get(key, "") for _, end in ends)] for key in keys)
    )
    if len(results.stuck) > len(qps):
        yield note(f"The first {len(qps)} of {len(results.stuck):,}; results.json has them all.")
