"""Quick access to the records that the NIC reads or writes for each message."""

from struct import Struct

from mrcnic_hw.abi.records import Record

_WORD_BITS, _WORD_MASK = 32, (1 << 32) - 1


class _Place:
    def __init__(self, record: Record, name: str) -> None:
        bits = record.fields[name].bits
        self.word, self.shift = divmod(record.offsets[name], _WORD_BITS)
        self.is_double = (self.shift, bits) == (0, 2 * _WORD_BITS)
        if self.shift + bits > _WORD_BITS and not self.is_double:
            raise ValueError(f"{record.name}.{name} must lie within a word, or fill two")
        self.mask = (1 << bits) - 1


class Layout:
    """Some of a record's fields, in a given order. It works word by word, and so needs no long integer."""

    def __init__(self, record: Record, *names: str) -> None:
        self._record, self._names = record, names
        self._places = [_Place(record, name) for name in names]
        self._words = Struct(f"<{record.words}I")
        self._blank = list(self._words.unpack(record.to_bytes(**dict.fromkeys(names, 0))))

    def unpack(self, raw: bytes) -> list[int]:
        words: tuple[int, ...] = self._words.unpack(raw)
        return [
            words[place.word + 1] << _WORD_BITS | words[place.word]
            if place.is_double
            else words[place.word] >> place.shift & place.mask
            for place in self._places
        ]

    def pack(self, values: list[int]) -> bytes:
        words: list[int] = self._blank[:]
        for number, place in enumerate(self._places):
            value = values[number]
            if not 0 <= value <= place.mask:
                raise ValueError(f"{self._record.name}.{self._names[number]} cannot hold {value}")
            words[place.word] |= (value & _WORD_MASK) << place.shift
            if place.is_double:
                words[place.word + 1] = value >> _WORD_BITS
        return self._words.pack(*words)
