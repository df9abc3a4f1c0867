"""The benchmarks by name, and `mrcnic bench`."""

import json
from collections.abc import Callable
from pathlib import Path

from mrcnic.bench import chip, commands, fabrics, htsim, messages, rates, simulator, stopwatch, uet
from mrcnic.bench.figures import Curve, Figure, Findings, Reading, shown
from mrcnic.bench.rig import SEEDS, Rig, RunFailed
from mrcnic.errors import InputError
from mrcnic.files import prepare_folder, write_whole
from mrcnic.report.chart import GREY, Chart, Line, svg
from mrcnic.run.backend import choose_backend
from mrcnic.scenario.text import suggest

BENCHMARKS: dict[str, Callable[[Rig], Findings]] = {
    "latency": messages.latency,
    "both-ways": rates.both_ways,
    "small-writes": messages.small_writes,
    "ram": chip.ram,
    "message-cycles": chip.message_cycles,
    "message-rate": chip.message_rate,
    "message-size": rates.message_size,
    "800g": rates.eight_ports,
    "many-qps": rates.many_qps,
    "1600g": chip.fast_ports,
    "most-qps": rates.most_qps,
    "srv6": htsim.source_routed,
    "tail-latency": messages.tail_latency,
    "dead-spine": fabrics.dead_spine,
    "balancers": fabrics.balancers,
    "loss": rates.loss,
    "incast": fabrics.incast,
    "untuned": fabrics.untuned,
    "wide-incast": fabrics.wide_incast,
    "htsim": htsim.against_htsim,
    "uet-800g": uet.eight_ports,
    "uet-loss": uet.loss,
    "uet-htsim": uet.against_htsim,
    "uet-credits": uet.credits,
    "simulator": simulator.simulator,
    "simulator-large": simulator.large_fabrics,
    "simulator-wall": commands.whole_commands,
    "simulator-mix": commands.mix,
}
"""Roughly the cheapest first. Each one's docstring is its heading."""
NEED_HTSIM = ("srv6", "htsim", "uet-htsim", "uet-credits")
DEFAULT_HTSIM = Path("../shared/htsim")


def measure(name: str, rig: Rig, show: Callable[[Figure], None] = lambda figure: None) -> Reading:
    reading = Reading(name=name, description=BENCHMARKS[name].__doc__ or name, backend=rig.backend)
    try:
        for finding in BENCHMARKS[name](rig):
            if isinstance(finding, Curve):
                reading.curve = finding
            else:
                reading.figures.append(finding)
                show(finding)
    except RunFailed as error:
        reading.problem = str(error)
    reading.clock_mhz, reading.cycles, reading.cpu_s = rig.clock_mhz, rig.cycles, rig.cpu_s
    reading.checked, reading.seeds = rig.checked, rig.most_seeds if rig.most_seeds < len(SEEDS) else None
    return reading


def run_benchmarks(
    name: str | None,
    *,
    backend: str,
    htsim_folder: Path | None,
    out: Path,
    announce: Callable[[str], None],
    against: Path | None = None,
    check: bool = False,
    seeds: int = len(SEEDS),
) -> bool:
    """Run one or all, print and write each as it ends, and say whether every target was met."""
    if name is not None and name not in BENCHMARKS:
        raise InputError(f"there is no benchmark {name!r}; {suggest(name, BENCHMARKS)}")
    names, folder = [name] if name else list(BENCHMARKS), htsim_folder or DEFAULT_HTSIM
    left_out = NEED_HTSIM if not (name or htsim_folder or folder.exists()) else ()
    names = [wanted for wanted in names if wanted not in left_out]
    if set(names) & set(NEED_HTSIM):
        htsim.read_cases(folder)
    if against:
        stopwatch.check_checkout(against)
    choose_backend(backend, check=check, waves=False, announce=announce)
    prepare_folder(out, *(f"{wanted}.{suffix}" for wanted in names for suffix in ("json", "svg")))

    readings = []
    for wanted in names:
        _print(f"{wanted}: {BENCHMARKS[wanted].__doc__ or ''}")
        rig = Rig(
            backend=backend, htsim=folder, announce=announce, against=against, check=check, most_seeds=seeds
        )
        readings.append(reading := measure(wanted, rig, lambda figure: _print(_row(figure))))
        if reading.problem:
            _print(f"  FAILED: {reading.problem}")
        source = f"{'RTL' if backend == 'rtl' else 'model'}, {reading.clock_mhz or 0:g} MHz assumed"
        write_whole(out / f"{wanted}.json", json.dumps(reading.as_json(), indent=1, allow_nan=False) + "\n")
        if reading.curve:
            write_whole(out / f"{wanted}.svg", _plot(reading.curve, source))
        effort = f"{source}; {reading.cycles:,} cycles in {reading.cpu_s:,.1f} s of CPU"
        _print(f"  {effort if reading.clock_mhz else 'nothing was simulated in this process'}\n")

    if left_out:
        _print(f"NOT RUN: {' and '.join(left_out)}, for {folder} is absent; name that folder with --htsim")
    verdicts = [figure.met for reading in readings for figure in reading.figures if figure.met is not None]
    _print(f"Targets met: {sum(verdicts)} of {len(verdicts)}")
    if failed := [reading.name for reading in readings if not reading.ok]:
        _print(f"Missed or failed: {', '.join(failed)}")
    _print(f"Results: {out}")
    return not failed


def _print(line: str) -> None:
    print(line, flush=True)


def _row(figure: Figure) -> str:
    against = target = ""
    if reference := figure.reference:
        ratio = f" (x {figure.value / reference.value:.3f})" if reference.value else ""
        against = f"{reference.name} {shown(reference.value)}{ratio}"
    for words, bound in (("at least", figure.at_least), ("at most", figure.at_most)):
        if bound is not None:
            target = f"{words} {shown(bound)}: {'met' if figure.met else 'MISSED'}"
    if figure.worst is not None:
        target = f"{target}; worst {shown(figure.worst)}".lstrip("; ")
    return f"  {figure.name:<42} {shown(figure.value):>8} {figure.unit:<6} {against:<32} {target}".rstrip()


def _plot(curve: Curve, source: str) -> str:
    chart = Chart(
        title=f"{curve.title} ({source})",
        x_label=curve.x_label,
        y_label="Gb/s",
        lines=[
            Line("measured", curve.x, curve.gbps, dots=True),
            Line(curve.reference_name, curve.x, curve.reference_gbps, GREY, dashed=True),
        ],
        x_ticks={x: f"{x:,g}" for x in curve.x},
        log_x=True,
    )
    return svg(chart, width=640)
