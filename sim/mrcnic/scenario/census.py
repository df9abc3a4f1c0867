"""The counts of a fabric, by arithmetic alone, so that one of millions of GPUs takes no time."""

from math import prod

from mrcnic.network import Network
from mrcnic.scenario.fabric import Shape
from mrcnic.scenario.paths import Paths

FIGURES = {
    "gpus": "GPUs",
    "tiers": "Tiers",
    "planes": "Planes",
    "rails": "Rails",
    "pods": "Pods",
    "gpus_per_pod": "GPUs in a pod",
    "groups_per_pod": "Groups in a pod",
    "spines_per_pod": "Spines in a pod",
    "gpus_per_group": "GPUs in a group",
    "servers_per_group": "Servers in a group",
    "leaves_per_group": "Leaves in a group",
    "leaves": "Leaves",
    "spines": "Spines",
    "cores": "Cores",
    "switches": "Switches",
    "leaf_ports": "Ports of a leaf",
    "leaf_ports_down": "  down",
    "leaf_ports_up": "  up",
    "spine_ports": "Ports of a spine",
    "spine_ports_down": "  down",
    "spine_ports_up": "  up",
    "core_ports": "Ports of a core",
    "links": "Links",
    "host_links": "  at hosts",
    "spine_links": "  leaf to spine",
    "core_links": "  spine to core",
    "link_gbps": "Gb/s at hosts",
    "spine_gbps": "Gb/s, leaf to spine",
    "core_gbps": "Gb/s, spine to core",
    "oversubscription": "Oversubscription at a leaf",
    "core_oversubscription": "Oversubscription at a spine",
    "hops": "Switches on the longest path",
    "paths": "Paths between the farthest GPUs",
}
"""Each figure's key and title. Switches, links and paths are those of all planes together."""


def _counted(network: Network) -> dict[str, float]:
    hosts = len(network.present_hosts)
    return {
        "gpus": hosts,
        "planes": network.planes,
        "switches": len(network.switches),
        "links": len(network.links),
        "host_links": hosts * network.planes,
        "link_gbps": network.links[0].gbps,
        "hops": len(Paths(network).longest()) - 1,
    }


def census(shape: Shape | Network, planes: int) -> dict[str, float]:
    """Those of `FIGURES` that the fabric has. One without a regular shape has few."""
    if isinstance(shape, Network):
        return _counted(shape)
    tiers, ports = len(shape.ports), shape.ports
    figures: dict[str, float] = {
        "gpus": shape.hosts,
        "tiers": tiers,
        "planes": planes,
        "rails": shape.rails,
        "pods": shape.pods,
        "switches": planes * (shape.leaves + shape.spines + shape.cores),
        "links": planes * shape.links,
        "host_links": planes * shape.tier_links[0],
        "link_gbps": shape.tiers[0].gbps,
        "hops": max(2 * tiers - 1, 0),
        "paths": planes * prod(up for _, up in ports[:-1]),
    }
    if shape.leaves:
        figures |= {
            "gpus_per_pod": shape.hosts // shape.pods,
            "groups_per_pod": shape.groups_per_pod,
            "gpus_per_group": shape.hosts_per_leaf * shape.rails,
            "servers_per_group": shape.hosts_per_leaf,
            "leaves_per_group": planes * shape.rails,
            "leaves": planes * shape.leaves,
        }
    if shape.spines:
        figures |= {"spines": planes * shape.spines, "spines_per_pod": planes * shape.spines // shape.pods}
    if shape.cores:
        figures["cores"] = planes * shape.cores
    for name, (down, up) in zip(("leaf", "spine", "core"), ports, strict=False):
        figures[f"{name}_ports"] = down + up
        if up:
            figures |= {f"{name}_ports_down": down, f"{name}_ports_up": up}
    for level in range(1, tiers):
        name, ratio = (("spine", "oversubscription"), ("core", "core_oversubscription"))[level - 1]
        (down, up), gbps = ports[level - 1], shape.tiers[level].gbps
        figures[f"{name}_links"] = planes * shape.tier_links[level]
        figures[f"{name}_gbps"] = gbps
        figures[ratio] = round(down * shape.tiers[level - 1].gbps / (up * gbps), 3)
    return {name: figures[name] for name in FIGURES if name in figures}
