"""The EVs and the attributes that a controller sends, without a server."""

from collections import Counter
from contextlib import suppress
from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrcnic.frontends.serve.control.changes import Head, State
from mrcnic.frontends.serve.control.evs import Evs, Mode, Room
from mrcnic.frontends.serve.control.formats import Format
from mrcnic.frontends.serve.control.values import UNPOPULATED, Field, Form, Value, as_evs, as_value, generate
from mrcnic.frontends.serve.control.watching import EV_EVENT, KEPT_EVENTS, Watch
from mrcnic.frontends.serve.errors import Malformed, Refusal
from mrcnic_firmware import Encapsulation, Ev

LOCATOR = 0xFCBBBB00
STACK = st.lists(st.integers(1, 0xFFFF), min_size=1, max_size=6).map(tuple)


@st.composite
def fields(draw):
    mask = draw(st.integers(0, 255))
    lowest, highest = sorted(draw(st.integers(0, (1 << mask.bit_count()) - 1)) for _ in range(2))
    return Field(8, draw(st.integers(0, 255)), lowest, highest, mask)


@given(
    st.lists(fields(), min_size=1, max_size=4),
    st.integers(1, 64),
    st.integers(1, 3),
    st.sampled_from([Form.STEV, Form.SRV6]),
)
def test_generated_evs_are_distinct_and_keep_to_their_fields(own, most, ports, form):
    values = generate(form, [8] * 4, own, most, ports)
    assert len(set(values)) == len(values) == min(most, ports * prod(f.highest - f.lowest + 1 for f in own))
    on_ports = Counter(value.port for value in values)
    assert set(on_ports) <= set(range(1, ports + 1)) and max(on_ports.values()) - min(on_ports.values()) <= 1
    for value in values:
        assert not any(value.val[len(own) :])
        for byte, field in zip(value.val, own, strict=False):
            digits = [
                bit for bit, used in zip(f"{byte:08b}", f"{field.mask:08b}", strict=True) if used == "1"
            ]
            assert field.lowest <= int("".join(["0", *digits]), 2) <= field.highest
            assert byte & ~field.mask == field.initial & ~field.mask


def test_a_few_generated_evs_are_spread_over_every_field():
    values = generate(Form.STEV, [8] * 3, [Field(8, 0, 0, 255, 255), *[Field(4, 0, 0, 15, 15)] * 2], 32, 1)
    assert {value.val[0] // 32 for value in values} == set(range(8))
    assert all(set(Counter(value.val[place] for value in values).values()) == {2} for place in (1, 2))


@given(st.integers(0, 2**32 - 1), STACK, STACK, st.sampled_from(Encapsulation))
def test_an_ev_survives_the_controller_s_form(entropy, usids, srh_usids, encapsulation):
    in_srh = srh_usids * (encapsulation is Encapsulation.SRH)
    ev = Ev(usids=usids, srh_usids=in_srh, port=2) if encapsulation else Ev(entropy=entropy, port=2)
    value, form = as_value(ev, 2, encapsulation, LOCATOR), Form.SRV6 if encapsulation else Form.STEV
    if in_srh != usids:
        assert as_evs([value], form, LOCATOR) == ([ev], encapsulation)


@pytest.mark.parametrize(
    ("address", "reason"),
    [("deadcafee001", "locator, 0xfcbbbb00"), ("fcbbbb00", "empty"), ("fcbbbb000000e001", "gap")],
)
def test_an_address_that_the_nic_cannot_send_is_refused(address, reason):
    with pytest.raises(Refusal) as refused:
        as_evs([Value(bytes.fromhex(address).ljust(32, b"\0"), 1)], Form.SRV6, LOCATOR)
    assert reason in refused.value.reason


SMALL = st.integers(0, 4)
HEADS = st.builds(Head, st.integers(0, 511).map(lambda mask: mask & ~2), *[SMALL] * 8)
ITEMS = st.sampled_from([b"", b"\1", bytes(76), b"\2\0\0\0" + bytes(16), bytes(65) + b"\1" + bytes(10)])


@given(st.lists(st.tuples(HEADS, ITEMS), max_size=12), st.sampled_from(Mode))
def test_no_changes_leave_a_profile_online_that_a_qp_could_not_use(changes, mode):
    formats, room = dict.fromkeys(range(3), Format(State.ONLINE, Form.UDP, b"\4\4")), Room(2, 2)
    profile = Evs().changed(Head(mask=21, state=State.OFFLINE, mode=mode, ev_count=1), b"", formats, room, [])
    for head, items in changes:
        for step in ((head, items), (Head(mask=1, state=State.ONLINE), b"")):
            with suppress(Refusal, Malformed):
                changed = profile.changed(*step, formats, room, [])
                changed.answer(*step, [], (), changed=True)
                profile = changed
        if profile.state is State.ONLINE:
            assert 0 < profile.count <= 4 and profile.min_active <= profile.count
            assert UNPOPULATED not in profile.values
            assert profile.mode is Mode.AUTO or set(profile.values) > profile.denied


def test_a_controller_that_does_not_read_is_told_how_many_events_it_has_lost():
    watch = Watch(lambda _: None)
    for count in (KEPT_EVENTS + 5, 2):
        kept = watch.resume()
        for _ in range(count):
            watch.add(1, UNPOPULATED, 2)
    assert len(kept) == KEPT_EVENTS * EV_EVENT.size
    assert [event[3] for event in EV_EVENT.iter_unpack(watch.resume())] == [5, 0]
