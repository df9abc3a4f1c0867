"""The frames of priority flow control (IEEE 802.1Qbb), as the NIC and the switch read and send them."""

from amaranth.hdl import Cat, Const, Module, Signal, Value
from amaranth.lib import data, stream

from mrcnic_hw.abi.classes import PAUSE_DESTINATION, PAUSE_TYPE_AND_OPCODE, PRIORITIES
from mrcnic_hw.lib.bits import swap_bytes
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.link.own_frames import offer_frame

Pause = data.StructLayout({"priorities": PRIORITIES, "quanta": data.ArrayLayout(16, PRIORITIES)})
"""What a frame says: for each of those `priorities`, for how long to pause."""
BODY = range(12, 34)
"""The bytes from its ethertype to its padding."""
DESTINATION = Const(int.from_bytes(PAUSE_DESTINATION, "little"), 48)
_TYPE_AND_OPCODE = Const(int.from_bytes(PAUSE_TYPE_AND_OPCODE, "little"), 32)


def read_pause(body: Value) -> tuple[Value, data.View]:
    """From a frame's `BODY`, the first byte lowest: whether it is one of PFC, and what it says."""
    priorities, *quanta = (swap_bytes(body[low : low + 16]) for low in range(32, len(body), 16))
    return body[:32] == _TYPE_AND_OPCODE, Pause(Cat(priorities[:PRIORITIES], *quanta))


def insert_pause(
    m: Module, i: stream.Interface, o: stream.Interface, *, start: Value, source: Value, pause: data.View
) -> Signal:
    """Pass `i` to `o` with no latency, but from the cycle after `start` send that frame first.

    Returns whether it is being sent.
    """
    body = Cat(_TYPE_AND_OPCODE, Const(0, 8), pause.priorities, *map(swap_bytes, pause.quanta))
    sending = Signal(name="sending")
    with m.If(sending):
        offer_frame(m, o, Cat(DESTINATION, swap_bytes(source), body))
        with m.If(o.ready):
            m.d.sync += sending.eq(~o.p.last)
    with m.Else():
        m.d.comb += forward(i, o)
        m.d.sync += sending.eq(start)
    return sending
