"""The course of a run: set up, carry the traffic, settle, and judge."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mrcnic import plugins
from mrcnic.backends.base import Simulation
from mrcnic.backends.waves import Waves
from mrcnic.capture import capture_path
from mrcnic.checks import CHECK_FAILURES, FAILURES, problem_of
from mrcnic.errors import InputError
from mrcnic.files import drafting, prepare_folder
from mrcnic.garbage import collecting_seldom
from mrcnic.run import series, verdict
from mrcnic.run.backend import check_captures, choose_backend, setup_for, start_backend
from mrcnic.run.devices import Switches
from mrcnic.run.history import History
from mrcnic.run.resolved import resolved
from mrcnic.run.results import Results
from mrcnic.run.stall import Watchdog, patience_ns, stuck_qps
from mrcnic.run.timeline import timeline
from mrcnic.run.traffic import Progress, Traffic
from mrcnic.scenario import Plan, ideal_us

if TYPE_CHECKING:
    from mrcnic.congestion import Factory

PROGRESS_INTERVAL_S = 0.1


def run_plan(
    plan: Plan,
    *,
    backend: str = "auto",
    check: bool = False,
    captures: Iterable[int] = (),
    waves: bool | Waves = False,
    out_dir: Path | str = "out",
    announce: Callable[[str], None] = lambda message: None,
    progress: Callable[[Progress], None] | None = None,
    congestion: "Factory | None" = None,
    jobs: int | None = None,
) -> Results:
    """Simulate a plan. Bad input raises `InputError`; whatever goes wrong in the fabric is in the results.

    Only captures and waves are written to `out_dir`, as the run ends. `announce` is told of slow steps before
    they start, and `progress` is called up to ten times a second.
    `congestion` takes the place of NSCC, in the model.
    `jobs` is the RTL back end's threads and the checks' processes, by default one for each processor.
    It changes no result.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}")
    captures, out_dir = tuple(sorted(set(captures))), Path(out_dir)
    check_captures(plan, captures)
    chosen = Waves() if waves is True else waves or None
    wave_files = chosen.files(plan.network).values() if chosen else ()
    settings = dict(plan.settings)
    controlled: AbstractContextManager[Plan] = nullcontext(plan)
    if congestion:
        from mrcnic.run.feedback import controlled_by

        if backend == "rtl" or check or waves or not plan.nscc.enabled or plan.controllers:
            raise InputError('congestion= needs the model back end, and nic.cc = "nscc", which it replaces')
        if all(plan.nscc.objection(connection.transport) for connection in plan.connections):
            raise InputError(
                "congestion= replaces the NSCC of MRC, which no flow uses; set nic.transport to mrc"
            )
        backend = "model" if backend == "auto" else backend
        settings["nic.cc"] = getattr(congestion, "__name__", "custom")
        controlled = controlled_by(congestion, plan)
    backend = choose_backend(backend, check=check, waves=bool(waves), announce=announce, plans=[plan])
    if backend == "rtl":
        plugins.netlists(plan.nic)  # Their mistakes show before anything is compiled.
    if captures or waves:
        ports = range(plan.network.planes)
        pcaps = (capture_path(out_dir, host, port).name for host in captures for port in ports)
        prepare_folder(out_dir, *pcaps, *wave_files)
    setup = replace(
        setup_for(plan, out_dir),
        captures=captures,
        waves=chosen,
        check=check,
        checks_lag=True,
        jobs=jobs,
        announce=announce,
        track_cells=series.most_intervals(plan),
    )
    results = Results(
        name=plan.name,
        backend=backend,
        seed=plan.seed,
        clock_mhz=plan.clock_mhz,
        ideal_us=round(ideal_us(plan), 4),
        settings=settings,
        resolved=resolved(plan),
        checked_events=0 if check else None,
        warnings=list(plan.notes),
    )
    try:
        with (
            drafting(out_dir) if captures or waves else nullcontext(out_dir) as draft,
            collecting_seldom(),
            controlled as plan,
            plugins.blaming(),
            _noting_failure(results),
            closing(start_backend(backend, replace(setup, nic=plan.nic, out_dir=draft))) as simulation,
        ):
            _run(plan, simulation, results, progress)
            if chosen and chosen.from_us > (end_us := simulation.now_ns / 1000):
                results.warnings.append(f"the run ended at {end_us:,.1f} us, before its waves were to begin")
    except OSError as error:
        raise InputError(f"cannot write {error.filename or 'a file of the run'}: {error.strerror}") from error
    return results


