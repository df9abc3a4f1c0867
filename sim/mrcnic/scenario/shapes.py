"""The `[fabric]` table: which fabric a scenario asks for."""

from dataclasses import replace
from math import ceil, isclose
from pathlib import Path

from mrcnic.network import Network
from mrcnic.scenario.fabric import Shape, Tier, non_blocking_leaves
from mrcnic.scenario.graph import Graph
from mrcnic.scenario.limits import MAX_LINKS
from mrcnic.scenario.link_list import is_link_list, read_link_list
from mrcnic.scenario.schema import BadKeyError, FabricTable
from mrcnic.scenario.topo import read_topo
from mrcnic_firmware.planner import SOURCE_ROUTINGS
from mrcnic_hw.abi.switch import MAX_SWITCH_PORTS

DEFAULT_HOSTS = 16
RATIO_TOLERANCE = 0.1
"""How far whole cables may take an oversubscription from the one that was asked for."""

_TIER_FIELDS = {"link_gbps": "gbps", "link_delay_ns": "delay_ns", "switch_latency_ns": "switch_latency_ns"}
_NOT_WITH_TOPO = ("preset", "rails", "rail_spines", "oversubscription", "core_oversubscription")


def resolve_layout(table: FabricTable, default_hosts: int) -> Shape | Network:
    if table.topo is not None and is_link_list(Path(table.topo)):
        return _from_link_list(table, Path(table.topo))
    return resolve_shape(table, default_hosts)


def resolve_shape(table: FabricTable, default_hosts: int) -> Shape:
    """A shape that is small enough to simulate."""
    shape = from_counts(table, default_hosts) if table.topo is None else _from_topo(table, Path(table.topo))
    key = "fabric" if table.topo is None else "fabric.topo"
    for name, switches in (("spine", shape.spines), ("core", shape.cores)):
        table.refuse("fabric", [] if switches else [f"{name}_gbps"], f"there are no {name}s")
    if shape.radix > MAX_SWITCH_PORTS:
        raise BadKeyError(
            key,
            f"needs a switch of {shape.radix} ports, and the limit is {MAX_SWITCH_PORTS}; use smaller ones",
        )
    if (links := shape.links * table.planes) > MAX_LINKS:
        raise BadKeyError(
            key, f"has {links:,} links, and the limit is {MAX_LINKS:,}; use fewer spines or planes"
        )
    return shape


def from_counts(table: FabricTable, default_hosts: int = DEFAULT_HOSTS) -> Shape:
    """A shape of any size."""
    hosts = table.hosts or default_hosts
    if table.rail_spines and table.rails == 1:
        table.refuse("fabric", ["rail_spines"], "there is one rail")
    tier = Tier(table.link_gbps, table.link_delay_ns, table.switch_latency_ns)
    middle = replace(tier, gbps=table.spine_gbps or tier.gbps)
    shape = Shape(
        hosts=hosts,
        leaves=0,
        spines=0,
        pods=table.pods,
        rails=table.rails,
        rail_spines=table.rail_spines,
        tiers=(tier, middle, replace(tier, gbps=table.core_gbps or middle.gbps)),
    )
    return _with_cores(_with_spines(_with_leaves(shape, table), table), table)


def _from_topo(table: FabricTable, path: Path) -> Shape:
    table.refuse("fabric", _NOT_WITH_TOPO, f"the fabric comes from {path}")
    shape, given = read_topo(path), table.given()
    for name in ("hosts", "leaves", "spines", "pods", "cores"):
        if name in given and given[name] != getattr(shape, name):
            raise BadKeyError(
                f"fabric.{name}",
                f"is {given[name]} but {path} has {getattr(shape, name)}; remove one of the two",
            )
    changes = {field: given[key] for key, field in _TIER_FIELDS.items() if key in given}
    bottom, middle, top = (replace(tier, **changes) for tier in shape.tiers)
    middle = replace(middle, gbps=table.spine_gbps or middle.gbps)
    return replace(shape, tiers=(bottom, middle, replace(top, gbps=table.core_gbps or top.gbps)))


def _from_link_list(table: FabricTable, path: Path) -> Network:
    network, given = read_link_list(path), table.given()
    table.refuse(
        "fabric",
        (*_NOT_WITH_TOPO, "leaves", "spines", "pods", "cores", "core_gbps"),
        f"the fabric comes from {path}",
    )
    for name, count in (("hosts", len(network.present_hosts)), ("planes", network.planes)):
        if given.get(name, count) != count:
            raise BadKeyError(f"fabric.{name}", f"is {given[name]} but {path} has {count}; remove it")
    if table.routing in SOURCE_ROUTINGS:
        raise BadKeyError(
            "fabric.routing",
            f"{table.routing} needs the tiers of a Clos fabric, and {path} is a list of links;"
            " use ecmp or adaptive, or describe the fabric by its counts",
        )
    at_hosts = {field: given[key] for key, field in _TIER_FIELDS.items() if key in given and "link" in key}
    above = at_hosts | ({"gbps": table.spine_gbps} if table.spine_gbps else {})
    links = (replace(link, **(at_hosts if link.a.node < network.hosts else above)) for link in network.links)
    switches = (replace(switch, latency_ns=table.switch_latency_ns) for switch in network.switches)
    network = replace(network, links=tuple(links), switches=tuple(switches))
    return replace(network, farthest=Graph(network.hosts, network.links).farthest()) if above else network


