"""The `[[fault]]` tables: from names to links."""

from mrcnic.network import Fault, FaultKind, Network
from mrcnic.scenario.kinds import PARAMETERS_OF_FAULT, keys_of_other_faults
from mrcnic.scenario.names import Names
from mrcnic.scenario.schema import BadKeyError, FaultTable

_DEFAULT_SLOW_SHARE = 0.25


def resolve_faults(tables: list[FaultTable], network: Network) -> tuple[Fault, ...]:
    """The scenario's, and then those that the fabric has of its own."""
    names = Names(network)
    own = (_resolve(table, f"fault.{index}", network, names) for index, table in enumerate(tables))
    return (*own, *network.faults)


def _resolve(table: FaultTable, key: str, network: Network, names: Names) -> Fault:
    if unused := sorted(table.model_fields_set & keys_of_other_faults(table.kind)):
        raise BadKeyError(
            f"{key}.{unused[0]}", f"has no effect on a {table.kind} fault; remove it or change kind"
        )
    if table.until_us <= table.from_us:
        raise BadKeyError(f"{key}.until_us", f"must be later than from_us, which is {table.from_us:g}")
    links = names.select(table.at, f"{key}.at", table.plane, f"{key}.plane")

    values = table.model_dump(include=PARAMETERS_OF_FAULT[table.kind])
    if table.kind is FaultKind.BIT_ERRORS:
        values = {"rate": table.ber}
    elif table.kind is FaultKind.FLAP:
        period_us, down_us = table.period_us, table.down_us or table.period_us / 2
        if down_us > period_us - 1:
            raise BadKeyError(f"{key}.down_us", f"must be at least 1 below period_us, which is {period_us:g}")
        values = {"period_ns": 1000 * period_us, "down_ns": 1000 * down_us}
    elif table.kind is FaultKind.SLOW:
        slowest = min(network.links[link].gbps for link in links)
        values["gbps"] = table.gbps or _DEFAULT_SLOW_SHARE * slowest
        if values["gbps"] > slowest:
            raise BadKeyError(
                f"{key}.gbps", f"must be at most the link's own {slowest:g}, not {table.gbps:g}"
            )
    return Fault(table.kind, links, 1000 * table.from_us, 1000 * table.until_us, **values)
