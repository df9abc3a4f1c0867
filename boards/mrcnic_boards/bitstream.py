"""From a board to its bitstream."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from mrcnic_boards import ecp5
from mrcnic_boards.board import Board
from mrcnic_boards.ethernet.line import LINE_HZ
from mrcnic_boards.report import Report
from mrcnic_boards.shell import CORE_DOMAIN, Shell
from mrcnic_hw.export import export


def build_bitstream(board: Board, folder: Path, seed: int) -> Report:
    """Only a build without problems leaves a bitstream in `folder`."""
    bitstream = folder / board.bitstream_file
    bitstream.unlink(missing_ok=True)
    top = export(board.make_top(), "mrcnic_board", clocks=board.setting.clocks)
    report = implement(Shell(board, top), {"design.v": top.verilog}, folder, seed, {})
    if not report.problems:
        ecp5.pack(folder, bitstream.name)
    return report


def implement(
    shell: Shell, sources: Mapping[str, str], folder: Path, seed: int, more_clocks: Mapping[str, int]
) -> Report:
    """Synthesize and route `shell` around the top in `sources`. `more_clocks` gives the Hz of its own."""
    board = shell.board
    platform, setting = board.make_platform(), board.setting
    part = ecp5.Part.of(platform)
    files = platform.prepare(shell, "shell", emit_src=False).files
    ecp5.synthesize({**sources, "shell.il": files["shell.il"]}, "shell", folder, block_rams=part.block_rams)

    rates = {CORE_DOMAIN: setting.clock_hz} | dict.fromkeys(setting.clocks, LINE_HZ) | {**more_clocks}
    clocks = [ecp5.Constraint(domain, f"{domain}_clk", hz / 1e6) for domain, hz in rates.items()]
    pull_ups = "".join(f'\nIOBUF PORT "{port}" PULLMODE=UP;\n' for port in board.pulled_up)
    routed = ecp5.route(part, files["shell.lpf"] + pull_ups, clocks, folder, seed=seed)
    return Report(
        target=board.name,
        part=str(part),
        seed=seed,
        resources=replace(routed.used, lut=routed.used.lut - routed.spacers),
        clocks=routed.clocks,
        overruns=overruns(routed, board.most_lut_percent),
        details={
            "parameters": asdict(board.core),
            "memory_bytes": board.memory_bytes,
            "spacer_luts": routed.spacers,
            "available": asdict(routed.available),
        },
        remarks=[f"the part has {routed.available}"],
    )


def overruns(routed: ecp5.Routed, most_percent: int) -> list[str]:
    used, available = routed.used.lut, routed.available.lut
    too_many = 100 * used > most_percent * available
    return [f"{used} LUTs is over {most_percent}% of the part's {available}"] if too_many else []
