"""No output of a design follows an input within a cycle, as AXI asks (IHI 0022, A3.1.1)."""

from dataclasses import replace
from functools import cache

import pytest
from amaranth.hdl import Fragment, _ir

from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.switch import SWITCH_PROFILES
from mrcnic_hw.export.pins import Top
from mrcnic_hw.lib.skid import Skid
from mrcnic_hw.nic import Nic
from mrcnic_hw.switch import Switch

NIC, SWITCH = PROFILES["ecp5"], SWITCH_PROFILES["ecp5"]
EVERY_OPTION = {"roce": 1, "vlan": 1, "lane_ports": 1, "passthrough_bytes": 2048}


def paths_through(component):
    """Each input and output of its netlist that are joined by logic with no register or RAM between."""
    top = Top(component, taps=False)
    ways = {True: _ir.PortDirection.Input, False: _ir.PortDirection.Output}
    ports = {name: (top.signals[name], ways[pin.is_input]) for name, pin in top.pinout.pins.items()}
    netlist = _ir.build_netlist(Fragment.get(top, None), ports=ports, name="top")
    inputs = {start + bit: name for name, (start, bits) in netlist.top.ports_i.items() for bit in range(bits)}

    @cache
    def reaching(net):
        if net.is_const:
            return frozenset()
        if net.cell == 0:
            return frozenset({inputs[net.bit]} & ports.keys())
        return frozenset().union(
            *(reaching(each) for each, _ in netlist.cells[net.cell].comb_edges_to(net.bit))
        )

    outputs = netlist.top.ports_o
    return {(source, name) for name, nets in outputs.items() for net in nets for source in reaching(net)}


def test_a_path_is_found_and_a_register_ends_it():
    assert paths_through(Skid(8)) == {("i_valid", "o_valid"), ("i_payload", "o_payload")}


@pytest.mark.parametrize(
    ("design", "config"),
    [
        pytest.param(Nic, replace(NIC, ports=1, **EVERY_OPTION), id="nic"),
        pytest.param(Switch, replace(SWITCH, adaptive=1, classes=2, lossless_classes=1), id="switch"),
        pytest.param(Nic, NIC, id="nic-ecp5", marks=pytest.mark.signoff),
        pytest.param(Nic, replace(PROFILES["100g"], roce=1), id="nic-100g", marks=pytest.mark.signoff),
        pytest.param(Switch, SWITCH, id="switch-ecp5", marks=pytest.mark.signoff),
    ],
)
def test_no_output_follows_an_input_within_a_cycle(design, config):
    assert paths_through(design(config)) == set()
