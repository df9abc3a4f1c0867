"""Whole commands by the wall clock, beside those of another checkout. It needs a quiet machine."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mrcnic.bench.figures import Figure, Findings, Reference
from mrcnic.bench.rig import Rig, RunFailed
from mrcnic.compiled.build import missing_tool
from mrcnic.compiled.policy import VARIABLE, mode
from mrcnic.errors import InputError

ROUNDS = 3
PACKAGE_FOLDERS = ("hw", "sim", "firmware", "boards")
_PERMUTATION = (
    "fabric = {{hosts = {0}, leaves = {1}, spines = {2}}}\nworkload = {{kind = 'permutation', bytes = {3}}}"
)
_SMALL_WRITES = "fabric = {{hosts = 2, leaves = 0}}\nflow = [{{bytes = {0}, message_bytes = 64}}]"
_INCAST = "fabric = {{hosts = 16, leaves = 4, spines = 4}}\nworkload = {{kind = 'incast', bytes = {0}}}"


class _Cost(NamedTuple):
    wall_s: float
    peak_mib: float


def check_checkout(folder: Path) -> None:
    if not (folder / "sim" / "mrcnic" / "__main__.py").is_file():
        raise InputError(f"--against: {folder} is not a checkout of mrcnic; `git worktree add` makes one")


def whole_commands(rig: Rig) -> Findings:
    """`mrcnic run` by the wall clock, with its start and its report but without compiling"""
    size, is_rtl = rig.scaled(2_000_000), rig.backend == "rtl"
    sixteen, faster = _PERMUTATION.format(16, 4, 4, size), 3 if is_rtl else 4
    cases: list[tuple[str, str, list[str], float]] = [
        ("16 hosts", sixteen, [], faster),
        ("16 hosts, four times the bytes", _PERMUTATION.format(16, 4, 4, 4 * size), [], faster),
        ("Incast", _INCAST.format(size // 2), [], faster),
        ("Small writes", _SMALL_WRITES.format(64 * rig.scaled(100_000)), [], 2 if is_rtl else faster),
    ]
    if is_rtl:
        cases.append(("16 hosts, checked", sixteen, ["--check"], 2))
        cases.append(("Small writes, checked", _SMALL_WRITES.format(64 * rig.scaled(50_000)), ["--check"], 2))
    for name, scenario, options, times in cases:
        own, other = _costs(rig, scenario, options, ROUNDS)
        yield _figure(name, "s", own.wall_s, other and other.wall_s, times)
    if rig.scale == 1:
        own, other = _costs(rig, _PERMUTATION.format(128, 16, 8, size), [], 1)
        yield _figure("128 hosts", "s", own.wall_s, other and other.wall_s, faster)
        yield _figure("128 hosts: peak memory", "MiB", own.peak_mib, other and other.peak_mib, 1 + is_rtl)


def _figure(name: str, unit: str, own: float, other: float | None, times: float) -> Figure:
    if other is None:
        return Figure(name, own, unit)
    return Figure(name, own, unit, Reference("other checkout", other), at_most=other / times)


def _costs(rig: Rig, scenario: str, options: list[str], rounds: int) -> tuple[_Cost, _Cost | None]:
    """The quickest run of each, taken in turns."""
    checkouts = [None, rig.against] if rig.against else [None]
    with TemporaryDirectory() as folder:
        Path(folder, "case.toml").write_text(scenario)
        command = [sys.executable, "-m", "mrcnic", "run", "case.toml", "--backend", rig.backend, *options]
        turns = [[_cost(command, Path(folder), each) for each in checkouts] for _ in range(rounds)]
    own, *other = map(min, zip(*turns, strict=True))
    return own, other[0] if other else None


def _cost(command: list[str], folder: Path, checkout: Path | None) -> _Cost:
    """A run that had to build something is repeated."""
    paths = [checkout / name for name in PACKAGE_FOLDERS] if checkout else list(map(Path, sys.path))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(path.absolute()) for path in paths)}
    if mode() == "auto" and not missing_tool():
        environment[VARIABLE] = "wait"
    for _ in range(2):
        began = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            assert process.stdout
            said = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began
        if status:
            last_line = said.strip().rpartition("\n")[2]
            raise RunFailed(f"{checkout or 'this checkout'} ended a run with: {last_line}")
        if "Compiling" not in said and "Elaborating" not in said:
            break
    return _Cost(wall_s, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
