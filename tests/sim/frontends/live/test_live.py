"""`mrcnic live` in network namespaces that the tests make, and outside which they touch no interface."""

import json
import os
import re
import shutil
import signal
import sys
import time
from contextlib import ExitStack
from ipaddress import ip_address
from random import Random

import pytest

from mrcnic.cli import main
from mrcnic.errors import InputError
from mrcnic.frontends.live.card import read_card
from tests.bench.launch import missing, require_verilator
from tests.sim.frontends.live.namespace import Namespace
from tests.sim.frontends.serve.conftest import PATIENCE_S, until


class Desk:
    """A bridge with the TAP `tap0`, and a cable to `eth0` of a second namespace."""

    def __init__(self, stack, folder):
        self.folder, self.bridge, self.far = folder, Namespace(stack), Namespace(stack)
        self.bridge.ip(
            "link add name br0 up type bridge mcast_snooping 0",
            "tuntap add dev tap0 mode tap",
            f"link add name cable0 type veth peer name eth0 netns {self.far.pid}",
            "link set dev tap0 master br0 up",
            "link set dev cable0 master br0 up",
        )
        self.far.ip("link set dev eth0 up")

    def start(self, interface, address, *options, backend="model", before=()):
        peer = {"tap0": "eth0", "eth0": "tap0"}.get(interface, "nobody")
        command = [*before, sys.executable, "-m", "mrcnic", "live", interface, "--address", address]
        command += ["--card", f"{interface}.json", "--peer", f"for-{interface}.json", "--backend", backend]
        process = (self.far if interface == "eth0" else self.bridge).spawn(
            *command, *options, cwd=self.folder
        )
        process.card, process.card_for_peer = (
            self.folder / f"{name}.json" for name in (interface, f"for-{peer}")
        )
        return process

    def await_up(self, *ends):
        for end in ends:
            while "Waiting for" not in (line := end.stderr.readline()):
                assert line and "Error" not in line, line
        until(lambda: self.bridge.ip("link show master br0").count("state UP") == 2)


def introduce(end, **changes):
    draft = end.card.with_suffix(".draft")
    draft.write_text(json.dumps(json.loads(end.card.read_text()) | changes))
    draft.rename(end.card_for_peer)


def finish(end, status=0):
    out, err = end.communicate(timeout=PATIENCE_S)
    assert end.returncode == status, out + err
    assert not end.card.exists()
    return out + err


@pytest.fixture
def desk(tmp_path):
    shutil.which("setpriv") or missing("setpriv")
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        missing("/dev/net/tun")
    for name, size in (("a", 300_001), ("b", 200_003)):
        (tmp_path / name).write_bytes(Random(name).randbytes(size))
    with ExitStack() as stack:
        yield Desk(stack, tmp_path)


def test_an_rtl_nic_and_a_model_nic_exchange_files_over_a_bridge(desk, tmp_path):
    require_verilator()
    began = time.monotonic()
    rtl = desk.start("tap0", "fd00::1", "--send", "a", "--receive", "b.got", "--timeout", 4, backend="rtl")
    model = desk.start("eth0", "fd00::2", "--send", "b", "--receive", "a.got", "--timeout", 4)
    desk.await_up(rtl, model)
    # The model sends to a peer that stands still for a second, in which it could simulate every retry.
    rtl.send_signal(signal.SIGSTOP)
    introduce(model)
    introduce(rtl)
    assert model.stderr.readline() == "Connected.\n"
    time.sleep(1)
    rtl.send_signal(signal.SIGCONT)

    said = finish(rtl), finish(model)
    for name in "ab":
        assert (tmp_path / f"{name}.got").read_bytes() == (tmp_path / name).read_bytes()
    assert "Sent 300,001 bytes, and received 200,003." in said[0] and "data_packets 293" in said[0]
    # A timeout takes 4 s of waiting, however fast the model simulates. On an idle machine there is none.
    timeouts = [int(count) for count in re.findall(r"timeouts (\d+)", "".join(said))]
    assert max(timeouts, default=0) <= (time.monotonic() - began) / 4, said


def test_lost_frames_are_sent_again_and_a_wrong_key_is_reported(desk, tmp_path):
    def pair():
        sender = desk.start("tap0", "10.0.0.1", "--send", "b", "--timeout", 0.5)
        receiver = desk.start("eth0", "10.0.0.2", "--receive", "got", "--timeout", 0.5)
        desk.await_up(sender, receiver)
        return sender, receiver

    sender, receiver = pair()
    desk.bridge.ip("link set dev cable0 nomaster")
    introduce(sender)
    introduce(receiver)
    until(lambda: received_packets(desk) > 20)
    desk.bridge.ip("link set dev cable0 master br0")
    assert "retransmits" in finish(sender) and "received 200,003" in finish(receiver)
    assert (tmp_path / "got").read_bytes() == (tmp_path / "b").read_bytes()

    for end in (sender, receiver):
        end.card_for_peer.unlink()
    sender, receiver = pair()
    introduce(sender)
    assert receiver.stderr.readline() == "Connected.\n"
    introduce(receiver, region_key="0x999")
    assert "remote_access_error" in finish(sender, 1) and "refused for its key" in finish(receiver, 1)
    assert (tmp_path / "got").read_bytes() == (tmp_path / "b").read_bytes()


