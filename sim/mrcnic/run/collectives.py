"""The hosts' part in a collective: what each rank holds, the sums, and the check of each result.

No array is kept. Each piece of it is one 32-bit value, which is the seed of the bytes that are sent for it.
The receiver compares those as they land, and takes the value only if all were there and right.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from hashlib import blake2s

from mrcnic.scenario.collectives import cut
from mrcnic.scenario.plan import Flow, Plan

_MODULUS = 1 << 32
"""Sums wrap, so they are exact in any order."""

Value = int | None
"""None is the value of a piece into which a wrong byte has gone."""


@dataclass(eq=False)
class Rank:
    job: int
    number: int
    work: int = 0
    """The sends and receives of one iteration."""
    done: int = 0
    iteration: int = 0
    values: dict[int, Value] = field(default_factory=dict)
    """By the offset of each piece."""
    early: list[tuple[Flow, Value]] = field(default_factory=list)
    """What has arrived for the next iteration."""


class Collectives:
    """Is told of the start and both ends of each flow that has a `step`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.ranks: dict[tuple[int | None, int], Rank] = {}
        """By job and host."""
        self.checked: Counter[int] = Counter()
        """For each job, the results that have been compared."""
        self.wrong: defaultdict[int, list[str]] = defaultdict(list)
        """For each job, those that differed, in words."""
        self._under_way: dict[int, Value] = {}
        self._expected: dict[int, tuple[int, dict[int, int]]] = {}
        self._pieces: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """For each job, the length at each offset."""
        for flow in plan.flows:
            if flow.step and flow.job is not None and flow.step.iteration == 0:
                if flow.bytes:
                    self._pieces[flow.job][flow.step.offset] = flow.bytes
                for host in (flow.src, flow.dst):
                    if (flow.job, host) not in self.ranks:
                        self.ranks[flow.job, host] = Rank(flow.job, plan.jobs[flow.job].hosts.index(host))
                    self.ranks[flow.job, host].work += 1
        for rank in self.ranks.values():
            self._begin(rank)

    def started(self, index: int, flow: Flow) -> int:
        """The seed of its payload."""
        assert flow.step
        value = self._under_way[index] = self.ranks[flow.job, flow.src].values.get(flow.step.offset)
        return value or 0

    def sent(self, flow: Flow) -> None:
        self._count(self.ranks[flow.job, flow.src])

    def received(self, index: int, flow: Flow, *, intact: bool) -> None:
        assert flow.step
        rank, value = self.ranks[flow.job, flow.dst], self._under_way.pop(index)
        arrival = flow, value if intact else None
        if flow.step.iteration == rank.iteration:
            self._take(rank, *arrival)
        else:
            rank.early.append(arrival)

    def _take(self, rank: Rank, flow: Flow, value: Value) -> None:
        if flow.bytes and (step := flow.step):
            own = rank.values[step.offset] if step.adds else 0
            rank.values[step.offset] = None if own is None or value is None else (own + value) % _MODULUS
        self._count(rank)

    def _count(self, rank: Rank) -> None:
        rank.done += 1
        if rank.done == rank.work:
            self._check(rank)
            rank.done, rank.iteration = 0, rank.iteration + 1
            self._begin(rank)

    def _begin(self, rank: Rank) -> None:
        offsets = self._pieces[rank.job]
        rank.values = {at: self._input(rank.job, rank.iteration, rank.number, at) for at in offsets}
        while rank.early:
            self._take(rank, *rank.early.pop(0))

    def _input(self, job: int, iteration: int, rank: int, offset: int) -> int:
        name = b"%d/%d/%d/%d/%d" % (self._plan.seed, job, iteration, rank, offset)
        return int.from_bytes(blake2s(name, digest_size=4).digest())

    def _result(self, number: int, iteration: int) -> dict[int, int]:
        """Worked out from the inputs alone, with no regard to the routes."""
        if number not in self._expected or self._expected[number][0] != iteration:
            job = self._plan.jobs[number]
            starts = [share.start for share in cut(range(job.bytes), len(job.hosts))]
            result = {}
            for at in self._pieces[number]:
                givers = [bisect_right(starts, at) - 1] if job.kind == "all-gather" else range(len(starts))
                result[at] = sum(self._input(number, iteration, rank, at) for rank in givers) % _MODULUS
            self._expected[number] = iteration, result
        return self._expected[number][1]

    def _check(self, rank: Rank) -> None:
        job, pieces = self._plan.jobs[rank.job], self._pieces[rank.job]
        span = range(job.bytes)
        if job.kind == "reduce-scatter":
            span = cut(span, len(job.hosts))[rank.number]
        due = self._result(rank.job, rank.iteration)
        right = {at: length for at, length in pieces.items() if at in span and rank.values[at] == due[at]}
        self.checked[rank.job] += 1
        first = span.start
        while first in right:
            first += right[first]
        if first != span.stop:
            self.wrong[rank.job].append(
                f"after iteration {rank.iteration + 1}, rank {rank.number} (host{job.hosts[rank.number]}) has"
                f" a wrong result in {len(span) - sum(right.values()):,} of {len(span):,} bytes, first in the"
                f" piece at byte {first:,}"
            )
