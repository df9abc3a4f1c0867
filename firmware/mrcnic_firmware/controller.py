"""The fabric's controller: from a topology to each pair's EVs and each switch's settings (MRC 9.3)."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate, islice
from math import prod
from operator import itemgetter
from random import Random
from typing import NamedTuple

from mrcnic_firmware.evs import Ev
from mrcnic_firmware.switch import SwitchDriver
from mrcnic_hw.abi.commands import Encapsulation
from mrcnic_hw.abi.options import NicOptions
from mrcnic_hw.abi.switch import port_usid

__all__ = ["Controller", "PairPaths", "Routing", "Srh", "Topology"]

OUTER_HEADER_BYTES = 40
SRH_BYTES = 24
_TRIMMED_BYTES = {4: 62, 6: 82}
_SOURCE_PORT_BITS = 16
_DYNAMIC_PORTS = 0xC000

Cables = Mapping[int, Mapping[int, int]]
"""For each node and port, the node at the other end."""


class Routing(StrEnum):
    ECMP = "ecmp"
    STRUCTURED_EV = "structured-ev"
    SRV6 = "srv6"
    ADAPTIVE = "adaptive"


class Srh(StrEnum):
    NONE = "none"
    COPY = "copy"
    """The SRH repeats the stack, for captures."""
    SPLIT = "split"
    """The second half of the stack is in the SRH. A stack too short to split is copied."""


@dataclass(frozen=True, kw_only=True)
class Topology:
    """Hosts are the first nodes. Source routes need a Clos fabric, whose tiers number their uplinks alike."""

    hosts: int
    planes: int
    """A host's port number is its plane."""
    routes: Sequence[Sequence[Sequence[int]]]
    """For each switch and each host, the ports that lead there, lowest first."""
    neighbours: Mapping[tuple[int, int], int]
    """For each node and port, the node at the other end of the cable."""
    absent_uplinks: Mapping[int, Collection[int]] = field(default_factory=dict)
    """For a switch that lacks some of its tier's uplinks, their numbers. The others keep theirs."""


class PairPaths(NamedTuple):
    """The arguments of `Nic.create_ev_profile`."""

    evs: list[Ev] | None
    encapsulation: Encapsulation


class _Hop(NamedTuple):
    node: int
    group: Sequence[int]
    port: int


def encapsulation_bytes(routing: Routing, srh: Srh) -> int:
    """What stands before the inner IP header of every frame."""
    return (OUTER_HEADER_BYTES + SRH_BYTES * (srh is not Srh.NONE)) * (routing is Routing.SRV6)


def trimmed_bytes(ip: int, outer_bytes: int) -> int:
    """Up to the end of the TSETH."""
    return _TRIMMED_BYTES[ip] + outer_bytes


