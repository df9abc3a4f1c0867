"""What Verilator is given of an export. Only a build imports this, and with it Amaranth."""

from contextlib import suppress
from dataclasses import replace

from mrcnic.backends.rtl.activity import Unsupported, scheduled_verilog
from mrcnic.backends.rtl.compact import compact
from mrcnic.backends.rtl.fst import with_enumerations
from mrcnic.backends.rtl.shell import shell_verilog
from mrcnic_hw.export import Export


def to_compile(design: Export, *, schedule: bool, waves: bool) -> tuple[str, bool]:
    """The Verilog, and whether it is scheduled. What cannot be is only slower."""
    if schedule:
        with suppress(Unsupported):
            return scheduled_verilog(design), True
    verilog = with_enumerations(design) if waves else compact(design.verilog)
    return shell_verilog(replace(design, verilog=verilog)), False
