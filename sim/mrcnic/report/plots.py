"""The charts of one run. Each function gives those for which the run has something to show."""

from collections.abc import Iterator, Sequence

import numpy

from mrcnic.report.chart import COLOURS, GREY, RED, Band, Chart, Heatmap, Line
from mrcnic.report.view import View, coarse, top
from mrcnic.run.timeline import mean

Panels = Iterator[Chart | Heatmap]

TIME = "Time (us)"
SHOWN_LINES = 4
SHOWN_ROWS = 18
CDF_POINTS = 200


def goodput(view: View) -> Panels:
    values, jobs = view.series["goodput_gbps"].values, view.plan.jobs
    lines = [Line("", view.time_us, coarse(values.sum(axis=0)), filled=True)]
    hosts = [host for job in jobs for host in job.hosts]
    if 1 < len(jobs) < len(COLOURS) and len(set(hosts)) == len(hosts):
        rows = {job.name: numpy.isin(view.network.present_hosts, job.hosts) for job in jobs}
        lines += (Line(name, view.time_us, coarse(values[own].sum(axis=0))) for name, own in rows.items())
    yield _chart(view, "Goodput of all hosts", "Gb/s", lines)


def link_load(view: View) -> Panels:
    """The links that have a fault beside the others of their tiers, or else each tier."""
    load = coarse(view.load)
    of_links = numpy.maximum(load[::2], load[1::2])
    tiers, faulty = view.link_tiers[::2], view.faulty[::2]
    healthy = numpy.isin(tiers, tiers[faulty]) & ~faulty
    if healthy.any():
        groups = {"with a fault": (faulty, RED), "others of the same tier": (healthy, COLOURS[0])}
    else:
        names = ("of hosts", "above the leaves", "above the spines")
        groups = {name: (tiers == tier, COLOURS[tier]) for tier, name in enumerate(names)}
    lines = [
        Line(f"{name} ({rows.sum():,})", view.time_us, of_links[rows].mean(axis=0).clip(max=100), colour)
        for name, (rows, colour) in groups.items()
        if rows.any()
    ]
    yield _chart(view, "Mean load of the links, in their busier direction", "%", lines)


def link_map(view: View) -> Panels:
    load, third = view.mean_load, SHOWN_ROWS // 3
    hit = top(view.faulty * (view.totals("fault_drops") + load / 100), third)
    ranked = [*hit, *top(load * (view.link_tiers > 0), third), *top(load, SHOWN_ROWS)]
    rows = list(dict.fromkeys(ranked))[:SHOWN_ROWS]
    rows.sort(key=lambda row: (row not in hit, -view.link_tiers[row], row))
    which = f"Load of {_few(rows, 'busiest' + ' or hardest hit' * bool(hit), len(load))} link directions"
    if rows:
        yield _heatmap(view, which, "link_gbps", rows, view.load, 100, "% full")


def windows(view: View) -> Panels:
    base_us = view.plan.nscc.base_rtt_ns / 1000
    target_us = base_us + view.plan.nscc.target_ns / 1000
    for name, title, unit, scale in (
        ("cwnd_bytes", "Window", "KB", 1000),
        ("rtt_us", "Round trip", "us", 1),
        ("dcqcn_gbps", "DCQCN's rate", "Gb/s", 1),
    ):
        series = view.series.get(name)
        if not series or not numpy.isfinite(series.values).any():
            continue
        known = numpy.isfinite(series.values).any(axis=1)
        rows, qps = [row for row in view.slowest_qps if known[row]][:SHOWN_LINES], int(known.sum())
        lines = [Line(series.subjects[row], view.time_us, coarse(series.values[row]) / scale) for row in rows]
        if qps > len(rows):
            title += f" of {_few(rows, 'slowest', qps)} QPs"
            lines.append(Line("mean of all", view.time_us, mean(coarse(series.values)) / scale, "#222"))
        if name == "rtt_us":
            lines.append(Line("target", (0, view.end_us), (target_us, target_us), GREY, dashed=True))
        yield _chart(view, title, unit, lines)


