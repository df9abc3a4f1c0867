"""The command line. Each command imports what it needs when it runs, so that start-up is quick."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from mrcnic.errors import InputError
from mrcnic.files import NO_ROOM
from mrcnic.frontends.ctl.commands import app as ctl

EXIT_FAILED = 1
EXIT_INTERRUPTED = 130

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a scenario key, as in fabric.trim=false."),
]
Backend = Annotated[
    Literal["auto", "rtl", "model"], typer.Option(help="auto is rtl where Verilator is found.")
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Override the scenario's seed.")]
Check = Annotated[bool, typer.Option("--check", help="Hold every NIC and switch against the model.")]
Captures = Annotated[
    list[int] | None, typer.Option("--capture", metavar="HOST", help="Write that host's frames as pcap.")
]

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mrcnic {version('mrcnic')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """An open NIC and trimming switch for OCP MRC 1.0, and a simulator of fabrics made of them.

    Exit status: 0 all well; 1 it ran and something failed; 2 bad input or a missing tool.
    """


@app.command()
def run(
    scenario: Annotated[
        Path | None,
        typer.Argument(
            metavar="SCENARIO.toml | FLOWS.cm | TRACE.goal", help="Without one, the demonstration runs."
        ),
    ] = None,
    topo: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An htsim topology or ns-3 link list.")
    ] = None,
    overrides: Overrides = None,
    backend: Backend = "auto",
    seed: Seed = None,
    check: Check = False,
    captures: Captures = None,
    waves: Annotated[bool, typer.Option("--waves", help="Write waveforms of the RTL.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results.json and the rest go.")] = Path(
        "out"
    ),
) -> None:
    """Run traffic through a fabric, and compare every byte delivered."""
    from mrcnic.cli.console import print_summary, progress_bar
    from mrcnic.report.files import prepare_report, write_report
    from mrcnic.run import run_plan
    from mrcnic.scenario import load_plan

    plan = load_plan(scenario, topo=topo, overrides=overrides or (), seed=seed)
    prepare_report(out)
    try:
        with progress_bar(plan) as progress:
            results = run_plan(
                plan,
                backend=backend,
                check=check,
                captures=captures or (),
                waves=waves,
                out_dir=out,
                announce=_say,
                progress=progress,
            )
    except KeyboardInterrupt:
        _say("Interrupted: no results were written.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    try:
        page = write_report(plan, results, out)
    except KeyboardInterrupt:
        _say("Interrupted: results.json is written, but not the report.")
        raise typer.Exit(EXIT_INTERRUPTED) from None

    print_summary(plan, results)
    if results.mismatch:
        words = ["mrcnic", "run", *([scenario] if scenario else []), *(["--topo", topo] if topo else [])]
        words += [word for setting in overrides or () for word in ("--set", setting)]
        words += ["--seed", str(plan.seed), "--backend", "rtl", "--check", "--out", out]
        print(f"To repeat it: {shlex.join(map(str, words))}")
    print(f"Results: {out / 'results.json'}\nReport: {page}")
    raise typer.Exit(0 if results.ok else EXIT_FAILED)


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN_DIR...", help="Folders that `run --out` wrote.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where compare.html goes.")] = Path("out"),
) -> None:
    """Lay stored runs side by side: their figures, the settings that differ, and their plots."""
    from mrcnic.report.compare import compare

    print(f"Page: {compare(runs, out)}")


@app.command()
def sweep(
    scenario: Annotated[
        Path, typer.Argument(metavar="SCENARIO.toml | FLOWS.cm | TRACE.goal", help="As for run.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the table, the plot and each run go.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="A key's values. KEY:KEY=A:X,B:Y changes keys together."),
    ] = None,
    seeds: Annotated[str | None, typer.Option(metavar="LIST", help="Such as 1-5 or 1,7,9.")] = None,
    topo: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An htsim topology or ns-3 link list.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key at every point.")
    ] = None,
    backend: Backend = "auto",
    check: Annotated[bool, typer.Option("--check", help="Hold every run against the model.")] = False,
    processes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs at once; one for each processor by default.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, not on this machine.")
    ] = None,
    plot: Annotated[str | None, typer.Option(metavar="COLUMN", help="The figure to plot.")] = None,
    reports: Annotated[bool, typer.Option("--reports", help="Write each run's report.html too.")] = False,
) -> None:
    """Run a scenario over a grid of settings and seeds. The same command resumes it."""
    from mrcnic.sweep import run_sweep
    from mrcnic.sweep.grid import parse_seeds, parse_vary
    from mrcnic.sweep.store import PLOT, SIZES_PLOT, TABLE

    try:
        done = run_sweep(
            scenario,
            parse_vary(vary or ()),
            out_dir=out,
            seeds=None if seeds is None else parse_seeds(seeds),
            overrides=overrides or (),
            topo=topo,
            backend=backend,
            check=check,
            processes=processes,
            scheduler=scheduler,
            plot=plot,
            reports=reports,
            announce=_say,
        )
    except KeyboardInterrupt:
        _say("Interrupted: the runs that had ended are kept, and the same command goes on from there.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    failed = sum(not row["ok"] for row in done.rows)
    print(f"FAILED: {failed:,} of {len(done.rows):,} points" if failed else "OK: every point")
    print(f"Table: {out / TABLE}\nPlot: {out / PLOT}")
    if (out / SIZES_PLOT).exists():
        print(f"Slowdown by size: {out / SIZES_PLOT}")
    raise typer.Exit(EXIT_FAILED if failed else 0)


@app.command()
def fabric(
    source: Annotated[
        str | None,
        typer.Argument(metavar="PRESET | SCENARIO.toml | FILE.topo", help="Without one, list the presets."),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a scenario key, as in fabric.hosts=256."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Count a fabric's GPUs, switches, links, hops and paths; a preset's beside the published counts."""
    from mrcnic.cli.fabric import describe

    print(describe(source, overrides or (), as_json=as_json))


