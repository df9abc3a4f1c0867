"""The links that packets may take between two hosts."""

from collections.abc import Sequence
from dataclasses import dataclass

from mrcnic.network import Network, Ports

_Exits = tuple[tuple[int, Ports], ...]


@dataclass(frozen=True, eq=False)
class Hop:
    """Parallel links in one direction, on all planes. Paths that share the links share the object."""

    links: tuple[int, ...]
    exits: frozenset[tuple[int, int]]
    """The node and port by which each is entered."""
    gbps: float
    """Of the fastest link."""
    delay_ns: float
    """Of the shortest, with the fixed latency of the switch that it enters."""

    def frame_ns(self, wire_bytes: int) -> float:
        return 8 * wire_bytes / self.gbps


def one_way_ns(path: Sequence[Hop], wire_bytes: int) -> float:
    """The time of a frame that is stored and forwarded along an empty path."""
    return sum(hop.delay_ns + hop.frame_ns(wire_bytes) for hop in path)


class Paths:
    """Follows the switches' routes."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._cables: dict[tuple[int, int], tuple[int, int]] = {}
        for index, link in enumerate(network.links):
            self._cables[link.a.node, link.a.port] = index, link.b.node
            self._cables[link.b.node, link.b.port] = index, link.a.node
        self._steps: dict[_Exits, tuple[Hop, tuple[int, ...]]] = {}
        self._middles: dict[tuple[tuple[int, ...], ...], tuple[list[Hop], tuple[int, ...]]] = {}

    def longest(self) -> list[Hop]:
        return self.between(*self._network.farthest or (0, self._network.hosts - 1))

    def between(self, src: int, dst: int) -> list[Hop]:
        """Where a host's ports are not equally far, it ends with the first hop that can reach `dst`."""
        first, nodes = self._step((src,), dst)
        if dst in nodes:
            return [first]
        leaves = self._step((dst,), src)[1]
        if (nodes, leaves) not in self._middles:
            hops, reached = [], nodes
            while not any(leaf in reached for leaf in leaves):
                hop, reached = self._step(reached, dst)
                hops.append(hop)
            self._middles[nodes, leaves] = hops, reached
        middle, reached = self._middles[nodes, leaves]
        return [first, *middle, self._step(reached, dst)[0]]

    def crossed(self, src: int, dst: int) -> list[Hop]:
        """The same, to the end of the longest."""
        path = self.between(src, dst)
        nodes = tuple(sorted({self._cables[port][1] for port in path[-1].exits}))
        while nodes := tuple(node for node in nodes if node != dst):
            hop, nodes = self._step(nodes, dst)
            path.append(hop)
        return path

    def _ports(self, node: int, dst: int) -> Ports:
        network = self._network
        if node < network.hosts:
            return range(network.planes)
        return network.switches[node - network.hosts].routes[dst]

    def _step(self, nodes: tuple[int, ...], dst: int) -> tuple[Hop, tuple[int, ...]]:
        """The links from those nodes towards `dst`, and the nodes that they reach."""
        exits = tuple((node, self._ports(node, dst)) for node in nodes)
        if (step := self._steps.get(exits)) is None:
            network, ends = self._network, [(node, port) for node, ports in exits for port in ports]
            numbers, peers = zip(*(self._cables[end] for end in ends), strict=True)
            links = [network.links[number] for number in numbers]
            delay_ns = min(
                link.delay_ns
                + (network.switches[peer - network.hosts].latency_ns if peer >= network.hosts else 0)
                for link, peer in zip(links, peers, strict=True)
            )
            hop = Hop(numbers, frozenset(ends), max(link.gbps for link in links), delay_ns)
            step = self._steps[exits] = hop, tuple(sorted(set(peers)))
        return step
