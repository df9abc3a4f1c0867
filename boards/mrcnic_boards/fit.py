"""Whether the `ecp5` NIC fits its budget: `python -m mrcnic_boards.fit --out DIR`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from amaranth.lib import wiring

from mrcnic_boards import ecp5
from mrcnic_boards.blocks import list_blocks
from mrcnic_boards.report import REPORT_FILE, Report, Resources
from mrcnic_boards.scan import ScanWrapper
from mrcnic_boards.tools import FlowError
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.export import export
from mrcnic_hw.nic import Nic

TARGET = "ecp5-nic-fit"
PART = ecp5.Part("LFE5UM-45F", "8", "BG381")
CLOCK_PIN = "P3"
"""One that reaches the global network directly."""
CLOCK = ecp5.Constraint("core", net="clk", mhz=75)
# The budget leaves room on the part for a board's MACs, memory and host link.
MAX_LUT = 24_000
MAX_BRAM = 45


def fit(core: wiring.Component, folder: Path, seed: int) -> Report:
    """Route `core` in a `ScanWrapper`, and leave `report.json` and the tools' logs in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / REPORT_FILE).unlink(missing_ok=True)
    design = export(ScanWrapper(core))
    used = ecp5.synthesize({"design.v": design.verilog}, design.name, folder)
    constraints = f'LOCATE COMP "clk" SITE "{CLOCK_PIN}";\nFREQUENCY PORT "clk" {CLOCK.mhz} MHZ;\n'
    routed = ecp5.route(PART, constraints, [CLOCK], folder, seed=seed, options=["--lpf-allow-unconstrained"])
    report = Report(
        target=TARGET,
        part=str(PART),
        seed=seed,
        resources=used,
        clocks=routed.clocks,
        overruns=overruns(used),
    )
    (folder / REPORT_FILE).write_text(report.to_json())
    return report


def overruns(used: Resources) -> list[str]:
    limits = {
        f"{used.lut} LUT4 is over {MAX_LUT}": used.lut > MAX_LUT,
        f"{used.bram} block RAMs is over {MAX_BRAM}": used.bram > MAX_BRAM,
    }
    return [complaint for complaint, broken in limits.items() if broken]


def main(
    out: Annotated[Path, typer.Option(help="The folder for report.json and the logs.")] = Path("build/fit"),
    seed: Annotated[int, typer.Option(min=0, help="The placer's seed.")] = 1,
    ports: Annotated[int, typer.Option(min=1, max=2, help="The NIC's ports.")] = 2,
    blocks: Annotated[bool, typer.Option("--blocks", help="Only synthesise, and list each block.")] = False,
) -> None:
    """Place and route the ecp5 NIC. Exit with 1 if it is too slow or too large."""
    nic = Nic(replace(PROFILES["ecp5"], ports=ports))
    try:
        if blocks:
            typer.echo(list_blocks(nic))
            return
        report = fit(nic, out, seed)
    except (FlowError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
    typer.echo(report.summary())
    raise typer.Exit(1 if report.problems else 0)


if __name__ == "__main__":
    typer.run(main)
