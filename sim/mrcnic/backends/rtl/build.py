"""Compiling the harness and each design into shared libraries, once."""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mrcnic.backends.rtl.designs import Design
from mrcnic.backends.rtl.fst import WAVE_FLAGS
from mrcnic.backends.rtl.members import block_flags, leave_rams_unfilled, space_variables
from mrcnic.backends.rtl.shell import SHELL, pin_table
from mrcnic.backends.rtl.tools import LINT_FLAGS, Verilator, processors
from mrcnic.cache import cached

SOURCES = Path(__file__).parent / "cpp"
MODEL_SOURCES = [SOURCES.parent / name for name in ("compact.py", "shell.py", "cpp/model.h", "cpp/model.cpp")]
MODEL_SOURCES += [SOURCES.parent / "members.py", SOURCES.parent / "verilog.py"]
MODEL_SOURCES += [SOURCES / name for name in ("noise.h", "native.h", "random.h")]
MODEL_SOURCES += sorted((SOURCES.parent / "activity").glob("*.py"))
WAVE_SOURCES = [SOURCES.parent / "fst.py", SOURCES / "waves.h", SOURCES / "full_disk.h"]
LIBRARY = "library.so"
# Fused arithmetic would make the links' times depend on the processor.
COMPILER_FLAGS = ["-std=gnu++17", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-w"]
MODEL_OPTIMISATION = ["-O1", "-ftree-slp-vectorize", "-fstrict-aliasing"]
VERILATOR_FLAGS = [
    *("--cc", "-O3", "--x-initial", "unique", "--x-assign", "fast", "--no-timing", "--timescale", "1ps/1ps"),
    *("--top-module", SHELL, "--prefix", "Vshell", "--output-split-cfuncs", "2000", *LINT_FLAGS),
    *("-fno-table", "-fno-reloop"),  # Both trade speed for a little less code.
]
SCHEDULED_FLAGS = ["-fno-split", "-fno-reorder"]
"""The order of its one block is already the best."""


class Builder:
    def __init__(self, verilator: Verilator, *, waves: bool, announce: Callable[[str], None]) -> None:
        self._verilator = verilator
        self._announce = announce
        self._waves = waves
        self._schedules = not waves
        self._include = verilator.root / "include"
        self._verilator_flags = VERILATOR_FLAGS + WAVE_FLAGS * waves
        self._model_flags = [f"-I{self._include}", f"-I{self._include / 'vltstd'}", f"-I{SOURCES}"]
        compiling, self._link_flags = verilator.fst_flags if waves else ([], [])
        self._model_flags += [f"-DVM_TRACE={waves:d}", f"-DVM_TRACE_FST={waves:d}", *compiling]
        self._model_flags += ["-includefull_disk.h"] * waves
        self._runtime_names = ["verilated", "verilated_threads"] + ["verilated_fst_c"] * waves

    def harness(self) -> Path:
        def build(folder: Path) -> None:
            self._announce("Compiling the harness")
            self._compile(folder, [["-O2", "-shared", "-pthread", SOURCES / "api.cpp", "-o", LIBRARY]])

        paths = sorted({*SOURCES.glob("*.h"), *SOURCES.glob("*.cpp")} - {*WAVE_SOURCES})
        sources = [path.read_text() for path in paths]
        return self._cached("harness", sources, build) / LIBRARY

    def model(self, design: Design) -> Path:
        def build(folder: Path) -> None:
            from mrcnic.backends.rtl.verilog import to_compile

            self._announce(f"Compiling the {design.name}")
            work = folder / "work"
            work.mkdir()
            verilog, is_scheduled = to_compile(design.export, schedule=self._schedules, waves=self._waves)
            (work / "design.v").write_text(verilog)
            (work / "pins.inc").write_text(pin_table(design.export))
            command: list[str | Path] = [
                self._verilator.executable,
                *self._verilator_flags,
                *(SCHEDULED_FLAGS + self._verilator.known("-fno-ico-change-detect") if is_scheduled else ()),
                "--Mdir",
                ".",
                "design.v",
            ]
            self._verilator.run(command, work)
            space_variables(work)
            flags = [*self._model_flags, f"-DSCHEDULED={is_scheduled:d}", "-I.", "-c"]
            if is_scheduled:
                leave_rams_unfilled(work)
                flags += ["-includenative.h", *block_flags(work)]
            self._compile(work, [[*flags, *unit] for unit in self._units(work)])
            objects = [*sorted(work.glob("*.o")), *sorted(self._runtime().glob("*.o"))]
            self._compile(folder, [["-shared", "-pthread", *objects, *self._link_flags, "-o", LIBRARY]])
            shutil.rmtree(work)

        sources = [design.digest, *(path.read_text() for path in MODEL_SOURCES)]
        if self._waves:
            sources += [repr(design.export.enumerations), *(path.read_text() for path in WAVE_SOURCES)]
        return self._cached(design.name, [*sources, *self._verilator_flags], build) / LIBRARY

    def _runtime(self) -> Path:
        def build(folder: Path) -> None:
            sources = [self._include / f"{name}.cpp" for name in self._runtime_names]
            self._compile(folder, [[*self._model_flags, "-O1", "-c", source] for source in sources])

        patches = [(SOURCES / "full_disk.h").read_text()] * self._waves
        return self._cached("runtime", [*self._runtime_names, *patches], build)

    def _units(self, work: Path) -> list[list[str]]:
        """Verilator's files, joined so that its headers are read once for each processor."""
        generated = sorted(work.glob("Vshell*.cpp"), key=lambda path: -path.stat().st_size)
        run_once = [path for path in generated if "__Slow" in path.name]
        groups: list[list[Path]] = [[] for _ in range(processors())]
        for path in [path for path in generated if path not in run_once] + [SOURCES / "model.cpp"]:
            min(groups, key=lambda group: sum(member.stat().st_size for member in group)).append(path)
        units = []
        for index, group in enumerate(filter(None, [*groups, run_once])):
            (work / f"unit{index}.cpp").write_text("".join(f'#include "{path}"\n' for path in group))
            units.append([*(["-O0"] if group is run_once else MODEL_OPTIMISATION), f"unit{index}.cpp"])
        return units

    def _compile(self, folder: Path, jobs: Sequence[Sequence[str | Path]]) -> None:
        flags = COMPILER_FLAGS + ["-march=native"] * bool(self._verilator.native_features)
        commands = [[self._verilator.compiler, *flags, *job] for job in jobs]
        with ThreadPoolExecutor(processors()) as pool:
            list(pool.map(lambda command: self._verilator.run(command, folder), commands))

    def _cached(self, kind: str, ingredients: list[str], build: Callable[[Path], None]) -> Path:
        tools = [self._verilator.identity, self._verilator.native_features, Path(__file__).read_text()]
        return cached(kind, [*tools, *ingredients], build)
