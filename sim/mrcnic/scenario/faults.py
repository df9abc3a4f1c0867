"""The `[[fault]]` tables: from names to links."""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import inf

from mrcnic.network import Fault, FaultKind, Network
from mrcnic.scenario.kinds import PARAMETERS_OF_FAULT, keys_of_other_faults
from mrcnic.scenario.paths import Paths
from mrcnic.scenario.plan import Flow
from mrcnic.scenario.schema import BadKeyError, FaultTable

_DEFAULT_SLOW_SHARE = 0.25


class _Names:
    """The links that touch each node. A name stands for that node in every plane."""

    def __init__(self, network: Network) -> None:
        names = [f"host{host}" for host in range(network.hosts)] + [
            switch.name for switch in network.switches
        ]
        self.links: defaultdict[str, set[int]] = defaultdict(set)
        self.planes = []
        for index, link in enumerate(network.links):
            self.links[names[link.a.node]].add(index)
            self.links[names[link.b.node]].add(index)
            upper = link.b.node - network.hosts
            self.planes.append(network.switches[upper].plane if upper >= 0 else link.b.port)

    def select(self, at: str, key: str) -> set[int]:
        names = re.split(r"<?->?|\N{EN DASH}", "".join(at.lower().split()))
        if names == ["all"]:
            return set(range(len(self.planes)))
        if len(names) > 2 or not all(name in self.links for name in names):
            raise BadKeyError(
                key, f"{at!r} is not in this fabric; name one of {self._summary()}, two joined by -, or all"
            )
        links = set.intersection(*(self.links[name] for name in names))
        if not links or len(set(names)) < len(names):
            peer = next(
                name for name, own in self.links.items() if name != names[0] and own & self.links[names[0]]
            )
            raise BadKeyError(key, f"no link joins {' and '.join(names)}; name one such as {names[0]}-{peer}")
        return links

    def _summary(self) -> str:
        kinds = [name.rstrip("0123456789") for name in self.links]
        return ", ".join(f"{kind}0 to {kind}{kinds.count(kind) - 1}" for kind in dict.fromkeys(kinds))


def resolve_faults(tables: list[FaultTable], network: Network) -> tuple[Fault, ...]:
    names = _Names(network)
    return tuple(_resolve(table, f"fault.{index}", network, names) for index, table in enumerate(tables))


def _resolve(table: FaultTable, key: str, network: Network, names: _Names) -> Fault:
    parameters = PARAMETERS_OF_FAULT[table.kind]
    if unused := sorted(table.model_fields_set & keys_of_other_faults(table.kind)):
        raise BadKeyError(
            f"{key}.{unused[0]}", f"has no effect on a {table.kind} fault; remove it or change kind"
        )
    if table.until_us <= table.from_us:
        raise BadKeyError(f"{key}.until_us", f"must be later than from_us, which is {table.from_us:g}")
    if table.plane is not None and table.plane >= network.planes:
        raise BadKeyError(f"{key}.plane", f"there is no plane {table.plane}; use 0 to {network.planes - 1}")
    selected = names.select(table.at, f"{key}.at")
    links = tuple(sorted(link for link in selected if table.plane in (None, names.planes[link])))

    if table.kind is FaultKind.FLAP:
        return _flap(table, key, links)
    values = (
        {"rate": table.ber} if table.kind is FaultKind.BIT_ERRORS else table.model_dump(include=parameters)
    )
    if table.kind is FaultKind.SLOW:
        slowest = min(network.links[link].gbps for link in links)
        values["gbps"] = table.gbps or _DEFAULT_SLOW_SHARE * slowest
        if values["gbps"] > slowest:
            raise BadKeyError(
                f"{key}.gbps", f"must be at most the link's own {slowest:g}, not {table.gbps:g}"
            )
    return Fault(table.kind, links, 1000 * table.from_us, 1000 * table.until_us, **values)


def _flap(table: FaultTable, key: str, links: tuple[int, ...]) -> Fault:
    period_us, down_us = table.period_us, table.down_us or table.period_us / 2
    if down_us > period_us - 1:
        raise BadKeyError(f"{key}.down_us", f"must be at least 1 below period_us, which is {period_us:g}")
    times = 1000 * table.from_us, 1000 * table.until_us
    return Fault(FaultKind.FLAP, links, *times, period_ns=1000 * period_us, down_ns=1000 * down_us)


def cuts_a_flow(flows: Sequence[Flow], network: Network, paths: Paths) -> bool:
    """Whether faults without an end kill every route of some flow."""
    dead = {
        link
        for fault in network.faults
        if fault.kind in (FaultKind.BLACKHOLE, FaultKind.DOWN) and fault.until_ns == inf
        for link in fault.links
    }
    pairs = {(flow.src, flow.dst) for flow in flows}
    return bool(dead) and not all(paths.connected(src, dst, dead) for src, dst in pairs)
