"""One connection to a served host. It never blocks, so no client can hold up another."""

import errno
import json
import os
import socket
import struct
from collections import deque
from collections.abc import Callable

from mrcnic.frontends.serve.control.watching import Watch
from mrcnic.frontends.serve.errors import Malformed, Refusal
from mrcnic.frontends.serve.fabric import ServedFabric
from mrcnic.frontends.serve.host import KEPT_EVENTS, ServedHost
from mrcnic.frontends.serve.probes import Batch
from mrcnic.frontends.serve.registers import View
from mrcnic_firmware.socket_protocol import (
    MAX_PAYLOAD_BYTES,
    MAX_WAIT_NS,
    REPLY,
    REQUEST,
    VERSION,
    WITH_PAYLOAD,
    Request,
)
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.nic import LAYOUT
from mrcnic_hw.abi.records import WORD_BYTES

_RECEIVE_BYTES = 256 * REQUEST.size
_ROUTE = struct.Struct("=16sII")
"""The peer's GID, a seed and the DSCP."""


class Client:
    def __init__(self, connection: socket.socket, fabric: ServedFabric, host: ServedHost) -> None:
        connection.setblocking(False)
        self.socket = connection
        self._fabric, self._host = fabric, host
        self._view = View()
        self._greeted = self._is_program = False
        self._input = bytearray()
        self._output = bytearray()
        self._files: list[int] = []
        self._task: Batch | Watch | None = None
        host.listeners[self] = deque(maxlen=KEPT_EVENTS)

    @property
    def has_output(self) -> bool:
        """No request is taken until the last reply has been."""
        return bool(self._output)

    @property
    def is_waiting(self) -> bool:
        """For something in the fabric, so it must be resumed whenever that may have changed."""
        return self._task is not None and not self._output

    def serve(self) -> bool:
        """Do what can be done now that the socket is ready, and return whether the connection lives on."""
        return self._survives(self._serve)

    def resume(self) -> bool:
        return self._survives(self._resume)

    def _survives(self, work: Callable[[], bool]) -> bool:
        try:
            return work()
        except Malformed as error:
            self._fabric.say(f"{self._host.name}: closed a connection, because {error}.")
        except ConnectionError:
            pass
        return False

    def _serve(self) -> bool:
        if self._output:
            self._flush()
        elif not self._receive():
            return False
        while len(self._input) >= REQUEST.size and not self._output:
            request, a, b, c = REQUEST.unpack_from(self._input)
            length = a if request in WITH_PAYLOAD else 0
            if self._task:
                raise Malformed("it sent a request behind a WATCH, or before its PROBES were answered")
            if length > MAX_PAYLOAD_BYTES:
                raise Malformed(
                    f"its request has {length:,} bytes, above the {MAX_PAYLOAD_BYTES:,} that one may"
                )
            if len(self._input) < (end := REQUEST.size + length):
                break
            payload = bytes(self._input[REQUEST.size : end])
            del self._input[:end]
            try:
                self._handle(request, a, b, c, payload)
            except Refusal as refusal:
                self._refuse(refusal)
        return True

    def _resume(self) -> bool:
        assert self._task
        try:
            self._output += self._task.resume()
        except Refusal as refusal:
            self._end_task()
            self._refuse(refusal)
        if self._task and self._task.is_done:
            self._end_task()
        if self._output:
            self._flush()
        return True

    def _end_task(self) -> None:
        if self._task:
            self._task.close()
        self._task = None

    def _refuse(self, refusal: Refusal) -> None:
        if refusal.reason:
            self._fabric.say(f"{self._host.name}: {errno.errorcode[refusal.code]}: {refusal.reason}.")
        self._reply(error=refusal.code)

    def close(self) -> None:
        self._end_task()
        self.socket.close()
        for file in self._files:
            os.close(file)
        del self._host.listeners[self]
        if self._is_program:
            self._fabric.release(self._host)

    def _receive(self) -> bool:
        try:
            data, files, _, _ = socket.recv_fds(self.socket, _RECEIVE_BYTES, 1)
        except BlockingIOError:
            return True
        self._input += data
        self._files += files
        if len(self._files) > 1:
            raise Malformed("it sent a file that no request takes")
        return bool(data)

    def _handle(self, request: int, a: int, b: int, c: int, payload: bytes) -> None:
        fabric, host = self._fabric, self._host
        if not self._greeted and request != Request.HELLO:
            raise Malformed("it did not begin with HELLO")
        match request:
            case Request.HELLO:
                if (a, b) != (VERSION, LAYOUT):
                    raise Refusal(errno.EPROTONOSUPPORT)
                self._greeted = True
                defaults = QP_CONTEXT.to_bytes(**fabric.routes.context())
                self._reply(fabric.routes.mbps(host.number), fabric.routes.gid(host.number) + defaults)
            case Request.READ:
                fabric.at_rest = False
                words = [host.registers.read(self._view, at) for at in range(a, a + b, WORD_BYTES)]
                self._reply(payload=struct.pack(f"<{len(words)}I", *words))
            case Request.WRITE:
                fabric.at_rest = False
                host.write_register(self._view, a, b)
            case Request.CLAIM:
                self._claim()
            case Request.MAP | Request.UNMAP | Request.ROUTE | Request.CONGEST if not self._is_program:
                raise Refusal(errno.EPERM)
            case Request.MAP:
                self._reply(host.memory.map(b, c, writable=bool(a)))
            case Request.UNMAP:
                host.memory.unmap(b)
                self._reply()
            case Request.ROUTE:
                if len(payload) != _ROUTE.size:
                    raise Malformed("its ROUTE does not have a GID, a seed and a DSCP")
                fabric.at_rest = False
                self._reply(payload=host.controller.route(b, c, *_ROUTE.unpack(payload)))
            case Request.CONGEST:
                self._reply(payload=host.controller.congest(b, c))
            case Request.LIMITS:
                fabric.at_rest = False
                self._reply(payload=host.controller.limits())
            case Request.QUERY | Request.MODIFY:
                fabric.at_rest = False
                self._reply(payload=host.controller.access(b, c, payload, modify=request == Request.MODIFY))
            case Request.WATCH:
                self._task = host.controller.watch()
                self._reply()
            case Request.PROBES:
                fabric.at_rest = False
                self._task = Batch(fabric, host, payload, b, c)
            case Request.DESCRIBE:
                self._reply(payload=json.dumps(fabric.describe(host)).encode())
            case Request.STATUS:
                self._reply(payload=json.dumps(fabric.status(host)).encode())
            case Request.EVENTS:
                self._reply(payload=b"".join(host.listeners[self]))
                host.listeners[self].clear()
            case Request.PROBE:
                fabric.at_rest = False
                self._reply(host.probe(self._view))
            case Request.WAIT:
                if b > MAX_WAIT_NS:
                    raise Refusal(errno.EINVAL)
                self._reply(fabric.let_pass(b))
            case _:
                raise Malformed(f"there is no request {request}")

    def _claim(self) -> None:
        if not self._files:
            raise Malformed("its CLAIM came without a file")
        file = self._files.pop()
        try:
            earlier_claims, interrupts = self._host.claim(file)
        except Refusal:
            os.close(file)
            raise
        self._is_program = True
        with interrupts:
            try:
                socket.send_fds(self.socket, [REPLY.pack(0, 0, earlier_claims)], [interrupts.fileno()])
            except BlockingIOError:
                raise Malformed("it sent CLAIM with earlier replies unread") from None

    def _reply(self, value: int = 0, payload: bytes = b"", *, error: int = 0) -> None:
        self._output += REPLY.pack(error, len(payload), value) + payload
        self._flush()

    def _flush(self) -> None:
        try:
            del self._output[: self.socket.send(self._output)]
        except BlockingIOError:
            return
