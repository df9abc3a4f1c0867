"""`mrcnic serve` and its protocol, from Python."""

import errno
import json
import os
import signal
import socket
import stat
import time
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from mrcnic.capture.decode import decode
from mrcnic.cli import main
from mrcnic.frontends.serve.errors import Refusal
from mrcnic.frontends.serve.memory import PAGE_BYTES, ProgramMemory
from mrcnic_firmware import DriverError, Nic, QpOptions, ServedDevice, Status, Write
from mrcnic_firmware.hardware import Hardware
from mrcnic_firmware.socket_protocol import REPLY, REQUEST, VERSION, Request
from mrcnic_hw.abi.commands import EV, QP_CONTEXT, REGION, Op, QpState
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import LAYOUT, NIC_REGISTERS, nic_registers
from mrcnic_hw.abi.records import Access
from mrcnic_hw.abi.rings import Event
from tests.sim.frontends.serve.conftest import PATIENCE_S, TWO_HOSTS, until

HELLO = REQUEST.pack(Request.HELLO, VERSION, LAYOUT, 0)
COMMAND = NIC_REGISTERS["command"]


def connect(server):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE_S)
    connection.connect(str(server.socket(0)))
    return connection


def connected_nics(server, options=None):
    devices = [server.device(host, memory_bytes=1 << 20) for host in (0, 1)]
    nics = [
        Nic(device, mac=2 << 40 | n, ipv4=f"10.0.0.{n}", ipv6=f"fd00::{n}")
        for n, device in enumerate(devices, 1)
    ]
    cqs = [nic.create_cq() for nic in nics]
    qps = [nic.create_qp(cq, options) for nic, cq in zip(nics, cqs, strict=True)]
    qps[0].connect(qps[1].attributes)
    qps[1].connect(qps[0].attributes)
    nics[1].ports_up()
    return devices, nics, cqs, qps


def write_greeting(nics, cqs, qps):
    source, sink = nics[0].allocate(5), nics[1].allocate(5, remote_write=True)
    source.write(b"hello")
    places = {"local_address": source.address, "remote_address": sink.address}
    qps[0].post(Write(length=5, local_key=source.key, remote_key=sink.key, **places))
    assert until(cqs[0].poll)[0].status is Status.OK and sink.read() == b"hello"


def test_a_controller_works_beside_the_python_driver(serve):
    server = serve()
    devices, nics, cqs, qps = connected_nics(server)
    qp = qps[0]
    with pytest.raises(DriverError, match="another program is using it"):
        server.device(0, memory_bytes=4096)
    controller = server.device(0)
    own, other = Hardware(devices[0]), Hardware(controller)

    write_greeting(nics, cqs, qps)

    described = controller.describe()
    assert described["nodes"] == ["host0", "host1"] and described["links"] == [[0, 0, 1, 0]]
    [entry] = described["qps"]
    assert (entry["index"], entry["context"]["remote_ip"]) == (qp.index, described["addresses"][1])

    # The controller's commands fall between the program's argument and its command, and its query and report.
    for address, word in zip(REGION.addresses, words_of(REGION, enabled=1, key=9, size=77), strict=True):
        devices[0].write_register(address, word)
    own.write("command", op=Op.QUERY_QP, index=qp.index)
    own.read("links")
    other.load(Op.SET_REGION, 8, REGION, enabled=1, key=8, size=1)
    assert other.query_qp(qp.index + 1)["send_state"] == QpState.RESET
    own.write("command", op=Op.SET_REGION, index=9)
    assert own.read("report")["send_state"] == QpState.READY
    assert {(8, 1), (9, 77)} <= {(each["key"], each["size"]) for each in controller.describe()["regions"]}

    other.load(Op.PROBE_EV, qp.index, EV, id=1234)
    [answer] = until(controller.events)
    assert (answer["event"], answer["immediate"] & 0xFFFF) == (Event.EV_PROBE_ANSWER, 1234)
    assert controller.events() == []


def words_of(record, **fields):
    return [record.pack(**fields) >> 32 * place & 0xFFFFFFFF for place in range(record.words)]


def test_bad_clients_harm_nobody_else(serve):
    server = serve()
    malformed = {
        "did not begin with HELLO": b"GET / HTTP/1.1\r\n" * 2,
        "no request 99": HELLO + REQUEST.pack(99, 0, 0, 0),
        "can be read at 0x1.": HELLO + REQUEST.pack(Request.READ, 1, 4, 0),
        "can be read at 0xfffffff0": HELLO + REQUEST.pack(Request.READ, 0xFFFFFFF0, 2**64 - 1, 0),
        "can be read at 0x2000": HELLO + REQUEST.pack(Request.READ, 0, 16384, 0),
        "takes 0x1 at 0x102000": HELLO + REQUEST.pack(Request.WRITE, 0x2000 + 64 * 0x4000, 1, 0),
        "takes 0x100000000": HELLO + REQUEST.pack(Request.WRITE, COMMAND.offset, 1 << 32, 0),
        "no command 15": HELLO + REQUEST.pack(Request.WRITE, COMMAND.offset, COMMAND.pack(op=15), 0),
        "SET_EV has port 7": HELLO
        + REQUEST.pack(Request.WRITE, EV.offset, EV.pack(port=7), 0)
        + REQUEST.pack(Request.WRITE, COMMAND.offset, COMMAND.pack(op=Op.SET_EV), 0),
        "without a file": HELLO + REQUEST.pack(Request.CLAIM, 0, 0, 0),
        "above the 131,072": HELLO + REQUEST.pack(Request.MODIFY, 1 << 31, 0, 0),
        "has no attributes": HELLO + REQUEST.pack(Request.QUERY, 0, 0, 0),
        "no whole records": HELLO + REQUEST.pack(Request.PROBES, 1, 0, 0) + b"x",
        "behind a WATCH": HELLO + REQUEST.pack(Request.WATCH, 0, 0, 0) * 2,
    }
    for message in malformed.values():
        with connect(server) as connection, suppress(ConnectionResetError):
            connection.sendall(message)
            while connection.recv(4096):
                pass

    with connect(server) as refused, connect(server) as half, connect(server) as deaf:
        refused.sendall(REQUEST.pack(Request.HELLO, VERSION + 1, LAYOUT, 0))
        assert REPLY.unpack(refused.recv(REPLY.size))[0] == errno.EPROTONOSUPPORT
        refused.sendall(HELLO)
        refused.recv(4096)
        refused.sendall(REQUEST.pack(Request.MAP, 1, 0, 4096))
        assert REPLY.unpack(refused.recv(REPLY.size))[0] == errno.EPERM
        half.sendall(HELLO[:5])
        deaf.sendall(HELLO + REQUEST.pack(Request.DESCRIBE, 0, 0, 0) * 2000)
        assert connected_nics(server)[3][0].query()["send_state"] is QpState.READY
    said = server.stop(signal.SIGTERM)
    assert [reason for reason in malformed if reason not in said] == []


