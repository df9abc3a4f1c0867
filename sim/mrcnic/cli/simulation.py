"""The commands that run scenarios and benchmarks, and read their results."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from mrcnic.cli.common import (
    EXIT_FAILED,
    OUT,
    Backend,
    Captures,
    Check,
    Overrides,
    Plugins,
    Seed,
    folder,
    interrupted,
    load_plugins,
    say,
    setting,
)
from mrcnic.garbage import lasting

Topo = Annotated[Path | None, typer.Option(metavar="FILE", help="An htsim topology or ns-3 link list.")]


def run(
    scenario: Annotated[
        Path | None,
        typer.Argument(
            metavar="SCENARIO.toml | FLOWS.cm | TRACE.goal", help="Without one, the demonstration runs."
        ),
    ] = None,
    topo: Topo = None,
    overrides: Overrides = None,
    plugins: Plugins = None,
    backend: Backend = "auto",
    seed: Seed = None,
    check: Check = False,
    captures: Captures = None,
    waves: Annotated[bool, typer.Option("--waves", help="Write the RTL's waves, as NODE.fst.")] = False,
    waves_node: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Only of this node, such as host1. Repeatable.")
    ] = None,
    waves_us: Annotated[
        str | None, typer.Option(metavar="FROM:UNTIL", help="Only of this time, or of `setup`.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Processors for the RTL and its checks; all by default."),
    ] = None,
    out: Annotated[Path, folder("Where results.json and the rest go.")] = OUT,
) -> None:
    """Run traffic through a fabric, and compare every byte delivered."""
    with lasting():
        from mrcnic.backends.waves import Waves, options_around
        from mrcnic.report.console import print_summary, progress_bar
        from mrcnic.report.files import prepare_report, write_report
        from mrcnic.run import run_plan
        from mrcnic.scenario import load_plan

    chosen = (waves or bool(waves_node) or waves_us is not None) and Waves.parse(
        tuple(waves_node or ()), waves_us
    )
    load_plugins(plugins)
    plan = load_plan(scenario, topo=topo, overrides=overrides or (), seed=seed)
    prepare_report(out)
    with interrupted("Interrupted: no results were written."):
        with progress_bar(plan) as progress:
            results = run_plan(
                plan,
                backend=backend,
                check=check,
                captures=captures or (),
                waves=chosen,
                out_dir=out,
                announce=say,
                progress=progress,
                jobs=jobs,
            )
    with interrupted("Interrupted: results.json is written, but not the report."):
        page = write_report(plan, results, out)

    print_summary(plan, results)
    if results.mismatch:
        words = ["mrcnic", "run", *([scenario] if scenario else []), *(["--topo", topo] if topo else [])]
        words += [word for setting in overrides or () for word in ("--set", setting)]
        words += [word for file in plugins or () for word in ("--plugin", file)]
        words += ["--seed", str(plan.seed), "--backend", "rtl", "--check", "--out", out]
        print(f"To repeat it: {shlex.join(map(str, words))}")
        print(f"For waves around it: {shlex.join([*map(str, words), *options_around(results.mismatch)])}")
    if chosen:
        first, *others = chosen.files(plan.network).values()
        print(f"Waves: {out / first}" + f" and {len(others):,} more" * bool(others))
    print(f"Results: {out / 'results.json'}\nReport: {page}")
    raise typer.Exit(0 if results.ok else EXIT_FAILED)


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN_DIR...", help="Folders that `run --out` wrote.")],
    out: Annotated[Path, folder("Where compare.html goes.")] = OUT,
) -> None:
    """Lay stored runs side by side: their figures, the settings that differ, and their plots."""
    from mrcnic.report.compare import compare

    print(f"Page: {compare(runs, out)}")


def sweep(
    scenario: Annotated[
        Path, typer.Argument(metavar="SCENARIO.toml | FLOWS.cm | TRACE.goal", help="As for run.")
    ],
    out: Annotated[Path, folder("Where the table, the plot and each run go.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="A key's values. KEY:KEY=A:X,B:Y changes keys together."),
    ] = None,
    seeds: Annotated[str | None, typer.Option(metavar="LIST", help="Such as 1-5 or 1,7,9.")] = None,
    topo: Topo = None,
    overrides: Annotated[list[str] | None, setting("Override a key at every point.")] = None,
    plugins: Plugins = None,
    backend: Backend = "auto",
    check: Annotated[bool, typer.Option("--check", help="Check every run, as `run` does.")] = False,
    processes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs at once; one for each processor by default.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, not on this machine.")
    ] = None,
    plot: Annotated[str | None, typer.Option(metavar="COLUMN", help="The figure to plot.")] = None,
    reports: Annotated[bool, typer.Option("--reports", help="Write each run's report.html too.")] = False,
) -> None:
    """Run a scenario over a grid of settings and seeds. The same command resumes it."""
    from mrcnic.sweep import run_sweep
    from mrcnic.sweep.grid import parse_seeds, parse_vary
    from mrcnic.sweep.store import PLOT, SIZES_PLOT, TABLE

    load_plugins(plugins)
    with interrupted(
        "Interrupted: the runs that had ended are kept, and the same command goes on from there."
    ):
        done = run_sweep(
            scenario,
            parse_vary(vary or ()),
            out_dir=out,
            seeds=None if seeds is None else parse_seeds(seeds),
            overrides=overrides or (),
            topo=topo,
            backend=backend,
            check=check,
            processes=processes,
            scheduler=scheduler,
            plot=plot,
            reports=reports,
            announce=say,
        )
    failed = sum(not row["ok"] for row in done.rows)
    print(f"FAILED: {failed:,} of {len(done.rows):,} points" if failed else "OK: every point")
    print(f"Table: {out / TABLE}\nPlot: {out / PLOT}")
    if (out / SIZES_PLOT).exists():
        print(f"Slowdown by size: {out / SIZES_PLOT}")
    raise typer.Exit(EXIT_FAILED if failed else 0)


def fabric(
    source: Annotated[
        str | None,
        typer.Argument(metavar="PRESET | SCENARIO.toml | FILE.topo", help="Without one, list the presets."),
    ] = None,
    overrides: Annotated[
        list[str] | None, setting("Override a scenario key, as in fabric.hosts=256.")
    ] = None,
    plugins: Plugins = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Count a fabric's GPUs, switches, links, hops and paths; a preset's beside the published counts."""
    from mrcnic.cli.fabric import describe

    load_plugins(plugins)
    print(describe(source, overrides or (), as_json=as_json))


