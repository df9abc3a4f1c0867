"""The records that the RTL reports, as named fields."""

from collections.abc import Callable, Mapping

TapLayout = Mapping[str, tuple[int, int, bool]]
"""Each field's offset, width and signedness. Nested fields are flattened with dots."""
TapLayouts = Mapping[str, TapLayout]


def cuts_of(layout: TapLayout) -> list[tuple[str, int, int, int]]:
    """Each field's name, offset, mask and sign bit."""
    return [
        (name, offset, (1 << width) - 1, 1 << width - 1 if signed else 0)
        for name, (offset, width, signed) in layout.items()
    ]


def unpacker(layout: TapLayout) -> Callable[[int], dict[str, int]]:
    """A function that cuts a record with this layout into its fields."""
    cuts = cuts_of(layout)
    return lambda value: {name: (value >> offset & mask ^ sign) - sign for name, offset, mask, sign in cuts}
