import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mrcnic.backends.rtl.designs import modules_of
from mrcnic.backends.rtl.tools import BuildError
from mrcnic.cache import SPARED_S, cached


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MRCNIC_CACHE", str(tmp_path / "cache"))


def test_a_product_is_built_once_for_its_ingredients():
    built = []
    folders = [cached("kind", ingredients, built.append) for ingredients in (["a", "b"], ["a", "b"], ["ab"])]
    assert folders[0] == folders[1] != folders[2]
    assert len(built) == 2


def test_an_interrupted_build_leaves_nothing_that_a_later_run_would_use():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("kind", [], interrupted)
    folder = cached("kind", [], lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_a_second_run_waits_for_the_first():
    builders = []

    def build(folder):
        builders.append(threading.get_ident())
        time.sleep(0.2)
        (folder / "product").touch()

    with ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda _: (cached("kind", [], build) / "product").exists(), range(3)))
    assert len(builders) == 1


def product(name, age_s=0):
    folder = cached("kind", [name], lambda folder: (folder / "product").write_bytes(bytes(1000)))
    for path in (folder, folder.with_suffix(".lock")):
        os.utime(path, (time.time() - age_s,) * 2)
    return folder


def test_what_was_used_longest_ago_makes_room(monkeypatch):
    oldest, older, old = (
        product(name, SPARED_S + age_s) for name, age_s in (("a", 30), ("b", 20), ("c", 10))
    )
    (mine := oldest.with_name("mine")).mkdir()
    (mine / "notes").write_bytes(bytes(9000))
    os.utime(mine, (0, 0))
    monkeypatch.setenv("MRCNIC_CACHE_SIZE", "3 kB")
    assert cached("kind", ["a"], pytest.fail) == oldest
    new = product("d")
    assert [path.exists() for path in (oldest, older, old, new, mine)] == [True, False, True, True, True]
    assert not list(older.parent.glob(f"{older.name}*"))
    assert (product("b") / "product").exists()


def test_what_another_run_may_be_using_stays(monkeypatch):
    monkeypatch.setenv("MRCNIC_CACHE_SIZE", "0")
    recent, stale = product("a", SPARED_S - 60), product("b", SPARED_S + 60)
    assert product("c").exists() and recent.exists() and not stale.exists()


def test_a_size_that_is_none_is_refused(monkeypatch):
    monkeypatch.setenv("MRCNIC_CACHE_SIZE", "lots")
    with pytest.raises(BuildError, match="MRCNIC_CACHE_SIZE must be a size"):
        product("a")


def test_a_cache_that_cannot_be_written_names_the_remedy(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(BuildError, match="set MRCNIC_CACHE"):
        cached("kind", [], print)


@pytest.mark.parametrize("name, other", [("nic", "switch"), ("switch", "nic")])
def test_a_design_is_kept_by_just_the_modules_that_it_imports(name, other):
    script = f"import sys, mrcnic_hw.export, mrcnic_hw.{name}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {module for module in loaded.split() if module.startswith("mrcnic_hw")} <= set(modules_of(name))
    assert f"mrcnic_hw.{other}" not in modules_of(name)
