"""The NIC and the switch, and the tests that are tried on their mutants."""

from dataclasses import replace

from mrcnic_hw.nic import Nic
from mrcnic_hw.switch import Switch
from tests.hw.switch.sizes import small_switch, with_options

from .carriers import NICS, SWITCHES, prepare
from .subject import HERE, ROOT, Subject, Suite

PACKAGE, SPARED = ROOT / "hw/mrcnic_hw", ("abi/", "export/")
_PARTS = sorted(path.name + "/" * path.is_dir() for path in PACKAGE.iterdir() if path.name[0] != "_")
SWITCH = ("switch/", "lib/")
NIC = tuple(part for part in _PARTS if part not in ("switch/", *SPARED))
BLOCKS = [part for part in NIC if (ROOT / "tests/hw" / part).is_dir()]
LEFT_OUT = r"model|_page|_stalls|_goodput|_passthrough|at_line_rate\[[1-9]"


def designs():
    """Narrow and wide, since some logic is built for only one."""
    yield from map(Nic, NICS)
    yield from map(Switch, (*SWITCHES, small_switch(32, ports=2), replace(with_options(512), ports=2)))


SUBJECT = Subject(
    package=PACKAGE,
    spared=SPARED,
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
        Suite("tests/uet", NIC, r"\brtl\b", seconds=0.5),
        Suite("tests/mutants/test_cases.py", seconds=2),
        Suite("tests/hw/switch", SWITCH, r"test_(classes|adaptive|carrier)\.py(?!.*narrow)", seconds=2),
        Suite("tests/hw/switch", SWITCH, r"test_(arn|csig|rules|scheduled)\.py", seconds=30),
        Suite("tests/hw/switch/test_top.py", SWITCH, "^(?!.*(icarus|32))", seconds=6),
        Suite("tests/hw/switch/test_top.py", SWITCH, "^(?!.*icarus).*32", seconds=20),
        *(Suite(f"tests/hw/{block}", (block,)) for block in BLOCKS),
        Suite("tests/robustness/test_passthrough.py", ("link/",), "^(?!.*model)", seconds=15),
    ),
)
