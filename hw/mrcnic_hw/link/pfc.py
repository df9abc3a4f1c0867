"""Priority flow control (IEEE 802.1Qbb), at the very edge of a port."""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.classes import PAUSE_DESTINATION, PAUSE_TYPE_AND_OPCODE
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.roce import PRIORITIES, QUANTUM_FRACTION_BITS
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.lanes.wire.headers import swap_bytes
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import floor_at_zero
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.lib.serial import distance
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.messages import TIME_BITS, counters
from mrcnic_hw.transports.rc.messages import registers

DESTINATION = int.from_bytes(PAUSE_DESTINATION)
TYPE_AND_OPCODE = int.from_bytes(PAUSE_TYPE_AND_OPCODE)
FRAME_BYTES = 60

_Frame = data.StructLayout(
    {
        **{f"quanta{priority}": 16 for priority in reversed(range(PRIORITIES))},
        "enabled": 16,
        "kind": 32,
        "source": 48,
        "destination": 48,
    }
)
"""All but its padding, as one big-endian number."""


class PauseIn(wiring.Component):
    """Watch a port's frames pass, and keep each priority paused for as long as its peer asks.

    `paused` follows two cycles after a frame's last beat. `time` must step by one at a time.

    Members
    -------
    pfc : In, the register
    beat, taken : In
        What the port receives.
    carrier : In
        Without it nothing is paused, for nobody could end the pause.
    paused : Out
    """

    def __init__(self, data_bits: int, port: int) -> None:
        self._data_bits = data_bits
        self._stored = Tap.of({"row": 1, "state": data.StructLayout({"paused": PRIORITIES})})
        self._tap = Tap.of({"source": range(len(SOURCES["pause_in"])), "time": TIME_BITS, "dark": 1})
        self.taps = {f"pause_in{port}_state": self._stored, f"pause_in{port}": self._tap}
        super().__init__(
            {
                **registers("pfc"),
                "time": In(TIME_BITS),
                "beat": In(Beat(data_bits)),
                "taken": In(1),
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
            quanta = frame[f"quanta{priority}"]
            with m.If(self.paused[priority] & (parity != self.time[0])):
                m.d.comb += ending[priority].eq(left == 0)
                m.d.sync += left.eq(floor_at_zero(left - self.pfc.quanta_per_tick))
                m.d.sync += self.paused[priority].eq(left != 0)
            with m.If(arrived & frame.enabled[priority] & self.pfc.obeyed[priority]):
                m.d.comb += starting[priority].eq(quanta != 0)
                m.d.sync += [left.eq(quanta << QUANTUM_FRACTION_BITS), self.paused[priority].eq(quanta != 0)]
        with m.If(~self.carrier):
            m.d.comb += ending.eq(self.paused)
            m.d.sync += self.paused.eq(0)

        tap, sources = self._tap, SOURCES["pause_in"]
        m.d.sync += self._stored.valid.eq(tap.valid)
        m.d.comb += [
            tap.valid.eq(arrived | ending.any()),
            tap.data.source.eq(Mux(arrived, sources.index("frame"), sources.index("timer"))),
            tap.data.time.eq(self.time),
            tap.data.dark.eq(~self.carrier),
            self._stored.data.state.paused.eq(self.paused),
            self.count.pauses_received.eq(starting.any()),
            self.busy.eq(self.paused.any()),
        ]
        return m

    def _parse(self, m: Module) -> tuple[data.View, Signal]:
        """The start of the latest frame, and whether that has just ended and is one of PFC."""
        width, raw = self._data_bits, Signal(_Frame.size, reset_less=True)
        last_beat, last_byte = divmod(_Frame.size // 8 - 1, width // 8)
        index, whole, arrived = Signal(range(last_beat + 2)), Signal(), Signal()
        m.d.sync += whole.eq(0)
        with m.If(self.taken):
            m.d.sync += index.eq(Mux(self.beat.last, 0, index + (index <= last_beat)))
            long_enough = (index > last_beat) | (index == last_beat) & self.beat.keep[last_byte]
            m.d.sync += whole.eq(self.beat.last & long_enough)
            for number in range(last_beat + 1):
                with m.If(index == number):
                    m.d.sync += raw[number * width : (number + 1) * width].eq(self.beat.data)
        frame = data.View(_Frame, swap_bytes(raw))
        with m.If(whole):
            m.d.comb += arrived.eq((frame.destination == DESTINATION) & (frame.kind == TYPE_AND_OPCODE))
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
        self._data_bits = data_bits
        self._tap = Tap.of({"crowded": 1, "time": TIME_BITS})
        self.taps = {f"pause_out{port}": self._tap}
        frames = stream.Signature(Beat(data_bits))
        super().__init__(
            {
                **registers("pfc", "pfc_quanta"),
                "address": In(layout_of(NIC_REGISTERS["address"])),
                "time": In(TIME_BITS),
                "crowded": In(1),
                "i": In(frames),
                "o": Out(frames),
                "count": counters("pauses_sent"),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tap, width = self._tap, self._data_bits
        pausing, sending, inside, told_at = Signal(), Signal(), Signal(), Signal(TIME_BITS)
        beats = -(-8 * FRAME_BYTES // width)
        index, frame = Signal(range(beats)), Signal(_Frame)

        stale = distance(self.time, told_at) >= self.pfc.refresh_ticks
        due = self.pfc.sent.any() & ((self.crowded != pausing) | pausing & stale)
        between = Mux(self.i.valid, self.i.ready & self.i.p.last, ~inside)
        m.d.comb += [
            tap.valid.eq(due & between & ~sending),
            tap.data.crowded.eq(self.crowded),
            tap.data.time.eq(self.time),
            self.count.pauses_sent.eq(tap.valid & self.crowded),
            self.busy.eq(sending | due),
            frame.destination.eq(DESTINATION),
            frame.source.eq(self.address.mac),
            frame.kind.eq(TYPE_AND_OPCODE),
            frame.enabled.eq(self.pfc.sent),
        ]
        for priority in range(PRIORITIES):
            with m.If(pausing & self.pfc.sent[priority]):
                m.d.comb += frame[f"quanta{priority}"].eq(self.pfc_quanta[f"priority{priority}"])
        with m.If(tap.valid):
            m.d.sync += [sending.eq(1), index.eq(0), pausing.eq(self.crowded), told_at.eq(self.time)]
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += inside.eq(~self.i.p.last)

        padded = Cat(swap_bytes(frame.as_value()), Const(0, beats * width - _Frame.size))
        last = index == beats - 1
        with m.If(sending):
            m.d.comb += [
                self.o.valid.eq(1),
                self.o.p.data.eq(Array(padded.word_select(beat, width) for beat in range(beats))[index]),
                self.o.p.keep.eq(Mux(last, (1 << FRAME_BYTES - (beats - 1) * width // 8) - 1, -1)),
                self.o.p.last.eq(last),
            ]
            with m.If(self.o.ready):
                m.d.sync += [index.eq(index + 1), sending.eq(~last)]
        with m.Else():
            m.d.comb += forward(self.i, self.o)
        return m
