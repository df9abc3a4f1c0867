"""Flows and incasts that arrive at random.

Only `Random.random` is used, whose sequence is the same in every version of Python.
"""

from collections.abc import Iterator, Mapping
from itertools import count
from math import log
from random import Random
from typing import NamedTuple

from mrcnic.scenario.limits import MAX_FLOWS
from mrcnic.scenario.schema import BadKeyError, PatternTable
from mrcnic.scenario.sizes import sizes_of

_WINDOW_FLOWS = 100_000
"""Time is cut into windows in which this many are expected, and each is drawn host by host."""


class Arrival(NamedTuple):
    src: int
    dst: int
    bytes: int
    start_ns: float


class Arrivals:
    """Each host of `gbps` offers `load` of its rate as payload, or with `senders` is offered that.

    None is kept from `end_ns` on, and a run that ends sooner has the first arrivals of one that ends later.
    """

    def __init__(self, table: PatternTable, key: str, gbps: Mapping[int, float], end_ns: float) -> None:
        self.sizes = sizes_of(table, key)
        self._hosts, self._senders = list(gbps), table.senders
        self._start_ns, self._duration_ns = 1000 * table.start_us, 1000 * table.duration_us
        self._span_ns = max(0, min(self._duration_ns, end_ns - self._start_ns))
        mean_bits = 8 * self.sizes.mean_bytes
        self._gaps_ns = [(table.senders or 1) * mean_bits / (table.load * each) for each in gbps.values()]
        flows_per_ns = table.load * sum(gbps.values()) / mean_bits
        self._window_ns = _WINDOW_FLOWS / flows_per_ns
        self.expected = flows_per_ns * self._span_ns / (table.senders or 1)
        """Of flows, or of incasts."""
        if (flows := flows_per_ns * self._span_ns) > MAX_FLOWS:
            raise BadKeyError(
                key,
                f"makes about {flows:,.0f} flows with a mean size of {mean_bits / 8:,.0f} bytes, and the"
                f" limit is {MAX_FLOWS:,}; lower duration_us or end_us",
            )

    def draw(self, random: Random) -> Iterator[Arrival]:
        """In the order of their times."""
        for from_ns in count(0, self._window_ns):
            if from_ns >= self._span_ns:
                return
            window = self._between(from_ns, min(from_ns + self._window_ns, self._duration_ns), random)
            yield from sorted(window, key=lambda arrival: arrival.start_ns)

    def _between(self, from_ns: float, until_ns: float, random: Random) -> Iterator[Arrival]:
        for place, (host, gap_ns) in enumerate(zip(self._hosts, self._gaps_ns, strict=True)):
            time_ns = from_ns
            while (time_ns := time_ns - gap_ns * log(1 - random.random())) < until_ns:
                for peer in self._peers(place, random):
                    src, dst = (peer, host) if self._senders else (host, peer)
                    size = self.sizes.draw(random)
                    if time_ns < self._span_ns:
                        yield Arrival(src, dst, size, self._start_ns + round(time_ns))

    def _peers(self, place: int, random: Random) -> list[int]:
        """Other hosts, each once: the start of a shuffle that keeps only what it has moved."""
        hosts, others = self._hosts, len(self._hosts) - 1
        moved: dict[int, int] = {}
        peers = []
        for taken in range(self._senders or 1):
            pick = taken + int(random.random() * (others - taken))
            peers.append(hosts[(place + 1 + moved.get(pick, pick)) % len(hosts)])
            moved[pick] = moved.get(taken, taken)
        return peers
