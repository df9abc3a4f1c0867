"""Memory regions."""

from mrcnic_firmware.errors import DriverError
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.commands import REGION, Op

BUFFER_ALIGNMENT = 64


class MemoryRegion:
    """`size` bytes from the virtual `address`, which work requests name by `key`, locally and remotely."""

    def __init__(
        self, hardware: Hardware, block: range, *, address: int, remote_write: bool, pd: int, owned: bool
    ) -> None:
        self._hardware = hardware
        self._block = block
        self._owned = owned
        self.registered = True
        self.address, self.bus_address = address, block.start
        self.size = block.stop - block.start
        bus_bytes = 1 << hardware.sizes["address_bits"]
        if not (0 <= block.start <= block.stop <= bus_bytes and self.size < bus_bytes):
            raise ValueError(
                f"{self.size} bytes at {block.start:#x} are not within this NIC's bus of {bus_bytes:#x} bytes"
            )
        fields = {"remote_write": remote_write, "pd": pd, "start": address, "size": self.size}
        REGION.pack(**fields)
        self.key = hardware.keys.take()
        hardware.load(
            Op.SET_REGION, self._row, REGION, enabled=1, key=self.key, bus_address=block.start, **fields
        )

    def write(self, data: bytes, offset: int = 0) -> None:
        self._hardware.device.write_memory(self._bus_address(offset, len(data)), data)

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        length = self.size - offset if length is None else length
        return self._hardware.device.read_memory(self._bus_address(offset, length), length)

    def destroy(self) -> None:
        """Revoke the key, and free the memory if the driver allocated it. Let work that uses it end first."""
        if not self.registered:
            return
        self.registered = False
        self._hardware.load(Op.SET_REGION, self._row, REGION)
        self._hardware.keys.release(self.key)
        if self._owned:
            self._hardware.heap.free(self._block)

    @property
    def _row(self) -> int:
        return self.key % self._hardware.sizes["regions"]

    def _bus_address(self, offset: int, length: int) -> int:
        if not self.registered:
            raise DriverError("this memory region has been destroyed")
        if offset < 0 or length < 0 or offset + length > self.size:
            raise ValueError(f"{length} bytes at offset {offset} are not within a region of {self.size}")
        return self._block.start + offset


def allocated(
    hardware: Hardware, size: int, *, address: int | None, remote_write: bool, pd: int
) -> MemoryRegion:
    """A region of new memory. Its virtual `address` is the bus address unless one is given."""
    if size < 0:
        raise ValueError(f"size must not be negative, not {size}")
    block = hardware.heap.allocate(size, BUFFER_ALIGNMENT)
    address = block.start if address is None else address
    try:
        return MemoryRegion(hardware, block, address=address, remote_write=remote_write, pd=pd, owned=True)
    except (DriverError, ValueError):
        hardware.heap.free(block)
        raise
