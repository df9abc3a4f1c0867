"""The SoC under Verilator, with its firmware, on a cable to a model NIC."""

import ctypes
import re
import zlib
from collections import Counter
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from random import Random

from mrcnic.backends.base import MIN_FRAME_BYTES, OpenPort, Setup
from mrcnic.backends.model import ModelSimulation
from mrcnic.backends.rtl.compact import compact
from mrcnic.backends.rtl.tools import LINT_FLAGS
from mrcnic.build.console import build_console
from mrcnic.cache import cached
from mrcnic.network import Network
from mrcnic_boards.soc import rom
from mrcnic_boards.soc.system import CONSOLE_BAUD, make_system
from tests.bench.launch import require_verilator

PINS = Path(__file__).with_name("pins.cpp")
PREAMBLE = bytes(7 * [0x55] + [0xD5])
SLICE_CYCLES, SLICE_NS = 150, 2000
PROMPT = "\n> "
FLAGS = [
    *("--cc", "--exe", "--build", "-O3", "--x-assign", "fast", "--no-timing", "--timescale", "1ps/1ps"),
    *("--prefix", "Vsoc", "--output-split", "0", "--output-split-cfuncs", "2000", *LINT_FLAGS),
    *(
        "-fno-table",
        "-fno-reloop",
        "-CFLAGS",
        "-fPIC -w -march=native",
        "-LDFLAGS",
        "-shared",
        "-o",
        "../soc.so",
    ),
    *("-MAKEFLAGS", "OPT_FAST=-O1 OPT_SLOW=-O0 VM_PARALLEL_BUILDS=1 PYTHON3=python3"),
]


def verilated(system):
    """The ROM is no part of it. LiteX's comments hold the date."""
    verilator = require_verilator()
    sources = {
        name: compact(text) if name == "design.v" else re.sub(r"//.*", "", text)
        for name, text in system.files.items()
        if name.endswith(".v")
    }

    def build(folder):
        for name, text in sources.items():
            (folder / name).write_text(text)
        verilator.run([verilator.executable, *FLAGS, "--top-module", system.top.name, *sources, PINS], folder)
        verilator.run(["rm", "-r", "obj_dir", *sources], folder)

    tools = [verilator.identity, verilator.native_features, *FLAGS, PINS.read_text()]
    return ctypes.CDLL(cached("soc", [*tools, *sources.values()], build) / "soc.so")


class Rig:
    """Each direction of the cable takes a whole frame before it passes it on, as a switch would."""

    def __init__(self, board, folder):
        system = make_system(board, simulated=True)
        self.image = build_console(board.core, system)
        for name, text in {**system.files, system.rom_file: rom.as_text(rom.words_of(self.image))}.items():
            (folder / name).write_text(text)
        self._library = verilated(system)
        self._library.rig_open.restype = ctypes.c_void_p
        with chdir(folder):
            self._rig = ctypes.c_void_p(self._library.rig_open(board.setting.clock_hz // CONSOLE_BAUD))
        self._buffer = ctypes.create_string_buffer(4096)
        self.model = ModelSimulation(
            Setup(
                network=Network(hosts=1, planes=1, switches=(), links=()),
                nic=replace(board.core, address_bits=32),
                switches=(),
                clock_mhz=board.clock_mhz,
                memory_latency_ns=1000,
                seed=1,
                out_dir=folder,
                open_ports=(OpenPort(0, 0, 1),),
            )
        )
        self.loss, self.random, self.lost = 0, Random(1), Counter()
        self.now_ns, self.text, self.sent = 0, "", []

    def close(self):
        self._library.rig_close(self._rig)
        self.model.close()

    def send(self, frame):
        frame = frame.ljust(MIN_FRAME_BYTES, b"\0")
        whole = PREAMBLE + frame + zlib.crc32(frame).to_bytes(4, "little")
        self._library.rig_send(self._rig, whole, len(whole))

    def _take(self, function):
        length = function(self._rig, self._buffer, len(self._buffer))
        return self._buffer[:length]

    def _survives(self, way):
        self.lost[way] += (lost := self.random.random() < self.loss)
        return not lost

    def step(self):
        self._library.rig_run(self._rig, SLICE_CYCLES)
        self.now_ns += SLICE_NS
        self.text += self._take(self._library.rig_read).decode().replace("\r", "")
        until_ns, plug = self.model.now_ns + SLICE_NS, self.model.plugs[0]
        while self.model.now_ns < until_ns:
            self.model.advance(until_ns)
        while whole := self._take(self._library.rig_take):
            frame = whole[len(PREAMBLE) : -4]
            assert whole == PREAMBLE + frame + zlib.crc32(frame).to_bytes(4, "little"), "a frame is damaged"
            self.sent.append(frame)
            if self._survives("out"):
                plug.send(frame)
        for _, frame in plug.take():
            if self._survives("in"):
                self.send(frame)

    def until(self, condition, limit_ms=200):
        """Its first true value."""
        end_ns = self.now_ns + limit_ms * 1e6
        while not (result := condition()):
            assert self.now_ns < end_ns, f"nothing came of {limit_ms} ms; the console shows:\n{self.text}"
            self.step()
        return result

    def read_to(self, end):
        self.until(lambda: end in self.text)
        before, _, self.text = self.text.partition(end)
        return before

    def type(self, text):
        self._library.rig_type(self._rig, text.encode(), len(text))

    def answer(self, line):
        """The lines between its echo and the next prompt."""
        self.type(line + "\r")
        return self.read_to(PROMPT).partition(line + "\n")[2].splitlines()

    def do(self, line):
        *lines, verdict = self.answer(line)
        assert verdict == "ok", [line, *lines, verdict]
        return lines
