"""The Verilog that the free-running back end compiles: an exported design inside a shell."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mrcnic_hw.export import Export

SHELL = "shell"


def shell_verilog(design: "Export") -> str:
    """`design`, with no initial values, behind a register on each input.

    Verilator evaluates all logic that depends on a top-level input at every call, and the reset makes that
    nearly all. Behind the registers it is evaluated once a cycle. No latency is added, because the harness
    sets each cycle's inputs before the edge that begins it.
    """
    ports, body, joints = ["input clk"], [], [".clk(clk)"]
    for name, port in port_names(design).items():
        pin = design.pinout.pins.get(name)
        width, is_input = (pin.width, pin.is_input) if pin else (1, True)
        ports.append(f"{'input' if is_input else 'output'} [{width - 1}:0] {port}")
        if is_input:
            body.append(f"  reg [{width - 1}:0] {port}_held;\n  always @(posedge clk) {port}_held <= {port};")
        joints.append(f".{name}({port}_held)" if is_input else f".{name}({port})")
    return "\n".join(
        [
            re.sub(r"^(  reg .* )= \d+'\w+;$", r"\1;", design.verilog, flags=re.M),
            "/* verilator tracing_off */",
            f"module {SHELL}({', '.join(ports)});",
            *body,
            "  /* verilator tracing_on */",
            f"  {design.name} {design.name}({', '.join(joints)});",
            "endmodule\n",
        ]
    )


def port_names(design: "Export") -> dict[str, str]:
    """The shell's port for each of the design's, but for the clock."""
    return {"rst": "rst"} | {name: f"pin{index}" for index, name in enumerate(design.pinout.pins)}


def pin_table(design: "Export") -> str:
    """The C++ that names the shell's ports, in the order of the pinout."""
    return "".join(f'PIN("{name}", pin{index}),\n' for index, name in enumerate(design.pinout.pins))
