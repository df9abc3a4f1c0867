"""C programs, in processes of their own, on served hosts."""

import errno
import os
import re
import socket
import subprocess

import pytest

from mrcnic.build.libmrc import SOURCES, write_headers
from mrcnic.capture.decode import decode
from mrcnic.cli import main
from mrcnic_firmware.hardware import Hardware
from tests.sim.frontends.ctl.conftest import Ctl
from tests.sim.frontends.serve.conftest import PATIENCE_S, TWO_HOSTS, until
from tests.sim.plugins.conftest import DCTCP

TRANSFER_BYTES = 400_102
SHORT_RETRIES = ("--set", "nic.ack_timeout=5", "--set", "nic.retry_exponential=1")
LOSSY = """
format = 1
fabric = { hosts = 2, leaves = 0 }
fault = [{ kind = "loss", at = "host0-host1", rate = 0.05 }]
"""


def start_pair(server, programs, roles, hosts=(0, 1), profiles=(0, 0)):
    ends = socket.socketpair()
    with ends[0], ends[1]:
        return [
            server.spawn(programs / "transfer", f"host{host}", role, str(profile), stdin=end)
            for host, role, profile, end in zip(hosts, roles, profiles, ends, strict=True)
        ]


def under_way(pair):
    assert [program.stdout.readline() for program in pair] == ["under way\n"] * 2
    return pair


def output_of(program):
    output, errors = program.communicate(timeout=PATIENCE_S)
    assert (program.returncode, errors) == (0, "")
    return output


def transfer(server, programs, hosts=(0, 1), profiles=(0, 0)):
    sender, receiver = start_pair(server, programs, ("send", "receive"), hosts, profiles)
    assert (output_of(sender), output_of(receiver)) == ("", f"{TRANSFER_BYTES} bytes are right\n")


@pytest.fixture
def lossy(tmp_path):
    (tmp_path / "lossy.toml").write_text(LOSSY)
    return tmp_path / "lossy.toml"


def test_writes_and_immediates_cross_a_lossy_rtl_fabric(serve, programs, lossy):
    server = serve("--check", "--capture", "0", backend="rtl", scenario=lossy)
    transfer(server, programs)
    sender = server.device(0)
    status = until(lambda: (now := sender.status())["at_rest"] and now)
    assert status["frames_lost"] > 0 and status["checked_events"] > 0
    assert Hardware(sender).counter("retransmits") > 0
    said = server.stop()
    rate = re.search(rf"host1: .* received {TRANSFER_BYTES:,} bytes in .* \(([\d.]+) Gb/s\)", said)
    assert 1 < float(rate[1]) < 100
    assert len(list(decode(server.folder / "host0-port0.pcap", False))) > 170


def test_killing_either_side_fails_the_other_and_leaves_a_clean_device(serve, programs, lossy):
    server = serve(*SHORT_RETRIES, backend="rtl", scenario=lossy)
    watchers = [server.device(host) for host in (0, 1)]
    # The memory goes first, then the region and then the QP, and the next write may come at any time.
    refusals = ("remote operation error\n", "remote access error\n", "retries exceeded\n")
    for role, victim, errors in (
        ("flood", 1, refusals),
        ("rest", 1, ["flushed\n"]),
        ("flood", 0, ["flushed\n"]),
    ):
        pair = under_way(start_pair(server, programs, (role, "wait")))
        until(lambda: (now := watchers[1].status())["claimed"] and now["received_bytes"] > 50_000)
        assert len(watchers[victim].describe()["qps"]) == 1
        pair[victim].kill()
        assert output_of(pair[1 - victim]) in errors
        until(lambda: not any(watcher.status()["claimed"] for watcher in watchers))
        tables = watchers[victim].describe()
        assert tables["qps"] == tables["regions"] == []
    transfer(server, programs)
    assert server.stop().count("left 1 of its QPs open") == 3


@pytest.mark.parametrize(
    ("settings", "encapsulation"),
    [("fabric.routing=srv6 fabric.planes=2", "srv6"), ("nic.ip=4 nic.profile=ecp5 nic.first_msn=65530", "")],
)
def test_programs_get_the_fabric_s_settings(serve, programs, settings, encapsulation):
    settings = f"fabric.hosts=4 fabric.leaves=2 fabric.spines=2 {settings}"
    server = serve("--capture", "3", *(f"--set={setting}" for setting in settings.split()))
    transfer(server, programs, hosts=(0, 3))
    server.stop()
    frames = "\n".join(decode(server.folder / "host3-port0.pcap", True)).lower()
    assert "fcbb:bb00" in frames if encapsulation else "10.0.0.4" in frames


