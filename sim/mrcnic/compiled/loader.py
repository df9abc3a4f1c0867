"""Imports the compiled modules from their library."""

import ctypes
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from mrcnic.compiled.sources import LIBRARY

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Library:
    """It does the work of mypyc's shims, which would each take a run of the compiler."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        loader = ExtensionFileLoader(LIBRARY, self._path)
        spec = ModuleSpec(LIBRARY, loader, origin=self._path)
        spec.has_location = True
        self._library = sys.modules[LIBRARY] = module_from_spec(spec)
        loader.exec_module(self._library)

    def spec(self, name: str) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, origin=self._path) if hasattr(self._library, _entry(name)) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        entry = _entry(spec.name)
        start = _pointer_in(getattr(self._library, entry), f"{LIBRARY}.{entry}".encode())
        module: ModuleType = ctypes.PYFUNCTYPE(ctypes.py_object)(start)()
        return module

    def exec_module(self, module: ModuleType) -> None:
        """Making it has run it."""


def _entry(module: str) -> str:
    return "init_" + module.replace("___", "___3_").replace(".", "___")
