"""A host's memory: pages that exist once written, and above them patterns that take no room."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from mrcnic.backends.base import OutsideMemory, SinkReport, require_memory
from mrcnic_model.wire import Excerpt, Payload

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


@lru_cache(maxsize=256)
def _block(seed: int, number: int) -> bytes:
    """It costs little more to make than one of the packets that it serves."""
    return pattern(seed, number * _BLOCK_BYTES, _BLOCK_BYTES)


def _stretch(seed: int, offset: int, length: int) -> bytes:
    """As `pattern`."""
    skip = offset % _BLOCK_BYTES
    if skip + length > _BLOCK_BYTES:
        return pattern(seed, offset, length)
    return _block(seed, offset // _BLOCK_BYTES)[skip : skip + length]


class _Area:
    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop

    def read(self, offset: int, length: int) -> bytes:
        raise NotImplementedError

    def write(self, offset: int, data: Payload) -> None:
        raise NotImplementedError


class _Pages(_Area):
    """Ordinary memory, which starts as zeros."""

    def __init__(self, addresses: range) -> None:
        super().__init__(addresses.start, addresses.stop)
        self._pages: dict[int, bytearray] = {}

    def read(self, offset: int, length: int) -> bytes:
        number, start = offset // _PAGE_BYTES, offset % _PAGE_BYTES
        if start + length > _PAGE_BYTES:
            return b"".join([self.read(at, size) for at, size in _within_pages(offset, length)])
        page = self._pages.get(number)
        return bytes(length) if page is None else bytes(page[start : start + length])

    def write(self, offset: int, data: Payload) -> None:
        number, start, built = offset // _PAGE_BYTES, offset % _PAGE_BYTES, bytes(data)
        if start + len(built) > _PAGE_BYTES:
            for at, size in _within_pages(offset, len(built)):
                self.write(at, built[at - offset : at - offset + size])
        elif (page := self._pages.get(number)) is not None:
            page[start : start + len(built)] = built
        elif built != bytes(len(built)):
            self._pages[number] = bytearray(_PAGE_BYTES)
            self.write(offset, built)


def _within_pages(offset: int, length: int) -> Iterator[tuple[int, int]]:
    while length:
        size = min(length, _PAGE_BYTES - offset % _PAGE_BYTES)
        yield offset, size
        offset, length = offset + size, length - size


class _Source(_Area):
    def __init__(self, start: int, stop: int, seed: int) -> None:
        super().__init__(start, stop)
        self.seed = seed

    def read(self, offset: int, length: int) -> bytes:
        return _stretch(self.seed, offset, length)


class _Sink(_Area):
    def __init__(self, start: int, stop: int, seed: int) -> None:
        super().__init__(start, stop)
        self._seed, self._wrong_bytes = seed, 0
        self._edges: list[int] = []
        """The offsets at which written stretches begin and end, in turn."""

    def write(self, offset: int, data: Payload) -> None:
        """An excerpt from the same place in the same pattern is right, without being built."""
        if not (isinstance(data, Excerpt) and data.seed == self._seed and data.offset == offset):
            got, wanted = bytes(data), _stretch(self._seed, offset, len(data))
            if got != wanted:
                self._wrong_bytes += sum([a != b for a, b in zip(got, wanted, strict=True)])
        edges, end = self._edges, offset + len(data)
        if edges and edges[-1] == offset:
            edges[-1] = end
        else:
            low, high = bisect_left(edges, offset), bisect_right(edges, end)
            edges[low:high] = [offset, end][low % 2 : 2 - high % 2]

    def report(self) -> SinkReport:
        written_bytes = sum(self._edges[1::2]) - sum(self._edges[::2])
        return SinkReport(missing_bytes=self.stop - self.start - written_bytes, wrong_bytes=self._wrong_bytes)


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
        self._starts = [addresses.start]
        self._sinks: dict[int, _Sink] = {}
        self._read: _Area | None = None
        self._written: _Area | None = None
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
        place = bisect_left(self._starts, address)
        if not 0 < place < len(self._starts) or self._starts[place] != address:
            raise KeyError(f"no buffer begins at {address:#x}")
        del self._areas[place], self._starts[place]
        self._sinks.pop(address, None)
        self._read = self._written = None

    def excerpt(self, address: int, length: int) -> Excerpt | None:
        """In place of `read`, if all of those bytes lie in one source."""
        area = self._read = self._holding(address, length, self._read)
        if isinstance(area, _Source) and self._outside is None:
            return Excerpt(_stretch, area.seed, address - area.start, length)
        return None

    def read(self, address: int, length: int) -> tuple[bytes, bool]:
        """The bytes, and whether all of them could be read."""
        if self._outside is not None and address >= self.memory.stop:
            data, count = self._outside.read(address, length)
            return data, count == length
        if self._pages.start <= address and address + length <= self._pages.stop:
            return self._pages.read(address - self._pages.start, length), True
        parts, whole = [], True
        for area, at, size in self._pieces(address, length):
            if area and not isinstance(area, _Sink):
                parts.append(area.read(at - area.start, size))
            else:
                parts.append(bytes(size))
                whole = False
        return b"".join(parts), whole

    def write(self, address: int, data: Payload) -> bool:
        """Whether all of the bytes could be written."""
        if self._outside is not None and address >= self.memory.stop:
            return self._outside.write(address, bytes(data)) == len(data)
        holder = self._written = self._holding(address, len(data), self._written)
        if holder is not None and not isinstance(holder, _Source):
            holder.write(address - holder.start, data)
            return True
        built, stray_before = bytes(data), self.stray_bytes
        for area, at, size in self._pieces(address, len(built)):
            if area and not isinstance(area, _Source):
                area.write(at - area.start, built[at - address : at - address + size])
            else:
                self.stray_bytes += size
        return self.stray_bytes == stray_before

    def _holding(self, address: int, length: int, likely: _Area | None) -> _Area | None:
        """The area that has all of those bytes, if there are any."""
        if likely is not None and likely.start <= address < address + length <= likely.stop:
            return likely
        area = self._areas[bisect_right(self._starts, address) - 1]
        return area if area.start <= address < address + length <= area.stop else None

    def _add(self, area: _Area) -> None:
        if area.stop <= area.start:
            raise ValueError(f"the buffer at {area.start:#x} is empty")
        if any(other for other, _, _ in self._pieces(area.start, area.stop - area.start)):
            raise ValueError(f"the buffer at {area.start:#x} overlaps the memory or another buffer")
        place = bisect_right(self._starts, area.start)
        self._areas.insert(place, area)
        self._starts.insert(place, area.start)

    def _pieces(self, address: int, length: int) -> Iterator[tuple[_Area | None, int, int]]:
        """The area, address and size of each part of an access."""
        end = address + length
        while address < end:
            following = bisect_right(self._starts, address)
            area = self._areas[following - 1] if following else None
            if area and address < area.stop:
                stop = min(end, area.stop)
            else:
                area = None
                stop = min(end, self._starts[following]) if following < len(self._starts) else end
            yield area, address, stop - address
            address = stop
