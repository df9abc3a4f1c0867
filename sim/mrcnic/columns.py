"""Rows of text, laid out in columns."""

from math import inf


def aligned(rows: list[list[str]], *, left: float = inf) -> list[str]:
    """The first `left` columns are text, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if at < left else '>'}{width}" for at, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]