def test_programs_get_the_scenario_s_plugin(serve, programs):
    server = serve("--plugin", DCTCP, "--set", "nic.cc=dctcp")
    transfer(server, programs)
    until(lambda: not any(server.device(host).status()["claimed"] for host in (0, 1)))
    under_way(start_pair(server, programs, ("rest", "wait")))
    assert [qp["context"]["cc"] for qp in server.device(0).describe()["qps"]] == [2]


def test_a_folder_may_be_deeper_than_a_socket_s_address_is_long(serve, programs):
    server = serve()
    served = server.folder
    for length in (110, 250):
        (served / ("d" * length)).symlink_to(served)
    server.folder = served / ("d" * 110)
    transfer(server, programs)
    server.folder = served / ("d" * 250)
    _, errors = server.spawn(programs / "calls").communicate(timeout=PATIENCE_S)
    assert os.strerror(errno.ENAMETOOLONG) in errors


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_every_call_keeps_its_promises(serve, programs, backend):
    server = serve(*SHORT_RETRIES, *["--check"] * (backend == "rtl"), backend=backend)
    program = server.spawn(programs / "calls")
    assert program.stdout.readline() == "waiting\n", program.stderr.read()
    server.stop()
    assert output_of(program) == ""


def test_the_companion_has_the_symbol_versions_of_libibverbs(programs):
    def symbols(library):
        listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
        return set(re.findall(r" T (\S+)", listing))

    real = subprocess.check_output(["cc", "-print-file-name=libibverbs.so"], text=True).strip()
    ours = symbols(programs / "libibverbs.so.1")
    assert "ibv_reg_mr_iova2@@IBVERBS_1.8" in ours and ours <= symbols(real)
    declared = set(
        re.findall(r"\b(mrc_\w+)\(", "".join(header.read_text() for header in programs.glob("*.h")))
    )
    assert symbols(programs / "lib_mrc.so") == declared


@pytest.mark.usefixtures("programs")
def test_the_core_needs_no_operating_system_or_c_library(tmp_path):
    write_headers(tmp_path)
    own_headers = subprocess.check_output(["cc", "-print-file-name=include"], text=True).strip()
    flags = (
        "-std=c99 -Os -Wall -Wextra -Werror -ffreestanding -fno-stack-protector -nostdinc -nostdlib -static"
    )
    command = ["cc", *flags.split(), f"-I{own_headers}", f"-I{tmp_path}", *(SOURCES / "core").glob("*.c")]
    subprocess.run([*command, "-Wl,--entry=nic_start", "-o", tmp_path / "core"], check=True)
    assert subprocess.check_output(["nm", "--undefined-only", tmp_path / "core"]) == b""


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("CC", "no-such-cc", "no-such-cc was not found"), ("CFLAGS", "--no-such-flag", "check CC and CFLAGS")],
)
def test_a_build_that_fails_keeps_the_earlier_library(
    tmp_path, monkeypatch, capsys, variable, value, message
):
    (tmp_path / "lib_mrc.so").write_text("earlier")
    monkeypatch.setenv(variable, value)
    with pytest.raises(SystemExit, match="2"):
        main(["libmrc", "--out", str(tmp_path)])
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_ctl_probes_beside_a_program_that_never_rests_and_resets_its_qp(serve, programs, capsys):
    ctl, server = Ctl(capsys), serve(scenario=TWO_HOSTS.with_name("dead-link.toml"))
    sender, _ = under_way(start_pair(server, programs, ("flood", "wait"), hosts=(0, 2)))
    receiver = server.device(2)
    until(lambda: receiver.status()["received_bytes"])
    assert ctl("probe", server.socket(0), "host2", status=1)["faults"] == ["leaf1-spine1"]
    received = receiver.status()["received_bytes"]
    until(lambda: receiver.status()["received_bytes"] > received)
    [qp] = ctl("qps", server.socket(0))["qps"]
    ctl("reset", server.socket(0), qp["qp"])
    assert output_of(sender) == "flushed\n"
