"""What capture tools and mirror ports write. Scapy does the wrapping, and tshark names the opcodes."""

import bz2
import gzip
import json
import lzma
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III, ERSPAN_PlatformSpecific
from scapy.contrib.geneve import GENEVE
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import IP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrHopByHop
from scapy.layers.l2 import GRE, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from mrcnic.capture.decode import decode
from mrcnic.capture.pcap import read_capture
from mrcnic.capture.unwrap import LINK_TYPES, unwrap
from mrcnic.errors import InputError
from mrcnic_model import wire
from mrcnic_model.wire.infiniband import ROCE_NAMES
from tests.bench.launch import missing
from tests.model.packets import write_packet
from tests.sim.capture.test_pcap import block
from tests.vectors import vectors

CAPTURES = Path(__file__).with_name("captures")
FRAME = wire.encode(write_packet(4))
PACKET, SOURCE = FRAME[14:], FRAME[6:12]
ETHER = Ether(src="02:00:00:00:01:01", dst="02:00:00:00:01:02")
OWN = Ether(dst=FRAME[:6].hex(":"), src=SOURCE.hex(":"))
V4, V6 = ETHER / IP(src="192.0.2.1", dst="192.0.2.2"), ETHER / IPv6(src="2001:db8::1", dst="2001:db8::2")
ERSPAN = V4 / GRE(proto=0x88BE, seqnum_present=1) / ERSPAN_II(ver=1)
NO_MACS = {"eth_dst": None, "eth_src": None}
# The link type, the record, and the fields that differ from those of the plain frame.
WRAPPINGS = {
    "fcs": (1 | 0x24000000, FRAME + zlib.crc32(FRAME).to_bytes(4, "little"), {}),
    "cooked": (113, CookedLinux(lladdrlen=6, src=SOURCE, proto=0x800) / PACKET, {"eth_dst": None}),
    "cooked-2": (276, CookedLinuxV2(lladdrlen=6, src=SOURCE, proto=0x800) / PACKET, {"eth_dst": None}),
    "cooked-vlan": (
        113,
        CookedLinux(proto=0x8100) / Dot1Q(vlan=5, prio=3, type=0x800) / PACKET,
        NO_MACS | {"vlan_id": 5, "vlan_pcp": 3},
    ),
    "raw": (101, PACKET, NO_MACS),
    "ipv4": (228, PACKET, NO_MACS),
    "loopback": (0, b"\2\0\0\0" + PACKET, NO_MACS),
    "qinq": (
        1,
        OWN / Dot1AD(vlan=7) / Dot1Q(vlan=5, prio=3, type=0x800) / PACKET,
        {"outer_vlan_id": 7, "vlan_id": 5, "vlan_pcp": 3},
    ),
    "mpls": (1, OWN / MPLS(label=99, s=1) / PACKET, {}),
    "erspan-1": (1, V4 / GRE(proto=0x88BE) / FRAME, {}),
    "erspan-2": (1, ERSPAN / FRAME, {}),
    "erspan-3": (1, V6 / GRE(proto=0x22EB, seqnum_present=1) / ERSPAN_III(ver=2) / FRAME, {}),
    "erspan-3-platform": (
        1,
        V4 / GRE(proto=0x22EB) / ERSPAN_III(o=1) / ERSPAN_PlatformSpecific() / FRAME,
        {},
    ),
    "erspan-3-ip": (1, V4 / GRE(proto=0x22EB) / ERSPAN_III(ft=2) / PACKET, NO_MACS),
    "gre": (1, V4 / GRE(proto=0x6558, chksum_present=1, key_present=1) / FRAME, {}),
    "gre-ip": (1, V6 / IPv6ExtHdrHopByHop() / GRE(proto=0x800) / PACKET, NO_MACS),
    "ip-in-ip": (1, ETHER / IP(src="192.0.2.1", proto=4, options=[IPOption_NOP()]) / PACKET, NO_MACS),
    "vxlan": (1, V4 / UDP(dport=4789) / VXLAN(flags=8) / FRAME, {}),
    "geneve": (1, V6 / UDP(dport=6081) / GENEVE(proto=0x6558) / FRAME, {}),
    "tzsp": (1, V4 / UDP(dport=37008) / (bytes.fromhex("01000001 00 29020101 01") + FRAME), {}),
    "mirrored-vxlan": (1, ERSPAN / bytes(V6 / UDP(dport=4789) / VXLAN(flags=8) / FRAME), {}),
}


