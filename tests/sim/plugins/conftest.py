import sys
from pathlib import Path

import pytest

from mrcnic import plugins
from mrcnic_hw.abi.congestion import BUILT_IN
from mrcnic_hw.abi.controllers import CONTROLLERS

DCTCP = Path(__file__).parents[3] / "examples/dctcp.py"
PROBES = Path(__file__).with_name("probes.py")


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in CONTROLLERS.keys() - BUILT_IN:
        plugins.remove(name)
