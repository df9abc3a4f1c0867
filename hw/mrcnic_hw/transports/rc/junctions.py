"""Where the streams of MRC and RC part and meet."""

from amaranth.hdl import Cat, Module, Mux, ShapeLike, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw import descriptors
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.lib.fifo import Fifo
from mrcnic_hw.lib.tap import Tap

ORDER_DEPTH = 64


def steer(m: Module, mrc: stream.Interface, rc: stream.Interface) -> tuple[stream.Interface, Signal]:
    """One sink in place of two, and the signal that sends its item to the second."""
    sink, to_rc = stream.Signature(mrc.payload.shape()).flip().create(path=("steered",)), Signal()
    m.d.comb += [
        *(each.payload.eq(sink.payload) for each in (mrc, rc)),
        mrc.valid.eq(sink.valid & ~to_rc),
        rc.valid.eq(sink.valid & to_rc),
        sink.ready.eq(Mux(to_rc, rc.ready, mrc.ready)),
    ]
    return sink, to_rc


class Merge(wiring.Component):
    """Two streams as one, alternating when both wait. One cycle of latency, one item a cycle.

    Members
    -------
    mrc, rc : In
    allowed : In
        One bit for each of the two.
    o : Out
    """

    def __init__(self, name: str, shape: ShapeLike) -> None:
        self._tap = Tap.of({"source": 1})
        self.taps = {name: self._tap}
        items = stream.Signature(shape)
        super().__init__(
            {"mrc": In(items), "rc": In(items), "allowed": In(2, init=3), "o": Out(items), "busy": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wanted, was_rc = Cat(self.mrc.valid, self.rc.valid) & self.allowed, Signal()
        from_rc = wanted[1] & (~wanted[0] | ~was_rc)
        m.d.comb += [self._tap.data.source.eq(from_rc), self.busy.eq(self.o.valid)]
        with m.If(~self.o.valid | self.o.ready):
            m.d.sync += self.o.valid.eq(wanted.any())
            with m.If(wanted.any()):
                m.d.comb += [self._tap.valid.eq(1), self.mrc.ready.eq(~from_rc), self.rc.ready.eq(from_rc)]
                m.d.sync += [was_rc.eq(from_rc), self.o.payload.eq(Mux(from_rc, self.rc.p, self.mrc.p))]
        return m


class Verdicts(wiring.Component):
    """Put the verdicts of the two receiving owners in the order of their packets, as the lanes need them.

    Members
    -------
    held : In(stream.Signature(1))
        For each packet with a held payload, whether it went to RC.
    mrc, rc : In, one stream per port
    lanes : Out, one stream per port
    placed : Out(stream.Signature(1))
        For each payload placed, whether it is RC's. The ledger needs their entries in this order.
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        verdicts = stream.Signature(descriptors.verdict(config))
        super().__init__(
            {
                "held": In(stream.Signature(1)),
                "mrc": In(verdicts).array(config.ports),
                "rc": In(verdicts).array(config.ports),
                "lanes": Out(verdicts).array(config.ports),
                "placed": Out(stream.Signature(1)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.order = order = Fifo(1, ORDER_DEPTH)
        m.submodules.placed = placed = Fifo(1, ORDER_DEPTH + 2 * self._config.lane_packets)
        wiring.connect(m, wiring.flipped(self.held), order.i)
        wiring.connect(m, placed.o, wiring.flipped(self.placed))
        is_rc: Value = order.o.payload
        known = order.o.valid & placed.i.ready
        m.d.comb += [placed.i.payload.eq(is_rc), self.busy.eq(~order.empty)]
        for mrc, rc, lane in zip(self.mrc, self.rc, self.lanes, strict=True):
            m.d.comb += [
                lane.payload.eq(Mux(is_rc, rc.p, mrc.p)),
                lane.valid.eq(known & Mux(is_rc, rc.valid, mrc.valid)),
            ]
            with m.If(lane.valid & lane.ready):
                m.d.comb += [mrc.ready.eq(~is_rc), rc.ready.eq(is_rc)]
                m.d.comb += [order.o.ready.eq(1), placed.i.valid.eq(lane.p.place)]
        return m
