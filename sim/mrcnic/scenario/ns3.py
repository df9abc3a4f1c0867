"""What ns-3's lists of links and of flows have in common: a line of counts, the items, and then any text."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path

from mrcnic.scenario.text import Line, read_lines

MAX_NODES = 16_384
_HTSIM_WORDS = ("nodes", "tiers")


def lines_of(path: Path) -> Iterator[Line]:
    """From the line of counts on. Letter case is kept, since `GBps` is not `Gbps`."""
    lines = read_lines(path, str.split)
    return dropwhile(lambda line: not all(word[0].isdigit() for word in line.words), lines)


def counts_of(path: Path) -> int:
    """How many numbers its first line of numbers has. A scenario or a file of htsim's has none."""
    header = next(lines_of(path), None)
    above = takewhile(lambda line: header and line.number < header.number, read_lines(path))
    is_other = any(line.words[0] in _HTSIM_WORDS or "=" in "".join(line.words) for line in above)
    return 0 if header is None or is_other else len(header.words)


def items(lines: Iterator[Line], header: Line, count: int, what: str) -> Iterator[Line]:
    for found in range(count):
        if (line := next(lines, None)) is None or not line.words[0][0].isdigit():
            before = f" before line {line.number}" if line else ""
            raise header.error(f"says {count:,} {what}, but there are {found:,}{before}; correct the count")
        yield line


def notes_on_the_rest(lines: Iterator[Line], count: int, what: str) -> tuple[str, ...]:
    """ns-3 reads no further than the count, and its own files rely on that."""
    rest = [line for line in lines if line.words[0].isdigit()]
    if not rest:
        return ()
    return (
        f"{rest[0].path.name} says {count:,} {what}, so {len(rest):,} more from line {rest[0].number} on"
        " are ignored, as in ns-3",
    )
