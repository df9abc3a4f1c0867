"""What is left on the disk after Ctrl-C, a full disk, or two runs at once."""

import io
import resource
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest

from mrcnic.build import flows
from mrcnic.cache import cached
from mrcnic.capture.pcap import PcapWriter, read_capture
from mrcnic.cli import main
from mrcnic.errors import InputError
from mrcnic.run import run_plan
from mrcnic.scenario import load_plan
from mrcnic_boards.tools import FlowError
from mrcnic_hw.export.standalone import standalone

CAPTURE = "host1-port0.pcap"
RUN = "run --backend model --set workload.bytes=20KB"


@contextmanager
def room_for(most_bytes):
    """A write that takes any file beyond that size fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, before[1]))
    try:
        # An import would cache as much of its bytecode as fits.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run(folder, size, **options):
    plan = load_plan(None, overrides=[f"workload.bytes={size}"])
    return run_plan(plan, backend="model", captures=[1], out_dir=folder, **options)


def after_ten_frames(monkeypatch, action):
    write, written = PcapWriter.write, []

    def write_and_act(*arguments):
        written.append(write(*arguments))
        if len(written) == 10:
            action()

    monkeypatch.setattr(PcapWriter, "write", write_and_act)


def test_ctrl_c_keeps_the_earlier_capture(tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    (tmp_path / CAPTURE).write_bytes(b"earlier")
    after_ten_frames(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, 100_000)
    assert contents(tmp_path) == {CAPTURE: b"earlier"}


def test_two_runs_into_one_folder_do_not_mix_their_frames(tmp_path, monkeypatch):
    run(tmp_path / "alone", 100_000)
    meanwhile = []

    def second_run():
        run(tmp_path / "both", 200_000)
        meanwhile.extend(read_capture(tmp_path / "both" / CAPTURE))

    after_ten_frames(monkeypatch, second_run)
    run(tmp_path / "both", 100_000)
    assert len(meanwhile) > len(list(read_capture(tmp_path / "alone" / CAPTURE)))
    assert contents(tmp_path / "both") == contents(tmp_path / "alone")


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (RUN, ["results.json"]),
        (f"{RUN} --capture 1", ["results.json", CAPTURE]),
        (
            "verilog switch-port --profile ecp5",
            [f"mrcnic_switch_port.{end}" for end in ("v", "h", "md", "core")],
        ),
    ],
    ids=["results", "capture", "verilog"],
)
def test_a_full_disk_gives_one_message_and_keeps_the_earlier_files(
    tmp_path, capsys, monkeypatch, command, names
):
    def standalone_then_full(*arguments):
        """The disk fills only once yosys has done its work."""
        stack.enter_context(room_for(500))
        return standalone(*arguments)

    for name in names:
        (tmp_path / name).write_bytes(b"earlier")
    monkeypatch.setattr("mrcnic.build.verilog.standalone", standalone_then_full)
    with pytest.raises(SystemExit) as ending, ExitStack() as stack:
        if command.startswith("run"):
            stack.enter_context(room_for(500))
        main([*command.split(), "--out", str(tmp_path)])
    errors = capsys.readouterr().err
    assert ending.value.code == 2 and errors.count("\n") == 1
    assert errors.startswith("Error: cannot write") and str(tmp_path) in errors
    assert contents(tmp_path) == dict.fromkeys(names, b"earlier")


def test_a_full_disk_under_the_standard_output_gives_one_message(tmp_path, capsys, monkeypatch):
    run(tmp_path, 100_000)
    with io.TextIOWrapper((tmp_path / "text").open("wb", buffering=0), write_through=True) as output:
        monkeypatch.setattr("sys.stdout", output)
        with pytest.raises(SystemExit) as ending, room_for(500):
            main(["decode", str(tmp_path / CAPTURE)])
    assert ending.value.code == 2 and "cannot write the output" in capsys.readouterr().err


def test_a_full_disk_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    def make(folder):
        (folder / "product").write_bytes(bytes(1000))

    monkeypatch.setenv("MRCNIC_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="set MRCNIC_CACHE"), room_for(500):
        cached("kind", [], make)
    assert [path.suffix for path in tmp_path.iterdir()] == [".lock"]
    assert contents(cached("kind", [], make)) == {"product": bytes(1000)}


def test_a_build_does_not_overwrite_a_users_design(tmp_path, monkeypatch):
    def flow():
        (tmp_path / "design.v").write_bytes(b"the flow's")
        raise FlowError("it ran")

    monkeypatch.setattr(flows, "_technology", lambda _: flow)
    request = flows.Request(target="xilinx", folder=tmp_path, seed=1, program=False, liberty=None)
    (tmp_path / "design.v").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"design\.v there would be overwritten"):
        flows.build(request)
    assert contents(tmp_path) == {"design.v": b"mine"}

    (tmp_path / "design.v").unlink()
    for _ in range(2):
        with pytest.raises(FlowError, match="it ran"):
            flows.build(request)
