"""Programs of `mrc_ctl.h`, beside those whose QPs use their profiles."""

import json
import re
import subprocess
from ipaddress import IPv6Address

import pytest

from mrcnic.capture.decode import decode
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.commands import EV, Op
from tests.sim.frontends.ctl.conftest import FABRIC, dead
from tests.sim.frontends.serve.conftest import TWO_HOSTS, until
from tests.sim.frontends.serve.test_programs import output_of, start_pair, transfer, under_way

BACKENDS = ["model", pytest.param("rtl", marks=pytest.mark.signoff)]
PEER = "fd00::3"
DEAD_LINK = TWO_HOSTS.with_name("dead-link.toml")


@pytest.fixture(params=BACKENDS)
def served(request, serve):
    options = ["--check"] * (request.param == "rtl")
    return lambda *more, **named: serve(*options, *more, backend=request.param, **named)


def start(server, *command):
    return server.spawn(*command, stdin=subprocess.PIPE)


def lines_until(program, last):
    lines = []
    while last not in (line := program.stdout.readline()):
        assert line, program.stderr.read()
        lines.append(line.strip())
    return lines


def go_on(program):
    program.stdin.write("\n")
    program.stdin.flush()


def listed(lines, profile):
    """The state of each EV."""
    return {words[4]: words[5] for words in map(str.split, lines) if words[:2] == ["profile", str(profile)]}


def writes_sent(server, host=0, port=0):
    frames = map(json.loads, decode(server.folder / f"host{host}-port{port}.pcap", True))
    return [
        each
        for each in frames
        if each["ip_src"].endswith(f"::{host + 1}") and "rkey" in str(each).replace("_", "")
    ]


def entropies(frames):
    return {f"{frame['flow_label'] << 16 | frame['udp_sport']:#010x}" for frame in frames}


def is_free(server, *hosts):
    return not any(server.device(host).status()["claimed"] for host in hosts)


@pytest.mark.parametrize("example", ["explicit_evs", "generated_evs"])
def test_writes_take_the_evs_that_an_example_allows(served, programs, example):
    server = served("--capture=0", "--set=fabric.routing=ecmp", scenario=DEAD_LINK)
    controller = start(server, programs / example, "host0")
    lines = lines_until(controller, "Press Enter")
    evs = listed(lines, 1)
    denied = {ev for ev in evs if evs[ev] == "denied"}
    if example == "explicit_evs":
        assert list(evs) == [f"{n * 0x10001:#010x}" for n in (*range(64), *range(192, 224), *range(96, 128))]
        assert denied == set(list(evs)[32:64])
    else:
        assert len(evs) == 128 and denied == {ev for ev in evs if int(ev, 16) & 0xFF >= 180} != set()
        stacks = listed(lines, 2)
        assert len(stacks) == 128 and all(
            re.fullmatch("fcbb:bb00:1..:2..:3..:4..::", each) for each in stacks
        )
        assert "field of 16 bits: 0x400, with 0 to 255 under 0xff" in lines

    transfer(server, programs, profiles=(1, 0))
    until(lambda: is_free(server, 0, 1))
    assert output_of(controller) == ""
    sender, _ = start_pair(server, programs, ("send", "receive"), profiles=(1, 0))
    assert "Invalid argument" in sender.stderr.read()
    assert "the EV profile 1 is not ONLINE" in server.stop()
    used = entropies(writes_sent(server))
    assert len(used) > 20 and used <= set(evs) - denied


def test_probes_find_the_dead_paths(served, programs):
    server = served(scenario=DEAD_LINK)
    # A probe to a neighbour turns at the leaf. The others go by spine0 and by spine1, whose way down is dead.
    paths = [("fd00::2", "fcbb:bb00:e001::"), ("fd00::2", "0x12345678")]
    paths += [(PEER, f"fcbb:bb00:e00{uplink}:e001:e000::") for uplink in (2, 3)]
    output = output_of(
        server.spawn(programs / "ev_probes", "host0", *(word for path in paths for word in path))
    )
    answers = {
        int(id): int(ns) for id, ns in re.findall(r"probe (\d+) came back on port 1 after (\d+) ns", output)
    }
    assert {1, 2} <= set(answers) and 4 not in answers and f"{len(answers)} of 4 were" in output
    assert 500 < answers[1] < server.device(0).describe()["base_rtt_ns"]
    assert server.device(0).status()["now_ns"] >= 2_000_000


