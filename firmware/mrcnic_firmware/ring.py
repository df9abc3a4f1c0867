"""A ring that the NIC fills with completions or events."""

from collections.abc import Iterator

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import Hardware, ring_entries
from mrcnic_hw.abi.commands import CQ_CONTEXT, Op
from mrcnic_hw.abi.rings import CQE, INDEX_BITS, RING_ALIGNMENT

INDEX_MASK = (1 << INDEX_BITS) - 1
_PHASE_BYTE, _PHASE_BIT = divmod(CQE.offsets["phase"], 8)


class CompletionRing:
    def __init__(self, hardware: Hardware, entries: int) -> None:
        self._hardware = hardware
        self.entries = ring_entries("entries", entries)
        self._block = hardware.heap.allocate(self.entries * CQE.size_bytes, RING_ALIGNMENT)
        try:
            self._number = hardware.cq_numbers.take()
        except DriverError:
            hardware.heap.free(self._block)
            raise
        self.index = self._number % hardware.sizes["cqs"]
        self._consumed = 0
        self.unannounced = 0
        """Entries taken, whose places the NIC does not yet know to be free."""
        hardware.device.write_memory(self._block.start, bytes(len(self._block)))
        size_log = self.entries.bit_length() - 1
        hardware.load(Op.SET_CQ, self.index, CQ_CONTEXT, address=self._block.start, size_log=size_log)

    def take(self) -> Iterator[dict[str, int]]:
        """The fields of each new entry."""
        read, start, size = self._hardware.device.read_memory, self._block.start, CQE.size_bytes
        while True:
            passes, position = divmod(self._consumed, self.entries)
            raw = read(start + position * size, size)
            if raw[_PHASE_BYTE] >> _PHASE_BIT & 1 == passes % 2:
                return
            self._consumed += 1
            self.unannounced += 1
            yield CQE.from_bytes(raw)

    def drain(self) -> list[dict[str, int]]:
        """Take the new entries, and tell the NIC that their places are free."""
        if entries := list(self.take()):
            self.announce()
        return entries

    def announce(self, *, arm: bool = False) -> None:
        self.unannounced = 0
        self._hardware.write("cq_doorbell", queue=self.index, index=self._consumed & INDEX_MASK, arm=arm)

    def destroy(self) -> None:
        self._hardware.heap.free(self._block)
        self._hardware.cq_numbers.release(self._number)
