"""`mrcnic replay` on captures of Ultra Ethernet."""

import json
from contextlib import closing

import pytest

from mrcnic.capture.pcap import PcapWriter, read_capture
from mrcnic.cli import main
from mrcnic.run import run_plan
from mrcnic.scenario.load import plan_from
from mrcnic_hw.abi.uet import PdsType
from mrcnic_model.wire import uet
from tests.vectors import vectors

SIZE = 100_000


def captured(folder, *, native=False, faults=()):
    """At the receiver of an incast with trims. One sender comes back after its context has closed."""
    flows = [
        {"src": src, "dst": 0, "bytes": SIZE, "message_bytes": 9000, "immediate": True} for src in (1, 2)
    ]
    tables = {
        "fabric": {"hosts": 4, "leaves": 2, "spines": 2, "queue_bytes": 20000},
        "nic": {"transport": "uet", "pmtu": 1024, "initial_psn": 16777200},
        "uet": {"native": native},
        "flow": [*flows, flows[0] | {"start_us": 400}],
        "fault": list(faults),
    }
    assert run_plan(plan_from(tables, "incast"), backend="model", captures=[0], out_dir=folder).ok
    return list(read_capture(folder / "host0-port0.pcap"))


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return captured(tmp_path_factory.mktemp("incast"))


@pytest.fixture
def replay(tmp_path, capsys):
    def replay(frames, *words, status=0):
        with closing(PcapWriter(path := tmp_path / "given.pcap")) as writer:
            for each in frames:
                writer.write(*each)
        with pytest.raises(SystemExit) as ending:
            main(["replay", str(path), "--backend", "model", "--out", str(tmp_path), *words])
        output = capsys.readouterr().out
        assert ending.value.code == status, output
        return json.loads(output)["connections"] if "--json" in words else output

    return replay


@pytest.mark.parametrize("native", [False, True])
def test_our_own_capture_agrees_with_us(replay, tmp_path, native):
    frames = captured(tmp_path, native=native, faults=[{"kind": "duplicate", "at": "host2", "rate": 0.1}])
    contexts = replay(frames, "--json")
    assert [(each["placed_bytes"], each["immediates"], each["differences"]) for each in contexts] == [
        (SIZE, 12, [])
    ] * 3
    assert {why["counter"] for each in contexts for why in each["not_taken"]} >= {
        "rx_trimmed",
        "rx_duplicates",
    }
    assert {each["settings"]["pmtu"] for each in contexts} == {1024}


def test_a_capture_that_begins_after_the_syns_is_taken_up(replay, tmp_path):
    plan = plan_from(
        {"fabric": {"hosts": 2, "leaves": 0}, "flow": [{"transport": "uet", "bytes": 300_000}]}, "t"
    )
    assert run_plan(plan, backend="model", captures=[1], out_dir=tmp_path).ok
    frames = [
        each for each in read_capture(tmp_path / "host1-port0.pcap") if not uet.decode(each[1]).headers.syn
    ]
    first = next(
        h.psn for _, frame in frames if (h := uet.decode(frame).headers).pds_type == PdsType.RUD_REQUEST
    )
    (context,) = replay(frames, "--json", "--set", f"psn={first}")
    assert 0 < context["placed_bytes"] < 300_000 and context["taken"] == context["requests"]


def changed(frames, kind, **fields):
    """The last packet of that type is."""
    at = max(n for n, (_, frame) in enumerate(frames) if uet.decode(frame).headers.pds_type == kind)
    packet = uet.decode(frames[at][1])
    vars(packet.headers).update(fields)
    return [*frames[:at], (frames[at][0], uet.encode(packet)), *frames[at + 1 :]]


@pytest.mark.parametrize(
    ("kind", "fields", "text"),
    [
        (PdsType.ACK_CC, {"sack_bitmap": 1 << 63}, "which ours never took"),
        (PdsType.ACK_CC, {"return_code": 0x1C}, "only theirs sends an error (bad_key)"),
        (PdsType.NACK, {"nack_code": 0x0E}, "only theirs sends a NACK (bad_dpdcid)"),
        (PdsType.RUD_REQUEST, {"opcode": 5}, "refused (unsupported_operation): the opcode 0x5"),
        (PdsType.RUD_REQUEST, {"pds_type": PdsType.ROD_REQUEST}, "only RUD is offered"),
    ],
)
def test_a_difference_or_a_refusal_is_named(replay, frames, kind, fields, text):
    assert text in replay(changed(frames, kind, **fields), status=1)


def test_a_write_outside_the_given_regions_is_refused(replay, frames):
    assert "refused (bad_key)" in replay(frames, "--region", "1:0:8", status=1)


def test_every_frame_of_the_independent_encoders_gets_a_verdict(replay):
    entries = vectors("uet")
    contexts = replay([(n, entry["frame"]) for n, entry in enumerate(entries)], "--json", status=1)
    # The third is longer than 2 GiB, and the sixth reports its initiator's error.
    assert [each["placed_bytes"] for each in contexts[:8]] == [4096, 1024, 0, 30, 0, 0, 19, 48]
    assert {why["counter"] for each in contexts for why in each["not_taken"]}.isdisjoint(
        {"rx_foreign", "rx_bad_icrc"}
    )
