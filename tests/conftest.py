import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import mrcnic  # noqa: F401  It must come before any module of the model, or that is never the compiled one.

# Tests patch the model, which compiled code would not notice. `MRCNIC_COMPILE=wait pytest` runs them on that.
if os.environ.get("MRCNIC_COMPILE") != "wait":
    os.environ["MRCNIC_COMPILE"] = "never"

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "steady", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("steady")

# A shell's background job ignores Ctrl-C, and so would every process that a test means to interrupt.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """slow.txt names single cases of a test that wait for `make signoff`, while its others are quick."""
    slow = set((Path(__file__).parent / "slow.txt").read_text().splitlines())
    for item in items:
        if item.nodeid in slow:
            item.add_marker(pytest.mark.signoff)
