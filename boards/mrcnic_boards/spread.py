"""Keeping nextpnr from crowding a design's wires.

Its placer packs all logic equally tightly and knows nothing of routing. Wide multiplexers, whose every input
comes from another tile, then take more wires than there are. A spacer, an empty LUT that is tied to a cell
there, makes the placer leave room.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import count, product

import numpy as np

from mrcnic_boards.floorplan import position, signals

ROOMY_NETS = 19
"""That enter or leave a tile. The NIC has 20 in most tiles, and the router gets nowhere with 40."""
SPACERS_PER_CELL = 0.6
"""That give a cell twice the room."""
TIES = 3
MOST_RESET_LOADS = 500
REGION_TILES = 16
_AROUND = list(product((-1, 0, 1), repeat=2))


def spread(module: dict, sketch: dict, budget: int) -> int:
    """Add up to `budget` spacers to a module of yosys's JSON, where `sketch` is crowded. Returns how many."""
    cells, nets = module["cells"], _nets_by_tile(sketch)
    hosts = [
        name for name, cell in cells.items() if cell["type"] in ("LUT4", "TRELLIS_FF") and name in sketch
    ]
    tiles = (position(sketch[name]) for name in hosts)
    crowding = np.mean([[nets[x + dx, y + dy] for dx, dy in _AROUND] for x, y in tiles], axis=1) / ROOMY_NETS
    wanted = np.cumsum(np.maximum(crowding - 1, 0) * SPACERS_PER_CELL)
    added = max(min(budget, int(wanted[-1])), 0)
    new_nets = _new_nets(module)
    for number in range(added):
        name, ties = f"spacer{number}", [next(new_nets) for _ in range(TIES)]
        host = cells[hosts[wanted.searchsorted((number + 0.5) * wanted[-1] / added)]]
        cells[name] = {
            "type": "LUT4",
            "parameters": {"INIT": 16 * "0"},
            "connections": {},
            "port_directions": {},
        }
        for cell, direction in ((host, "output"), (cells[name], "input")):
            cell["connections"][name], cell["port_directions"][name] = ties, direction
        # The placer shortens such a net, but the router leaves it alone, so its ports need not exist.
        module["netnames"][name] = {"bits": ties, "attributes": {"ECP5_IS_GLOBAL": 1}}
    return added


def split_resets(module: dict, sketch: dict) -> None:
    """Give each region of `sketch` its own copy of any flip-flop that resets very many others.

    The router would tear so large a net up again and again, and each time search the whole part for each pin.
    """
    flip_flops = {name: cell for name, cell in module["cells"].items() if cell["type"] == "TRELLIS_FF"}
    drivers = {cell["connections"]["Q"][0]: cell for cell in flip_flops.values()}
    loads = Counter(cell["connections"]["LSR"][0] for cell in flip_flops.values())
    new_nets = _new_nets(module)
    for name, cell in flip_flops.items():
        [net] = cell["connections"]["LSR"]
        if net in drivers and loads[net] > MOST_RESET_LOADS and name in sketch:
            copy = "reset{}_{}_{}".format(net, *(place // REGION_TILES for place in position(sketch[name])))
            if copy not in module["cells"]:
                module["cells"][copy] = deepcopy(drivers[net])
                module["cells"][copy]["connections"]["Q"] = [next(new_nets)]
                module["netnames"][f"{copy}_out"] = {"bits": module["cells"][copy]["connections"]["Q"]}
            cell["connections"]["LSR"] = module["cells"][copy]["connections"]["Q"]


def _new_nets(module: dict) -> Iterator[int]:
    return count(
        max(net for wire in module["netnames"].values() for net in wire["bits"] if type(net) is int) + 1
    )


def _nets_by_tile(sketch: dict) -> Counter:
    """How many enter or leave each."""
    reached = defaultdict(set)
    for cell in sketch.values():
        for nets in signals(cell).values():
            for net in nets:
                reached[net].add(position(cell))
    return Counter(tile for tiles in reached.values() if len(tiles) > 1 for tile in tiles)
