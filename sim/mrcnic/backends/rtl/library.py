"""The functions of `cpp/api.cpp`, through ctypes."""

import ctypes
import re
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

from mrcnic.backends.rtl.build import SOURCES
from mrcnic.backends.rtl.tools import BuildError
from mrcnic.errors import DesignError

NEVER = 2**63 - 1


class Goal(IntEnum):
    COMPLETION = 0
    QUIET = 1
    REGISTERS = 2


class Outcome(IntEnum):
    REACHED = 0
    OUT_OF_TIME = 1
    PAUSED = 2


class NodeOptions(ctypes.Structure):
    _fields_ = (
        ("create", c_void_p),
        ("name", c_char_p),
        ("wave_path", c_char_p),
        ("waves_from_ns", c_double),
        ("waves_until_ns", c_double),
        ("seed", c_int),
        ("ports", c_int),
        ("lanes", c_int),
        ("is_host", c_bool),
        ("check", c_bool),
        ("capture", c_bool),
        ("record_pins", c_bool),
        ("waves_of_setup", c_bool),
    )


Outside = ctypes.CFUNCTYPE(c_size_t, c_uint64, c_void_p, c_size_t, c_bool)

_TYPES: dict[str, Any] = {
    "void": None,
    "bool": c_bool,
    "double": c_double,
    "size_t": c_size_t,
    "uint32_t": c_uint32,
    "uint64_t": c_uint64,
    "Cycle": c_int64,
    "NodeOptions": NodeOptions,
    "Outside": Outside,
    "char*": c_char_p,
} | dict.fromkeys(("int", "Goal", "Outcome", "FaultKind"), c_int)
_ANY_BYTES = ctypes.c_char * (1 << 40)
_DEFINITION = re.compile(r"^(\w[\w *]*) (\w+)\(([^)]*)\) \{", re.M)


def _c_type(declared: str) -> Any:
    """A pointer to something that Python does not know is a plain address."""
    name = declared.strip().removeprefix("const ")
    if name in _TYPES or not name.endswith("*"):
        return _TYPES[name]
    return POINTER(target) if (target := _TYPES.get(name[:-1])) else c_void_p


@cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"{error}: delete {path.parent} and run again, or use --backend model") from error


def model_factory(path: Path) -> c_void_p:
    return ctypes.cast(_load(path).create_model, c_void_p)


@cache
def load_harness(path: Path) -> ctypes.CDLL:
    """With each function's types as its definition gives them."""
    library, source = _load(path), (SOURCES / "api.cpp").read_text().partition('extern "C"')[2]
    for result, name, parameters in _DEFINITION.findall(source):
        function = getattr(library, name)
        function.restype = _c_type(result)
        function.argtypes = [_c_type(each.rpartition(" ")[0]) for each in parameters.split(",") if each]
    return library


class Fabric:
    """One C++ fabric. Each function that takes one is a method."""

    def __init__(self, path: Path, *, ram_bytes: int, latency_cycles: int, period_ns: float, tick_ns: float):
        self.pages: dict[tuple[int, int], Any] = {}
        """Views of the hosts' RAM, by host and page. They last as long as the fabric."""
        self._library = load_harness(path)
        self._handle = self._library.create(ram_bytes, latency_cycles, period_ns, tick_ns)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._library, name)
        may_fail = function.restype is c_char_p

        def call(*values: object) -> Any:
            if self._handle is None:
                raise ValueError("the simulation is closed")
            answer = function(self._handle, *values)
            if may_fail and answer:
                raise DesignError(answer.decode())
            return answer

        setattr(self, name, call)
        return call

    def trace(self, node: int, *, capture: bool) -> memoryview:
        """It is valid until the next is taken."""
        length = c_size_t()
        address = self.take_trace(node, capture, length)
        return memoryview(_ANY_BYTES.from_address(address) if address else b"").cast("B")[: length.value]

    def close(self) -> None:
        if self._handle is not None:
            self.pages.clear()
            self.destroy()
            self._handle = None
