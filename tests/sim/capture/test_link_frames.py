"""The frames of the link options, in `decode` and under tshark."""

from mrcnic.capture.decode import decode
from mrcnic_hw.abi.llr import Kind
from mrcnic_model import wire
from mrcnic_model.wire.retry import CONTROL_BODY, Tag, tagged
from tests.model.packets import write_packet
from tests.sim.capture.test_wireshark import tshark  # noqa: F401


def test_link_retry(tshark, tmp_path):  # noqa: F811
    write = wire.encode(write_packet(payload=bytes(40)))
    frames = [tagged(CONTROL_BODY if kind else write, Tag(kind, 0x3FF0 + kind)) for kind in Kind]
    shown = tshark([*frames, frames[0][:15]])
    assert [each.get("mrcnic_llr.number") for each in shown] == [[str(0x3FF0 + n)] for n in Kind] + [None]
    assert [each["mrcnic_llr.kind"] for each in shown[:4]] == [[str(int(kind))] for kind in Kind]
    assert shown[0]["mrc.icrc_ok"] == ["1"]
    lines = list(decode(tmp_path / "frames.pcap", as_json=False))
    assert "psn=" in lines[0] and "llr_number=16368" in lines[0] and "BAD" not in lines[0]
    assert [line.split()[-2:] for line in lines[1:]] == [
        [f"llr_{kind.name.lower()}", f"llr_number={0x3FF0 + kind}"] for kind in list(Kind)[1:]
    ]
