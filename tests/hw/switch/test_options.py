"""Adaptive routing and classes cost nothing when they are left out."""

import re
from dataclasses import replace

import pytest

from mrcnic.scenario.load import plan_from
from mrcnic_hw.abi.switch import SWITCH_COUNTERS, SWITCH_PROFILES, SwitchConfig, switch_registers
from mrcnic_hw.export import export
from mrcnic_hw.switch import Switch, SwitchPort

OPTIONAL_BLOCKS = {"balancer", "arbiter", "class1", "pauser", "account1", "timer1", "pause_reader"}
OPTIONAL_BLOCKS |= {"matcher", "notice_reader", "notice_sender", "avoided", "edge", "keeper", "stamper"}
BOARD = SWITCH_PROFILES["ecp5"]


def contents(component):
    """Its optional blocks, and the bits of its clocked registers and of its RAMs."""
    verilog, flip_flops, ram_bits = export(component).verilog, 0, 0
    for module in verilog.split("endmodule"):
        for top, name, last_row in re.findall(
            r"^  reg (?:signed )?(?:\[(\d+):0\] )?(\S+) *(?:\[(\d+):0\])?[ ;]", module, re.M
        ):
            if last_row:
                ram_bits += (int(top or 0) + 1) * (int(last_row) + 1)
            elif re.search(rf"\s{re.escape(name)} *(\[[\d:]+\] *)?<=", module):
                flip_flops += int(top or 0) + 1
    blocks = {part for name in re.findall(r"^module \\?(\S+)", verilog, re.M) for part in name.split(".")}
    return blocks & OPTIONAL_BLOCKS, flip_flops, ram_bits


@pytest.mark.parametrize(
    ("top", "config", "flip_flops", "ram_bits"),
    [(Switch, BOARD, 4874, 659_880), (SwitchPort, SwitchConfig(), 8701, 18_803_268)],
)
def test_a_switch_without_them_has_none_of_their_logic(top, config, flip_flops, ram_bits):
    assert contents(top(config)) == (set(), flip_flops, ram_bits)
    assert switch_registers(config).counters == SWITCH_COUNTERS


def test_a_switch_with_them_has_all_of_it():
    config = replace(BOARD, adaptive=1, classes=2, lossless_classes=1, rules=1, arn=1, csig=1)
    assert contents(SwitchPort(config))[0] == OPTIONAL_BLOCKS - {"edge"}


def test_a_scenario_builds_only_what_it_uses():
    def options(**fabric):
        configs = {switch.config for switch in plan_from({"fabric": fabric}, "options").switches}
        return {(config.adaptive, config.classes, config.lossless_classes) for config in configs}

    assert options() == {(0, 1, 0)}
    assert options(routing="adaptive") == {(1, 1, 0)}
    assert options(pfc=True) == {(0, 2, 1)}
