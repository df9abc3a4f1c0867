"""`mrcnic libmrc`: building the C library."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import mrcnic_firmware
from mrcnic.errors import InputError
from mrcnic.files import prepare_folder
from mrcnic_firmware.socket_protocol import (
    MAX_PAYLOAD_BYTES,
    MAX_PROBES,
    VERSION,
    Algorithm,
    Request,
    Subject,
)
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.export.header import c_header

SOURCES = Path(mrcnic_firmware.__file__).parents[1] / "libmrc"
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fPIC", "-pthread", "-D_GNU_SOURCE"]
LIBRARIES = {"lib_mrc.so": "mrc", "libibverbs.so.1": "verbs"}
"""Each has the sources of its own folder, and a copy of those that they share."""
SHARED = ("core", "device")


def write_headers(folder: Path) -> None:
    """The two that are generated: the NIC's host interface, and the numbers of the socket's protocol."""
    (folder / "mrcnic_nic.h").write_text(c_header("mrcnic_nic", NicConfig()))
    numbers = {"PROTOCOL_VERSION": VERSION, "MAX_PAYLOAD_BYTES": MAX_PAYLOAD_BYTES, "MAX_PROBES": MAX_PROBES}
    for kind in (Request, Subject, Algorithm):
        numbers |= {f"{kind.__name__.upper()}_{each.name}": each.value for each in kind}
    (folder / "protocol.h").write_text("".join(f"#define {name} {n}u\n" for name, n in numbers.items()))


def build_libmrc(out: Path) -> list[Path]:
    """It follows `CC` and `CFLAGS`. Files are replaced only once all are built, and never in place."""
    if sys.platform != "linux":
        raise InputError("libmrc needs Linux")
    compiler = [*(_words("CC") or ["cc"]), *FLAGS, *_words("CFLAGS")]
    if not shutil.which(compiler[0]):
        raise InputError(f"the C compiler {compiler[0]} was not found: install gcc, or name another in CC")
    headers = sorted((SOURCES / "include").glob("*.h"))
    names = [*LIBRARIES, "libibverbs.so", *(header.name for header in headers)]
    prepare_folder(out, *names)
    with tempfile.TemporaryDirectory(dir=out, prefix=".build-") as temporary:
        work = Path(temporary).resolve()

        def run(*arguments: str | Path) -> None:
            command = [*compiler, "-I.", f"-I{SOURCES}", *map(str, arguments)]
            result = subprocess.run(command, cwd=work, capture_output=True, text=True, check=False)
            if result.returncode and "infiniband/verbs.h" in result.stderr.partition("fatal error")[2]:
                raise InputError(
                    "infiniband/verbs.h was not found: install libibverbs-dev or rdma-core-devel"
                )
            if result.returncode:
                raise InputError(f"{compiler[0]} failed; check CC and CFLAGS:\n{result.stderr.strip()}")
            sys.stderr.write(result.stderr)

        write_headers(work)
        run("-c", *(source for folder in SHARED for source in sorted((SOURCES / folder).glob("*.c"))))
        shared = sorted(work.glob("*.o"))
        for name, folder in LIBRARIES.items():
            linking = [
                f"-Wl,-soname,{name},-z,nodelete",
                f"-Wl,--version-script={SOURCES / folder}/exports.map",
            ]
            run("-shared", *sorted((SOURCES / folder).glob("*.c")), *shared, *linking, "-o", name)
        (work / "libibverbs.so").symlink_to("libibverbs.so.1")
        for header in headers:
            shutil.copyfile(header, work / header.name)
        return [(work / name).replace(out / name) for name in names]


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise InputError(f"{variable} cannot be split into words ({error}): mend its quotes") from error
