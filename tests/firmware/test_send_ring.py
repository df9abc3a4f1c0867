import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrcnic_firmware import Write
from mrcnic_hw.abi.rings import MAX_MESSAGE_BYTES, SEND_WQE, WorkOpcode

NUMBERS = ("length", "local_key", "remote_key", "local_address", "remote_address", "immediate", "wr_id")
MOST = {name: (1 << SEND_WQE.fields[name].bits) - 1 for name in NUMBERS} | {"length": MAX_MESSAGE_BYTES}


@given(st.fixed_dictionaries({}, optional={name: st.integers(0, MOST[name]) for name in MOST}), st.booleans())
def test_a_wqe_is_laid_out_as_its_record_says(fields, signaled):
    opcode = WorkOpcode.WRITE_IMMEDIATE if "immediate" in fields else WorkOpcode.WRITE
    assert Write(**fields).wqe(signaled) == SEND_WQE.to_bytes(opcode=opcode, signaled=signaled, **fields)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_value_that_does_not_fit_is_named(name):
    for value in (-1, MOST[name] + 1):
        with pytest.raises(ValueError, match=f"({name} must be|a write has at most).* not {value}"):
            Write(**{name: value}).wqe(True)
