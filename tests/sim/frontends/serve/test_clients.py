"""What programs that we did not write ask of the libraries."""

import re
import shutil
import socket

import pytest

from tests.bench.launch import missing
from tests.sim.frontends.serve.conftest import until
from tests.sim.frontends.serve.test_controllers import is_free, writes_sent
from tests.sim.frontends.serve.test_programs import output_of, transfer


@pytest.mark.parametrize("pfc", [0, 1])
@pytest.mark.parametrize("backend", ["model", pytest.param("rtl", marks=pytest.mark.signoff)])
def test_the_calls_of_the_shim_and_the_plugin_carry_a_message_in_its_class(serve, programs, backend, pfc):
    server = serve("--capture", "0", "--set", f"nic.config.pfc={pfc}", backend=backend)
    ends = socket.socketpair()
    with ends[0], ends[1]:
        ranks = [server.spawn(programs / "client", str(rank), "162", stdin=ends[rank]) for rank in (0, 1)]
    assert [output_of(rank) for rank in ranks] == ["", ""]
    until(lambda: is_free(server, 0, 1))
    transfer(server, programs)
    server.stop()
    classes = [frame["dscp"] for frame in writes_sent(server)]
    assert classes[:8] == [162 >> 2] * 8 and set(classes[8:]) == {26}


@pytest.mark.parametrize(
    ("settings", "width", "speed"),
    [("planes=1", "4X", "25.0"), ("planes=8", "8X", "100.0"), ("link_gbps=10", "4X", "2.5")],
)
def test_ibv_devinfo_lists_the_hosts(serve, programs, monkeypatch, settings, width, speed):
    if not shutil.which("ibv_devinfo"):
        missing("ibverbs-utils")
    server = serve("--set", f"fabric.{settings}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(programs))
    # The libraries have the sanitizer, which would come first in a program of ours.
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0")
    output = output_of(server.spawn("ibv_devinfo", "-v"))
    shown = re.findall(r"^\s*(hca_id|state|active_width|active_speed|GID\[  0\]):\s*([^\s,]+)", output, re.M)
    assert [value for _, value in shown] == [
        each for host in (0, 1) for each in (f"host{host}", "PORT_ACTIVE", width, speed, f"fd00::{host + 1}")
    ]
