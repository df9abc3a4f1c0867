"""The last register before a port, which keeps a dead port from holding up the NIC."""

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.nic import DARK_STALL_LOG
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import TIME_BITS, counters, register_inputs


class Outlet(wiring.Component):
    """Pass a port's frames on, or discard them while the port is `stalled`. One cycle of latency.

    A port is stalled once it has refused a beat for long enough, and until it takes that beat. The beat stays
    on offer, as AXI4-Stream asks. If it was not its frame's last, a last beat of one byte follows it.

    Members
    -------
    stall : In, the register
    time : In
        It must step by one at a time.
    carrier : In
    i : In(stream.Signature(Beat))
    o : Out(stream.Signature(Beat))
    stalled : Out
    count : Out, `tx_discarded`
    busy : Out
        Low while it only waits for a stalled port.
    """

    def __init__(self, data_bits: int, port: int = 0) -> None:
        self._tap = Tap.of({"source": range(len(SOURCES["outlet"])), "up": 1})
        self.taps = {f"outlet{port}": self._tap}
        frames = stream.Signature(Beat(data_bits))
        super().__init__(
            {
                **register_inputs("stall"),
                "time": In(TIME_BITS),
                "carrier": In(1),
                "i": In(frames),
                "o": Out(frames),
                "stalled": Out(1),
                "count": counters("tx_discarded"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        i, o, tap = self.i, self.o, self._tap
        refused, taken = o.valid & ~o.ready, i.valid & i.ready
        giving_up = refused & self._overdue(m) & ~self.stalled
        inside, discarding = Signal(), Signal()
        """Part of a frame has been taken in; and the beats that come now are not passed on."""
        stalling = giving_up | self.stalled & ~o.ready
        continuing = ~i.p.last & taken | inside & ~taken
        m.d.sync += [
            self.stalled.eq(stalling),
            inside.eq(continuing),
            discarding.eq(stalling | discarding & continuing),
        ]

        m.d.comb += i.ready.eq(~refused | discarding)
        with m.If(self.stalled):
            with m.If(o.ready):
                m.d.sync += [o.valid.eq(~o.p.last), o.p.keep.eq(1), o.p.last.eq(1)]
        with m.Elif(~refused):
            m.d.sync += o.valid.eq(i.valid & ~discarding)
            with m.If(i.valid):
                m.d.sync += o.payload.eq(i.payload)

        starting, lost = taken & ~inside, self.count.tx_discarded
        m.d.comb += [
            *tap.report(starting | giving_up, source=giving_up, up=~lost),
            lost.eq(starting & discarding | giving_up & ~o.p.last),
            self.busy.eq(o.valid & ~self.stalled),
        ]
        return m

    def _overdue(self, m: Module) -> Signal:
        """Whether the beat on offer has waited too long."""
        limit_log = self.stall.ticks_log
        waited, parity, overdue = Signal(1 << len(limit_log)), Signal(), Signal()
        late = limit_log.any() & waited.bit_select(limit_log, 1)
        m.d.sync += [
            parity.eq(self.time[0]),
            overdue.eq(late | ~self.carrier & waited[DARK_STALL_LOG:].any()),
        ]
        with m.If(~self.o.valid | self.o.ready):
            m.d.sync += [waited.eq(0), overdue.eq(0)]
        with m.Elif(parity != self.time[0]):
            m.d.sync += waited.eq(waited + 1)
        return overdue
