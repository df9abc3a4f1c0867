"""A host of `mrcnic serve`, as a `Device`."""

import errno
import json
import os
import socket
import tempfile
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.socket_protocol import MAX_WAIT_NS, REPLY, REQUEST, VERSION, Request
from mrcnic_hw.abi.nic import LAYOUT
from mrcnic_hw.abi.records import WORD_BYTES
from mrcnic_hw.abi.rings import CQE

_POLL_S = 0.002
_REASONS = {
    errno.EBUSY: "another program is using it; wait for that to end",
    errno.ENOMEM: "the NIC's bus has no room for that much memory; ask for less",
    errno.ENOSPC: "every QP of the NIC is in use, and a probe needs a spare one; raise nic.config.qps",
    errno.EPROTONOSUPPORT: "it is served by another version of mrcnic; use the same one at both ends",
}


class ServedDevice(AbstractContextManager["ServedDevice"]):
    """With `memory_bytes` it claims the host, as a program does, and a `Nic` can be made on it.

    Without, it has only the registers, and may be used beside the program that has claimed the host.
    """

    def __init__(self, path: Path | str, *, memory_bytes: int = 0) -> None:
        self._path = path
        self.memory = range(0)
        with ExitStack() as self._resources:
            self._socket = self._resources.enter_context(socket.socket(socket.AF_UNIX))
            try:
                self._socket.connect(os.fspath(path))
            except OSError as error:
                raise DriverError(f"{path}: {error.strerror or error}; is `mrcnic serve` running?") from error
            self._replies = self._resources.enter_context(self._socket.makefile("rb"))
            self._ask(Request.HELLO, VERSION, LAYOUT)
            if memory_bytes:
                self._file = self._resources.enter_context(tempfile.TemporaryFile()).fileno()
                os.ftruncate(self._file, memory_bytes)
                self._ask(Request.CLAIM, file=self._file)
                start, _ = self._ask(Request.MAP, True, 0, memory_bytes)
                self.memory = range(start, start + memory_bytes)
            self._resources = self._resources.pop_all()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def write_register(self, address: int, value: int) -> None:
        self._send(REQUEST.pack(Request.WRITE, address, value, 0))

    def read_register(self, address: int) -> int:
        return int.from_bytes(self._ask(Request.READ, address, WORD_BYTES)[1], "little")

    def write_memory(self, address: int, data: bytes) -> None:
        offset = self._offset(address, len(data))
        os.pwrite(self._file, data, offset)

    def read_memory(self, address: int, length: int) -> bytes:
        offset = self._offset(address, length)
        return os.pread(self._file, length, offset)

    def describe(self) -> dict[str, Any]:
        """The fabric, and what is loaded in this host's tables."""
        return json.loads(self._ask(Request.DESCRIBE)[1])

    def status(self) -> dict[str, Any]:
        """The simulated time, whether the fabric is at rest, and what has been carried and lost."""
        return json.loads(self._ask(Request.STATUS)[1])

    def events(self) -> list[dict[str, int]]:
        """The fields of each entry that the NIC has written to its event CQ since the last call."""
        entries, size = self._ask(Request.EVENTS)[1], CQE.size_bytes
        return [CQE.from_bytes(entries[at : at + size]) for at in range(0, len(entries), size)]

    def probe(self) -> int:
        """Send an EV probe by this connection's `qp_context` and `ev`, from a spare QP. Return its id."""
        return self._ask(Request.PROBE)[0]

    def wait(self, duration_us: float) -> float:
        """Let that much simulated time pass, even if nothing moves. Return the time in ns after it."""
        if not 0 <= 1000 * duration_us <= MAX_WAIT_NS:
            raise ValueError(f"duration_us must be from 0 to {MAX_WAIT_NS // 1000:,}, not {duration_us}")
        until_ns, _ = self._ask(Request.WAIT, 0, round(1000 * duration_us))
        while (now_ns := self.status()["now_ns"]) < until_ns:
            time.sleep(_POLL_S)
        return float(now_ns)

    def _offset(self, address: int, length: int) -> int:
        if not self.memory or not self.memory.start <= address <= self.memory.stop - length:
            raise ValueError(f"{length} bytes at {address:#x} are not all in the device's memory")
        return address - self.memory.start

    def _ask(
        self, request: Request, a: int = 0, b: int = 0, c: int = 0, *, file: int | None = None
    ) -> tuple[int, bytes]:
        self._send(REQUEST.pack(request, a, b, c), file)
        error, length, value = REPLY.unpack(self._receive(REPLY.size))
        if error:
            raise DriverError(f"{self._path}: {_REASONS.get(error, os.strerror(error))}")
        return value, self._receive(length)

    def _send(self, message: bytes, file: int | None = None) -> None:
        try:
            if file is None:
                self._socket.sendall(message)
            else:
                socket.send_fds(self._socket, [message], [file])
        except OSError as error:
            raise self._gone() from error

    def _receive(self, length: int) -> bytes:
        try:
            data = self._replies.read(length)
        except OSError as error:
            raise self._gone() from error
        if len(data) < length:
            raise self._gone()
        return data

    def _gone(self) -> DriverError:
        return DriverError(f"{self._path}: the connection has ended; the server's output says why")
