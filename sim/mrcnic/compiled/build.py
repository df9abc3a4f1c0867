"""From the model's source to its library, by mypyc and a C compiler."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from mrcnic.cache import cache_root, cached, kept
from mrcnic.compiled.hints import enumerations, with_hints
from mrcnic.compiled.sources import FAILURE, FILE, GROUP, KIND, ingredients, is_compiled, read_sources
from mrcnic.errors import BuildError

_MYPY_FLAGS = ("--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent")
_TRANSLATE = (
    "import sys; from mypyc.build import CompilerOptions, mypyc_build;"
    f"mypyc_build(sys.argv[1:], CompilerOptions(group_name='{GROUP}', target_dir='.'))"
)
# Python rounds after each operation on floats, so no multiplication may be fused with an addition.
_C_FLAGS = (
    "-O1",
    "-w",
    "-DNDEBUG",
    "-fPIC",
    "-fwrapv",
    "-ffp-contract=off",
    "-fvisibility=hidden",
    "-shared",
)
_MACOS_FLAGS = ("-undefined", "dynamic_lookup")
_COMMAND = (sys.executable, "-P", "-m", "mrcnic.compiled")


class _Refused(BuildError):
    """A tool would say the same if it were tried again."""


def _compiler() -> list[str]:
    """`CC`, or else the system's, or else that of a conda environment."""
    if named := shlex.split(os.environ.get("CC", "")):
        return named if shutil.which(named[0]) else []
    found = filter(None, map(shutil.which, ("cc", "gcc", "clang")))
    return [*found, *map(str, sorted(Path(sys.executable).parent.glob("*-conda-*-cc")))][:1]


def missing_tool() -> str | None:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "CPython with its global lock"
    if not _compiler():
        return "a C compiler (Debian: apt-get install gcc)"
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Python's headers (Debian: apt-get install python3-dev)"
    return None if find_spec("mypyc") else "mypy"


def library(announce: Callable[[str], None]) -> Path:
    """Built now unless the cache has it, even if that has failed before."""
    sources = read_sources()

    def build(folder: Path) -> None:
        if missing := missing_tool():
            raise BuildError(f"compiling the model needs {missing}. It runs without, but more slowly")
        announce("Compiling the model, which takes a few minutes")
        try:
            _translate(sources, work := folder / "work")
            _compile(work, folder / FILE)
        except _Refused as refusal:
            (folder / FAILURE).write_text(f"{refusal}\n")
        shutil.rmtree(work)

    if ((folder := kept(KIND, ingredients(sources))) / FAILURE).exists():
        shutil.rmtree(folder, ignore_errors=True)
    if ((folder := cached(KIND, ingredients(sources), build)) / FAILURE).exists():
        raise BuildError((folder / FAILURE).read_text().strip())
    return folder / FILE


def check() -> None:
    with TemporaryDirectory() as folder:
        _translate(read_sources(), Path(folder))


def wait_for_library() -> None:
    """Another process builds it, since this one is in the middle of importing the model."""
    if subprocess.run(_COMMAND, env=_same_sources(), stdout=subprocess.DEVNULL, check=False).returncode:
        raise SystemExit(BuildError.exit_status)


def start_in_background() -> bool:
    """Unless one is under way, whatever its sources. The build holds the lock, and outlives this process."""
    try:
        cache_root().mkdir(parents=True, exist_ok=True)
        with (cache_root() / ".compiling").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *_COMMAND],
                cwd="/",
                env=_same_sources(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
                check=False,
            )
    except OSError:
        return False
    return True


def _same_sources() -> dict[str, str]:
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    return os.environ | {"PYTHONPATH": paths, "MRCNIC_CACHE": str(cache_root())}


def _translate(sources: dict[str, str], folder: Path) -> None:
    members = {member for source in sources.values() for member in enumerations(source)}
    for path, source in sources.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(with_hints(source, members, compiled=is_compiled(path)), encoding="utf-8")
        for package in Path(path).parents[:-1]:
            (folder / package / "__init__.py").touch()
    _run(
        "mypyc", [sys.executable, "-P", "-c", _TRANSLATE, *_MYPY_FLAGS, *filter(is_compiled, sources)], folder
    )


def _compile(folder: Path, output: Path) -> None:
    mypyc = find_spec("mypyc")
    assert mypyc and mypyc.origin
    includes = Path(mypyc.origin).with_name("lib-rt"), *map(sysconfig.get_path, ("include", "platinclude"))
    flags = [*_C_FLAGS, *_MACOS_FLAGS * (sys.platform == "darwin"), *(f"-I{each}" for each in includes)]
    command = [*_compiler(), *flags, f"__native_{GROUP}.c", "-o", str(output)]
    _run("the C compiler", command, folder)


def _run(tool: str, command: list[str], folder: Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "MYPYPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode < 0:
        raise BuildError(f"{tool} was stopped by signal {-done.returncode}")
    if done.returncode:
        said = [line for line in (done.stdout + done.stderr).splitlines() if "as list" not in line]
        raise _Refused("\n".join([f"{tool} refused the model:", *said[-25:]]))