def test_rc_waits_for_a_late_receive_and_refuses_a_peer_of_another_transport(desk, tmp_path):
    (tmp_path / "short").write_bytes(sent := (tmp_path / "a").read_bytes()[:40_001])
    rc = ("--transport", "rc", "--timeout", 0.2)
    sender = desk.start("tap0", "10.0.0.1", "--send", "short", *rc)
    receiver = desk.start("eth0", "10.0.0.2", "--receive", "got", "--late", 2, *rc)
    desk.await_up(sender, receiver)
    introduce(sender)
    introduce(receiver)
    assert "rnr_naks" in finish(sender) and "rx_no_receive" in finish(receiver)
    assert (tmp_path / "got").read_bytes() == sent
    assert "is mrc and its peer's rc" in finish(desk.start("tap0", "10.0.0.1", "--send", "short"), 2)


def test_uet_takes_a_file_without_the_senders_card_and_closes_its_context(desk, tmp_path):
    (tmp_path / "short").write_bytes(sent := (tmp_path / "a").read_bytes()[:40_001])
    uet = ("--transport", "uet", "--timeout", 0.5)
    receiver = desk.start("eth0", "10.0.0.2", "--receive", "got", *uet)
    sender = desk.start("tap0", "10.0.0.1", "--send", "short", *uet)
    desk.await_up(sender, receiver)
    introduce(receiver, job=2)
    assert "remote_access_error" in finish(sender, 1)
    introduce(receiver)
    assert "contexts_closed 1" in finish(desk.start("tap0", "10.0.0.1", "--send", "short", "--native", *uet))
    assert "received 40,001" in finish(receiver) and (tmp_path / "got").read_bytes() == sent


def received_packets(desk):
    with open(f"/proc/{desk.bridge.pid}/net/dev") as table:
        return next(int(line.split()[2]) for line in table if "tap0:" in line)


@pytest.mark.parametrize(("address", "own"), [("10.0.0.1", "10.0.0.9/24"), ("fd00::1", "fd00::9/64 nodad")])
def test_linux_finds_the_nic_s_mac_address(desk, address, own):
    end = desk.start("tap0", address, "--receive", "got", "--mac", "02:11:22:33:44:55")
    desk.await_up(end)
    desk.far.ip(f"address add {own} dev eth0")
    ask = (f"neighbour replace {address} dev eth0 use", f"neighbour show {address}")
    until(lambda: "02:11:22:33:44:55 REACHABLE" in desk.far.ip(*ask))
    end.send_signal(signal.SIGTERM)
    assert "received 0" in finish(end)


def test_an_interface_that_cannot_be_used_gets_one_message(desk):
    desk.bridge.ip(
        "tuntap add dev tap1 mode tap user 1", "link set dev tap1 up", "tuntap add dev tap2 mode tap"
    )
    powerless = ("setpriv", "--bounding-set=-net_raw,-net_admin", "--inh-caps=-all")
    cases = {
        "eth0": "needs CAP_NET_RAW",
        "tap1": "needs you to own it",
        "tap2": "is down",
        "tap9": "no interface",
    }
    for interface, message in cases.items():
        said = finish(desk.start(interface, "fd00::1", "--send", "a", before=powerless), 2)
        assert message in said and said.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --send FILE"),
        (["--send", "none"], "cannot read none"),
        (["--send", "mine", "--receive", "mine"], "different files"),
        (["--receive", "none/got"], "cannot write none/got"),
        (["--receive", "got", "--card", "mine"], "would be lost"),
        (["--receive", "got", "--size", "2 GiB"], "--size must be"),
        (["--receive", "got", "--timeout", "nan"], "--timeout must be"),
        (["--receive", "got", "--late", "-1"], "--late must be"),
        (["--receive", "got", "--transport", "roce"], "--transport must be mrc or rc"),
        (["--receive", "got", "--native"], "needs --transport uet"),
        (["--receive", "got", "--transport", "uet", "--late", "1"], "does not apply to UET"),
        (["--receive", "got", "--mac", "ff:ff:ff:ff:ff:ff"], "unicast MAC"),
        (["--receive", "got", "--address", "host0"], "must be an address"),
    ],
)
def test_bad_options_lose_nothing(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["live", "no/such", "--address", "fd00::1", "--card", "own", "--peer", "peer", *options])
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_card_can_be_written_by_hand(tmp_path):
    path, least = tmp_path / "card", {"mac": "02:00:00:00:00:07", "ip": "10.0.0.7", "qp": "0x40"}
    path.write_text(json.dumps(least))
    attributes = read_card(path).attributes
    assert (attributes.number, attributes.ip, attributes.msn) == (64, ip_address("10.0.0.7"), 1)
    for message, text in {
        "not JSON": "qp = 3",
        "format 1": "[]",
        "mac is missing": "{}",
        "did you mean psn": json.dumps(least | {"psm": 1}),
        "qp must be a whole number": json.dumps(least | {"qp": -1}),
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_card(path)
