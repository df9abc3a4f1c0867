"""Explicit paths for known traffic, which share as few links as they can and avoid those that are down."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from mrcnic_firmware.colouring import Edge, colour_edges
from mrcnic_firmware.controller import Controller, PairPaths, Routing

__all__ = ["Demand", "PlannedPaths", "Planner"]

SOURCE_ROUTINGS = (Routing.STRUCTURED_EV, Routing.SRV6)


class Demand(NamedTuple):
    """One connection, with the bytes that each end is to send."""

    a: int
    b: int
    a_bytes: int
    b_bytes: int = 0


class PlannedPaths(NamedTuple):
    a: PairPaths
    b: PairPaths
    cut_planes: tuple[int, ...]
    """Those with no live path. Their EVs lead over dead links, so deny them unless that is every plane."""


@dataclass
class _Strand:
    """A path while it is planned: it has climbed from both hosts to `near` and `far`."""

    sender: tuple[int, int]
    """The demand's number and the host."""
    weight: int
    near: int
    far: int
    uplinks: list[int] = field(default_factory=list)


class Planner:
    """Plans each plane a tier at a time, from the leaves up.

    While no link is down and no switch has more paths to send up, or to take down, than it has uplinks, no
    two paths share a link between switches in the same direction. Otherwise they take the least loaded.
    """

    def __init__(self, controller: Controller) -> None:
        if controller.routing not in SOURCE_ROUTINGS:
            raise ValueError(
                f"routing must be structured-ev or srv6 for the planner, not {controller.routing}"
            )
        if not controller.topology.routes:
            raise ValueError("planner needs a fabric with switches; a cable has only one path")
        if not controller.names_every_cable:
            raise ValueError(
                "routing must be srv6 for the planner: a hop field cannot name these parallel cables"
            )
        self._controller, self._topology = controller, controller.topology

    def plan(
        self, demands: Sequence[Demand], evs_per_port: int, down: Collection[tuple[int, int]] = ()
    ) -> list[PlannedPaths]:
        """`evs_per_port` paths on each plane for both ends of each demand.

        `down` has the node and port of the lower end of each dead cable. The two directions of a connection
        are planned apart, but an end with nothing to send retraces the other's paths.
        """
        hosts = range(self._topology.hosts)
        if bad := [d for d in demands if d.a == d.b or d.a not in hosts or d.b not in hosts]:
            raise ValueError(
                f"demands must join two of the {len(hosts)} hosts, not {bad[0].a} and {bad[0].b}"
            )
        if evs_per_port < 1:
            raise ValueError(f"evs_per_port must be at least 1, not {evs_per_port}")
        live = _LiveUplinks(self._controller, frozenset(down))
        planes = [self._plane(plane, demands, evs_per_port, live) for plane in range(self._topology.planes)]

        def paths(number: int, src: int, dst: int) -> PairPaths:
            cut: list[list[int]] = [[]] * evs_per_port
            routes = [plane.get((number, src)) or plane.get((number, dst), cut) for plane in planes]
            return self._controller.explicit_paths(src, dst, routes)

        def cut_planes(number: int, a: int, b: int) -> tuple[int, ...]:
            return tuple(
                at for at, plane in enumerate(planes) if plane.keys().isdisjoint({(number, a), (number, b)})
            )

        return [
            PlannedPaths(paths(number, a, b), paths(number, b, a), cut_planes(number, a, b))
            for number, (a, b, *_) in enumerate(demands)
        ]

    def _plane(
        self, plane: int, demands: Sequence[Demand], count: int, live: "_LiveUplinks"
    ) -> dict[tuple[int, int], list[list[int]]]:
        """For each sender that is not cut off, the uplinks of each of its paths."""
        strands = []
        for number, (a, b, a_bytes, b_bytes) in enumerate(demands):
            if leaves := live.above(a, b, plane):
                if a_bytes or not b_bytes:
                    strands += [_Strand((number, a), max(a_bytes, 1), *leaves) for _ in range(count)]
                if b_bytes:
                    strands += [_Strand((number, b), b_bytes, *leaves[::-1]) for _ in range(count)]
        while climbing := [strand for strand in strands if strand.near != strand.far]:
            edges = [
                Edge(
                    (("up", s.near), ("down", s.far)),
                    s.weight,
                    live.between(s.near, s.far),
                    (s.sender, s.near),
                )
                for s in climbing
            ]
            colour_edges(edges)
            for strand, edge in zip(climbing, edges, strict=True):
                strand.uplinks.append(edge.colour)
                strand.near, strand.far = (
                    live.climb(strand.near, edge.colour),
                    live.climb(strand.far, edge.colour),
                )
        routes: dict[tuple[int, int], list[list[int]]] = {}
        for strand in strands:
            routes.setdefault(strand.sender, []).append(strand.uplinks)
        return routes


class _LiveUplinks:
    """Which numbers of uplink join two nodes of one tier by live cables."""

    def __init__(self, controller: Controller, down: frozenset[tuple[int, int]]) -> None:
        self._uplinks, self._neighbours, self._down = controller.uplinks, controller.topology.neighbours, down
        self.between = cache(self._between)

    def climb(self, node: int, uplink: int) -> int:
        port = self._uplinks[node][uplink]
        assert port is not None
        return self._neighbours[node, port]

    def above(self, near: int, far: int, uplink: int) -> tuple[int, int] | None:
        """Where that uplink of each leads, if a live path goes that way."""
        ends = ((node, self._uplinks[node][uplink]) for node in (near, far))
        if any(end[1] is None or end in self._down for end in ends):
            return None
        near, far = self.climb(near, uplink), self.climb(far, uplink)
        return (near, far) if near == far or self.between(near, far) else None

    def _between(self, near: int, far: int) -> list[int]:
        return [uplink for uplink in range(len(self._uplinks[near])) if self.above(near, far, uplink)]
