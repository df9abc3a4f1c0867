"""The parsers of the SoC's console, built for the host, against Python's and those of `mrcnic live`."""

import ctypes
import json
import re
import subprocess
from ipaddress import ip_address
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from mrcnic.build.libmrc import SOURCES, write_headers
from mrcnic.frontends.live.card import Card, read_card
from mrcnic_firmware import QpAttributes

CONSOLE = SOURCES.parent / "mrcnic_console"
LEAST = "mac=02:00:00:00:00:01 ip=::1 qp=5"
with_output = settings(max_examples=40, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    write_headers(folder)
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-I.", f"-I{SOURCES}", f"-I{CONSOLE}"]
    sources = [CONSOLE / "text.c", Path(__file__).with_name("console_text.c")]
    subprocess.run(["cc", *flags, *sources], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "a.out")
    for parser in (library.parse_ip, library.parse_mac, library.parse_number):
        parser.restype = ctypes.c_bool
    return library


@pytest.fixture
def reprint(text, capfd):
    def reprint(card):
        text.reprint(ctypes.create_string_buffer(card.encode()))
        return capfd.readouterr().out

    return reprint


def pieces(*choices, most):
    return st.lists(st.sampled_from(choices), max_size=most).map("".join)


@settings(max_examples=200)
@given(
    st.ip_addresses().map(str)
    | pieces(":", "::", "1:", "aB:", "0", "ffff", "1.2.3.4", "1:2:3:", "g", ".", most=7)
    | pieces("1.", "255.", "256.", "0", "9", "1.2.", most=5)
)
@example("1:2:3:4:5:6:7::")
@example("1:2:3:4::5:6:7:8")
@example("1:2:3:4:5:6:7:1.2.3.4")
@example("::ffff:1.2.3.4")
@example(":::")
def test_an_ip_address_is_read_as_python_reads_it(text, typed):
    try:
        expected = int(ip_address(typed)), ":" in typed
    except ValueError:
        expected = False
    octets, ipv6 = ctypes.create_string_buffer(32), ctypes.c_bool()
    sound = text.parse_ip(typed.encode(), octets, ctypes.byref(ipv6))
    assert (sound and (int.from_bytes(octets[:16]), ipv6.value)) == expected
    assert octets[16:] == bytes(16)


@given(
    st.binary(min_size=5, max_size=7).map(lambda mac: mac.hex(":")) | pieces("0a:0B:", "c", ":", "ff", most=6)
)
def test_a_mac_address(text, typed):
    mac = ctypes.c_uint64()
    sound = text.parse_mac(typed.encode(), ctypes.byref(mac))
    assert sound == bool(re.fullmatch(r"(?i)([0-9a-f]{2}:){5}[0-9a-f]{2}", typed))
    assert not sound or mac.value == int(typed.replace(":", ""), 16)


@given(
    st.sampled_from(["{}", "{:#x}", "{:#X}", "{}KiB", "{}MiB"]),
    st.sampled_from([13, 32, 64]),
    st.builds(lambda bit, step: max((1 << bit) + step, 0), st.integers(0, 66), st.integers(-1, 1)),
)
def test_a_number_is_read_only_if_it_fits(text, form, bits, number):
    value, expected = ctypes.c_uint64(), number << {"KiB": 10, "MiB": 20}.get(form[2:], 0)
    sound = text.parse_number(form.format(number).encode(), bits, ctypes.byref(value))
    assert sound == (expected < 1 << bits) and (not sound or value.value == expected)


@pytest.mark.parametrize("typed", ["", "0x", "-1", "1.5", "1K", "KiB", "12a", "0x1KiB", "1 "])
def test_what_is_no_number_is_refused(text, typed):
    assert not text.parse_number(typed.encode(), 32, ctypes.byref(ctypes.c_uint64()))


def of_bits(**widths):
    return {name: st.integers(0, (1 << bits) - 1) for name, bits in widths.items()}


ATTRIBUTES = st.builds(
    QpAttributes,
    ip=st.ip_addresses(),
    transport=st.sampled_from(["mrc", "rc"]),
    **of_bits(number=24, mac=40, pmtu=13, mpr=16, immediates=16, psn=24, msn=24, rqmsn=16),
)


@with_output
@given(st.builds(Card, ATTRIBUTES, **of_bits(region_address=64, region_key=32, region_bytes=64)))
def test_a_card_of_the_live_port_comes_back_the_same(reprint, tmp_path, card):
    card.write(path := tmp_path / "card.json")
    fields = json.loads(path.read_text())
    for typed in (
        path.read_text(),
        json.dumps(fields, separators=(",", ":")),
        json.dumps(fields, separators=(" , ", " : ")),
        " ".join(f"{key}={value}" for key, value in fields.items()),
    ):
        path.write_text(reprint(typed))
        assert read_card(path) == card


def test_what_a_card_leaves_out_is_as_for_the_live_port(reprint, tmp_path):
    (tmp_path / "least.json").write_text(json.dumps(dict(each.split("=") for each in LEAST.split())))
    (tmp_path / "whole.json").write_text(reprint(LEAST))
    assert read_card(tmp_path / "whole.json") == read_card(tmp_path / "least.json")


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("", "mac is missing"),
        (LEAST.removesuffix("qp=5"), "qp is missing"),
        (f"{LEAST} psn", "psn has no value"),
        (f"{LEAST} psn=0x1000000", "psn is not a whole number, or is too large"),
        (f"{LEAST} mtu=1", "mtu is not a key"),
        (f"{LEAST} ip=1.2.3", "ip is not an IP address"),
        (f"{LEAST} format=2", "format must be 1"),
    ],
)
def test_a_bad_card_is_refused_by_its_key(reprint, typed, complaint):
    assert reprint(typed).startswith(complaint)
