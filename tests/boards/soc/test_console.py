"""The firmware on the RTL CPU, from reset. One boot serves all these tests."""

import json
import re
from contextlib import closing

import numpy as np
import pytest

from mrcnic.backends.base import WIRE_OVERHEAD_BYTES
from mrcnic.frontends.live.card import Card, read_card
from mrcnic_boards.catalogue import ECPIX5_SOC
from mrcnic_firmware import Nic, QpOptions, Status, Write
from tests.boards.soc.rig import PROMPT, Rig

pytestmark = pytest.mark.signoff
SIZE = 1 << 20
SEED = 0x5EED
PATTERN = (SEED + np.arange(SIZE // 4, dtype="<u4") * np.uint32(0x9E3779B1)).tobytes()
ADDRESSES = {4: "10.0.0.1", 6: "fd00::1"}


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with closing(Rig(ECPIX5_SOC, tmp_path_factory.mktemp("soc"))) as rig:
        rig.until(lambda: PROMPT in rig.text or "error:" in rig.text)
        assert "error:" not in rig.text
        rig.boot = rig.read_to(PROMPT)
        print(rig.boot, f"\n{rig.now_ns / 1e6} ms to the prompt")
        rig.nic = Nic(rig.model.hosts[0], mac=0x0200_0000_0002, ipv4="10.0.0.2", ipv6="fd00::2")
        rig.model.start()
        assert rig.do("counters") == ["link down"], "nothing in the tables at power-up has any effect"
        rig.do(f"fill 0 1MiB {SEED}")  # Meanwhile the PHY has its time to settle.
        assert rig.do("counters")[0] == "link up"
        rig.unused = iter(range(SIZE, 16 * SIZE, SIZE))
        yield rig


@pytest.fixture
def rig(booted):
    booted.loss = 0
    booted.lost.clear()
    booted.sent.clear()
    return booted


class Peer:
    """A QP of the model NIC, connected through cards as `mrcnic live` reads and writes them."""

    def __init__(self, rig, folder, transport="mrc", ip=6, wrong_key=False):
        self.rig, self.cq = rig, rig.nic.create_cq()
        self.qp = rig.nic.create_qp(self.cq, QpOptions(transport=transport, ip=ip, psn=0xFFFF00))
        self.region = region = rig.nic.allocate(SIZE, remote_write=True)
        region.write(bytes(SIZE))
        rig.do(f"address 02:00:00:00:00:01 {ADDRESSES[ip]}")
        (folder / "board.json").write_text(rig.do(f"open {transport}")[-1])
        self.board = read_card(folder / "board.json")
        self.qp.connect(self.board.attributes)
        Card(self.qp.attributes, region.address, region.key ^ wrong_key << 20, SIZE).write(
            folder / "own.json"
        )
        rig.do("connect " + (folder / "own.json").read_text().strip())

    def close(self):
        for each in (self.qp, self.region, self.cq):
            each.destroy()

    def write(self, offset, length=SIZE, start=0, **more):
        """Returns the ns from posting to completion."""
        began, region = self.rig.now_ns, self.region
        where = {"remote_address": self.board.region_address + offset, "remote_key": self.board.region_key}
        self.qp.post(
            Write(local_address=region.address + start, local_key=region.key, length=length, **where, **more)
        )
        [done] = self.rig.until(self.cq.poll)
        assert done.status == Status.OK
        return self.rig.now_ns - began


def counters(rig):
    return {name: int(count) for name, count in map(str.split, rig.do("counters")[1:])}


def test_it_boots_and_trains_the_dram(rig):
    assert re.findall(r"best: m\d, b\d+ delays: (\S+)", rig.boot) == 2 * ["03+-03"]
    assert rig.boot.endswith(f"a region of {(512 << 20) - 12288} bytes; type help")


@pytest.mark.parametrize(("transport", "ip"), [("mrc", 6), ("rc", 4)])
@pytest.mark.parametrize("loss", [0, 0.01])
def test_a_megabyte_goes_there_and_back(rig, tmp_path, transport, ip, loss):
    with closing(Peer(rig, tmp_path, transport, ip)) as peer:
        before, back, rig.loss = counters(rig), next(rig.unused), loss
        out_us = int(re.search(r"in (\d+) us", rig.do("write 0 1MiB")[-1])[1])
        assert peer.region.read() == PATTERN
        frame_bytes = np.median([len(frame) for frame in rig.sent])
        lost_out = rig.lost.copy()
        in_us = peer.write(back) / 1000
        lost_in, rig.loss = rig.lost - lost_out, 0

        limit_us = SIZE / 1024 * (frame_bytes + WIRE_OVERHEAD_BYTES) * 8 / 1000
        shares = [limit_us / us for us in (out_us, in_us)]
        print(f"{transport}, loss {loss}: {shares[0]:.1%} and {shares[1]:.1%} of the wire limit; {rig.lost}")
        moved = {name for name, count in counters(rig).items() if count != before.get(name)}
        if (transport, loss) == ("mrc", 0.01):  # The CPU takes ten times as long over it as the NIC.
            assert rig.answer(f"check {back} 1MiB {SEED}") == ["ok"]
        else:
            peer.region.write(bytes(SIZE))
            rig.do(f"write {back} 1MiB")
            assert peer.region.read() == PATTERN
        assert not {name for name in moved if name.startswith("port0")}, "the MAC keeps up"
        if loss:
            assert min(lost_out["out"], lost_in["in"]) >= 3
            assert "retransmits" in moved
        else:
            assert min(shares) >= 0.9
            assert "retransmits" not in moved


def test_both_ends_write_at_once(rig, tmp_path):
    """Reads and writes then take turns at the DRAM. The board sends back what came, to show it."""
    with closing(Peer(rig, tmp_path)) as peer:
        half, back = SIZE // 2, next(rig.unused)
        peer.region.write(sent := rig.random.randbytes(half), half)
        rig.type(f"write 0 {half}\r")
        rig.until(lambda: rig.sent)
        in_ns = peer.write(back, half, half)
        out_us = int(re.search(r"in (\d+) us.*\nok", rig.read_to(PROMPT))[1])
        print(f"both ways at once: {8 * half / out_us:.0f} and {8000 * half / in_ns:.0f} Mb/s")
        assert min(8 * half / out_us, 8000 * half / in_ns) > 700
        assert peer.region.read(0, half) == PATTERN[:half]
        rig.do(f"write {back} {half}")
        assert peer.region.read(0, half) == sent


@pytest.mark.parametrize("transport", ["mrc", "rc"])
def test_odd_writes_and_immediates(rig, tmp_path, transport):
    with closing(Peer(rig, tmp_path, transport)) as peer:
        back = next(rig.unused)
        peer.qp.post_receives(0)
        rig.do("write 4093 2500 7 99")
        assert peer.region.read(0, 2510) == bytes(7) + PATTERN[4093:6593] + bytes(3)
        assert [done.immediate for done in peer.cq.poll()] == [99]
        rig.do(f"fill {back} 64 1")
        peer.region.write(b"\xff" * 8)
        for immediate in range(40):  # More than the console keeps posted.
            peer.write(back + 19, 2, immediate=immediate)
            rig.read_to(f" bytes, immediate {immediate}\n")
        assert rig.answer(f"check {back} 64 1") == [f"error: 2 words differ, the first at {back + 16}"]


def test_a_failed_write_says_why_and_the_console_goes_on(rig, tmp_path):
    with closing(Peer(rig, tmp_path, wrong_key=True)):
        assert rig.answer("write 0 4")[-1] == "error: the peer refuses that key or address"
        assert rig.answer("write 0 4") == ["error: open and connect first"]
    with closing(Peer(rig, tmp_path, "rc")):
        rig.type("write 0 4 0 1\r")  # No receive is posted, so it would try for ever.
        rig.sent.clear()
        rig.until(lambda: len(rig.sent) > 20)
        rig.type("\x03")
        assert rig.read_to(PROMPT).endswith("error: the write was given up")
    with closing(Peer(rig, tmp_path)) as peer:
        rig.do("write 0 4")
        assert peer.region.read(0, 4) == PATTERN[:4]


def test_bad_input_is_refused_with_the_reason(rig, tmp_path):
    card = "mac=02:00:00:00:00:02 ip=fd00::2 qp=17"
    with closing(Peer(rig, tmp_path)):
        for line, reason in {
            "wrote": "no such command",
            "write 0": "type write OFFSET BYTES",
            "write 0 4 0 0 0": "type write OFFSET BYTES",
            "write 0 4 1MiB": "beyond the region_bytes",
            "write 512MiB 4": "beyond the region",
            "fill 0xFFFFFFFC 8 1": "beyond the region",
            "check 2 4 1": "multiples of 4",
            "address 02:00 10.0.0.1": "type address MAC IP",
            "open tcp": "no such transport",
            f"connect {card}": "connected already",
            "connect qp=1": "mac is missing",
        }.items():
            [answer] = rig.answer(line)
            assert answer.startswith("error: ") and reason in answer, line
    assert json.loads(rig.do("open")[-1])["transport"] == "mrc"
    for more, reason in {
        "transport=rc": "another transport",
        "ip=10.0.0.2": "of IP",
        "pmtu=1000": "pmtu",
    }.items():
        assert reason in rig.answer(f"connect {card} {more}")[0]
    assert rig.answer(700 * "x") == ["error: a line has at most 639 characters"]
    rig.type("hx\x7felp\r")
    assert "check OFFSET BYTES SEED" in rig.read_to(PROMPT)
