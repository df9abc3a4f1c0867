"""A collective as flows and triggers: which piece of the array goes where, and what it waits for."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from mrcnic.scenario.patterns import refuse_too_many
from mrcnic.scenario.plan import ELEMENT_BYTES, MAX_WRITE_BYTES, Flow, Job, Step, Trigger
from mrcnic.scenario.schema import PatternTable

MOST_DEFAULT_CHUNKS = 1024
"""A larger array gets larger chunks, so that its flows do not grow with it."""


class _Stop(NamedTuple):
    """A piece at a rank. It moves on once all that is sent here has arrived."""

    rank: int
    stage: int


class _Send(NamedTuple):
    origin: _Stop
    target: _Stop
    adds: bool


class _Piece(NamedTuple):
    number: int
    """Within its part."""
    part: int
    span: range


def _ring(kind: str, ranks: int, share: int) -> list[_Send]:
    """A share is summed on its way to the rank of the same number, and copied on its way from there."""
    adding = [True] * (ranks - 1) * (kind != "all-gather")
    copying = [False] * (ranks - 1) * (kind != "reduce-scatter")
    first = share - len(adding)
    return [
        _Send(_Stop((first + hop) % ranks, hop), _Stop((first + hop + 1) % ranks, hop + 1), adds)
        for hop, adds in enumerate(adding + copying)
    ]


def _tree(ranks: int, half: int) -> list[_Send]:
    """A half is summed up a binary tree whose leaves are the odd places, and copied down it.

    The second half's tree is the first mirrored, or for an odd count shifted, so that no rank has two
    children in both.
    """

    def rank_at(place: int) -> int:
        if not half:
            return place
        return (place + 1) % ranks if ranks % 2 else ranks - 1 - place

    up, down = [], []
    for place in range(1, ranks):
        height = place & -place
        above = (place - height) | 2 * height
        if above >= ranks:
            above = place - height
        child, parent = rank_at(place), rank_at(above)
        up.append(_Send(_Stop(child, 0), _Stop(parent, 0), adds=True))
        down.append(_Send(_Stop(parent, int(above != 0)), _Stop(child, 1), adds=False))
    return up + down


def cut(span: range, count: int) -> list[range]:
    """That many stretches of whole elements, whose lengths differ by at most one."""
    elements = len(span) // ELEMENT_BYTES
    edges = (span.start + elements * number // count * ELEMENT_BYTES for number in range(count + 1))
    return [range(start, stop) for start, stop in pairwise(edges)]


def chunk_bytes_of(table: PatternTable) -> int:
    if "chunk_bytes" in table.model_fields_set:
        return table.chunk_bytes
    elements = -(-table.bytes // (MOST_DEFAULT_CHUNKS * ELEMENT_BYTES))
    return min(max(table.chunk_bytes, elements * ELEMENT_BYTES), MAX_WRITE_BYTES)


class Schedule:
    """Every piece of the array takes its route by itself, so the pieces form a pipeline.

    A rank begins its next iteration once it has received all of this one and its sends have completed,
    and it has then computed. Only the first `iterations` are scheduled.
    """

    def __init__(self, job: Job, key: str, *, channels: int, chunk_bytes: int, iterations: int) -> None:
        self._job, self._channels, self._iterations = job, channels, iterations
        ranks = len(job.hosts)
        is_tree = job.kind == "tree-all-reduce"
        parts = cut(range(job.bytes), 2 if is_tree else ranks)
        chunk_bytes -= chunk_bytes % ELEMENT_BYTES
        counts = [
            max(1, min(channels * -(-len(part) // (channels * chunk_bytes)), len(part) // ELEMENT_BYTES))
            for part in parts
        ]

        def route(part: int) -> list[_Send]:
            return _tree(ranks, part) if is_tree else _ring(job.kind, ranks, part)

        remedy = "raise chunk_bytes, or use fewer hosts, channels or iterations"
        refuse_too_many(iterations * sum(counts) * len(route(0)), key, remedy)
        self._routes = [route(part) for part in range(len(parts))]
        self._pieces = sorted(
            _Piece(number, part, span)
            for part, count in enumerate(counts)
            for number, span in enumerate(cut(parts[part], count))
        )

    def build(self, trigger_ids: Iterator[int]) -> tuple[list[tuple[Flow, int]], list[Trigger]]:
        """The flows, each with its channel, and their triggers."""
        job = self._job
        flows = []
        signals: Counter[int] = Counter()
        released: defaultdict[int, list[int]] = defaultdict(list)
        begins: list[int] = []
        delays_ns: dict[int, float] = {}
        for iteration in range(self._iterations):
            ends = [next(trigger_ids) for _ in job.hosts]
            for piece in self._pieces:
                route = self._routes[piece.part]
                relays = {send.origin for send in route} & {send.target for send in route}
                waits = {stop: next(trigger_ids) for stop in sorted(relays)}
                if begins:
                    # A piece may arrive before its rank has begun the iteration.
                    for stop, trigger in waits.items():
                        released[begins[stop.rank]].append(trigger)
                        signals[trigger] += 1
                for origin, target, adds in route:
                    arrival = waits.get(target, ends[target.rank])
                    signals.update((arrival, ends[origin.rank]))
                    flow = Flow(
                        id=0,
                        src=job.hosts[origin.rank],
                        dst=job.hosts[target.rank],
                        bytes=len(piece.span),
                        start_ns=job.start_ns,
                        trigger=waits.get(origin, begins[origin.rank] if begins else None),
                        send_done_trigger=ends[origin.rank],
                        recv_done_trigger=arrival,
                        immediate=True,
                        step=Step(iteration, piece.span.start, adds),
                    )
                    flows.append((flow, piece.number % self._channels))
            delays_ns |= dict.fromkeys(begins, job.compute_ns)
            begins = ends
        return flows, [
            Trigger(n, "barrier", count, tuple(released.get(n, ())), delays_ns.get(n, 0))
            for n, count in signals.items()
        ]
