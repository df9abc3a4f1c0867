"""Calls of `cpp/native.h`, for what Verilator's own C++ does slowly. Any other simulator leaves them out."""

import re

from mrcnic.backends.rtl.activity.nodes import TARGET, Kind, Node

_BITS = 32
_TERM = re.compile(r"(n\d+) & 64'h(\w{16})")
_PARITY = r"1'\(\^ (?:\{64'\(|\)\}| \^ |n\d+ & 64'h\w{16})+\)"
_PARITIES = re.compile(rf"(?<=\{{){_PARITY}(?:, {_PARITY}){{{_BITS - 1}}}(?=\}})")
_LEAST_ROW_BITS, _LEAST_ROWS = 256, 128


def with_native_calls(node: Node, text: str) -> str:
    """`text` is that of the node, with its operands written out."""
    if _is_buffer(node):
        text = re.sub(rf"begin ({TARGET})\[([^=;]*)\] = [^;]*;", _fetch_ahead, text)
    for ram in filter(_is_buffer, dict.fromkeys(node.reads())):
        text = re.sub(rf"begin {TARGET} = ({ram.name})\[(\w+(?:\[[\d:]+\])?)\];", _fetch_ahead, text)
    return _PARITIES.sub(_parities, text)


def _is_buffer(node: Node) -> bool:
    """Such a RAM is likely to be gone through in order, and to have left the processor's cache meanwhile."""
    return node.kind is Kind.RAM and node.width >= _LEAST_ROW_BITS and node.rows >= _LEAST_ROWS


def _fetch_ahead(access: re.Match) -> str:
    call = f'$c("fetch_ahead(", {access[1]}, ", ", {access[2]}, ");");'
    return f"{access[0]}\n`ifdef VERILATOR\n{call}\n`endif\n"


def _parities(word: re.Match) -> str:
    """A word of them, as in a CRC. Written out bit by bit, they took a tenth of a busy NIC's time."""
    masks: dict[str, list[int]] = {}
    for bit, parity in enumerate(reversed(word[0].split(", "))):
        for name, mask in _TERM.findall(parity):
            masks.setdefault(name, [0] * _BITS)[bit] ^= int(mask, 16)
    table = ", ".join(f"{mask:#x}" for row in masks.values() for mask in row)
    operands = ', ", ", '.join(masks)
    return f'\n`ifdef VERILATOR\n$c32("parities<{table}>(", {operands}, ")")\n`else\n{word[0]}\n`endif\n'
