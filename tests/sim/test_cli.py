import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

from mrcnic.backends import rtl
from mrcnic.backends.model import ModelSimulation
from mrcnic.checks import Mismatch
from mrcnic.cli import main
from tests.bench.launch import require_verilator

SMALL = ("run", "--backend", "model", "--set", "workload.bytes=200KB")


@pytest.fixture
def mrcnic(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def mrcnic(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(arguments)
        return ending.value.code, *capsys.readouterr()

    return mrcnic


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def test_the_demonstration_trims_and_loses_and_delivers(mrcnic, tmp_path):
    status, output, errors = mrcnic("run", "--backend", "model")
    results = results_in(tmp_path / "out")
    assert (status, errors, results["ok"]) == (0, "", True)
    assert results["totals"]["trimmed"] > 0 and results["totals"]["dropped"] > 0
    assert f"{results['completion_us']:.2f} us" in output and "250 MHz (assumed)" in output
    assert "\x1b" not in output


def test_a_fabric_without_switches_has_totals_too(mrcnic, tmp_path):
    (tmp_path / "cable.toml").write_text("[fabric]\nhosts = 2\nleaves = 0\n[workload]\nbytes = 100\n")
    status, output, _ = mrcnic("run", "cable.toml", "--backend", "model")
    assert status == 0 and "0 switches" in output
    assert (
        results_in(tmp_path / "out")["totals"].items()
        >= {"trimmed": 0, "dropped": 0, "ecn_marked": 0}.items()
    )


def test_out_keeps_what_is_there_and_its_capture_decodes(mrcnic, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert mrcnic(*SMALL, "--out", ".", "--capture", "1", "--seed", "7")[0] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "flows.csv",
        "host1-port0.pcap",
        "notes.txt",
        "report.html",
        "results.json",
        "series.csv",
        "timeline.svg",
    ]
    assert results_in(tmp_path)["seed"] == 7
    status, output, _ = mrcnic("decode", "host1-port0.pcap", "--json")
    assert status == 0
    assert {"write_first", "sack", "ack"} <= {json.loads(line)["kind"] for line in output.splitlines()}


def test_a_stall_exits_with_1_and_shows_both_ends(mrcnic, tmp_path):
    dead = ("fault.0.rate=1", "fault.0.at=host0", "nic.retry_exponential=25")
    status, output, _ = mrcnic(*SMALL[:3], *(f"--set={setting}" for setting in dead))
    assert status == 1
    assert (
        output.count("Stuck: flow")
        == output.count("cack_psn")
        == len(results_in(tmp_path / "out")["stuck"])
        == 3
    )
    assert "FAILED: stalled" in output and "OK" not in output


def test_a_mismatch_is_shown_with_a_command_that_repeats_it(mrcnic, tmp_path, monkeypatch):
    class Differing(ModelSimulation):
        def advance(self, until_ns):
            raise Mismatch("host2", 1234, "cwnd", 8, 9, qp=self._setup.seed)

    monkeypatch.setattr(rtl, "find_verilator", lambda: True)
    monkeypatch.setattr(rtl, "RtlSimulation", Differing)
    status, output, _ = mrcnic(
        "run", "--check", "--set", "workload.bytes=2 KB", "--seed", "5", "--out", "a b"
    )
    first = results_in(tmp_path / "a b")
    assert (status, first["ok"], first["check"]["mismatches"]) == (1, False, 1)
    assert "host2, cycle 1234, QP 5: cwnd is 8 in the RTL and 9 in the model" in output

    (tmp_path / "a b" / "results.json").unlink()
    command = shlex.split(output.split("To repeat it: ")[1].splitlines()[0])
    assert mrcnic(*command[1:])[0] == 1
    assert results_in(tmp_path / "a b") | {"speed": None} == first | {"speed": None}


def test_without_verilator_auto_is_the_model_and_says_so(mrcnic, tmp_path, monkeypatch):
    monkeypatch.setattr(rtl, "find_verilator", lambda: None)
    status, _, errors = mrcnic("run")
    assert (status, results_in(tmp_path / "out")["backend"]) == (0, "model")
    assert "Verilator was not found" in errors and "make env" in errors
    for needs_rtl in ("--check", "--waves", "--backend=rtl"):
        status, _, errors = mrcnic("run", needs_rtl)
        assert status == 2 and "make env" in errors


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("run absent.toml", "absent.toml"),
        ("run --set fabric.hots=3", "fabric.hots"),
        ("run --backend model --check", "--backend rtl"),
        ("run --backend model --waves", "--waves"),
        ("run --backend fpga", "--backend"),
        ("run --capture 4", "hosts 0 to 3"),
        ("run --capture -1", "hosts 0 to 3"),
        ("run --seed x", "--seed"),
        ("run --out file", "it is a file"),
        ("run --out file/below", "--out file/below"),
        ("run --out .", "results.json is a folder"),
        ("run --backend model --capture 0 --out taken", "host0-port0.pcap"),
        ("decode absent.pcap", "absent.pcap"),
        ("decode file", "file"),
        ("verilog nic", "--out"),
        ("verilog router --out v", "router"),
        ("verilog nic --out v --profile 1t", "ecp5, 100g, 800g"),
        ("verilog nic --out v --set port=2", "did you mean ports"),
        ("verilog nic --out v --set ports=9", "from 1 to 8"),
        ("verilog switch --out v --set ports=many", "whole number"),
        ("verilog switch --out v --set ports=true", "whole number"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(mrcnic, tmp_path, arguments, named):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "results.json").mkdir()
    (tmp_path / "taken" / "host0-port0.pcap").mkdir(parents=True)
    status, output, errors = mrcnic(*arguments.split())
    assert (status, output) == (2, "")
    assert named in errors
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.parametrize("design", ["nic", "switch-port", "switch"])
def test_verilog_is_written_with_the_sizes_asked_for(mrcnic, tmp_path, design):
    status, output, _ = mrcnic("verilog", design, "--profile", "ecp5", "--set", "data_bits=64", "--out", "v")
    module = "mrcnic_" + design.replace("-", "_")
    endings = ".v", ".h", ".md", ".core", "_tb.sv"
    assert (status, output) == (0, "".join(f"v/{module}{ending}\n" for ending in endings))
    top = (tmp_path / output.split()[0]).read_text().split(f"module {module} (")[1].split("endmodule")[0]
    assert any("[63:0]" in line and "tdata" in line for line in top.splitlines())


def test_start_up_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mrcnic", "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"mrcnic {version('mrcnic')}\n"
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"amaranth", "numpy", "pydantic"}


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_a_run_imports_nothing_heavy_that_it_does_not_use(tmp_path, backend):
    words = [*SMALL, "--backend", backend, "--out", str(tmp_path)]
    if backend == "rtl":
        require_verilator()
        with pytest.raises(SystemExit):
            main(words)  # A build does need Amaranth.
    command = [sys.executable, "-X", "importtime", "-m", "mrcnic", *words]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in loaded and not loaded & {"amaranth", "dpkt", "rich.console"}


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_keeps_the_old_results(tmp_path):
    (tmp_path / "results.json").write_text("old")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "mrcnic", *SMALL[:3], "--set", "workload.bytes=200MB", "--out", tmp_path]
    with subprocess.Popen(
        command,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        while b"0 of 3 flows" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert process.returncode == 130
    assert b"no results were written" in shown and b"Traceback" not in shown
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("results.json", "old")]
