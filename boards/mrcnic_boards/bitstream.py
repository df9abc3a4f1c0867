"""From a board of the catalogue to its bitstream, and onto the board."""

from dataclasses import asdict, astuple, replace
from pathlib import Path

from mrcnic_boards import ecp5, tools
from mrcnic_boards.catalogue import BOARDS
from mrcnic_boards.ethernet.line import LINE_HZ
from mrcnic_boards.report import Report
from mrcnic_boards.shell import CORE_DOMAIN, Shell
from mrcnic_hw.export import export

_RESOURCE_NAMES = ("LUTs", "flip-flops", "block RAMs", "multipliers")


def bitstream_file(target: str) -> str:
    return f"{target}.bit"


def build_bitstream(target: str, folder: Path, seed: int, **changes: object) -> Report:
    """Only a build without problems leaves a bitstream in `folder`. `changes` are to a NIC's parameters."""
    board, bitstream = BOARDS[target], folder / bitstream_file(target)
    bitstream.unlink(missing_ok=True)
    platform, setting = board.platform(), board.setting
    top = export(board.make_top(setting, **changes), "mrcnic_board", clocks=setting.clocks)
    files = platform.prepare(Shell(board, top), "shell", emit_src=False).files
    ecp5.synthesize({"design.v": top.verilog, "shell.il": files["shell.il"]}, "shell", folder)

    part = ecp5.Part(platform.device, platform.speed, platform.package)
    rates = {CORE_DOMAIN: setting.clock_hz} | dict.fromkeys(setting.clocks, LINE_HZ)
    clocks = [ecp5.Constraint(domain, f"{domain}_clk", hz / 1e6) for domain, hz in rates.items()]
    pull_ups = "".join(f'\nIOBUF PORT "{port}" PULLMODE=UP;\n' for port in board.pulled_up)
    routed = ecp5.route(part, files["shell.lpf"] + pull_ups, clocks, folder, seed=seed)
    report = Report(
        target=target,
        part=str(part),
        seed=seed,
        resources=replace(routed.used, lut=routed.used.lut - routed.spacers),
        clocks=routed.clocks,
        overruns=overruns(routed, board.most_percent),
        details={"spacer_luts": routed.spacers, "available": asdict(routed.available)},
        remarks=[f"{routed.spacers} more LUTs are spacers", f"the part has {routed.available}"],
    )
    if not report.problems:
        ecp5.pack(folder, bitstream.name)
    return report


def overruns(routed: ecp5.Routed, most_percent: int) -> list[str]:
    kinds = zip(_RESOURCE_NAMES, astuple(routed.used), astuple(routed.available), strict=True)
    return [
        f"{used} {name} is over {most_percent}% of the part's {available}"
        for name, used, available in kinds
        if 100 * used > most_percent * available
    ]


def find_loader() -> str:
    return tools.find(
        "openFPGALoader", "install it (Debian: apt-get install openfpgaloader), or leave out --program"
    )


def load(target: str, folder: Path) -> None:
    """Into the FPGA's own RAM: the board's flash keeps what it has."""
    tools.run(find_loader(), [*BOARDS[target].loader_options, bitstream_file(target)], folder)
