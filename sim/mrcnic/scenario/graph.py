"""Fabrics of any shape, routed by their shortest paths."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from mrcnic.grouping import grouped
from mrcnic.network import Endpoint, Link, Network, Ports, RouteTable, Switch
from mrcnic_firmware.rerouting import shortest_routes

_FRAME_BITS = 8 * 4096


class Graph:
    """The routes to a host are worked out when first asked for, and shared by all on the same switches."""

    def __init__(self, hosts: int, links: Sequence[Link]) -> None:
        self._links = links
        self.cables: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """For each switch and port, the switch at the other end."""
        self._host_ports: defaultdict[tuple[int, int], Ports] = defaultdict(tuple)
        self.leaves: dict[int, tuple[int, ...]] = {}
        """For each host, the switches at its ports."""
        for link in links:
            a, b = link.a, link.b
            if a.node < hosts:
                self.leaves[a.node] = (*self.leaves.get(a.node, ()), b.node)
                self._host_ports[b.node, a.node] = (*self._host_ports[b.node, a.node], b.port)
            else:
                self.cables[a.node][a.port], self.cables[b.node][b.port] = b.node, a.node
        self._routes: dict[tuple[int, ...], dict[int, Ports]] = {}
        self._groups: dict[Ports, Ports] = {}

    def ports(self, node: int, host: int) -> Ports:
        """Those of a switch that lead to a host by the fewest hops."""
        leaves = self.leaves.get(host, ())
        if node in leaves:
            return self._host_ports[node, host]
        if leaves not in self._routes:
            routes = shortest_routes(self.cables, leaves).items()
            self._routes[leaves] = {at: self._groups.setdefault(ports, ports) for at, ports in routes}
        return self._routes[leaves].get(node, ())

    def parted(self) -> tuple[int, int] | None:
        """A switch at some host's port, and a host that it cannot reach, if there are such."""
        seen: set[int] = set()
        for leaf in (leaf for leaves in self.leaves.values() for leaf in leaves):
            if leaf not in seen:
                seen |= (joined := {leaf, *shortest_routes(self.cables, [leaf])})
                for host, leaves in self.leaves.items():
                    if joined.isdisjoint(leaves):
                        return leaf, host
        return None

    def farthest(self) -> tuple[int, int]:
        """The two hosts between which a full frame may take longest."""
        hop_ns = {
            (end.node, end.port): link.delay_ns + _FRAME_BITS / link.gbps
            for link in self._links
            for end in (link.a, link.b)
        }
        slowest: defaultdict[tuple[int, ...], list[tuple[float, int]]] = defaultdict(list)
        for host, leaves in self.leaves.items():
            slowest[leaves] = sorted([*slowest[leaves], (hop_ns[host, 0], host)], reverse=True)[:2]

        def outlook(leaves: tuple[int, ...]) -> object:
            """Leaves with the same see the rest of the fabric alike, so one stands for all."""
            cables = ((peer, hop_ns[at, port]) for at in leaves for port, peer in self.cables[at].items())
            return frozenset(cables), tuple(time_ns for time_ns, _ in slowest[leaves])

        best = (0.0, 0, 0)
        for leaves in {outlook(leaves): leaves for leaves in slowest}.values():
            away_ns = dict.fromkeys(leaves, 0.0)
            for node, ports in shortest_routes(self.cables, leaves).items():
                away_ns[node] = max(hop_ns[node, port] + away_ns[self.cables[node][port]] for port in ports)
            last_ns, dst = slowest[leaves][0]
            for others, hosts in slowest.items():
                for first_ns, src in hosts:
                    if src != dst:
                        best = max(best, (first_ns + away_ns[others[0]] + last_ns, src, dst))
        return best[1:]


def with_routes(network: Network) -> tuple[Network, Graph]:
    """The network with the routes of its links. A host that has no link is absent."""
    graph = Graph(network.hosts, network.links)
    switches = tuple(
        replace(switch, routes=RouteTable(network.hosts, partial(graph.ports, node)))
        for node, switch in enumerate(network.switches, start=network.hosts)
    )
    absent = frozenset(range(network.hosts)).difference(graph.leaves)
    return replace(network, switches=switches, absent_hosts=absent), graph


def with_only(network: Network, kept: Collection[int]) -> tuple[Network, Graph]:
    """The network with only those links, and the nodes that they join. Ports close up, in their order."""
    numbers = {link: number for number, link in enumerate(sorted(kept))}
    used = _ports_of(end for link in numbers for end in (network.links[link].a, network.links[link].b))
    uplinks = _ports_of(link.a for link in network.links)
    nodes = [node for node in sorted(used) if node >= network.hosts]
    moved = {
        Endpoint(old_node, old_port): Endpoint(node, port)
        for node, old_node in enumerate(nodes, start=network.hosts)
        for port, old_port in enumerate(used[old_node])
    }

    def switch(node: int) -> Switch:
        old, own = network.switches[node - network.hosts], set(used[node])
        places = range(len(uplinks[node]) + len(old.absent_uplinks))
        present = zip((at for at in places if at not in old.absent_uplinks), uplinks[node], strict=True)
        absent = old.absent_uplinks | {at for at, port in present if port not in own}
        return replace(old, ports=len(own), absent_uplinks=absent)

    def link(old: Link) -> Link:
        return replace(old, a=moved.get(old.a, old.a), b=moved[old.b])

    faults = (
        replace(fault, links=tuple(numbers[link] for link in fault.links if link in numbers))
        for fault in network.faults
    )
    links = tuple(link(network.links[number]) for number in numbers)
    return with_routes(
        replace(network, switches=tuple(map(switch, nodes)), links=links, faults=tuple(faults))
    )


def _ports_of(ends: Iterable[Endpoint]) -> defaultdict[int, list[int]]:
    return grouped(sorted((end.node, end.port) for end in ends))
