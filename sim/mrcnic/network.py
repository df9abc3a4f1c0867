"""A network as the back ends take it: nodes, cables and faults, with every name and default resolved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from math import inf
from typing import Any

Ports = Sequence[int]
"""Lowest first."""


@dataclass(frozen=True)
class Endpoint:
    """One port. Nodes are numbered with the hosts first, then `Network.switches` in order."""

    node: int
    port: int


@dataclass(frozen=True)
class Link:
    """A full-duplex cable. `a` is its lower end, and a host's port number is its plane."""

    a: Endpoint
    b: Endpoint
    gbps: float
    delay_ns: float


class RouteTable(Sequence[Ports]):
    """Works each row out when it is asked for, since all the tables of a large fabric have millions."""

    def __init__(self, hosts: int, ports: Callable[[int], Ports]) -> None:
        self._hosts, self._ports = range(hosts), ports

    def __len__(self) -> int:
        return len(self._hosts)

    def __getitem__(self, host: Any) -> Any:
        return self._ports(self._hosts[host])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __hash__(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        """The same in every process, since a sweep knows a point by the text of its plan."""
        return f"RouteTable({len(self)} rows, digest {hash(tuple(map(tuple, self))):x})"


@dataclass(frozen=True)
class Switch:
    name: str
    plane: int
    ports: int
    routes: Sequence[Ports]
    """For each destination host, the ports that lead to it at equal cost."""
    latency_ns: float = 0
    """A fixed delay on top of the switch's own, which back ends add to the cables that enter it."""
    absent_uplinks: frozenset[int] = frozenset()
    """The numbers of the uplinks that it lacks, of those that a switch of its tier has."""


class FaultKind(StrEnum):
    BLACKHOLE = "blackhole"
    DOWN = "down"
    LOSS = "loss"
    CORRUPT = "corrupt"
    DUPLICATE = "duplicate"
    REORDER = "reorder"
    SLOW = "slow"
    FLAP = "flap"
    BIT_ERRORS = "bit-errors"


@dataclass(frozen=True)
class Fault:
    """Acts in both directions of `links`, on the frames that start from `from_ns` until before `until_ns`."""

    kind: FaultKind
    links: tuple[int, ...]
    from_ns: float = 0
    until_ns: float = inf
    rate: float = 0
    """The chance for each frame, or of bit errors for each bit."""
    max_delay_ns: float = 0
    gbps: float = 0
    period_ns: float = 0
    down_ns: float = 0
    """A flap acts only for this long at the start of each period."""

    def _span_ns(self, time_ns: float) -> tuple[float, float]:
        """When it begins and ceases to act, for the first time that is not over by then."""
        if time_ns >= self.until_ns:
            return inf, inf
        if self.kind is not FaultKind.FLAP:
            return self.from_ns, self.until_ns
        # One period early, so that no rounding can pass over an outage.
        count = max(0, (time_ns - self.from_ns) // self.period_ns - 1)
        while (begin := self.from_ns + count * self.period_ns) + self.down_ns <= time_ns:
            count += 1
        return (begin, min(begin + self.down_ns, self.until_ns)) if begin < self.until_ns else (inf, inf)

    def spans_ns(self, before_ns: float) -> Iterator[tuple[float, float]]:
        """Each time that it acts, of those that begin before then."""
        span = self._span_ns(0)
        while span[0] < before_ns:
            yield span
            span = self._span_ns(span[1])

    def active(self, time_ns: float) -> bool:
        return self._span_ns(time_ns)[0] <= time_ns

    def next_edge_ns(self, time_ns: float) -> float:
        """The first later time at which it begins or ceases to act."""
        begin, end = self._span_ns(time_ns)
        return begin if time_ns < begin else end

    @property
    def drops_carrier(self) -> bool:
        return self.kind in (FaultKind.DOWN, FaultKind.FLAP)


class FaultWatch:
    """Tells `learn` of time 0 at once, and after a delay of each time that a fault begins or ceases."""

    def __init__(self, faults: Sequence[Fault], delay_ns: float, learn: Callable[[float], None]) -> None:
        self._faults, self._delay_ns, self._learn = faults, delay_ns, learn
        self._edge_ns = 0.0
        self._tell()

    def follow(self, now_ns: float) -> None:
        while self.next_change_ns <= now_ns:
            self._tell()

    def _tell(self) -> None:
        self._learn(self._edge_ns)
        self._edge_ns = min((fault.next_edge_ns(self._edge_ns) for fault in self._faults), default=inf)
        self.next_change_ns = self._edge_ns + self._delay_ns


@dataclass(frozen=True)
class Network:
    hosts: int
    planes: int
    switches: tuple[Switch, ...]
    links: tuple[Link, ...]
    faults: tuple[Fault, ...] = ()
    rails: int = 1
    """Host `h` is on rail `h % rails` of server `h // rails`."""
    absent_hosts: frozenset[int] = frozenset()
    """Numbers below `hosts` for which nothing is built."""
    farthest: tuple[int, int] | None = None
    """The two hosts with the longest path, unless they are the first and the last."""
    cnp_delay_ns: float = 0
    """A CNP takes this much longer than other frames over the link from the host that sends it."""
    notes: tuple[str, ...] = ()
    """What the user should know of how its file was read."""

    @cached_property
    def present_hosts(self) -> tuple[int, ...]:
        return tuple(host for host in range(self.hosts) if host not in self.absent_hosts)

    @cached_property
    def host_gbps(self) -> dict[int, float]:
        """For each host, the rate of its fastest link."""
        ends = sorted((link.gbps, end.node) for link in self.links for end in (link.a, link.b))
        return {node: gbps for gbps, node in ends if node < self.hosts}

    @property
    def rail_order(self) -> tuple[int, ...]:
        """Every host, rail after rail, so that neighbours share a rail and, if they can, a leaf."""
        return tuple(sorted(self.present_hosts, key=lambda host: host % self.rails))

    def node_name(self, node: int) -> str:
        if node < self.hosts:
            return f"host{node}"
        switch = self.switches[node - self.hosts]
        return switch.name if self.planes == 1 else f"{switch.name} of plane {switch.plane}"
