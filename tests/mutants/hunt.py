"""A pytest plugin that, in place of running the tests, tries them on each mutant until one fails."""

import fcntl
import gc
import math
import multiprocessing
import re
import tomllib
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import reuse
from .ledger import KILLS, SOUND, Ledger
from .order import Order
from .subject import Subject, given
from .trial import Interrupted, trial

EQUIVALENT_SECONDS = 5
"""Of tests, for a mutant that is listed as equivalent: enough to expose a careless entry."""


@dataclass(frozen=True)
class Job:
    subject: Subject
    mutants: list
    wanted: list
    copy: Path
    folder: Path
    processes: int
    seconds: float
    """The most that is spent on the tests of one mutant."""


class Hunt:
    def __init__(self, job, items):
        self._job, self._ledger = job, Ledger(job.folder / "records.jsonl", job.copy)
        self._hints = tomllib.loads(job.subject.hints.read_text())
        hinted = (each for each in job.subject.ranked() if each.name in self._hints)
        self._neighbours = {*job.mutants, *hinted}
        """A hint helps the mutants near its own, even if that is not chosen."""
        self._equivalent = tomllib.loads(job.subject.equivalents.read_text())
        self._items = {item.nodeid: item for item in items}
        for test in self._items:
            self._ledger.key(test)  # Now, while the files are those that were imported.

    def pursue(self, mutant):
        ledger, misses, spent = self._ledger, 0, 0
        ledger.refresh()
        if mutant.name in ledger.kills():
            return
        limit = min(self._job.seconds, EQUIVALENT_SECONDS if mutant.name in self._equivalent else math.inf)
        order = Order(mutant, self._tests_for(mutant), self._neighbours, self._hints, ledger)
        while spent < limit and (test := order.pop()):
            sound = self._sound(test)
            if sound.outcome != "passed" or mutant.name not in sound.reached:
                continue
            if (mutant.name, test) not in ledger.records:
                ledger.add(trial(self._items[test], mutant.name, sound.key, sound.seconds))
            record = ledger.records[mutant.name, test]
            spent += record.seconds
            if record.outcome in KILLS:
                print(f"{mutant.name} {record.outcome} after {spent:.1f} s: {test}", flush=True)
                return
            misses += 1
            order.missed(sound)
        print(f"{mutant.name} survived {misses} tests in {spent:.1f} s", flush=True)

    def _tests_for(self, mutant):
        """Each with its suite's guess at its cost."""
        return {
            test: suite.seconds
            for suite in self._job.subject.suites
            if mutant.file.startswith(suite.sources)
            for test in self._items
            if test.startswith(suite.path) and re.search(suite.only, test)
        }

    def _sound(self, test):
        """The test's record with no fault, which one process makes when it is first wanted."""
        ledger = self._ledger
        with (self._job.folder / "lock").open("w") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, zlib.crc32(test.encode()))
            ledger.refresh()
            if (SOUND, test) not in ledger.records:
                ledger.add(trial(self._items[test], SOUND, ledger.key(test)))
        return ledger.records[SOUND, test]


_job = _hunt = None


def _pursue(mutant):
    _hunt.pursue(mutant)


def pytest_configure():
    global _job
    _job = given()
    reuse.install(_job.copy)
    if _job.subject.prepare:
        _job.subject.prepare()


def pytest_runtestloop(session):
    global _hunt
    if session.testsfailed:
        pytest.exit("the tests could not be collected", 2)
    _hunt = Hunt(_job, session.items)
    session.config._tmp_path_factory.getbasetemp()
    gc.freeze()  # A collection would make each fork copy every page.
    pool = ProcessPoolExecutor(_job.processes, multiprocessing.get_context("fork"))
    try:
        list(pool.map(_pursue, _job.wanted))
    except Interrupted as error:
        pytest.exit(str(error), 2)
    finally:
        pool.shutdown(cancel_futures=True)
    return True
