"""An answer as lines of text, or as one JSON object."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mrcnic.columns import aligned


def show(as_json: bool, answer: Mapping[str, Any], lines: Sequence[str]) -> None:
    print(json.dumps({"format": 1, **answer}) if as_json else "\n".join(lines), flush=True)


def cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or "none"
    return "-" if value is None else str(value)


def table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """With the keys as headings."""
    return aligned([list(rows[0]), *([cell(value) for value in row.values()] for row in rows)])


def pairs(fields: Mapping[str, Any]) -> list[str]:
    return aligned([[name, cell(value)] for name, value in fields.items()])
