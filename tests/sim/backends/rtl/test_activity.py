"""A scheduled design has the outputs of its export in every cycle.

`test_replay.py` holds a whole NIC and a switch to that.
"""

import re
import subprocess
from dataclasses import replace
from random import Random

import pytest
from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import memory, wiring

from mrcnic.backends.rtl.activity import Unsupported, scheduled_verilog
from mrcnic.backends.rtl.designs import exported
from mrcnic.backends.rtl.shell import shell_verilog
from mrcnic.scenario import load_plan
from mrcnic_hw.export import export
from tests.bench.launch import require

CYCLES = 300
WIDTHS = (1, 1, 1, 3, 8, 33, 64, 70, 300)


class Tangle(wiring.Component):
    """Random logic, registers that read each other and RAMs, spread over modules."""

    i: wiring.In(80)
    o: wiring.Out(400)

    def __init__(self, seed):
        super().__init__()
        self._random = Random(seed)

    def elaborate(self, platform):
        random, top, parts = self._random, Module(), [Module() for _ in range(4)]
        top.submodules += parts
        registers = [Signal(width, init=random.getrandbits(width)) for width in random.choices(WIDTHS, k=30)]
        values = [self.i[:1], self.i[1:4], self.i[4:], *registers]

        def operand():
            value = random.choice(values)
            low = random.randrange(len(value))
            return random.choice([value, value[low:], value[low], Cat(value, random.choice(values))[:300]])

        def expression():
            a, b, c = operand(), operand(), operand()
            forms = [a + b, a ^ ~b, Mux(c[0], a, b), a.as_signed() >> b[:3], a.as_signed() < b.as_signed()]
            return random.choice([*forms, a[:8] * b[:5], a == b, a.xor(), a.bit_select(b[:4], 3), a])

        def assign(m, domain, target):
            for _ in range(random.randint(1, 3)):
                low = random.choice([0, random.randrange(len(target))])
                with m.If(random.choice([1, operand()[0], operand()[0]])):
                    m.d[domain] += target[low:].eq(expression())
                with m.Else(), m.Switch(operand()[:2]), m.Case(random.randrange(2)):
                    m.d[domain] += target[: low + 1].eq(expression())

        for number in range(40):
            m, width = random.choice(parts), random.choice(WIDTHS)
            wire = Signal(random.choice([width, signed(width)]))
            if number % 10:
                assign(m, "comb", wire)
            else:
                m.submodules += (ram := memory.Memory(shape=width, depth=4, init=[]))
                write, read = ram.write_port(), ram.read_port(domain=random.choice(["sync", "sync", "comb"]))
                m.d.comb += [port.eq(operand()) for port in (write.addr, write.data, read.addr)]
                m.d.comb += write.en.eq(operand() & self.i[-1])  # Not at power-up.
                m.d.comb += wire.eq(read.data)
            values.append(wire.as_unsigned())
        for register in registers:
            assign(random.choice(parts), "sync", register)
        top.d.comb += self.o.eq(Cat(Cat(value[:4], value.xor()) for value in values))
        return top


def outputs(folder, verilog, edges, stimulus):
    """On Icarus. Every variable and RAM row starts at 0, so that the two start alike."""
    clearing = r"\g<0>\n  initial for (int row = 0; row <= \2; row++) \1[row] = 0;"
    verilog = re.sub(r"(?m)^ *reg (?:\[\d+:0\] )?(\w+|\\\S+ ) \[(\d+):0\];", clearing, verilog)
    verilog = re.sub(r"(?m)^( *)reg((?: signed)?(?: \[\d+:0\])? [^[;=]+;)(?<! _start;)", r"\1bit\2", verilog)
    steps = "".join(f'rst = {rst}; i = 80\'h{i:x}; {edges} #1 $display("%h", o);\n' for rst, i in stimulus)
    (folder / "bench.v").write_text(
        f"{verilog}\nmodule bench; bit clk, rst; bit [79:0] i; wire [399:0] o;\n"
        f"shell dut(.clk(clk), .rst(rst), .pin0(i), .pin1(o));\ninitial begin\n{steps}end\nendmodule\n"
    )
    subprocess.run(["iverilog", "-g2012", "-o", "bench", "bench.v"], cwd=folder, check=True)
    return subprocess.run(["vvp", "bench"], cwd=folder, check=True, capture_output=True).stdout.split()


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.signoff) for n in range(1, 16))])
def test_a_random_design_has_the_same_outputs(tmp_path, seed):
    require("icarus")
    design, random, stimulus = export(Tangle(seed)), Random(seed), [(1, 0)] * 3
    for cycle in range(CYCLES):
        change = random.choice(
            [0, 0, 1 << random.randrange(80), random.getrandbits(4), random.getrandbits(80)]
        )
        stimulus.append((int(cycle == CYCLES // 2), stimulus[-1][1] ^ change))
    plain = outputs(tmp_path, shell_verilog(design), "#1 clk = 0; #1 clk = 1;", stimulus)
    scheduled = outputs(tmp_path, scheduled_verilog(design), "#1 clk = !clk;", stimulus)
    assert len(set(plain)) > CYCLES // 4 and not re.search(b"[xXzZ]", b"".join(plain[3:]))
    assert scheduled[3:] == plain[3:]


@pytest.mark.parametrize(
    ("logic", "message"),
    [
        ("  wire a;\n  assign a = ~ o[0];\n  assign o = { 399'h0, a };\n", "has a loop"),
        ("  assign o = 400'h0;\n  assign o[3] = i[0];\n", "two drivers"),
        ("  reg a;\n  always @(posedge i)\n    a <= rst;\n", "always @"),
        ("  wire clk;\n", "a clock or a reset of its own"),
        ("  absent part (\n    .a(i)\n  );\n", "not in the export"),
    ],
)
def test_what_has_no_schedule_is_refused(logic, message):
    ports = "  input rst;\n  wire rst;\n  input [79:0] i;\n  wire [79:0] i;\n"
    ports += "  output [399:0] o;\n  wire [399:0] o;\n"
    pins = wiring.Signature({"i": wiring.In(80), "o": wiring.Out(400)})
    empty = type("Empty", (wiring.Component,), {"elaborate": lambda self, platform: Module()})(pins)
    with pytest.raises(Unsupported, match=message):
        scheduled_verilog(
            replace(export(empty), verilog=f"module top(rst, i, o);\n{ports}{logic}endmodule\n")
        )


def test_the_usual_nic_and_switch_have_a_schedule():
    """One that had none would still be right, and nobody would see why it was slow."""
    plan = load_plan(None)
    nic, switch = (scheduled_verilog(exported(config)) for config in (plan.nic, plan.switches[0].config))
    for verilog in (nic, switch):
        assert "always @(posedge clk or negedge clk)" in verilog and "fetch_ahead(" in verilog
    assert nic.count('"parities<') == 2
