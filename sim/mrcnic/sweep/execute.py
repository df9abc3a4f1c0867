"""The course of a sweep: resolve every point, run those that are not stored, and write the table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mrcnic.compiled.policy import compile_for_later
from mrcnic.errors import InputError
from mrcnic.report.text import printable
from mrcnic.run.backend import choose_backend
from mrcnic.scenario import load_plan
from mrcnic.scenario.kinds import COLLECTIVES
from mrcnic.scenario.overrides import override_texts
from mrcnic.scenario.plan import Job, Plan
from mrcnic.scenario.text import suggest
from mrcnic.sweep.cluster import run_on_cluster
from mrcnic.sweep.grid import Keys, Settings, combinations, label, make_grid
from mrcnic.sweep.local import run_locally
from mrcnic.sweep.plot import plot as draw
from mrcnic.sweep.store import Store
from mrcnic.sweep.table import Row, Sweep, cell_of, figure_columns, figures_of
from mrcnic.sweep.task import Task


def run_sweep(
    scenario: Path | str,
    vary: Mapping[Keys, Iterable[Any]],
    *,
    out_dir: Path | str,
    seeds: Iterable[int] | None = None,
    overrides: Sequence[str] = (),
    topo: Path | str | None = None,
    backend: str = "auto",
    check: bool = False,
    processes: int | None = None,
    scheduler: str | None = None,
    plot: str | None = None,
    reports: bool = False,
    announce: Callable[[str], None] = lambda message: None,
) -> Sweep:
    """Bad input raises `InputError` before anything runs. A point that fails is a row that is not `ok`.

    However the sweep ends, `out_dir` holds all that had finished, and the same call goes on from there.
    """
    if processes is not None and (scheduler is not None or processes < 1):
        raise InputError("--processes must be at least 1, and has no effect with --scheduler; remove it")
    if scheduler is not None and not scheduler.strip():
        raise InputError("--scheduler is empty; give its address, such as tcp://HOST:8786")
    overrides = override_texts(overrides)
    grid = make_grid(vary, seeds, [*overrides, *([f"fabric.topo={topo}"] if topo else [])])
    # A cluster's workers may have the Verilator that this machine lacks.
    if not (scheduler and backend == "rtl"):
        plans = (_load(Path(scenario), topo, overrides, settings) for settings in combinations(grid))
        backend = choose_backend(backend, check=check, waves=False, announce=announce, plans=plans)
    rows: list[Row] = []
    jobs: list[Job] = []
    rows_of, labels = defaultdict(list), {}
    for settings in combinations(grid):
        plan = _load(Path(scenario), topo, overrides, settings)
        task = Task.of(plan, backend=backend, check=check, report=reports)
        rows.append({key: cell_of(value) for key, value in settings.items()} | {"seed": plan.seed})
        rows_of[task].append(rows[-1])
        labels[task] = label(settings)
        jobs += plan.jobs
    names = list(dict.fromkeys(job.name for job in jobs))
    columns = figure_columns(names)
    plot = _usual_figure({job.kind for job in jobs}, columns) if plot is None else plot
    if plot not in columns:
        raise InputError(f"--plot {plot}: there is no such figure; {suggest(plot, columns)}")
    for row in rows:
        row |= dict(ok=False, **dict.fromkeys(columns), problem="it has not run", warning=None, folder=None)
    store, sweep = Store(Path(out_dir)), Sweep(plan.name, backend, grid, rows)

    def take_stored(task: Task) -> bool:
        if results := store.results(task):
            for row in rows_of[task]:
                row |= figures_of(results, names) | {"folder": store.place_of(task)}
        return results is not None

    def write() -> None:
        store.write(sweep, {"scenario": str(scenario), "overrides": list(overrides)}, draw(sweep, plot))

    tasks = [task for task in rows_of if not take_stored(task)]
    stored = sum(row["folder"] is not None for row in rows)
    announce(f"{len(rows):,} points on the {backend} back end: {stored:,} stored, {len(tasks):,} to run")
    if not tasks:
        write()
        return sweep
    if tasks and not scheduler and (backend == "model" or check):
        compile_for_later(announce)
    running = run_on_cluster(tasks, scheduler, announce) if scheduler else run_locally(tasks, processes)
    with running as outcomes:
        write()
        try:
            for count, (task, outcome) in enumerate(outcomes, start=1):
                if isinstance(outcome, str):
                    for row in rows_of[task]:
                        row["problem"] = outcome
                else:
                    store.keep(task, outcome)
                    take_stored(task)
                row = rows_of[task][0]
                figure = "unknown" if row[plot] is None else row[plot]
                verdict = f"{plot} {figure}" if row["ok"] else f"FAILED: {row['problem']}"
                announce(printable(f"[{count}/{len(tasks)}] {labels[task]}: {verdict}"))
        finally:
            write()
    return sweep


def _load(scenario: Path, topo: Path | str | None, overrides: Sequence[str], settings: Settings) -> Plan:
    varied = (f"{key}={value}" for key, value in settings.items())
    try:
        return load_plan(scenario, topo=topo, overrides=[*overrides, *varied])
    except InputError as error:
        message = str(error)
        if any(message.startswith(f"--set {key}") for key in settings):
            message = message.removeprefix("--set ")
        raise InputError(f"at {label(settings)}: {message}") from None


def _usual_figure(kinds: set[str], columns: Sequence[str]) -> str:
    if "busbw_gbps" in columns and kinds <= set(COLLECTIVES):
        return "busbw_gbps"
    return "p99_flow_slowdown" if "p99_flow_slowdown" in columns and kinds == {"poisson"} else "completion_us"
