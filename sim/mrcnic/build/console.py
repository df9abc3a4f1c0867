"""Building the firmware of a board with a CPU."""

import subprocess
import sys
import tempfile
from pathlib import Path

import litex

from mrcnic.build.libmrc import SOURCES as LIBMRC
from mrcnic_boards import tools
from mrcnic_boards.soc.peripheral import DROPS
from mrcnic_boards.soc.rom import ROM_BYTES
from mrcnic_boards.soc.system import SRAM_BYTES, System
from mrcnic_firmware.c_defaults import c_defaults
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.export.header import c_header

SOURCES = LIBMRC.parent / "mrcnic_console"
CORE = ("completions", "nic", "queue_pair", "routes", "setup", "tables", "work")
_LITEX = Path(litex.__path__[0], "soc")
_REMEDY = (
    "install GCC for RISC-V with picolibc (Debian: gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf)"
)
_FLAGS = [
    *("--specs=picolibc.specs", "-DPICOLIBC_INTEGER_PRINTF_SCANF", "-march=rv32im", "-mabi=ilp32"),
    *("-std=gnu11", "-Os", "-Wall", "-ffunction-sections", "-fdata-sections"),
    "-DSDRAM_TEST_DISABLE",  # LiteDRAM's test needs the rest of LiteX's BIOS. `machine.c` has its own.
    *(f"-I{folder}" for folder in (".", LIBMRC)),
    *(f"-isystem{_LITEX / folder}" for folder in ("software", "software/include", "cores/cpu/vexriscv")),
]
_PLACES = {"flash": 0, "flash_size": ROM_BYTES, "ram_size": SRAM_BYTES, "stack_size": 4096}


def find_tools() -> tuple[str, str]:
    """The compiler and objcopy."""
    compiler, objcopy = (tools.find(f"riscv64-unknown-elf-{name}", _REMEDY) for name in ("gcc", "objcopy"))
    if subprocess.run([compiler, _FLAGS[0], "-E", "-"], input=b"", capture_output=True).returncode:
        raise tools.SetupError(f"picolibc is not installed; {_REMEDY}")
    return compiler, objcopy


def build_console(config: NicConfig, system: System) -> bytes:
    """The ROM's image. The DRAM is trained by LiteDRAM's own code, from its package."""
    compiler, objcopy = find_tools()
    try:
        defaults = c_defaults(config)
    except ValueError as error:
        raise tools.SetupError(str(error)) from None
    counters = " ".join(f"X(port{port}_{name})" for port in range(config.ports) for name in DROPS)
    command: list[str | Path] = [
        *(compiler, *_FLAGS, f"-DMACHINE_COUNTERS(X)={counters}"),
        f"-DNIC_MAX_ROWS={min(max(config.qps, config.cqs, config.regions), 64)}u",
        *(f"-Wl,--defsym=__{name}={value}" for name, value in (_PLACES | {"ram": system.sram_start}).items()),
        *sorted(SOURCES.glob("*.c")),
        *(LIBMRC / "core" / f"{name}.c" for name in CORE),
        *(_LITEX / "software" / "liblitedram" / name for name in ("sdram.c", "accessors.c")),
        *("-o", "console.elf"),
    ]
    files = {f"generated/{name}": text for name, text in system.headers.items()}
    files |= {"mrcnic_nic.h": c_header("mrcnic_nic", config), "mrcnic_defaults.h": defaults}
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        (work / "generated").mkdir()
        for name, text in files.items():
            (work / name).write_text(text)
        for step in (command, [objcopy, "-O", "binary", "console.elf", "console.bin"]):
            result = subprocess.run(step, cwd=work, capture_output=True, text=True, check=False)
            sys.stderr.write(result.stderr * (not result.returncode))
            if result.returncode:
                raise tools.FlowError(f"the firmware does not build:\n{result.stderr.strip()}")
        return (work / "console.bin").read_bytes()
