"""Both checks of every node, in this process or shared among copies of it."""

import traceback
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from mrcnic.backends.rtl.forked import MOST_BYTES, MOST_CALLS, Forked, can_fork
from mrcnic.checks import CheckFailure

if TYPE_CHECKING:
    from mrcnic.checks.pins.adapter import Adapter

_MOST_PROCESSES = 8
"""More would wait for the simulation."""


class NodeChecks(NamedTuple):
    checker: Any
    monitor: "Adapter | None"
    taps: list[str]


class _Task(IntEnum):
    FOLLOW = 0
    FINISH_CHECKER = 1
    FINISH_MONITOR = 2


_Verdict = tuple[int, Exception | None]
"""The inputs that a task gave to the model, and what it raised."""


class Checks:
    """The checks may lag behind the traces that they are given. Any method may raise what they have found.

    Verdicts are taken in the order of the traces, and only when too many are due or `wait` is called. So
    neither the first failure nor the call that raises it depends on `processes`. It ends the checks.
    """

    def __init__(self, nodes: Mapping[int, NodeChecks], processes: int) -> None:
        self.nodes = nodes
        self.events = 0
        """Inputs given to the model, as far as the verdicts have been taken."""
        self._over = self._failed_here = False
        self._due: deque[tuple[Forked | _Verdict, int]] = deque()
        self._due_bytes = 0
        self._copies: list[Forked] = []
        if (count := min(processes, len(nodes), _MOST_PROCESSES)) > 1 and can_fork():
            with suppress(OSError):  # Fewer give the same results.
                while len(self._copies) < count:
                    self._copies.append(Forked(self._judge_in_copy))
        count = len(self._copies)
        self._copy_of = {node: self._copies[place % count] for place, node in enumerate(nodes) if count}

    @property
    def cpu_s(self) -> float:
        """Of the other processes."""
        return sum(copy.cpu_s for copy in self._copies)

    def follow(self, node: int, trace: memoryview) -> None:
        if trace:
            self._give(_Task.FOLLOW, node, trace)

    def finish(self) -> None:
        """The fabric has come to rest."""
        for task in (_Task.FINISH_CHECKER, _Task.FINISH_MONITOR):
            for node in self.nodes:
                self._give(task, node, memoryview(b""))
        self.wait()

    def wait(self) -> None:
        while self._due:
            self._take_verdict()

    def close(self) -> None:
        self._over = True
        self._due.clear()
        for copy in self._copies:
            copy.close()

    def _give(self, task: int, node: int, trace: memoryview) -> None:
        if self._over:
            return
        while self._due and (len(self._due) == MOST_CALLS or self._due_bytes + len(trace) > MOST_BYTES):
            self._take_verdict()
        if copy := self._copy_of.get(node):
            copy.call((int(task), node), trace)
        self._due.append((copy or self._judge(task, node, bytes(trace)), len(trace)))
        self._due_bytes += len(trace)

    def _take_verdict(self) -> None:
        source, size = self._due.popleft()
        self._due_bytes -= size
        try:
            events, failure = source.answer() if isinstance(source, Forked) else source
            self.events += events
            if failure:
                raise failure
        except BaseException:
            self.close()
            raise

    def _judge(self, task: int, node: int, trace: bytes) -> _Verdict:
        from mrcnic.checks.records import feed

        if self._failed_here:
            return 0, None
        checker, monitor, taps = self.nodes[node]
        events = checker.events
        try:
            if task == _Task.FOLLOW:
                feed(checker, monitor, taps, trace)
            elif task == _Task.FINISH_CHECKER:
                checker.finish()
            elif monitor:
                monitor.finish()
        except Exception as failure:
            self._failed_here = True
            return checker.events - events, failure
        return checker.events - events, None

    def _judge_in_copy(self, work: tuple[int, int], trace: bytes) -> _Verdict:
        """A traceback is not pickled."""
        events, failure = self._judge(*work, trace)
        if failure and not isinstance(failure, CheckFailure):
            failure.add_note("".join(traceback.format_tb(failure.__traceback__)))
        return events, failure