def test_it_sleeps_when_idle_and_keeps_its_sockets_to_itself(serve, capsys):
    server = serve()
    assert stat.S_IMODE(server.socket(0).stat().st_mode) == 0o600
    devices, *_ = connected_nics(server)
    until(lambda: devices[0].status()["at_rest"])

    def activity():
        state, *fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
        return state, sum(map(int, fields[10:12]))

    until(lambda: activity()[0] == "S")
    before = activity()
    time.sleep(0.5)
    assert activity() == before

    with pytest.raises(SystemExit, match="2"):
        main([str(word) for word in server.command[3:]])
    assert "is being served already" in capsys.readouterr().err
    assert server.device(1).status()["claimed"]

    server.process.kill()
    server.process.wait()
    with pytest.raises(DriverError, match="the connection has ended"):
        devices[0].status()
    server.start()
    server.stop()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "host1.sock is in the way"),
        (["--capture", "2"], "hosts 0 to 1"),
        (["--out", "x" * 99], "shorter"),
        (["--set", "nic.transport=rc"], "speak only MRC"),
    ],
)
def test_bad_input_loses_nothing(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    Path("host1.sock").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main(["serve", str(TWO_HOSTS), "--backend", "model", "--out", ".", *options])
    assert message in capsys.readouterr().err
    assert Path("host1.sock").read_text() == "mine" and not Path("host0.sock").exists()


def test_the_nic_reaches_no_byte_that_is_not_mapped(tmp_path):
    file = os.open(tmp_path / "program", os.O_RDWR | os.O_CREAT)
    os.write(file, b"secretPUBLICsecret")
    memory = ProgramMemory(range(1 << 20, (1 << 20) + 8 * PAGE_BYTES))
    memory.open(file)
    writable, constant = memory.map(6, 6, writable=True), memory.map(6, 6, writable=False)

    assert memory.read(writable - 6, 18) == (bytes(6) + b"PUBLIC" + bytes(6), 6)
    assert memory.read(writable + 6, 6) == (bytes(6), 0)
    assert [memory.write(at, b"xx") for at in (writable - 1, writable + 5, constant, writable)] == [
        0,
        0,
        0,
        2,
    ]
    memory.unmap(writable)
    assert memory.write(writable, b"yy") == 0 and memory.read(writable, 2) == (bytes(2), 0)
    assert os.pread(file, 99, 0) == b"secretxxBLICsecret"

    # The address that was freed comes back only when there is no other.
    assert [memory.map(6, 6, writable=True) == writable for _ in range(2)] == [False, True]
    with pytest.raises(Refusal):
        memory.map(6, 6, writable=True)
    memory.close()


def test_a_program_that_writes_nonsense_leaves_a_clean_device(serve):
    server, random = serve(), Random(1)
    writable = [
        at
        for each in nic_registers(NicConfig(vlan=0))
        if each.access not in (Access.READ, Access.CONSTANT)
        for at in each.addresses
    ]
    for _ in range(6):
        with ServedDevice(server.socket(0), memory_bytes=1 << 16) as device, suppress(DriverError):
            for address in writable * 20:
                word = random.getrandbits(32)
                if address == COMMAND.offset:
                    word = COMMAND.pack(op=random.choice(list(Op)), index=random.randrange(2))
                device.write_register(address, word & ~7 if address == EV.offset else word)
            device.read_register(0)
    write_greeting(*connected_nics(server)[1:])
    assert "because its SET_QP has" in server.stop()


def test_a_client_that_knows_no_roce_gets_mrc_beside_one_that_speaks_rc(serve):
    server = serve("--set", "nic.config.roce=1", "--capture", "0")
    write_greeting(*connected_nics(server, QpOptions(transport="rc"))[1:])
    # As the C library does, it sets a QP and never writes `qp_transport`.
    plain, spare = Hardware(server.device(0)), 9
    plain.load(Op.SET_QP, spare, QP_CONTEXT, enabled=1, local_qpn=spare, remote_mac=2 << 40 | 2, ipv6=1)
    plain.load(Op.PROBE_EV, spare, EV)
    until(lambda: plain.counter("tx_frames") == 2 and server.device(0).status()["at_rest"])
    server.stop()
    frames = [json.loads(line) for line in decode(server.folder / "host0-port0.pcap", True)]
    assert [frame["udp_dport"] for frame in frames] == [4791, 4791, 4971]
