"""The C driver leaves a NIC that is fresh from reset as the Python driver does."""

import ctypes
import subprocess
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

import pytest

from mrcnic.build.libmrc import SOURCES, write_headers
from mrcnic_firmware import Fabric, Nic, QpAttributes, QpOptions
from mrcnic_firmware.c_defaults import Notebook, c_defaults
from mrcnic_hw.abi.commands import QP_CONTEXT, REGION, Op
from mrcnic_hw.abi.config import PROFILES
from mrcnic_hw.abi.records import Access

CONFIG = replace(PROFILES["100g"], ports=2, roce=1)
FABRIC = Fabric(base_rtt_ns=7000, trims=True)
READY, OTHER_SIZES, IN_USE = range(3)
ACCESS = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_uint32, ctypes.POINTER(ctypes.c_uint32), ctypes.c_uint
)
OF_THE_RINGS = {"sq_address", "send_cq", "receive_cq", "local_qpn", "epoch", "receive_side"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("setup")
    write_headers(folder)
    (folder / "mrcnic_defaults.h").write_text(c_defaults(CONFIG, FABRIC))
    sources = [Path(__file__).with_name("setup.c"), *(SOURCES / "core").glob("*.c")]
    subprocess.run(["cc", "-shared", "-fPIC", "-I.", f"-I{SOURCES}", *sources], cwd=folder, check=True)
    return folder / "a.out"


def set_up(library, notes, folder):
    """On a copy of the library, which has none of another test's state."""

    def write(_, offset, words, count):
        notes.writes += [(offset + 4 * n, words[n]) for n in range(count)]

    def read(_, offset, words, count):
        for n in range(count):
            words[n] = notes.read_register(offset + 4 * n)

    (folder / "own.so").write_bytes(library.read_bytes())
    driver = ctypes.CDLL(folder / "own.so")
    driver.bus = (ACCESS * 2)(ACCESS(write), ACCESS(read))
    return driver, driver.set_up(driver.bus)


def effect(notes):
    """The settings that the writes leave, and what each row of a table was last given."""
    registers, words, rows = notes.registers, {}, {}

    def fields(register):
        return register.read(lambda address: words.get(address, 0))

    for address, word in notes.writes:
        words[address] = word
        if address == registers["command"].offset:
            op, index = (fields(registers["command"])[name] for name in ("op", "index"))
            if op == Op.SET_CC_PROFILE:
                start = registers[("cc_profile", "dcqcn_profile")[index // 4]]
                rows[op, index] = fields(start)
            elif op in (Op.SET_QP, Op.SET_REGION):
                given = fields(QP_CONTEXT if op == Op.SET_QP else REGION)
                given |= fields(registers["qp_transport"]) if given.get("transport") else {}
                ignored = OF_THE_RINGS if given["enabled"] else ()
                rows[op, index] = {name: value for name, value in given.items() if name not in ignored}
    settings = (each for each in registers if each.access is Access.READ_WRITE and each.name != "events")
    return {each.name: fields(each) for each in settings}, rows


@pytest.mark.parametrize(("transport", "ip"), [("mrc", IPv4Address(5)), ("rc", IPv6Address(5))])
def test_both_drivers_set_a_nic_up_alike(library, tmp_path, transport, ip):
    ours, theirs = Notebook(CONFIG), Notebook(CONFIG)
    driver, outcome = set_up(library, ours, tmp_path)
    assert outcome == READY
    assert not driver.connect_qp(CONFIG.transports.index(transport), ip.version == 6)

    nic = Nic(theirs, mac=1, ipv4="0.0.0.2", ipv6="::3", fabric=FABRIC)
    cq = nic.create_cq()
    other = next(name for name in CONFIG.transports if name != transport)
    nic.create_qp(cq, QpOptions(transport=other))
    qp = nic.create_qp(cq, QpOptions(transport=transport, ip=ip.version))
    sequences = {"psn": 8, "msn": 9, "rqmsn": 10, "trim_nacks": False, "transport": transport}
    qp.connect(QpAttributes(number=6, mac=4, ip=ip, pmtu=512, mpr=384, immediates=7, **sequences))
    assert effect(ours) == effect(theirs)
    settings, rows = effect(ours)
    assert settings["control"]["enabled"] and rows[Op.SET_QP, qp.index]["remote_qpn"] == 6


@pytest.mark.parametrize("change", [{"qps": 32}, {"roce": 0}, {}])
def test_a_nic_that_the_defaults_do_not_suit_is_left_alone(library, tmp_path, change):
    notes = Notebook(replace(CONFIG, **change))
    notes.constants[notes.registers["control"].offset] = not change
    assert set_up(library, notes, tmp_path)[1] == (OTHER_SIZES if change else IN_USE)
    assert notes.writes == []


def test_uet_is_left_to_the_python_driver():
    assert '"uet"' not in c_defaults(replace(CONFIG, uet=1))
    with pytest.raises(ValueError, match="only MRC and RC"):
        c_defaults(replace(PROFILES["100g"], mrc=0, uet=1))
