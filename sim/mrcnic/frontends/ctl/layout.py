"""A fabric's links by name, and the paths over them from one host."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from mrcnic_firmware import Ev
from mrcnic_firmware.controller import Controller, Routing, Topology
from mrcnic_firmware.evs import USIDS_PER_CONTAINER
from mrcnic_hw.abi.switch import port_usid

_EVERY_PATH = 1 << 30
_FIRST_ENTROPY = 0xC000
_ENTROPIES_PER_LINK, _MOST_ENTROPIES = 8, 256


class Hop(NamedTuple):
    """A link, and the node and port at its far end."""

    link: str
    node: int
    port: int


@dataclass(frozen=True)
class Path:
    """What one kind of probe tests."""

    port: int
    ev: Ev
    links: tuple[str, ...] = ()
    """Those that it is sure to cross."""
    maybe: tuple[str, ...] = ()
    """Those among which the switches choose."""
    peer: str | None = None
    """Who answers. None is the prober itself."""


def hashed_paths(port: int, count: int, peer: str, **known: tuple[str, ...]) -> list[Path]:
    return [Path(port, Ev(entropy=_FIRST_ENTROPY + k), peer=peer, **known) for k in range(count)]


class Layout:
    """Made from what `ServedDevice.describe` returns."""

    def __init__(self, described: dict[str, Any]) -> None:
        self.host: int = described["host"]
        self.hosts = len(described["addresses"])
        self.ip: int = described["ip"]
        self.routing = Routing(described["routing"])
        self.base_rtt_ns: float = described["base_rtt_ns"]
        self._hops = _named_hops(described)
        self.links = list(dict.fromkeys(hop.link for hop in self._hops.values()))
        self._topology = Topology(
            hosts=self.hosts,
            planes=described["planes"],
            routes=[[_ports(*row) for row in switch] for switch in described["routes"]],
            absent_uplinks=dict(enumerate(described["absent_uplinks"], start=self.hosts)),
            neighbours={end: hop.node for end, hop in self._hops.items()},
        )
        self.paths_to = cache(self._paths_to)

    def has(self, host: int) -> bool:
        return host < self.hosts and (host, 0) in self._hops

    def walk(self, port: int, usids: Sequence[int]) -> list[Hop]:
        """Where a stack leads, as far as it names ports of switches."""
        hops = [self._hops[self.host, port]]
        for usid in usids:
            if hops[-1].node < self.hosts or not (
                hop := self._hops.get((hops[-1].node, usid - port_usid(0)))
            ):
                break
            hops.append(hop)
        return hops

    def links_of(self, peer: int, port: int, ev: Ev) -> tuple[str, ...]:
        """Those that an EV is known to cross."""
        if ev.usids:
            return tuple(hop.link for hop in self.walk(port, ev.usids + ev.srh_usids))
        known = (
            path for path in self.paths_to(peer) if (path.port, path.ev) == (port, ev) and not path.maybe
        )
        return next((path.links for path in known), ())

    def bounces(self, path: Path) -> list[Path]:
        """For each switch on a path under SRv6, the way there and straight back to this host."""
        usids = path.ev.usids + path.ev.srh_usids
        hops, bounces = self.walk(path.port, usids), []
        for depth in range(1, len(hops)):
            stack = usids[: depth - 1] + tuple(port_usid(hop.port) for hop in reversed(hops[:depth]))
            ev = Ev(usids=stack[:USIDS_PER_CONTAINER], srh_usids=stack[USIDS_PER_CONTAINER:])
            bounces.append(Path(path.port, ev, path.links[:depth]))
        return bounces

    def _paths_to(self, peer: int) -> list[Path]:
        """Every path. Where an EV does not name one, enough entropies to be likely to cross every link."""
        name = f"host{peer}"
        controller = Controller(self._topology, self.routing, ip=self.ip)
        evs = controller.paths(self.host, peer, _EVERY_PATH).evs
        if evs and controller.names_every_cable:
            stacks = Controller(self._topology, Routing.SRV6).paths(self.host, peer, _EVERY_PATH).evs or []
            return [
                Path(
                    port, Ev(entropy=ev.entropy, usids=ev.usids), self.links_of(peer, port, stack), peer=name
                )
                for ev, stack in zip(evs, stacks, strict=True)
                for port in [ev.port or 0]
            ]
        paths = []
        for port in range(self._topology.planes):
            ends = tuple(dict.fromkeys(self._hops[host, port].link for host in (self.host, peer)))
            maybe = tuple(link for link in self._towards(peer, port) if link not in ends)
            count = min(max(_ENTROPIES_PER_LINK * len(maybe), 1), _MOST_ENTROPIES)
            paths += hashed_paths(port, count, name, links=ends, maybe=maybe)
        return paths

    def _towards(self, peer: int, port: int) -> list[str]:
        links, hops = [], [self._hops[self.host, port]]
        while hops:
            links += [hop.link for hop in hops]
            switches = sorted({hop.node for hop in hops if hop.node >= self.hosts})
            routes = self._topology.routes
            hops = [self._hops[node, out] for node in switches for out in routes[node - self.hosts][peer]]
        return links


def _ports(start: int, stop: int, *gaps: int) -> list[int]:
    return [port for port in range(start, stop) if port not in gaps]


def _named_hops(described: dict[str, Any]) -> dict[tuple[int, int], Hop]:
    """A link is named as in a scenario's faults, with its plane and cable where there are several."""
    nodes = [name.partition(" of plane ") for name in described["nodes"]]
    names = []
    for a, a_port, b, _ in described["links"]:
        plane = nodes[b][2] or nodes[a][2] or a_port
        names.append(f"plane{plane}/" * (described["planes"] > 1) + f"{nodes[a][0]}-{nodes[b][0]}")
    cables, seen = Counter(names), Counter[str]()
    hops = {}
    for name, (a, a_port, b, b_port) in zip(names, described["links"], strict=True):
        link = name + f"/cable{seen[name]}" * (cables[name] > 1)
        seen[name] += 1
        hops[a, a_port], hops[b, b_port] = Hop(link, b, b_port), Hop(link, a, a_port)
    return hops
