"""What link retry and credit flow control have in common: each is one end of a link, in a NIC or a switch."""

from collections.abc import Iterable

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.trace import LINK_TIME_BITS
from mrcnic_hw.lib.axi import Beat, MacBeat
from mrcnic_hw.lib.fifo import forward


def end_members(data_bits: int, counters: Iterable[str]) -> dict[str, wiring.Member]:
    sent, received = stream.Signature(Beat(data_bits)), stream.Signature(MacBeat(data_bits))
    return {
        **dict.fromkeys(("tick", "carrier"), In(1)),
        "from_core": In(sent),
        "to_mac": Out(sent),
        "from_mac": In(received),
        "to_core": Out(received),
        "count": Out(wiring.Signature(dict.fromkeys(counters, Out(1)))),
        "busy": Out(1),
    }


def behind(
    m: Module, ends: Iterable[wiring.Component], to_mac: stream.Interface, from_mac: stream.Interface
) -> tuple[stream.Interface, stream.Interface]:
    """Put those ends before a MAC, the nearest first. Returns what stands for its streams."""
    for end in ends:
        m.d.comb += [*forward(end.to_mac, to_mac), *forward(from_mac, end.from_mac)]
        to_mac, from_mac = end.from_core, end.to_core
    return to_mac, from_mac


def timer(m: Module, name: str, tick: Value, limit: Value, *, running: Value, restart: Value) -> Signal:
    """High from a cycle after it has been `running` for `limit` ticks, until a cycle after `restart`."""
    waited, due = Signal(len(limit), name=f"{name}_waited"), Signal(name=f"{name}_due")
    counting = running & ~restart
    m.d.sync += [waited.eq(Mux(counting, waited + tick, 0)), due.eq(counting & (due | (waited >= limit)))]
    return due


def tap_time(m: Module, tick: Value) -> Signal:
    """The ticks so far. Only a tap reads them, so synthesis leaves them out."""
    time = Signal(LINK_TIME_BITS, name="tap_time")
    m.d.sync += time.eq(time + tick)
    return time
