"""Where the hosts keep the sources and sinks of the flows that are under way."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from mrcnic.backends.base import Host, SinkReport
from mrcnic.errors import InputError
from mrcnic_firmware import Nic

GUARD_BYTES = 8192
"""More than a packet, so that one placed just outside its sink lands in no other."""
VIRTUAL_BASE = 0x7F00_0000_0000
KEPT_BUFFERS = 256
"""So many outlive their flows on each host, for a needless resend may still be reading one."""
_MOST_ADDRESS_BITS = 62


class Buffer(NamedTuple):
    bus_address: int
    key: int

    @property
    def address(self) -> int:
        return VIRTUAL_BASE + self.bus_address


class Buffers:
    """One host's. Each is at a random odd address between guards, and addresses return as late as they can.

    The regions cover buffers and guards alike, so a wrong address reaches memory and is counted as stray.
    """

    def __init__(self, nic: Nic, host: Host, random: Random) -> None:
        self._host, self._random = host, random
        self._address_bits = nic.sizes["address_bits"]
        self._bottom, self._top = host.memory.stop, 1 << min(self._address_bits, _MOST_ADDRESS_BITS)
        self._keys = [
            nic.register(
                self._bottom, self._top - self._bottom, address=VIRTUAL_BASE + self._bottom, remote_write=each
            ).key
            for each in (False, True)
        ]
        self._next = self._bottom
        self._taken: list[tuple[int, int]] = []
        """Where each buffer begins and ends, in order."""
        self._kept: deque[tuple[Buffer, Callable[[], None] | None]] = deque()

    def source(self, length: int, seed: int) -> Buffer:
        address = self._place(length)
        if length:
            self._host.add_source(address, length, seed)
        return Buffer(address, self._keys[False])

    def sink(self, length: int, seed: int) -> Buffer:
        address = self._place(length)
        if length:
            self._host.add_sink(address, length, seed)
        return Buffer(address, self._keys[True])

    def report(self, sink: Buffer) -> SinkReport:
        return self._host.sink_report(sink.bus_address)

    def retire(self, buffer: Buffer, last_look: Callable[[], None] | None = None) -> None:
        """Its flow has ended, and was not empty. `last_look` is called just before it goes."""
        self._kept.append((buffer, last_look))
        if len(self._kept) > KEPT_BUFFERS:
            self._remove_oldest()

    def _remove_oldest(self) -> None:
        buffer, last_look = self._kept.popleft()
        if last_look:
            last_look()
        self._host.remove_buffer(buffer.bus_address)
        del self._taken[bisect_left(self._taken, (buffer.bus_address,))]

    def _place(self, length: int) -> int:
        gap = GUARD_BYTES + self._random.randrange(4096)
        while not (address := self._fit(self._next, gap, length) or self._fit(self._bottom, gap, length)):
            if not self._kept:
                raise InputError(
                    f"one host's flows need more memory at once than its NIC's {self._address_bits} address"
                    " bits reach: send less, or raise nic.config.address_bits"
                )
            self._remove_oldest()
        self._next = address + length
        if length:
            self._taken.insert(bisect_left(self._taken, (address,)), (address, self._next))
        return address

    def _fit(self, start: int, gap: int, length: int) -> int | None:
        """The first free address from `start` up."""
        for place in range(bisect_left(self._taken, (start,)), len(self._taken) + 1):
            begin, end = self._taken[place] if place < len(self._taken) else (self._top, self._top)
            if (address := start + gap | 1) + length + GUARD_BYTES <= begin:
                return address
            start = end
        return None
