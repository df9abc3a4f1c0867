"""What stands between the BTH and the iCRC. Reserved bits are sent as zero and ignored on receipt."""

from dataclasses import dataclass
from enum import IntEnum
from struct import Struct
from typing import Self

from .frame import Payload
from .roce import Cnp, RcOpcode, RcWrite


class Opcode(IntEnum):
    WRITE_FIRST = 0xC6
    WRITE_MIDDLE = 0xC7
    WRITE_LAST = 0xC8
    WRITE_LAST_IMM = 0xC9
    WRITE_ONLY = 0xCA
    WRITE_ONLY_IMM = 0xCB
    ACK = 0xD1
    ENDPOINT_REQUEST = 0xD8
    ENDPOINT_RESPONSE = 0xD9
    SACK = 0xDC
    NACK = 0xDD
    PROBE = 0xDE


WRITE_OPCODES = frozenset(range(Opcode.WRITE_FIRST, Opcode.WRITE_ONLY_IMM + 1))
IMMEDIATE_OPCODES = frozenset({Opcode.WRITE_LAST_IMM, Opcode.WRITE_ONLY_IMM})
ENDPOINT_QP = 2


class EndpointOp(IntEnum):
    PORT_STATUS = 0
    EV_PROBE = 1


class Syndrome(IntEnum):
    ACK = 0x1F
    INVALID_REQUEST = 0x61
    REMOTE_ACCESS = 0x62
    REMOTE_OPERATION = 0x63


class NackReason(IntEnum):
    TRIMMED = 0x01
    TRIMMED_LAST_HOP = 0x02
    NO_BITMAP = 0x06
    NO_PACKET_BUFFER = 0x07
    NO_RESOURCE = 0x0A
    PSN_OUT_OF_WINDOW = 0x0B
    UNEXPECTED_EVENT = 0x19


_METH = Struct(">HH")
_TSETH = Struct(">HBB")
_STAMPED_WRITE = Struct(">HHHBBQII")
_PLAIN_WRITE = Struct(">HHQII")
_STAMPED_WRITE_BYTES, _PLAIN_WRITE_BYTES = _STAMPED_WRITE.size, _PLAIN_WRITE.size
_WORD = Struct(">I")
_PSN_MASK = 0xFFFFFF


@dataclass(slots=True, unsafe_hash=True)
class Timestamp:
    """A TSETH (MRC 6.2.2.3). In a probe or an endpoint request, `ftype` 0 says that there is no timestamp."""

    tx_timestamp: int
    tsr: int = 0
    ftype: int = 1

    def pack(self) -> bytes:
        return _TSETH.pack(self.tx_timestamp, self.tsr << 7, self.ftype)

    @classmethod
    def unpack(cls, raw: bytes, start: int) -> Self:
        value, resolution, ftype = _TSETH.unpack_from(raw, start)
        return cls(value, resolution >> 7, ftype & 0xF)


@dataclass(slots=True)
class Write:
    """METH, TSETH if there is a timestamp, RETH, ImmDt if the opcode has one, and the payload (MRC 6.2.2)."""

    rqmsn: int
    msn: int
    va: int
    r_key: int
    dma_len: int
    payload: Payload
    timestamp: Timestamp | None = None
    imm: int | None = None

    def pack_headers(self) -> bytes:
        if (stamp := self.timestamp) is None:
            headers = _PLAIN_WRITE.pack(self.rqmsn, self.msn, self.va, self.r_key, self.dma_len)
        else:
            time, tsr, ftype = stamp.tx_timestamp, stamp.tsr << 7, stamp.ftype
            headers = _STAMPED_WRITE.pack(
                self.rqmsn, self.msn, time, tsr, ftype, self.va, self.r_key, self.dma_len
            )
        return headers if self.imm is None else headers + _WORD.pack(self.imm)

    def pack(self) -> bytes:
        return self.pack_headers() + bytes(self.payload) + bytes(-len(self.payload) % 4)

    @staticmethod
    def unpack(raw: bytes, ts: int, has_imm: bool, pad_count: int) -> "Write | None":
        """None if the headers and the pad do not fit, or the whole is not a number of words."""
        imm_at = _STAMPED_WRITE_BYTES if ts else _PLAIN_WRITE_BYTES
        start, end, stamp = imm_at + 4 if has_imm else imm_at, len(raw) - pad_count, None
        if start > end or len(raw) % 4:
            return None
        words: tuple[int, ...] = (_STAMPED_WRITE if ts else _PLAIN_WRITE).unpack_from(raw)
        if ts:
            rqmsn, msn, time, resolution, ftype, va, r_key, dma_len = words
            stamp = Timestamp(time, resolution >> 7, ftype & 0xF)
        else:
            rqmsn, msn, va, r_key, dma_len = words
        imm = int.from_bytes(raw[imm_at:start]) if has_imm else None
        return Write(rqmsn, msn, va, r_key, dma_len, raw[start:end], stamp, imm)


