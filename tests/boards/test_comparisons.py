"""The techmap rule for comparisons, proved against yosys's own cells."""

from itertools import product

import pytest

from mrcnic_boards import ecp5, tools

OPERANDS = ["a", "a[10:0]", "a[5:0]", "a[2:0]", "{4'h0, a[7:0]}", "12'd0", "12'd700", "12'd4095"]
COMPARISONS = [
    *(
        f"{left} {operator} {right.replace('a', 'b')}"
        for left, operator, right in product(OPERANDS, ["<", "<=", ">", ">="], OPERANDS)
    ),
    "$signed(a) < $signed(b[6:0])",
]


def prove(rule, folder):
    ports = f"input [11:0] a, b, output [{len(COMPARISONS) - 1}:0] y"
    (folder / "design.v").write_text(
        f"module top({ports}); assign y = {{{', '.join(COMPARISONS)}}}; endmodule"
    )
    (folder / ecp5.COMPARISONS.name).write_text(rule)
    mapping = ["read_verilog design.v", "design -save gold", *ecp5.MAP_COMPARISONS]
    only_the_signed_is_left = "select -assert-count 1 t:$lt t:$le t:$gt t:$ge"
    miter = ["design -copy-from gold -as gold top", "miter -equiv -flatten gold top miter"]
    tools.yosys([*mapping, only_the_signed_is_left, *miter, "sat -verify -prove trigger 0 miter"], folder)


def test_every_kind_of_comparison_keeps_its_value(tmp_path):
    prove(ecp5.COMPARISONS.read_text(), tmp_path)


def test_a_wrong_rule_is_caught(tmp_path):
    with pytest.raises(tools.FlowError):
        prove(ecp5.COMPARISONS.read_text().replace(".CI(1'b1)", ".CI(1'b0)"), tmp_path)
    assert "proof did fail" in (tmp_path / "yosys.log").read_text()
