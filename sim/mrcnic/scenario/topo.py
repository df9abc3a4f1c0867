"""htsim's topology files (`.topo`).

The radixes decide the fabric. The other counts repeat what they say, and are held against them.
"""

from dataclasses import dataclass, field
from pathlib import Path

from mrcnic.errors import InputError
from mrcnic.scenario.fabric import Shape, Tier
from mrcnic.scenario.limits import MAX_DELAY_NS, MAX_GBPS, MAX_HOSTS, MIN_GBPS
from mrcnic.scenario.text import Line, read_lines, suggest

_HEADER = {"Nodes": (2, MAX_HOSTS), "Tiers": (2, 3), "Podsize": (1, MAX_HOSTS)}
_REAL_SETTINGS = {
    "Downlink_speed_Gbps": (MIN_GBPS, MAX_GBPS),
    "Downlink_Latency_ns": (0, MAX_DELAY_NS),
    "Switch_Latency_ns": (0, MAX_DELAY_NS),
    "Queue_Down": (0, 1 << 31),
    "Queue_Up": (0, 1 << 31),
}
_WHOLE_SETTINGS = dict.fromkeys(("Radix_Down", "Radix_Up", "Oversubscribed", "Bundle"), (1, MAX_HOSTS))
_DEFAULTS = {"Switch_Latency_ns": 0, "Oversubscribed": 1, "Bundle": 1}
_SPELLINGS = {name.lower(): name for name in (*_HEADER, *_REAL_SETTINGS, *_WHOLE_SETTINGS)}


@dataclass
class _Section:
    """The header, or one tier."""

    place: str
    values: dict[str, float] = field(default_factory=dict)
    lines: dict[str, Line] = field(default_factory=dict)

    def add(self, name: str, line: Line, value: float) -> None:
        line.refuse_second_number()
        if name in self.values and self.values[name] not in (value, _DEFAULTS.get(name)):
            raise line.error(f"{name} is already set on line {self.lines[name].number}; keep one")
        self.values[name], self.lines[name] = value, line

    def __getitem__(self, name: str) -> float:
        if name not in self.values and name not in _DEFAULTS:
            raise InputError(f"{self.place} has no {name}; add a line for it")
        return self.values[name] if name in self.values else _DEFAULTS[name]

    def divide(self, name: str, divisor: float, what: str) -> int:
        if self[name] % divisor:
            raise self.lines[name].error(
                f"{name} must be a multiple of {what}, {divisor:g}, not {self[name]:g}"
            )
        return int(self[name] // divisor)


def read_topo(path: Path) -> Shape:
    header, sections = _read_sections(path)
    if not (header.values or sections):
        raise InputError(
            f"{path}: no fabric in it; htsim's topologies begin like 'Nodes 16', and ns-3's lists of links"
            " with their numbers of nodes, switches and links"
        )
    hosts = int(header["Nodes"])
    pods = header.divide("Nodes", header["Podsize"], "Podsize")
    numbers = range(int(header["Tiers"]))
    if sorted(sections) != list(numbers):
        wanted = ", ".join(f"'Tier {number}'" for number in numbers)
        raise header.lines["Tiers"].error(f"{len(numbers)} tiers need exactly the sections {wanted}")
    leaf, spine, core = sections[0], sections[1], sections.get(2)
    if leaf["Bundle"] != 1:
        raise leaf.lines["Bundle"].error(
            "Bundle must be 1 on tier 0; give hosts more links with fabric.planes"
        )
    if core is None and pods != 1:
        raise header.lines["Podsize"].error(f"two tiers make one pod; write 'Podsize {hosts}'")

    leaves_per_pod = header.divide("Podsize", leaf["Radix_Down"], "tier 0's Radix_Down")
    spines_per_pod = _switches_above(leaf, spine, below=leaves_per_pod)
    cores = 0
    if core is not None:
        if "Radix_Up" in core.lines:
            raise core.lines["Radix_Up"].error("nothing lies above tier 2; remove its Radix_Up")
        cores = spines_per_pod * _switches_above(spine, core, below=pods)
    return Shape(
        hosts=hosts,
        leaves=pods * leaves_per_pod,
        spines=pods * spines_per_pod,
        pods=pods,
        cores=cores,
        tiers=(_tier(leaf), _tier(spine), _tier(core or spine)),
    )


def _read_sections(path: Path) -> tuple[_Section, dict[int, _Section]]:
    header = _Section(f"{path}: the header")
    tiers: dict[int, _Section] = {}
    tier = None
    for line in read_lines(path):
        name = _SPELLINGS.get(line.words[0], line.words[0])
        if name == "tier":
            number = line.whole(1, "Tier", 0, 2)
            tier = tiers.setdefault(number, _Section(f"{line}: tier {number}"))
        elif name in _HEADER:
            header.add(name, line, line.whole(1, name, *_HEADER[name]))
        elif tier is None and name in _SPELLINGS.values():
            raise line.error(f"{name} is a setting of one tier; move it below a line such as 'Tier 0'")
        elif tier is None:
            line.refuse_mistyped([*_HEADER, "Tier"])
        elif name in _WHOLE_SETTINGS:
            tier.add(name, line, line.whole(1, name, *_WHOLE_SETTINGS[name]))
        elif name in _REAL_SETTINGS:
            tier.add(name, line, line.real(1, name, *_REAL_SETTINGS[name]))
        else:
            known = [*_REAL_SETTINGS, *_WHOLE_SETTINGS]
            raise line.error(f"unknown setting {name[:40]!r}; {suggest(name, known)}")
    return header, tiers


def _switches_above(lower: _Section, upper: _Section, below: int) -> int:
    """How many upper switches each lower one reaches, when each upper one has `below` switches under it.

    htsim counts a link that is n times as fast as n links in some of its checks, so both readings pass.
    """
    above = lower.divide("Radix_Up", upper["Bundle"], "the next tier's Bundle")
    speedup = upper["Downlink_speed_Gbps"] / lower["Downlink_speed_Gbps"]
    ratio = lower["Radix_Down"] / lower["Radix_Up"]
    if "Oversubscribed" in lower.lines and lower["Oversubscribed"] not in (
        max(1, int(ratio)),
        ratio / speedup,
    ):
        raise lower.lines["Oversubscribed"].error(
            f"{lower['Radix_Down']:g} ports down and {lower['Radix_Up']:g} up are not oversubscribed"
            f" {lower['Oversubscribed']:g}:1; correct the radixes or remove this line"
        )
    ports = below * upper["Bundle"]
    if upper["Radix_Down"] not in (ports, ports / speedup):
        raise upper.lines["Radix_Down"].error(
            f"each switch has {ports:g} links down, to {below} switches; write 'Radix_Down {ports:g}'"
        )
    return above


def _tier(section: _Section) -> Tier:
    return Tier(
        gbps=section["Downlink_speed_Gbps"],
        delay_ns=section["Downlink_Latency_ns"],
        switch_latency_ns=section["Switch_Latency_ns"],
        bundle=int(section["Bundle"]),
    )
