"""What the driver needs of a device, be it cocotb, a Verilated fabric, the model or a board."""

from collections.abc import Mapping
from typing import Protocol

from mrcnic_firmware.errors import DriverError
from mrcnic_hw.abi.records import Register

REBUILD = "build it again, or use the mrcnic that built it"


class RegisterBus(Protocol):
    def write_register(self, address: int, value: int) -> None:
        """Post a 32-bit write. Writes take effect in order, and before any later read."""

    def read_register(self, address: int) -> int:
        """Read 32 bits. In a simulation time passes until the answer comes."""


class Device(RegisterBus, Protocol):
    """A NIC and the memory that it reaches by DMA."""

    @property
    def memory(self) -> range:
        """The bus addresses that the driver may hand out for rings and buffers."""

    def write_memory(self, address: int, data: bytes) -> None: ...

    def read_memory(self, address: int, length: int) -> bytes: ...


def check_identity(kind: str, register: Register, found: Mapping[str, int]) -> None:
    """Refuse a device of another kind, or one whose registers are not those that this driver knows."""
    own = register.unpack(register.pack())
    if found["magic"] != own["magic"]:
        word, wanted = (register.writes(**fields)[0][1] for fields in (found, own))
        hint = ", or one of version 1" * (kind == "switch")
        raise DriverError(
            f"not an mrcnic {kind}{hint}: its identity register reads {word:#x}, not {wanted:#x}"
        )
    for name in ("version", "layout"):
        if found.get(name) != own.get(name):
            raise DriverError(
                f"this {kind}'s registers have {name} {found[name]}, and this driver's {own[name]}; {REBUILD}"
            )
