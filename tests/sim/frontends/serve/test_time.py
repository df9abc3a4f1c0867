"""A served fabric can be told to let time pass."""

import json

import pytest

from mrcnic.cli import main
from tests.sim.frontends.serve.conftest import until
from tests.sim.frontends.serve.test_server import connected_nics

OUTAGE = 'fault=[{kind="down", at="host0", from_us=5000, until_us=9000}]'


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_time_passes_when_asked_and_brings_its_faults(serve, backend):
    server = serve("--set", OUTAGE, backend=backend)
    clock = server.device(1)
    nic = connected_nics(server)[1][0]
    assert until(lambda: clock.status()["at_rest"]) and nic.ports_up()
    before_ns = clock.status()["now_ns"]
    assert clock.wait(6000) == pytest.approx(before_ns + 6e6, abs=5000) and not nic.ports_up()
    assert clock.wait(4000) < 10.5e6 and nic.ports_up()
    assert until(lambda: clock.status()["at_rest"])
    server.stop()


def test_the_command_waits_and_refuses_what_is_no_time(serve, capsys):
    server = serve()

    def wait(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["ctl", "wait", str(server.socket(0)), *arguments])
        return ended.value.code

    assert wait("2e6", "--json") == 0
    assert json.loads(capsys.readouterr().out)["now_us"] == pytest.approx(2e6, abs=50)
    assert wait("nan") == wait("1e8") == 2 and "from 0 to 10,000,000" in capsys.readouterr().err
