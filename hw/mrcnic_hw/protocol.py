"""What the engine knows of packets, whatever their transport. Their headers are in `transports`."""

from enum import IntEnum

PSN_BITS = 24
MSN_BITS = 16
TIMESTAMP_BITS = 16
SACK_BITMAP_BITS = 64
NOMINAL_HEADER_BYTES = 40
"""Added to the UDP length when a packet is counted against the window (MRC 8.3.1)."""
WRITE_OVERHEAD_BYTES = 48
"""What the UDP length of a write is taken to count besides its payload and any immediate."""
IMMEDIATE_BYTES = 4
MIN_ACK_PACKET_BYTES = 1024
"""A smaller packet counts as this much towards the next SACK."""


class Operation(IntEnum):
    """What a packet is. Each transport has its own opcodes for those that it offers.

    Those with like headers are neighbours, which keeps the lanes' tables small.
    """

    OTHER_REQUEST = 0
    OTHER_REPLY = 1
    CNP = 2
    ACK = 3
    SACK = 4
    NACK = 5
    PROBE = 6
    ENDPOINT_REQUEST = 7
    WRITE_MIDDLE = 8
    WRITE_FIRST = 9
    WRITE_LAST = 10
    WRITE_ONLY = 11
    WRITE_LAST_IMMEDIATE = 12
    WRITE_ONLY_IMMEDIATE = 13
    ENDPOINT_RESPONSE = 14


WRITES = tuple(operation for operation in Operation if operation.name.startswith("WRITE"))
OPENING = (Operation.WRITE_FIRST, Operation.WRITE_ONLY, Operation.WRITE_ONLY_IMMEDIATE)
WITH_IMMEDIATE = (Operation.WRITE_LAST_IMMEDIATE, Operation.WRITE_ONLY_IMMEDIATE)
CLOSING = (Operation.WRITE_LAST, Operation.WRITE_ONLY, *WITH_IMMEDIATE)
REPLIES = (Operation.ACK, Operation.SACK, Operation.NACK, Operation.CNP, Operation.OTHER_REPLY)


class Syndrome(IntEnum):
    """The outcome that an ACK reports, numbered as in InfiniBand's AETH."""

    ACK = 0x1F
    INVALID_REQUEST = 0x61
    REMOTE_ACCESS = 0x62
    REMOTE_OPERATION = 0x63


class NackReason(IntEnum):
    """Numbered as in MRC (table 7-17) and UET alike."""

    TRIMMED = 0x01
    TRIMMED_LAST_HOP = 0x02
    NO_BITMAP = 0x06
    NO_PACKET_BUFFER = 0x07
    NO_RESOURCE = 0x0A
    PSN_OUT_OF_WINDOW = 0x0B
    UNEXPECTED_EVENT = 0x19
