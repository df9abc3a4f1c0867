"""The model's queue against a `deque`, and its layouts against the records' own codec."""

from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrcnic_hw.abi.records import Field, Record
from mrcnic_hw.abi.rings import CQE, SEND_WQE
from mrcnic_model.lib.layout import Layout
from mrcnic_model.lib.queue import Queue, Waiting


@given(st.lists(st.sampled_from(["append", "append", "appendleft", "popleft", "rotate"]), max_size=60))
def test_a_queue_behaves_as_a_deque_and_reports_each_message(steps):
    own, known, waiting = Queue(), deque(), Waiting()
    own.report_to(waiting, 4)
    for number, step in enumerate(steps):
        arguments, waiting.mask = [number] * ("append" in step), 1
        if step == "popleft" and not known:
            with pytest.raises(IndexError):
                own.popleft()
            continue
        assert getattr(own, step)(*arguments) == getattr(known, step)(*arguments)
        assert (list(own), len(own), bool(own)) == (list(known), len(known), bool(known))
        assert waiting.mask == (5 if arguments else 1)


@pytest.mark.parametrize("record", [SEND_WQE, CQE], ids=lambda record: record.name)
@given(data=st.data())
def test_a_layout_agrees_with_its_record(record, data):
    raw = data.draw(st.binary(min_size=record.size_bytes, max_size=record.size_bytes))
    names = data.draw(st.permutations(list(record.fields)))[:-1]
    layout, values = Layout(record, *names), [record.from_bytes(raw)[name] for name in names]
    assert layout.unpack(raw) == values
    assert layout.pack(values) == record.to_bytes(**dict(zip(names, values, strict=True)))


def test_a_layout_refuses_what_it_cannot_hold():
    with pytest.raises(ValueError, match=r"cqe\.qp cannot hold 65536"):
        Layout(CQE, "qp").pack([1 << 16])
    with pytest.raises(ValueError, match="within a word"):
        Layout(Record("odd", "", Field("low", 30, ""), Field("across", 4, "")), "across")
