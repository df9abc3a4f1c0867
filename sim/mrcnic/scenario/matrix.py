"""htsim's connection matrices (`.cm` and `.tm`)."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

from mrcnic.errors import InputError
from mrcnic.scenario.limits import MAX_ENDLESS_BYTES, MAX_FLOWS, MAX_HOSTS, MAX_TIME_US
from mrcnic.scenario.matrix_triggers import MAX_ID, TRIGGER_ATTRIBUTES, check_triggers, read_trigger
from mrcnic.scenario.plan import Flow, Trigger
from mrcnic.scenario.text import Line, parse_number, parse_size, read_lines, suggest
from mrcnic.scenario.traffic import Request, Traffic

_HEADER_RANGES = {
    "nodes": (2, MAX_HOSTS),
    "connections": (0, MAX_FLOWS),
    "triggers": (0, 2 * MAX_FLOWS),
    "failures": (0, MAX_ID),
}
_WHOLE_ATTRIBUTES = {
    "size": (0, MAX_ENDLESS_BYTES),
    "id": (1, MAX_ID),
    "prio": (0, MAX_ID),
} | dict.fromkeys(TRIGGER_ATTRIBUTES, (1, MAX_ID))
_UNITS_NS = {"ps": Decimal("0.001"), "ns": Decimal(1), "us": Decimal(1000)}
_MAX_START = MAX_TIME_US * 10**6
_AMBIGUOUS_START = 100_000
"""htsim reads microseconds, but its generators write picoseconds."""
_FLOW_EXAMPLE = "0->1 start 0 size 2000000"


@dataclass(frozen=True)
class Matrix:
    hosts: int
    hosts_line: Line
    traffic: Traffic
    fits_any_fabric: bool = False
    """It does not say how many hosts there are, and `hosts` is only enough for its flows."""


def read_matrix(path: Path, time_unit: str | None = None) -> Matrix:
    header: dict[str, tuple[Line, int]] = {}
    flows = _Flows()
    triggers: dict[int, tuple[Line, Trigger]] = {}
    for line in read_lines(path):
        first = line.words[0]
        if first in _HEADER_RANGES:
            if first in header:
                raise line.error(f"{first.title()} is already on line {header[first][0].number}; keep one")
            header[first] = line, line.whole(1, first.title(), *_HEADER_RANGES[first])
            line.refuse_second_number()
        elif first == "trigger":
            trigger = read_trigger(line)
            if trigger.id in triggers:
                raise line.error(f"trigger {trigger.id} is declared twice; give each its own id")
            triggers[trigger.id] = line, trigger
        elif first == "failure":
            raise line.error(
                "failure lines are not supported; name this file as workload.file in a scenario"
                ' and add a [[fault]] with kind = "down"'
            )
        elif (
            flows.requests
            or triggers
            or "->" in line.words[:2]
            or (first[0].isdigit() and "size" in line.words)
        ):
            flows.add(line, _read_flow(line, time_unit))
        else:
            line.refuse_mistyped(name.title() for name in _HEADER_RANGES)

    if "nodes" not in header:
        raise InputError(f"{path}: no Nodes line; a connection matrix starts with one such as 'Nodes 16'")
    _check_counts(header, {"connections": len(flows.requests), "triggers": len(triggers), "failures": 0})
    if not flows.requests:
        raise InputError(f"{path}: no flows; add a line such as '{_FLOW_EXAMPLE}'")
    traffic = Traffic(flows.numbered(), [trigger for _, trigger in triggers.values()])
    check_triggers(traffic.requests, triggers)
    if ignored := flows.ignored_starts:
        more = f", and on {len(ignored) - 1:,} more," * (len(ignored) > 1)
        traffic.notes.append(
            f"the start on line {ignored[0]} of {path.name}{more} is ignored, as in htsim:"
            " a flow with a trigger starts when that fires"
        )
    hosts_line, hosts = header["nodes"]
    return Matrix(hosts, hosts_line, traffic)


def _read_flow(line: Line, time_unit: str | None) -> dict[str, Any]:
    line = _with_sizes_in_bytes(line)
    words = line.words
    if words[1:2] != ("->",):
        raise line.error(f"expected a trigger or a flow such as '{_FLOW_EXAMPLE}'; start a comment with #")
    values: dict[str, Any] = {
        "src": line.whole(0, "the source", 0, MAX_HOSTS - 1),
        "dst": line.whole(2, "the destination", 0, MAX_HOSTS - 1),
    }
    position, unit_name = 3, time_unit or "microseconds"
    while position < len(words):
        name = words[position]
        position += 1
        if name == "msg":
            values[name] = True
            position += position < len(words) and parse_number(words[position]) is not None
            continue
        if name in values:
            raise line.error(f"{name} is given twice; keep one, and put each flow on its own line")
        if name == "start":
            values[name] = line.real(position, f"start, in {unit_name},", 0, _MAX_START)
        elif name in _WHOLE_ATTRIBUTES:
            values[name] = line.whole(position, name, *_WHOLE_ATTRIBUTES[name])
        else:
            known = ["start", *_WHOLE_ATTRIBUTES, "msg"]
            raise line.error(f"unknown flow attribute {name[:40]!r}; {suggest(name, known)}")
        position += 1
    if "size" not in values:
        raise line.error("the flow has no size; add one in bytes, such as 'size 2000000'")
    if "start" not in values and "trigger" not in values:
        raise line.error("the flow never starts; add 'start 0' or a trigger")
    values["start_ns"] = 0 if "trigger" in values else _start_ns(line, values["start"], time_unit)
    return values


def _start_ns(line: Line, start: float, time_unit: str | None) -> float:
    if time_unit is None and start >= _AMBIGUOUS_START:
        raise line.error(
            f"start {start:.15g} is ambiguous: htsim reads microseconds, but its generators write"
            " picoseconds; say which with --set workload.time_unit=ps, or ns or us"
        )
    start_ns = float(Decimal(repr(start)) * _UNITS_NS[time_unit or "us"])
    if start_ns > 1000 * MAX_TIME_US:
        raise line.error(
            f"start {start:.15g} {time_unit} is past the limit of {MAX_TIME_US // 10**6} s; check"
            " workload.time_unit"
        )
    return start_ns


def _with_sizes_in_bytes(line: Line) -> Line:
    """Rewrite `size 2MB` and `size 2 MB` as `size 2000000`."""

    def in_bytes(match: re.Match[str]) -> str:
        size = parse_size(match[0])
        return match[0] if size is None else str(size)

    text, sizes = re.subn(r"(?<= size )\S+? ?(?:[kmgt]i?)?b(?!\S)", in_bytes, " ".join(line.words))
    return replace(line, words=tuple(text.split())) if sizes else line


def _check_counts(header: dict[str, tuple[Line, int]], found: dict[str, int]) -> None:
    for name, number in found.items():
        if name in header and header[name][1] != number:
            line, declared = header[name]
            raise line.error(
                f"declares {declared} {name} but the file holds {number};"
                f" if the file is complete, write '{name.title()} {number}'"
            )


class _Flows:
    """Flows without an id get the lowest unused ones. Only messages of one connection may share an id."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.ignored_starts: list[int] = []
        """The lines that have one."""
        self._owners: dict[int, tuple[int, Flow]] = {}

    def add(self, line: Line, values: dict[str, Any]) -> None:
        if len(self.requests) == MAX_FLOWS:
            raise line.error(f"more than the limit of {MAX_FLOWS:,} flows; split the workload")
        names = ("src", "dst", "start_ns", *TRIGGER_ATTRIBUTES)
        flow = Flow(
            id=values.get("id", 0), bytes=values["size"], **{n: values[n] for n in names if n in values}
        )
        if flow.id:
            number, first = self._owners.setdefault(flow.id, (line.number, flow))
            continues = "msg" in values and (first.src, first.dst) == (flow.src, flow.dst)
            if first is not flow and not continues:
                raise line.error(f"id {flow.id} is already used on line {number}; choose another")
        if "trigger" in values and values.get("start"):
            self.ignored_starts.append(line.number)
        self.requests.append(Request(flow, str(line)))

    def numbered(self) -> list[Request]:
        unused_ids = (number for number in count(1) if number not in self._owners)
        return [
            each if each.flow.id else replace(each, flow=replace(each.flow, id=next(unused_ids)))
            for each in self.requests
        ]
