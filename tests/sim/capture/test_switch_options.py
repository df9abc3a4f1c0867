"""The frames that pass only between switches, in `decode` and under tshark."""

import json

from mrcnic.capture.decode import decode
from mrcnic.capture.pcap import PcapWriter
from mrcnic_model.wire.notice import Notice
from tests.sim.capture.test_wireshark import tshark  # noqa: F401


def captured(tmp_path, *frames):
    writer = PcapWriter(path := tmp_path / "fabric.pcap")
    for frame in frames:
        writer.write(0, frame)
    writer.close()
    return path


def test_a_notice_names_its_rows(tmp_path, tshark):  # noqa: F811
    path = captured(tmp_path, Notice(bytes(range(2, 8)), 64, 0x8000_0006).pack())
    (line,), (fields,), (shown,) = decode(path, False), map(json.loads, decode(path, True)), tshark(path)
    assert line.endswith("arn lost_rows=[65, 66, 95]")
    assert list(map(int, shown["arn.lost_rows"])) == fields["lost_rows"] == [65, 66, 95]