@dataclass(slots=True)
class Ack:
    """AETH."""

    LAYOUT = _WORD

    syndrome: int
    aeth_msn: int

    def pack(self) -> bytes:
        return self.LAYOUT.pack(self.syndrome << 24 | self.aeth_msn)

    @classmethod
    def unpack(cls, raw: bytes) -> Self:
        return cls(raw[0], int.from_bytes(raw[1:]))


@dataclass(slots=True, kw_only=True)
class Sack:
    """SETH and CC_STATE (MRC 7.5.5.5, 7.5.5.4). Offsets are signed; with `pr` the first is a probe's id."""

    LAYOUT = Struct(">BBhIHHIBBhQHHI")

    m: int = 0
    pr: int = 0
    ack_psn_offset: int
    entropy: int
    spdcid: int
    dpdcid: int
    cack_psn: int
    cc_type: int = 0
    cc_fl: int = 0
    mpr: int = 0
    sack_offset: int
    sack_bitmap: int
    tx_timestamp: int = 0
    ooo_count: int = 0
    rcv_cwnd_pen: int = 0
    rcvd_bytes: int = 0
    restore_cwnd: int = 0
    telemetry: int | None = None
    """Our own, in six reserved bits: `ECHOED` plus the value of the request's CSIG tag."""

    def pack(self) -> bytes:
        return self.LAYOUT.pack(
            self.telemetry or 0,
            self.m << 5 | self.pr << 1,
            self.ack_psn_offset,
            self.entropy,
            self.spdcid,
            self.dpdcid,
            self.cack_psn,
            self.cc_type << 4 | self.cc_fl,
            self.mpr,
            self.sack_offset,
            self.sack_bitmap,
            self.tx_timestamp,
            self.ooo_count,
            self.restore_cwnd << 31 | self.rcv_cwnd_pen << 24 | self.rcvd_bytes,
        )

    @classmethod
    def unpack(cls, raw: bytes) -> Self:
        echo, flags, ack, entropy, spdcid, dpdcid, cack, cc, mpr, offset, bitmap, time, ooo, last = (
            cls.LAYOUT.unpack(raw)
        )
        return cls(
            m=flags >> 5 & 3,
            pr=flags >> 1 & 1,
            ack_psn_offset=ack,
            entropy=entropy,
            spdcid=spdcid,
            dpdcid=dpdcid,
            cack_psn=cack & _PSN_MASK,
            cc_type=cc >> 4,
            cc_fl=cc & 0xF,
            mpr=mpr,
            sack_offset=offset,
            sack_bitmap=bitmap,
            tx_timestamp=time,
            ooo_count=ooo & 0x7FFF,
            rcv_cwnd_pen=last >> 24 & 0x7F,
            rcvd_bytes=last & 0xFFFFFF,
            restore_cwnd=last >> 31,
            telemetry=echo & 0x3F or None,
        )


