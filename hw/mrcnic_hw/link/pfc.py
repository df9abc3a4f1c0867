"""Priority flow control (IEEE 802.1Qbb), at the very edge of a port."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.pfc import QUANTUM_FRACTION_BITS
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.abi.units import PRIORITIES
from mrcnic_hw.lib.axi import Beat, MacBeat
from mrcnic_hw.lib.bits import floor_at_zero
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link.own_frames import Opening
from mrcnic_hw.link.pause_frames import BODY, DESTINATION, Pause, insert_pause, read_pause
from mrcnic_hw.messages import TIME_BITS, counters, register_inputs


def _members(beat: Beat, *registers: str) -> dict[str, wiring.Member]:
    frames = stream.Signature(beat)
    return register_inputs(*registers) | {"time": In(TIME_BITS), "i": In(frames), "o": Out(frames)}


class PauseIn(wiring.Component):
    """Pass a port's frames on with no latency, and keep each priority paused as long as its peer asks.

    `paused` follows two cycles after a frame's last beat. `time` must step by one at a time.

    Members
    -------
    pfc : In, the register
    i, o : streams of `MacBeat`
        A bad frame pauses nothing.
    carrier : In
        Without it nothing is paused, for nobody could end the pause.
    paused : Out
    """

    def __init__(self, data_bits: int, port: int) -> None:
        self._stored = Tap.of({"row": 1, "state": data.StructLayout({"paused": PRIORITIES})})
        self._tap = Tap.of({"source": range(len(SOURCES["pause_in"])), "time": TIME_BITS, "dark": 1})
        self.taps = {f"pause_in{port}_state": self._stored, f"pause_in{port}": self._tap}
        super().__init__(
            {
                **_members(MacBeat(data_bits), "pfc"),
                "carrier": In(1),
                "paused": Out(PRIORITIES),
                "count": counters("pauses_received"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        frame, arrived = self._parse(m)
        parity, ending, starting = Signal(), Signal(PRIORITIES), Signal(PRIORITIES)
        m.d.sync += parity.eq(self.time[0])
        for priority in range(PRIORITIES):
            left = Signal(16 + QUANTUM_FRACTION_BITS, name=f"left{priority}")
            quanta = frame.quanta[priority]
            with m.If(self.paused[priority] & (parity != self.time[0])):
                m.d.comb += ending[priority].eq(left == 0)
                m.d.sync += left.eq(floor_at_zero(left - self.pfc.quanta_per_tick))
                m.d.sync += self.paused[priority].eq(left != 0)
            with m.If(arrived & frame.priorities[priority] & self.pfc.obeyed[priority]):
                m.d.comb += starting[priority].eq(quanta != 0)
                m.d.sync += [left.eq(quanta << QUANTUM_FRACTION_BITS), self.paused[priority].eq(quanta != 0)]
        with m.If(~self.carrier):
            m.d.comb += ending.eq(self.paused)
            m.d.sync += self.paused.eq(0)

        tap, sources = self._tap, SOURCES["pause_in"]
        source = Mux(arrived, sources.index("frame"), sources.index("timer"))
        m.d.sync += self._stored.valid.eq(tap.valid)
        m.d.comb += [
            *forward(self.i, self.o),
            *tap.report(arrived | ending.any(), source=source, time=self.time, dark=~self.carrier),
            self._stored.data.state.paused.eq(self.paused),
            self.count.pauses_received.eq(starting.any()),
            self.busy.eq(self.paused.any()),
        ]
        return m

    def _parse(self, m: Module) -> tuple[data.View, Signal]:
        """The start of the latest frame, and whether that has just ended and is one of PFC."""
        opening, arrived = Opening(m, self.i, BODY.stop), Signal()
        is_pause, frame = read_pause(opening.raw[8 * BODY.start :])
        with m.If(opening.ended):
            m.d.comb += arrived.eq(is_pause & (opening.raw[: len(DESTINATION)] == DESTINATION))
        return frame, arrived


class PauseOut(wiring.Component):
    """Pass a port's frames on, and between them tell its peer to pause while the lane is crowded.

    It adds no latency. A PFC frame starts as soon as the frame on offer has ended.

    Members
    -------
    pfc, pfc_quanta, address : In
        The registers.
    crowded : In
    i : In(stream.Signature(Beat))
    o : Out(stream.Signature(Beat))
    """

    def __init__(self, data_bits: int, port: int) -> None:
        self._tap = Tap.of({"crowded": 1, "time": TIME_BITS})
        self.taps = {f"pause_out{port}": self._tap}
        members = {"crowded": In(1), "count": counters("pauses_sent"), "busy": Out(1)}
        super().__init__(_members(Beat(data_bits), "pfc", "pfc_quanta", "address") | members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tap, pause, pausing, inside, told_at = self._tap, Signal(Pause), Signal(), Signal(), Signal(TIME_BITS)
        sending = insert_pause(m, self.i, self.o, start=tap.valid, source=self.address.mac, pause=pause)
        stale = distance(self.time, told_at) >= self.pfc.refresh_ticks
        due = self.pfc.sent.any() & ((self.crowded != pausing) | pausing & stale)
        between = Mux(self.i.valid, self.i.ready & self.i.p.last, ~inside)
        m.d.comb += [
            *tap.report(due & between & ~sending, crowded=self.crowded, time=self.time),
            self.count.pauses_sent.eq(tap.valid & self.crowded),
            self.busy.eq(sending | due),
            pause.priorities.eq(self.pfc.sent),
        ]
        for priority in range(PRIORITIES):
            with m.If(pausing & self.pfc.sent[priority]):
                m.d.comb += pause.quanta[priority].eq(self.pfc_quanta[f"priority{priority}"])
        with m.If(tap.valid):
            m.d.sync += [pausing.eq(self.crowded), told_at.eq(self.time)]
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += inside.eq(~self.i.p.last)
        return m
