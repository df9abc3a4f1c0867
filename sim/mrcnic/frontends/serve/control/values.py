"""EVs as `mrc_ctl.h` has them: 32 bytes and a port. How they are generated, and what they are to a NIC."""

import errno
import sys
from collections.abc import Sequence
from enum import IntEnum
from itertools import count
from math import gcd, prod
from typing import NamedTuple

from mrcnic.frontends.serve.errors import Refusal
from mrcnic_firmware.controller import spread
from mrcnic_firmware.evs import CONTAINER_BITS, Ev, container, usids_of
from mrcnic_hw.abi.commands import Encapsulation

VALUE_BYTES = 32
_ADDRESS_BITS = 128
_ENTROPY_BYTES = 4
_GOLDEN = 0.618


class Form(IntEnum):
    STEV = 1
    SRV6 = 2
    UDP = 4


FORM_BITS = {Form.STEV: 32, Form.SRV6: 8 * VALUE_BYTES, Form.UDP: 16}


class Value(NamedTuple):
    val: bytes
    port: int
    """From 1."""


UNPOPULATED = Value(bytes(VALUE_BYTES), 0)


class Field(NamedTuple):
    """It is `initial`, with a number from `lowest` to `highest` laid over the bits of `mask`."""

    width: int
    initial: int
    lowest: int
    highest: int
    mask: int

    def check(self, room: int) -> None:
        if not 1 <= self.width <= room:
            raise Refusal(errno.EINVAL, f"a field of {self.width} bits has {room} in its format")
        if (self.initial | self.mask) >> self.width:
            raise Refusal(errno.EINVAL, "a field's init_val or mask is wider than the field")
        if not self.lowest <= self.highest < 1 << self.mask.bit_count():
            raise Refusal(errno.EINVAL, "a field's min_val to max_val is no range that its mask can hold")

    def nth(self, turn: int) -> int:
        """Each of its values once, in an order in which any few lie all over its range."""
        size = self.highest - self.lowest + 1
        stride = next(each for each in count(round(_GOLDEN * size)) if gcd(each, size) == 1)
        number, bits = self.lowest + turn * stride % size, self.initial & ~self.mask
        for place in range(self.mask.bit_length()):
            if self.mask >> place & 1:
                bits, number = bits | (number & 1) << place, number >> 1
        return bits


def generate(
    form: Form, widths: Sequence[int], fields: Sequence[Field], most: int, ports: int
) -> list[Value]:
    """Distinct EVs, evenly over the ports and over each field's range. `widths` are those of the format.

    Fields fill an entropy from its lowest bit, and an address from its highest.
    """
    if len(fields) > len(widths):
        raise Refusal(errno.E2BIG, f"{len(fields)} fields are more than their format's {len(widths)}")
    shifts = []
    for place, field in enumerate(fields):
        field.check(widths[place])
        shifts.append(
            FORM_BITS[form] - sum(widths[: place + 1]) if form is Form.SRV6 else sum(widths[:place])
        )
    sizes, values = [field.highest - field.lowest + 1 for field in fields], []
    for number in range(min(most, prod(sizes) * ports)):
        turns = spread(number // ports, sizes)
        bits = sum(field.nth(turn) << shift for field, turn, shift in zip(fields, turns, shifts, strict=True))
        values.append(Value(_val(form, bits), number % ports + 1))
    return values


def check_value(value: Value, form: Form, width: int, ports: int) -> None:
    if not 1 <= value.port <= ports:
        raise Refusal(errno.EINVAL, f"an EV is on port {value.port}, and the NIC has the ports 1 to {ports}")
    kept = (1 << width) - 1 << (FORM_BITS[form] - width if form is Form.SRV6 else 0)
    if _val(form, _bits(form, value.val) & kept) != value.val:
        raise Refusal(errno.EINVAL, f"an EV has bits beyond the {width} of its format")


def as_evs(values: Sequence[Value], form: Form, locator: int) -> tuple[list[Ev], Encapsulation]:
    """For the driver. An SRH that repeats its address is a copy, which no switch uses."""
    if form is not Form.SRV6:
        return [Ev(entropy=_bits(form, val), port=port - 1) for val, port in values], Encapsulation.NONE
    evs, kinds = [], set()
    for val, port in values:
        address, segment = divmod(_bits(form, val), 1 << _ADDRESS_BITS)
        if {address >> CONTAINER_BITS, (segment or address) >> CONTAINER_BITS} != {locator}:
            raise Refusal(errno.EINVAL, f"an EV does not begin with this fabric's locator, {locator:#x}")
        kind = {address: Encapsulation.SRH_COPY, 0: Encapsulation.SRV6}.get(segment, Encapsulation.SRH)
        usids, srh_usids = usids_of(address), usids_of(segment) if kind is Encapsulation.SRH else ()
        if not usids or 0 in usids + srh_usids or (kind is Encapsulation.SRH and not srh_usids):
            raise Refusal(errno.EINVAL, "an EV's stack of uSIDs is empty, or has a gap")
        evs.append(Ev(usids=usids, srh_usids=srh_usids, port=port - 1))
        kinds.add(kind)
    if len(kinds) > 1:
        raise Refusal(errno.EINVAL, "the EVs of one profile use the SRH in different ways")
    return evs, kinds.pop()


def as_value(ev: Ev, port: int, encapsulation: Encapsulation, locator: int) -> Value:
    """`port` is the driver's, from 0."""
    if encapsulation is Encapsulation.NONE:
        return Value(_val(Form.STEV, ev.entropy), port + 1)
    address, segment = (locator << CONTAINER_BITS | container(each) for each in (ev.usids, ev.srh_usids))
    segment = {Encapsulation.SRV6: 0, Encapsulation.SRH_COPY: address}.get(encapsulation, segment)
    return Value(_val(Form.SRV6, address << _ADDRESS_BITS | segment), port + 1)


def _val(form: Form, bits: int) -> bytes:
    if form is Form.SRV6:
        return bits.to_bytes(VALUE_BYTES, "big")
    return bits.to_bytes(_ENTROPY_BYTES, sys.byteorder).ljust(VALUE_BYTES, b"\0")


def _bits(form: Form, val: bytes) -> int:
    if form is Form.SRV6:
        return int.from_bytes(val, "big")
    return int.from_bytes(val[:_ENTROPY_BYTES], sys.byteorder)