@dataclass(slots=True)
class Nack:
    """NETH (MRC 7.5.5.6)."""

    LAYOUT = Struct(">2xBBIHHIBxH")

    nack_reason: int
    entropy: int
    spdcid: int
    dpdcid: int
    nack_psn: int
    tx_timestamp: int = 0
    vendor_info: int = 0
    cc_type: int = 2
    cc_fl: int = 0

    def pack(self) -> bytes:
        return self.LAYOUT.pack(
            self.nack_reason,
            self.vendor_info,
            self.entropy,
            self.spdcid,
            self.dpdcid,
            self.nack_psn,
            self.cc_type << 4 | self.cc_fl,
            self.tx_timestamp,
        )

    @classmethod
    def unpack(cls, raw: bytes) -> Self:
        reason, vendor, entropy, spdcid, dpdcid, psn, cc, time = cls.LAYOUT.unpack(raw)
        return cls(reason, entropy, spdcid, dpdcid, psn & _PSN_MASK, time, vendor, cc >> 4, cc & 0xF)


NO_TIMESTAMP = Timestamp(0, 0, 0)


@dataclass(slots=True)
class Probe:
    """PETH (MRC 7.5.5.7)."""

    LAYOUT = Struct(">3xBH2xHH4s")

    probe_id: int
    spdcid: int
    dpdcid: int
    timestamp: Timestamp = NO_TIMESTAMP
    vendor_info: int = 0

    def pack(self) -> bytes:
        return self.LAYOUT.pack(
            self.vendor_info, self.probe_id, self.spdcid, self.dpdcid, self.timestamp.pack()
        )

    @classmethod
    def unpack(cls, raw: bytes) -> Self:
        vendor, probe_id, spdcid, dpdcid, tseth = cls.LAYOUT.unpack(raw)
        return cls(probe_id, spdcid, dpdcid, Timestamp.unpack(tseth, 0), vendor)


@dataclass(slots=True)
class EndpointRequest:
    """ERTH (MRC 7.5.6.1)."""

    LAYOUT = Struct(">xBxBI4x4s")

    endpoint_op: int
    port_status_mask: int = 0
    timestamp: Timestamp = NO_TIMESTAMP
    vendor_info: int = 0

    def pack(self) -> bytes:
        return self.LAYOUT.pack(
            self.endpoint_op, self.vendor_info, self.port_status_mask, self.timestamp.pack()
        )

    @classmethod
    def unpack(cls, raw: bytes) -> Self:
        op, vendor, mask, tseth = cls.LAYOUT.unpack(raw)
        return cls(op & 3, mask, Timestamp.unpack(tseth, 0), vendor)


@dataclass(slots=True)
class EndpointResponse:
    """EETH (MRC 7.5.6.2)."""

    LAYOUT = Struct(">xB26xH6x")

    endpoint_op: int
    tx_timestamp: int = 0

    def pack(self) -> bytes:
        return self.LAYOUT.pack(self.endpoint_op << 2, self.tx_timestamp)

    @classmethod
    def unpack(cls, raw: bytes) -> Self:
        op, time = cls.LAYOUT.unpack(raw)
        return cls(op >> 2 & 3, time)


@dataclass(slots=True)
class Trimmed:
    """Whatever a switch left after the BTH (MRC 7.5.3)."""

    raw: bytes

    def pack(self) -> bytes:
        return self.raw

    @property
    def meth(self) -> tuple[int, int] | None:
        """A write's RQMSN and MSN, if they were kept."""
        return _METH.unpack_from(self.raw) if len(self.raw) >= _METH.size else None

    @property
    def timestamp(self) -> Timestamp | None:
        """The word after a write's METH, if it was kept. It is a TSETH only if the BTH says so."""
        return Timestamp.unpack(self.raw, _METH.size) if len(self.raw) >= _METH.size + _TSETH.size else None


@dataclass(slots=True)
class Invalid:
    """The body of a packet whose opcode is not known, or whose length does not fit its opcode."""

    raw: bytes

    def pack(self) -> bytes:
        return self.raw


Control = Ack | Sack | Nack | Probe | EndpointRequest | EndpointResponse | Cnp
Body = Write | RcWrite | Control | Trimmed | Invalid

CONTROL_BODIES: dict[int, type[Control]] = {
    Opcode.ACK: Ack,
    Opcode.SACK: Sack,
    Opcode.NACK: Nack,
    Opcode.PROBE: Probe,
    Opcode.ENDPOINT_REQUEST: EndpointRequest,
    Opcode.ENDPOINT_RESPONSE: EndpointResponse,
    RcOpcode.ACK: Ack,
    RcOpcode.CNP: Cnp,
}
