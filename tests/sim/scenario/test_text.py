from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrcnic.errors import InputError
from mrcnic.scenario.document import read_document
from mrcnic.scenario.limits import MAX_FILE_BYTES
from mrcnic.scenario.text import parse_size, read_text
from tests.sim.scenario.helpers import refusal, write

UNITS = {"": 1, "B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


@given(st.integers(0, 10**9), st.sampled_from(list(UNITS)), st.sampled_from(["", " ", "\t "]), st.booleans())
def test_sizes_in_any_unit_spacing_and_case(number, unit, gap, upper):
    text = f"{number}{gap}{unit}"
    assert parse_size(text.upper() if upper else text) == number * UNITS[unit]


@pytest.mark.parametrize(
    ("text", "size"), [("2e6", 2_000_000), ("1.5 KiB", 1536), ("0.1 MB", 100_000), ("2_000", 2000)]
)
def test_fractions_and_exponents_are_exact(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "MB", "-1", "1.5", "2 M", "1,000", "1 000", "nan", "inf", "1e9999", "9" * 5000]
)
def test_ambiguous_sizes_are_not_guessed(text):
    assert parse_size(text) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, ending):
    (tmp_path / "a").write_bytes(f"# café{ending}b{ending}".encode(encoding))
    assert read_text(tmp_path / "a") == "# café\nb\n"


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "shift_jis", "mac_roman"])
def test_a_code_page_is_refused_at_its_line(tmp_path, encoding):
    (tmp_path / "a").write_bytes('seed = 1\r\nname = "§1"\r\n'.encode(encoding))
    with pytest.raises(InputError, match="line 2: not UTF-8 text; save it as UTF-8"):
        read_text(tmp_path / "a")


@given(st.binary(max_size=12) | st.text(max_size=12).map(str.encode))
def test_a_file_is_refused_or_unaltered(tmp_path_factory, data):
    data = b"#" + data.replace(b"\r", b"")
    (path := tmp_path_factory.getbasetemp() / "any").write_bytes(data)
    with suppress(InputError):
        assert read_text(path).encode() == data


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_a_no_break_space_is_a_space_but_in_a_name(tmp_path, quote):
    text = f"[[job]] # it's; name\xa0=\xa0{quote}a\xa0#b{quote}\xa0; bytes\xa0= 1"
    assert read_document(write(tmp_path / "s.toml", text)) == {"job": [{"name": "a\xa0#b", "bytes": 1}]}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("fabric.gbps", "fabric.link_gbps"),
        ("gbps", "fabric.link_gbps"),
        ("nic.gbps", "fabric.link_gbps"),
        ("fabric.delay_ns", "fabric.link_delay_ns"),
        ("fabric.link-gbps", "fabric.link_gbps"),
        ("fabric.latency_ns", "fabric.switch_latency_ns"),
        ("nic.timeout", "nic.ack_timeout"),
        ("workload.duration", "workload.duration_us"),
        ("workload.size", "workload.sizes"),
        ("fabric.pmtu", "nic.pmtu"),
        ("nic.mtu", "nic.pmtu"),
        ("ber", "fault.ber"),
    ],
)
def test_a_shortened_key_is_looked_for_in_its_own_table_first(typed, meant):
    assert f"unknown key; did you mean {meant}?" in refusal(f"{typed}=25")


def test_unreadable_files(tmp_path):
    (tmp_path / "binary").write_bytes(b"\x7fELF\0")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    for name, cause in [
        ("absent", "cannot be read"),
        (".", "cannot be read"),
        ("binary", "not a text"),
        ("huge", "256 MiB"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_text(tmp_path / name)
