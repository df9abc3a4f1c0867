"""The sockets on which hosts are offered."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mrcnic.errors import InputError

MAX_PATH_BYTES = 107
_OWNER_ONLY = 0o177


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """A socket that only its owner can open, and that is removed afterwards."""
    if len(os.fsencode(path)) > MAX_PATH_BYTES:
        raise InputError(
            f"--out: {path} is longer than a socket's {MAX_PATH_BYTES} bytes; name a shorter one"
        )
    try:
        _remove_stale(path)
        listener = socket.socket(socket.AF_UNIX)
        umask = os.umask(_OWNER_ONLY)
        try:
            listener.bind(os.fspath(path))
        finally:
            os.umask(umask)
    except OSError as error:
        raise InputError(f"--out: cannot make {path} ({error.strerror}); name another folder") from error
    try:
        listener.listen()
        listener.setblocking(False)
        yield listener
    finally:
        path.unlink(missing_ok=True)
        listener.close()


def _remove_stale(path: Path) -> None:
    """A server that was killed outright leaves its sockets behind."""
    if not os.path.lexists(path):
        return
    if not path.is_socket():
        raise InputError(f"--out: {path} is in the way; move it, or name another folder")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise InputError(f"--out: {path} is being served already; stop that server, or name another folder")
