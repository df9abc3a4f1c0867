import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrcnic_hw.abi.blocks import RegisterMap
from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.records import COUNTER_BASE, Access, Field, Record, Register, reserved
from mrcnic_hw.abi.rings import CQE, SEND_WQE

EXAMPLE = Record("example", "", Field("low", 4, "", 5), reserved(20), Field("high", 12, ""))


def register(name, offset, bits=32, access=Access.READ_WRITE):
    return Register(name, offset, access, "", Field("value", bits, ""))


def test_fields_are_packed_upwards_into_whole_little_endian_words():
    assert EXAMPLE.to_bytes(low=1, high=0xABC) == bytes.fromhex("010000bc 0a000000")


def test_a_field_not_given_takes_its_reset_value():
    assert EXAMPLE.unpack(EXAMPLE.pack(high=1)) == {"low": 5, "high": 1}


def test_padding_is_ignored_when_read():
    assert EXAMPLE.from_bytes(b"\xff" * 8) == {"low": 0xF, "high": 0xFFF}


@given(st.fixed_dictionaries({f.name: st.integers(0, (1 << f.bits) - 1) for f in QP_CONTEXT.fields.values()}))
def test_values_survive_the_round_trip(values):
    assert QP_CONTEXT.from_bytes(QP_CONTEXT.to_bytes(**values)) == values


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"low": 16}, r"example\.low must be 0 to 15, not 16"),
        ({"high": -1}, r"example\.high must be 0 to 4095, not -1"),
        ({"middle": 0}, "example has no field middle"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, complaint):
    with pytest.raises(ValueError, match=complaint):
        EXAMPLE.pack(**values)


def test_ring_entries_have_their_sizes_and_the_phase_is_written_last():
    assert (SEND_WQE.bits, CQE.bits) == (512, 128)
    assert CQE.pack(phase=1) == 1 << 127


def test_a_register_takes_consecutive_words():
    assert list(register("wide", 0x10, bits=65).addresses) == [0x10, 0x14, 0x18]


def test_an_action_is_one_word():
    with pytest.raises(ValueError, match="kick must be one word"):
        register("kick", 0, bits=33, access=Access.ACTION)


@pytest.mark.parametrize("offset", [4, COUNTER_BASE - 4])
def test_registers_overlap_neither_each_other_nor_the_counters(offset):
    with pytest.raises(ValueError, match="overlap"):
        RegisterMap("device", [register("a", 0, bits=64), register("b", offset, bits=64)], {"first": ""})


def test_counters_follow_each_other_from_their_base():
    registers = RegisterMap("device", [register("a", 0)], {"first": "", "second": ""})
    assert [registers.counter_address(name) for name in registers.counters] == [
        COUNTER_BASE,
        COUNTER_BASE + 4,
    ]
