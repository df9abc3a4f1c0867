"""The NIC and the switch, and the tests that are tried on their mutants."""

from dataclasses import replace

from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.nic import Nic
from mrcnic_hw.switch import Switch
from tests.hw.switch.sizes import small_switch, with_options

from .narrow import prepare
from .subject import HERE, ROOT, Subject, Suite

SWITCH = ("switch/", "lib/")
BLOCKS = ("congestion", "engine", "host", "lanes", "lib", "link", "transports")
NIC = (*(f"{block}/" for block in BLOCKS), "messages.py", "nic.py", "protocol.py")
LEFT_OUT = r"model|_page|_stalls|_goodput|_passthrough|at_line_rate\[[1-9]"


def designs():
    """Narrow and wide, since some logic is built for only one, and between them with every option."""
    return [
        Nic(replace(PROFILES["ecp5"], roce=1, vlan=1)),
        Nic(replace(PROFILES["100g"], qps=4, regions=2, cqs=2)),
        Switch(small_switch(32, ports=2)),
        Switch(replace(with_options(512), ports=2)),
    ]


SUBJECT = Subject(
    package=ROOT / "hw/mrcnic_hw",
    spared=("abi/", "export/"),
    designs=designs,
    count=200,
    prepare=prepare,
    equivalents=HERE / "equivalents.toml",
    hints=HERE / "hints.toml",
    suites=(
        Suite("tests/conformance", NIC, r"\brtl\b", seconds=0.1),
        Suite("tests/roce", NIC, "narrow rtl", seconds=0.1),
        Suite(
            "tests/robustness",
            NIC,
            f"^(?!.*({LEFT_OUT}))",
            seconds=0.5,
        ),
        Suite("tests/mutants/test_cases.py", NIC, seconds=2),
        Suite("tests/hw/switch", SWITCH, r"test_(classes|adaptive)\.py(?!.*narrow)", seconds=2),
        Suite("tests/hw/switch/test_top.py", SWITCH, "^(?!.*(icarus|32))", seconds=6),
        Suite("tests/hw/switch/test_top.py", SWITCH, "^(?!.*icarus).*32", seconds=20),
        *(Suite(f"tests/hw/{block}", (f"{block}/",)) for block in BLOCKS),
        Suite("tests/robustness/test_passthrough.py", ("link/",), "^(?!.*model)", seconds=15),
    ),
)
