"""The frames that pass only between switches, in `decode` and under tshark."""

import json

from mrcnic.capture.decode import decode
from mrcnic.capture.pcap import PcapWriter
from mrcnic_hw.abi.scheduled import Kind
from mrcnic_model import wire
from mrcnic_model.wire.notice import Notice
from mrcnic_model.wire.scheduled import Tag
from tests.model.packets import write_packet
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
    assert list(map(int, shown["mrcnic_arn.lost_rows"])) == fields["lost_rows"] == [65, 66, 95]


def test_both_read_every_tag_of_a_scheduled_fabric(tmp_path, tshark):  # noqa: F811
    notes = [Tag(kind, 0, 700, 900).note(1, 2, 48) for kind in (Kind.REQUEST, Kind.GRANT, Kind.EMPTY)]
    plain = wire.encode(write_packet())
    path = captured(tmp_path, *notes, Tag(Kind.DATA, 128, 700, 66).put_on(plain), plain)
    number, slot = {"request_number": 900}, {"slot": 700}
    expected = [number, slot | number, slot, slot | {"turn": 128, "cells_left": 66}, {}]
    names = ("slot", "request_number", "turn", "cells_left")
    decoded = list(map(json.loads, decode(path, True)))
    assert [{name: each[name] for name in names if name in each} for each in decoded] == expected
    shown = [{name: each.get(f"mrcnic_scheduled.{name}") for name in names} for each in tshark(path)]
    assert [{name: int(text[0]) for name, text in each.items() if text} for each in shown] == expected
    assert list(decode(path, False))[1].endswith("fd00::1 > fd00::2 grant slot=700 request_number=900")
