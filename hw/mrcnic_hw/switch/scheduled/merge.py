"""Streams of frames, joined."""

from amaranth.hdl import Array, Cat, Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lib.axi import Beat

TURN_BEATS = 64


class FrameMerge(wiring.Component):
    """Serve each input in turn for `TURN_BEATS`, so that short frames do not wait one long frame each.

    A frame passes with no latency, after one idle cycle in which it is chosen.

    Members
    -------
    i : In(stream.Signature(Beat)).array(count)
    held : In
        A bit for each input that may not begin a frame.
    o : Out(stream.Signature(Beat))
    choosing, choice : Out
    """

    def __init__(self, data_bits: int, count: int) -> None:
        frames = stream.Signature(Beat(data_bits))
        super().__init__(
            {
                "i": In(frames).array(count),
                "held": In(count),
                "o": Out(frames),
                "choosing": Out(1),
                "choice": Out(range(count)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wanted = Cat(each.valid for each in self.i) & ~self.held
        passing, source, spent = Signal(), Signal.like(self.choice), Signal(range(TURN_BEATS + 1))
        keeps_turn = wanted.bit_select(source, 1) & (spent != TURN_BEATS)
        # The last assignment wins: the first after `source`, or failing that the first of all.
        for wrapped in (True, False):
            for position in reversed(range(len(wanted))):
                with m.If(wanted[position] & (wrapped | (source < position))):
                    m.d.comb += self.choice.eq(position)
        with m.If(keeps_turn):
            m.d.comb += self.choice.eq(source)
        m.d.comb += [
            self.choosing.eq(~passing & wanted.any()),
            self.o.payload.eq(Array(Value.cast(each.payload) for each in self.i)[source]),
            self.o.valid.eq(passing & Cat(each.valid for each in self.i).bit_select(source, 1)),
            Cat(each.ready for each in self.i).eq((passing & self.o.ready) << source),
        ]
        with m.If(self.choosing):
            m.d.sync += [passing.eq(1), source.eq(self.choice)]
            with m.If(~keeps_turn):
                m.d.sync += spent.eq(0)
        with m.If(self.o.valid & self.o.ready):
            m.d.sync += [passing.eq(~self.o.p.last), spent.eq(spent + (spent != TURN_BEATS))]
        return m