def _with_leaves(shape: Shape, table: FabricTable) -> Shape:
    hosts, pods, rails, meshes, leaves = shape.hosts, shape.pods, shape.rails, shape.meshes, table.leaves
    _require_equal_shares("pods", pods, hosts, "hosts")
    _require_equal_shares("rails", rails, hosts // pods, "hosts of a pod" if pods > 1 else "hosts")
    if leaves is None:
        if table.spines == 0 or hosts == meshes:
            leaves = pods * rails
        else:
            in_a_mesh = 1 if shape.rail_spines else rails
            leaves = meshes * non_blocking_leaves(
                hosts // meshes, equal_only=pods * rails > 1, rails=in_a_mesh
            )
    elif leaves:
        _require_equal_shares("leaves", leaves, hosts, "hosts")
    elif hosts != 2 or table.spines or pods * rails > 1:
        raise BadKeyError(
            "fabric.leaves", "0 is a direct cable; it needs hosts = 2, and no spines, pods or rails"
        )
    _require_equal_shares("pods", pods, leaves, "leaves")
    _require_equal_shares("rails", rails, leaves // pods, "leaves of a pod" if pods > 1 else "leaves")
    return replace(shape, leaves=leaves)


def _with_spines(shape: Shape, table: FabricTable) -> Shape:
    bottom, middle, top = shape.tiers
    if shape.leaves <= 1:
        if table.spines:
            raise BadKeyError(
                "fabric.spines", "one leaf has no use for spines; set spines = 0, or add leaves"
            )
        table.refuse("fabric", ["oversubscription"], "there are no spines")
        return shape
    if table.spines == 0:
        raise BadKeyError("fabric.spines", "0 leaves the leaves unconnected; add spines, or set leaves = 1")
    if table.spines:
        _require_equal_shares("pods", shape.pods, table.spines, "spines")
        if table.spines % shape.meshes:
            raise BadKeyError(
                "fabric.spines", f"must be a multiple of {shape.meshes}, for each rail has its own"
            )
    above, bundle = _uplinks(
        "oversubscription",
        table.oversubscription,
        non_blocking=shape.hosts_per_leaf * bottom.gbps / middle.gbps,
        above=table.spines and table.spines // shape.meshes,
    )
    return replace(shape, spines=above * shape.meshes, tiers=(bottom, replace(middle, bundle=bundle), top))


def _with_cores(shape: Shape, table: FabricTable) -> Shape:
    bottom, middle, top = shape.tiers
    if table.cores is not None and (shape.meshes > 1) != (table.cores > 0):
        joined = "the rails' spines; set" if shape.rail_spines else "pods; set pods above 1 and"
        raise BadKeyError("fabric.cores", f"cores join {joined} cores above 0, or neither")
    if shape.meshes == 1:
        table.refuse("fabric", ["core_oversubscription"], "there are no cores")
        return shape
    columns = shape.spines_per_mesh
    if table.cores and table.cores % columns:
        whose = "rail" if shape.rail_spines else "pod"
        raise BadKeyError("fabric.cores", f"must be a multiple of the {columns} spines of a {whose}")
    above, bundle = _uplinks(
        "core_oversubscription",
        table.core_oversubscription,
        non_blocking=shape.leaves_per_mesh * middle.bundle * middle.gbps / top.gbps,
        above=table.cores and table.cores // columns,
    )
    return replace(shape, cores=above * columns, tiers=(bottom, middle, replace(top, bundle=bundle)))


def _uplinks(key: str, ratio: float | None, *, non_blocking: float, above: int | None) -> tuple[int, int]:
    """The switches above each switch of a tier, and the cables to each of them.

    `non_blocking` uplinks would carry just what its downlinks do, and `above` is what the scenario gives.
    """
    if ratio is None:
        return above or ceil(round(non_blocking, 9)), 1
    step = above or 1
    count = max(round(non_blocking / ratio / step), 1)
    if not isclose(nearest := non_blocking / (count * step), ratio, rel_tol=RATIO_TOLERANCE):
        raise BadKeyError(
            f"fabric.{key}",
            f"whole cables cannot give {ratio:.4g}:1 here; ask for {nearest:.4g}, or change the counts",
        )
    return (above, count) if above else (count, 1)


def _require_equal_shares(name: str, count: int, total: int, what: str) -> None:
    if total % count:
        raise BadKeyError(
            f"fabric.{name}", f"{count} {name} cannot share {total} {what} equally; use a divisor of {total}"
        )
