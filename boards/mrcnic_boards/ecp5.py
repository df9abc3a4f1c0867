"""Synthesis, place-and-route and packing for the Lattice ECP5, with the YoWASP builds of the open tools."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from amaranth.build import Platform

from mrcnic_boards import tools
from mrcnic_boards.floorplan import fix_blocks, sites, with_stand_ins
from mrcnic_boards.rams import map_rams
from mrcnic_boards.report import Clock, Resources
from mrcnic_boards.spread import split_resets, spread
from mrcnic_boards.tools import FlowError
from mrcnic_hw.export import Export

COMPARISONS, RAM_CELLS = (Path(__file__).with_name(name) for name in ("comparisons.v", "rams.v"))
MAP_COMPARISONS = ["proc", "wreduce t:$lt t:$le t:$gt t:$ge", f"techmap -map {COMPARISONS.name}"]
MAP_LOGIC = "+&sweep; &dc2" + 3 * "; &st; &dch; &if -W 300 -F 2 -A 3 -C 16; &mfs"
"""For ABC. Three rounds need 2% fewer LUTs than yosys's one, and no longer paths."""
COARSE_FILE = "coarse.json"
COARSE_SYNTHESIS = [
    "synth_ecp5 -top {top} -run :coarse",
    *MAP_COMPARISONS,
    # yosys leaves a state machine in binary if it has a first value. All of ours are reset.
    'setattr -unset init -set fsm_encoding "one-hot" w:fsm_state',
    "synth_ecp5 -top {top} {options} -run coarse:map_ram",
    f"json -o {COARSE_FILE} *",
]
MAP_RAMS = [
    "read_rtlil <<END\nautoidx 100000000\nEND",  # JSON forgets how many names yosys has made up.
    f"read_json {COARSE_FILE}",
    f"techmap -map {RAM_CELLS.name} t:banked_ram",
    f"read_verilog -lib -specify {RAM_CELLS.name}",
    "synth_ecp5 -top {top} -run :coarse",
    "synth_ecp5 -top {top} -run map_ram:map_gates",
]
MAP_GATES = [
    f'scratchpad -set abc9.script "{MAP_LOGIC}"',
    "techmap t:$alu r:Y_WIDTH<=6 %i",  # So short a sum is smaller without a carry chain.
    "synth_ecp5 -nowidelut -top {top} -run map_gates:map_cells",
    "chtype -map late_bit $_BUF_",
    "synth_ecp5 -nowidelut -top {top} -run map_cells:",
]
"""The yosys commands of every ECP5 build. `rams.py` works on the netlist between the first list and these."""
SPREAD_PERCENT = 78
"""Of the part's LUTs, with the spacers. Much more would crowd the logic that has none."""
STALLED_ROUNDS = 30
"""Of 1,000 arcs each, after which the router has no fewer to go. A good run has setbacks of about six."""

TOOLS = ("yosys", "nextpnr-ecp5", "ecppack")
NETLIST_FILE, CONSTRAINTS_FILE, CONFIGURATION_FILE = "design.json", "design.lpf", "design.config"
SKETCH_FILE = "sketch.json"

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

    @classmethod
    def of(cls, platform: Platform) -> "Part":
        device = getattr(platform, "device", None)
        if not re.fullmatch(r"LFE5U(M|M5G)?-(25|45|85)F", str(device)):
            raise ValueError(f"the platform's device must be an ECP5 of size 25F, 45F or 85F, not {device}")
        return cls(platform.device, platform.speed, platform.package)

    def __str__(self) -> str:
        return f"{self.device}-{self.speed}{self.package}"

    @property
    def size(self) -> str:
        return self.device.split("-")[1]

    @property
    def block_rams(self) -> int:
        return len(sites("DP16KD", self.size))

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
    spacers: int = 0
    """Among the LUTs of `used`."""


def synthesize(
    sources: Mapping[str, str], top: str, folder: Path, *, block_rams: int | None = None
) -> Resources:
    """Write `sources`, Verilog or RTLIL by their file names, into `folder`, and leave a netlist there.

    Shallow RAMs for which `block_rams` do not suffice become LUTs.
    """
    prepare(sources, top, folder, block_rams=block_rams)
    _map(top, folder, f"write_json {NETLIST_FILE}")
    return _count(_read_cells(folder), _SYNTHESIZED)


