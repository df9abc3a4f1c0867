"""The packets of all ports as one stream."""

from collections.abc import Sequence

from amaranth.hdl import Const, Module, Signal, Value
from amaranth.lib import data, stream

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.descriptors import parsed_packet

_RUN_LOG = 4


def take_turns(
    m: Module, config: NicConfig, lanes: Sequence[stream.Interface], brimming: Value
) -> stream.Interface:
    """It moves on when a packet is taken, or when its port has none.

    In a `pipelined` NIC a port keeps its turn for up to 16 packets while its lane is `brimming`. Dropping
    those takes a cycle each, whereas another port's packet may wait for the responder.
    """
    ports, parsed = config.ports, parsed_packet(config)
    shape = data.StructLayout({"port": range(ports), "packet": parsed})
    offered = stream.Signature(shape).create(path=("offered",))
    port, packet, run, keeping = Signal(range(ports)), Signal(parsed), Signal(_RUN_LOG), Const(0)
    m.d.comb += [offered.p.port.eq(port), offered.p.packet.eq(packet)]
    if config.pipelined and len(config.lanes) > 1:
        keeping = brimming.bit_select(port, 1) & ~run.all()
        with m.If(offered.valid & offered.ready):
            m.d.sync += run.eq(0)
            with m.If(keeping):
                m.d.sync += run.eq(run + 1)
    with m.Switch(port):
        for current, lane in enumerate(lanes):
            with m.Case(current):
                m.d.comb += [packet.eq(lane.p), offered.valid.eq(lane.valid), lane.ready.eq(offered.ready)]
                # Furthest first, because the last assignment wins.
                for other in ((current - step) % ports for step in range(1, ports)):
                    with m.If(lanes[other].valid & (~lane.valid | lane.ready & ~keeping)):
                        m.d.sync += port.eq(other)
    return offered
