"""The `[[rule]]` tables: each switch's rules, and the match stage that they need."""

import re
from collections.abc import Sequence
from dataclasses import replace

from mrcnic.network import Network
from mrcnic.scenario.plan import SwitchPlan, TrafficClass
from mrcnic.scenario.schema import BadKeyError, RuleTable, Scenario
from mrcnic.scenario.text import suggest
from mrcnic_firmware.controller import Routing, encapsulation_bytes
from mrcnic_firmware.rules import Match, Rule, Span, words_of
from mrcnic_hw.abi.rules import MAX_EXTRACTORS

FIELDS = {
    "src": Span(14, 22, 2),
    "dst": Span(18, 38, 2),
    "udp_sport": Span.in_udp(0, 2),
    "udp_dport": Span.in_udp(2, 2),
    "opcode": Span.in_udp(8, 1),
    "pkey": Span.in_udp(10, 2),
    "dest_qp": Span.in_udp(13, 3),
    "psn": Span.in_udp(17, 3),
}
_HOST_FIELDS = ("src", "dst")
"""They take a host's number, which is one less than the end of its address."""
_PLACE = re.compile(r"(ip|udp)\+([0-9]{1,4})(?::([0-9]{1,4}))?")
_NUMBER = r"(0x[0-9a-f]{1,64}|[0-9]{1,64})"
_STEP = 4
"""Sizes are rounded up to a multiple of it, so that similar scenarios share a build."""


def with_rules(
    switches: Sequence[SwitchPlan], scenario: Scenario, network: Network, classes: Sequence[TrafficClass]
) -> tuple[SwitchPlan, ...]:
    """A rule has the same number in every switch, so that its counters add up."""
    if not scenario.rule:
        return tuple(switches)
    if not switches:
        raise BadKeyError("rule", "this fabric is one cable, and has no switch to hold it; add fabric.leaves")
    keys = [f"rule.{number}" for number in range(len(scenario.rule))]
    tables = list(zip(keys, scenario.rule, strict=True))
    rules = [_rule(key, table, scenario, network, classes) for key, table in tables]
    places = [_places(f"{key}.at", table.at, network) for key, table in tables]
    own = {
        switch.name: tuple(
            rule if switch.name in at else None for rule, at in zip(rules, places, strict=True)
        )
        for switch in network.switches
    }
    words = {name: len(words_of(held)) for name, held in own.items()}
    if words[fullest := max(words, key=words.__getitem__)] > MAX_EXTRACTORS:
        raise BadKeyError(
            "rule",
            f"those of {fullest} read {words[fullest]} words of 16 bits, and a switch has {MAX_EXTRACTORS}"
            " extractors; name fewer fields",
        )
    sizes = {"rules": len(rules), "extractors": max(words[fullest], 1)}
    sizes = {name: size + -size % _STEP for name, size in sizes.items()}
    return tuple(
        replace(plan, config=replace(plan.config, **sizes), rules=held)
        if any(held := own[switch.name])
        else plan
        for plan, switch in zip(switches, network.switches, strict=True)
    )


def _places(key: str, at: str, network: Network) -> set[str]:
    """The names of one switch, of those of a tier, or of all."""
    names, wanted = dict.fromkeys(switch.name for switch in network.switches), "".join(at.lower().split())
    if found := {name for name in names if wanted in ("all", name, name.rstrip("0123456789"))}:
        return found
    raise BadKeyError(
        key, f"{at!r} is no switch; name one such as {next(iter(names))}, a tier such as leaf, or all"
    )


def _rule(
    key: str, table: RuleTable, scenario: Scenario, network: Network, classes: Sequence[TrafficClass]
) -> Rule:
    fabric = scenario.fabric
    outer_bytes = encapsulation_bytes(fabric.routing, fabric.srh)
    if table.drop:
        table.refuse(key, {"hash", "class"}, "the rule drops its frames")
    if fabric.routing is not Routing.ECMP:
        table.refuse(key, {"hash"}, f"{fabric.routing} routing does not hash")
    matches = tuple(_match(f"{key}.match", text, outer_bytes, network.hosts) for text in table.match)
    hashed = (
        None if table.hash is None else tuple(_span(f"{key}.hash", text, outer_bytes) for text in table.hash)
    )
    number = None if table.traffic_class is None else _class(f"{key}.class", table.traffic_class, classes)
    try:
        return Rule(matches=matches, drop=table.drop, traffic_class=number, hashed=hashed, once=table.once)
    except ValueError as error:
        raise BadKeyError(f"{key}.match", str(error)) from None


def _class(key: str, name: str, classes: Sequence[TrafficClass]) -> int:
    names = [each.name for each in classes]
    if name not in names:
        raise BadKeyError(key, f"there is no class {name!r}; {suggest(name, names)}")
    if classes[names.index(name)].priority is not None:
        raise BadKeyError(
            key, f"{name!r} is lossless, but its pauses would not stop these frames; name another"
        )
    return names.index(name)


def _span(key: str, text: str, outer_bytes: int) -> Span:
    """Under SRv6 a field is one of the inner packet."""
    name = "".join(text.lower().split())
    try:
        if place := _PLACE.fullmatch(name):
            offset, size = int(place[2]), int(place[3] or 1)
            span = Span(offset, offset, size) if place[1] == "ip" else Span.in_udp(offset, size)
        elif name in FIELDS:
            span = FIELDS[name]
        else:
            raise ValueError(f"no such field; {suggest(name, FIELDS)} (or give a place, such as udp+20:2)")
        return replace(span, ipv6_offset=span.ipv6_offset + outer_bytes)
    except ValueError as error:
        raise BadKeyError(key, f"{text!r:.40}: {error}") from None


def _match(key: str, text: str, outer_bytes: int, hosts: int) -> Match:
    if not (parts := re.fullmatch(rf"([^=]+)==?{_NUMBER}(?:/{_NUMBER})?", "".join(text.lower().split()))):
        raise BadKeyError(key, f"{text!r:.40} is not FIELD=VALUE or FIELD=VALUE/MASK, such as psn=100")
    value, mask = (
        None if each is None else int(each, 16 if "x" in each else 10) for each in parts.groups()[1:]
    )
    assert value is not None
    span = _span(key, parts[1], outer_bytes)
    try:
        if parts[1] in _HOST_FIELDS and (value >= hosts or mask is not None):
            raise ValueError(f"name one host, from 0 to {hosts - 1}")
        return Match(span, value + (parts[1] in _HOST_FIELDS), mask)
    except ValueError as error:
        raise BadKeyError(key, f"{text!r:.40}: {error}") from None
