"""One run of a sweep, in a form that needs no file and can be sent to another machine."""

import hashlib
import pickle
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from mrcnic.errors import InputError
from mrcnic.plugins import Source, sources_of
from mrcnic.report import write_report
from mrcnic.run import run_plan
from mrcnic.scenario import Plan

RESULTS, REPORT = "results.json", "report.html"
OTHER_SOURCE = "has another version of mrcnic than this sweep began with; install the same everywhere"

Outcome = dict[str, str] | str
"""The text of each file of a run, by its name; or why it left none."""
Outcomes = Iterator[tuple["Task", Outcome]]
"""In the order in which the tasks end."""

_PACKAGES = ("mrcnic", "mrcnic_firmware", "mrcnic_hw", "mrcnic_model")
_SUFFIXES = (".py", ".h", ".cpp")


@cache
def source_digest() -> str:
    """Of all the code that decides a result."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        for path in sorted(Path(str(files(package))).rglob("[!.]*")):
            if path.suffix in _SUFFIXES:
                digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


@dataclass(frozen=True)
class Task:
    digest: str
    """Of all that decides its result."""
    source: str
    packed: bytes = field(compare=False)
    """The resolved plan, which holds all that was read from files, and the options of its run."""
    report: bool
    plugins: tuple[Source, ...] = ()

    @classmethod
    def of(cls, plan: Plan, *, backend: str, check: bool, report: bool) -> "Task":
        plugins = tuple(sources_of(plan.nic))
        inputs = source_digest(), backend, check, plan, *(each.digest for each in plugins)
        packed = zlib.compress(pickle.dumps((plan, backend, check)), 1)
        return cls(
            hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16], source_digest(), packed, report, plugins
        )

    def run(self) -> Outcome:
        if self.source != source_digest():
            return f"the worker {OTHER_SOURCE}"
        try:
            for plugin in self.plugins:
                plugin.load()
            plan, backend, check = pickle.loads(zlib.decompress(self.packed))
            results = run_plan(plan, backend=backend, check=check, jobs=1)
            with TemporaryDirectory() as folder:
                if self.report:
                    write_report(plan, results, folder)
                else:
                    results.write(Path(folder, RESULTS))
                return {path.name: path.read_text(encoding="utf-8") for path in Path(folder).iterdir()}
        except InputError as error:
            return str(error)
        except Exception as error:
            return f"the run raised {error!r}"
