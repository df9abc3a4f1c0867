"""The messages, settings and counters of credit flow control. `docs/design/link-options.md` explains them."""

from collections.abc import Sequence
from functools import cache

from mrcnic_hw.abi.blocks import OPTIONS, Block
from mrcnic_hw.abi.classes import MAX_CLASSES
from mrcnic_hw.abi.llr import tick_register
from mrcnic_hw.abi.records import Access, Register
from mrcnic_hw.abi.settings import Settings, setting
from mrcnic_hw.abi.units import TICK_NS

MAX_CHANNELS = MAX_CLASSES - 1
CREDIT_BYTES = 64
"""A switch's cell."""
COUNT_BITS = 20
CREDIT_TYPE_AND_OPCODE = bytes.fromhex("8808fffe")
"""A MAC control frame of one organization's own."""
CREDIT_ORGANIZATION = bytes.fromhex("024d52")
"""Locally administered."""
HEADER_BYTES = 28
"""All that is read of a frame. A shorter one costs nothing."""


def overshoot_bytes(max_frame_bytes: int) -> int:
    """The room that an input needs beyond its credits.

    A frame may start on the last credit, behind 1,536 bytes of short ones that were not yet counted. And a
    short frame that arrives is counted a few cycles before its input holds it.
    """
    return max_frame_bytes + 1536 + 1024


class Channel(Settings):
    """One class under credit flow control. A frame belongs to it by its outermost DSCP."""

    # fmt: off
    credit_bytes: int = setting(
        "The most that is sent and not yet freed by the peer. 0 turns the channel off.",
        bits=16, step=CREDIT_BYTES, field="credits", default=0, key=None)
    dscp: int = setting("The code point, by which both ends know the channel.", bits=6, default=0, key=None)
    priority: int = setting(
        "In a NIC, the QPs that wait while there is no credit.", bits=3, default=0, key=None)
    # fmt: on


class Cbfc(Settings):
    """Credit flow control on all of a NIC's or a switch's ports."""

    # fmt: off
    report_bytes: int = setting(
        "A receiver reports once it has freed more than this. Keep it below half of a channel's credits.",
        bits=12, step=CREDIT_BYTES, field="report_credits", default=6400, shown="6,400, or less to fit")
    probe_ns: float = setting(
        "While it has credits out, a sender asks for a report this often.",
        bits=16, step=TICK_NS, field="probe_ticks", default=8192, lowest=TICK_NS,
        shown="twice a credit's round trip")
    probes: int = setting(
        "After so many without an answer, it sends freely until it hears from its peer.",
        bits=4, default=15, lowest=1)
    last_hop_bytes: int = setting(
        "In a switch, the credits of each channel at a port that leads to a host. 0 is the channel's own.",
        bits=16, step=CREDIT_BYTES, register="cbfc_last_hop", field="credits", default=0,
        shown="enough to fill a link")
    # fmt: on

    def registers(self, channels: Sequence[Channel], built: int) -> dict[str, dict[str, int]]:
        """What to write to a device that was `built` with so many channels."""
        if len(channels) > built:
            raise ValueError(f"this device was built for {built} channels of credits, not {len(channels)}")
        dscps = [each.dscp for each in channels if each.credit_bytes]
        if len({*dscps}) < len(dscps):
            raise ValueError(f"each channel needs a dscp of its own, not {dscps}")
        padded = [*channels, *[Channel()] * (built - len(channels))]
        return {"cbfc": self.fields()} | {channel_name(n): each.fields() for n, each in enumerate(padded)}


CBFC_COUNTERS = {
    "cbfc_messages": "Credit messages sent.",
    "cbfc_stalls": "Times that a port ran out of credit for a channel.",
    "cbfc_repairs": "Messages that corrected a receiver's count, as after a lost frame.",
    "cbfc_silences": "Times that a sender gave up waiting for its peer.",
}


def channel_name(number: int) -> str:
    return f"cbfc_channel{number}"


@cache
def cbfc_block(channels: int, *, in_switch: bool) -> Block:
    base, both = 0xF00 if in_switch else OPTIONS["cbfc"], Access.READ_WRITE
    doc = "Credit flow control, on every port. Change it and the channels only while no frame moves."
    registers = [Register("cbfc", base + 4, both, doc, *Cbfc.register_fields())]
    for number in range(channels):
        doc = "A channel. The others follow it. A switch's are its lossless classes, in order."
        registers.append(
            Register(channel_name(number), base + 16 + 4 * number, both, doc, *Channel.register_fields())
        )
    if in_switch:
        fields = Cbfc.register_fields("cbfc_last_hop")
        registers.append(Register("cbfc_last_hop", base + 12, both, "A NIC has other buffers.", *fields))
        registers.append(tick_register("cbfc", base + 8))
    return Block("cbfc", base, *registers, counters=CBFC_COUNTERS, size=0x100 if in_switch else None)