def bench(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="latency, both-ways, small-writes, ram, message-cycles, message-rate, message-size, 800g, "
            "many-qps, 1600g, most-qps, srv6, tail-latency, "
            "dead-spine, balancers, loss, incast, untuned, wide-incast, htsim, uet-800g, uet-loss, "
            "uet-htsim, uet-credits, simulator, simulator-large, simulator-wall or simulator-mix. "
            "Without one, all of them run.",
        ),
    ] = None,
    out: Annotated[Path, folder("Where NAME.json and the plots go.")] = OUT,
    backend: Annotated[
        Literal["rtl", "model"], typer.Option(help="The model only estimates the RTL's cycles.")
    ] = "rtl",
    htsim: Annotated[
        Path | None,
        folder("htsim's cases and reference.json; ../shared/htsim by default."),
    ] = None,
    against: Annotated[Path | None, folder("Another checkout, for simulator-wall and -mix to time.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Run its scenarios under both checks.")] = False,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, max=10, help="Use at most so many seeds.")] = 10,
) -> None:
    """Measure rates, latencies and recovery from counted cycles, and hold each against its target."""
    from mrcnic.bench.suite import run_benchmarks

    with interrupted("Interrupted: the benchmarks that had ended are written."):
        met = run_benchmarks(
            name,
            backend=backend,
            htsim_folder=htsim,
            out=out,
            announce=say,
            against=against,
            check=check,
            seeds=seeds,
        )
    raise typer.Exit(0 if met else EXIT_FAILED)
