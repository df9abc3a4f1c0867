"""What a routing protocol tells switches of the links that they cannot see."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from mrcnic_firmware.controller import Cables, Topology, hop_counts
from mrcnic_firmware.switch import Detour


class Route(NamedTuple):
    """The arguments of `SwitchDriver.set_detour`."""

    group: Sequence[int]
    detour: Detour = Detour()


def shortest_routes(cables: Cables, targets: Iterable[int]) -> dict[int, tuple[int, ...]]:
    """For each other switch that can reach any of `targets`, nearest first, the ports of the fewest hops."""
    hops = hop_counts(cables, targets)
    return {
        node: tuple(sorted(port for port, peer in cables[node].items() if hops[peer] < hops[node]))
        for node in hops
        if hops[node]
    }


def detours(
    topology: Topology, gbps: Mapping[tuple[int, int], float], *, ration: bool
) -> dict[tuple[int, int], Route]:
    """For each switch and host, the route that is to replace the usual one, if any is.

    `gbps` has the present rate of each node's ports, with 0 for one that is down. A switch keeps the ports
    of its shortest live paths, and one with no live path keeps its usual route. With `ration`, slow paths
    are held to their share.
    """
    first_switch = topology.hosts
    cables: defaultdict[int, dict[int, int]] = defaultdict(dict)
    leaves_of = defaultdict(set)
    for (node, port), peer in topology.neighbours.items():
        if node >= first_switch and gbps[node, port]:
            if peer < first_switch:
                leaves_of[peer].add(node)
            else:
                cables[node][port] = peer
    # Hosts on the same leaves share their routes, but for one that has lost a link.
    alike = defaultdict(list)
    for host, leaves in leaves_of.items():
        usual_leaves = frozenset(topology.neighbours[host, port] for port in range(topology.planes))
        alike[frozenset(leaves), None if leaves == usual_leaves else host].append(host)

    found: dict[tuple[int, int], Route] = {}
    for (live_leaves, _), hosts in alike.items():
        reach_gbps = dict.fromkeys(live_leaves, inf)
        for node, ports in shortest_routes(cables, live_leaves).items():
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