def save(folder, records, link_type=1, snap=65535):
    parts = [struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, snap, link_type)]
    parts += (
        struct.pack("<4I", 0, 0, len(each[:snap]), len(each)) + each[:snap] for each in map(bytes, records)
    )
    (folder / "a.pcap").write_bytes(b"".join(parts))
    return folder / "a.pcap"


def objects(path):
    return [json.loads(line) for line in decode(path, True)]


@pytest.mark.parametrize("name", ["mirrored.pcap", "any-interface.pcap", "compressed.pcap.gz"])
def test_a_tools_capture_reads_as_the_plain_one(name):
    plain = list(decode(CAPTURES / "plain.pcap", False))
    assert len(plain) == 5 and list(decode(CAPTURES / name, False)) == plain


@pytest.mark.parametrize("name", WRAPPINGS)
def test_every_wrapping_gives_the_frame_whole_or_cut(tmp_path, name):
    link_type, record, unlike = WRAPPINGS[name]
    (plain,) = objects(save(tmp_path, [FRAME]))
    assert plain["icrc_ok"] and objects(save(tmp_path, [record], link_type)) == [plain | unlike]
    (cut,) = objects(save(tmp_path, [record], link_type, snap=len(record) - 100))
    assert cut["cut"] and cut["va"] == plain["va"] and plain["payload"].startswith(cut["payload"])


def test_a_mirrored_frame_that_was_fragmented_is_shown_once_as_cut(tmp_path, capsys):
    (line,) = decode(save(tmp_path, fragment(ERSPAN / FRAME, 160)), False)
    assert line.endswith("bytes=256 CUT") and "2 frames: not MRC" in capsys.readouterr().err


def test_headers_alone_are_shown_and_marked():
    plain, cut = (list(decode(CAPTURES / name, False)) for name in ("plain.pcap", "headers-only.pcap"))
    assert cut == [f"{line} CUT" for line in plain[:3]] + plain[3:]


