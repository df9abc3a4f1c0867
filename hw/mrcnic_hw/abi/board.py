"""The registers and counters that a board has beside those of its NIC or switch."""

from enum import IntEnum

from mrcnic_hw.abi.blocks import RegisterMap
from mrcnic_hw.abi.records import Access, Field, Register, identity_fields, reserved

BOARD_MAGIC = 0x4D52423
BOARD_PORTS = 2
LOSS_BITS = 16


class BoardModel(IntEnum):
    OTHER = 0
    VERSA = 1
    ECPIX5 = 2
    COLORLIGHT = 3


class Core(IntEnum):
    NIC = 1
    SWITCH = 2


_REGISTERS = [
    Register(
        "identity",
        0x000,
        Access.READ,
        "What this is.",
        *identity_fields(BOARD_MAGIC),
        Field("clock_hz", 32, "The core clock."),
        Field("memory_kib", 16, "The size of the memory, which starts at address 0."),
        Field("model", 8, "A `BoardModel`."),
        Field("core", 4, "A `Core`."),
        Field("ports", 4, "The number of ports."),
    ),
    Register(
        "links",
        0x00C,
        Access.READ,
        "What the PHYs report.",
        Field("up", BOARD_PORTS, "One bit for each port: a gigabit, full-duplex link."),
    ),
    Register(
        "loopback",
        0x010,
        Access.READ_WRITE,
        "On a NIC, turn each port's frames back before its MAC.",
        Field("loss", LOSS_BITS, f"The share of frames that are lost, in parts of {(1 << LOSS_BITS) - 1}."),
        Field("enabled", 1, "The NIC then sees every port as up."),
        reserved(15),
    ),
    Register(
        "cycles",
        0x014,
        Access.READ,
        "The core clock's count, which wraps.",
        Field("now", 32, "Since reset, or since the first frame that a NIC sent after `arm`."),
    ),
    Register(
        "stopwatch",
        0x018,
        Access.READ,
        "With this a NIC times a transfer, however slow the link is.",
        Field("cycles", 32, "The value of `cycles` when the latest completion was written."),
    ),
    Register("arm", 0x01C, Access.ACTION, "Arm the stopwatch.", Field("unused", 1, "Ignored.")),
]

LINK_COUNTERS = {
    "link_damaged": "Commands dropped because their length or CRC is wrong.",
    "link_skipped": "Commands that found the bridge busy, were out of sequence or came behind a failure.",
}
PORT_COUNTERS = {
    "bad_fcs": "Frames dropped for a wrong FCS or RX_ER.",
    "bad_length": "Frames dropped as too short or too long.",
    "overflow": "Frames dropped because the MAC had no room.",
    "underrun": "Frames spoiled on their way out by a late beat.",
    "looped_lost": "Frames that the loopback lost on purpose.",
    "looped_ignored": "Frames from the MAC that were dropped because the port is looped back.",
    "neighbour_missed": "ARP and ICMPv6 frames not looked at for want of room.",
}

BOARD_REGISTERS = RegisterMap(
    "board",
    _REGISTERS,
    LINK_COUNTERS
    | {f"port{port}_{name}": doc for port in range(BOARD_PORTS) for name, doc in PORT_COUNTERS.items()},
)
