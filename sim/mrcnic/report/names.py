"""Short names for runs, from the settings in which they differ."""

from collections.abc import Sequence

ABSENT = "not set"
_LONGEST_VALUE = 28


def run_names(differences: Sequence[Sequence[str]], folders: Sequence[str]) -> list[str]:
    """Each row has a key, and its value in each run. As few are taken as tell the runs apart."""
    rows = [[key, *map(_short, values)] for key, *values in differences]

    def distinct(chosen: Sequence[Sequence[str]]) -> int:
        return len({tuple(row[1 + run] for row in chosen) for run in range(len(folders))})

    chosen: list[list[str]] = []
    while distinct(chosen) < distinct(rows):
        chosen.append(max(rows, key=lambda row: (distinct([*chosen, row]), ABSENT not in row)))
    names = [", ".join(_pair(row[0], row[1 + run]) for row in chosen) for run in range(len(folders))]
    return [
        name if names.count(name) == 1 else f"{name}, {folder}".removeprefix(", ")
        for name, folder in zip(names, folders, strict=True)
    ]


def _pair(key: str, value: str) -> str:
    return f"no {key}" if value == ABSENT else f"{key}={value}"


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"...{value[3 - _LONGEST_VALUE :]}"
