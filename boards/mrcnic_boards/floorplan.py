"""Where an ECP5's block RAMs and multipliers go.

nextpnr's placer moves them as if they could lie anywhere, and then drops each on a site that is still free.
The parts of one RAM land far apart, and their buses fill the wires along the row. So a design is first placed
with a LUT standing in for each such block, and then again with the blocks fixed as near to those as can be.
"""

from collections import Counter

import numpy as np

_GROUP_COLUMNS = {
    "25F": (4, 13, 22, 33, 42, 51, 60),
    "45F": (4, 13, 22, 31, 42, 51, 60, 69, 78),
    "85F": (4, 13, 22, 31, 40, 49, 58, 69, 78, 87, 96, 105, 114),
}
_ROWS = {
    "DP16KD": {"25F": (25, 37), "45F": (10, 34, 58), "85F": (22, 46, 70, 82)},
    "MULT18X18D": {"25F": (13,), "45F": (22, 46), "85F": (10, 34, 58)},
}
_GROUP = {
    "DP16KD": {2 * number: f"EBR{number}" for number in range(4)},
    "MULT18X18D": {number: f"MULT18_{number}" for number in (0, 1, 4, 5)},
}
"""Sites come in groups of four, here by their columns within one."""


def sites(kind: str, size: str) -> list[str]:
    """nextpnr's names of the places for a kind of cell, in a part of a size such as `45F`."""
    groups = [(column, row) for row in _ROWS[kind][size] for column in _GROUP_COLUMNS[size]]
    return [
        f"X{column + step}/Y{row}/{name}" for column, row in groups for step, name in _GROUP[kind].items()
    ]


def with_stand_ins(module: dict) -> dict:
    """A module of yosys's JSON, with a LUT on all the nets of each block. It cannot be routed."""
    luts = {
        name: cell | {"type": "LUT4", "parameters": {"INIT": 16 * "0"}, "connections": signals(cell)}
        for name, cell in module["cells"].items()
        if cell["type"] in _ROWS
    }
    return module | {"cells": module["cells"] | luts}


def fix_blocks(cells: dict, sketch: dict, size: str) -> None:
    """Give each block among `cells` a site. `sketch` has the cells `with_stand_ins`, as placed."""
    for kind in _ROWS:
        blocks, free = {name: cell for name, cell in cells.items() if cell["type"] == kind}, sites(kind, size)
        if len(blocks) > len(free):
            continue  # nextpnr will say what does not fit.
        nets = {name: [net for [net] in signals(cell).values()] for name, cell in blocks.items()}
        sharers = Counter(net for own in nets.values() for net in own)
        places, costs = np.array([_tile(site) for site in free]), np.zeros((len(free), len(free)))
        for row, (name, own) in enumerate(nets.items()):
            offsets = places - position(sketch[name])
            costs[row] = sum(1 / sharers[net] for net in own) * (offsets**2).sum(axis=1)
        for cell, site in zip(blocks.values(), _assign(costs), strict=False):
            cell["attributes"]["BEL"] = free[site]


def _assign(costs: np.ndarray) -> np.ndarray:
    """A column for each row, such that no two rows would gain by swapping."""
    columns = np.arange(len(costs))
    while True:
        extra = costs[:, columns] - costs[:, columns].diagonal()[:, None]
        a, b = divmod((extra + extra.T).argmin(), len(costs))
        if extra[a, b] + extra[b, a] > -1e-6:
            return columns
        columns[[a, b]] = columns[[b, a]]


def signals(cell: dict) -> dict[str, list[int]]:
    """The ports that are neither clocks nor constants."""
    ports = cell["connections"].items()
    return {port: bits for port, bits in ports if "CLK" not in port and any(type(bit) is int for bit in bits)}


def position(cell: dict) -> tuple[int, ...]:
    """The column and row of a placed cell."""
    return _tile(cell["attributes"]["NEXTPNR_BEL"])


def _tile(site: str) -> tuple[int, ...]:
    return tuple(int(part[1:]) for part in site.split("/")[:2])