class Controller:
    """Under source routing a path comes down a bundle on the cable of the number by which it went up.

    So EV `k` from `a` to `b` is EV `k` from `b` to `a` backwards, and a reply retraces its request. There is
    one exception: a spine's only hop field cannot choose both a core and a cable down a bundle.
    """

    def __init__(
        self,
        topology: Topology,
        routing: Routing,
        *,
        srh: Srh = Srh.NONE,
        ip: int = 6,
        locator: int = NicOptions.srv6_locator,
    ) -> None:
        if routing is Routing.SRV6 and ip != 6:
            raise ValueError(f"ip must be 6 under SRv6, not {ip}")
        if routing is not Routing.SRV6 and srh is not Srh.NONE:
            raise ValueError(f"srh must be none unless the routing is srv6, not {srh}")
        self.topology, self.routing, self._srh, self._locator = topology, routing, srh, locator
        self.trim_bytes = trimmed_bytes(ip, encapsulation_bytes(routing, srh))
        distances = host_distances(topology.hosts, topology.neighbours)
        self._tiers = {node: hops - 1 for node, hops in distances.items() if hops}
        """Each switch's height, with 0 for a leaf."""
        self.uplinks = self._find_uplinks()
        """The upward ports of every node by their numbers, with None for one that is absent."""
        downward = (
            (node, peer) for (node, _), peer in topology.neighbours.items() if self._is_above(node, peer)
        )
        self._bundles = {
            node: cables for (node, _), cables in sorted(Counter(downward).items(), key=itemgetter(1))
        }
        self._widths = [0] * (1 + max(self._tiers.values(), default=-1))
        for node, tier in self._tiers.items() if routing is Routing.STRUCTURED_EV else ():
            choices = max(len(self.uplinks[node]), self._bundles[node])
            self._widths[tier] = max(self._widths[tier], (choices - 1).bit_length())
        self._offsets = [0, *accumulate(self._widths)]
        if routing is Routing.STRUCTURED_EV and ip == 4 and self._offsets[-1] > _SOURCE_PORT_BITS:
            raise ValueError(f"ip must be 6: the hop fields take {self._offsets[-1]} bits, too many for IPv4")

    def set_up(self, switch: int, driver: SwitchDriver, hosts: Iterable[int] | None = None) -> None:
        """Give a switch its routes to `hosts` or else to all, its part in the routing, and the trim size."""
        tier = self._tiers.get(self.topology.hosts + switch, 0)
        driver.set_routes(self.topology.routes[switch], hosts)
        driver.set_hop_field(offset=self._offsets[tier], width=self._widths[tier])
        driver.set_srv6(enable=self.routing is Routing.SRV6, locator=self._locator)
        driver.set_adaptive(enable=self.routing is Routing.ADAPTIVE)
        driver.set_queueing(trim_bytes=self.trim_bytes)

    def paths(self, src: int, dst: int, evs_per_port: int, seed: int | str = 0) -> PairPaths:
        """One EV for each path on each plane, or an even sample of `evs_per_port` where there are more.

        `seed` chooses the sample and its order. Both ends of a connection must give the same.
        """
        if self.routing in (Routing.ECMP, Routing.ADAPTIVE):
            return PairPaths(None, Encapsulation.NONE)
        random = Random(f"{seed}/{min(src, dst)}/{max(src, dst)}")
        routes = []
        for plane in range(self.topology.planes):
            some = self._path(src, dst, plane, ())
            choices = [len(self.uplinks[hop.node]) for hop in some[: len(some) // 2]]
            count = prod(choices)
            first = random.randrange(count)
            every = (spread(number % count, choices) for number in range(first, first + count))
            whole = (uplinks for uplinks in every if self._is_whole(src, dst, plane, uplinks))
            routes.append(list(islice(whole, evs_per_port)))
        return self.explicit_paths(src, dst, routes)

    def explicit_paths(self, src: int, dst: int, routes: Sequence[Sequence[Sequence[int]]]) -> PairPaths:
        """`routes` has each plane's paths. A path is the number of its uplink at each tier that it climbs."""
        evs = [
            self._ev(self._path(src, dst, plane, uplinks), plane)
            for plane, paths in enumerate(routes)
            for uplinks in paths
        ]
        if self.routing is Routing.STRUCTURED_EV:
            return PairPaths(evs, Encapsulation.NONE)
        if self._srh is Srh.NONE:
            return PairPaths(evs, Encapsulation.SRV6)
        return PairPaths(evs, Encapsulation.SRH if evs[0].srh_usids else Encapsulation.SRH_COPY)

    @property
    def names_every_cable(self) -> bool:
        """Whether an EV decides the whole of its path."""
        return self.routing is Routing.SRV6 or not any(
            self.uplinks[node] and cables > 1 for node, cables in self._bundles.items()
        )

    def _is_above(self, node: int, other: int) -> bool:
        return self._tiers.get(node, -1) > self._tiers.get(other, -1)

    def _find_uplinks(self) -> dict[int, list[int | None]]:
        uplinks: defaultdict[int, list[int | None]] = defaultdict(list)
        for (node, port), peer in sorted(self.topology.neighbours.items()):
            if self._is_above(peer, node):
                uplinks[node].append(port)
        for node, numbers in self.topology.absent_uplinks.items():
            for number in sorted(numbers):
                uplinks[node].insert(number, None)
        return uplinks

    def _is_whole(self, src: int, dst: int, plane: int, uplinks: Sequence[int]) -> bool:
        """Whether no cable of that path is absent."""
        topology = self.topology
        node = topology.neighbours[src, plane]
        for uplink in uplinks:
            port = self.uplinks[node][uplink]
            if port is None or port not in topology.routes[node - topology.hosts][dst]:
                return False
            node = topology.neighbours[node, port]
        return True

    def _path(self, src: int, dst: int, plane: int, uplinks: Sequence[int]) -> list[_Hop]:
        """Where `uplinks` ends too soon, it takes the first."""
        topology = self.topology
        hops, cables, choices = [], [0], iter(uplinks)
        node = topology.neighbours[src, plane]
        while node != dst:
            group = topology.routes[node - topology.hosts][dst]
            if self._is_above(topology.neighbours[node, group[0]], node):
                choice = next(choices, None)
                port = group[0] if choice is None else self.uplinks[node][choice]
                assert port is not None
                above = topology.neighbours[node, port]
                cables.append(sum(topology.neighbours[node, p] == above for p in range(group[0], port)))
            else:
                port = group[cables.pop()]
            hops.append(_Hop(node, group, port))
            node = topology.neighbours[node, port]
        return hops

    def _ev(self, hops: list[_Hop], plane: int) -> Ev:
        if self.routing is Routing.STRUCTURED_EV:
            to_the_top = hops[: len(hops) // 2 + 1]
            fields = sum(h.port - h.group[0] << self._offsets[self._tiers[h.node]] for h in to_the_top)
            return Ev(entropy=_DYNAMIC_PORTS >> self._offsets[-1] << self._offsets[-1] | fields, port=plane)
        usids = tuple(port_usid(hop.port) for hop in hops)
        in_address = (len(usids) + 1) // 2 if self._srh is Srh.SPLIT else len(usids)
        return Ev(usids=usids[:in_address], srh_usids=usids[in_address:], port=plane)


def spread(number: int, choices: Sequence[int]) -> list[int]:
    """Consecutive numbers differ in every upward choice, so any run of them is spread over each tier."""
    uplinks, turn = [], 0
    for count in choices:
        number, digit = divmod(number, count)
        turn += digit
        uplinks.append(turn % count)
    return uplinks


def hop_counts(cables: Cables, starts: Iterable[int]) -> dict[int, int]:
    """For each node that can be reached, nearest first, its hops from the nearest of `starts`."""
    hops = dict.fromkeys(starts, 0)
    for near in (reached := list(hops)):
        for far in cables.get(near, {}).values():
            if far not in hops:
                hops[far] = hops[near] + 1
                reached.append(far)
    return hops


def host_distances(hosts: int, neighbours: Mapping[tuple[int, int], int]) -> dict[int, int]:
    cables: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for (node, port), peer in neighbours.items():
        cables[node][port] = peer
    return hop_counts(cables, range(hosts))
