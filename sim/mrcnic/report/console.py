"""What `mrcnic run` shows: a progress bar, and a summary. Only a terminal pays for importing rich's."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, repeat
from math import inf

from rich import filesize

from mrcnic.columns import aligned
from mrcnic.report.switch_options import option_figures
from mrcnic.report.text import count
from mrcnic.run import FlowResult, JobResult, Progress, Results
from mrcnic.run.slowdown import Tail, by_job
from mrcnic.run.stall import StuckQp
from mrcnic.scenario import Plan

SHOWN_FLOWS = 8
SHOWN_PROBLEMS = 8
SHOWN_QPS = 4


@contextmanager
def progress_bar(plan: Plan) -> Iterator[Callable[[Progress], None] | None]:
    """A function that moves a bar on standard error, or None if that is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task = bar.add_task("", total=sum(flow.bytes for flow in plan.flows) or None)
    with ExitStack() as shown:

        def show(now: Progress) -> None:
            text = f"{now.now_us:,.0f} us, {now.finished_flows} of {len(plan.flows)} flows"
            bar.update(task, completed=now.placed_bytes, description=text)
            # Not before the traffic starts, so that no estimate includes a compilation.
            if not bar.live.is_started:
                bar.reset(task, description=text)
                shown.enter_context(bar)

        yield show


def print_summary(plan: Plan, results: Results) -> None:
    _stress(f"{results.name}: {heading(plan, results)}", "bold")
    print(*_flow_table(results.flows), sep="\n")
    for label, text in _figures(results):
        print(f"{label:<11} {text}")
    for qp in results.stuck[:SHOWN_QPS]:
        print(*_stuck_table(qp), sep="\n")
    if hidden := results.stuck[SHOWN_QPS:]:
        print(f"... and {count(len(hidden), 'more stuck QP')} in results.json")
    for warning in results.warnings:
        _stress(f"Warning: {warning}", "yellow")
    for problem in results.problems[:SHOWN_PROBLEMS]:
        _stress(f"FAILED: {problem}", "bold red")
    if unshown := results.problems[SHOWN_PROBLEMS:]:
        print(f"... and {count(len(unshown), 'more problem')} in results.json")
    if results.ok:
        total = filesize.decimal(sum(flow.delivered_bytes for flow in results.flows))
        _stress(f"OK: {total} delivered and compared, guards intact", "bold green")


def _stress(line: str, style: str) -> None:
    if sys.stdout.isatty():
        from rich.console import Console

        Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print(line, style=style)
    else:
        print(line)


def heading(plan: Plan, results: Results) -> str:
    hosts = len(plan.network.present_hosts)
    sizes = [
        count(len(plan.flows), "flow"),
        f"{hosts:,} of " * bool(plan.idle_hosts) + count(hosts + plan.idle_hosts, "host"),
        count(len(plan.switches), "switch", "es"),
    ]
    engine = "the RTL" if results.backend == "rtl" else "the model"
    clock = f"{results.clock_mhz:g} MHz (assumed)"
    return f"{', '.join(sizes)}, on {engine} at {clock}, seed {results.seed}"


def _flow_table(flows: Sequence[FlowResult]) -> Iterator[str]:
    """Every flow, or if they are many the failed and then the slowest."""
    shown = flows
    if len(flows) > SHOWN_FLOWS:
        shown = sorted(flows, key=lambda flow: (flow.start_us is None, -(flow.slowdown or inf)))[:SHOWN_FLOWS]
    rows = [["flow", "src", "dst", "bytes", "start us", "finish us", "slowdown"]]
    for flow in shown:
        times = (flow.start_us, flow.finish_us, flow.slowdown)
        figures = ("-" if value is None else f"{value:,.2f}" for value in times)
        rows.append([str(flow.id), str(flow.src), str(flow.dst), f"{flow.bytes:,}", *figures])
    yield from map("{}  {}".format, aligned(rows, left=0), ["status", *(flow.status for flow in shown)])
    if shown is not flows:
        yield f"The worst {SHOWN_FLOWS} of {len(flows):,} flows"


