"""`mrcnic ctl`, and a fabric of two leaves and two spines to use it on."""

import json
from contextlib import ExitStack

import pytest

from mrcnic.cli import main
from tests.sim.frontends.serve.conftest import Server

FABRIC = "[fabric]\nhosts = 4\nleaves = 2\nspines = 2\n"


def dead(at, **keys):
    more = "".join(f"{key} = {value}\n" for key, value in keys.items())
    return f'[[fault]]\nkind = "blackhole"\nat = "{at}"\n{more}'


@pytest.fixture
def serve(tmp_path):
    def start(faults="", settings="routing=srv6", *options, backend="model"):
        scenario = tmp_path / "scenario.toml"
        scenario.write_text(FABRIC + faults)
        options += tuple(f"--set=fabric.{setting}" for setting in settings.split())
        return Server(stack, *options, backend=backend, scenario=scenario)

    with ExitStack() as stack:
        yield start


class Ctl:
    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, *words):
        with pytest.raises(SystemExit) as ending:
            main(["ctl", *map(str, words)])
        return ending.value.code, *self._capsys.readouterr()

    def __call__(self, *words, status=0):
        code, out, err = self.run(*words, "--json")
        assert code == status, out + err
        return json.loads(out)

    def refuses(self, message, *words):
        status, out, err = self.run(*words)
        assert (status, out, err.count("\n")) == (2, "", 1) and message in err, err


@pytest.fixture
def ctl(capsys):
    return Ctl(capsys)
