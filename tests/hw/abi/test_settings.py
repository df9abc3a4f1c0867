"""A setting is declared once."""

import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import MISSING, asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrcnic_hw
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.fabric import Fabric
from mrcnic_hw.abi.fabric import Path as FabricPath
from mrcnic_hw.abi.nic import LAYOUT
from mrcnic_hw.abi.settings import Settings, setting

ADDED = {
    ("options.py", "    sack_bytes: int = setting("): (
        'patience_ns: float | None = setting("How long to wait.", bits=12, step=TICK_NS, '
        'derive=lambda path, own: 2 * path.rtt_ns, shown="2 R0")\n'
        '    burst_bytes: int = setting("The longest burst.", bits=14, default=3000)'
    ),
    ("options.py", "    udp_port: int = setting("): 'stride: int = setting("A stride.", bits=20, default=9)',
    ("nscc.py", "    gamma: float = setting("): (
        'zeal: float = setting("A gain.", bits=6, step=1 / 16, default=0.5)'
    ),
}

LOOK = """
import json, sys
from pathlib import Path
from mrcnic.errors import InputError
from mrcnic.frontends.serve.routes import Routes
from mrcnic.manual.reference import register_reference, settings_reference
from mrcnic.run import run_plan
from mrcnic.run.backend import setup_for, start_backend
from mrcnic.scenario import load_plan
from mrcnic_firmware import QpOptions
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import LAYOUT
from mrcnic_hw.export.header import c_header
from mrcnic_model.host.registers import Registers

stored, carry_out = {}, Registers._command

def watched(self, index, op):
    carry_out(self, index, op)
    for name in ("qp_context", "cc_profile", "control"):
        if (fields := self._map[name].unpack(self._stored[name]))["enabled"]:
            stored[name] = fields

Registers._command = watched
keys = ["flow=[{bytes=1}]", "fabric.hosts=2", "fabric.leaves=0", "nscc.base_rtt_ns=6400"]
keys += ["nic.burst_bytes=2 KiB", "nic.stride=70000", "nscc.zeal=0.25"]
plan = load_plan("empty.toml", overrides=keys)
results = run_plan(plan, backend="model").as_json()
try:
    load_plan("empty.toml", overrides=["nic.patience_ns=1e6"])
except InputError as error:
    refusal = str(error)
host = start_backend("model", setup_for(plan, Path())).hosts[0]
Path("nic.h").write_text(c_header("nic", NicConfig()))
json.dump({
    "ok": results["ok"], "resolved": results["resolved"], "registers": stored, "refusal": refusal,
    "option": QpOptions().burst_bytes, "served": Routes(plan).context(),
    "pages": settings_reference() + register_reference(), "layout": LAYOUT,
}, sys.stdout)
"""
C_PROGRAM = """
#include "nic.h"
int main(void) {
    struct mrcnic_qp_context context = MRCNIC_QP_CONTEXT_DEFAULTS;
    struct mrcnic_control control = MRCNIC_CONTROL_DEFAULTS;
    struct mrcnic_cc_profile profile = MRCNIC_CC_PROFILE_DEFAULTS;
    return !(context.burst_bytes == 3000 && control.stride == 9 && profile.zeal == 8);
}
"""


def test_a_new_declaration_arrives_everywhere(tmp_path):
    """In a copy of the package, a QP, a NIC and a controller get new settings. Nothing else is edited."""
    copy = shutil.copytree(Path(mrcnic_hw.__file__).parent, tmp_path / "mrcnic_hw")
    for (name, before), declaration in ADDED.items():
        file = copy / "abi" / name
        assert before in file.read_text()
        file.write_text(file.read_text().replace(before, f"    {declaration}\n{before}"))
    (tmp_path / "empty.toml").touch()
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    seen = json.loads(
        subprocess.check_output([sys.executable, "-c", LOOK], cwd=tmp_path, env=os.environ | paths)
    )

    assert seen["ok"] and seen["option"] == 3000
    assert seen["refusal"] == "--set nic.patience_ns: must be at most 524160, not 1000000.0"
    resolved, registers = seen["resolved"], seen["registers"]
    assert resolved["qp"].items() >= {"patience_ns": 12800, "burst_bytes": 2048, "stride": 70000}.items()
    for context in (registers["qp_context"], seen["served"]):  # The C library starts from the second.
        assert (context["patience_ns"], context["burst_bytes"]) == (100, 2048)
    assert (resolved["nscc"]["zeal"], registers["cc_profile"]["zeal"]) == (0.25, 4)
    assert registers["control"]["stride"] == 70000
    row = "| `patience_ns` | `nic.patience_ns` | 2 R0 | 0 to 524160 | `patience_ns` | How long to wait. |"
    assert row in seen["pages"] and "| `burst_bytes` | 3000 | The longest burst. |" in seen["pages"]
    assert seen["layout"] != LAYOUT, "so a driver without them refuses such a NIC"

    (tmp_path / "main.c").write_text(C_PROGRAM)
    subprocess.run(["cc", "main.c"], cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "a.out"], check=True)


class Example(Settings):
    size_bytes: int = setting("", bits=10, default=MISSING, lowest=1, derive=lambda path, _: path.rtt_ns)
    wait_ns: float = setting(
        "", bits=8, step=128, field="ticks", default=0, derive=lambda _, own: own.size_bytes
    )
    share: float = setting("", bits=4, step=1 / 16, default=0.5, highest=1, register="other")


@given(st.floats() | st.floats(0, 40_000))
def test_a_value_is_held_to_half_a_step_or_refused_by_name(value):
    if math.isfinite(value) and 0 <= value < 255.5 * 128:
        assert abs(128 * Example(size_bytes=1, wait_ns=value).fields()["ticks"] - value) <= 64
    else:
        with pytest.raises(ValueError, match=r"^wait_ns must be 0 to 32640, not"):
            Example(size_bytes=1, wait_ns=value)


def test_the_fields_largest_value_stands_for_the_top_of_a_wider_range():
    assert Example(size_bytes=1, share=1).fields("other") == {"share": 15}


def test_a_default_follows_the_settings_above_it_and_is_cut_to_fit():
    path = FabricPath(asdict(PROFILES["100g"]), Fabric(base_rtt_ns=5000))
    assert Example.derived(path) == Example(size_bytes=1023, wait_ns=1023)
    assert Example.derived(path, size_bytes=7).wait_ns == 7


def test_a_member_that_is_no_setting_is_refused():
    with pytest.raises(TypeError, match=r"Plain\.gain must be declared with setting"):

        class Plain(Settings):
            gain: int = 1
