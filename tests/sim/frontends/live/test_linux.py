"""The RTL against Linux's soft-RoCE: `mrcnic live --transport rc` at one end, `verbs_peer.c` at the other.

The test is the cable between them. It reads the frames with Scapy, and loses those that it is told to.
"""

import hashlib
import json
import re
import socket
import sys
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random
from select import select
from threading import Thread
from typing import NamedTuple

import pytest
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from mrcnic.cli import main
from mrcnic.frontends.live.interface import open_interface
from tests.bench.launch import require_verilator
from tests.sim.frontends.live.guest import Guest
from tests.sim.frontends.live.namespace import Namespace
from tests.sim.frontends.serve.conftest import PATIENCE_S, until

pytestmark = pytest.mark.signoff

FIRST, MIDDLE, LAST, LAST_IMM, ONLY, ONLY_IMM, ACK = *range(0x06, 0x0C), 0x11
RNR_NAK, SEQUENCE_NAK, ACCESS_NAK = 0x20, 0x60, 0x62
ENDS = ("rtl", "linux")
SIZES = {"long": 300_001, "longer": 336_871, "short": 1001, "empty": 0}
MTUS = {1024: 1500, 4096: 4200}
PREFIXES = {4: "10.0.0.", 6: "fd00::"}


class Seen(NamedTuple):
    sender: str
    opcode: int
    psn: int
    syndrome: int | None
    """Of an ACK. An RNR NAK's is without its timer."""
    udp_bytes: int
    ip: int


def read(sender, frame):
    packet = Ether(frame)
    if BTH not in packet:
        return None
    syndrome = packet[AETH].syndrome if AETH in packet else None
    syndrome = syndrome & 0xE0 if syndrome is not None and syndrome < SEQUENCE_NAK else syndrome
    return Seen(sender, packet[BTH].opcode, packet[BTH].psn, syndrome, packet[UDP].len, packet[1].version)


class Cable:
    def __init__(self, stack, interface):
        self.far_end, self._socket = map(stack.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
        self._interface, self._open = interface, True
        self.restart()
        thread = Thread(target=self._carry)
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, self, "_open", False)

    def restart(self, loses=lambda seen: False):
        self.seen, self.lost, self._loses = [], [], loses
        self.at_linux = []
        """The frames that a capture there would hold."""

    def count(self, sender, field):
        return Counter(getattr(seen, field) for seen in self.seen if seen.sender == sender)

    def _carry(self):
        self._socket.settimeout(1)
        while self._open:
            ready = select([self._interface, self._socket], [], [], 0.1)[0]
            for frame in self._interface.receive():
                if self._passes("rtl", frame):
                    with suppress(OSError):  # The guest has not booted, or has gone.
                        self._socket.send(frame)
            if self._socket in ready and self._passes("linux", frame := self._socket.recv(1 << 16)):
                self._interface.send(frame)

    def _passes(self, sender, frame):
        if not (seen := read(sender, frame)):
            return True
        self.seen.append(seen)
        if lost := self._loses(seen):
            self.lost.append(seen)
        if sender == "linux" or not lost:
            self.at_linux.append(frame)
        return not lost


class Ending(NamedTuple):
    status: int
    said: str

    def counter(self, name):
        return (
            int(count[1].replace(",", "")) if (count := re.search(rf"\b{name} ([\d,]*\d)", self.said)) else 0
        )


