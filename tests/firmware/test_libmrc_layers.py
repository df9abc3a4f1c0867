"""No file, folder or shared object of the C library depends on one that depends on it."""

import re
import subprocess
from graphlib import CycleError, TopologicalSorter

import pytest

from mrcnic.build.libmrc import LIBRARIES, SOURCES, write_headers


def uses(sources, folder):
    """For each file, those that it includes or calls."""
    write_headers(folder)
    files = sorted(sources.glob("*/*.[ch]"))
    used, defined, needed = {}, {}, {}
    for file in files:
        names = re.findall(r'^#include "(.*)"', file.read_text(), flags=re.M)
        used[file] = {place / name for name in names for place in (file.parent, sources)} & set(files)
        if file.suffix == ".c":
            compile = ["cc", "-c", "-D_GNU_SOURCE", "-I.", f"-I{sources}", file, "-o", "file.o"]
            subprocess.run(compile, cwd=folder, check=True)
            listing = subprocess.check_output(["nm", "-gP", "file.o"], cwd=folder, text=True)
            symbols = [line.split()[:2] for line in listing.splitlines()]
            defined |= {name: file for name, kind in symbols if kind != "U"}
            needed[file] = [name for name, kind in symbols if kind == "U"]
    for file, names in needed.items():
        used[file] |= {defined[name] for name in names if name in defined}
    return used


def test_the_library_has_no_cycle(tmp_path):
    files, folders = uses(SOURCES, tmp_path), {}
    for file, others in files.items():
        folders.setdefault(file.parent.name, set()).update(
            other.parent.name for other in others if other.parent != file.parent
        )
    TopologicalSorter(files).prepare()
    TopologicalSorter(folders).prepare()
    assert SOURCES / "core/work.c" in files[SOURCES / "core/queue_pair.c"]
    assert not set(LIBRARIES.values()) & set().union(*folders.values()), "neither library needs the other"


def test_a_cycle_of_calls_is_seen(tmp_path):
    (tmp_path / "core").mkdir()
    for own, other in ("ab", "ba"):
        (tmp_path / f"core/{own}.c").write_text(f"void {other}(void); void {own}(void) {{ {other}(); }}")
    with pytest.raises(CycleError):
        TopologicalSorter(uses(tmp_path, tmp_path)).prepare()