@contextmanager
def _noting_failure(results: Results) -> Iterator[None]:
    try:
        yield
    except CHECK_FAILURES as mismatch:
        if results.mismatch is None:
            results.mismatch = mismatch
            results.problems.append(problem_of(mismatch))
    except FAILURES as failure:
        results.problems.append(problem_of(failure))


@contextmanager
def _checks_first(simulation: Simulation) -> Iterator[None]:
    """The checks lag, so what they have yet to find came before any other failure."""
    try:
        yield
    except Exception:
        simulation.await_checks()
        raise
    simulation.await_checks()


def _run(
    plan: Plan, simulation: Simulation, results: Results, progress: Callable[[Progress], None] | None
) -> None:
    traffic, started_s, at_rest = None, time.process_time(), False
    with _noting_failure(results), _checks_first(simulation):
        switches = Switches(plan, simulation)
        traffic = Traffic(plan, simulation)
        history = History(plan, traffic)
        results.events, results.event_counts = history.events, history.event_counts
        simulation.start()
        started_s = time.process_time()
        stall = _carry(plan, simulation, switches, traffic, history, progress)
        simulation.await_checks()
        if stall:
            results.problems.append(f"stalled at {simulation.now_ns / 1000:,.1f} us: {stall}")
            results.stuck = stuck_qps(traffic)
        elif not traffic.over:
            traffic.stop()
            results.stopped_us = plan.end_ns / 1000
        else:
            switches.fall_silent()
            if not (at_rest := simulation.settle(patience_ns(plan))):
                results.problems.append("the flows have ended, but the fabric does not come to rest")
        history.take_events(list(plan.network.present_hosts), simulation.now_ns)
        verdict.record_counters(plan, simulation, results)
    results.cpu_s = round(time.process_time() - started_s, 3)
    with _noting_failure(results):
        verdict.record_statistics(plan, simulation, results)
    verdict.judge_flows(plan, traffic, results)
    verdict.judge_jobs(plan, traffic, results)
    verdict.judge_trace(traffic, results)
    verdict.judge_guards(simulation, results)
    if traffic and traffic.pools.waited and "nic.qps_per_pair" not in plan.settings:
        results.warnings.append(
            f"{traffic.pools.waited:,} of {len(plan.flows):,} flows found no idle QP and waited behind"
            " another; nic.qps_per_pair sets how many QPs two hosts have"
        )
    if traffic:
        results.connections = [transfer.flow.connection for transfer in traffic.hosts.transfers]
        end_ns = simulation.now_ns if results.completion_us is None else 1000 * results.completion_us
        results.series = series.gather(plan, traffic, simulation.tracks(), min(end_ns, plan.end_ns), at_rest)
        results.timeline = timeline(results.series, plan.network.faults)


def _carry(
    plan: Plan,
    simulation: Simulation,
    switches: Switches,
    traffic: Traffic,
    history: History,
    progress: Callable[[Progress], None] | None,
) -> str | None:
    """Run until the plan's end, or until no flow could start or end. If it stalls first, say why."""
    watchdog = Watchdog(plan, simulation, traffic)
    planner, next_report_s = traffic.hosts.routes.watch, 0.0
    traffic.step([])
    while not traffic.over and simulation.now_ns < plan.end_ns:
        if stall := watchdog.look():
            return stall
        if progress and time.monotonic() >= next_report_s:
            progress(traffic.progress())
            next_report_s = time.monotonic() + PROGRESS_INTERVAL_S
        until_ns = min(traffic.next_start_ns, switches.next_change_ns, watchdog.next_look_ns)
        hosts = simulation.advance(min(until_ns, planner.next_change_ns, plan.end_ns))
        traffic.step(hosts)
        history.take_events(hosts, simulation.now_ns)
        switches.follow(simulation.now_ns)
        planner.follow(simulation.now_ns)
    return None
