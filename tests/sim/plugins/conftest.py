import sys
from pathlib import Path

import pytest

from mrcnic import plugins
from mrcnic_hw.abi.controllers import CONTROLLERS

DCTCP = Path(__file__).parents[3] / "examples/dctcp.py"
PROBES = Path(__file__).with_name("probes.py")
SHIPPED = {name for name, each in CONTROLLERS.items() if each.__module__.startswith("mrcnic_hw.")}


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in CONTROLLERS.keys() - SHIPPED:
        plugins.remove(name)
