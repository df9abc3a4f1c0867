"""The text of a GOAL file, as ATLAHS, Schedgen and LogGOPSim have it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from mrcnic.errors import InputError
from mrcnic.scenario.limits import MAX_ENDLESS_BYTES, MAX_FLOWS, MAX_HOSTS, MAX_OPERATIONS, MAX_TRACE_NS
from mrcnic.scenario.text import Line, parse_size, read_text, suggest
from mrcnic.scenario.trace import ANY, Operation, Trace

_COMMENT = re.compile(r"(?://|#).*|/\*(?s:.*?)(?P<end>\*/|\Z)")
_WORD = re.compile(r"[^\W\d]\w*|[-+]?[\d.][\d.,_]*(?:[eE][-+]?\d+)?|\S")
"""ATLAHS also writes `cpu 3nic 0`."""
_KINDS = {"send": "to", "recv": "from", "calc": None}
_LARGEST = {"tag": (1 << 64) - 1, "cpu": (1 << 32) - 1, "nic": MAX_HOSTS - 1}
_EXAMPLES = {"send": "send 4096b to 1 tag 0", "recv": "recv 4096b from 0 tag 0", "calc": "calc 1000"}


def read_goal(path: Path) -> tuple[Trace, Line]:
    """The trace, and its line with `num_ranks`."""
    reader = _Reader(path)
    for line in _statements(path):
        reader.take(line)
    return reader.finish()


def _statements(path: Path) -> Iterator[Line]:
    """Their words keep their case. A statement ends with its line, or at a brace or semicolon."""

    def blank(comment: re.Match[str]) -> str:
        if comment["end"] == "":
            number = comment.string.count("\n", 0, comment.start()) + 1
            raise Line(path, number, ()).error("this comment never ends; close it with */")
        return " " + "\n" * comment[0].count("\n")

    text = _COMMENT.sub(blank, read_text(path))
    number = 1
    for statement in re.finditer(r"[^\n;{}]+|[\n{}]", text):
        if statement[0] == "\n":
            number += 1
        elif words := _WORD.findall(statement[0]):
            yield Line(path, number, tuple(words))


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._header: Line | None = None
        self._ranks = self._sends = 0
        self._rank: int | None = None
        self._blocks: dict[int, Line] = {}
        self._labels: dict[str, int] = {}
        self._forward: list[Line] = []
        """The dependencies that came before one of their labels."""
        self._operations: list[Operation] = []
        self._edges: dict[str, dict[int, list[int]]] = {"irequires": {}, "requires": {}}

    def take(self, line: Line) -> None:
        words = line.words
        first, second = words[0].lower(), words[1].lower() if len(words) > 1 else ""
        if self._rank is None:
            self._take_outside(line, first)
        elif second in self._edges:
            if len(words) != 3:
                raise line.error(f"write each dependency on its own line, as in 'l2 {second} l1'")
            if words[0] in self._labels and words[2] in self._labels:
                self._depend(line)
            else:
                self._forward.append(line)
        elif second == ":" or first in _KINDS:
            self._add(line, self._rank, 2 if second == ":" else 0)
        elif first == "}":
            for dependency in self._forward:
                self._depend(dependency)
            self._rank, self._labels, self._forward = None, {}, []
        elif first == "rank":
            raise line.error(f"rank {self._rank} is still open; end it with }}")
        elif first != "{":
            raise line.error(
                f"expected an operation such as 'l1: {_EXAMPLES['send']}' or a dependency such as"
                " 'l2 requires l1'; start a comment with //"
            )

    def finish(self) -> tuple[Trace, Line]:
        if self._rank is not None:
            raise self._blocks[self._rank].error(
                f"rank {self._rank} has no closing }}; is the file complete?"
            )
        if self._header is None:
            raise InputError(
                f"{self._path}: no num_ranks line; a GOAL file starts with one such as 'num_ranks 2'"
            )
        after_start, after_end = self._edges.values()
        return Trace(str(self._path), self._ranks, self._operations, after_start, after_end), self._header

    def _take_outside(self, line: Line, first: str) -> None:
        if self._header is None and first == "num_ranks":
            self._header, self._ranks = line, line.whole(1, "num_ranks", 1, MAX_HOSTS)
        elif self._header is None:
            raise line.error("a GOAL file starts with a line such as 'num_ranks 2'; start a comment with //")
        elif first == "rank":
            self._rank = line.whole(1, "the rank", 0, self._ranks - 1)
            if (earlier := self._blocks.setdefault(self._rank, line)) is not line:
                raise line.error(f"rank {self._rank} is already on line {earlier.number}; join the two")
        else:
            raise line.error("expected a block such as 'rank 0 {'; start a comment with //")
        if len(line.words) > 2:
            raise line.error(f"{first} takes one number, not {' '.join(line.words[1:])[:40]!r}")

    def _add(self, line: Line, rank: int, at: int) -> None:
        """`at` is the position of the operation's name."""
        if at and (earlier := self._labels.setdefault(line.words[0], len(self._operations))) < len(
            self._operations
        ):
            raise line.error(
                f"this label is already on line {self._operations[earlier].line}; choose another"
            )
        operation = _operation(
            Line(line.path, line.number, tuple(map(str.lower, line.words[at:]))), rank, self._ranks
        )
        self._operations.append(operation)
        self._sends += operation.kind == "send"
        if self._sends > MAX_FLOWS or len(self._operations) > MAX_OPERATIONS:
            raise line.error(
                f"more than the limit of {MAX_FLOWS:,} sends or {MAX_OPERATIONS:,} operations; shorten it"
            )

    def _depend(self, line: Line) -> None:
        later, kind, earlier = line.words
        for label in (later, earlier):
            if label not in self._labels:
                raise line.error(f"rank {self._rank} has no operation with the label {label[:40]!r}")
        self._edges[kind.lower()].setdefault(self._labels[earlier], []).append(self._labels[later])


def _operation(line: Line, rank: int, ranks: int) -> Operation:
    words = line.words
    if not words or words[0] not in _KINDS:
        name = words[0][:40] if words else ""
        raise line.error(f"unknown operation {name!r}; {suggest(name, _KINDS)}")
    kind, toward, peer = sys.intern(words[0]), _KINDS[words[0]], rank
    if toward is None:
        amount, at = line.whole(1, "calc, in nanoseconds,", 0, MAX_TRACE_NS), 2
    else:
        if toward not in words[2:4]:
            raise line.error(f"write it as '{_EXAMPLES[kind]}'")
        at = words.index(toward, 2) + 2
        size = parse_size(text := " ".join(words[1 : at - 2]))
        if size is None or size > MAX_ENDLESS_BYTES:
            raise line.error(f"the size must be a whole number of bytes, such as 4096b, not {text[:40]!r}")
        is_any = kind == "recv" and words[at - 1 : at] == ("-1",)
        amount, peer = size, ANY if is_any else line.whole(at - 1, f"the rank after '{toward}'", 0, ranks - 1)
    values: dict[str, int] = {}
    for position in range(at, len(words), 2):
        if (name := words[position]) not in _LARGEST:
            raise line.error(f"unknown word {name[:40]!r} in a {kind}; {suggest(name, _LARGEST)}")
        if name in values:
            raise line.error(f"{name} is given twice; keep one")
        is_any = words[position : position + 2] == ("tag", "-1")
        values[name] = ANY if is_any else line.whole(position + 1, name, 0, _LARGEST[name])
    tag, cpu, nic = (values.get(name, 0) for name in _LARGEST)
    return Operation(kind, rank, amount, peer, tag, cpu, nic, line.number)
