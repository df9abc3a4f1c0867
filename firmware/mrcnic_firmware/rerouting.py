"""What a routing protocol tells switches of the links that they cannot see."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from mrcnic_firmware.controller import Topology
from mrcnic_firmware.switch import Detour

Cables = Mapping[int, Mapping[int, int]]
"""For each switch and port, the switch at the other end."""


class Route(NamedTuple):
    """The arguments of `SwitchDriver.set_detour`."""

    group: Sequence[int]
    detour: Detour = Detour()


def shortest_routes(cables: Cables, target: int) -> dict[int, tuple[int, ...]]:
    """For each other switch that can reach `target`, nearest first, the ports that take fewest hops."""
    hops, reached = {target: 0}, [target]
    for near in reached:
        for far in cables.get(near, {}).values():
            if far not in hops:
                hops[far] = hops[near] + 1
                reached.append(far)
    return {
        node: tuple(sorted(port for port, peer in cables[node].items() if hops[peer] < hops[node]))
        for node in reached[1:]
    }


def detours(
    topology: Topology, gbps: Mapping[tuple[int, int], float], *, ration: bool
) -> dict[tuple[int, int], Route]:
    """For each switch and host, the route that is to replace the usual one, if any is.

    `gbps` has the present rate of each node's ports, with 0 for one that is down. A switch keeps the ports
    of its shortest live paths, and one with no live path keeps its usual route. With `ration`, slow paths
    are held to their share. Hosts' own links are not advertised, so they work as soon as they return.
    """
    first_switch = topology.hosts
    cables: defaultdict[int, dict[int, int]] = defaultdict(dict)
    hosts_of = defaultdict(list)
    for (node, port), peer in topology.neighbours.items():
        if node >= first_switch > peer:
            hosts_of[node].append(peer)
        elif node >= first_switch and gbps[node, port]:
            cables[node][port] = peer

    found = {}
    for leaf, hosts in hosts_of.items():
        reach_gbps = {leaf: inf}
        for node, ports in shortest_routes(cables, leaf).items():
            rates = {port: min(gbps[node, port], reach_gbps[cables[node][port]]) for port in ports}
            reach_gbps[node] = sum(rates.values())
            usual = topology.routes[node - first_switch][hosts[0]]
            route = _route(usual, rates if ration else dict.fromkeys(ports, 1))
            if route != Route(usual):
                found |= {(node - first_switch, host): route for host in hosts}
    return found


def _route(usual: Sequence[int], rates: Mapping[int, float]) -> Route:
    """The group stays the usual one if it can, so that flows on its healthy ports keep them."""
    group, best = usual if rates.keys() <= set(usual) else tuple(rates), max(rates.values())
    rationed = frozenset(port for port, rate in rates.items() if rate < best)
    share = sum(rates[port] for port in rationed) / sum(rates.values())
    return Route(group, Detour(withdrawn=frozenset(group - rates.keys()), rationed=rationed, share=share))
