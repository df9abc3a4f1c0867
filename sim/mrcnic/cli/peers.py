"""The commands that meet programs, peers and captures."""

import json
from pathlib import Path
from typing import Annotated

import typer

from mrcnic.cli.common import (
    EXIT_FAILED,
    OUT,
    Backend,
    Captures,
    Check,
    Overrides,
    Plugins,
    Seed,
    fail,
    folder,
    interrupted,
    load_plugins,
    say,
    setting,
)
from mrcnic.errors import DesignError
from mrcnic_hw.abi.transports import TRANSPORTS


def serve(
    scenario: Annotated[Path, typer.Argument(metavar="SCENARIO.toml", help="Its traffic is not run.")],
    overrides: Overrides = None,
    plugins: Plugins = None,
    backend: Backend = "auto",
    seed: Seed = None,
    check: Check = False,
    captures: Captures = None,
    out: Annotated[Path, folder("Where the sockets and captures go.")] = OUT,
) -> None:
    """Keep a fabric running, and offer each host to real programs on a Unix socket."""
    from mrcnic.frontends.serve.server import serve
    from mrcnic.scenario import load_plan

    load_plugins(plugins)
    plan = load_plan(scenario, overrides=overrides or (), seed=seed, whole=True)
    with interrupted("Interrupted before it was serving."):
        problem = serve(plan, backend=backend, check=check, captures=captures or (), out=out, say=say)
    if problem:
        fail(f"Failed: {problem}")


def libmrc(out: Annotated[Path, folder("Where the libraries go.")]) -> None:
    """Build lib_mrc.so and its libibverbs, with which MRC programs and controllers use a served host."""
    from mrcnic.build.libmrc import build_libmrc

    for path in build_libmrc(out):
        print(path)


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
    transport: Annotated[str, typer.Option(metavar="|".join(TRANSPORTS), help="The peer's too.")] = "mrc",
    native: Annotated[bool, typer.Option("--native", help="Send UET directly over IP, without UDP.")] = False,
    timeout: Annotated[float, typer.Option(metavar="S", help="The ACK timeout, by the wall clock.")] = 2,
    late: Annotated[
        float, typer.Option(metavar="S", help="Post no receive until this long after connecting.")
    ] = 0,
    udp_port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="MRC's port.")] = 4971,
    backend: Backend = "auto",
) -> None:
    """Put a simulated NIC on a Linux interface, and exchange a file with a peer there."""
    from mrcnic.frontends.live.request import Request
    from mrcnic.frontends.live.transfer import run_live

    request = Request(
        interface=interface,
        address=address,
        mac=mac,
        card=card,
        peer=peer,
        send=send,
        receive=receive,
        size=size,
        transport=transport,
        native=native,
        timeout_s=timeout,
        late_s=late,
        udp_port=udp_port,
        backend=backend,
    )
    with interrupted("Interrupted before the NIC was up."):
        problem = run_live(request, say)
    if problem:
        fail(f"Failed: {problem}")


def replay(
    captures: Annotated[
        list[Path], typer.Argument(metavar="CAPTURE...", help="A pcap or pcapng file, or one for each port.")
    ],
    responder: Annotated[
        str | None, typer.Option(metavar="IP", help="Only requests to this address.")
    ] = None,
    qp: Annotated[int | None, typer.Option(metavar="N", help="Only requests to this QP.")] = None,
    overrides: Annotated[list[str] | None, setting("Override the QP's set-up, as in psn=0.")] = None,
    regions: Annotated[
        list[str] | None,
        typer.Option("--region", metavar="KEY:ADDRESS:BYTES", help="Offer only the regions so given."),
    ] = None,
    udp_port: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=65535, help="If it is neither 4971 nor 4791.")
    ] = None,
    backend: Backend = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[Path, folder("Where replies.pcap goes.")] = OUT,
) -> None:
    """Feed a capture's requests to our responder, and say what it makes of them."""
    from mrcnic.frontends.replay.execute import REPLIES, replay, text

    with interrupted("Interrupted: no replies were written."):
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
                say=say,
            )
        except DesignError as error:
            fail(f"Failed: {error}")
    print(json.dumps(summary) if as_json else "\n".join([*text(summary), f"Replies: {out / REPLIES}"]))
    raise typer.Exit(0 if summary["ok"] else EXIT_FAILED)


def decode(
    capture: Annotated[Path, typer.Argument(help="A pcap or pcapng file, compressed or not.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Print the MRC and RoCE frames of a capture."""
    from mrcnic.capture.decode import decode

    for line in decode(capture, as_json):
        print(line)


def wireshark(
    install: Annotated[
        bool, typer.Option("--install", help="Copy it to where Wireshark and tshark load it from.")
    ] = False,
) -> None:
    """Print the path of the Wireshark dissector for MRC."""
    from mrcnic.capture import wireshark

    print(wireshark.install() if install else wireshark.DISSECTOR)
