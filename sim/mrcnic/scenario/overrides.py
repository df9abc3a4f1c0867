"""`--set KEY=VALUE`."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from mrcnic.errors import InputError

LISTED_TABLES = ("flow", "fault", "job", "class", "rule")
"""Those of which a scenario may have many."""


def override_texts(overrides: Iterable[str]) -> list[str]:
    """From Python, a lone text or a dictionary would pass for a list of its letters or keys."""
    texts = list(overrides)
    if isinstance(overrides, str | Mapping) or not all(isinstance(text, str) for text in texts):
        raise InputError(f'overrides must be a list such as ["fabric.trim=false"], not {overrides!r:.60}')
    return texts


def parse_override(text: str) -> tuple[str, Any]:
    """The key and its value. What is not a TOML value is text, so words and sizes need no quotes."""
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise InputError(f"--set {text}: write KEY=VALUE, such as fabric.trim=false")
    key = key.lower().replace("[", ".").replace("]", "")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return key, value


def set_key(document: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. In `fault.0.rate` the number picks a table, and the next unused number adds one."""
    parts = key.split(".")
    holder: Any = document
    for position, part in enumerate(parts):
        above = ".".join(parts[:position])
        is_last = position == len(parts) - 1
        fresh: Any = [] if key != part and not position and part in LISTED_TABLES else {}
        place: str | int = part
        if isinstance(holder, list):
            if part not in map(str, range(len(holder) + 1)):
                raise InputError(
                    f"--set {key}: say which [[{above}]] table, as in {above}.0.{parts[-1]};"
                    f" there are {len(holder)}, and number {len(holder)} adds one"
                )
            place = int(part)
            if place == len(holder):
                holder.append(fresh)
        elif isinstance(holder, dict):
            holder.setdefault(part, fresh)
        else:
            raise InputError(f"--set {key}: {above} is a value, not a table; write --set {above}=VALUE")
        if is_last:
            holder[place] = value
        holder = holder[place]
