"""EV profiles: automatic, explicit or generated."""

import errno
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from mrcnic.frontends.serve.control.changes import MODE, Head, State, one_of, records
from mrcnic.frontends.serve.control.formats import Format
from mrcnic.frontends.serve.control.values import UNPOPULATED, Field, Value, check_value, generate
from mrcnic.frontends.serve.errors import Refusal

MAX_ENTRIES = 1024
_FORMAT, _COUNT, _MIN_ACTIVE, _EVENT_MASK, _OP, _FIELDS_OP = (8 << place for place in range(6))
_SHAPE = MODE | _FORMAT | _COUNT
_ALL_COPIES = 1
_ENTRY = struct.Struct("=32sB32sB2xII")
_FIELD = struct.Struct("=5I")


class Mode(IntEnum):
    AUTO = 1
    EXPLICIT = 2
    GENERATED = 4


class Health(IntEnum):
    GOOD = 1
    ASSUMED_BAD = 2
    DENIED = 4


class _Op(IntEnum):
    REPLACE = 0
    MODIFY_STATE = 1
    QUERY_STATE = 2
    QUERY_ARRAY = 3


class _FieldsOp(IntEnum):
    MODIFY = 0
    QUERY = 1


class Room(NamedTuple):
    """What a NIC has for one QP's EVs."""

    ports: int
    evs_per_port: int


def _ops(head: Head) -> tuple[_Op | None, _FieldsOp | None]:
    head.must_be_within(_SHAPE | _MIN_ACTIVE | _EVENT_MASK | _OP | _FIELDS_OP)
    if head.mask & _OP and head.mask & _FIELDS_OP:
        raise Refusal(errno.EINVAL, "EV_OP and EV_FIELDS_OP exclude each other")
    return (
        one_of(_Op, head.op, "operation") if head.mask & _OP else None,
        one_of(_FieldsOp, head.op, "operation") if head.mask & _FIELDS_OP else None,
    )


def _entries(items: bytes) -> list[tuple[Value, Value, int, int]]:
    entries = [(Value(*row[:2]), Value(*row[2:4]), row[4], row[5]) for row in records(_ENTRY, items)]
    if len(entries) > MAX_ENTRIES:
        raise Refusal(errno.E2BIG, f"an operation takes at most {MAX_ENTRIES} entries")
    return entries


def _must_have(values: Collection[Value], value: Value) -> None:
    if value not in values:
        raise Refusal(errno.ENOENT, "the profile has no such EV")


