"""When the library is used, and when it is built. Importing this costs next to nothing."""

import os
import sys
from collections.abc import Callable
from functools import cache, cached_property
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

from mrcnic.compiled.sources import COMPILED, FAILURE, FILE, KIND, ingredients, read_sources
from mrcnic.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

    from mrcnic.compiled.loader import Library

VARIABLE = "MRCNIC_COMPILE"
MODES = ("auto", "wait", "never")


def mode() -> str:
    return os.environ.get(VARIABLE) or "auto"


@cache
def _folder() -> "Path":
    from mrcnic.cache import kept

    return kept(KIND, ingredients(read_sources()))


class Finder:
    """Decides at the first import of a module of the model, and for all of them."""

    @cached_property
    def library(self) -> "Library | None":
        """Compiled code knows only its own classes, so it is too late once any of those is imported."""
        begun = any(name.startswith(COMPILED) and name not in COMPILED for name in list(sys.modules))
        if begun or mode() not in ("auto", "wait"):
            return None
        if mode() == "wait" and not (_folder() / FILE).exists():
            from mrcnic.compiled.build import wait_for_library

            wait_for_library()
        if not (_folder() / FILE).exists():
            return None
        from mrcnic.compiled.loader import Library

        try:
            return Library(_folder() / FILE)
        except ImportError:  # A machine that shares the cache made it, for a newer C library.
            return None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        library = self.library if name.startswith(COMPILED) and name not in COMPILED else None
        return library.spec(name) if library else None


FINDER = Finder()
_asked = False


def compile_for_later(announce: Callable[[str], None]) -> None:
    """Have the model compiled in the background, if it is not. This process goes on as it is."""
    global _asked
    if mode() not in MODES:
        raise InputError(f"{VARIABLE} must be auto, wait or never, not {mode()!r:.40}")
    if _asked or mode() != "auto" or (_folder() / FILE).exists():
        return
    _asked = True
    from mrcnic.compiled.build import missing_tool, start_in_background

    if (_folder() / FAILURE).exists():
        announce(f"The model did not compile, so it runs more slowly: see {_folder() / FAILURE}")
    elif missing := missing_tool():
        announce(f"The model runs faster if it is compiled, which needs {missing}")
    elif start_in_background():
        announce("The model is being compiled in the background. In a few minutes, new runs will be faster")


def library_has_come() -> bool:
    """Whether this process went without the library, and a new one would have it."""
    return _asked and (_folder() / FILE).exists()
