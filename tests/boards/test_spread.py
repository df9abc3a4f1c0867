import copy

import pytest

from mrcnic_boards.spread import MOST_RESET_LOADS, REGION_TILES, split_resets, spread


def cell(kind, x, y, **ports):
    connections = {port: [net] for port, net in ports.items()}
    place = {"NEXTPNR_BEL": f"X{x}/Y{y}/SLICEA.K0"}
    return {"type": kind, "connections": connections, "port_directions": {}, "attributes": place}


def module_of(cells):
    """With the sketch that has each cell where it says."""
    nets = [net for each in cells.values() for [net] in each["connections"].values()]
    return {"cells": cells, "netnames": {"all": {"bits": nets}}}, copy.deepcopy(cells)


def two_patches():
    """Of 4 by 4 tiles. In the first 40 nets enter each tile, and in the second 4."""
    cells = {}
    for left, luts in ((0, 10), (20, 1)):
        for tile in range(16):
            for lut in range(luts):
                inputs = {port: 100 * left + 4 * lut + pin for pin, port in enumerate("ABCD")}
                cells[f"lut{left}_{tile}_{lut}"] = cell("LUT4", left + tile % 4, tile // 4, **inputs)
    return module_of(cells)


@pytest.mark.parametrize(("budget", "expected"), [(-5, 0), (0, 0), (7, 7), (1000, 45)])
def test_spacers_go_where_the_nets_are_and_touch_none_of_them(budget, expected):
    module, sketch = two_patches()
    assert spread(module, sketch, budget) == expected
    cells, unrouted = module["cells"], dict(module["netnames"])
    real = set(unrouted.pop("all")["bits"])
    assert len(unrouted) == expected and set(cells) - set(sketch) == set(unrouted)
    for name, tie in unrouted.items():
        assert tie["attributes"] == {"ECP5_IS_GLOBAL": 1} and not real & set(tie["bits"])
        assert cells[name]["connections"] == {name: tie["bits"]}
        [host] = (other for other in sketch if cells[other]["connections"].get(name) == tie["bits"])
        assert host.startswith("lut0_")
    assert all(sketch[name]["connections"].items() <= cells[name]["connections"].items() for name in sketch)


@pytest.mark.parametrize(("loads", "copies"), [(MOST_RESET_LOADS, 0), (MOST_RESET_LOADS + 1, 3)])
def test_each_region_gets_an_equal_copy_of_a_great_reset(loads, copies):
    cells = {"source": cell("TRELLIS_FF", 0, 0, CLK=2, DI=3, LSR="0", Q=4)}
    for number in range(loads):
        cells[f"load{number}"] = cell("TRELLIS_FF", number % 3 * REGION_TILES, 1, LSR=4, Q=10 + number)
    module, sketch = module_of(cells)
    split_resets(module, sketch)
    assert len(cells) == len(sketch) + copies
    drivers = {each["connections"]["Q"][0]: each["connections"] for each in cells.values()}
    assert len(drivers) == len(cells)
    resets = [cells[f"load{number}"]["connections"]["LSR"][0] for number in range(loads)]
    assert len(set(resets)) == max(copies, 1) and resets[3:] == resets[:-3]
    assert all(drivers[net] | {"Q": [4]} == sketch["source"]["connections"] for net in resets)
