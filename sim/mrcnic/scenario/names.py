"""Links by the names of the nodes that they join."""

import re
from collections import defaultdict

from mrcnic.network import Network
from mrcnic.scenario.schema import BadKeyError


class Names:
    """A name stands for that node in every plane."""

    def __init__(self, network: Network) -> None:
        names = [f"host{host}" for host in range(network.hosts)]
        names += (switch.name for switch in network.switches)
        self._network = network
        self._links: defaultdict[str, set[int]] = defaultdict(set)
        for index, link in enumerate(network.links):
            self._links[names[link.a.node]].add(index)
            self._links[names[link.b.node]].add(index)

    def select(self, at: str, key: str, plane: int | None, plane_key: str) -> tuple[int, ...]:
        """Every link of a node, those between two, or all. The keys are those to blame."""
        if plane is not None and plane >= (planes := self._network.planes):
            raise BadKeyError(plane_key, f"there is no plane {plane}; use 0 to {planes - 1}")
        links = tuple(link for link in sorted(self._named(at, key)) if plane in (None, self._plane_of(link)))
        if not links:
            raise BadKeyError(plane_key, f"{at!r} has no link on plane {plane}; leave the plane out")
        return links

    def _plane_of(self, link: int) -> int:
        end, hosts = self._network.links[link].a, self._network.hosts
        return end.port if end.node < hosts else self._network.switches[end.node - hosts].plane

    def _named(self, at: str, key: str) -> set[int]:
        names = re.split(r"<?->?|\N{EN DASH}", "".join(at.lower().split()))
        if names == ["all"]:
            return set(range(len(self._network.links)))
        if len(names) > 2 or not all(name in self._links for name in names):
            raise BadKeyError(
                key, f"{at!r} is not in this fabric; name one of {self._summary()}, two joined by -, or all"
            )
        links = set.intersection(*(self._links[name] for name in names))
        if not links or len(set(names)) < len(names):
            first = self._links[names[0]]
            peer = next(name for name, own in self._links.items() if name != names[0] and own & first)
            raise BadKeyError(key, f"no link joins {' and '.join(names)}; name one such as {names[0]}-{peer}")
        return links

    def _summary(self) -> str:
        numbers = defaultdict(list)
        for name in self._links:
            kind = name.rstrip("0123456789")
            numbers[kind].append(int(name.removeprefix(kind)))
        return ", ".join(f"{kind}{min(own)} to {kind}{max(own)}" for kind, own in numbers.items())
