"""What each test did with each mutant, kept so that a run can be resumed."""

import json
import re
from dataclasses import asdict, dataclass
from functools import cache

from .subject import HERE, ROOT, digest

SOUND = "0"
"""The name of the design with no fault."""
KILLS = ("failed", "hung", "crashed")
_JUDGING = ("trial.py", "reuse.py", "carriers.py")


@dataclass(frozen=True)
class Record:
    mutant: str
    test: str
    key: str
    outcome: str
    """`passed`, `skipped` or one of `KILLS`."""
    seconds: float
    detail: str = ""
    reached: tuple[str, ...] = ()
    """With no fault: the mutants that would have mattered in some cycle."""


class Ledger:
    """A file of one line a record, to which several processes append.

    A record counts only while its key holds. That covers the changed RTL, the rest of the product, the test's
    file, the test files that it names, and every file of `tests` that is not a test.
    """

    def __init__(self, file, copy):
        file.touch()
        self._file, self._offset = file, 0
        helpers = [
            path
            for path in sorted((ROOT / "tests").rglob("*.py"))
            if not path.name.startswith("test_") and (HERE not in path.parents or path.name in _JUDGING)
        ]
        self._shared = copy.name + digest([ROOT / "sim", ROOT / "firmware", *helpers])
        self._key_of_file = cache(self._key_of_file)
        self.records = {}
        self.refresh()

    def key(self, test):
        return self._key_of_file(test.partition("::")[0])

    def _key_of_file(self, name):
        files = [ROOT / name]
        for file in files:
            text = file.read_text() if file.is_file() else ""
            for module in re.findall(r"^from (?:\w*\.)*(test_\w+) import", text, re.M):
                files += sorted({*(ROOT / "tests").rglob(f"{module}.py")} - {*files})
        return self._shared + digest(files)

    def refresh(self):
        with self._file.open("rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole + newline)
        for line in whole.splitlines():
            try:
                record = Record(**json.loads(line))
            except ValueError:
                continue  # Empty, or cut short by an interruption.
            if record.key == self.key(record.test):
                self.records[record.mutant, record.test] = record

    def add(self, record):
        with self._file.open("ab", buffering=0) as file:
            file.write(f"\n{json.dumps(asdict(record))}\n".encode())
        self.refresh()

    def kills(self):
        """By mutant. One counts only if the same test passed with no fault."""
        return {
            mutant: record
            for (mutant, test), record in self.records.items()
            if record.outcome in KILLS and getattr(self.records.get((SOUND, test)), "outcome", "") == "passed"
        }
