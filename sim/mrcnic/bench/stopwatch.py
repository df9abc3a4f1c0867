"""Timing a whole command by the wall clock, in turns with the same command of another checkout."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mrcnic.bench.figures import Figure, Reference
from mrcnic.bench.rig import Rig, RunFailed
from mrcnic.compiled.build import missing_tool
from mrcnic.compiled.policy import VARIABLE, mode
from mrcnic.errors import InputError

PACKAGE_FOLDERS = ("hw", "sim", "firmware", "boards")


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str]
    """Of Python. The back end's name follows them."""
    files: Mapping[str, str] = field(default_factory=dict)
    is_new: bool = False
    """An older checkout may refuse it as bad input. It is then timed alone."""


class Cost(NamedTuple):
    wall_s: float
    peak_mib: float


def check_checkout(folder: Path) -> None:
    if not (folder / "sim" / "mrcnic" / "__main__.py").is_file():
        raise InputError(f"--against: {folder} is not a checkout of mrcnic; `git worktree add` makes one")


def compared(name: str, unit: str, own: float, other: float | None, times: float = 1) -> Figure:
    """It is to be that many times as good."""
    if other is None:
        return Figure(name, own, unit)
    return Figure(name, own, unit, Reference("other checkout", other), at_most=other / times)


@contextmanager
def stopwatch(rig: Rig) -> Iterator["Stopwatch"]:
    with TemporaryDirectory() as bytecode:
        yield Stopwatch(rig, bytecode)


class Stopwatch:
    """Both checkouts keep their bytecode, as installed packages do."""

    def __init__(self, rig: Rig, bytecode: str) -> None:
        self._rig = rig
        self._environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        if mode() == "auto" and not missing_tool():
            self._environment[VARIABLE] = "wait"

    def time(self, name: str, command: Command, rounds: int, times: float = 1) -> Figure:
        own, other = self.costs(command, rounds)
        return compared(name, "s", own.wall_s, other and other.wall_s, times)

    def costs(self, command: Command, rounds: int) -> tuple[Cost, Cost | None]:
        """The quickest run of each."""
        checkouts = [None, self._rig.against] if self._rig.against else [None]
        turns = [[self._cost(command, each) for each in checkouts] for _ in range(rounds)]
        own, *other = (min(filter(None, costs), default=None) for costs in zip(*turns, strict=True))
        assert own
        return own, other[0] if other else None

    def _cost(self, command: Command, checkout: Path | None) -> Cost | None:
        """A run that had to build something is repeated."""
        for _ in range(2):
            status, said, cost = self._run(command, checkout)
            if status == InputError.exit_status and checkout and command.is_new:
                return None
            if status:
                last_line = said.strip().rpartition("\n")[2]
                raise RunFailed(f"{checkout or 'this checkout'} ended a run with: {last_line}")
            if "Compiling" not in said and "Elaborating" not in said:
                break
        return cost

    def _run(self, command: Command, checkout: Path | None) -> tuple[int, str, Cost]:
        """In a new folder, or a sweep would resume."""
        paths = [checkout / name for name in PACKAGE_FOLDERS] if checkout else list(map(Path, sys.path))
        search = {"PYTHONPATH": os.pathsep.join(str(path.absolute()) for path in paths)}
        with TemporaryDirectory() as folder:
            for name, text in command.files.items():
                Path(folder, name).write_text(text)
            began = time.perf_counter()
            with subprocess.Popen(
                [sys.executable, *command.arguments, self._rig.backend],
                cwd=folder,
                env=self._environment | search,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as process:
                assert process.stdout
                said = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - began
        peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return os.waitstatus_to_exitcode(status), said, Cost(wall_s, peak_mib)
