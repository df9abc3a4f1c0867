"""A program's memory, as far as its NIC may reach it."""

import errno
import os
from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from mrcnic.frontends.serve.errors import Refusal

PAGE_BYTES = 4096
MAX_MAPPINGS = 1 << 14
_FILE_BYTES = 1 << 63
_TAIL_BYTES = 8
_start = attrgetter("start")


class _Mapping(NamedTuple):
    start: int
    stop: int
    offset: int
    writable: bool


class ProgramMemory:
    """An IOMMU that is exact to the byte, from bus addresses to the file that a program has handed over."""

    def __init__(self, addresses: range) -> None:
        self._addresses = addresses
        self._next = addresses.start
        self._mappings: list[_Mapping] = []
        self._file = -1

    def open(self, file: int) -> None:
        self._file = file

    def close(self) -> None:
        self._mappings.clear()
        os.close(self._file)
        self._file = -1

    def map(self, offset: int, length: int, *, writable: bool) -> int:
        """The bus address, which is aligned as `offset` is.

        Addresses come back as late as possible, so that an access under way misses the next mapping.
        """
        if not length or offset + length > _FILE_BYTES:
            raise Refusal(errno.EINVAL)
        if len(self._mappings) < MAX_MAPPINGS:
            for lowest in (self._next, self._addresses.start):
                for low, high in self._gaps():
                    low = max(low, lowest)
                    start = low + -low % PAGE_BYTES + PAGE_BYTES + offset % PAGE_BYTES
                    if start + length + PAGE_BYTES <= high:
                        self._next = start + length
                        insort(self._mappings, _Mapping(start, self._next, offset, writable))
                        return start
        raise Refusal(errno.ENOMEM)

    def unmap(self, address: int) -> None:
        kept = [mapping for mapping in self._mappings if mapping.start != address]
        if len(kept) == len(self._mappings):
            raise Refusal(errno.EINVAL)
        self._mappings = kept

    def read(self, address: int, length: int) -> tuple[bytes, int]:
        """A burst has whole beats, so it may begin before a mapping and end after it. There it gets zeros."""
        mapping = self._last_below(address + length)
        if mapping is None or mapping.stop <= address:
            return bytes(length), 0
        first, stop = max(address, mapping.start), min(address + length, mapping.stop)
        try:
            data = os.pread(self._file, stop - first, mapping.offset + first - mapping.start)
        except OSError:
            data = b""
        return (bytes(first - address) + data).ljust(length, b"\0"), len(data)

    def write(self, address: int, data: bytes) -> int:
        """The last bytes are written last, for a program that spins on them."""
        mapping = self._last_below(address + 1)
        if mapping is None or not mapping.writable or address + len(data) > mapping.stop:
            return 0
        offset, head = mapping.offset + address - mapping.start, data[:-_TAIL_BYTES]
        try:
            written = os.pwrite(self._file, head, offset) if head else 0
            return written + os.pwrite(self._file, data[-_TAIL_BYTES:], offset + len(head))
        except OSError:
            return 0

    def _last_below(self, address: int) -> _Mapping | None:
        place = bisect_left(self._mappings, address, key=_start)
        return self._mappings[place - 1] if place else None

    def _gaps(self) -> Iterator[tuple[int, int]]:
        low = self._addresses.start
        for mapping in self._mappings:
            yield low, mapping.start
            low = mapping.stop
        yield low, self._addresses.stop
