"""From a range of bytes to AXI bursts."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.descriptors import LENGTH_BITS
from mrcnic_hw.lib.axi import BURST_BOUNDARY_BYTES, MAX_BURST_BEATS, AxiRead
from mrcnic_hw.lib.fifo import Fifo


def extent(config: NicConfig) -> data.StructLayout:
    """One packet's payload in memory: 1 to `config.pmtu` bytes."""
    return data.StructLayout({"address": config.address_bits, "length": LENGTH_BITS})


def page_beats(config: NicConfig) -> int:
    """A burst ends at each multiple of this many beats, which keeps it within both of AXI's limits."""
    return min(BURST_BOUNDARY_BYTES // config.data_bytes, MAX_BURST_BEATS)


def packet_beats(config: NicConfig) -> int:
    """The most beats that a payload can touch."""
    return config.pmtu // config.data_bytes + 1


class Bursts(wiring.Component):
    """Issue the bursts of each extent: one every other cycle, the first two cycles after it is taken.

    Members
    -------
    extents : In(stream.Signature(extent))
    allowed : In
        A burst may be issued.
    issued : Out
        `bursts` shows a new one.
    bursts : Out
        An AR or AW channel.
    finals : Out(stream.Signature(1))
        For each burst in flight, whether it ends its extent. About `config.lane_packets` can be.
    busy : Out
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "extents": In(stream.Signature(extent(config))),
                "allowed": In(1, init=1),
                "issued": Out(1),
                "bursts": AxiRead(config.address_bits, config.data_bits).members["ar"],
                "finals": Out(stream.Signature(1)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, extents, bursts = self._config, self.extents, self.bursts
        byte_bits, page_bits = config.data_bytes.bit_length() - 1, page_beats(config).bit_length() - 1
        m.submodules.finals = finals = Fifo(1, config.lane_packets)
        wiring.connect(m, finals.o, wiring.flipped(self.finals))

        active = Signal()
        beat = Signal(config.address_bits - byte_bits, reset_less=True)
        # Both count the beats after the first, as AXI does.
        left = Signal(range(packet_beats(config)), reset_less=True)
        to_boundary = ~beat[:page_bits]
        final = left <= to_boundary

        m.d.comb += [extents.ready.eq(~active), finals.i.payload.eq(final)]
        m.d.sync += self.issued.eq(finals.i.valid)
        with m.If(bursts.ready):
            m.d.sync += bursts.valid.eq(0)
        with m.If(extents.valid & ~active):
            m.d.sync += [
                active.eq(1),
                beat.eq(extents.p.address[byte_bits:]),
                left.eq((extents.p.address[:byte_bits] + extents.p.length - 1)[byte_bits:]),
            ]
        with m.If(active & ~bursts.valid & self.allowed & finals.i.ready):
            m.d.comb += finals.i.valid.eq(1)
            m.d.sync += [
                bursts.valid.eq(1),
                bursts.p.addr.eq(beat.shift_left(byte_bits)),
                bursts.p.len.eq(Mux(final, left, to_boundary)),
                active.eq(~final),
                beat.eq(Cat(Const(0, page_bits), beat[page_bits:] + 1)),
                left.eq(left - to_boundary - 1),
            ]
        m.d.comb += self.busy.eq(active | (finals.level != 0))
        return m
