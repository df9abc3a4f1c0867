"""The command line. Each command imports what it needs when it runs, so that start-up is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from mrcnic.cli.common import say
from mrcnic.cli.ctl import app as ctl
from mrcnic.cli.hardware import build, selftest, verilog
from mrcnic.cli.peers import decode, libmrc, live, replay, serve, wireshark
from mrcnic.cli.simulation import bench, compare, fabric, run, sweep
from mrcnic.errors import InputError
from mrcnic.files import NO_ROOM
from mrcnic.garbage import collecting_seldom

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _command in (
    *(run, compare, sweep, fabric, decode, wireshark, verilog),
    *(build, bench, selftest, serve, libmrc, live, replay),
):
    app.command()(_command)
app.add_typer(ctl, name="ctl")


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


@collecting_seldom()
def main(arguments: Sequence[str] | None = None) -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # It would search every package for some.
    atexit.register(gc.freeze)  # The last collection would visit every object, only to free it.
    try:
        app(arguments, prog_name="mrcnic")
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        say(f"Error: cannot write {error.filename or 'the output'}: {error.strerror}")
        sys.exit(InputError.exit_status)
    finally:
        gc.unfreeze()  # What was `lasting`, should the caller go on.
