"""The nodes of a Verilated fabric, as the drivers see them."""

import ctypes
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from mrcnic.backends.base import OutsideMemory, Setup, SinkReport, require_memory
from mrcnic.backends.rtl.library import Fabric, Outside
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.abi.records import ADDRESS_BITS

PAGE_BYTES = 4096


class RtlRegisters:
    """A `RegisterBus`."""

    def __init__(
        self, fabric: Fabric, node: int, finish_accesses: Callable[[], None], address_bits: int = ADDRESS_BITS
    ) -> None:
        self._address_bits = address_bits
        self._fabric = fabric
        self._node = node
        self._finish_accesses = finish_accesses

    def write_register(self, address: int, value: int) -> None:
        if value >> 32:
            raise ValueError(f"{value:#x} does not fit a register")
        self._fabric.post_write(self._node, self._checked(address), value)

    def read_register(self, address: int) -> int:
        self._fabric.post_read(self._node, self._checked(address))
        self._finish_accesses()
        return self._fabric.value_read(self._node)

    def _checked(self, address: int) -> int:
        if address >> self._address_bits:
            raise ValueError(f"{address:#x} is outside the register space")
        return address


class RtlHost(RtlRegisters):
    """A `Host`."""

    def __init__(self, fabric: Fabric, node: int, finish_accesses: Callable[[], None], setup: Setup) -> None:
        super().__init__(fabric, node, finish_accesses, nic_registers(setup.nic).address_bits)
        self.memory = setup.memory
        self._edges = [self.memory.start, self.memory.stop]
        """Where the memory and each buffer begin and end, in turn."""
        self._sinks: set[int] = set()

    def write_memory(self, address: int, data: bytes) -> None:
        require_memory(self.memory, address, len(data))
        self._fabric.write_memory(self._node, address, bytes(data), len(data))

    def read_memory(self, address: int, length: int) -> bytes:
        require_memory(self.memory, address, length)
        page, offset = divmod(address, PAGE_BYTES)
        if offset + length <= PAGE_BYTES:  # A ring is polled often, and a call into C++ is slow.
            return (self._fabric.pages.get((self._node, page)) or self._view(page))[offset : offset + length]
        data = ctypes.create_string_buffer(length)
        self._fabric.read_memory(self._node, address, data, length)
        return data.raw

    def add_source(self, address: int, length: int, seed: int) -> None:
        self._reserve(address, length)
        self._fabric.add_source(self._node, address, length, seed)

    def add_sink(self, address: int, length: int, seed: int) -> None:
        self._reserve(address, length)
        self._fabric.add_sink(self._node, address, length, seed)
        self._sinks.add(address)

    def sink_report(self, address: int) -> SinkReport:
        if address not in self._sinks:
            raise KeyError(f"no sink begins at {address:#x}")
        fabric, node = self._fabric, self._node
        return SinkReport(fabric.missing_bytes(node, address), fabric.wrong_bytes(node, address))

    def remove_buffer(self, address: int) -> None:
        self._fabric.remove_buffer(self._node, address)
        self._sinks.discard(address)
        place = bisect_right(self._edges, address)
        del self._edges[place - 1 : place + 1]

    def attach(self, outside: OutsideMemory) -> None:
        def access(address: int, buffer: int, length: int, write: bool) -> int:
            if write:
                return outside.write(address, ctypes.string_at(buffer, length))
            data, count = outside.read(address, length)
            ctypes.memmove(buffer, data, length)
            return count

        self._outside = Outside(access)  # The harness calls it for as long as this host lives.
        self._fabric.attach(self._node, self._outside)

    def stall_memory(self, share: float, longest_cycles: int, seed: int) -> None:
        """Stall each channel of each bus for that share of the time, in spells of its own."""
        if not (0 <= share < 1 and longest_cycles >= 1):
            raise ValueError(f"cannot stall for a share of {share} in spells of {longest_cycles} cycles")
        self._fabric.stall_memory(self._node, share, longest_cycles, seed)

    def set_bad_byte(self, address: int, bad: bool = True) -> None:
        """Answer the NIC's accesses to this byte with SLVERR, or cease to."""
        self._fabric.set_bad_byte(self._node, address, bad)

    @property
    def stray_bytes(self) -> int:
        return self._fabric.stray_bytes(self._node)

    def _view(self, page: int) -> Any:
        view = (ctypes.c_char * PAGE_BYTES).from_address(self._fabric.page(self._node, page * PAGE_BYTES))
        self._fabric.pages[self._node, page] = view
        return view

    def _reserve(self, address: int, length: int) -> None:
        if length < 1:
            raise ValueError(f"the buffer at {address:#x} is empty")
        place = bisect_right(self._edges, address)
        if place % 2 or any(edge < address + length for edge in self._edges[place : place + 1]):
            raise ValueError(f"the buffer at {address:#x} overlaps the memory or another buffer")
        self._edges[place:place] = [address, address + length]
