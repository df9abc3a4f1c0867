"""Clos fabrics: from counts of switches to cables and routes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, product

from mrcnic.grouping import grouped
from mrcnic.network import Endpoint, Link, Network, RouteTable, Switch
from mrcnic_hw.abi.switch import MAX_SWITCH_PORTS


@dataclass(frozen=True)
class Tier:
    """One level of switches, and the cables below it."""

    gbps: float
    delay_ns: float
    switch_latency_ns: float = 0
    bundle: int = 1
    """Parallel cables to each neighbour below."""


@dataclass(frozen=True, kw_only=True)
class Shape:
    """One plane. Counts are totals. Without leaves it is one cable.

    A host is one GPU's NIC: host `h` is on rail `h % rails` of server `h // rails`. A *group* is one leaf for
    each rail, with the servers that they share. A *mesh* is some leaves and the spines that are joined to
    all of them: a pod, or with `rail_spines` one rail of a pod. Cores join the meshes.
    """

    hosts: int
    leaves: int
    spines: int
    pods: int = 1
    cores: int = 0
    rails: int = 1
    rail_spines: bool = False
    tiers: tuple[Tier, Tier, Tier]

    @property
    def hosts_per_leaf(self) -> int:
        """The last leaf has fewer when the leaves do not divide the hosts."""
        return -(-self.hosts // max(self.leaves, 1))

    @property
    def groups_per_pod(self) -> int:
        return self.leaves // (self.pods * self.rails)

    @property
    def meshes(self) -> int:
        return self.pods * (self.rails if self.rail_spines else 1)

    @property
    def leaves_per_mesh(self) -> int:
        return self.leaves // self.meshes

    @property
    def spines_per_mesh(self) -> int:
        return self.spines // self.meshes

    @property
    def cores_per_spine(self) -> int:
        return self.cores // max(self.spines_per_mesh, 1)

    @property
    def ports(self) -> tuple[tuple[int, int], ...]:
        """The downward and upward ports of a leaf, a spine and a core, for the tiers that there are."""
        _, middle, top = self.tiers
        ports = (
            (self.hosts_per_leaf, self.spines_per_mesh * middle.bundle),
            (self.leaves_per_mesh * middle.bundle, self.cores_per_spine * top.bundle),
            (self.meshes * top.bundle, 0),
        )
        return ports[: sum(map(bool, (self.leaves, self.spines, self.cores)))]

    @property
    def radix(self) -> int:
        """The ports of the largest switch."""
        return max(map(sum, self.ports), default=0)

    @property
    def tier_links(self) -> tuple[int, ...]:
        """The cables below each tier."""
        if not self.leaves:
            return (1,)
        above = zip((self.leaves, self.spines), self.ports[:-1], strict=False)
        return self.hosts, *(switches * up for switches, (_, up) in above)

    @property
    def links(self) -> int:
        return sum(self.tier_links)

    def leaf_of(self, host: int) -> int:
        """The leaves of a mesh have consecutive numbers."""
        server, rail = divmod(host, self.rails)
        group = server // self.hosts_per_leaf
        if not self.rail_spines:
            return group * self.rails + rail
        pod, group = divmod(group, self.groups_per_pod)
        return (pod * self.rails + rail) * self.groups_per_pod + group


def non_blocking_leaves(hosts: int, *, equal_only: bool, rails: int = 1) -> int:
    """The leaves of a non-blocking leaf-spine whose switches are small and of few sizes.

    Equal leaves share a build, so they are preferred unless the largest switch grows by more than half.
    """

    def cost(leaves: int) -> tuple[bool, float]:
        radix = max(2 * -(-hosts // leaves), leaves)
        return radix > MAX_SWITCH_PORTS, radix * (1.5 if hosts % leaves else 1)

    counts = range(max(rails, 2), hosts + 1, rails)
    return min((leaves for leaves in counts if not (equal_only and hosts % leaves)), key=cost)


def build_network(shape: Shape, planes: int) -> Network:
    """Each switch has its downward ports first, then its upward ones."""
    switches: list[Switch] = []
    links: list[Link] = []
    for plane in range(planes):
        links += _cables(shape, plane, first_node=shape.hosts + len(switches))
        switches += _switches(shape, plane)
    return Network(shape.hosts, planes, tuple(switches), tuple(links), rails=shape.rails)


def _ports(child_of: Sequence[int], down: Mapping[int, range], up: range, host: int) -> range:
    return down.get(child_of[host], up)


def _switches(shape: Shape, plane: int) -> list[Switch]:
    def switch(name: str, level: int, children: Sequence[int], child_of: Sequence[int]) -> Switch:
        tier, (_, uplinks) = shape.tiers[level], shape.ports[level]
        down = {child: range(at * tier.bundle, (at + 1) * tier.bundle) for at, child in enumerate(children)}
        up = range(len(down) * tier.bundle, len(down) * tier.bundle + uplinks)
        routes = RouteTable(shape.hosts, partial(_ports, child_of, down, up))
        return Switch(name, plane, up.stop, routes, tier.switch_latency_ns)

    if not shape.leaves:
        return []
    hosts, width = range(shape.hosts), shape.leaves_per_mesh
    leaf_of = [shape.leaf_of(host) for host in hosts]
    mesh_of = [leaf // width for leaf in leaf_of]
    hosts_of = grouped(zip(leaf_of, hosts, strict=True))
    switches = [switch(f"leaf{leaf}", 0, hosts_of[leaf], hosts) for leaf in range(shape.leaves)]
    for spine in range(shape.spines):
        mesh = spine // shape.spines_per_mesh
        switches.append(switch(f"spine{spine}", 1, range(mesh * width, (mesh + 1) * width), leaf_of))
    return switches + [switch(f"core{core}", 2, range(shape.meshes), mesh_of) for core in range(shape.cores)]


def _cables(shape: Shape, plane: int, first_node: int) -> list[Link]:
    bottom, middle, top = shape.tiers
    if not shape.leaves:
        return [Link(Endpoint(0, plane), Endpoint(1, plane), bottom.gbps, bottom.delay_ns)]
    first_spine = first_node + shape.leaves
    first_core = first_spine + shape.spines
    ports = defaultdict(count, {host: count(plane) for host in range(shape.hosts)})
    links = []

    def join(lower: int, upper: int, tier: Tier) -> None:
        for _ in range(tier.bundle):
            a, b = Endpoint(lower, next(ports[lower])), Endpoint(upper, next(ports[upper]))
            links.append(Link(a, b, tier.gbps, tier.delay_ns))

    for host in range(shape.hosts):
        join(host, first_node + shape.leaf_of(host), bottom)
    for leaf, spine in product(range(shape.leaves), range(shape.spines_per_mesh)):
        mesh = leaf // shape.leaves_per_mesh
        join(first_node + leaf, first_spine + mesh * shape.spines_per_mesh + spine, middle)
    for spine in range(shape.spines):
        for core in range(spine % shape.spines_per_mesh, shape.cores, shape.spines_per_mesh):
            join(first_spine + spine, first_core + core, top)
    return links
