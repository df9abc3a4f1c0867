"""The frames of priority flow control (IEEE 802.1Qbb)."""

from struct import Struct
from typing import NamedTuple, Self

PFC_DESTINATION = bytes.fromhex("0180c2000001")
PFC_ETHERTYPE, PFC_OPCODE = 0x8808, 0x0101
_PFC = Struct(">6s6sHHH8H")
_TYPE_AND_OPCODE = (PFC_ETHERTYPE << 16 | PFC_OPCODE).to_bytes(4)
_MIN_FRAME_BYTES = 60


class Pause(NamedTuple):
    """A PFC frame. For each priority whose bit is `enabled` it asks for a pause of so many `quanta`."""

    source: bytes
    enabled: int
    quanta: tuple[int, ...]
    destination: bytes = PFC_DESTINATION

    def pack(self) -> bytes:
        fields = (self.destination, self.source, PFC_ETHERTYPE, PFC_OPCODE, self.enabled, *self.quanta)
        return _PFC.pack(*fields).ljust(_MIN_FRAME_BYTES, b"\0")

    @classmethod
    def unpack(cls, frame: bytes) -> Self | None:
        """None for any other frame."""
        if len(frame) < _PFC.size or frame[12:16] != _TYPE_AND_OPCODE:
            return None
        destination, source, _, _, enabled, *quanta = _PFC.unpack_from(frame)
        return cls(source, enabled, tuple(quanta), destination)
