"""Short names for runs, from the settings in which they differ."""

from collections.abc import Sequence
from pathlib import PurePath

ABSENT = "not set"
_LONGEST_VALUE = 28


def telling_rows(differences: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each row has a key, and its value in each run. As few are taken as tell the runs apart."""
    rows = [[key, *map(_short, values)] for key, *values in differences]

    def distinct(chosen: Sequence[Sequence[str]]) -> int:
        return len(set(zip(*(row[1:] for row in chosen), strict=True)))

    chosen: list[list[str]] = []
    while distinct(chosen) < distinct(rows):
        chosen.append(max(rows, key=lambda row: (distinct([*chosen, row]), ABSENT not in row)))
    return chosen


def run_names(rows: Sequence[Sequence[str]], folders: Sequence[str], *, keys: bool = True) -> list[str]:
    """From `telling_rows`. Runs with the same settings are told apart by their folders."""
    names = [
        ", ".join(_pair(row[0], row[1 + run]) if keys else row[1 + run] for row in rows)
        for run in range(len(folders))
    ]
    return [
        name if names.count(name) == 1 else f"{name}, {folder}".removeprefix(", ")
        for name, folder in zip(names, own_parts(folders), strict=True)
    ]


def own_parts(folders: Sequence[str]) -> list[str]:
    """The paths, without the folder that holds them all, if one does."""
    paths = [PurePath(folder) for folder in folders]
    are_siblings = len({path.parent for path in paths}) == 1 and len(set(paths)) == len(paths)
    return [path.name for path in paths] if are_siblings else list(folders)


def _pair(key: str, value: str) -> str:
    return f"no {key}" if value == ABSENT else f"{key}={value}"


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"...{value[3 - _LONGEST_VALUE :]}"
