"""What the library is made of. Its name in the cache follows from that, so an edit never meets old code."""

import os
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec

KIND = "model"
GROUP = "mrcnic"
LIBRARY = f"{GROUP}__mypyc"
FILE = f"{LIBRARY}.so"
FAILURE = "failure.txt"
"""It stands in the library's place if the compiler refused, so that no run tries again."""
COMPILED = ("mrcnic_model", "mrcnic.backends.model", "mrcnic.checks")
_CONTROLLERS = ("controller", "window", "nscc", "dcqcn", "rccc", "telemetry")
_FAILURES = ("failure", "words", "lockstep.mismatch", "lockstep.history", "pins.violation")
_LEFT = (
    # Plug-ins subclass these, and may store anything in them.
    *(f"mrcnic_model.congestion.{name}" for name in _CONTROLLERS),
    # Their objects take attributes of any name.
    "mrcnic_model.lib.fields",
    "mrcnic_model.wire.uet_headers",
    "mrcnic_model.switch.scheduled.settings",
    # No run needs it.
    "mrcnic_model.wire.describe",
    # They only tell of a failure, which is pickled.
    *(f"mrcnic.checks.{name}" for name in _FAILURES),
)
_SEEN = ("mrcnic_hw.abi", "mrcnic.compiled")
"""The compiler is shown nothing else, so nothing else can change what it makes."""


def is_compiled(path: str) -> bool:
    module = path.removesuffix(".py").replace("/", ".")
    return module.startswith(COMPILED) and module not in _LEFT and not module.endswith(".__init__")


def read_sources() -> dict[str, str]:
    """The text of each file that Python would import, by its path from the top package. None is imported."""
    sources = {}
    for package in (*COMPILED, *_SEEN):
        spec = find_spec(package.partition(".")[0])
        assert spec and spec.origin
        root = os.path.dirname(os.path.dirname(spec.origin))
        for folder, below, names in os.walk(os.path.join(root, *package.split("."))):
            below[:] = [name for name in below if name != "__pycache__"]
            for name in names:
                if name.endswith(".py") and name[:-3].isidentifier():
                    with open(path := os.path.join(folder, name), "rb") as file:
                        sources[path[len(root) + 1 :]] = file.read().decode()
    return dict(sorted(sources.items()))


def ingredients(sources: dict[str, str]) -> list[str]:
    return [EXTENSION_SUFFIXES[0], *sources, *sources.values()]
