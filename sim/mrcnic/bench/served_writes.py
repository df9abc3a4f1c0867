"""`served_writes.py SCENARIO BYTES BACKEND` starts `mrcnic serve`, and writes from host 0 to host 1.

It is run on other checkouts too, so it keeps to what the manual shows.
"""

import subprocess
import sys
import time
from random import Random

from mrcnic_firmware import Nic, ServedDevice, Status, Write

WRITE_BYTES = 16384
POLL_S = 0.002
PATIENCE_S = 600


def transfer(devices: list[ServedDevice], size: int) -> None:
    nics = [
        Nic(device, mac=2 << 40 | n, ipv4=f"10.0.0.{n}", ipv6=f"fd00::{n}")
        for n, device in enumerate(devices, 1)
    ]
    cqs = [nic.create_cq() for nic in nics]
    sender, receiver = (nic.create_qp(cq) for nic, cq in zip(nics, cqs, strict=True))
    sender.connect(receiver.attributes)
    receiver.connect(sender.attributes)
    source, sink = nics[0].allocate(size), nics[1].allocate(size, remote_write=True)
    source.write(data := Random(1).randbytes(size))
    nics[1].ports_up()  # A read waits for the writes before it.
    waiting = [
        Write(
            length=min(WRITE_BYTES, size - at),
            local_address=source.address + at,
            local_key=source.key,
            remote_address=sink.address + at,
            remote_key=sink.key,
        )
        for at in range(0, size, WRITE_BYTES)
    ]
    statuses: list[Status] = []
    count, deadline = len(waiting), time.monotonic() + PATIENCE_S
    while len(statuses) < count and time.monotonic() < deadline:
        room = sender.send_room
        sender.post(*waiting[:room])
        del waiting[:room]
        time.sleep(POLL_S)
        statuses += [completion.status for completion in cqs[0].poll()]
    if statuses != [Status.OK] * count or sink.read() != data:
        sys.exit("the bytes did not all arrive")


def main(scenario: str, size: int, backend: str) -> None:
    command = [sys.executable, "-m", "mrcnic", "serve", scenario, "--backend", backend, "--out", "."]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            for line in server.stderr:
                print(line, end="", flush=True)
                if line.startswith("Serving"):
                    break
            else:
                sys.exit(1)
            memory = size + (1 << 20)
            with (
                ServedDevice("host0.sock", memory_bytes=memory) as first,
                ServedDevice("host1.sock", memory_bytes=memory) as second,
            ):
                transfer([first, second], size)
        finally:
            server.terminate()
            server.communicate()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
