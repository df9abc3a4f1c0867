"""What a served device and its clients say to each other. `docs/programs.md` describes each request."""

import struct
import zlib
from enum import IntEnum

from mrcnic_hw.abi.nic import ROCE_NIC_REGISTERS
from mrcnic_hw.abi.rings import CQE, SEND_WQE

VERSION = 1
MAX_WAIT_NS = 10**10

REQUEST = struct.Struct("<IIQQ")
"""A `Request`, and its three arguments."""
REPLY = struct.Struct("<IIQ")
"""An errno or 0, the length of the payload that follows, and a value."""


class Request(IntEnum):
    HELLO = 1
    READ = 2
    WRITE = 3
    CLAIM = 4
    MAP = 5
    UNMAP = 6
    ROUTE = 7
    DESCRIBE = 8
    STATUS = 9
    EVENTS = 10
    PROBE = 11
    WAIT = 12


def layout_checksum() -> int:
    """It differs between two builds that place any register or field differently."""
    offsets = [register.offset for register in ROCE_NIC_REGISTERS]
    fields = [(record.name, record.offsets, record.bits) for record in (*ROCE_NIC_REGISTERS, SEND_WQE, CQE)]
    return zlib.crc32(repr((offsets, fields, list(ROCE_NIC_REGISTERS.counters))).encode())
