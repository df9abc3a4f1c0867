"""Build products, kept by the hash of what they were made from."""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from mrcnic.errors import BuildError
from mrcnic.files import NO_ROOM

DEFAULT_SIZE = "2 GiB"
SPARED_S = 6 * 3600
"""What was asked for so lately may still be in use, and is kept whatever the size."""
_OURS = re.compile(r"[\w-]+-[0-9a-f]{20}(\.draft\d+|\.lock)?")


def cache_root() -> Path:
    return Path(os.environ.get("MRCNIC_CACHE") or platformdirs.user_cache_dir("mrcnic")).absolute()


def kept(kind: str, ingredients: Iterable[str]) -> Path:
    """The folder for these ingredients, which may not exist. If it does, it counts as used now."""
    digest = hashlib.sha256("\0".join(ingredients).encode()).hexdigest()[:20]
    folder = cache_root() / f"{kind}-{digest}"
    if folder.is_dir():
        with suppress(OSError), _guard(fcntl.LOCK_SH):  # It may be gone by now, or the cache read-only.
            os.utime(folder)
    return folder


def cached(kind: str, ingredients: Iterable[str], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills, which it is called to do only if no run has yet for these ingredients.

    The folder appears whole or not at all, and a second run that wants it meanwhile waits for the first.
    """
    most_bytes, folder = _most_bytes(), kept(kind, ingredients)
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise _unwritable(error) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            for abandoned in folder.parent.glob(f"{folder.name}.draft*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            # The compilers of a run that was killed may still be writing to its draft.
            draft = folder.with_suffix(f".draft{os.getpid()}")
            try:
                draft.mkdir()
                build(draft)
                os.utime(draft)
                draft.rename(folder)
            except OSError as error:
                if error.errno in NO_ROOM:
                    raise _unwritable(error) from error
                raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        _evict(most_bytes)
    return folder


def _most_bytes() -> int:
    from mrcnic.scenario.text import parse_size  # That imports the model, whose library is found here.

    text = os.environ.get("MRCNIC_CACHE_SIZE") or DEFAULT_SIZE
    if (size := parse_size(text)) is None:
        raise BuildError(f"MRCNIC_CACHE_SIZE must be a size such as 500MB or 10GiB, not {text!r:.40}")
    return size


@contextmanager
def _guard(kind: int) -> Iterator[None]:
    """Keeps one run from taking up a product while another decides that it is stale."""
    with (cache_root() / ".eviction").open("a+") as lock:
        fcntl.flock(lock, kind)
        yield


def _evict(most_bytes: int) -> None:
    """Remove what was asked for longest ago, until the rest fits. Nothing else in the folder is touched."""
    with _guard(fcntl.LOCK_EX):
        ours = [path for path in cache_root().iterdir() if _OURS.fullmatch(path.name)]
        usage = {path: _usage(path) for path in ours}
        excess = sum(size for _, size in usage.values()) - most_bytes
        stale = sorted((use, path) for path, use in usage.items() if use[0] < time.time() - SPARED_S)
        for (_, size), path in stale:
            if excess > 0 and path.is_dir() and not path.is_symlink():
                # It is first renamed, so that no interruption leaves half a product.
                shutil.rmtree(path.rename(path.with_suffix(".draft0")), ignore_errors=True)
                excess -= size
        for _, path in stale:
            if path.suffix == ".lock" and not path.with_suffix("").exists():
                path.unlink(missing_ok=True)


def _usage(path: Path) -> tuple[float, int]:
    """When it was last asked for, and its bytes. Another run's draft may vanish meanwhile."""
    try:
        return path.stat().st_mtime, sum(file.lstat().st_size for file in path.rglob("*") if file.is_file())
    except OSError:
        return time.time(), 0


def _unwritable(error: OSError) -> BuildError:
    return BuildError(
        f"cannot write to {cache_root()} ({error.strerror}): set MRCNIC_CACHE to another folder"
    )
