"""What a run costs the machine: CPU time and where it goes, the back end's own work, and memory."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from math import inf
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from mrcnic.bench.rig import Rig, RunFailed
from mrcnic.run import Results, run_plan
from mrcnic.run.backend import setup_for, start_backend
from mrcnic.run.devices import Switches
from mrcnic.run.stall import patience_ns
from mrcnic.run.traffic import Progress, Traffic
from mrcnic.scenario import Plan

ROUNDS = 5


class Work(NamedTuple):
    set_up_s: float
    traffic_s: float
    evaluations: int


def run(rig: Rig, plan: Plan, **options: Any) -> Results:
    """`Rig.run` on one thread, with further options of `run_plan`."""
    return _account(rig, run_plan(plan, backend=rig.backend, announce=rig.announce, jobs=1, **options))


def build(rig: Rig, plan: Plan) -> None:
    """Compile what the plan needs, so that no measure includes it."""
    setup = replace(setup_for(plan, Path()), announce=rig.announce)
    start_backend(rig.backend, setup).close()


def whole_cpu_s(rig: Rig, plan: Plan) -> float:
    """With the set-up."""
    started_s = time.process_time()
    run(rig, plan)
    return time.process_time() - started_s


def cost_ratio(cost: Callable[[Plan], float], small: Plan, large: Plan, repeats: int) -> float:
    """The median of several rounds, since a shared machine changes its speed from second to second.

    The small one runs that often before and after each large run, so both meet much the same load.
    """
    tick_s = time.get_clock_info("process_time").resolution

    def cost_of_small() -> float:
        return max(fmean(cost(small) for _ in range(repeats)), tick_s)

    ratios, before = [], cost_of_small()
    for _ in range(ROUNDS):
        middle, after = cost(large), cost_of_small()
        ratios.append(middle / fmean((before, after)))
        before = after
    return median(ratios)


def share_in_models(rig: Rig, plan: Plan) -> tuple[float, Results]:
    """Of the RTL back end's CPU time, from time 0 until the results are in."""
    from mrcnic.backends.rtl.build import Builder
    from mrcnic.backends.rtl.library import load_harness
    from mrcnic.backends.rtl.tools import find_verilator

    verilator = find_verilator()
    assert verilator
    harness = load_harness(Builder(verilator, waves=False, announce=rig.announce).harness())

    def start_at_time_0(progress: Progress) -> None:
        if not progress.now_us:
            harness.start_profile()

    try:
        results = run(rig, plan, progress=start_at_time_0)
    finally:
        share = harness.stop_profile()
    return share, results


def work(backend: str, plan: Plan) -> Work:
    """Carry the traffic and let the fabric come to rest, and read nothing back."""
    began_s = time.process_time()
    with closing(start_backend(backend, setup_for(plan, Path()))) as simulation:
        Switches(plan, simulation)
        traffic = Traffic(plan, simulation)
        simulation.start()
        simulation.settle(patience_ns(plan))
        started_s, before = time.process_time(), simulation.evaluations
        traffic.step([])
        while not traffic.over:
            limit_ns = simulation.now_ns + patience_ns(plan) if traffic.running else inf
            traffic.step(simulation.advance(min(limit_ns, traffic.next_start_ns)))
            if simulation.now_ns >= limit_ns:
                raise RunFailed("a flow did not complete")
        simulation.settle(patience_ns(plan))
        return Work(started_s - began_s, time.process_time() - started_s, simulation.evaluations - before)


def peak_mib(rig: Rig, plan: Plan, **options: Any) -> tuple[float, Results]:
    """The most memory that a new process holds while it runs the plan."""
    build(rig, plan)
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        peak_bytes, results = pool.submit(_run_alone, plan, rig.backend, options).result()
    return peak_bytes / 2**20, _account(rig, results)


def _run_alone(plan: Plan, backend: str, options: dict[str, Any]) -> tuple[int, Results]:
    with TemporaryDirectory() as folder:
        results = run_plan(plan, backend=backend, out_dir=Path(folder), **options)
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, results
    # On Linux `getrusage` would count the parent's peak too.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]), results


def _account(rig: Rig, results: Results) -> Results:
    rig.clock_mhz = results.clock_mhz
    rig.cycles += results.cycles
    rig.cpu_s += results.cpu_s
    if complaints := results.problems + results.warnings:
        raise RunFailed(complaints[0])
    return results
