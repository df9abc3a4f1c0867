"""Changes to where Verilator's C++ keeps a design's state, and to how it is entered. None is needed."""

import re
from pathlib import Path

_HEADER = "Vshell___024root.h"
_NARROW = re.compile(r"^ +(?=[CS]Data/|VL_(?:IN|OUT)(?:8|16)\()", re.M)
_WIDE_RAM = re.compile(r"^ +VlUnpacked<VlWide<\d+>[^;,]*, \d+> (shell__DOT__n\d+);", re.M)
_ROW_AT_RANDOM = re.compile(r"^ +VL_\w*RAND_RESET_W\(\d+, \w+(?:->|\.)(\w+)\[__Vi0\][^;]*;", re.M)
_BLOCK = re.compile(r"\n(\w+) Vshell___024root___eval_nba\(Vshell___024root\* \w+\) \{\n((?:.+\n)*?)\}")
_TRIGGER = "(1ULL & vlSelfRef.__VnbaTriggered[0U])"


def space_variables(work: Path) -> None:
    """Give each a word of its own.

    On AMD's Zen 5, loads beside bytes that had just been stored took half of a scheduled design's time.
    """
    header = work / _HEADER
    header.write_text(_NARROW.sub(r"\g<0>alignas(4) ", header.read_text()))


def leave_rams_unfilled(work: Path) -> None:
    """List a scheduled design's wide RAMs for `noise.h`, which fills them at less cost than Verilator would.

    Their rows are whole words, so any bytes are valid.
    """
    rams = _WIDE_RAM.findall((work / _HEADER).read_text())
    (work / "rams.inc").write_text("".join(f"RAM({name}),\n" for name in rams))
    for path in work.glob("Vshell*__Slow.cpp"):
        path.write_text(_ROW_AT_RANDOM.sub(lambda line: "" if line[1] in rams else line[0], path.read_text()))


def block_flags(work: Path) -> list[str]:
    """They let `model.cpp` call a scheduled design's one block itself, if it has a form that we know."""
    for path in work.glob("Vshell___024root*.cpp"):
        if (block := _BLOCK.search(path.read_text())) and _TRIGGER in block[2]:
            return [f"-DBLOCK_RESULT={block[1]}"]
    return []
