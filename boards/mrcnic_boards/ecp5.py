"""Synthesis, place-and-route and packing for the Lattice ECP5, with the YoWASP builds of the open tools."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mrcnic_boards import tools
from mrcnic_boards.report import Clock, Resources
from mrcnic_boards.spread import spread
from mrcnic_boards.tools import FlowError
from mrcnic_hw.export import Export

COMPARISONS = Path(__file__).with_name("comparisons.v")
MAP_COMPARISONS = ["proc", "wreduce t:$lt t:$le t:$gt t:$ge", f"techmap -map {COMPARISONS.name}"]
CHOOSE_BLOCK_RAM = 'setattr -set ram_style "block" *.paths.states/m:*'
"""yosys would make LUTs of so shallow a table. This one fills the width of the block RAMs that are spare."""
SYNTHESIS = [
    "synth_ecp5 -top {top} -run :coarse",
    CHOOSE_BLOCK_RAM,
    *MAP_COMPARISONS,
    "synth_ecp5 -nowidelut -top {top} {options} -run coarse:",
]
"""The yosys commands of every ECP5 build."""
QUICK_SYNTHESIS = [
    CHOOSE_BLOCK_RAM,
    "synth_ecp5 -top {top} -noflatten -run :map_ffram",
    "memory_map",
    "flatten",
    "opt -fast",
    "wreduce",
    "opt_clean",
    "techmap",
    "opt_expr",
    "abc -lut 4 -script +strash;if,-a",
    "opt_clean",
]
"""RAMs and multipliers as in a build, but logic hastily in 4-input tables, without carry chains."""
NEXTPNR_OPTIONS: list[str] = []
PLACER, SPARE_PLACER = "static", "heap"
"""On a part as full as a NIC's, the second takes longer and needs a third more wire."""
PLACER_IS_STUCK = "iter=1000 "
"""The first takes about 500 iterations, or on some seeds cannot part the block RAMs and runs for ever."""

SPREAD_PERCENT = 74
"""Of the part's LUTs. Much more would crowd the logic that has no flip-flops to spare."""

TOOLS = ("yosys", "nextpnr-ecp5", "ecppack")
NETLIST_FILE, CONSTRAINTS_FILE, CONFIGURATION_FILE = "design.json", "design.lpf", "design.config"

# What each cell counts for, in the order of the fields of `Resources`.
_SYNTHESIZED = (
    {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6},
    {"TRELLIS_FF": 1},
    {"DP16KD": 1, "PDPW16KD": 1},
    {"MULT18X18D": 1},
)
# nextpnr has a `TRELLIS_COMB` for every LUT site in use, those that a RAM's write port blocks included.
_PLACED = ({"TRELLIS_COMB": 1}, {"TRELLIS_FF": 1}, {"DP16KD": 1}, {"MULT18X18D": 1})
_LUTS = {"25F": 24_288, "45F": 43_848, "85F": 83_640}
_COUNT_CELLS = "tee -q -o cells.json stat -json"


@dataclass(frozen=True)
class Part:
    device: str
    speed: str
    package: str

    def __str__(self) -> str:
        return f"{self.device}-{self.speed}{self.package}"

    @property
    def options(self) -> list[str]:
        family, size = self.device.removeprefix("LFE5").removesuffix("F").lower().split("-")
        device = f"--{size}k" if family == "u" else f"--{family}-{size}k"
        return [device, "--speed", self.speed, "--package", self.package.replace("BG", "CABGA")]


@dataclass(frozen=True)
class Constraint:
    """A clock that a design must have, with its name in the report and in the netlist."""

    name: str
    net: str
    mhz: float


@dataclass(frozen=True)
class Routed:
    used: Resources
    available: Resources
    clocks: list[Clock]


def synthesize(sources: Mapping[str, str], top: str, folder: Path) -> Resources:
    """Write `sources`, Verilog or RTLIL by their file names, into `folder`, and leave a netlist there."""
    _synthesize(sources, top, folder, "", f"write_json {NETLIST_FILE}")
    return _count(_read_cells(folder), _SYNTHESIZED)


def estimate(design: Export, folder: Path) -> Resources:
    """By `QUICK_SYNTHESIS`. The figures move with those of `synthesize`, but are not the same."""
    (folder / "design.v").write_text(design.verilog)
    mapping = [command.format(top=design.name) for command in QUICK_SYNTHESIS]
    tools.yosys(["read_verilog design.v", *mapping, _COUNT_CELLS], folder)
    cells = _read_cells(folder)
    cells["LUT4"] = cells["$lut"]
    cells["TRELLIS_FF"] = sum(count for cell, count in cells.items() if "DFF" in cell)
    return _count(cells, _SYNTHESIZED)


