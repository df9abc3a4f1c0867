"""The block of Ultra Ethernet, and the numbers that its hardware knows. docs/design/uet.md has the rules."""

from enum import IntEnum
from math import ceil
from typing import Any

from mrcnic_hw.abi.blocks import OPTIONS, Block
from mrcnic_hw.abi.config import MAX_PMTU, MPR_UNIT
from mrcnic_hw.abi.fabric import Path
from mrcnic_hw.abi.options import PMTUS, QpOptions
from mrcnic_hw.abi.records import Access, Field, Record, Register, reserved
from mrcnic_hw.abi.rings import SEND_WQE, Status
from mrcnic_hw.abi.settings import Settings, setting
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.units import TICK_NS

UET_UDP_PORT = 4793
UET_PROTOCOL = 253
"""No number is assigned. This one is for experiments."""
INITIATOR_IDS, TARGET_IDS = 0x8000, 0x4000
"""The first PDCID of each kind, and the number of them. Above its row an id counts the row's uses."""
WRITE_OVERHEAD_BYTES = 40 + 8 + 12 + 44 + 4
"""What a window counts beside the payload: 40, UDP, PDS, SES and the CRC. It is 4 less without UDP."""
CREDIT_TARGET_BYTES = 4
"""What a write that asks for credit has besides."""
PROBE_RING = 256
"""An answer echoes no time, so an initiator remembers this many probes."""
MOST_CLOSES = 5
SACK_ALIGNMENT = 8
LIFE_BITS = 4
"""Of the count of a resource's uses."""
CONTEXT = TRANSPORTS["uet"].context


class Phase(IntEnum):
    """Of an initiator's context."""

    CLOSED = 0
    OPENING = 1
    OPEN = 2


class Open(IntEnum):
    """What a target knows of the message that its cumulative ACK lies within."""

    PLAIN = 0
    WITH_HEADER_DATA = 1
    FAILED = 2


class SesOpcode(IntEnum):
    NO_OP = 0
    WRITE = 1


class ResponseOpcode(IntEnum):
    DEFAULT = 0
    RESPONSE = 1
    WITH_DATA = 2
    NONE_YET = 3


class PdsType(IntEnum):
    RUD_REQUEST = 2
    ROD_REQUEST = 3
    RUDI_REQUEST = 4
    RUDI_RESPONSE = 5
    UUD_REQUEST = 6
    ACK = 7
    ACK_CC = 8
    ACK_CCX = 9
    NACK = 10
    CONTROL = 11
    NACK_CCX = 12
    RUD_CC_REQUEST = 13
    ROD_CC_REQUEST = 14


class NextHeader(IntEnum):
    NONE = 0
    SMALL_REQUEST = 1
    MEDIUM_REQUEST = 2
    REQUEST = 3
    RESPONSE = 4
    RESPONSE_WITH_DATA = 5
    SMALL_RESPONSE_WITH_DATA = 6


class Control(IntEnum):
    NOOP = 0
    ACK_REQUEST = 1
    CLEAR = 2
    CLEAR_REQUEST = 3
    CLOSE = 4
    CLOSE_REQUEST = 5
    PROBE = 6
    CREDIT = 7
    CREDIT_REQUEST = 8
    NEGOTIATION = 9


class Asks(IntEnum):
    """An ACK's `req`."""

    NOTHING = 0
    CLEAR = 1
    CLOSE = 2


class NackCode(IntEnum):
    TRIMMED = 0x01
    TRIMMED_LAST_HOP = 0x02
    NO_CONTEXT = 0x04
    NO_CONGESTION_CONTEXT = 0x05
    NO_BITMAP = 0x06
    NO_PACKET_BUFFER = 0x07
    NO_ROOM_FOR_RESPONSE = 0x08
    NO_MESSAGE_STATE = 0x09
    NO_RESOURCE = 0x0A
    OUT_OF_WINDOW = 0x0B
    BAD_DPDCID = 0x0E
    HEADER_MISMATCH = 0x0F
    CLOSING = 0x10
    CLOSING_IN_ERROR = 0x11
    NOT_RECEIVED = 0x12
    RESPONSE_GONE = 0x13
    INVALID_SYN = 0x15
    WRONG_MODE = 0x16
    STILL_PROCESSING = 0x18
    UNEXPECTED_EVENT = 0x19


