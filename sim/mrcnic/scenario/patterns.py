"""Who writes to whom in a permutation, an incast and an all-to-all."""

from collections import Counter
from collections.abc import Mapping
from random import Random

from mrcnic.scenario.limits import MAX_FLOWS
from mrcnic.scenario.schema import BadKeyError, PatternTable

Pairs = list[tuple[int, int]]


def refuse_too_many(flows: int, key: str, remedy: str = "use fewer hosts") -> None:
    if flows > MAX_FLOWS:
        raise BadKeyError(key, f"makes {flows:,} flows, and the limit is {MAX_FLOWS:,}; {remedy}")


def pairs(table: PatternTable, key: str, leaves: Mapping[int, int], random: Random) -> Pairs:
    """`leaves` has the leaf of each host that takes part, in the order of their ranks."""
    if table.kind == "permutation":
        return _permutation(leaves, random)
    if table.kind == "incast":
        return _incast(table, key, leaves)
    hosts, count = list(leaves), len(leaves)
    refuse_too_many(count * (count - 1), key)
    return [(src, hosts[(rank + step) % count]) for rank, src in enumerate(hosts) for step in range(1, count)]


def _incast(table: PatternTable, key: str, leaves: Mapping[int, int]) -> Pairs:
    """Hosts on other leaves are the first to be taken as senders."""
    dst, others = next(iter(leaves)) if table.dst is None else table.dst, len(leaves) - 1
    if dst not in leaves:
        remedy = f"0 to {others}" if table.hosts is None else f"one of {key}.hosts"
        raise BadKeyError(f"{key}.dst", f"there is no host {dst}; use {remedy}")
    senders = sorted((host for host in leaves if host != dst), key=lambda host: leaves[host] == leaves[dst])
    return [(src, dst) for src in sorted(senders[: table.senders])]


def _permutation(leaves: Mapping[int, int], random: Random) -> Pairs:
    """Shift every host by the largest group, then make random swaps that send no flow into its own group.

    Only `Random.random` is used, whose sequence is the same in every version of Python.
    """
    groups = leaves if len(set(leaves.values())) > 1 else {host: host for host in leaves}
    hosts = sorted(groups, key=lambda host: (groups[host], host))
    count, shift = len(hosts), max(Counter(groups.values()).values())
    targets = hosts[shift:] + hosts[:shift]
    for _ in range(32 * count):
        a, b = int(random.random() * count), int(random.random() * count)
        if groups[hosts[a]] != groups[targets[b]] and groups[hosts[b]] != groups[targets[a]]:
            targets[a], targets[b] = targets[b], targets[a]
    return sorted(zip(hosts, targets, strict=True))