@app.command()
def decode(
    capture: Annotated[Path, typer.Argument(help="A pcap or pcapng file, compressed or not.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print the MRC and RoCE frames of a capture."""
    from mrcnic.capture.decode import decode

    for line in decode(capture, as_json):
        print(line)


@app.command()
def wireshark(
    install: Annotated[
        bool, typer.Option("--install", help="Copy it to where Wireshark and tshark load it from.")
    ] = False,
) -> None:
    """Print the path of the Wireshark dissector for MRC."""
    from mrcnic.capture import wireshark

    print(wireshark.install() if install else wireshark.DISSECTOR)


@app.command()
def verilog(
    design: Annotated[Literal["nic", "switch-port", "switch"], typer.Argument(help="What to export.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the three files go.")],
    profile: Annotated[str, typer.Option(metavar="NAME", help="ecp5, 100g or 800g.")] = "100g",
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a size of the profile, as in ports=4."),
    ] = None,
) -> None:
    """Write a design as one Verilog file, with a C header and a page on its ports."""
    from mrcnic.build.verilog import write_verilog

    for path in write_verilog(design, profile, overrides or (), out):
        print(path)


@app.command()
def build(
    target: Annotated[
        Literal["versa-nic", "ecpix5-nic", "colorlight-switch", "xilinx", "asic"],
        typer.Argument(help="A board, or a technology to measure the NIC in."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where report.json, the bitstream and the logs go.")
    ],
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="The placer's seed.")] = 1,
    program: Annotated[
        bool, typer.Option("--program", help="Then load the board with openFPGALoader.")
    ] = False,
    liberty: Annotated[Path | None, typer.Option(metavar="FILE", help="The cell library, for asic.")] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="For xilinx and asic: ecp5, the default, 100g or 800g.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a size of the profile, as in ports=4."),
    ] = None,
) -> None:
    """Build a board's bitstream, or measure the NIC for another technology."""
    from mrcnic.build.flows import Request, build, program_board
    from mrcnic_boards.tools import FlowError

    request = Request(
        target=target,
        folder=out,
        seed=seed,
        program=program,
        liberty=liberty,
        profile=profile,
        overrides=overrides or (),
    )
    try:
        report = build(request)
        print(f"{report.summary()}\nReport: {out / 'report.json'}", flush=True)
        if program and not report.problems:
            program_board(request)
            print("The board is loaded.")
    except FlowError as error:
        _say(f"Error: {error}")
        raise typer.Exit(EXIT_FAILED) from None
    except KeyboardInterrupt:
        _say("Interrupted.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    raise typer.Exit(EXIT_FAILED if report.problems else 0)


@app.command()
def bench(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="latency, both-ways, small-writes, message-size, 800g, many-qps, srv6, tail-latency, "
            "dead-spine, balancers, loss, incast, untuned, wide-incast, htsim, simulator or simulator-large. "
            "Without one, all of them run.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where NAME.json and the plots go.")] = Path("out"),
    backend: Annotated[
        Literal["rtl", "model"], typer.Option(help="The model only estimates the RTL's cycles.")
    ] = "rtl",
    htsim: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="htsim's cases and reference.json; ../shared/htsim by default."),
    ] = None,
) -> None:
    """Measure rates, latencies and recovery from counted cycles, and hold each against its target."""
    from mrcnic.bench.suite import run_benchmarks

    try:
        met = run_benchmarks(name, backend=backend, htsim_folder=htsim, out=out, announce=_say)
    except KeyboardInterrupt:
        _say("Interrupted: the benchmarks that had ended are written.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    raise typer.Exit(0 if met else EXIT_FAILED)


@app.command()
def selftest(
    port: Annotated[
        str, typer.Argument(metavar="SERIAL_PORT", help="That of a board with a NIC's bitstream.")
    ],
    baud: Annotated[int, typer.Option(metavar="N", help="The serial link's rate.")] = 115_200,
    loss: Annotated[float, typer.Option(metavar="SHARE", help="Of frames, in the loopback.")] = 0.01,
    packets: Annotated[int, typer.Option(metavar="N", min=1, help="How many to check.")] = 1000,
) -> None:
    """Test a board by itself, with a transfer through its lossy loopback."""
    from mrcnic.frontends.selftest import selftest_port

    try:
        verdict = selftest_port(port, baud=baud, loss=loss, packets=packets)
    except KeyboardInterrupt:
        _say("Interrupted: there is no verdict.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    print(verdict.summary())
    raise typer.Exit(EXIT_FAILED if verdict.problem else 0)


@app.command()
def serve(
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO.toml", help="Its traffic is not run.")],
    overrides: Overrides = None,
    backend: Backend = "auto",
    seed: Seed = None,
    check: Check = False,
    captures: Captures = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the sockets and captures go.")] = Path(
        "out"
    ),
) -> None:
    """Keep a fabric running, and offer each host to real programs on a Unix socket."""
    from mrcnic.frontends.serve.server import serve
    from mrcnic.scenario import load_plan

    plan = load_plan(scenario, overrides=overrides or (), seed=seed, whole=True)
    try:
        problem = serve(plan, backend=backend, check=check, captures=captures or (), out=out, say=_say)
    except KeyboardInterrupt:
        _say("Interrupted before it was serving.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if problem:
        _say(f"Failed: {problem}")
        raise typer.Exit(EXIT_FAILED)


@app.command()
def libmrc(out: Annotated[Path, typer.Option(metavar="DIR", help="Where the libraries go.")]) -> None:
    """Build lib_mrc.so and its libibverbs, with which MRC programs use a served host."""
    from mrcnic.build.libmrc import build_libmrc

    for path in build_libmrc(out):
        print(path)


app.add_typer(ctl, name="ctl")


@app.command()
def live(
    interface: Annotated[str, typer.Argument(metavar="INTERFACE", help="A TAP, or an Ethernet interface.")],
    address: Annotated[str, typer.Option(metavar="IP", help="The NIC's own, of either version.")],
    card: Annotated[Path, typer.Option(metavar="FILE", help="Where to write what the peer must know.")],
    peer: Annotated[Path, typer.Option(metavar="FILE", help="The peer's card, which is waited for.")],
    send: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it to the peer's region.")] = None,
    receive: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Offer a region, and save what is written to it.")
    ] = None,
    size: Annotated[str, typer.Option(metavar="BYTES", help="Of that region.")] = "64 MiB",
    mac: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="By default 02:00 and the IP's last four bytes.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="The ACK timeout, by the wall clock.")] = 2,
    udp_port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="MRC's port.")] = 4971,
    backend: Backend = "auto",
) -> None:
    """Put a simulated NIC on a Linux interface, and exchange a file with an MRC peer there."""
    from mrcnic.frontends.live.request import make_request
    from mrcnic.frontends.live.transfer import run_live

    request = make_request(
        interface,
        address=address,
        mac=mac,
        card=card,
        peer=peer,
        send=send,
        receive=receive,
        size=size,
        timeout_s=timeout,
        udp_port=udp_port,
        backend=backend,
    )
    try:
        problem = run_live(request, _say)
    except KeyboardInterrupt:
        _say("Interrupted before the NIC was up.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if problem:
        _say(f"Failed: {problem}")
        raise typer.Exit(EXIT_FAILED)


@app.command()
def replay(
    captures: Annotated[
        list[Path], typer.Argument(metavar="CAPTURE...", help="A pcap or pcapng file, or one for each port.")
    ],
    responder: Annotated[
        str | None, typer.Option(metavar="IP", help="Only requests to this address.")
    ] = None,
    qp: Annotated[int | None, typer.Option(metavar="N", help="Only requests to this QP.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override the QP's set-up, as in psn=0."),
    ] = None,
    regions: Annotated[
        list[str] | None,
        typer.Option("--region", metavar="KEY:ADDRESS:BYTES", help="Offer only the regions so given."),
    ] = None,
    udp_port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="If it is neither 4971 nor 4791.")
    ] = None,
    backend: Backend = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where replies.pcap goes.")] = Path("out"),
) -> None:
    """Feed a capture's requests to our responder, and say what it makes of them."""
    import json

    from mrcnic.errors import DesignError
    from mrcnic.frontends.replay.execute import REPLIES, replay, text

    try:
        summary = replay(
            captures,
            responder=responder,
            qp=qp,
            overrides=overrides or (),
            regions=regions or (),
            udp_port=udp_port,
            backend=backend,
            out=out,
            say=_say,
        )
    except DesignError as error:
        _say(f"Failed: {error}")
        raise typer.Exit(EXIT_FAILED) from None
    except KeyboardInterrupt:
        _say("Interrupted: no replies were written.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    print(json.dumps(summary) if as_json else "\n".join([*text(summary), f"Replies: {out / REPLIES}"]))
    raise typer.Exit(0 if summary["ok"] else EXIT_FAILED)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="mrcnic")
    except InputError as error:
        _say(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        _say(f"Error: cannot write {error.filename or 'the output'}: {error.strerror}")
        sys.exit(InputError.exit_status)