FATAL_NACKS = tuple(map(NackCode, (0x0E, 0x0F, 0x10, 0x11, 0x13, 0x15, 0x16, 0x19)))
"""They fail the context. All others ask for a resend, but `STILL_PROCESSING`."""
BUSY_NACKS = tuple(map(NackCode, (0x04, 0x05, 0x08, 0x09, 0x0A)))
"""The target has no room yet. The sender waits, and spends no retry."""


class ReturnCode(IntEnum):
    NULL = 0x00
    OK = 0x01
    BAD_GENERATION = 0x02
    UNSUPPORTED_OPERATION = 0x06
    UNSUPPORTED_SIZE = 0x07
    PERMISSION = 0x17
    OPERATION_VIOLATION = 0x18
    BAD_INDEX = 0x19
    BAD_PID = 0x1A
    BAD_JOB = 0x1B
    BAD_KEY = 0x1C
    BAD_ADDRESS = 0x1D
    TOO_LONG = 0x22
    INITIATOR_ERROR = 0x23


STATUS_OF_CODE: dict[int, Status] = {
    **dict.fromkeys((0x02, *range(0x17, 0x1E)), Status.REMOTE_ACCESS_ERROR),
    **dict.fromkeys((0x06, 0x07, 0x22), Status.REMOTE_INVALID_REQUEST),
}
"""Of a message that the target refused. Any other code gives `REMOTE_OPERATION_ERROR`."""

_LONGEST_LOG = 30
_HARMLESS_WAIT_NS = 1000
"""NSCC takes less for no delay at all. More ACKs than that calls for would only slow small writes."""


def _time(doc: str, **how: Any) -> Any:
    """It is rounded up to a power of two of ticks, which is 2 or more unless the time is 0."""
    return setting(
        doc,
        bits=5,
        highest=TICK_NS << _LONGEST_LOG,
        encode=lambda ns: ns and max(ceil(ns / TICK_NS) - 1, 1).bit_length(),
        coded=f"{doc} It is 2^this ticks.",
        **how,
    )


def _lifetime_ns(path: Path, _: Any) -> float:
    """Longer than full queues can delay a packet."""
    return 1024 << (QpOptions.derived(path).timeout or 0)


def _sack_bytes(path: Path, _: Any) -> int:
    """What one ACK releases queues in the sender's own lane, and a round trip in band counts that wait."""
    return min(QpOptions.sack_bytes, round(path.rate * max(path.rtt_ns / 8, _HARMLESS_WAIT_NS)))


class UetOptions(Settings):
    """What holds for all of a NIC's Ultra Ethernet. Nothing is negotiated, so set every NIC alike."""

    # fmt: off
    native: bool = setting(
        "Send directly over IP, with an entropy header in the place of UDP's. Both are always taken.",
        bits=1, default=False)
    udp_port: int = setting("The UDP destination port.", bits=16, default=UET_UDP_PORT, key=None)
    protocol: int = setting("The IP protocol without UDP.", bits=8, default=UET_PROTOCOL, key=None)
    crc_low_first: bool = setting("The CRC has its low byte first.", bits=1, default=False, key=None)
    pmtu: int | None = setting(
        "The payload of a full packet.", bits=3, field="pmtu_log", highest=MAX_PMTU, choices=PMTUS, key=None,
        encode=PMTUS.index, coded="The PMTU of what it receives is 256 << pmtu_log.",
        derive=lambda path, _: path.sizes["pmtu"], shown="the NIC's largest")
    mpr: int | None = setting(
        "The PSN window of what it receives, and of what it sends until the target tells its own.",
        bits=6, step=MPR_UNIT, lowest=MPR_UNIT, highest=4096, reset=1, key=None,
        derive=lambda path, _: path.sizes["mpr"], shown="the NIC's largest")
    sack_bytes: int | None = setting(
        "An ACK is sent once more than this has arrived.",
        bits=20, reset=QpOptions.sack_bytes, key=None,
        derive=_sack_bytes, shown="as for MRC, but at most C x the longer of R0 / 8 and 1 us")
    flow_control: bool = setting(
        "A target whose memory falls behind slows its senders down.", bits=1, default=False, key=None)
    linger_ns: float | None = _time(
        "A target keeps a closed context this long, so that a late syn cannot open it again.",
        field="linger_log", reset=10, derive=_lifetime_ns, shown="the default ACK timeout")
    abandon_ns: float = _time(
        "A target that has no context to spare closes one that has been silent this long.",
        field="abandon_log", default=1e9)
    idle_ns: float | None = _time(
        "An initiator closes a context that has been idle this long. 0 means never.",
        register=CONTEXT, field="idle_log", reset=10, derive=_lifetime_ns, shown="the default ACK timeout")
    # fmt: on