class Desk:
    def __init__(self, stack, folder):
        self.folder, self._namespace = folder, Namespace(stack)
        (root := folder / "root").mkdir()
        for name, size in SIZES.items():
            for place in (folder, root):
                (place / name).write_bytes(Random(name).randbytes(size))
        self._namespace.ip("link add name nic up type veth peer name cable", "link set dev cable up mtu 4200")
        self.cable = Cable(stack, self._namespace.call(lambda: stack.enter_context(open_interface("cable"))))
        self.guest = Guest(self._namespace, root, self.cable.far_end)

    def meet(self, *, rtl, linux, ip=4, pmtu=1024, wrong_key_at=None, **cable):
        """Run both ends with those options, and say how each ended. Each saves to its `got`."""
        guest, prefix = self.guest, PREFIXES[ip]
        self._namespace.ip(f"link set dev nic mtu {MTUS[pmtu]}")
        guest.sh("killall peer; wait; rm -f own other got; rdma link delete rxe0")
        assert not guest.sh(f"ip link set eth0 mtu {MTUS[pmtu]}; rdma link add rxe0 type rxe netdev eth0")
        for name in ("own", "other", "got"):
            (self.folder / name).unlink(missing_ok=True)
        self.cable.restart(**cable)

        cards = "--card own --peer other --timeout 1"
        command = f"live nic --transport rc --backend rtl --address {prefix}1 {cards} {rtl}"
        nic = self._namespace.spawn(sys.executable, "-m", "mrcnic", *command.split(), cwd=self.folder)
        try:
            while "Waiting for" not in (line := nic.stderr.readline()):
                assert line and "Error" not in line, line
            guest.sh(f"/peer --address {prefix}2 --size 1000000 {cards} {linux} > said 2>&1 & peer=$!")
            assert "Waiting for" in until(lambda: guest.sh("cat said 2> /dev/null"))
            given = {
                "rtl": json.loads(guest.sh("cat own")),
                "linux": json.loads((self.folder / "own").read_text()),
            }
            if wrong_key_at:
                given[wrong_key_at]["region_key"] ^= 1
            guest.sh(f"echo '{json.dumps(given['linux'])}' > draft")
            (self.folder / "draft").write_text(json.dumps(given["rtl"]))
            # An end that only receives is connected first, so that no frame finds it unready.
            if "--send" not in rtl:
                (self.folder / "draft").rename(self.folder / "other")
                assert nic.stderr.readline() == "Connected.\n"
            guest.sh("mv draft other")
            if "--send" in rtl:
                until(lambda: "Connected" in guest.sh("cat said"))
                (self.folder / "draft").rename(self.folder / "other")
            said = "".join(nic.communicate(timeout=PATIENCE_S))
        finally:
            nic.kill()
        endings = (
            Ending(nic.returncode, said),
            Ending(int(guest.sh("wait $peer; echo $?")), guest.sh("cat said")),
        )
        print(*(ending.said for ending in endings), sep="\n")
        return dict(zip(ENDS, endings, strict=True))

    def has_got(self, end, name):
        sent = (self.folder / name).read_bytes()
        if end == "rtl":
            return (self.folder / "got").read_bytes() == sent
        return self.guest.sh("sha256sum got").split()[0] == hashlib.sha256(sent).hexdigest()

    def exchange(self, from_rtl, from_linux, *, linux="", **options):
        ends = self.meet(
            rtl=f"--send {from_rtl} --receive got",
            linux=f"--send {from_linux} --receive got {linux}",
            **options,
        )
        assert [ending.status for ending in ends.values()] == [0, 0]
        assert self.has_got("linux", from_rtl) and self.has_got("rtl", from_linux)
        return ends


def other(end):
    return ENDS[1 - ENDS.index(end)]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    require_verilator()
    with ExitStack() as stack:
        yield Desk(stack, tmp_path_factory.mktemp("linux"))


@pytest.mark.parametrize("pmtu", MTUS)
@pytest.mark.parametrize("ip", [4, 6])
def test_files_cross_both_ways_despite_loss(desk, ip, pmtu):
    """Each end loses its tenth request, and then 3% of all that it sends. Linux's PSNs wrap."""
    randoms, requests = {end: Random(f"{end} {ip} {pmtu}") for end in ENDS}, Counter()

    def loses(seen):
        requests[seen.sender] += (is_request := seen.opcode != ACK)
        count = requests[seen.sender]
        return (is_request and count == 10) or (count > 20 and randoms[seen.sender].random() < 0.03)

    ends = desk.exchange("long", "longer", linux=f"--psn {2**24 - 30}", ip=ip, pmtu=pmtu, loses=loses)
    for end in ENDS:
        assert desk.cable.count(end, "opcode").keys() >= {FIRST, MIDDLE, LAST, LAST_IMM, ACK}
        assert desk.cable.count(end, "ip").keys() == {ip}
        assert max(desk.cable.count(end, "udp_bytes")) == 8 + 12 + 16 + pmtu + 4
        assert desk.cable.count(end, "syndrome")[SEQUENCE_NAK]
    assert {2**24 - 1, 0} <= {
        seen.psn for seen in desk.cable.seen if seen.sender == "linux" and seen.opcode != ACK
    }
    assert ends["rtl"].counter("sequence_naks") and ends["rtl"].counter("rx_out_of_sequence")

    # Our responder, given the requests that Linux's was, answers as it did.
    wrpcap(str(capture := desk.folder / "linux.pcap"), desk.cable.at_linux, linktype=1)
    replay = ["replay", capture, "--responder", f"{PREFIXES[ip]}2", "--backend", "rtl", "--out", desk.folder]
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, replay)))


