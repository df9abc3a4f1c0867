"""A process that runs tasks, so that a crash of the simulator costs one run and no more.

`multiprocessing` would either fork a program that has threads, or run the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock, Thread

from mrcnic.compiled.policy import library_has_come
from mrcnic.sweep.task import Outcome, Task

ATTEMPTS = 3


class Worker:
    """Starts its process when it needs one. Any thread may close it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = Lock()
        self._closed = False

    def run(self, task: Task) -> Outcome:
        for _ in range(ATTEMPTS):
            with self._lock:
                if self._closed:
                    return "it was interrupted"
                process = self._process = self._process or _start()
            assert process.stdin and process.stdout
            try:
                pickle.dump(task, process.stdin)
                process.stdin.flush()
                outcome, is_outdated = pickle.load(process.stdout)
                if is_outdated:
                    self._stop()
                return outcome
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                self._stop()
        return f"its process died {ATTEMPTS} times, last with status {process.returncode}; is memory short?"

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _stop(self) -> None:
        with self._lock:
            if process := self._process:
                self._process = None
                # The group includes any compiler that it has started.
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(OSError), process:
                    pass
                process.wait()


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )


def serve() -> None:
    """Answer the tasks on standard input. Its end means that the parent has gone, so even a run ends."""
    answers, tasks = os.fdopen(os.dup(1), "wb"), SimpleQueue[Task]()
    os.dup2(2, 1)

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(sys.stdin.buffer))
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)

    Thread(target=listen, daemon=True).start()
    while True:
        pickle.dump((tasks.get().run(), library_has_come()), answers)
        answers.flush()
