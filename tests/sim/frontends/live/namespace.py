"""A network namespace, outside which a test touches no interface."""

import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.bench.launch import missing

CLONE_NEWNET = 0x40000000


class Namespace:
    """It has no name, and ends with the process that holds it, even if the test is killed."""

    def __init__(self, stack):
        for tool in ("ip", "unshare", "nsenter"):
            shutil.which(tool) or missing(tool)
        self._stack = stack
        holder = self._start("unshare", "--net", "sh", "-c", "echo; exec cat", stdin=subprocess.PIPE)
        if not holder.stdout.readline():
            missing(f"The right to make network namespaces ({holder.stderr.read().strip()})")
        self.pid = holder.pid
        assert os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net")

    def _start(self, *command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self._stack.enter_context(subprocess.Popen(list(map(str, command)), **pipes, **options))
        self._stack.callback(process.kill)
        return process

    def spawn(self, *command, **options):
        return self._start("nsenter", f"--net=/proc/{self.pid}/ns/net", *command, **options)

    def ip(self, *lines):
        process = self.spawn("ip", "-batch", "-", stdin=subprocess.PIPE)
        out, err = process.communicate("\n".join(lines))
        assert process.returncode == 0, err
        return out

    def call(self, function):
        """On a thread that has joined it, so that the sockets which it opens are of this namespace."""

        def inside():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()
