"""ns-3's link lists, as the simulators of HPCC and ConWeave read them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from mrcnic.errors import InputError
from mrcnic.grouping import grouped
from mrcnic.network import Endpoint, Fault, FaultKind, Link, Network, Switch
from mrcnic.scenario import ns3
from mrcnic.scenario.graph import with_routes
from mrcnic.scenario.limits import MAX_DELAY_NS, MAX_GBPS, MAX_HOSTS, MAX_LINKS, MIN_GBPS
from mrcnic.scenario.text import Line, parse_number
from mrcnic_hw.abi.config import MAX_PORTS
from mrcnic_hw.abi.switch import MAX_SWITCH_PORTS

_GBPS = {
    spelling + unit: bits * Decimal(1000) ** power
    for power, prefix in enumerate(("", "k", "m", "g", "t"), start=-3)
    for spelling in (prefix, prefix.upper())
    for unit, bits in {"bps": 1, "b/s": 1, "BPS": 1, "Bps": 8, "B/s": 8}.items()
}
_NS = {
    spelling: Decimal(1000) ** power
    for power, unit in enumerate(("ps", "ns", "us", "ms", "s"), start=-1)
    for spelling in (unit, unit.upper())
} | {"\N{MICRO SIGN}s": Decimal(1000)}
_EXAMPLE = "0 4 100Gbps 1000ns 0"


class _Cable(NamedTuple):
    line: Line
    ends: tuple[int, int]
    gbps: float
    delay_ns: float
    loss: float


def is_link_list(path: Path) -> bool:
    """Whether it begins with its three counts, whatever its name."""
    return ns3.counts_of(path) == 3


def read_link_list(path: Path) -> Network:
    """Hosts keep the file's numbers, so those of its switches are absent hosts. Switch n is `switchn`."""
    lines = ns3.lines_of(path)
    header = next(lines)
    nodes = header.whole(0, "the number of nodes", 3, ns3.MAX_NODES)
    switches = _read_switches(lines, header, nodes)
    count = header.whole(2, "the number of links", 2, MAX_LINKS)
    cables = [_read_cable(line, nodes, switches) for line in ns3.items(lines, header, count, "links")]
    network, graph = with_routes(_network(path, cables, switches))
    if parted := graph.parted():
        leaf, host = parted
        raise InputError(
            f"{path}: no path through switches leads from {network.switches[leaf - network.hosts].name}"
            f" to host {host}, and hosts do not forward; add a link"
        )
    return replace(network, farthest=graph.farthest(), notes=ns3.notes_on_the_rest(lines, count, "links"))


def _read_switches(lines: Iterator[Line], header: Line, nodes: int) -> set[int]:
    count, switches = header.whole(1, "the number of switches", 1, nodes - 2), set[int]()
    while len(switches) < count:
        line = next(lines, header)
        is_a_list = line is not header and all(map(str.isdigit, line.words))
        if not is_a_list or len(switches) + len(line.words) > count:
            raise line.error(f"line {header.number} says {count:,} switches; list that many numbers below it")
        for place in range(len(line.words)):
            if (switch := line.whole(place, "a switch", 0, nodes - 1)) in switches:
                raise line.error(f"switch {switch} is listed twice; list each once")
            switches.add(switch)
    return switches


def _read_cable(line: Line, nodes: int, switches: set[int]) -> _Cable:
    line = replace(line, words=tuple(re.sub(r"(?<=\d) (?=[^\W\d])", "", " ".join(line.words)).split()))
    if len(line.words) not in (4, 5):
        raise line.error(f"expected two nodes, a rate, a delay and an error rate, such as '{_EXAMPLE}'")
    a, b = (line.whole(place, "a node", 0, nodes - 1) for place in (0, 1))
    if a == b:
        raise line.error(f"joins node {a} to itself; name two nodes")
    if a not in switches and b not in switches:
        raise line.error(f"joins the hosts {a} and {b}, and hosts do not forward; put a switch between them")
    return _Cable(
        line,
        (b, a) if a in switches and b not in switches else (a, b),
        _quantity(line, 2, _GBPS, (MIN_GBPS, MAX_GBPS), "the rate", "Gbps"),
        _quantity(line, 3, _NS, (0, MAX_DELAY_NS), "the delay", "ns"),
        line.real(4, "the error rate", 0, 1) if line.words[4:] else 0,
    )


def _quantity(
    line: Line, place: int, units: Mapping[str, Decimal], limits: tuple[float, float], name: str, usual: str
) -> float:
    word, (lowest, highest) = line.words[place][:40], limits
    digits = re.sub(r"[^\d.]*$", "", word)
    number, unit = parse_number(digits), units.get(word[len(digits) :])
    if number is None or unit is None or not lowest <= float(number * unit) <= highest:
        raise line.error(
            f"{name} must be from {lowest}{usual} to {highest}{usual}, with a unit, not {word!r}"
        )
    return float(number * unit)


def _network(path: Path, cables: list[_Cable], switches: set[int]) -> Network:
    """The hosts' links come first, and the fastest first of all."""
    degrees = Counter(node for cable in cables for node in cable.ends)
    hosts, used = sorted(degrees.keys() - switches), sorted(degrees.keys() & switches)
    _check_degrees(path, degrees, hosts, used)
    cables = sorted(cables, key=lambda cable: 0 if cable.ends[0] in switches else -cable.gbps)
    numbers = {switch: node for node, switch in enumerate(used, start=hosts[-1] + 1)}
    taken: Counter[int] = Counter()

    def take_port(node: int) -> Endpoint:
        taken[node] += 1
        return Endpoint(numbers.get(node, node), taken[node] - 1)

    lossy = grouped((cable.loss, number) for number, cable in enumerate(cables))
    return Network(
        hosts=hosts[-1] + 1,
        planes=degrees[hosts[0]],
        switches=tuple(Switch(f"switch{switch}", 0, degrees[switch], ()) for switch in used),
        links=tuple(Link(take_port(c.ends[0]), take_port(c.ends[1]), c.gbps, c.delay_ns) for c in cables),
        faults=tuple(Fault(FaultKind.LOSS, tuple(own), rate=rate) for rate, own in lossy.items() if rate),
    )


def _check_degrees(path: Path, degrees: Counter[int], hosts: list[int], switches: list[int]) -> None:
    if not 2 <= len(hosts) <= MAX_HOSTS:
        raise InputError(f"{path}: links join {len(hosts):,} hosts; a fabric has 2 to {MAX_HOSTS:,}")
    for kind, nodes, most in (("host", hosts, MAX_PORTS), ("switch", switches, MAX_SWITCH_PORTS)):
        if degrees[widest := max(nodes, key=degrees.__getitem__)] > most:
            raise InputError(
                f"{path}: {kind} {widest} has {degrees[widest]} links, and the limit is {most}; give it fewer"
            )
    for host in hosts:
        if degrees[host] != degrees[hosts[0]]:
            raise InputError(
                f"{path}: host {hosts[0]} has {degrees[hosts[0]]} link(s) and host {host} has"
                f" {degrees[host]}, but all NICs are built alike; give every host as many"
            )
