"""From a fabric's shape or list of links to its network, less the cables that `fabric.missing` names."""

import re
from dataclasses import replace
from itertools import combinations

from mrcnic.grouping import grouped
from mrcnic.network import Network
from mrcnic.scenario.fabric import Shape, build_network
from mrcnic.scenario.graph import with_only
from mrcnic.scenario.names import Names
from mrcnic.scenario.schema import BadKeyError, FabricTable
from mrcnic_firmware.planner import SOURCE_ROUTINGS

_KEY = "fabric.missing"


def resolve_network(shape: Shape | Network, table: FabricTable) -> Network:
    network = shape if isinstance(shape, Network) else build_network(shape, table.planes)
    if not table.missing:
        return network
    names = Names(network)
    missing = {link for name in table.missing for link in _select(name, names, network)}
    network, graph = with_only(network, set(range(len(network.links))) - missing)
    if parted := graph.parted():
        leaf, host = map(network.node_name, parted)
        raise BadKeyError(_KEY, f"leaves no path from {leaf} to {host}; name fewer cables")
    if table.routing in SOURCE_ROUTINGS:
        _require_paths_up_and_down(network, table)
    return replace(network, farthest=graph.farthest())


def _select(name: str, names: Names, network: Network) -> tuple[int, ...]:
    prefix = re.match(r"\s*plane\s*(\d{1,9})\s*/", name, re.IGNORECASE)
    links = names.select(
        name[prefix.end() if prefix else 0 :], _KEY, int(prefix[1]) if prefix else None, _KEY
    )
    for link in links:
        if (node := network.links[link].a.node) < network.hosts:
            raise BadKeyError(
                _KEY,
                f"{name!r} takes a link of host{node}; name cables between switches, or use a down fault",
            )
    return links


def _require_paths_up_and_down(network: Network, table: FabricTable) -> None:
    """An EV names a path up to some switch and down again, so any two leaves need one above them both."""
    uppers = grouped({(link.a.node, link.b.node) for link in network.links})

    def above(node: int) -> frozenset[int]:
        return frozenset(uppers[node]).union(*(uppers[upper] for upper in uppers[node]))

    leaves = {above(leaf): leaf for leaf in sorted({b for a in range(network.hosts) for b in uppers[a]})}
    for (over_a, a), (over_b, b) in combinations(leaves.items(), 2):
        plane_a, plane_b = (network.switches[node - network.hosts].plane for node in (a, b))
        if plane_a == plane_b and over_a.isdisjoint(over_b):
            raise BadKeyError(
                _KEY,
                f"no switch is left above both {network.node_name(a)} and {network.node_name(b)}, which"
                f" {table.routing} needs; name fewer cables, or use ecmp",
            )
