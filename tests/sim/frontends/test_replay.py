"""`mrcnic replay` on our own captures, sound and tampered with, and on frames from independent encoders."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from mrcnic.capture.pcap import PcapWriter, read_capture
from mrcnic.cli import main
from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from mrcnic.scenario.load import plan_from
from mrcnic_model.wire import Ack, Nack, Opcode, RcWrite, Sack, Write, decode, encode
from mrcnic_model.wire.roce import SEQUENCE_NAK
from tests.bench.launch import require_verilator
from tests.vectors import vectors

CAPTURES = Path(__file__).parents[1] / "capture" / "captures"
SIZE = 150_000
INCAST = f"""
[fabric]
hosts = 4
leaves = 2
spines = 2
queue_bytes = 20000
[nic]
initial_psn = 16777200
first_msn = 65534
[[flow]]
src = 2
dst = 0
bytes = {SIZE}
message_bytes = 10000
immediate = true
[[flow]]
src = 1
dst = 0
bytes = {SIZE}
[[fault]]
kind = "duplicate"
at = "host2"
rate = 0.1
"""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """At the receiver of an incast, with trims, duplicates and reordering."""
    folder = tmp_path_factory.mktemp("incast")
    (folder / "incast.toml").write_text(INCAST)
    assert run_plan(load_plan(folder / "incast.toml"), backend="model", captures=[0], out_dir=folder).ok
    return folder / "host0-port0.pcap"


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(*words, status=0, backend="model", as_json=True):
        with pytest.raises(SystemExit) as ending:
            main(
                [
                    "replay",
                    "--backend",
                    backend,
                    "--out",
                    str(tmp_path),
                    *map(str, words),
                    *["--json"] * as_json,
                ]
            )
        out, err = capsys.readouterr()
        assert ending.value.code == status, out + err
        return err if status == 2 else json.loads(out) if as_json else out

    return replay


def write(path, frames):
    with closing(PcapWriter(path)) as writer:
        for number, frame in enumerate(frames):
            writer.write(1000 * number, frame)
    return path


def packets(path):
    return [decode(frame) for _, frame in read_capture(path)]


def test_the_rtl_answers_our_own_capture_as_its_responder_did(capture, replay, tmp_path):
    require_verilator()
    connections = replay(capture, backend="rtl")["connections"]
    placed = {each["requester"]: (each["placed_bytes"], each["immediates"]) for each in connections}
    assert placed == {"fd00::3": (SIZE, 15), "fd00::2": (SIZE, 0)}
    assert all(each["differences"] == [] and len(each["placed"]) == 1 for each in connections)
    reasons = {reason["counter"] for each in connections for reason in each["not_taken"]}
    assert reasons == {"rx_trimmed", "rx_duplicates"}
    theirs = [encode(packet) for packet in packets(capture) if isinstance(packet.body, Ack | Sack | Nack)]
    assert sorted(map(encode, packets(tmp_path / "replies.pcap"))) == sorted(theirs)


def tampered(capture, folder, kind, change, place=2):
    """The traffic of host 2, in which `change` has altered one packet. It may return another frame."""
    own = [each for each in packets(capture) if 3 in (each.envelope.ip.src[-1], each.envelope.ip.dst[-1])]
    victim = [each for each in own if isinstance(each.body, kind)][place]
    instead = change(victim)
    return write(
        folder / "in.pcap", [instead if instead and each is victim else encode(each) for each in own]
    )


def add(part, name, amount):
    return lambda packet: setattr(getattr(packet, part), name, getattr(getattr(packet, part), name) + amount)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        (Write, lambda packet: setattr(packet.body, "dma_len", 99), "NAK (invalid_request): a write_"),
        (Write, lambda packet: encode(packet)[:200], "Passed over 1 frame: shorter than"),
        (Write, lambda packet: encode(packet)[:-4] + b"junk", "dropped: the iCRC is wrong"),
        (Write, lambda packet: setattr(packet.bth, "psn", 5000), "the PSN is beyond the MPR"),
        (Write, add("bth", "pkey", -1), "the P_Key is not the QP's"),
        (Ack, add("body", "aeth_msn", 1), "has another MSN"),
        (
            Ack,
            lambda packet: setattr(packet.body, "syndrome", 0x62),
            "only theirs sends a NAK (remote_access)",
        ),
        (Sack, lambda packet: setattr(packet.body, "cack_psn", 900), "theirs acknowledges up to PSN 900"),
        (Sack, add("body", "entropy", 1), "echoes another entropy"),
        (Nack, lambda packet: setattr(packet.body, "nack_psn", 700), "only ours sends a NACK (trimmed"),
    ],
)
def test_it_says_what_is_wrong_with_a_sender_or_a_responder(capture, replay, tmp_path, kind, change, message):
    assert message in replay(tampered(capture, tmp_path, kind, change), status=1, as_json=False)


def test_options_override_what_the_capture_suggests(capture, replay):
    [first, _] = replay(capture)["connections"]
    assert {type(value) for value in first["settings"].values()} == {int}
    [extent], only = first["placed"], ("--responder", "fd00::1", "--qp", first["qp"])
    region = f"{extent['key']}:{extent['address']:#x}"
    assert replay(capture, *only, "--region", f"{region}:{SIZE}")["connections"] == [first]
    [eager] = replay(capture, *only, "--set", "sack_bytes=1")["connections"]
    assert eager["replies"]["sack"] > first["replies"]["sack"] and eager["differences"] == []
    for options, message in (
        (["--region", f"{region}:{SIZE - 1}"], f"has {SIZE - 1:,} bytes from"),
        (["--set", "pmtu=1024"], "at a PMTU of 1024"),
        (["--set", "psn=16777199"], "ours never took 16777199"),
    ):
        assert message in replay(capture, *only, *options, status=1, as_json=False)


def test_the_rtl_takes_every_request_of_the_vectors(replay, tmp_path):
    require_verilator()
    entries = vectors("mrc")
    frames = [entry["frame"] for entry in entries]
    summary = replay(write(tmp_path / "in.pcap", frames), backend="rtl")
    replies = (Opcode.ACK, Opcode.SACK, Opcode.NACK, Opcode.ENDPOINT_RESPONSE)
    requests = [entry["fields"] for entry in entries if entry["fields"]["opcode"] not in replies]
    assert len(summary["connections"]) == len(requests) > 20
    for fields, each in zip(requests, summary["connections"], strict=True):
        assert (each["qp"], each["placed_bytes"]) == (fields["dest_qp"], len(fields.get("payload", "")) // 2)
        assert each["taken"] != fields["trimmed"]
        assert each["replies"] or not (fields["ack_req"] or fields["trimmed"] or "payload" not in fields)
    assert sum(summary["passed_over"].values()) == len(frames) - len(requests)


def test_bad_input_gets_one_message_and_loses_nothing(capture, replay, tmp_path):
    earlier = write(tmp_path / "replies.pcap", [bytes(60)])
    contents = earlier.read_bytes()
    for message, *words in (
        ("would replace that capture", earlier),
        ("No such file", tmp_path / "none"),
        ("check --udp-port", capture, "--udp-port", 1),
        ("3 cut frames; capture without a snap length", CAPTURES / "headers-only.pcap"),
        ("for that --responder and --qp", capture, "--qp", 3),
        ("did you mean psn?", capture, "--set", "psm=1"),
        ("pmtu must be one of", capture, "--set", "pmtu=1500"),
        ("mpr must be a multiple", capture, "--set", "mpr=0"),
        ("must be KEY:ADDRESS:BYTES", capture, "--region", "1:2"),
    ):
        assert message in replay(*words, status=2)
    assert earlier.read_bytes() == contents


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_the_transport_is_told_from_the_frames(replay, backend):
    if backend == "rtl":
        require_verilator()
    summary = replay(CAPTURES / "rc-writes.pcap", CAPTURES / "any-interface.pcap", backend=backend)
    found = {each["transport"]: (each["placed"], each["differences"]) for each in summary["connections"]}
    placed = [{"key": 0x101, "address": 0x7F0040004AD5, "bytes": 700}]
    assert found == {"rc": (placed, []), "mrc": (placed, [])} and not summary["passed_over"]


def test_the_rc_requests_of_the_vectors_are_taken(replay, tmp_path):
    frames = [entry["frame"] for entry in vectors("roce") if entry["fields"]["kind"].startswith("write")]
    connections = replay(write(tmp_path / "in.pcap", frames))["connections"]
    assert [(each["placed_bytes"], each["immediates"]) for each in connections] == [(523, 1)] * 2


def captured_rc(folder, faults):
    """Two QPs of one pair with the same PSNs."""
    scenario = {
        "fabric": {"hosts": 2, "leaves": 1},
        "nic": {"transport": "rc", "qps_per_pair": 2, "pmtu": 1024, "initial_psn": 16777200},
        "flow": [{"bytes": SIZE, "message_bytes": 10_000, "immediate": True, "qp": qp} for qp in (0, 1)],
        "fault": faults,
    }
    assert run_plan(plan_from(scenario, "rc"), backend="model", captures=[1], out_dir=folder).ok
    return folder / "host1-port0.pcap"


@pytest.fixture(scope="module")
def rc_capture(tmp_path_factory):
    return captured_rc(tmp_path_factory.mktemp("rc"), [{"at": "host0", "rate": 0.02}])


def test_rc_with_losses_is_answered_as_it_was(rc_capture, replay):
    connections = replay(rc_capture)["connections"]
    assert [(each["placed_bytes"], each["immediates"]) for each in connections] == [(SIZE, 15)] * 2
    assert all(each["differences"] == [] and len(each["placed"]) == 1 for each in connections)
    assert any(each["replies"].get("nak_psn_sequence") for each in connections)


def test_rc_may_be_captured_from_the_middle_of_a_message(replay, tmp_path):
    every = packets(captured_rc(tmp_path, []))
    start = next(at for at, each in enumerate(every) if at > len(every) // 2 and each.bth.opcode == 0x07)
    connections = replay(write(tmp_path / "in.pcap", map(encode, every[start:])))["connections"]
    assert all(each["settings"]["msn"] > 1 and each["placed_bytes"] for each in connections)


def test_it_says_what_is_wrong_in_rc(rc_capture, replay, tmp_path):
    def says(frames, *options):
        return replay(write(tmp_path / "in.pcap", map(encode, frames)), *options, status=1, as_json=False)

    every = packets(rc_capture)
    assert "NAK (remote_access): 10,000 bytes at" in says(every, "--region", "1:0:1")
    assert "has another MSN" in says(every, "--set", "msn=2")
    unsent = [each for each in every if not (isinstance(each.body, RcWrite) and each.bth.psn == 5)]
    assert "an earlier PSN had not come" in says([each for each in unsent if isinstance(each.body, RcWrite)])
    silent = [each for each in every if getattr(each.body, "syndrome", 0) != SEQUENCE_NAK]
    assert "only ours sends a NAK (psn_sequence)" in says(silent)
    assert "send_only is no request here" in says(packets(CAPTURES / "send-and-read.pcap"))
