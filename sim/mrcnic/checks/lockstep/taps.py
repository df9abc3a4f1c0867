"""The records that the RTL reports, as named fields."""

from collections.abc import Callable, Mapping
from sys import intern

TapLayout = Mapping[str, tuple[int, int, bool]]
"""Each field's offset, width and signedness. Nested fields are flattened with dots."""
TapLayouts = Mapping[str, TapLayout]


class Cut:
    """One field."""

    def __init__(self, name: str, offset: int, width: int, signed: bool) -> None:
        self.name, self._offset, self._mask = intern(name), offset, (1 << width) - 1
        self._sign = 1 << width - 1 if signed else 0

    def of(self, record: int) -> int:
        return (record >> self._offset & self._mask ^ self._sign) - self._sign


def cuts_of(layout: TapLayout) -> list[Cut]:
    return [Cut(name, offset, width, signed) for name, (offset, width, signed) in layout.items()]


def unpacker(layout: TapLayout) -> Callable[[int], dict[str, int]]:
    """A function that cuts a record with this layout into its fields."""
    cuts = cuts_of(layout)
    return lambda record: {cut.name: cut.of(record) for cut in cuts}
