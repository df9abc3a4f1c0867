import json

import pytest

from mrcnic_boards import ecp5, tools
from mrcnic_boards.floorplan import fix_blocks, sites, with_stand_ins

PARTS = {"25F": ("--25k", 56, 28), "45F": ("--45k", 108, 72), "85F": ("--85k", 208, 156)}


def ram(nets):
    ports = {f"DIA{pin}": [net] for pin, net in enumerate(nets)}
    return {"type": "DP16KD", "attributes": {}, "connections": {"CLKA": [2], "WEB": ["0"], **ports}}


def test_a_stand_in_has_the_signals_of_its_block():
    module = {"cells": {"ram": ram([7]), "other": {"type": "CCU2C"}}}
    cells = with_stand_ins(module)["cells"]
    assert (cells["ram"]["type"], cells["ram"]["connections"]) == ("LUT4", {"DIA0": [7]})
    assert (cells["other"]["type"], module["cells"]["ram"]["type"]) == ("CCU2C", "DP16KD")


def test_the_block_with_most_wires_of_its_own_gets_the_nearest_site():
    cells = {f"bank{number}": ram([*range(10, 38), 40 + number]) for number in range(6)}
    cells["wide"] = ram(range(100, 118))
    sketch = {name: {"attributes": {"NEXTPNR_BEL": "X24/Y30/SLICEA.K0"}} for name in cells}
    fix_blocks(cells, sketch, "45F")
    taken = {name: cell["attributes"]["BEL"] for name, cell in cells.items()}
    assert taken["wide"] == "X24/Y34/EBR1"
    assert sorted(site.split("/")[0] for site in taken.values()) == [
        f"X{x}" for x in (17, 19, 22, 24, 26, 28, 31)
    ]


@pytest.mark.parametrize("size", PARTS)
def test_the_sites_are_all_of_those_that_nextpnr_knows(size, tmp_path):
    device, rams, multipliers = PARTS[size]
    cells = {
        site: {"type": kind, "attributes": {"BEL": site}, "connections": {}}
        for kind in ("DP16KD", "MULT18X18D")
        for site in sites(kind, size)
    }
    (tmp_path / "all.json").write_text(json.dumps({"modules": {"top": {"cells": cells}}}))
    arguments = [device, "--json", "all.json", "--placer", "sa", "--no-route", "--report", "report.json"]
    tools.run(tools.find_yowasp("nextpnr-ecp5"), arguments, tmp_path)
    routed = ecp5.read_routed(json.loads((tmp_path / "report.json").read_text()), [], {})
    assert (
        (routed.used.bram, routed.used.dsp)
        == (routed.available.bram, routed.available.dsp)
        == (rams, multipliers)
    )