def queues(view: View) -> Panels:
    series = view.series["queue_bytes"]
    if rows := top(series.values.sum(axis=1), SHOWN_LINES):
        depths = coarse(series.values, highest=True) / 1000
        lines = [Line(series.subjects[row], view.time_us, depths[row]) for row in rows]
        lines.append(Line("deepest of all", view.time_us, depths.max(axis=0), GREY, dashed=True))
        outputs = sum(switch.ports for switch in view.network.switches)
        yield _chart(view, f"Depth of {_few(rows, 'fullest', outputs)} switch queues", "KB", lines)
    kinds = {
        "marks": ("ECN marks", COLOURS[0]),
        "trims": ("trims", COLOURS[1]),
        "switch_drops": ("drops in switches", COLOURS[3]),
        "fault_drops": ("lost to faults", RED),
        "pauses": ("PFC frames", COLOURS[2]),
        "retransmits": ("resends", GREY),
    }
    counts = {name: view.series[name].values.sum(axis=0) for name in kinds if name in view.series}
    lines = [
        Line(
            f"{words} ({counts[name].sum():,})", view.time_us, coarse(counts[name]) / view.interval_us, colour
        )
        for name, (words, colour) in kinds.items()
        if name in counts and counts[name].any()
    ]
    if lines:
        yield _chart(view, "Marks, trims and losses in the whole fabric", "Frames per us", lines)


def ev_states(view: View) -> Panels:
    states = {"evs_bad": ("assumed bad", COLOURS[3]), "evs_skipped": ("skipped for congestion", COLOURS[1])}
    lines = [
        Line(words, view.time_us, coarse(view.series[name].values.mean(axis=0)), colour, filled=True)
        for name, (words, colour) in states.items()
        if name in view.series and view.series[name].values.any()
    ]
    if lines:
        yield _chart(view, f"EVs that are not good, of each QP's {view.plan.qp.evs}", "Mean per QP", lines)


def ev_map(view: View) -> Panels:
    for name, words in (("evs_bad", "assumed bad"), ("evs_skipped", "skipped")):
        if (series := view.series.get(name)) and (rows := top(series.values.sum(axis=1), SHOWN_ROWS)):
            title = f"EVs {words}, in {_few(rows, 'worst', len(series.subjects))} QPs"
            yield _heatmap(view, title, name, rows, series.values, numpy.ceil(series.values.max()), "EVs")
            return


def completion_times(view: View) -> Panels:
    flows = view.results.flow_array()
    took_us = numpy.where(flows["status"] == "ok", flows["finish_us"] - flows["start_us"], numpy.nan)
    jobs = list(dict.fromkeys(flows["job"]))
    if 1 < len(jobs) <= len(COLOURS):
        lines = [Line(job or "other flows", *cumulative(took_us[flows["job"] == job])) for job in jobs]
    else:
        lines = [Line("measured", *cumulative(took_us))]
    if numpy.isfinite(took_us).any():
        yield distribution(
            [*lines, Line("each flow alone", *cumulative(flows["ideal_us"]), GREY, dashed=True)]
        )


def distribution(lines: Sequence[Line]) -> Chart:
    times = numpy.concatenate([numpy.asarray(line.x) for line in lines])
    wide = 0 < 30 * times.min() < times.max()
    return Chart(
        title="Flows that completed within a time",
        x_label="Time from a flow's start (us)",
        y_label="%",
        lines=lines,
        x_range=(times.min() / 1.2 if wide else 0, 1.05 * times.max()),
        log_x=wide,
        height=150,
    )


def cumulative(times: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The corners of a staircase, which a NaN keeps from reaching 100."""
    known = numpy.sort(times[numpy.isfinite(times)])
    ranks = numpy.linspace(1, len(known), min(len(known), CDF_POINTS)).round().astype(int)
    return known[ranks - 1].repeat(2), numpy.append(0, 100 * ranks / max(1, len(times))).repeat(2)[1:-1]


def _few(rows: Sequence[int], which: str, total: int) -> str:
    return f"the {len(rows)} {which} of {total:,}" if len(rows) < total else f"all {total}"


def time_chart(title: str, unit: str, lines: Sequence[Line], bands: Sequence[Band], end_us: float) -> Chart:
    return Chart(
        title=title, x_label=TIME, y_label=unit, lines=lines, bands=bands, x_range=(0, end_us), height=130
    )


def _chart(view: View, title: str, unit: str, lines: Sequence[Line]) -> Chart:
    return time_chart(title, unit, lines, view.bands, view.end_us)


def _heatmap(
    view: View, title: str, name: str, rows: list[int], values: numpy.ndarray, full: float, unit: str
) -> Heatmap:
    return Heatmap(
        title=title,
        x_label=TIME,
        unit=unit,
        labels=[view.series[name].subjects[row] for row in rows],
        values=coarse(values[rows]),
        step=view.step_us,
        full=full,
        x_range=(0, view.end_us),
        bands=view.bands,
    )
