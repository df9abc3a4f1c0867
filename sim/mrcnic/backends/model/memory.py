"""A host's memory: pages that exist once written, and above them patterns that take no room."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from operator import attrgetter

import numpy as np

from mrcnic.backends.base import OutsideMemory, SinkReport, require_memory

_PAGE_BYTES = 4096
_WORD_BYTES = 8
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_WORD_MASK = (1 << 64) - 1
# numpy takes an array without dimensions faster than a scalar.
_SHIFT1, _FACTOR1, _SHIFT2, _FACTOR2, _SHIFT3 = (
    np.array(each, "<u8") for each in (30, 0xBF58476D1CE4E5B9, 27, 0x94D049BB133111EB, 31)
)
_BLOCK_BYTES = 16384
_RAMP = np.arange(_BLOCK_BYTES // _WORD_BYTES, dtype="<u8")


def pattern(seed: int, offset: int, length: int) -> bytes:
    """Those bytes of the pattern that `Host` defines."""
    first, skip = divmod(offset, _WORD_BYTES)
    count = -(-(skip + length) // _WORD_BYTES)
    words = _RAMP[:count].copy() if count <= len(_RAMP) else np.arange(count, dtype="<u8")
    words += np.uint64((seed << 32) + first + _GOLDEN_GAMMA & _WORD_MASK)
    words ^= words >> _SHIFT1
    words *= _FACTOR1
    words ^= words >> _SHIFT2
    words *= _FACTOR2
    words ^= words >> _SHIFT3
    return words.tobytes()[skip : skip + length]


_recent_pattern = lru_cache(maxsize=256)(pattern)
"""For a block, which costs little more to make than one of the packets that it serves."""


class _Pages:
    """Ordinary memory, which starts as zeros."""

    def __init__(self, addresses: range) -> None:
        self.start, self.stop = addresses.start, addresses.stop
        self._pages: dict[int, bytearray] = {}

    def read(self, offset: int, length: int) -> bytes:
        page, start = divmod(offset, _PAGE_BYTES)
        if start + length <= _PAGE_BYTES:
            return bytes(self._pages[page][start : start + length] if page in self._pages else length)
        return b"".join(
            self._pages[page][start:stop] if page in self._pages else bytes(stop - start)
            for page, start, stop in self._pieces(offset, length)
        )

    def write(self, offset: int, data: bytes) -> None:
        taken = 0
        for page, start, stop in self._pieces(offset, len(data)):
            if page not in self._pages:
                self._pages[page] = bytearray(_PAGE_BYTES)
            self._pages[page][start:stop] = data[taken : taken + stop - start]
            taken += stop - start

    @staticmethod
    def _pieces(offset: int, length: int) -> Iterator[tuple[int, int, int]]:
        while length:
            page, start = divmod(offset, _PAGE_BYTES)
            size = min(length, _PAGE_BYTES - start)
            yield page, start, start + size
            offset, length = offset + size, length - size


@dataclass
class _Source:
    start: int
    stop: int
    seed: int

    def read(self, offset: int, length: int) -> bytes:
        skip = offset % _BLOCK_BYTES
        if skip + length > _BLOCK_BYTES:
            return pattern(self.seed, offset, length)
        size = min(_BLOCK_BYTES, self.stop - self.start - offset + skip)
        return _recent_pattern(self.seed, offset - skip, size)[skip : skip + length]


@dataclass
class _Sink(_Source):
    wrong_bytes: int = 0
    edges: list[int] = field(default_factory=list)
    """The offsets at which written stretches begin and end, in turn."""

    def write(self, offset: int, data: bytes) -> None:
        if data != (expected := self.read(offset, len(data))):
            self.wrong_bytes += sum(got != wanted for got, wanted in zip(data, expected, strict=True))
        end = offset + len(data)
        low, high = bisect_left(self.edges, offset), bisect_right(self.edges, end)
        self.edges[low:high] = [edge for edge, index in ((offset, low), (end, high)) if index % 2 == 0]

    def report(self) -> SinkReport:
        written_bytes = sum(self.edges[1::2]) - sum(self.edges[::2])
        return SinkReport(missing_bytes=self.stop - self.start - written_bytes, wrong_bytes=self.wrong_bytes)


_Area = _Pages | _Source
_start = attrgetter("start")


class Memory:
    """A `Host` but for its registers. `read` and `write` are the NIC's accesses.

    What cannot be read gives zeros. What cannot be written is counted in `stray_bytes`.
    """

    def __init__(self, addresses: range) -> None:
        self.memory = addresses
        self.stray_bytes = 0
        self._outside: OutsideMemory | None = None
        self._pages = _Pages(addresses)
        self._areas: list[_Area] = [self._pages]
        self._sinks: dict[int, _Sink] = {}
        self._read: _Area = self._pages
        self._written: _Pages | _Sink = self._pages
        """The last of each. The next access is likely to lie within it."""

    def write_memory(self, address: int, data: bytes) -> None:
        require_memory(self.memory, address, len(data))
        self.write(address, data)

    def read_memory(self, address: int, length: int) -> bytes:
        require_memory(self.memory, address, length)
        return self.read(address, length)[0]

    def attach(self, outside: OutsideMemory) -> None:
        self._outside = outside

    def add_source(self, address: int, length: int, seed: int) -> None:
        self._add(_Source(address, address + length, seed))

    def add_sink(self, address: int, length: int, seed: int) -> None:
        sink = _Sink(address, address + length, seed)
        self._add(sink)
        self._sinks[address] = sink

    def sink_report(self, address: int) -> SinkReport:
        return self._sinks[address].report()

    def remove_buffer(self, address: int) -> None:
        place = bisect_left(self._areas, address, key=_start)
        if not 0 < place < len(self._areas) or self._areas[place].start != address:
            raise KeyError(f"no buffer begins at {address:#x}")
        del self._areas[place]
        self._sinks.pop(address, None)
        self._read = self._written = self._pages

    def read(self, address: int, length: int) -> tuple[bytes, bool]:
        """The bytes, and whether all of them could be read."""
        if self._outside and address >= self.memory.stop:
            data, count = self._outside.read(address, length)
            return data, count == length
        if (last := self._read).start <= address < address + length <= last.stop:
            return last.read(address - last.start, length), True
        parts, whole = [], True
        for area, at, size in self._pieces(address, length):
            if area and not isinstance(area, _Sink):
                parts.append(area.read(at - area.start, size))
                self._read = area
            else:
                parts.append(bytes(size))
                whole = False
        return b"".join(parts), whole

    def write(self, address: int, data: bytes) -> bool:
        """Whether all of the bytes could be written."""
        if self._outside and address >= self.memory.stop:
            return self._outside.write(address, data) == len(data)
        if (last := self._written).start <= address < address + len(data) <= last.stop:
            last.write(address - last.start, data)
            return True
        stray_before = self.stray_bytes
        for area, at, size in self._pieces(address, len(data)):
            if isinstance(area, (_Sink, _Pages)):
                area.write(at - area.start, data[at - address : at - address + size])
                self._written = area
            else:
                self.stray_bytes += size
        return self.stray_bytes == stray_before

    def _add(self, area: _Area) -> None:
        if area.stop <= area.start:
            raise ValueError(f"the buffer at {area.start:#x} is empty")
        if any(other for other, _, _ in self._pieces(area.start, area.stop - area.start)):
            raise ValueError(f"the buffer at {area.start:#x} overlaps the memory or another buffer")
        insort(self._areas, area, key=_start)

    def _pieces(self, address: int, length: int) -> Iterator[tuple[_Area | None, int, int]]:
        """The area, address and size of each part of an access."""
        end = address + length
        while address < end:
            following = bisect_right(self._areas, address, key=_start)
            area = self._areas[following - 1] if following else None
            if area and address < area.stop:
                stop = min(end, area.stop)
            else:
                area = None
                stop = min(end, self._areas[following].start) if following < len(self._areas) else end
            yield area, address, stop - address
            address = stop
