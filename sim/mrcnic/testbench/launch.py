"""Building Verilog for a simulator and running cocotb tests on it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import cocotb
import find_libpython
from cocotb_tools import config

from mrcnic.backends.rtl.tools import LINT_FLAGS, BuildError, find_program, find_verilator, processors
from mrcnic.build.description import descriptions_in
from mrcnic.cache import cached
from mrcnic.errors import InputError
from mrcnic.testbench.design import VERILOG_VARIABLE

SIMULATORS = ("verilator", "icarus")
WAVES_VARIABLE = "MRCNIC_WAVES"
_SEED_VARIABLE = "COCOTB_RANDOM_SEED"

Command = list[Path | str]


class SimulationFailed(AssertionError):
    """A cocotb test has failed, or none has run."""


def installed(simulator: str) -> bool:
    if simulator not in SIMULATORS:
        raise InputError(f"simulator must be {' or '.join(SIMULATORS)}, not {simulator!r}")
    return bool(find_verilator() if simulator == "verilator" else find_program("iverilog"))


@dataclass(frozen=True)
class _Build:
    top: str
    sources: list[Path]
    exports: list[str]
    """Their modules, whose ports the bench must see wherever they are."""
    flags: list[str]
    texts: list[str]
    """Of the sources, and of all that they may include."""
    waves: bool


def simulate(
    sources: Path | str | Iterable[Path | str],
    module: str,
    simulator: str = "icarus",
    *,
    top: str | None = None,
    tests: str | Sequence[str] | None = None,
    includes: Iterable[Path | str] = (),
    flags: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    seed: int = 1,
    wall_s: float | None = None,
) -> None:
    """Run the cocotb tests of `module`, a dotted name, or those of them in `tests`. Builds are cached.

    `top` is by default the module that the last source is named after. `flags` go to the compiler.
    COCOTB_RANDOM_SEED overrides `seed`, and MRCNIC_WAVES names a folder for waves.
    """
    __tracebackhide__ = True
    if not installed(simulator):
        raise BuildError(f"{simulator} is not installed; conda-forge has iverilog and verilator")
    waves = os.environ.get(WAVES_VARIABLE)
    build = _plan(
        [sources] if isinstance(sources, Path | str) else sources, top, includes, flags, bool(waves)
    )
    command = (_verilator_command if simulator == "verilator" else _icarus_command)(build)
    with tempfile.TemporaryDirectory(prefix="mrcnic-") as scratch:
        results = Path(scratch, "results.xml")
        variables = {
            _SEED_VARIABLE: str(seed),
            "COCOTB_REWRITE_ASSERTION_FILES": "test_*.py *_bench.py bench_*.py",
            **os.environ,
            VERILOG_VARIABLE: os.pathsep.join(map(str, build.sources if build.exports else ())),
            "GPI_USERS": f"{find_libpython.find_libpython()};{config.pygpi_entry_point()}",
            "PYGPI_PYTHON_BIN": sys.executable,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "COCOTB_TOPLEVEL": build.top,
            "COCOTB_TEST_MODULES": module,
            "COCOTB_RESULTS_FILE": str(results),
            **(environment or {}),
        }
        if tests:
            variables["COCOTB_TEST_FILTER"] = (
                rf"\.({'|'.join([tests] if isinstance(tests, str) else tests)})(/|$)"
            )
        if waves:
            Path(waves).mkdir(parents=True, exist_ok=True)
            path = Path(waves, f"{module}-{simulator}").absolute()
            verilated = simulator == "verilator"
            command += (
                ["--trace", "--trace-file", f"{path}.vcd"] if verilated else ["-fst", f"+waves={path}.fst"]
            )
        try:
            status = subprocess.run(
                command, env=variables, stdin=subprocess.DEVNULL, timeout=wall_s
            ).returncode
        except subprocess.TimeoutExpired:
            raise SimulationFailed(f"{simulator} was stopped after {wall_s} s") from None
        if complaint := _judge(results, status):
            raise SimulationFailed(
                f"{complaint}\n({simulator}, {_SEED_VARIABLE}={variables[_SEED_VARIABLE]})"
            )


def _plan(
    sources: Iterable[Path | str],
    top: str | None,
    includes: Iterable[Path | str],
    flags: Sequence[str],
    waves: bool,
) -> _Build:
    paths, folders = ([Path(each).absolute() for each in given] for given in (sources, includes))
    if not paths:
        raise InputError("sources must name at least one Verilog file")
    exports = [each.module for path in paths for each in descriptions_in(path)]
    included = sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())
    texts = [path.read_text(encoding="utf-8", errors="replace") for path in (*paths, *included)]
    return _Build(
        top or paths[-1].stem, paths, exports, [*(f"-I{each}" for each in folders), *flags], texts, waves
    )


def _judge(results: Path, status: int) -> str | None:
    if not results.exists():
        return f"the simulator ended with status {status} and no results"
    cases = [case for case in ElementTree.parse(results).iter("testcase") if case.find("skipped") is None]
    failures = [
        f"{case.get('name')}: {failure.get('message') or failure.get('error_msg')}"
        for case in cases
        for failure in (*case.iter("failure"), *case.iter("error"))
    ]
    if failures:
        return "\n".join(failures)
    if not cases:
        return "no cocotb test ran"
    return f"the simulator ended with status {status}" if status else None


def _icarus_command(build: _Build) -> Command:
    compiler = find_program("iverilog")
    assert compiler
    first, flags = "`timescale 1ns/1ps\n", ["-g2012", "-s", build.top, *build.flags]
    if build.waves:
        first += (
            'module mrcnic_waves; string path; initial if ($value$plusargs("waves=%s", path)) '
            f"begin $dumpfile(path); $dumpvars(0, {build.top}); end endmodule\n"
        )
        flags += ["-s", "mrcnic_waves"]

    def make(folder: Path) -> None:
        (folder / "first.v").write_text(first)
        command: Command = [compiler, *flags, "-o", "design.vvp", "first.v", *build.sources]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            raise BuildError(f"iverilog failed:\n{result.stderr.strip()}")

    folder = cached(
        "icarus", [first, *build.texts, *flags, str(compiler), str(compiler.stat().st_mtime)], make
    )
    return [compiler.with_name("vvp"), "-m", config.lib_entry("vpi", "icarus"), folder / "design.vvp"]


def _verilator_command(build: _Build) -> Command:
    verilator = find_verilator()
    assert verilator
    flags = [
        *("--cc", "--exe", "--vpi", "--prefix", "Vtop", "--Mdir", "objects", "-o", "../design"),
        *("--top-module", build.top, "--timescale", "1ns/1ps", "--output-split", "0", *LINT_FLAGS),
        *["--trace"] * build.waves,
        *("-LDFLAGS", f"-Wl,-rpath,{config.libs_dir} -L{config.libs_dir} -lcocotbvpi_verilator"),
        str(config.share_dir / "lib/verilator/verilator.cpp"),
        *build.flags,
    ]

    def make(folder: Path) -> None:
        public = (f'public_flat_rw -module "{name}" -var "*"\n' for name in (build.top, *build.exports))
        (folder / "ports.vlt").write_text("`verilator_config\n" + "".join(public))
        verilator.run([verilator.executable, *flags, "ports.vlt", *build.sources], folder)
        ccache = "ccache" if find_program("ccache") else ""
        settings = [f"PYTHON3={sys.executable}", f"OBJCACHE={ccache}", "OPT_FAST=-O0", "OPT_GLOBAL=-O1"]
        settings += [f"CXX={verilator.compiler}", f"LINK={verilator.compiler}"]
        verilator.run(["make", f"-j{processors()}", "-f", "Vtop.mk", *settings], folder / "objects")
        shutil.rmtree(folder / "objects")

    folder = cached("cocotb", [*build.texts, verilator.identity, cocotb.__version__, *flags], make)
    # Whatever has no initial value, RAM above all, starts at random.
    return [folder / "design", "+verilator+rand+reset+2", "+verilator+seed+1"]
