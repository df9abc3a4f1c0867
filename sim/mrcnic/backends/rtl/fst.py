"""What FST files need of a design, and whether one was written to its end."""

import os
import re
import struct
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mrcnic_hw.export import Export

WAVE_FLAGS = ["--trace-fst", "--trace-max-width", "65536", "--trace-max-array", "1", "-Wno-ENUMVALUE"]
_DECLARATION = re.compile(r"^  (input|output|wire|reg) (?:\[(\d+):0\] )?(\\?(\S+?) ?)( = .*)?;\n", re.M)
_BLOCK = struct.Struct(">BQ")
_HIERARCHY_BLOCKS = (4, 6, 7)


def with_enumerations(design: "Export") -> str:
    """Its Verilog with a SystemVerilog type for each state and enumeration, which the waves then show.

    Each type has a package of its own, since many have a value of the same name.
    """
    from mrcnic_hw.export.tidy import MODULE

    packages: dict[str, str] = {}

    def typed(module: re.Match) -> str:
        named = design.enumerations.get(re.split(r"[\s(]+", module[0], maxsplit=2)[1].lstrip("\\"), {})
        ports = set()

        def declare(line: re.Match) -> str:
            kind, top, escaped, name, _ = line.groups()
            if name not in named:
                return line[0]
            if name in ports:
                return ""
            ports.add(name)
            values = ", ".join(f"\\{text.replace(' ', '_')} = {value}" for value, text in named[name].items())
            package = packages.setdefault(f"enum logic [{top or 0}:0] {{{values}}}", f"names{len(packages)}")
            return f"  {kind * kind.endswith('put')} {package}::value {escaped};\n"

        return _DECLARATION.sub(declare, module[0]) if named else module[0]

    modules = MODULE.sub(typed, design.verilog)
    types = (f"package {name}; typedef {enum} value; endpackage\n" for enum, name in packages.items())
    return "".join(types) + modules


def is_whole(path: Path) -> bool:
    """Verilator does not notice a full disk. The names of the signals are the last thing that it writes."""
    kind, end = None, 0
    with path.open("rb") as file:
        while len(header := os.pread(file.fileno(), _BLOCK.size, end)) == _BLOCK.size:
            kind, length = _BLOCK.unpack(header)
            if (end := end + 1 + length) > path.stat().st_size:
                return False
    return kind in _HIERARCHY_BLOCKS
