"""The CPU's ROM. A design is routed with random words in it, which are then exchanged for the firmware.

So neither placement nor timing depends on the firmware, or on the compiler that built it.
However yosys has cut the ROM up, one bit of `RUN_WORDS` words in a row lies in one column of one block.
"""

import re
import struct
from collections.abc import Sequence
from pathlib import Path
from random import Random

from mrcnic_boards.ecp5 import CONFIGURATION_FILE
from mrcnic_boards.tools import FlowError

ROM_BYTES = 48 << 10
RUN_WORDS = 512
_BLOCK = re.compile(r"^(\.bram_init \d+\n)((?:[0-9a-f ]+\n)+)", re.M)
_WIDTHS = {8: (1, 2, 4), 9: (9, 18, 36)}
"""A block has words of nine bits. By how many of those are used, the widths that it can have."""


def words_of(image: bytes) -> list[int]:
    return list(struct.unpack(f"<{ROM_BYTES // 4}I", image.ljust(ROM_BYTES, b"\0")))


def placeholder() -> list[int]:
    return words_of(Random(1).randbytes(ROM_BYTES))


def as_text(words: Sequence[int]) -> str:
    """For `$readmemh`."""
    return "".join(f"{word:08x}\n" for word in words)


def load_rom(image: bytes, folder: Path) -> None:
    """Put `image` into the configuration that a route left in `folder`."""
    runs, found = dict(zip(_runs(placeholder()), _runs(words_of(image)), strict=True)), set()

    def exchange(block: re.Match) -> str:
        words = [int(word, 16) for word in block[2].split()]
        for used, widths in _WIDTHS.items():
            bits = list(_bits(words, used))
            for width in widths:
                for start in range(0, len(bits), width * RUN_WORDS):
                    for first in range(start, start + width):
                        column = slice(first, start + width * RUN_WORDS, width)
                        if (run := "".join(bits[column])) in runs:
                            found.add(run)
                            bits[column] = runs[run]
            lower = (int("".join(bits[at : at + used])[::-1], 2) for at in range(0, len(bits), used))
            words = [word >> used << used | low for word, low in zip(words, lower, strict=True)]
        remaining = iter(words)
        return block[1] + re.sub(r"\w+", lambda _: f"{next(remaining):03x}", block[2])

    path = folder / CONFIGURATION_FILE
    loaded = _BLOCK.sub(exchange, path.read_text())
    if len(found) != len(runs):
        raise FlowError(f"only {len(found)} of the ROM's {len(runs)} parts are in the block RAMs of {path}")
    path.write_text(loaded)


def _bits(words: Sequence[int], width: int) -> str:
    """The lowest `width` of each, lowest first."""
    return "".join(f"{word:0{width}b}"[::-1][:width] for word in words)


def _runs(words: Sequence[int]) -> list[str]:
    groups = (_bits(words[first : first + RUN_WORDS], 32) for first in range(0, len(words), RUN_WORDS))
    return [bits[bit::32] for bits in groups for bit in range(32)]
