"""The functions of `cpp/api.cpp`, through ctypes."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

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
        ("seed", c_int),
        ("ports", c_int),
        ("lanes", c_int),
        ("is_host", c_bool),
        ("check", c_bool),
        ("capture", c_bool),
        ("record_pins", c_bool),
    )


Outside = ctypes.CFUNCTYPE(c_size_t, c_uint64, c_void_p, c_size_t, c_bool)

_MESSAGE = c_char_p
# The result, then the arguments that follow the fabric.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "destroy": (None,),
    "add_node": (_MESSAGE, POINTER(NodeOptions)),
    "add_tap": (_MESSAGE, c_int, c_char_p, c_char_p),
    "add_link": (_MESSAGE, c_int, c_int, c_int, c_int, c_double, c_double, c_double, c_uint64),
    "delay_cnps": (None, c_int, c_bool, c_double),
    "add_fault": (None, c_int, *[c_double] * 7),
    "place_fault": (_MESSAGE, c_int, c_int),
    "add_plug": (_MESSAGE, c_int, c_int, c_double),
    "plug_send": (None, c_int, c_char_p, c_size_t),
    "plug_take": (c_void_p, c_int, POINTER(c_size_t), POINTER(c_double)),
    "plug_carrier": (None, c_int, c_bool),
    "plug_ready": (None, c_int, c_bool),
    "run": (_MESSAGE, c_int, c_int64, POINTER(c_int)),
    "now": (c_int64,),
    "start": (None,),
    "take_completions": (c_int, POINTER(c_int)),
    "evaluations": (c_uint64,),
    "take_trace": (c_void_p, c_int, c_bool, POINTER(c_size_t)),
    "add_recorder": (_MESSAGE, c_int, c_void_p),
    "take_tracks": (c_void_p, c_int, POINTER(c_size_t)),
    "end_captures": (None,),
    "post_write": (None, c_int, c_uint32, c_uint32),
    "post_read": (None, c_int, c_uint32),
    "value_read": (c_uint32, c_int),
    "write_memory": (None, c_int, c_uint64, c_char_p, c_size_t),
    "read_memory": (None, c_int, c_uint64, c_char_p, c_size_t),
    "page": (c_void_p, c_int, c_uint64),
    "add_source": (None, c_int, c_uint64, c_uint64, c_uint64),
    "add_sink": (None, c_int, c_uint64, c_uint64, c_uint64),
    "remove_buffer": (None, c_int, c_uint64),
    "attach": (None, c_int, Outside),
    "stall_memory": (None, c_int, c_double, c_int64, c_uint64),
    "set_bad_byte": (None, c_int, c_uint64, c_bool),
    "missing_bytes": (c_uint64, c_int, c_uint64),
    "wrong_bytes": (c_uint64, c_int, c_uint64),
    "stray_bytes": (c_uint64, c_int),
    "fault_hits": (c_uint64, c_int),
    "last_data_drop": (c_double, c_int),
    "frames_lost": (c_uint64,),
}


@cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(f"{error}: delete {path.parent} and run again, or use --backend model") from error


def model_factory(path: Path) -> c_void_p:
    return ctypes.cast(_load(path).create_model, c_void_p)


class Profile:
    """Samples where this process's CPU time goes, with the harness at `path` and the signal SIGPROF."""

    def __init__(self, path: Path) -> None:
        self._library = _load(path)
        self._library.stop_profile.restype = c_double

    def start(self) -> None:
        self._library.start_profile()

    def stop(self) -> float:
        """The share that was inside the Verilated models."""
        return self._library.stop_profile()


class Fabric:
    """One C++ fabric. Each function of `_PROTOTYPES` is a method."""

    def __init__(self, path: Path, *, ram_bytes: int, latency_cycles: int, period_ns: float, tick_ns: float):
        self.pages: dict[tuple[int, int], Any] = {}
        """Views of the hosts' RAM, by host and page. They last as long as the fabric."""
        self._library = _load(path)
        create = self._library.create
        create.restype, create.argtypes = c_void_p, (c_uint64, c_int64, c_double, c_double)
        self._handle = create(ram_bytes, latency_cycles, period_ns, tick_ns)

    def __getattr__(self, name: str) -> Any:
        function = getattr(self._library, name)
        result, *arguments = _PROTOTYPES[name]
        function.restype, function.argtypes = result, (c_void_p, *arguments)

        def call(*values: object) -> Any:
            if self._handle is None:
                raise ValueError("the simulation is closed")
            answer = function(self._handle, *values)
            if result is _MESSAGE and answer:
                raise DesignError(answer.decode())
            return answer

        setattr(self, name, call)
        return call

    def trace(self, node: int, *, capture: bool) -> bytes:
        length = c_size_t()
        records = self.take_trace(node, capture, length)
        return ctypes.string_at(records, length.value) if length.value else b""

    def close(self) -> None:
        if self._handle is not None:
            self.pages.clear()
            self.destroy()
            self._handle = None
