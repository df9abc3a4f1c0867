"""`fabric.preset`: a published fabric at its full size, and at one that can be simulated."""

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from operator import itemgetter
from typing import Any

from mrcnic.grouping import grouped
from mrcnic.scenario.limits import MAX_HOSTS
from mrcnic.scenario.presets import PRESETS, Preset, Size
from mrcnic.scenario.schema import BadKeyError, FabricTable, Scenario
from mrcnic.scenario.shapes import resolve_shape
from mrcnic_firmware.planner import SOURCE_ROUTINGS

SCALED_GBPS = 100
"""The rate of the fastest links of a scaled fabric: what one lane carries at 250 MHz."""


def full_size(preset: Preset, pods: int | None = None) -> FabricTable:
    """It is far past the limits of a scenario, so it is only for `from_counts`."""
    size = preset.full._replace(pods=pods or preset.full.pods)
    table = _described(preset, size, {"link_gbps": preset.gbps[0]})
    return table.model_copy(update=preset.full_switches)


def with_preset(scenario: Scenario, default_hosts: int | None) -> Scenario:
    """Fill the keys that the scenario leaves open from its preset, if it has one."""
    table = scenario.fabric
    if table.preset is None or table.topo is not None:
        return scenario
    nic = scenario.nic.model_copy(update={**PRESETS[table.preset].nic, **scenario.nic.given()})
    fabric = _scaled(table.preset, table.given(), table.hosts or default_hosts)
    return scenario.model_copy(update={"fabric": fabric, "nic": nic})


def _described(preset: Preset, size: Size, given: dict[str, Any]) -> FabricTable:
    """The preset's keys at a size, under the given ones and without those that they displace."""
    host_gbps, switch_gbps = preset.gbps
    link_gbps = given.get("link_gbps", SCALED_GBPS * host_gbps / max(preset.gbps))
    keys = {**preset.fabric, **size.counts(), "link_gbps": link_gbps}
    keys["spine_gbps"] = link_gbps * switch_gbps / host_gbps
    keys["rail_spines"] = keys.get("rail_spines", False) and size.rails > 1
    if "spines" not in given:
        keys["oversubscription"] = preset.oversubscription[0]
    if "cores" not in given and (size.pods > 1 or (keys | given)["rail_spines"]):
        keys["core_oversubscription"] = preset.oversubscription[1]
    if (keys | given).get("routing") not in SOURCE_ROUTINGS:
        keys.pop("planner", None)
    return FabricTable().model_copy(update=keys | given)


def _sizes(preset: Preset, given: dict[str, Any]) -> Iterator[Size]:
    """Those between the smallest and the full one that have the given counts and not too many hosts."""
    low, high = preset.smallest, preset.full
    all_rails = [1 << bit for bit in range(low.rails.bit_length() - 1, high.rails.bit_length())]
    for rails, pods in product(
        [given["rails"]] if "rails" in given else all_rails,
        [given["pods"]] if "pods" in given else range(low.pods, high.pods + 1),
    ):
        for groups in range(low.groups_per_pod, min(high.groups_per_pod, MAX_HOSTS // (rails * pods)) + 1):
            leaves = rails * groups * pods
            if given.get("leaves", leaves) == leaves:
                # An even number fills whole uplinks of twice the rate.
                for hosts in range(low.hosts_per_leaf, min(high.hosts_per_leaf, MAX_HOSTS // leaves) + 1, 2):
                    yield Size(hosts, rails, groups, pods)


def _scaled(name: str, given: dict[str, Any], hosts: int | None) -> FabricTable:
    """Of the sizes with these hosts, or else the fewest, that with the most rails and smallest switches."""
    preset = PRESETS[name]
    sizes = grouped((prod(size), size) for size in _sizes(preset, given))
    refusals: list[BadKeyError] = []

    def first_that_fits(counts: Iterable[int]) -> FabricTable | None:
        for count in counts:
            fitting = []
            for size in sizes.get(count, ()):
                table = _described(preset, size, given | size.counts())
                try:
                    shape = resolve_shape(table, count)
                except BadKeyError as error:
                    refusals.append(error)
                else:
                    fitting.append(((-shape.rails, shape.radix, shape.leaves), table))
            if fitting:
                return min(fitting, key=itemgetter(0))[1]
        return None

    if found := first_that_fits([hosts] if hosts else sorted(sizes)):
        return found
    if hosts:
        below = first_that_fits(sorted((count for count in sizes if count < hosts), reverse=True))
        above = first_that_fits(sorted(count for count in sizes if count > hosts))
        if nearest := " or ".join(str(table.hosts) for table in (below, above) if table):
            raise BadKeyError(
                "fabric.hosts", f"{name} cannot keep its shape with {hosts} hosts; use {nearest}"
            )
    advice = f"{name} has no size with these counts; remove fabric.leaves, fabric.pods or fabric.rails"
    raise refusals[0] if refusals else BadKeyError("fabric", advice)
