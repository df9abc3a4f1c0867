"""`mrcnic build`: run a target's flow, and write its report."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from amaranth.hdl import UnusedElaboratable
from amaranth.lib import wiring

from mrcnic.build.switch_blocks import SWITCH_BLOCKS
from mrcnic.build.verilog import configure
from mrcnic.errors import InputError
from mrcnic.files import claim_folder, prepare_folder, write_whole
from mrcnic_boards import asic, sta, tools, xilinx
from mrcnic_boards.board import Board
from mrcnic_boards.report import REPORT_FILE, Report
from mrcnic_boards.tools import SetupError
from mrcnic_hw.abi.config import PROFILES, NicConfig
from mrcnic_hw.abi.switch import SWITCH_PROFILES, SwitchConfig
from mrcnic_hw.export import export
from mrcnic_hw.export.standalone import standalone
from mrcnic_hw.nic import Nic

DEFAULT_PROFILE = "ecp5"
MAX_RAM_NS = 100
_WORKING_FILES = (
    *("design.v", "design.json", "design.lpf", "design.config", "script.ys", "yosys.log", "nextpnr.json"),
    *("cells.json", "cells.lib", "toggle.v", "mapping.abc", "mapping.constr", "timed.v", "timing.tcl"),
    *("sta.log", "sketch.json", "logic.blif", "toggle.blif", "registers.il", "coarse.json", "rams.v"),
    *("comparisons.v", "shell.il", "soc.v", "cpu.v"),
)
"""What the flows write beside their results."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command's arguments."""

    target: str
    folder: Path
    seed: int
    program: bool
    liberty: Path | None
    profile: str | None = None
    overrides: Sequence[str] = ()
    plugins: Sequence[str] = ()
    ram_ns: float | None = None
    block: str | None = None


Flow = Callable[[], Report]
"""The work to be done. What makes one checks its inputs and tools, and touches no file."""
Load = Callable[[], None]


def _technology(request: Request) -> Flow:
    """Measure the NIC that `mrcnic verilog` writes, one of its blocks, or one of a switch's."""
    profile = DEFAULT_PROFILE if request.profile is None else request.profile
    config = _configure(request, profile)
    measure = partial(xilinx.measure)
    if request.target == "asic":
        if not request.liberty:
            raise InputError("the target asic needs a cell library; name one with --liberty FILE")
        ram_ns = request.ram_ns or 0
        if not 0 <= ram_ns <= MAX_RAM_NS:
            raise InputError(f"--ram-ns must be from 0 to {MAX_RAM_NS}, not {ram_ns:g}")
        measure = partial(asic.measure, library=asic.read_library(request.liberty), ram_ns=ram_ns)
        sta.find_sta()
    tools.find_yowasp("yosys")
    whole = "the NIC" if isinstance(config, NicConfig) else "the switch"
    part, title = _part(config, request.block), f"{request.block} in {whole}" if request.block else whole

    def flow() -> Report:
        design = standalone(export(part, "mrcnic_nic"))
        report = measure(design, folder=request.folder, seed=request.seed)
        return replace(
            report,
            details={
                "profile": profile,
                "parameters": asdict(config),
                "block": request.block,
                **report.details,
            },
            remarks=[" ".join([f"{title} of profile {profile}", *request.overrides]), *report.remarks],
        )

    return flow


def _configure(request: Request, profile: str) -> NicConfig | SwitchConfig:
    if request.block not in SWITCH_BLOCKS:
        return configure(PROFILES, profile, request.overrides, request.plugins)
    sizes = [f"{name}={value}" for name, value in SWITCH_BLOCKS[request.block][1].items()]
    return configure(SWITCH_PROFILES, profile, [*sizes, *request.overrides], request.plugins)


def _part(config: NicConfig | SwitchConfig, block: str | None) -> wiring.Component:
    """The NIC, or one block."""
    if isinstance(config, SwitchConfig):
        try:
            return SWITCH_BLOCKS[str(block)][0](config)
        except ValueError as error:
            raise InputError(f"--block {block}: {error}") from None
    nic = Nic(config)
    if block is None:
        return nic
    warnings.simplefilter("ignore", UnusedElaboratable)
    if block not in nic.blocks:
        raise InputError(
            f"this NIC has no block {block}; use one of {', '.join([*nic.blocks, *SWITCH_BLOCKS])}"
        )
    return nic.blocks[block]


def _board(request: Request) -> tuple[Flow, Load | None]:
    if not find_spec("amaranth_boards"):
        raise SetupError(f"amaranth-boards is not installed; {tools.INSTALL_REMEDY}")
    from mrcnic.build.boards import board_for
    from mrcnic_boards import bitstream, ecp5, loader

    board = board_for(request.target, request.overrides, request.plugins)
    for tool in ecp5.TOOLS:
        tools.find_yowasp(tool)
    if request.program:
        loader.find_loader()
    make = _soc(board) if board.dram else partial(bitstream.build_bitstream, board)
    flow = partial(make, request.folder, request.seed)
    return flow, partial(loader.load, board, request.folder) if request.program else None


def _soc(board: Board) -> Callable[[Path, int], Report]:
    """The firmware is compiled here, so that a fault in it shows before the route."""
    for package in ("migen", "litex", "litedram", "pythondata_cpu_vexriscv"):
        if not find_spec(package):
            raise SetupError(f'{package} is not installed; run pip install ".[soc]" in a clone of mrcnic')
    from mrcnic.build import console
    from mrcnic_boards.soc.bitstream import build_soc
    from mrcnic_boards.soc.system import make_system

    assert isinstance(board.core, NicConfig)
    console.find_tools()
    system = make_system(board)
    return partial(build_soc, board, system, console.build_console(board.core, system))


def build(request: Request) -> tuple[Report, Load | None]:
    """The report, and with `program` what loads the board.

    Raises `FlowError` if a tool fails. Once the work starts, an earlier report is gone.
    """
    is_board = request.target not in ("xilinx", "asic")
    if request.liberty and request.target != "asic":
        raise InputError(f"--liberty is for the target asic; leave it out for {request.target}")
    if request.ram_ns is not None and request.target != "asic":
        raise InputError(f"--ram-ns is for the target asic; leave it out for {request.target}")
    if request.block is not None and is_board:
        raise InputError(f"--block is for xilinx and asic; leave it out for {request.target}")
    if request.program and not is_board:
        raise InputError(f"--program is for a board; leave it out for {request.target}")
    if request.profile is not None and is_board:
        raise InputError(f"--profile is for xilinx and asic; change the sizes of {request.target} with --set")
    try:
        flow, load = _board(request) if is_board else (_technology(request), None)
        prepare_folder(request.folder, REPORT_FILE)
        claim_folder(request.folder, *_WORKING_FILES)
        (request.folder / REPORT_FILE).unlink(missing_ok=True)
        report = flow()
    except SetupError as error:
        raise InputError(str(error)) from error
    except OSError as error:
        raise InputError(f"{error.filename or request.folder}: {error.strerror}") from error
    write_whole(request.folder / REPORT_FILE, report.to_json())
    return report, load
