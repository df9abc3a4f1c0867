"""What the three kinds of profile share: their states, and the form of a request about one."""

import errno
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from mrcnic.frontends.serve.errors import Malformed, Refusal

STATE, CURRENT_STATE, MODE = 1, 2, 4
"""Bits of every kind's mask."""
VENDOR = 1 << 31
"""The library has seen to it that those bytes are blank."""
_Choice = TypeVar("_Choice", bound=IntEnum)


class State(IntEnum):
    INIT = 0
    OFFLINE = 1
    ONLINE = 2


HEAD = struct.Struct("=4IQ4I")


class Head(NamedTuple):
    """The attributes of any kind of profile, without the array of its operation."""

    mask: int = 0
    state: int = 0
    current: int = 0
    mode: int = 0
    format: int = 0
    ev_count: int = 0
    min_active: int = 0
    event_mask: int = 0
    op: int = 0

    def must_be_within(self, known: int) -> None:
        if unknown := self.mask & ~(known | STATE | CURRENT_STATE | VENDOR):
            raise Refusal(errno.EINVAL, f"no attribute has the mask {unknown:#x}")

    def next_state(self, state: State, *, in_use: bool) -> State:
        """The state that this change leads to from that one."""
        if self.mask & CURRENT_STATE and self.current != state:
            raise Refusal(errno.EINVAL, f"cur_profile_state is wrong: the profile is {state.name}")
        wanted = self.state if self.mask & STATE else state
        if wanted > State.ONLINE or abs(wanted - state) > 1:
            raise Refusal(
                errno.EINVAL, "a profile moves one step at a time, between INIT, OFFLINE and ONLINE"
            )
        if wanted == State.INIT and self.mask & ~(STATE | CURRENT_STATE | VENDOR):
            raise Refusal(errno.EINVAL, "a profile in INIT keeps no attributes; give them with OFFLINE")
        if in_use and wanted != State.ONLINE:
            raise Refusal(errno.EBUSY, "the profile is in use")
        if state is State.INIT and wanted == State.OFFLINE and not self.mask & MODE:
            raise Refusal(errno.EINVAL, "the step to OFFLINE needs the profile's mode or algorithm")
        return State(wanted)


def records(layout: struct.Struct, payload: bytes) -> Iterator[tuple[Any, ...]]:
    if len(payload) % layout.size:
        raise Malformed(f"{len(payload)} bytes of its request are no whole records of {layout.size}")
    return layout.iter_unpack(payload)


def one_of(kind: type[_Choice], number: int, name: str) -> _Choice:
    try:
        return kind(number)
    except ValueError:
        raise Refusal(errno.EINVAL, f"there is no {name} {number}") from None
