"""Distributions of flow sizes, and the files that they are published in."""

import csv
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from random import Random

from mrcnic.errors import InputError
from mrcnic.scenario.formats import naming_formats
from mrcnic.scenario.limits import MAX_FLOW_BYTES
from mrcnic.scenario.schema import BadKeyError, PatternTable
from mrcnic.scenario.text import Line, parse_number, read_lines

_ROUNDING = 1e-3
"""How far from 1 a file's last share may be."""
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}|0\d\d")
"""A size such as 1.000, or the end of one such as 1 000."""
_MEAN_TOLERANCE = 0.05
_LEAST_LIKELY_MEDIAN_BYTES = 100
"""A file whose median is below this may well count packets."""


@dataclass(frozen=True)
class Sizes:
    """A cumulative distribution that is straight between its points. The shares run from 0 to 1."""

    sizes: Sequence[float]
    shares: Sequence[float]
    notes: tuple[str, ...] = ()
    """What the user should know of how its file was read."""

    @property
    def mean_bytes(self) -> float:
        spans = zip(pairwise(self.sizes), pairwise(self.shares), strict=True)
        return sum((small + large) / 2 * (high - low) for (small, large), (low, high) in spans)

    def at(self, share: float) -> int:
        """The size that this share of the flows, which is below 1, does not exceed."""
        above = bisect_right(self.shares, share)
        (small, large), (low, high) = self.sizes[above - 1 : above + 1], self.shares[above - 1 : above + 1]
        return round(small + (large - small) * (share - low) / (high - low))

    def draw(self, random: Random) -> int:
        return self.at(random.random())


def sizes_of(table: PatternTable, key: str) -> Sizes:
    given = [name for name in ("bytes", "sizes", "cdf_file") if name in table.model_fields_set]
    if len(given) > 1:
        raise BadKeyError(f"{key}.{given[0]}", f"has no effect, since {given[1]} gives the sizes; remove it")
    has_unit = "cdf_unit_bytes" in table.model_fields_set
    if table.cdf_file is not None:
        with naming_formats(table.cdf_file):
            sizes = read_cdf(Path(table.cdf_file), table.cdf_unit_bytes)
        if not has_unit and sizes.at(0.5) < _LEAST_LIKELY_MEDIAN_BYTES:
            note = (
                f"the sizes of {Path(table.cdf_file).name} were read as bytes, which gives a mean of"
                f" {sizes.mean_bytes:,.0f} bytes; if they count packets, set {key}.cdf_unit_bytes to a"
                " packet's bytes, and otherwise to 1"
            )
            sizes = replace(sizes, notes=(*sizes.notes, note))
    elif has_unit:
        raise BadKeyError(f"{key}.cdf_unit_bytes", "has no effect without cdf_file; remove it")
    else:
        sizes = _steps(table.sizes or [(table.bytes, 1)])
    if not sizes.mean_bytes:
        raise BadKeyError(f"{key}.{given[0]}", "flows of no bytes make no load; give a larger size")
    return sizes


def _steps(weights: Sequence[tuple[float, float]]) -> Sizes:
    sizes, shares, total = [], [], 0.0
    for size, weight in weights:
        sizes += [size, size]
        shares += [total, total := total + weight]
    return Sizes(sizes, [share / total for share in shares])


def read_cdf(path: Path, unit_bytes: int) -> Sizes:
    """Each line begins with a size and ends with the share of flows up to it, out of 1 or of 100.

    A lone number above them is the mean. Homa's files have one, and only the sizes that they list.
    """
    lines = list(read_lines(path, _fields))
    while lines and all(parse_number(word) is None for word in lines[0].words):
        del lines[0]  # A heading.
    mean = parse_number(lines.pop(0).words[0]) if lines and len(lines[0].words) == 1 else None
    sizes, shares = _points(path, lines, unit_bytes)
    straight = Sizes([sizes[0], *sizes], [0, *shares])
    if mean is None:
        return straight
    stated_bytes = float(mean) * unit_bytes
    steps = _steps(
        [(size, high - low) for size, (low, high) in zip(sizes, pairwise([0, *shares]), strict=True)]
    )
    nearer = min(steps, straight, key=lambda each: abs(each.mean_bytes - stated_bytes))
    if abs(nearer.mean_bytes - stated_bytes) <= _MEAN_TOLERANCE * nearer.mean_bytes:
        return nearer
    note = (
        f"{path.name} states a mean of {stated_bytes:,.0f} bytes, but the sizes that it lists, which are"
        f" the ones drawn, have a mean of {steps.mean_bytes:,.0f} bytes"
    )
    return replace(steps, notes=(note,))


def _fields(text: str) -> list[str]:
    """A comma parts two fields only where nothing else does, or before a space."""
    text = text.replace("%", "").strip()
    if ";" in text or "\t" in text:
        fields = re.split(r"[;\t]|,?\s+", text)
    elif '"' in text or not re.search(r"\s", text):
        fields = next(csv.reader([text[: csv.field_size_limit()]], skipinitialspace=True), [])
    else:
        fields = re.split(r"\s*,\s+|\s+,?", text)
    return [bare for field in fields if (bare := field.strip('", '))]


def _points(path: Path, lines: list[Line], unit_bytes: int) -> tuple[list[float], list[float]]:
    """The sizes in bytes, and their shares out of 1."""
    sizes: list[float] = []
    shares: list[float] = []
    has_decimal_points = any("." in line.words[-1] for line in lines)
    for line in lines:
        words = line.words
        # No share is large enough to have a comma for its thousands.
        numbers = [*words[:-1], words[-1].replace(",", ".")]
        values = [float(value) for word in numbers if (value := parse_number(word)) is not None]
        if len(values) != len(words) or len(values) not in (2, 3):
            raise line.error("write a size and its cumulative share, such as 10000 0.15")
        is_grouped = _THOUSANDS.fullmatch(words[-2]) and not (has_decimal_points and "." in words[-2])
        if is_grouped or len(words) != len(lines[0].words):
            raise line.error(
                f"{' '.join(words)[:40]!r} is ambiguous; give every line the same columns, and write"
                " numbers without marks for thousands, as in 10000 0.15"
            )
        size, share = values[0] * unit_bytes, values[-1]
        if size > MAX_FLOW_BYTES:
            raise line.error(f"the size passes the limit of {MAX_FLOW_BYTES >> 30} GiB; lower it")
        if sizes and (size < sizes[-1] or share < shares[-1]):
            raise line.error("sizes and cumulative shares must not fall; sort the lines")
        sizes.append(size)
        shares.append(share)
    if not shares or all(abs(shares[-1] / whole - 1) > _ROUNDING for whole in (1, 100)):
        raise InputError(f"{path}: the cumulative shares must be the last column, and end at 1 or 100")
    return sizes, [share / shares[-1] for share in shares]
