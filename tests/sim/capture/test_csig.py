"""CSIG's tag and its echo, in `decode` and under tshark."""

from dataclasses import replace

from mrcnic.capture.decode import decode
from mrcnic_hw.abi.csig import ECHOED
from mrcnic_model import wire
from mrcnic_model.wire.csig import Csig, with_tag
from tests.model.packets import write_packet
from tests.sim.capture.test_wireshark import tshark  # noqa: F401


def test_the_tag_and_the_echo(tshark, tmp_path):  # noqa: F811
    write = write_packet(payload=bytes(40))
    zeros = dict.fromkeys(("ack_psn_offset", "entropy", "spdcid", "dpdcid", "cack_psn", "sack_offset"), 0)
    body = wire.Sack(**zeros, sack_bitmap=1, telemetry=ECHOED + 19)
    sack = replace(write, bth=replace(write.bth, opcode=wire.Opcode.SACK, ts=0), body=body)
    tagged = with_tag(wire.encode(write), Csig(value=19, locator=41, frozen=1))
    first, second, cut = tshark([tagged, wire.encode(sack), tagged[:15]])
    names = ("type", "value", "locator", "frozen")
    assert [first[f"mrcnic_csig.{name}"] for name in names] == [["7"], ["19"], ["41"], ["1"]]
    assert first["mrc.icrc_ok"] == ["1"] and "mrcnic_csig.value" not in cut
    assert second["mrc.telemetry"] == [str(ECHOED + 19)]
    lines = list(decode(tmp_path / "frames.pcap", as_json=False))
    assert "csig_value=19 csig_locator=41" in lines[0] and "load=19" in lines[1] and len(lines) == 2