def synthesize_blocks(design: Export, folder: Path) -> dict[str, Resources]:
    """What each module of `design` takes, its children included, by its dotted name.

    Nothing is optimised across modules, so the sum is somewhat above what `synthesize` gives.
    """
    _synthesize({"design.v": design.verilog}, design.name, folder, "-noflatten")
    modules = json.loads((folder / "cells.json").read_text())["modules"]
    cells = {name.lstrip("\\"): Counter(module["num_cells_by_type"]) for name, module in modules.items()}
    totals = {}
    for block in sorted(cells, key=lambda name: name.split(".")):
        family = (own for name, own in cells.items() if f"{name}.".startswith(f"{block}."))
        totals[block] = _count(sum(family, Counter()), _SYNTHESIZED)
    return totals


def make_room(part: Part, used: Resources, folder: Path) -> int:
    """`spread` the netlist in `folder`, which has `used`, over `part`. Returns the LUTs added."""
    netlist = json.loads((folder / NETLIST_FILE).read_text())
    luts = _LUTS[part.device.split("-")[1]] * SPREAD_PERCENT // 100
    added = spread(_top(netlist), luts - used.lut)
    (folder / NETLIST_FILE).write_text(json.dumps(netlist))
    return added


def route(
    part: Part,
    lpf: str,
    clocks: Sequence[Constraint],
    folder: Path,
    *,
    seed: int,
    options: Sequence[str] = (),
) -> Routed:
    """Place and route the netlist in `folder`. `lpf` must constrain all of `clocks`."""
    (folder / CONSTRAINTS_FILE).write_text(lpf)
    inputs = ["--json", NETLIST_FILE, "--lpf", CONSTRAINTS_FILE, "--seed", str(seed)]
    outputs = ["--textcfg", CONFIGURATION_FILE, "--report", "nextpnr.json", "--timing-allow-fail"]
    arguments = [*part.options, *inputs, *outputs, *NEXTPNR_OPTIONS, *options]
    nextpnr = tools.find_yowasp("nextpnr-ecp5")
    try:
        tools.run(nextpnr, [*arguments, "--placer", PLACER], folder, stop_at=PLACER_IS_STUCK)
    except tools.Stopped:
        tools.run(nextpnr, [*arguments, "--placer", SPARE_PLACER], folder)
    top = _top(json.loads((folder / NETLIST_FILE).read_text()))
    wires = {name: net["bits"] for name, net in top["netnames"].items()}
    return read_routed(json.loads((folder / "nextpnr.json").read_text()), clocks, wires)


def read_routed(report: dict, clocks: Sequence[Constraint], wires: Mapping[str, object]) -> Routed:
    """From nextpnr's report, which must show each of `clocks` with its constraint, and no other clock.

    A constraint that nextpnr drops costs only a warning, and that clock then passes at 12 MHz.
    It calls a net by any one of its names, so `wires` says which are the same.
    """
    unclaimed = {
        net.removeprefix("$glbnet$").removesuffix("$TRELLIS_IO_IN"): figures
        for net, figures in report["fmax"].items()
    }
    timed = []
    for clock in clocks:
        net = next((net for net in unclaimed if net in wires and wires[net] == wires.get(clock.net)), None)
        if net is None:
            raise FlowError(f"nextpnr did not time the clock {clock.name}, only {', '.join(report['fmax'])}")
        figures = unclaimed.pop(net)
        if abs(figures["constraint"] - clock.mhz) > 0.1:
            raise FlowError(
                f"nextpnr held the clock {clock.name} to {figures['constraint']:g} MHz, not {clock.mhz:g}"
            )
        timed.append(Clock(clock.name, clock.mhz, math.floor(figures["achieved"] * 100) / 100))
    if unclaimed:
        raise FlowError(f"the build has no constraint for the clock {', '.join(unclaimed)}")
    used, available = (
        {cell: figures[key] for cell, figures in report["utilization"].items()}
        for key in ("used", "available")
    )
    return Routed(_count(used, _PLACED), _count(available, _PLACED), timed)


def pack(folder: Path, bitstream: str) -> None:
    """Make the file `bitstream` from what `route` left in `folder`."""
    arguments = ["--compress", "--input", CONFIGURATION_FILE, "--bit", bitstream]
    tools.run(tools.find_yowasp("ecppack"), arguments, folder)


def _synthesize(sources: Mapping[str, str], top: str, folder: Path, options: str, *afterwards: str) -> None:
    for name, text in {**sources, COMPARISONS.name: COMPARISONS.read_text()}.items():
        (folder / name).write_text(text)
    reading = [f"read_{'rtlil' if name.endswith('.il') else 'verilog'} {name}" for name in sources]
    mapping = [command.format(top=top, options=options) for command in SYNTHESIS]
    tools.yosys([*reading, *mapping, _COUNT_CELLS, *afterwards], folder)


def _top(netlist: dict) -> dict:
    [top] = (module for module in netlist["modules"].values() if "top" in module["attributes"])
    return top


def _read_cells(folder: Path) -> dict[str, int]:
    return json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"]


def _count(cells: Mapping[str, int], kinds: Sequence[Mapping[str, int]]) -> Resources:
    return Resources(*(sum(cells.get(cell, 0) * weight for cell, weight in kind.items()) for kind in kinds))
