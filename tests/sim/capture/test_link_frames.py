"""The frames of the link options, in `decode` and under tshark."""

from mrcnic.capture.decode import decode
from mrcnic_hw.abi.llr import Kind
from mrcnic_model import wire
from mrcnic_model.wire.credits import CreditMessage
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


def test_credits(tshark, tmp_path):  # noqa: F811
    message = CreditMessage(24, True, 0xFFFFF, 77)
    frames = [
        message.pack(),
        tagged(message.pack(), Tag(Kind.DATA, 5)),
        wire.Pause(bytes(6), 8, (9,) * 8).pack(),
    ]
    *shown, pause = tshark(frames)
    for each in shown:
        assert [int(each[f"mrcnic_cbfc.{name}"][0]) for name in message._fields] == list(message)
    assert "macc.opcode" in pause and "mrcnic_cbfc" not in pause
    lines = list(decode(tmp_path / "frames.pcap", as_json=False))
    assert lines[0].endswith("credits cbfc_dscp=24 cbfc_asks=1 cbfc_consumed=1048575 cbfc_freed=77")
    assert "credits llr_number=5 cbfc_dscp=24" in lines[1] and "pfc" in lines[2]
