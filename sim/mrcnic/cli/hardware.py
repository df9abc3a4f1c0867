"""The commands that export and build the hardware, and test a board."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from mrcnic.cli.common import EXIT_FAILED, Plugins, fail, folder, interrupted, setting

Sizes = Annotated[list[str] | None, setting("Override a size of the profile, as in ports=4.")]


def verilog(
    design: Annotated[Literal["nic", "switch-port", "switch"], typer.Argument(help="What to export.")],
    out: Annotated[Path, folder("Where the files go.")],
    profile: Annotated[str, typer.Option(metavar="NAME", help="ecp5, 100g or 800g.")] = "100g",
    overrides: Sizes = None,
    plugins: Plugins = None,
    taps: Annotated[
        bool, typer.Option("--taps", help="Add the outputs that the lock-step check needs.")
    ] = False,
    axi_prot: Annotated[
        str | None, typer.Option(metavar="N", help="AxPROT of a NIC's masters. By default 0b010.")
    ] = None,
    axi_cache: Annotated[
        str | None, typer.Option(metavar="N", help="Their AxCACHE. By default 0b0010.")
    ] = None,
    mac_bits: Annotated[
        int | None,
        typer.Option(metavar="N", help="Add crossings to MACs of this width, on clocks of their own."),
    ] = None,
) -> None:
    """Write a design as one Verilog file, with a C header, a page on its ports and a FuseSoC core."""
    from mrcnic.build.verilog import write_verilog

    for path in write_verilog(
        design,
        profile,
        overrides or (),
        out,
        plugins or (),
        taps=taps,
        axi_prot=axi_prot,
        axi_cache=axi_cache,
        mac_bits=mac_bits,
    ):
        print(path)


def build(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="A board: versa-nic, versa5g-nic, ecpix5-nic, ecpix5-soc, colorlight-switch,"
            " or FILE.py with your own. Or a technology to measure the NIC in: xilinx or asic.",
        ),
    ],
    out: Annotated[Path, folder("Where report.json, the bitstream and the logs go.")],
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="The placer's seed.")] = 1,
    program: Annotated[
        bool, typer.Option("--program", help="Then load the board with openFPGALoader.")
    ] = False,
    liberty: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cell library, for asic. It may be gzipped.")
    ] = None,
    ram_ns: Annotated[
        float | None, typer.Option(metavar="NS", help="For asic: a RAM's access time, by default 0.")
    ] = None,
    block: Annotated[
        str | None, typer.Option(metavar="NAME", help="For xilinx and asic: one block alone, as requester.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="For xilinx and asic: ecp5, the default, 100g or 800g.")
    ] = None,
    overrides: Sizes = None,
    plugins: Plugins = None,
) -> None:
    """Build a board's bitstream, or measure the NIC for another technology."""
    from mrcnic.build.flows import Request, build
    from mrcnic_boards.tools import FlowError

    request = Request(
        target=target,
        folder=out,
        seed=seed,
        program=program,
        liberty=liberty,
        ram_ns=ram_ns,
        block=block,
        profile=profile,
        overrides=overrides or (),
        plugins=plugins or (),
    )
    with interrupted("Interrupted."):
        try:
            report, load = build(request)
            print(f"{report.summary()}\nReport: {out / 'report.json'}", flush=True)
            if load and not report.problems:
                load()
                print("The board is loaded.")
        except FlowError as error:
            fail(f"Error: {error}")
    raise typer.Exit(EXIT_FAILED if report.problems else 0)


def selftest(
    port: Annotated[
        str, typer.Argument(metavar="SERIAL_PORT", help="That of a board with a NIC's bitstream.")
    ],
    baud: Annotated[int, typer.Option(metavar="N", help="The serial link's rate.")] = 115_200,
    peer: Annotated[
        str | None, typer.Option(metavar="SERIAL_PORT", help="That of a second board, cabled to the first.")
    ] = None,
    loss: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Of frames, in the loopback. By default 0.01.")
    ] = None,
    packets: Annotated[int, typer.Option(metavar="N", min=1, help="How many to check.")] = 1000,
) -> None:
    """Run checked writes through a board's lossy loopback, or to a peer and back through the PHYs."""
    from mrcnic.frontends.selftest import selftest_ports

    with interrupted("Interrupted: there is no verdict."):
        verdict = selftest_ports(port, peer, baud=baud, loss=loss, packets=packets)
    print(verdict.summary())
    raise typer.Exit(EXIT_FAILED if verdict.problem else 0)
