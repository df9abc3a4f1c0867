"""Whole commands by the wall clock, beside those of another checkout. They need a quiet machine."""

import sys
from collections.abc import Iterator
from pathlib import Path

from mrcnic.bench.figures import Figure, Findings
from mrcnic.bench.rig import Rig
from mrcnic.bench.stopwatch import Command, compared, stopwatch

ROUNDS, MIX_ROUNDS = 3, 2
HTSIM_S = 0.034
"""What htsim took for the permutation on 32 hosts, on one core of the machine of the manual's figures."""
_HOSTS = 16
_FABRIC = f"fabric = {{hosts = {_HOSTS}, leaves = 4, spines = 4}}\n"
_CABLE = "fabric = {hosts = 2, leaves = 0}\n"
_LIBRARY = """
import sys
from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
for seed in range(1, 4):
    assert run_plan(load_plan("case.toml", seed=seed), backend=sys.argv[1]).ok
"""


def whole_commands(rig: Rig) -> Findings:
    """`mrcnic run` by the wall clock, with its start and its report but without compiling"""
    size, is_rtl = rig.scaled(2_000_000), rig.backend == "rtl"
    faster = 3 if is_rtl else 4
    cases: list[tuple[str, Command, float]] = [
        ("16 hosts", _run(_permutation(size)), faster),
        ("16 hosts, four times the bytes", _run(_permutation(4 * size)), faster),
        ("Incast", _run(_workload("incast", f"bytes = {size // 2}")), faster),
        ("Small writes", _run(_small_writes(rig.scaled(100_000))), 2 if is_rtl else faster),
    ]
    if is_rtl:
        cases.append(("16 hosts, checked", _run(_permutation(size), "--check"), 2))
        cases.append(("Small writes, checked", _run(_small_writes(rig.scaled(50_000)), "--check"), 2))
    with stopwatch(rig) as watch:
        for name, command, times in cases:
            yield watch.time(name, command, ROUNDS, times)
        if rig.scale == 1:
            yield (wide := watch.time("32 hosts", _run(_permutation(size, 32, 8, 4)), ROUNDS, faster))
            yield Figure(f"32 hosts, against htsim's {HTSIM_S} s", wide.value / HTSIM_S, "times")
            own, other = watch.costs(_run(_permutation(size, 128, 16, 8)), 1)
            yield compared("128 hosts", "s", own.wall_s, other and other.wall_s, faster)
            yield compared(
                "128 hosts: peak memory", "MiB", own.peak_mib, other and other.peak_mib, 1 + is_rtl
            )


def mix(rig: Rig) -> Findings:
    """Each workload under each transport, and each way to run one, by the wall clock"""
    with stopwatch(rig) as watch:
        for size, flow_bytes in (("small", rig.scaled(10_000)), ("large", rig.scaled(1_000_000))):
            for name, command in (*_workloads(flow_bytes), *_front_ends(flow_bytes)):
                yield watch.time(f"{name}, {size}", command, MIX_ROUNDS)


def _workloads(size: int) -> Iterator[tuple[str, Command]]:
    """About `size` bytes from each host."""
    arrivals = f"load = 0.5, duration_us = {max(1, size // 6250)}, sizes = [[1000, 9], [50000, 1]]"
    scenarios = {
        "Permutation": _permutation(size),
        "Incast": _workload("incast", f"bytes = {size // 4}"),
        "All-reduce": _workload("ring-all-reduce", f"bytes = {-(-size // 512) * 256}"),
        "Random arrivals": _workload("poisson", arrivals),
        "Matrix with triggers": _FABRIC + "workload = {file = 'steps.cm'}",
        "GOAL trace": _FABRIC + "workload = {file = 'steps.goal'}",
    }
    traces = {"steps.cm": _matrix(size // 2), "steps.goal": _goal(size // 2)}
    for transport in ("mrc", "rc", "uet"):
        for name, scenario in scenarios.items():
            plain = _run(scenario, "--set", f"nic.transport={transport}")
            is_new = transport == "uet" or ".goal" in scenario
            yield f"{name}, {transport.upper()}", Command(plain.arguments, {**plain.files, **traces}, is_new)


def _front_ends(size: int) -> Iterator[tuple[str, Command]]:
    files = {"case.toml": _permutation(size // 2)}
    grid = ("--vary", f"workload.bytes={size // 4},{size // 2}", "--seeds", "1-2", "--out", "out")
    yield "A sweep of 4 runs", Command(["-m", "mrcnic", "sweep", "case.toml", *grid, "--backend"], files)
    yield "3 runs from Python", Command(["-c", _LIBRARY], files)
    if sys.platform == "linux":
        program = ["-P", str(Path(__file__).with_name("served_writes.py")), "case.toml", str(4 * size)]
        yield "A served program", Command(program, {"case.toml": _CABLE})


def _run(scenario: str, *options: str) -> Command:
    return Command(["-m", "mrcnic", "run", "case.toml", *options, "--backend"], {"case.toml": scenario})


def _small_writes(count: int) -> str:
    return _CABLE + f"flow = [{{bytes = {64 * count}, message_bytes = 64}}]"


def _workload(kind: str, keys: str) -> str:
    return _FABRIC + f"workload = {{kind = '{kind}', {keys}}}"


def _permutation(size: int, hosts: int = _HOSTS, leaves: int = 4, spines: int = 4) -> str:
    fabric = f"fabric = {{hosts = {hosts}, leaves = {leaves}, spines = {spines}}}\n"
    return fabric + f"workload = {{kind = 'permutation', bytes = {size}}}"


def _matrix(size: int) -> str:
    """Each host writes to one on the next leaf, which then answers."""
    lines = [f"Nodes {_HOSTS}", f"Connections {2 * _HOSTS}", f"Triggers {_HOSTS}"]
    for host in range(_HOSTS):
        peer, number = (host + 4) % _HOSTS, host + 1
        lines.append(f"{host}->{peer} id {number} start 0 size {size} recv_done_trigger {number}")
        lines.append(f"{peer}->{host} id {_HOSTS + number} trigger {number} size {size}")
    return "\n".join([*lines, *(f"trigger id {host + 1} oneshot" for host in range(_HOSTS))]) + "\n"


def _goal(size: int) -> str:
    """The traffic of `_matrix`."""
    text = f"num_ranks {_HOSTS}\n"
    for rank in range(_HOSTS):
        after, before = (rank + 4) % _HOSTS, (rank - 4) % _HOSTS
        text += (
            f"rank {rank} {{\nask: send {size}b to {after} tag 1\nasked: recv {size}b from {before} tag 1\n"
        )
        text += f"answer: send {size}b to {before} tag 2\nanswer requires asked\n"
        text += f"answered: recv {size}b from {after} tag 2\n}}\n"
    return text
