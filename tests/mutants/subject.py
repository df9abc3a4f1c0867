"""What a run is given, and the copy of the RTL's source in which the faults are written."""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mrcnic.cache import cached

from .sites import candidates, rewritten

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
JOB_VARIABLE = "MUTANT_JOB"


@dataclass(frozen=True)
class Suite:
    """The tests under `path` whose ids match `only`, for the mutants in files that begin with a `sources`."""

    path: str
    sources: tuple[str, ...] = ("",)
    only: str = ""
    seconds: float = 4
    """A guess at what one of them costs, until it has run."""


@dataclass(frozen=True)
class Subject:
    """Its functions are called in other processes, which import the changed copy of `package`."""

    package: Path
    designs: Callable[[], Iterable]
    """Only a place that can reach an output of one of these components, taps apart, is given a fault."""
    suites: tuple[Suite, ...]
    equivalents: Path
    hints: Path
    count: int
    prepare: Callable[[], None] | None = None
    """Called once before the tests are imported."""
    spared: tuple[str, ...] = ()
    """Folders of `package` that describe no hardware."""

    def sources(self):
        files = {path.relative_to(self.package).as_posix(): path for path in self.package.rglob("*.py")}
        return {file: files[file].read_text() for file in sorted(files) if not file.startswith(self.spared)}

    def ranked(self):
        """Of places in two files that have one name, only the last counts."""
        found = {each.name: each for file, text in self.sources().items() for each in candidates(file, text)}
        return sorted(found.values(), key=lambda mutant: mutant.rank)

    def copy_with(self, mutants):
        """A folder from which the package is imported with these faults in it."""
        sources, names = self.sources(), {mutant.name for mutant in mutants}
        # The back end keeps its builds by the text of the package, so that must stand for the faults' too.
        stamp = f"\n# {digest([HERE / 'faults.py', HERE / 'builds.py'])}\nimport tests.mutants.builds\n"

        def build(folder):
            copy = shutil.copytree(self.package, folder / self.package.name)
            for file in {mutant.file for mutant in mutants}:
                own = {mutant.name for mutant in mutants if mutant.file == file}
                (copy / file).write_text(rewritten(file, sources[file], own))
            top = copy / "__init__.py"
            top.write_text(top.read_text() + stamp)

        return cached("mutants", [digest([self.package, HERE / "sites.py"]), stamp, *sorted(names)], build)


def digest(paths):
    """Of these files, and of all the source under these folders."""
    files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    texts = (file.read_bytes() for file in files if file.is_file() and file.suffix != ".pyc")
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:16]


def run_on(copy, arguments, job, folder):
    """Run a new Python that imports the package from `copy`, and whose `given` returns `job`."""
    file = folder / f"job{os.getpid()}.pickle"
    file.write_bytes(pickle.dumps(job))
    paths = os.pathsep.join(map(str, [copy, ROOT, *sys.path]))
    environment = os.environ | {JOB_VARIABLE: str(file), "PYTHONPATH": paths}
    try:
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, check=False).returncode
    finally:
        file.unlink()


def given():
    return pickle.loads(Path(os.environ[JOB_VARIABLE]).read_bytes())
