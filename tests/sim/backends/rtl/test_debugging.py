"""From a mismatch to its capture and its waves, as `docs/guide/debugging.md` goes."""

import re
import shlex
from pathlib import Path

import pytest
from pywellen import Waveform

from mrcnic.capture.pcap import read_capture
from mrcnic_model import wire
from mrcnic_model.transports.mrc.responder import Responder
from tests.bench.launch import require_verilator
from tests.sim.backends.rtl.fabrics import BACK_TO_BACK
from tests.sim.test_cli import mrcnic, results_in  # noqa: F401

FLOW = '[[flow]]\nsrc = 0\ndst = 1\nbytes = "300 KB"\n'
MISCOUNTED = 40


@pytest.fixture
def run(mrcnic, monkeypatch):  # noqa: F811
    require_verilator()
    monkeypatch.setenv("COLUMNS", "80")
    Path("cable.toml").write_text(BACK_TO_BACK + FLOW)
    return lambda *options: mrcnic("run", "cable.toml", "--backend", "rtl", "--jobs", "1", *options)


@pytest.fixture
def miscounted(monkeypatch):
    """The responder goes wrong at one packet of each run. This gets its PSN, if no other process checks."""
    on_request, psns = Responder.on_request, []

    def wrong(self, request, sampled):
        state = on_request(self, request, sampled)
        self.requests = getattr(self, "requests", 0) + 1
        if self.requests == MISCOUNTED:
            state.rcvd_bytes += 1
            psns.append(request.packet.bth.psn)
        return state

    monkeypatch.setattr(Responder, "on_request", wrong)
    return psns


def time_ns(pattern, text):
    return round(1000 * float(re.search(rf"([\d.]+) us{pattern}", text)[1]))


def arrival(psn):
    """The time and the bytes of that packet in host1's capture."""
    (found,) = (
        (time, frame)
        for time, frame in read_capture(next(Path("out").glob("host1*.pcap")))
        if isinstance((packet := wire.decode(frame)).body, wire.Write) and packet.bth.psn == psn
    )
    return found


def test_a_mismatch_names_its_packet_at_the_time_that_the_capture_has(run, miscounted):
    status, output, _ = run("--check", "--capture", "1")
    (psn,), told = miscounted, results_in(Path("out"))["check"]["first"]
    headline, title, cause, *_ = lines = told.splitlines()
    assert status == 1 and all(line in output for line in lines)
    assert re.match(r"host1, [\d.]+ us, QP \d+: responder.rcvd_bytes is \d+ ", headline)
    assert title == "  Caused by:" and re.search(f"responder took `request`.* psn={psn} ", cause)
    assert f" psn={psn - 1 & 0xFFFFFF} " in told

    arrived_ns = time_ns(f": received on port 0: .* psn={psn} ", told)
    assert arrived_ns == arrival(psn)[0]
    first_us, last_us = map(int, re.search(r"--waves-node host1 --waves-us (\d+):(\d+)\n", output).groups())
    assert 1000 * first_us < arrived_ns < time_ns(":", cause) <= time_ns(",", headline) < 1000 * last_us


@pytest.mark.signoff
def test_the_command_for_waves_shows_the_same_mismatch_at_the_same_times(run, mrcnic, miscounted):  # noqa: F811
    _, output, _ = run("--check", "--capture", "1")
    told = results_in(Path("out"))["check"]["first"]
    arrived_ns, frame = arrival(miscounted[0])

    command = shlex.split(output.split("For waves around it: ")[1].splitlines()[0])
    status, output, _ = mrcnic(*command[1:])
    assert (status, results_in(Path("out"))["check"]["first"]) == (1, told)
    assert "Waves: out/host1.fst\n" in output and [*Path("out").glob("*.fst")] == [Path("out/host1.fst")]

    waveform = Waveform("out/host1.fst")

    def level(name, time_ns):
        return waveform[f"shell.nic.{name}"].signal.value_at(1000 * time_ns)

    assert level("s_axis0_tdata", arrived_ns) == int.from_bytes(frame[:64], "little")
    assert level("s_axis0_tdata", arrived_ns - 1) != level("s_axis0_tdata", arrived_ns)
    for tap, when in (("responder", ": responder took"), ("responder_state", ", QP")):
        assert [level(f"tap_{tap}_valid", time_ns(when, told) + step) for step in (-1, 0)] == [0, 1]


@pytest.mark.signoff
def test_the_whole_waves_of_300_kb_are_small_and_change_no_result(run):
    assert run("--out", "plain")[0] == run("--waves")[0] == 0
    assert results_in(Path("out")) | {"speed": None} == results_in(Path("plain")) | {"speed": None}
    paths = sorted(Path("out").glob("*.fst"))
    assert [path.stem for path in paths] == ["host0", "host1"]
    assert sum(path.stat().st_size for path in paths) < 40e6
    beats = dict(Waveform(str(paths[1]))["shell.nic.s_axis0_tdata"].tv)
    assert len(beats) > 300_000 // 64

    status, output, _ = run("--waves-us", "9000:")
    assert status == 0 and "before its waves were to begin" in output
