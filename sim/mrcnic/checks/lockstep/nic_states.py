"""The states that the model expects an owner's `_state` tap to show."""

from collections import deque
from collections.abc import Callable
from operator import attrgetter, lshift
from typing import Any

from .taps import TapLayout, unpacker

Getter = Callable[[Any], tuple[int, ...]]


class UnknownField(Exception):
    """The RTL shows a field that the model does not have. The argument is its name."""


def _path_of(name: str, state: Any) -> str:
    """A field is the state's own, its congestion algorithm's, or a copy of part of its context."""
    for prefix, holder in (
        ("", state),
        ("control.", getattr(state, "control", None)),
        ("context.", state.context),
    ):
        if hasattr(holder, name.partition(".")[0]):
            return prefix + name
    raise UnknownField(name)


class ExpectedStates:
    """Notes the model's row after each input, and compares it when the RTL shows its own.

    A row is compared as one number. The model's fields are not cut to the RTL's widths, so one that is too
    narrow in the RTL shows.
    """

    def __init__(self, layout: TapLayout) -> None:
        fields = {name: field for name, field in layout.items() if field[1]}
        # Array elements such as `state.counter.0` come last: one `attrgetter` fetches all the rest.
        self._names = sorted(fields, key=lambda name: name[-1].isdigit() and name.count(".") > 1)
        self._offsets = [fields[name][0] for name in self._names]
        self._sign_bits = sum(1 << offset + width - 1 for offset, width, signed in fields.values() if signed)
        self._unpack = unpacker(fields)
        self._get: Getter | None = None
        self.rows: deque[tuple[int, tuple[int, ...]]] = deque()
        """Each row's number and fields, oldest first."""

    def expect(self, state: Any) -> None:
        if self._get is None:
            self._get = self._getter(state)
        self.rows.append((state.row, self._get(state)))

    def difference(self, shown: int) -> tuple[int, str, int, int] | None:
        """Take the oldest row. If it differs: its number, the field, the RTL's value and the model's."""
        row, values = self.rows.popleft()
        if sum(map(lshift, values, self._offsets)) == shown - ((shown & self._sign_bits) << 1):
            return None
        rtl = self._unpack(shown)
        pairs = zip(self._names, values, strict=True)
        return next(((row, name, rtl[name], int(value)) for name, value in pairs if rtl[name] != value), None)

    def _getter(self, state: Any) -> Getter:
        paths, elements = [], []
        for name in self._names:
            field, _, index = name.removeprefix("state.").partition(".")
            if index.isdigit():
                elements.append((attrgetter(_path_of(field, state)), int(index)))
            else:
                paths.append(_path_of(name.removeprefix("state."), state))
        scalars: Getter = attrgetter(*paths)
        if not elements:
            return scalars
        return lambda state: (*scalars(state), *[array(state)[index] for array, index in elements])
