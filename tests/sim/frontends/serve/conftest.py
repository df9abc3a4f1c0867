"""A running `mrcnic serve`, and C programs that are built with the sanitizers."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from mrcnic.build.libmrc import build_libmrc
from mrcnic_firmware import ServedDevice
from tests.bench.launch import missing, require_verilator

HERE = Path(__file__).parent
TWO_HOSTS = HERE.parents[3] / "examples" / "two-hosts.toml"
CONTROLLERS = TWO_HOSTS.with_name("controller")
FLAGS = "-O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
PATIENCE_S = 120


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, stack, *options, backend="model", scenario=TWO_HOSTS):
        if backend == "rtl":
            require_verilator()
        self._stack = stack
        # Not pytest's folder, whose name can be too long for a socket.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.command = [sys.executable, "-m", "mrcnic", "serve", scenario, "--out", self.folder]
        self.command += ["--backend", backend, *options]
        self.start()

    def start(self):
        self.process = self.spawn(*self.command)
        said = ""
        while "Serving" not in said:
            line = self.process.stderr.readline()
            assert line, said
            said += line

    def spawn(self, *command, **options):
        environment = os.environ | {"MRCNIC_DEVICES": str(self.folder)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self._stack.enter_context(subprocess.Popen(command, env=environment, **pipes, **options))
        self._stack.callback(process.kill)
        return process

    def socket(self, host):
        return self.folder / f"host{host}.sock"

    def device(self, host, **options):
        return self._stack.enter_context(ServedDevice(self.socket(host), **options))

    def stop(self, how=signal.SIGINT):
        """What it has said since it began to serve."""
        self.process.send_signal(how)
        _, said = self.process.communicate(timeout=PATIENCE_S)
        assert self.process.returncode == 0, said
        assert not list(self.folder.glob("*.sock"))
        return said


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *options, **more: Server(stack, *options, **more)


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The folder of the libraries, with a program for each C file here and each example of a controller."""
    if not shutil.which("cc") or not Path("/usr/include/infiniband/verbs.h").exists():
        missing("A C compiler with libibverbs-dev")
    folder = tmp_path_factory.mktemp("libmrc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", "cc")
        patch.setenv("CFLAGS", FLAGS)
        build_libmrc(folder)
    for source in (*HERE.glob("*.c"), *CONTROLLERS.glob("*.c")):
        linking = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-l_mrc", "-libverbs"]
        command = ["cc", *FLAGS.split(), "-O0", f"-I{folder}", source, *linking, "-o", folder / source.stem]
        subprocess.run(command, check=True)
    return folder
