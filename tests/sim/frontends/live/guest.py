"""Debian's kernel under QEMU, with soft-RoCE on its one interface and a shell on its serial line."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from select import select

from tests.bench.launch import missing
from tests.sim.frontends.serve.conftest import PATIENCE_S

PROGRAM = Path(__file__).parents[4] / "examples" / "verbs_peer.c"
MAC = "02:00:00:00:00:99"
MODULES = ("virtio_pci", "virtio_net", "crc32_generic", "rdma_rxe")
DONE = b"@done\n"
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /dev /proc /sys
mount -t devtmpfs none /dev; mount -t proc none /proc; mount -t sysfs none /sys
stty -echo -onlcr
for module in {" ".join(MODULES)}; do modprobe $module; done
echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad
ip link set lo up; ip link set eth0 up
ip address add 10.0.0.2/24 dev eth0; ip address add fd00::2/64 dev eth0
while echo {DONE.decode().strip()}; read -r line; do eval "$line"; done
"""


def find_kernel():
    """The `cloud` kernels have no soft-RoCE."""
    for module in sorted(Path("/lib/modules").glob("*/kernel/drivers/infiniband/sw/rxe"), reverse=True):
        if os.access(kernel := Path(f"/boot/vmlinuz-{module.parents[4].name}"), os.R_OK):
            return kernel, module.parents[4]
    return missing("A kernel with soft-RoCE (Debian: linux-image-amd64)")


def make_initramfs(root, modules):
    """Adds to what `root` holds already. Everything keeps the path that it has on this machine."""
    providers = list(Path("/usr/lib").glob("*/libibverbs/librxe-rdmav*.so")) or missing("ibverbs-providers")
    subprocess.run(
        ["cc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", root / "peer", PROGRAM, "-libverbs"], check=True
    )
    programs = [shutil.which("rdma"), shutil.which("busybox"), *providers]
    linked = subprocess.run(["ldd", root / "peer", *programs], capture_output=True, text=True).stdout
    files = {
        *programs,
        *re.findall(r"(/\S+) \(0x", linked),
        "/etc/libibverbs.d/rxe.driver",
        modules / "modules.dep",
    }
    for line in (modules / "modules.dep").read_text().splitlines():
        if Path(line.partition(":")[0]).name.partition(".")[0] in MODULES:
            files |= {modules / name for name in line.replace(":", "").split()}
    places = {Path(file).relative_to("/"): file for file in files} | {"bin/busybox": shutil.which("busybox")}
    for place, file in places.items():
        (root / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / place)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    image = root.with_suffix(".cpio")
    with image.open("wb") as out:
        subprocess.run("find . | busybox cpio -o -H newc", shell=True, cwd=root, stdout=out, check=True)
    return image


class Guest:
    """Its frames are the datagrams of `cable`, a socket. The processor is emulated, so this needs no KVM."""

    def __init__(self, namespace, root, cable):
        for tool in ("qemu-system-x86_64", "busybox", "rdma", "cc"):
            shutil.which(tool) or missing(tool)
        kernel, modules = find_kernel()
        self._qemu = namespace.spawn(
            *(
                "qemu-system-x86_64",
                "-accel",
                "tcg",
                "-m",
                512,
                "-nodefaults",
                "-display",
                "none",
                "-no-reboot",
            ),
            *("-kernel", kernel, "-initrd", make_initramfs(root, modules), "-serial", "stdio"),
            *("-append", "console=ttyS0 quiet loglevel=1 panic=-1 no_timer_check"),
            *("-netdev", f"dgram,id=cable,local.type=fd,local.str={cable.fileno()}"),
            *("-device", f"virtio-net-pci,netdev=cable,mac={MAC},romfile="),
            stdin=subprocess.PIPE,
            pass_fds=[cable.fileno()],
        )
        self._answer()

    def sh(self, line):
        """What it prints."""
        print(line, file=self._qemu.stdin, flush=True)
        return self._answer()

    def _answer(self):
        said, output = b"", self._qemu.stdout.fileno()
        while not said.endswith(DONE):
            assert select([output], [], [], PATIENCE_S)[0], said
            more = os.read(output, 4096)
            assert more, f"{said}\n{self._qemu.stderr.read()}"
            said += more
        return said.removesuffix(DONE).decode(errors="replace").strip()