@pytest.mark.parametrize("name", ["mrc", "roce"])
def test_a_frame_cut_anywhere_shows_no_field_that_it_lacks(tmp_path, name):
    for entry in (each for each in vectors(name) if each["fields"].get("icrc")):
        frame, whole = entry["frame"], entry["fields"]
        shown = objects(save(tmp_path, [frame[:length] for length in range(len(frame) - 4, 0, -7)]))
        assert shown
        for fields in shown:
            assert fields.pop("cut")
            assert (fields.pop("icrc"), fields.pop("icrc_ok"), fields["psn"]) == (None, None, whole["psn"])
            assert whole.get("payload", "").startswith(fields.pop("payload", ""))
            assert fields.pop("payload_bytes", 0) == len(whole.get("payload", "")) // 2
            assert fields | {"kind": whole["kind"]} == {key: whole[key] for key in fields}


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_compressed_file_is_read_and_a_damaged_one_refused(tmp_path, module):
    packed, path = module.compress((CAPTURES / "plain.pcap").read_bytes()), tmp_path / "a"
    path.write_bytes(packed)
    assert list(read_capture(path)) == list(read_capture(CAPTURES / "plain.pcap"))
    for damaged in (packed[:-20], packed[:60] + bytes(20) + packed[80:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError):
            list(read_capture(path))


def test_each_interface_of_a_pcapng_has_its_own_link_type(tmp_path):
    blocks = [block("<", 0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    for number, (link_type, data) in enumerate([(189, b"usb"), (101, PACKET), (1, FRAME)]):
        blocks.append(block("<", 1, struct.pack("<HHI", link_type, 0, 0)))
        blocks.append(block("<", 6, struct.pack("<5I", number, 0, 0, len(data), len(data)) + data))
    (path := tmp_path / "a").write_bytes(b"".join(blocks))
    assert [line.split()[0] for line in decode(path, False)] == ["2", "3"]
    path.write_bytes(b"".join(blocks[:3]))
    with pytest.raises(InputError, match="link type 189"):
        list(decode(path, False))


@settings(deadline=None, max_examples=150)
@given(
    st.sampled_from([(link & 0xFFFF, bytes(record)) for link, record, _ in WRAPPINGS.values()]),
    st.lists(st.tuples(st.integers(0, 130), st.sampled_from([0, 1, 4, 43, 44, 47, 50, 0x81, 0x88, 255]))),
    st.integers(0, 500),
)
def test_a_damaged_record_is_shown_or_passed_over(tmp_path_factory, wrapping, changes, length):
    link_type, record = wrapping[0], bytearray(wrapping[1])
    for at, value in changes:
        record[at] = value
    for as_json in (False, True):
        assert (
            len(list(decode(save(tmp_path_factory.getbasetemp(), [record[:length]], link_type), as_json)))
            <= 1
        )


def test_sends_and_reads_have_their_names_and_fields():
    send, read, response = objects(CAPTURES / "send-and-read.pcap")
    assert (send["kind"], len(send["payload"])) == ("send_only", 64)
    assert (read["kind"], read["va"], read["dma_len"]) == ("read_request", 0x2000, 64)
    assert (response["kind"], len(response["payload"]), response["icrc_ok"]) == (
        "read_response_only",
        128,
        True,
    )


def roce_frame(opcode, body, dscp=0):
    envelope = write_packet().envelope
    envelope.udp_dport, envelope.ip.dscp = 4791, dscp
    return wire.encode(wire.Packet(envelope, wire.Bth(opcode, 5, 7), wire.Invalid(body)))


def test_roce_is_never_taken_for_trimmed(tmp_path):
    (fields,) = objects(save(tmp_path, [roce_frame(0x04, b"data", dscp=49)]))
    assert (fields["payload"], fields["icrc_ok"]) == (b"data".hex(), True)


def test_every_opcode_that_wireshark_knows_has_the_same_headers_here(tmp_path):
    program = shutil.which("tshark") or missing("tshark")
    frames = [
        roce_frame(opcode, bytes(range(1, size + 1))) for opcode in ROCE_NAMES for size in range(44, 0, -4)
    ]
    fitting = {}
    for frame, fields in zip(frames, objects(save(tmp_path, frames)), strict=True):
        if "bytes_after_bth" not in fields:
            fitting.setdefault(fields["opcode"], (frame, fields))
    assert fitting.keys() == ROCE_NAMES.keys()
    theirs = {
        "dma_len": "reth.dmalen",
        "aeth_msn": "aeth.msn",
        "src_qp": "deth.srcqp",
        "compare": "atomiceth.cmpdt",
        "original": "atomicacketh.origremdt",
    }
    columns = ["-e_ws.col.Info", *(f"-einfiniband.{name}" for name in theirs.values())]
    command = [
        program,
        "-n",
        "-r",
        save(tmp_path, [frame for frame, _ in fitting.values()]),
        "-Tfields",
        *columns,
    ]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    compared = 0
    for line, (_, ours) in zip(lines, fitting.values(), strict=True):
        info, *values = line.split("\t")
        if info.startswith(("RC ", "UC ", "UD ")):
            compared += 1
            assert [int(value, 0) if value else None for value in values] == list(map(ours.get, theirs)), info
            squeezed = info.lower().replace(" ", "").replace("cmp", "compare")
            assert all(word in squeezed for word in ours["kind"].split("_")), info
    assert compared == 37


@given(st.sampled_from(list(LINK_TYPES)), st.binary(max_size=80))
def test_any_bytes_unwrap(link_type, data):
    assert len(unwrap(link_type, data).frame) <= len(data) + 14
