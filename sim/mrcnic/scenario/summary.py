"""A scenario's keys and values as plain data, by which two runs can be told apart."""

from collections.abc import Iterator
from math import isfinite
from typing import Any
from zlib import crc32

from mrcnic.scenario.collectives import chunk_bytes_of
from mrcnic.scenario.kinds import KIND_KEYS, MATRIX_KEYS, keys_of_other_faults, keys_of_other_kinds
from mrcnic.scenario.schema import SHAPE_KEYS, UET_KEYS, PatternTable, Scenario
from mrcnic_hw.abi.transports import TRANSPORTS

MOST_TABLES = 16


def settings_of(scenario: Scenario, transports: set[str]) -> dict[str, Any]:
    """By dotted key. A default is left out if it depends on other keys, or if this run has no use for it.

    But `nic.cc` is named where all flows have the same.
    """
    fabric = scenario.fabric
    unused: dict[str, Any] = {
        "format": True,
        "fabric": set(SHAPE_KEYS) - fabric.model_fields_set if fabric.topo else set(),
        "workload": True,
        "dcqcn": set(type(scenario.dcqcn).model_fields) - scenario.dcqcn.model_fields_set,
        "uet": set() if "uet" in transports else set(UET_KEYS) - scenario.uet.model_fields_set,
        "llr": set(type(scenario.llr).model_fields) - scenario.llr.model_fields_set,
        "cbfc": set(type(scenario.cbfc).model_fields) - scenario.cbfc.model_fields_set,
        "job": dict(enumerate(map(_unused, scenario.job))),
        "fault": {index: keys_of_other_faults(fault.kind) for index, fault in enumerate(scenario.fault)},
    }
    if scenario.has_pattern:
        unused["workload"] = _unused(scenario.workload)
    elif scenario.workload.file is not None:
        unused["workload"] = KIND_KEYS - MATRIX_KEYS - {"hosts"}
    tables = scenario.model_dump(exclude=unused, exclude_none=True, by_alias=True, warnings=False)
    has_arrivals = any(table.kind == "poisson" for table in (scenario.workload, *scenario.job))
    if has_arrivals and "qps_per_pair" not in scenario.nic.model_fields_set:
        del tables["nic"]["qps_per_pair"]
    if len(transports) == 1:
        tables["nic"].setdefault("cc", "dcqcn" if TRANSPORTS[min(transports)].enforces == "rate" else "nscc")
    return dict(_flatten("", tables))


def _unused(table: PatternTable) -> set[str]:
    keys = keys_of_other_kinds(table.kind)
    if chunk_bytes_of(table) != table.chunk_bytes:
        keys.add("chunk_bytes")
    if table.sizes or table.cdf_file:
        keys.add("bytes")
    return keys if table.cdf_file else keys | {"cdf_unit_bytes"}


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        if len(value) > MOST_TABLES:
            value = f"{len(value):,} tables with the checksum {crc32(ascii(value).encode()):08x}"
        else:
            value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flatten(f"{key}.{name}" if key else name, inner)
    else:
        yield key, plain(value)


def plain(value: Any) -> Any:
    """As JSON can hold it. What is neither a finite number nor a container becomes text."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    is_plain = value is None or type(value) in (bool, int) or (isinstance(value, float) and isfinite(value))
    return value if is_plain else str(value)
