"""The dissector under tshark, on files: held against the independent vectors and against `mrcnic decode`."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from itertools import chain, product
from random import Random

import pytest

from mrcnic.capture.decode import decode
from mrcnic.capture.pcap import PcapWriter
from mrcnic.capture.wireshark import DISSECTOR
from mrcnic.cli import main
from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from
from mrcnic_model import wire
from mrcnic_model.wire import uet
from mrcnic_model.wire.uet_headers import pds_parts, ses_parts
from tests.bench.launch import missing
from tests.vectors import vectors

LOAD = ("-X", f"lua_script:{DISSECTOR}")
# Wireshark's own dissectors show these.
OTHERS = (
    "kind",
    "encap",
    "eth_",
    "outer_",
    "srh_",
    "ip_",
    "ipv4_",
    "udp_",
    "dscp",
    "ecn",
    "hop_",
    "flow_",
    "vlan_",
)
DERIVED = {"usid", "ack_psn", "sacked_psn", "rest", "icrc_ok"}


@pytest.fixture
def tshark(tmp_path):
    """The layers of each frame, of a capture or of a list of frames."""
    program = shutil.which("tshark") or missing("tshark")

    def tshark(capture, *options, load=LOAD):
        if isinstance(capture, list):
            frames, capture = capture, tmp_path / "frames.pcap"
            writer = PcapWriter(capture)
            for frame in frames:
                writer.write(0, frame)
            writer.close()
        command = [program, "-n", "-r", capture, *load, *options, "-T", "json"]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        assert "Lua" not in result.stderr and "_ws.lua.error" not in result.stdout, result.stderr
        return [flatten(frame) for frame in json.loads(result.stdout, object_pairs_hook=tuple)]

    return tshark


def flatten(pairs, found=None):
    found = {} if found is None else found
    for key, value in pairs:
        found.setdefault(key, [])
        flatten(value, found) if isinstance(value, tuple) else found[key].append(value)
    return found


def numbers(frame, name):
    return [int(text, 0) for text in frame.get(f"mrc.{name}", [])]


def assert_same(frame, fields):
    """Every field that is expected is there with its value, and there is no other."""
    expected = {name: value for name, value in fields.items() if not name.startswith(OTHERS)}
    expected = {
        name: value for name, value in expected.items() if value not in (None, "") and name not in DERIVED
    }
    shown = {name[4:]: values[0] for name, values in frame.items() if name.startswith("mrc.") and any(values)}
    shown = {
        name: text.replace(":", "") if name == "payload" else int(text, 0)
        for name, text in shown.items()
        if name not in DERIVED
    }
    if "icrc" in expected:
        expected["icrc"] = int(expected["icrc"], 16)
    if raw := expected.pop("bytes_after_bth", None):
        assert raw.endswith("".join(frame.get("mrc.rest", [])).replace(":", ""))
        shown = {name: value for name, value in shown.items() if name in expected}
    assert shown == expected
    assert numbers(frame, "icrc_ok") == ([] if fields["trimmed"] else [fields.get("icrc_ok", 1)])


def test_every_field_of_every_vector(tshark):
    entries = vectors("mrc")
    frames = tshark([entry["frame"] for entry in entries])
    assert {entry["fields"]["opcode"] for entry in entries} == set(wire.Opcode)
    for entry, frame in zip(entries, frames, strict=True):
        fields = entry["fields"]
        assert_same(frame, fields)
        assert not {"mrc.bad_icrc", "mrc.bad_length", "mrc.bad_opcode"} & set(frame), entry["name"]
        assert ("mrc.was_trimmed" in frame) == fields["trimmed"]
        if "sack_bitmap" in fields:
            first = fields["cack_psn"] + fields["sack_offset"]
            received = [(first + bit) % 2**24 for bit in range(64) if fields["sack_bitmap"] >> bit & 1]
            assert numbers(frame, "sacked_psn") == received
            acknowledged = (fields["cack_psn"] + fields["ack_psn_offset"]) % 2**24
            assert numbers(frame, "ack_psn") == [acknowledged] * (not fields["pr"])
        if entry["name"] == "srv6_write_first_ect1":
            assert fields["outer_ip_dst"] == "2001:db8:1fc8:fd3:5cec:1b64::"
            assert numbers(frame, "usid") == [0x1FC8, 0xFD3, 0x5CEC, 0x1B64]


def test_plain_roce_is_left_to_wireshark(tshark):
    frames = [entry["frame"] for entry in vectors("roce")]
    ours, theirs = tshark(frames), tshark(frames, load=())
    assert sum("infiniband.bth.opcode" in frame for frame in ours) == 14
    unlike = {"frame.protocols": None, "_ws.lua.fake": None}
    for frame, plain in zip(ours, theirs, strict=True):
        assert "mrc" not in frame
        assert frame | unlike == plain | unlike


@pytest.mark.parametrize(
    "fabric",
    [{"routing": "ecmp"}, {"routing": "structured-ev"}, {"routing": "srv6", "srh": "split"}],
    ids=str,
)
def test_a_capture_of_a_run_reads_as_mrcnic_decodes_it(tshark, tmp_path, fabric):
    tables = {
        "fabric": {"hosts": 4, "leaves": 2, "spines": 2, "queue_bytes": 4000} | fabric,
        "nic": {"pmtu": 256, "ip": 4 if fabric["routing"] == "ecmp" else 6},
        "workload": {"kind": "incast", "bytes": 9001, "message_bytes": 3000, "immediate": True},
        "fault": [{"kind": "loss", "at": "spine0", "rate": 0.1}],
    }
    assert run_plan(plan_from(tables, "x"), backend="model", captures=[0], out_dir=tmp_path).ok
    capture = tmp_path / "host0-port0.pcap"
    decoded = [json.loads(line) for line in decode(capture, True)]
    assert {"write_last_imm", "sack", "nack", "ack"} <= {fields["kind"] for fields in decoded}
    assert any(fields["trimmed"] for fields in decoded) and any(fields["rtx"] for fields in decoded)
    for frame, fields in zip(tshark(capture), decoded, strict=True):
        assert_same(frame, fields)


def packet_named(name):
    return wire.decode(next(entry["frame"] for entry in vectors("mrc") if entry["name"] == name))


def test_damage_is_flagged_and_breaks_nothing(tshark):
    sack = packet_named("ipv6_sack_spec_example_7_5_2_2")
    whole = wire.encode(sack)
    short = wire.encode(replace(sack, body=wire.Invalid(bytes(8)), envelope=unsized(sack.envelope)))
    unknown = wire.encode(replace(sack, bth=replace(sack.bth, opcode=0xC0)))
    cuts = [entry["frame"][:end] for entry in vectors("mrc")[::5] for end in range(40, 200, 7)]
    flipped, *frames = tshark([whole[:-9] + b"\x55" + whole[-8:], short, unknown, whole[:-1], *cuts])
    assert "mrc.bad_icrc" in flipped and numbers(flipped, "icrc_ok") == [0]
    assert "mrc.bad_length" in frames[0] and numbers(frames[0], "icrc_ok") == [1]
    assert "mrc.bad_opcode" in frames[1] and "mrc.bad_length" in frames[2]
    assert len(frames) == 3 + len(cuts)


def unsized(envelope, **changes):
    return replace(envelope, **{"udp_length": None, "ip": replace(envelope.ip, length=None)} | changes)


def test_a_nack_of_a_packet_shorter_than_itself_is_whole_behind_a_vlan_tag(tshark):
    nack = packet_named("ipv4_nack_no_pkt_buffer")
    frame = wire.encode(replace(nack, envelope=unsized(nack.envelope, udp_length=40, vlan=5)))
    assert_same(tshark([frame])[0], wire.describe(wire.decode(frame)))


def test_the_preferences_move_the_port_and_the_trim_dscp(tshark):
    write = packet_named("ipv4_write_last_pad3")
    frames = [
        wire.encode(replace(write, envelope=unsized(write.envelope, udp_dport=p))) for p in (4971, 5000)
    ]
    assert ["mrc" in frame for frame in tshark(frames)] == [True, False]
    old, new = tshark(frames, "-o", "mrc.port:5000", "-o", f"mrc.trimmed_dscp:{write.envelope.ip.dscp}")
    assert "mrc" not in old and numbers(new, "trimmed") == [1]
    assert "mrc.icrc_ok" not in tshark(frames, "-o", "mrc.check_icrc:false")[0]


def test_the_command_names_it_and_installs_it(tshark, tmp_path, monkeypatch, capsys):
    def mrcnic(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["wireshark", *arguments])
        return ending.value.code, "".join(capsys.readouterr())

    assert mrcnic() == (0, f"{DISSECTOR}\n")
    frames = [vectors("mrc")[0]["frame"]]
    assert "mrc" not in tshark(frames, load=())[0]
    monkeypatch.setenv("HOME", str(tmp_path))
    assert mrcnic("--install")[0] == 0
    assert "mrc" in tshark(frames, load=())[0]
    monkeypatch.setenv("HOME", str(tmp_path / "frames.pcap"))
    status, message = mrcnic("--install")
    assert status == 2 and "tshark -G folders" in message


def assert_same_uet(frame, fields):
    expected = {name: value for name, value in fields.items() if not name.startswith(OTHERS)}
    expected["rest"] = expected.pop("bytes_after_pds", None)
    expected = {name: value for name, value in expected.items() if value not in (None, "")}
    if "crc" in expected:
        expected |= {"crc": int(expected["crc"], 16), "crc_ok": 1}
    shown = {name[4:]: values[0] for name, values in frame.items() if name.startswith("uet.") and any(values)}
    as_bytes = ("payload", "rest")
    assert {
        n: text.replace(":", "") if n in as_bytes else int(text, 0) for n, text in shown.items()
    } == expected


def test_every_field_of_every_vector_of_uet(tshark):
    entries = vectors("uet")
    for entry, frame in zip(entries, tshark([entry["frame"] for entry in entries]), strict=True):
        assert_same_uet(frame, entry["fields"])


def test_every_type_and_header_of_uet_reads_as_mrcnic_decodes_it_and_damage_is_flagged(tshark):
    random, frames = Random(1), []
    for kind, following in product(range(16), range(8)):
        packet = uet.decode(vectors("uet")[random.choice([0, 1, 6])]["frame"])
        packet.headers, packet.envelope = uet.Headers(pds_type=kind), unsized(packet.envelope)
        for part in chain(pds_parts(packet.headers), ses_parts(packet.headers)):
            part.unpack(random.randbytes(part.size), packet.headers)
            packet.headers.pds_type, packet.headers.opcode = kind, random.choice([1, 3, 6])
            if "next_hdr" in vars(packet.headers):
                packet.headers.next_hdr = following
        frames.append(uet.encode(replace(packet, payload=random.randbytes(9))))
    cuts = [frame[:end] for frame in frames[::9] for end in range(34, len(frame), 11)]
    flipped, *read = tshark([frames[20][:-1] + b"?", *frames, *cuts])
    for raw, frame in zip(frames, read, strict=False):
        assert_same_uet(frame, wire.describe(uet.decode(raw)))
    assert "uet.bad_crc" in flipped and "uet.bad_length" in read[-1]
