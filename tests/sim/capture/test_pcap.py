import contextlib
import struct

import dpkt
import pytest
from scapy.utils import RawPcapReader

from mrcnic.capture.pcap import PcapWriter, read_capture, read_records
from mrcnic.errors import InputError

FRAMES = [(0, b"a" * 61), (1_999_999_999, b"b" * 4198)]


def classic(path):
    writer = PcapWriter(path)
    for time_ns, frame in FRAMES:
        writer.write(time_ns, frame)
    writer.close()
    return path


def stored(path):
    return [(record.time_ns, record.data) for record in read_records(path)]


def block(order, kind, body):
    body += bytes(-len(body) % 4)
    length = struct.pack(f"{order}I", len(body) + 12)
    return struct.pack(f"{order}I", kind) + length + body + length


def section(order):
    """Two interfaces, of which the second counts nanoseconds, and a block of an unknown type."""
    return b"".join(
        [
            block(order, 0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)),
            block(order, 1, struct.pack(f"{order}HHI", 1, 0, 0)),
            block(order, 1, struct.pack(f"{order}HHI HH4s HHB3x", 1, 0, 0, 2, 3, b"eth", 9, 1, 9)),
            block(order, 0x99, b"other"),
            block(order, 6, struct.pack(f"{order}5I", 0, 0, 5, 3, 3) + b"abc"),
            block(order, 6, struct.pack(f"{order}5I", 1, 1, 5, 2, 2) + b"de"),
            block(order, 3, struct.pack(f"{order}I", 1) + b"f"),
        ]
    )


def test_written_files_are_read_by_scapy_and_by_us(tmp_path):
    path = classic(tmp_path / "a.pcap")
    with RawPcapReader(str(path)) as reader:
        assert reader.nano
        assert [(meta.sec * 10**9 + meta.usec, frame) for frame, meta in reader] == FRAMES
    assert list(read_capture(path)) == FRAMES


@pytest.mark.parametrize("writer", [dpkt.pcap.Writer, dpkt.pcapng.Writer])
def test_microsecond_files_from_dpkt(tmp_path, writer):
    with (tmp_path / "a").open("wb") as file:
        writer(file).writepkt(b"x" * 61, 2.5)
    assert list(read_capture(tmp_path / "a")) == [(2_500_000_000, b"x" * 61)]


def test_big_endian_pcap(tmp_path):
    (tmp_path / "a").write_bytes(struct.pack(">IHH4I4I", 0xA1B2C3D4, 2, 4, 0, 0, 99, 1, 1, 2, 1, 1) + b"x")
    assert stored(tmp_path / "a") == [(1_000_002_000, b"x")]


def test_pcapng_sections_interfaces_and_byte_orders(tmp_path):
    (tmp_path / "a").write_bytes(section("<") + section(">"))
    assert stored(tmp_path / "a") == 2 * [(5000, b"abc"), ((1 << 32) + 5, b"de"), (0, b"f")]


def test_a_file_cut_short_gives_its_whole_frames_and_then_an_error(tmp_path):
    path = classic(tmp_path / "a.pcap")
    path.write_bytes(path.read_bytes()[:-1])
    frames = read_capture(path)
    assert next(frames) == FRAMES[0]
    with pytest.raises(InputError, match=r"a\.pcap: the file ends in the middle"):
        next(frames)


def test_damage_anywhere_gives_frames_or_an_input_error(tmp_path):
    path = tmp_path / "a"
    for whole in (section("<"), classic(path).read_bytes()[:101]):
        refused = 2 * len(whole)
        for at in range(len(whole)):
            for damaged in (whole[:at], whole[:at] + b"\xf0" + whole[at + 1 :]):
                path.write_bytes(damaged)
                with contextlib.suppress(InputError):
                    assert len(list(read_capture(path))) <= 3
                    refused -= 1
        assert refused > len(whole)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "not a pcap or pcapng"),
        (b"Nodes 16\n", "not a pcap or pcapng"),
        (struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 99, 189), "link type 189 is not Ethernet"),
    ],
)
def test_foreign_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_capture(tmp_path / "a"))