def _figures(results: Results) -> Iterator[tuple[str, str]]:
    if results.stopped_us is not None:
        yield "Stopped", stop_in_words(results)
    if results.ok and results.judged_by == "tail":
        yield "Slowdown", tail_in_words(results)
    elif results.slowdown:
        ideal = f"ideal {results.ideal_us:,.2f} us, slowdown {results.slowdown:.3f}"
        late = f" from the first start at {results.first_start_us:,.2f} us" * bool(results.first_start_us)
        yield "Completion", f"{results.completion_us:,.2f} us ({ideal}{late})"
    flows = by_job(results.flows)
    for job in results.jobs:
        if len(results.jobs) > 1 or job.kind not in ("permutation", "incast"):
            lines = _job_lines(job, Tail.of(flows[job.name]), alone=len(results.jobs) == 1)
            yield from zip(chain(["Job"], repeat("")), lines, strict=False)
    if results.counters:
        totals = [f"{name.replace('_', ' ')} {total:,}" for name, total in results.totals.items()]
        yield "Totals", ", ".join(totals)
    if results.faults:
        yield "Faults", ", ".join(f"{f.kind} hit {count(f.hits, 'frame')}" for f in results.faults)
    yield from option_figures(results)
    if results.event_counts:
        counts = results.event_counts.items()
        yield "Events", ", ".join(f"{kind.replace('_', ' ')} {total:,}" for kind, total in counts)
    if results.checked_events is not None:
        outcome = "a mismatch" if results.mismatch else "no mismatch"
        yield "Check", f"{results.checked_events:,} events held against the model, {outcome}"
    yield "Speed", f"{results.cycles:,} cycles in {results.cpu_s:,.1f} s of CPU"


def tail_in_words(results: Results) -> str:
    """The verdict of a run whose flows keep arriving."""
    job, tail = results.arrivals_tail()
    words = f"{tail}, of {count(tail.flows, 'flow')}" + f" of {job}" * bool(job and len(results.jobs) > 1)
    return words + " (too few for a 99th percentile)" * (tail.p99 is None)


def stop_in_words(results: Results) -> str:
    """Of a run that `end_us` cut short."""
    unfinished, unstarted = (
        sum(flow.status == status for flow in results.flows) for status in ("unfinished", "not_started")
    )
    ended = len(results.flows) - unfinished - unstarted
    words = f"at {results.stopped_us:,.10g} us, with {ended:,} of {count(len(results.flows), 'flow')} ended"
    words += f", {unfinished:,} under way" * bool(unfinished) + f", {unstarted:,} not started" * bool(
        unstarted
    )
    return words + "; slowdowns leave those out, so they may be too low" * bool(unfinished and ended)


def offer_in_words(job: JobResult) -> str:
    load = f"offered load {job.offered_load:.3g} ({job.asked_load:g} was asked)"
    return f"{load}, mean flow size {job.mean_flow_bytes:,.0f} bytes"


def _job_lines(job: JobResult, tail: Tail, *, alone: bool) -> Iterator[str]:
    title = f"{job.name}: {job.kind} on {count(len(job.hosts), 'host')}" + ", failed" * (not job.ok)
    if job.asked_load is not None:
        yield f"{title}, {offer_in_words(job)}"
        if job.ok and not alone:
            yield f"flow slowdown: {tail}"
        return
    if job.time_us is None:
        yield title + ", unfinished" * job.ok
        return
    each = f" for each of {job.iterations:,} iterations" * (job.finish_us is not None)
    each = (each or " for each iteration that ended") * (job.iterations > 1)
    yield f"{title}, {job.time_us:,.2f} us{each} (ideal {job.ideal_us:,.2f} us)"
    if job.algbw_gbps is None or job.busbw_gbps is None:
        yield f"flow slowdown: {tail}"
    else:
        right = ", result right on every rank" * bool(job.results_checked)
        busbw = f"{job.busbw_gbps / 8:,.2f} GB/s ({job.busbw_gbps:,.1f} Gb/s)"
        yield f"algbw {job.algbw_gbps / 8:,.2f} GB/s, busbw {busbw}{right}"


def _stuck_table(qp: StuckQp) -> list[str]:
    flows = ", ".join(map(str, qp.flows[:SHOWN_FLOWS])) + ", ..." * (len(qp.flows) > SHOWN_FLOWS)
    rows = ([name, str(qp.sender[name]), str(qp.receiver.get(name, ""))] for name in qp.sender)
    return [f"Stuck: flow {flows}", *aligned([["", "sender", "receiver"], *rows])]