def test_events_tell_of_a_path_that_dies_and_comes_back(served, programs, tmp_path):
    (tmp_path / "flaky.toml").write_text(FABRIC + 'routing = "srv6"\n' + dead("leaf1-spine1", until_us=1000))
    server = served("--set", "nic.evs=2", "--set", "nic.min_active_evs=1", scenario=tmp_path / "flaky.toml")
    watcher = start(server, programs / "ev_events", "host0", "0")
    lines_until(watcher, "Watching")
    pair = under_way(start_pair(server, programs, ("flood", "wait"), hosts=(0, 2)))
    path = f"profile 0 port 1 {IPv6Address('fcbb:bb00:e003:e001:e000::')}"
    assert watcher.stdout.readline() == f"{path} bad\n"
    assert server.device(0).status()["now_ns"] < 1_000_000
    assert watcher.stdout.readline() == f"{path} good\n"
    assert server.device(0).status()["now_ns"] > 1_000_000 and pair[0].poll() is None
    assert output_of(watcher) == ""


def test_a_full_cq_counts_the_events_that_it_drops(serve, programs):
    server = serve(scenario=DEAD_LINK)
    watcher, small = (
        start(server, programs / "ev_events", "host0", "0"),
        start(server, programs / "control", "overrun"),
    )
    lines_until(watcher, "Watching")
    for dropped in (0, 1):
        lines_until(small, "waiting")
        pair = under_way(start_pair(server, programs, ("flood", "wait"), hosts=(0, 2)))
        assert watcher.stdout.readline().endswith(" bad\n")
        for program in pair:
            program.kill()
        # No QP holds the EV bad any longer.
        assert watcher.stdout.readline().endswith(" good\n")
        until(lambda: is_free(server, 0, 2))
        go_on(small)
        assert small.stdout.readline() == f"{dropped} dropped\n"
    assert output_of(small) == ""


def test_every_call_of_a_controller_keeps_its_promises(served, programs):
    server = served("--set", "fabric.planes=2", "--capture", "0")
    program, device = start(server, programs / "control"), server.device(0)
    nic = Hardware(device)

    def evs():
        [qp] = device.describe()["qps"]
        for ev in qp["evs"]:
            nic.load(Op.QUERY_EV, qp["index"], EV, port=ev["port"], k=ev["k"])
            yield ev["port"], ev["entropy"], nic.read("ev_report")["denied"]

    lines_until(program, "port 1 is disabled")
    assert nic.read("fabric")["denied_ports"] == 1
    go_on(program)
    lines_until(program, "0xc001 is denied")
    assert list(evs()) == [(0, 0xC000, 0), (0, 0xC001, 1), (1, 0xC002, 0), (1, 0xC003, 0)]
    go_on(program)
    lines_until(program, "0xc003 replaced")
    assert list(evs()) == [(0, 0xC000, 0), (0, 0xC001, 0), (1, 0xC002, 1), (1, 0xAD003, 0)]
    for window in (20480, 10240):
        go_on(program)
        lines_until(program, f"at most {window}")
        described = device.describe()
        [qp], profiles = described["qps"], {each["index"]: each for each in described["cc_profiles"]}
        assert (qp["context"]["cc_profile"], profiles[2]["max_cwnd"], profiles[2]["gamma"]) == (
            2,
            window,
            128,
        )
        assert 0 < nic.query_qp(qp["index"])["cwnd"] <= window < profiles[0]["max_cwnd"]
    go_on(program)
    assert output_of(program) == ""

    until(lambda: is_free(server, 0, 1))
    assert nic.read("fabric")["denied_ports"] == 2, "what a controller has set outlives the program"
    assert "gamma must be 0 to 1, not 2" in server.stop()
    assert entropies(writes_sent(server, port=0)[:1]) == {"0x0000c000"}, "nothing left by the disabled port"
    assert "0x000ad003" in entropies(writes_sent(server, port=1))
