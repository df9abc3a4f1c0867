"""What RoCEv2 RC adds: its writes and CNPs."""

from dataclasses import dataclass
from enum import IntEnum
from struct import Struct
from typing import NamedTuple, Self

from .frame import Payload


class RcOpcode(IntEnum):
    WRITE_FIRST = 0x06
    WRITE_MIDDLE = 0x07
    WRITE_LAST = 0x08
    WRITE_LAST_IMM = 0x09
    WRITE_ONLY = 0x0A
    WRITE_ONLY_IMM = 0x0B
    ACK = 0x11
    CNP = 0x81


RC_OPCODES = frozenset({*range(0x20), RcOpcode.CNP})
RC_REPLY_OPCODES = frozenset({*range(0x0D, 0x13), RcOpcode.CNP})
RC_WRITE_OPCODES = frozenset(range(RcOpcode.WRITE_FIRST, RcOpcode.WRITE_ONLY_IMM + 1))
RNR_NAK = 0x20
"""The low five bits hold the code of the time to wait."""
SEQUENCE_NAK = 0x60
BECN = 0x40
"""In the BTH's variant byte."""

_OPENING = (RcOpcode.WRITE_FIRST, RcOpcode.WRITE_ONLY, RcOpcode.WRITE_ONLY_IMM)
_WITH_IMMEDIATE = (RcOpcode.WRITE_LAST_IMM, RcOpcode.WRITE_ONLY_IMM)
_RETH = Struct(">QII")
_IMMEDIATE_BYTES = 4


class Reth(NamedTuple):
    va: int
    r_key: int
    dma_len: int


@dataclass(slots=True)
class RcWrite:
    """A RETH in a message's first packet, ImmDt if the opcode has one, and the payload."""

    reth: Reth | None
    imm: int | None
    payload: Payload

    def pack_headers(self) -> bytes:
        reth = b"" if self.reth is None else _RETH.pack(*self.reth)
        return reth if self.imm is None else reth + self.imm.to_bytes(_IMMEDIATE_BYTES)

    def pack(self) -> bytes:
        return self.pack_headers() + bytes(self.payload) + bytes(-len(self.payload) % 4)

    @staticmethod
    def unpack(raw: bytes, opcode: int, pad_count: int) -> "RcWrite | None":
        """None if the headers and the pad do not fit, or the whole is not a number of words."""
        imm_at = _RETH.size * (opcode in _OPENING)
        start, end = imm_at + _IMMEDIATE_BYTES * (opcode in _WITH_IMMEDIATE), len(raw) - pad_count
        if start > end or len(raw) % 4:
            return None
        reth = Reth(*_RETH.unpack_from(raw)) if imm_at else None
        return RcWrite(reth, int.from_bytes(raw[imm_at:start]) if start > imm_at else None, raw[start:end])


@dataclass(slots=True)
class Cnp:
    """A congestion notification has only reserved bytes."""

    LAYOUT = Struct("16x")

    def pack(self) -> bytes:
        return self.LAYOUT.pack()

    @classmethod
    def unpack(cls, _raw: bytes) -> Self:
        return cls()
