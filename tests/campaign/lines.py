"""Verilator's line coverage of the `full` bench's NIC and switch."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mrcnic.backends.rtl.build import SOURCES, Builder
from mrcnic.backends.rtl.compact import compact
from mrcnic.backends.rtl.designs import exported
from mrcnic.backends.rtl.shell import shell_verilog

from .benches import FULL
from .case import run_case
from .mix import THEMES

CASES = range(2 * len(THEMES))
TARGET = 0.95

_MODEL = Path(__file__).with_name("counting.cpp")
_POINT = re.compile(r"^C '(.*)' (\d+)$", re.M)
_TABLE_LINE = re.compile(r" +(\d+'h\w+:|_t\d+ = \d+'[hd]\w+;|default: ;)")
_LEAST_TABLE_LINES = 128
_WAKING_IDIOM = "if (_start) begin end"
"""It only makes a block run at time 0."""


class CountingBuilder(Builder):
    def __init__(self, verilator, announce):
        super().__init__(verilator, waves=False, announce=announce)
        self._schedules = False
        self._plain = Builder(verilator, waves=False, announce=announce)
        self._verilator_flags = [*self._verilator_flags, "--coverage-line"]
        self._model_flags += ["-DVM_COVERAGE=1"]
        self._runtime_names += ["verilated_cov"]

    def harness(self):
        return self._plain.harness()

    def _units(self, work):
        units = super()._units(work)
        for unit in work.glob("unit*.cpp"):
            unit.write_text(unit.read_text().replace(str(SOURCES / "model.cpp"), str(_MODEL)))
        return units

    def _cached(self, kind, ingredients, build):
        return super()._cached(kind, [*ingredients, _MODEL.read_text()], build)


def measure(builder, cases=CASES):
    """The hits of each of Verilator's points, summed over the cases and the instances of each design."""
    hits = Counter()
    with TemporaryDirectory() as folder:
        os.environ["MRCNIC_LINE_COUNTS"] = folder
        for number in cases:
            run_case(FULL, number, builder=builder)
            for path in Path(folder).iterdir():
                for point, count in _POINT.findall(path.read_text()):
                    hits[point] += int(count)
                path.unlink()
    return hits


def compiled_text(config):
    """The lines of the Verilog that Verilator is given."""
    design = exported(config)
    return shell_verilog(replace(design, verilog=compact(design.verilog))).splitlines()


class Line(NamedTuple):
    module: str
    number: int
    text: str
    reached: bool
    in_table: bool
    """In a `case` whose every arm is a constant. Most rows of these tables are for no possible frame."""


def lines_of(name, text, hits):
    """Those of one design to which Verilator gives a count."""
    reached, modules, tables = defaultdict(lambda: True), {}, set(_table_lines(text))
    for point, count in hits.items():
        fields = dict(field.split("\x02") for field in point.split("\x01")[1:])
        module = fields["page"].partition("/")[2]
        if module.partition(".")[0] != name or _WAKING_IDIOM in text[int(fields["l"]) - 1]:
            continue
        for span in filter(None, fields.get("S", "").split(",")):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                # Every `always` runs. One that reads only constants has done so before the counting begins.
                reached[number] &= count > 0 or fields["o"] == "block"
                modules[number] = module
    return [Line(modules[n], n, text[n - 1].strip(), reached[n], n in tables) for n in sorted(reached)]


def _table_lines(text):
    for start in (at for at, line in enumerate(text) if line.startswith("    casez (")):
        end = text.index("    endcase", start)
        if end - start > _LEAST_TABLE_LINES and all(map(_TABLE_LINE.fullmatch, text[start + 1 : end])):
            yield from range(start + 2, end + 1)


def share(lines):
    return sum(line.reached for line in lines) / len(lines)


def report(name, lines):
    logic = [line for line in lines if not line.in_table]
    with_tables = f"with tables {share(lines):.1%} of {len(lines):,}"
    yield f"{name}: {share(logic):.1%} of {len(logic):,} lines; {with_tables}"
    missed = Counter(line.module for line in logic if not line.reached)
    yield from (f"  {count:>4} not reached in {module}" for module, count in missed.most_common())