@pytest.mark.parametrize("name", ["short", "empty"])
def test_a_write_of_one_packet_survives_the_loss_of_it_and_then_of_its_ack(desk, name):
    def loses(seen):
        return not any(lost[:2] == seen[:2] for lost in desk.cable.lost)

    ends = desk.exchange(name, name, loses=loses)
    assert {seen[:2] for seen in desk.cable.lost} == {(end, code) for end in ENDS for code in (ONLY_IMM, ACK)}
    assert ends["rtl"].counter("timeouts") >= 2 and ends["rtl"].counter("rx_duplicates")


@pytest.mark.parametrize(("name", "ip"), [("short", 4), ("long", 6)])
@pytest.mark.parametrize("sender", ENDS)
def test_a_write_waits_for_a_late_receive(desk, sender, name, ip):
    receiver = other(sender)
    ends = desk.meet(**{sender: f"--send {name}", receiver: "--receive got --late 5"}, ip=ip, pmtu=4096)
    assert [ending.status for ending in ends.values()] == [0, 0] and desk.has_got(receiver, name)
    naks = desk.cable.count(receiver, "syndrome")[RNR_NAK]
    assert naks > 1 and ends["rtl"].counter("rnr_naks" if sender == "rtl" else "rx_no_receive")


@pytest.mark.parametrize(("name", "ip"), [("short", 6), ("long", 4)])
@pytest.mark.parametrize("sender", ENDS)
def test_each_end_reports_a_wrong_key(desk, sender, name, ip):
    receiver = other(sender)
    ends = desk.meet(**{sender: f"--send {name}", receiver: "--receive got"}, ip=ip, wrong_key_at=sender)
    assert [ending.status for ending in ends.values()] == [1, 1]
    assert desk.cable.count(receiver, "syndrome").keys() == {ACCESS_NAK}
    assert re.search("write ended with remote.access.error", ends[sender].said)
    # Soft-RoCE gives its own program the cause only if the packet at fault has taken a receive.
    causes = {"rtl": "refused for its key", "linux": "access error" if name == "short" else "access|flushed"}
    assert re.search(causes[receiver], ends[receiver].said)
    assert not (desk.folder / "got").exists() and not desk.guest.sh("ls got 2> /dev/null")


@pytest.mark.parametrize(
    ("options", "card", "message"),
    [
        ("--address 10.0.0.3", "", "no RoCEv2 device has the address"),
        ("--timeout soon", "", "--timeout must be a number"),
        ("--card long", "", "would be lost"),
        ("--receive short", "", "different files"),
        ("", "qp = 3", "not JSON"),
        ("", '{"transport": "mrc"}', "transport is not rc"),
        ("", '{"region_bytes": 1000}', "larger than the region"),
        ("", '{"region_bytes": "0x1000", "ip": "10.0.0.1"}', "qp is missing"),
        ("", '{"region_bytes": 4096, "qp": -1}', "qp must be a whole number"),
        ("", '{"region_bytes": 4096, "qp": 64, "ip": "fd00::1"}', "of the same version"),
    ],
)
def test_the_verbs_program_names_bad_input(desk, options, card, message):
    desk.guest.sh(f"rdma link add rxe0 type rxe netdev eth0; rm -f own; echo '{card}' > other")
    said = desk.guest.sh(f"/peer --address 10.0.0.2 --card own --peer other --send short {options}; echo $?")
    assert message in said and said.endswith("\n2") and not desk.guest.sh("ls own 2> /dev/null")
