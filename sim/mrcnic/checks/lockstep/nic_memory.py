"""Matches the bursts on one memory bus, in one direction, with the model's accesses."""

from collections import deque
from collections.abc import Callable

from mrcnic_hw.abi.config import NicConfig
from mrcnic_model.lib.memory import Access

from .inputs import Input


class ExpectedBursts:
    """Accesses are served in order. Each may be cut into any bursts, but a burst serves only one."""

    def __init__(self, name: str, config: NicConfig, mismatch: Callable[..., Exception]) -> None:
        self.name, self._mismatch = name, mismatch
        self.accesses: deque[tuple[Access, Input | None]] = deque()
        """Each with the input that made the model ask for it."""
        self._beat_bytes = config.data_bytes
        self._bus_bytes = 1 << config.address_bits
        self._served = b""
        self._error = False

    def read(self, address: int, data: bytes, error: bool) -> None:
        """A burst of whole beats. It starts at the beat of the next byte wanted, and has no needless beat."""
        access, wanted_address, wanted_bytes = self._next(address)
        skipped = wanted_address % self._beat_bytes
        if address != wanted_address - skipped:
            raise self._wrong("address", address, wanted_address - skipped, access)
        most = skipped + wanted_bytes + -(skipped + wanted_bytes) % self._beat_bytes
        if len(data) > most:
            raise self._wrong("length", len(data), most, access)
        self._serve(access, data[skipped : skipped + wanted_bytes], error)

    def write(self, address: int, data: bytes, error: bool) -> None:
        """The strobed bytes of a burst."""
        access, wanted_address, wanted_bytes = self._next(address)
        if address != wanted_address:
            raise self._wrong("address", address, wanted_address, access)
        if len(data) > wanted_bytes:
            raise self._wrong("length", len(data), wanted_bytes, access)
        if not bytes(access.data or b"").startswith(data, len(self._served)):
            raise self._wrong_data(address, data, access)
        self._serve(access, data, error)

    def _next(self, address: int) -> tuple[Access, int, int]:
        """The access being served, and the address and the number of the bytes that it still wants."""
        if not self.accesses:
            raise self._mismatch(f"{self.name} address", address, None)
        access, served = self.accesses[0][0], len(self._served)
        return access, (access.address + served) % self._bus_bytes, access.length - served

    def _wrong(self, field: str, rtl: object, model: object, access: Access) -> Exception:
        return self._mismatch(f"{self.name} {field}", rtl, model, access.qp, self.accesses[0][1])

    def _wrong_data(self, address: int, data: bytes, access: Access) -> Exception:
        wanted = bytes(access.data or b"")[len(self._served) :][: len(data)]
        at = next(at for at in range(len(data)) if data[at] != wanted[at])
        return self._wrong(f"data at {address + at:#x}", data[at:], wanted[at:], access)

    def _serve(self, access: Access, data: bytes, error: bool) -> None:
        self._served += data
        if error:
            self._error = True
        if len(self._served) == access.length:
            self.accesses.popleft()
            access.answer(self._served, self._error)
            self._served, self._error = b"", False
