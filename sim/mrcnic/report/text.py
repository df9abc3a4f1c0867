"""Names from users' files stay text: in HTML, in SVG, in a terminal and in a spreadsheet."""

import csv
import html
import io
import re
from collections.abc import Iterable

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"\s*[=+\-@]")


def printable(value: object) -> str:
    """Control characters, and a file name's bytes that are not UTF-8, become U+FFFD."""
    return _UNPRINTABLE.sub("\ufffd", str(value))


def escape(value: object) -> str:
    """For the contents of an element, or of a quoted attribute."""
    return html.escape(printable(value))


def figure(value: float) -> str:
    """Three significant digits, or all those of the whole part."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def size(size_bytes: float) -> str:
    power = min(4, (len(f"{size_bytes:.0f}") - 1) // 3)
    return f"{figure(size_bytes / 1000**power)} {('B', 'KB', 'MB', 'GB', 'TB')[power]}"


def count(number: float, noun: str, plural: str = "s") -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else plural}"


def shown(value: object) -> str:
    """For a cell of a table."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    return "-" if value is None else str(value)


def setting(value: object) -> str:
    """With all its digits."""
    return f"{value:.12g}" if isinstance(value, float) else str(value) if type(value) is int else shown(value)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """None and NaN are empty cells. Text that a spreadsheet would take for a formula gets a `'` in front."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value if value == value else None
    text = printable(value)
    return f"'{text}" if _FORMULA.match(text) else text
