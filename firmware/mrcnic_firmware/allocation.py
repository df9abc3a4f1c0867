"""Handing out the two things that a NIC has a fixed amount of: table rows and memory."""

from array import array
from bisect import insort

from mrcnic_firmware.errors import DriverError


class Handles:
    """Numbers of `bits` bits, each a table's row plus a generation times the number of rows.

    A row comes back under a new number, and as late as possible, so that a late packet does not reach its
    next user. The generation is never 0, so no number is below `rows`.
    """

    def __init__(self, kind: str, rows: int, bits: int, life: int | None = None) -> None:
        """A `life` starts in the upper half of the generations, away from those of an earlier owner."""
        self._kind = kind
        self._rows = rows
        self._limit = 1 << bits
        half = self._limit // rows // 2
        first = rows * (1 if life is None else half + life % half)
        self._free = array("Q", range(first, first + rows))

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self) -> int:
        if not self._free:
            raise DriverError(f"all {self._rows} {self._kind}s of this NIC are in use; destroy one first")
        return self._free.pop(0)

    def following(self, handle: int) -> int:
        """The same row in its next generation."""
        following = handle + self._rows
        return following if following < self._limit else self._rows + handle % self._rows

    def release(self, handle: int) -> None:
        self._free.append(self.following(handle))


class Domains:
    """Protection domains. Each UET endpoint has one that the program has never named."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._named: set[int] = set()
        self._taken: set[int] = set()

    def name(self, pd: int) -> int:
        if pd in self._taken:
            raise ValueError(f"pd {pd} is a UET endpoint's own; use a lower one")
        self._named.add(pd)
        return pd

    def take(self) -> int:
        if not (free := set(range(1, self._count)) - self._named - self._taken):
            raise DriverError("all protection domains of this NIC are in use")
        self._taken.add(pd := max(free))
        return pd

    def release(self, pd: int) -> None:
        self._taken.remove(pd)


class Heap:
    """First-fit allocation of bus addresses."""

    def __init__(self, memory: range) -> None:
        self._free = [(memory.start, memory.stop)]

    def allocate(self, size_bytes: int, alignment: int) -> range:
        for position, (start, stop) in enumerate(self._free):
            first = start + -start % alignment
            if first + size_bytes <= stop:
                rest = [(start, first), (first + size_bytes, stop)]
                self._free[position : position + 1] = [(low, high) for low, high in rest if low < high]
                return range(first, first + size_bytes)
        largest = max((stop - start for start, stop in self._free), default=0)
        raise DriverError(f"no room for {size_bytes} bytes: the largest free block of memory has {largest}")

    def free(self, block: range) -> None:
        insort(self._free, (block.start, block.stop))
        joined = self._free[:1]
        for start, stop in self._free[1:]:
            if start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
            else:
                joined.append((start, stop))
        self._free = joined