UET_CONTEXT = Register(
    CONTEXT,
    OPTIONS["uet"] + 0x04,
    Access.WRITE,
    "A second argument of `SET_QP`. The send side binds a send ring to a peer's address, and sends nothing.",
    Field("initiator", 32, "The sender's identity, which the target's completions show."),
    Field("job", 24, "The JobID of all its writes, and the only one that it takes."),
    Field("psn_high", 8, "The byte above `send_psn` in its first PSN. Choose both at random."),
    Field("use", 13, "The count of uses in its first PDCID, as far as that has room."),
    Field("relative", 1, "Set rel in its writes.", 1),
    Field("delivery_complete", 1, "Set dc in them.", 1),
    *UetOptions.register_fields(CONTEXT),
    Field(
        "listens",
        1,
        "It takes any peer's writes to its `pd`, at the address below. "
        "Its next `SET_QP` draws `QP_FAILED` once those have ended.",
    ),
    Field("resource", 8, "Which of the NIC's `resources` holds that address."),
    Field("pid", 12, "Its PIDonFEP."),
    Field("index", 12, "Its resource index."),
    Field("generation", 8, "Its ri_generation."),
)

_OVERLAID = [Field(each.name, each.bits, each.doc) for each in SEND_WQE.fields.values()]
UET_WQE = Record(
    "uet_wqe",
    "A `send_wqe` of a UET QP. `remote_address` is the buffer offset, and `immediate` the header data.",
    *_OVERLAID[:2],
    reserved(23),
    *_OVERLAID[2:-1],
    Field("immediate_high", 32, "The high half of the header data."),
    _OVERLAID[-1],
    Field("pid", 12, "The target's PIDonFEP."),
    Field("index", 12, "Its resource index."),
    Field("generation", 8, "Its ri_generation."),
    reserved(32),
    Field("key_high", 32, "The high half of the memory key."),
    reserved(32),
)

UET_BLOCK = Block(
    "uet",
    OPTIONS["uet"],
    UET_CONTEXT,
    Register(
        "uet_report",
        OPTIONS["uet"] + 0x40,
        Access.READ,
        "The rest of `report`.",
        Field("phase", 2, "The `Phase` of the context of the UET QP last queried."),
        Field("closing", 1, "A close of its own has not been answered yet."),
    ),
    Register(
        "uet_sizes",
        OPTIONS["uet"] + 0x44,
        Access.READ,
        "The rest of `identity`.",
        Field("resources_log", 5, "The base-2 logarithm of `resources`."),
        Field("receive_blocks_log", 5, "That of `receive_blocks`."),
    ),
    Register(
        "uet",
        OPTIONS["uet"] + 0x60,
        Access.READ_WRITE,
        "The form of UET's frames, and the settings of every target's context.",
        *UetOptions.register_fields(),
        Field("cc", 3, "The slot of the controller whose receiver's side advises them."),
    ),
    counters={
        "contexts_opened": "Contexts opened as the initiator.",
        "contexts_closed": "Of those, closed.",
        "contexts_accepted": "Contexts opened as the target.",
        "contexts_released": "Of those, closed by their initiator.",
        "contexts_abandoned": "Of those, closed because they were silent while none was free.",
        "rx_no_context": "Requests NACKed because no context was free.",
        "rx_bad_context": "Packets NACKed because they name no open context, or cannot open one.",
        "rx_late_syn": "Requests dropped because they would open a closed context again.",
        "rx_unsupported": "UET packets of a delivery mode other than RUD, or of an unknown control type.",
        "rx_no_response_room": "Bad requests NACKed because their error could not be stored yet.",
    },
)
