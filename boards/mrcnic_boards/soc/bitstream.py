"""From a board with DRAM, and its firmware, to a bitstream."""

from dataclasses import replace
from pathlib import Path

from mrcnic_boards import ecp5
from mrcnic_boards.bitstream import implement
from mrcnic_boards.board import Board
from mrcnic_boards.pll import COMPARISON_HZ
from mrcnic_boards.report import Report
from mrcnic_boards.soc import rom
from mrcnic_boards.soc.shell import INIT_DOMAIN, SocShell
from mrcnic_boards.soc.system import System


def build_soc(board: Board, system: System, image: bytes, folder: Path, seed: int) -> Report:
    """`image` is the ROM's. Only a build without problems leaves a bitstream in `folder`."""
    bitstream = folder / board.bitstream_file
    bitstream.unlink(missing_ok=True)
    report = implement(SocShell(board, system.top), system.files, folder, seed, {INIT_DOMAIN: COMPARISON_HZ})
    if not report.problems:
        rom.load_rom(image, folder)
        ecp5.pack(folder, bitstream.name)
    return replace(
        report,
        details={**report.details, "dram": board.dram, "firmware_bytes": len(image)},
        remarks=[*report.remarks, f"the firmware takes {len(image)} of the ROM's {rom.ROM_BYTES} bytes"],
    )
