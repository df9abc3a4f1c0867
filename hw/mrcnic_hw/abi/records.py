"""The vocabulary in which registers and descriptors are declared."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

WORD_BYTES = 4
COUNTER_BASE = 0x800
ADDRESS_BITS = 12
"""Of a device without queues."""
QUEUE_BITS = 16
QUEUE_STRIDE_LOG = 14
"""A doorbell's address has its queue from this bit up."""
VERSION = 2
"""Of all registers and descriptors. Raise it when one changes its meaning: a move shows in `checksum`."""


@dataclass(frozen=True)
class Field:
    name: str
    bits: int
    doc: str
    reset: int = 0


def reserved(bits: int) -> Field:
    """Padding: written as zero and ignored when read."""
    return Field("", bits, "")


class Record:
    """Fields packed from bit 0 upwards. In memory a record is little-endian."""

    def __init__(self, name: str, doc: str, *fields: Field) -> None:
        self.name = name
        self.doc = doc
        self.fields = {field.name: field for field in fields if field.name}
        self.offsets: dict[str, int] = {}
        self.bits = 0
        for field in fields:
            if field.name:
                self.offsets[field.name] = self.bits
            self.bits += field.bits
        self.words = -(-self.bits // 32)
        self.size_bytes = self.words * WORD_BYTES
        self._cuts = [
            (name, self.offsets[name], (1 << field.bits) - 1) for name, field in self.fields.items()
        ]
        self._places = {name: (offset, mask, self.fields[name].reset) for name, offset, mask in self._cuts}
        self._reset = sum(reset << offset for offset, _, reset in self._places.values())

    def pack(self, **values: int) -> int:
        """The record as one integer. A field that is not given takes its reset value."""
        return self._pack(values)

    def unpack(self, packed: int) -> dict[str, int]:
        return {name: packed >> offset & mask for name, offset, mask in self._cuts}

    def to_bytes(self, **values: int) -> bytes:
        return self._pack(values).to_bytes(self.size_bytes, "little")

    def from_bytes(self, raw: bytes) -> dict[str, int]:
        return self.unpack(int.from_bytes(raw, "little"))

    def _pack(self, values: dict[str, int]) -> int:
        packed, places = self._reset, self._places
        for name, value in values.items():
            if name not in places:
                raise ValueError(
                    f"{self.name} has no field {', '.join(sorted(values.keys() - places.keys()))}"
                )
            offset, mask, reset = places[name]
            if value != reset:
                value = int(value)
                if not 0 <= value <= mask:
                    raise ValueError(f"{self.name}.{name} must be 0 to {mask}, not {value}")
                packed ^= (value ^ reset) << offset
        return packed


class Access(Enum):
    READ_WRITE = "read and write"
    READ = "read only"
    WRITE = "write only"
    CONSTANT = "constant"
    """It reads as its reset values."""
    ACTION = "action"
    """One word. The write is answered only when the hardware has taken the value."""


class Register(Record):
    """A record in consecutive 32-bit words of the register space, lowest word first."""

    def __init__(self, name: str, offset: int, access: Access, doc: str, *fields: Field) -> None:
        super().__init__(name, doc, *fields)
        if access is Access.ACTION and self.words != 1:
            raise ValueError(f"action register {name} must be one word")
        self.offset = offset
        self.access = access

    @property
    def addresses(self) -> range:
        return range(self.offset, self.offset + self.size_bytes, WORD_BYTES)

    def writes(self, **values: int) -> list[tuple[int, int]]:
        """The address and value of each word."""
        packed = self._pack(values)
        return [(address, packed >> 32 * word & 0xFFFF_FFFF) for word, address in enumerate(self.addresses)]

    def read(self, read_word: Callable[[int], int]) -> dict[str, int]:
        return self.unpack(
            sum(read_word(address) << 32 * word for word, address in enumerate(self.addresses))
        )


class Doorbell(Register):
    """An action that each queue has on a page of its own. `offset` is that of queue 0.

    `queues` names the size that counts them.
    """

    def __init__(self, name: str, offset: int, queues: str, doc: str, *fields: Field) -> None:
        super().__init__(name, offset, Access.ACTION, doc, *fields)
        self.queues = queues

    def writes(self, *, queue: int = 0, **values: int) -> list[tuple[int, int]]:
        return [(queue << QUEUE_STRIDE_LOG | self.offset, self.pack(**values))]


def checksum(records: Iterable[Record], names: Iterable[str], origin: int = 0) -> int:
    """16 bits, never 0, which tell two builds apart if they place any register, field or name differently."""
    places = [
        (each.name, getattr(each, "offset", origin) - origin, each.offsets, each.bits) for each in records
    ]
    return 1 + zlib.crc32(repr((places, list(names))).encode()) % 0xFFFF


def identity_fields(magic: int, layout: int | None = None) -> list[Field]:
    """How every device's first register begins."""
    fields = [
        Field("version", 4, "Of the registers.", VERSION),
        Field("magic", 28, "The kind of device.", magic),
    ]
    return fields if layout is None else [*fields, Field("layout", 16, "A checksum of their places.", layout)]