@dataclass(frozen=True)
class Evs:
    """An automatic profile has no `values` of its own. Its EVs are those that its QPs have at the time."""

    state: State = State.INIT
    mode: Mode = Mode.AUTO
    format: int = 0
    count: int = 0
    min_active: int = 0
    """0 is the driver's default."""
    event_mask: int = 0
    fields: tuple[Field, ...] = ()
    values: tuple[Value, ...] = ()
    denied: frozenset[Value] = frozenset()

    def changed(
        self, head: Head, items: bytes, formats: Mapping[int, Format], room: Room, used: Sequence[set[Value]]
    ) -> "Evs":
        """`used` has the EVs of each of its QPs."""
        (op, fields_op), state = _ops(head), head.next_state(self.state, in_use=bool(used))
        if state is State.INIT:
            return Evs()
        if state is self.state is State.ONLINE and head.mask & (_SHAPE | _MIN_ACTIVE):
            raise Refusal(errno.EINVAL, "mode, format, count and min_active cannot change while ONLINE")
        new = replace(self, state=state)._with_attributes(head, room)
        if fields_op is _FieldsOp.MODIFY:
            new = replace(new, fields=tuple(Field(*row) for row in records(_FIELD, items)))
        if new.mode is Mode.AUTO:
            format = Format()
        elif (format := formats.get(new.format, Format())).state < state:
            raise Refusal(errno.EINVAL, f"the format {new.format} is not {state.name} yet")
        if new.mode is Mode.GENERATED and new.fields:
            values = generate(format.form, format.widths, new.fields, new.count, room.ports)
            new = replace(new, values=tuple(values))
        if op is _Op.REPLACE:
            new = new._replaced(items, format, room)
        elif op is _Op.MODIFY_STATE:
            known = set(new.values).union(new.denied, *used) - {UNPOPULATED}
            for value, _, health, _ in _entries(items):
                _must_have(known, value)
                new = new._with_health(value, health)
        if new.mode is not Mode.AUTO:
            new, used = replace(new, denied=new.denied.intersection(new.values)), [set(new.values)]
        if new.denied and any(own <= new.denied for own in used):
            raise Refusal(errno.EINVAL, "that would deny every EV; allow another first")
        if state is State.ONLINE and new.mode is not Mode.AUTO:
            new._must_be_whole(format, room)
        return new

    def answer(
        self, head: Head, items: bytes, used: Iterable[set[Value]], bad: Collection[Value], *, changed: bool
    ) -> tuple[Head, bytes]:
        op, fields_op = _ops(head)
        if not changed and (op in (_Op.REPLACE, _Op.MODIFY_STATE) or fields_op is _FieldsOp.MODIFY):
            raise Refusal(errno.EINVAL, "a query cannot modify EVs or fields")
        values = self.values or sorted(self.denied.union(*used))
        asked = [entry[0] for entry in _entries(items)] if op is _Op.QUERY_STATE else []
        for value in asked:
            _must_have(values, value)
        reply = b"".join(
            _ENTRY.pack(*value, *UNPOPULATED, self.health(value, bad), 0)
            for value in (values if op is _Op.QUERY_ARRAY else asked)
        )
        if fields_op is _FieldsOp.QUERY:
            reply = b"".join(_FIELD.pack(*field) for field in self.fields)
        shape = self.mode if self.state else 0, self.format, len(self.values) or self.count
        return Head(0, self.state, self.state, *shape, self.min_active, self.event_mask), reply

    def health(self, value: Value, bad: Collection[Value]) -> Health:
        return Health.DENIED if value in self.denied else Health.ASSUMED_BAD if value in bad else Health.GOOD

    def _with_attributes(self, head: Head, room: Room) -> "Evs":
        mask, most = head.mask, room.ports * room.evs_per_port
        mode = one_of(Mode, head.mode, "ev_mode") if mask & MODE else self.mode
        format = head.format if mask & _FORMAT else self.format
        count = head.ev_count if mask & _COUNT else self.count or most * (mode is Mode.AUTO)
        min_active = head.min_active if mask & _MIN_ACTIVE else self.min_active
        event_mask = head.event_mask if mask & _EVENT_MASK else self.event_mask
        if not 1 <= count <= most:
            raise Refusal(
                errno.E2BIG if count else errno.EINVAL, f"ev_count must be 1 to {most}, not {count}"
            )
        if min_active > count and mask & _MIN_ACTIVE:
            raise Refusal(errno.EINVAL, f"ev_min_active is above the ev_count of {count}")
        if event_mask & ~(Health.GOOD | Health.ASSUMED_BAD):
            raise Refusal(errno.EINVAL, "ev_event_mask may have only GOOD and ASSUMED_BAD")
        if mode is Mode.AUTO:
            count = room.ports << max(count // room.ports, 1).bit_length() - 1
        new = replace(self, min_active=min(min_active, count), event_mask=event_mask)
        if (mode, format, count) == (self.mode, self.format, self.count):
            return new
        blank = (UNPOPULATED,) * count * (mode is Mode.EXPLICIT)
        return replace(new, mode=mode, format=format, count=count, values=blank, denied=frozenset())

    def _replaced(self, items: bytes, format: Format, room: Room) -> "Evs":
        if self.mode is not Mode.EXPLICIT:
            raise Refusal(errno.EINVAL, "only an explicit profile's EVs can be replaced")
        new, values = self, list(self.values)
        for old, value, health, flags in _entries(items):
            if flags & ~_ALL_COPIES:
                raise Refusal(errno.EINVAL, f"there is no flag {flags & ~_ALL_COPIES:#x}")
            _must_have(values, old)
            check_value(value, format.form, sum(format.widths), room.ports)
            for place in [at for at, each in enumerate(values) if each == old][: None if flags else 1]:
                values[place] = value
            new = new._with_health(value, health or Health.GOOD)
        return replace(new, values=tuple(values))

    def _with_health(self, value: Value, health: int) -> "Evs":
        if health not in (Health.GOOD, Health.DENIED):
            raise Refusal(errno.EINVAL, "a controller can make an EV only GOOD or DENIED")
        return replace(
            self, denied=self.denied | {value} if health == Health.DENIED else self.denied - {value}
        )

    def _must_be_whole(self, format: Format, room: Room) -> None:
        if not self.values or UNPOPULATED in self.values or (self.mode is Mode.GENERATED and not self.fields):
            raise Refusal(
                errno.EINVAL, "to be ONLINE a profile needs all its EVs, or fields to generate them"
            )
        ports = [value.port for value in self.values]
        if max(map(ports.count, set(ports))) > room.evs_per_port:
            raise Refusal(errno.E2BIG, f"a port takes at most {room.evs_per_port} EVs of a profile")
        for value in self.values:
            check_value(value, format.form, sum(format.widths), room.ports)
