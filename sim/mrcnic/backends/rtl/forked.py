"""A copy of this process that calls one function for it, without the caller having to wait."""

import mmap
import os
import pickle
import signal
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from mrcnic.errors import InputError

MOST_CALLS = 256
"""That may be unanswered. So many fit in any pipe, and the two processes never wait for each other."""
MOST_BYTES = 8 << 20
"""Of the data of the unanswered calls. A single call may have more."""


def can_fork() -> bool:
    """The copy of a program with threads could wait for ever for a lock that one of them held."""
    return hasattr(os, "fork") and threading.active_count() == 1


class Forked:
    """Calls are answered in order. Their data goes through shared memory, and all else is pickled."""

    def __init__(self, function: Callable[[Any, bytes], Any]) -> None:
        self.cpu_s = 0.0
        """What the copy had used by its last answer."""
        self._ring, self._end = mmap.mmap(-1, 2 * MOST_BYTES), 0
        (their_calls, self._calls), (self._answers, their_answers) = _pipe(), _pipe()
        with their_calls, their_answers:
            if not (pid := os.fork()):
                self._serve(function, their_calls, their_answers)
        self.close = weakref.finalize(self, _stop, pid, self._calls, self._answers)

    def call(self, argument: Any, data: memoryview) -> None:
        place: tuple[int, int] | bytes
        if len(data) > MOST_BYTES:
            place = bytes(data)
        else:
            start = self._end if self._end < MOST_BYTES else 0
            self._end = start + len(data)
            self._ring[start : self._end], place = data, (start, self._end)
        with suppress(BrokenPipeError):  # `answer` tells of it.
            _send((argument, place), self._calls)

    def answer(self) -> Any:
        try:
            result, self.cpu_s = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            raise InputError(
                "a process of the checks has died; is memory short? --jobs 1 needs none"
            ) from None
        return result

    def _serve(self, function: Callable[[Any, bytes], Any], calls: BinaryIO, answers: BinaryIO) -> NoReturn:
        """Until the caller has gone. Ctrl-C is the caller's to handle."""
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            self._calls.close()
            self._answers.close()
            while True:
                argument, place = pickle.load(calls)
                data = place if isinstance(place, bytes) else self._ring[slice(*place)]
                _send((function(argument, data), time.process_time()), answers)
        finally:
            os._exit(0)


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    read, write = os.pipe()
    return os.fdopen(read, "rb"), os.fdopen(write, "wb")


def _send(message: object, pipe: BinaryIO) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _stop(pid: int, *pipes: BinaryIO) -> None:
    for pipe in pipes:
        with suppress(OSError):
            pipe.close()
    with suppress(ProcessLookupError, ChildProcessError):  # A program that ignores SIGCHLD keeps no child.
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