def synthesize_blocks(design: Export, folder: Path, *, block_rams: int | None = None) -> dict[str, Resources]:
    """What each module of `design` takes, its children included, by its dotted name.

    Nothing is optimised across modules, so the sum is somewhat above what `synthesize` gives.
    """
    prepare({"design.v": design.verilog}, design.name, folder, block_rams=block_rams, options="-noflatten")
    _map(design.name, folder)
    modules = json.loads((folder / "cells.json").read_text())["modules"]
    cells = {name.lstrip("\\"): Counter(module["num_cells_by_type"]) for name, module in modules.items()}
    totals = {}
    for block in sorted(cells, key=lambda name: name.split(".")):
        family = (own for name, own in cells.items() if f"{name}.".startswith(f"{block}."))
        totals[block] = _count(sum(family, Counter()), _SYNTHESIZED)
    return totals


def route(
    part: Part,
    lpf: str,
    clocks: Sequence[Constraint],
    folder: Path,
    *,
    seed: int,
    options: Sequence[str] = (),
) -> Routed:
    """Place and route the netlist in `folder`, by a sketch. `lpf` must constrain all of `clocks`."""
    (folder / CONSTRAINTS_FILE).write_text(lpf)
    common = [*part.options, "--lpf", CONSTRAINTS_FILE, "--seed", str(seed), "--placer", "static", *options]
    netlist, size = json.loads((folder / NETLIST_FILE).read_text()), part.size
    top = _top(netlist)
    (folder / SKETCH_FILE).write_text(json.dumps({"modules": {"sketch": with_stand_ins(top)}}))
    _nextpnr([*common, "--json", SKETCH_FILE, "--write", SKETCH_FILE, "--no-route", "--no-tmdriv"], folder)
    sketch = _top(json.loads((folder / SKETCH_FILE).read_text()))["cells"]

    fix_blocks(top["cells"], sketch, size)
    split_resets(top, sketch)
    luts = sum(cell["type"] == "TRELLIS_COMB" for cell in sketch.values())
    spacers = spread(top, sketch, _LUTS[size] * SPREAD_PERCENT // 100 - luts)
    (folder / NETLIST_FILE).write_text(json.dumps(netlist))
    outputs = ["--textcfg", CONFIGURATION_FILE, "--report", "nextpnr.json"]
    _nextpnr([*common, "--json", NETLIST_FILE, *outputs], folder)
    wires = {name: net["bits"] for name, net in top["netnames"].items()}
    routed = read_routed(json.loads((folder / "nextpnr.json").read_text()), clocks, wires)
    return replace(routed, spacers=spacers)


def _nextpnr(arguments: Sequence[str], folder: Path) -> None:
    """Neither its placer, which takes about 550 iterations, nor its router ever gives up by itself."""
    left: list[int] = []

    def stalled(line: str) -> bool:
        if progress := re.match(r"Info: +\d+ \|.*\| +(\d+)\| ", line):
            left.append(int(progress[1]))
        return "iter=2000 " in line or (len(left) > STALLED_ROUNDS and left[-1] >= left[-1 - STALLED_ROUNDS])

    tools.run(tools.find_yowasp("nextpnr-ecp5"), [*arguments, "--timing-allow-fail"], folder, stalled=stalled)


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


def prepare(
    sources: Mapping[str, str], top: str, folder: Path, *, block_rams: int | None, options: str = ""
) -> None:
    """The first half of synthesis, which leaves in `folder` what `MAP_RAMS` reads."""
    for name, text in {
        **sources,
        **{file.name: file.read_text() for file in (COMPARISONS, RAM_CELLS)},
    }.items():
        (folder / name).write_text(text)
    readers = {".il": "read_rtlil", ".v": "read_verilog"}  # Any other file holds a memory's contents.
    reading = [f"{readers[Path(name).suffix]} {name}" for name in sources if Path(name).suffix in readers]
    tools.yosys([*reading, *(each.format(top=top, options=options) for each in COARSE_SYNTHESIS)], folder)
    netlist = json.loads((folder / COARSE_FILE).read_text())
    map_rams(netlist["modules"].values(), block_rams)
    (folder / COARSE_FILE).write_text(json.dumps(netlist))


def _map(top: str, folder: Path, *afterwards: str) -> None:
    mapping = [command.format(top=top) for command in (*MAP_RAMS, *MAP_GATES)]
    tools.yosys([*mapping, _COUNT_CELLS, *afterwards], folder)


def _top(netlist: dict) -> dict:
    [top] = (module for module in netlist["modules"].values() if "top" in module["attributes"])
    return top


def _read_cells(folder: Path) -> dict[str, int]:
    return json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"]


def _count(cells: Mapping[str, int], kinds: Sequence[Mapping[str, int]]) -> Resources:
    return Resources(*(sum(cells.get(cell, 0) * weight for cell, weight in kind.items()) for kind in kinds))
