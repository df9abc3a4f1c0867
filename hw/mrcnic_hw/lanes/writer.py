"""From the receive buffer to memory."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.descriptors import verdict
from mrcnic_hw.lanes.bursts import Bursts, packet_beats, page_beats
from mrcnic_hw.lanes.wire.beats import funnel
from mrcnic_hw.lanes.wire.headers import WORD_BITS
from mrcnic_hw.lib.axi import RESPONSE_OKAY, AxiWrite
from mrcnic_hw.lib.fifo import Fifo, forward, queued
from mrcnic_hw.lib.layout import copy_fields
from mrcnic_hw.lib.skid import Skid

MIN_QUEUE_DEPTH = 16


def narrow_depth(config: NicConfig) -> int:
    """The depth of the queues that keep a few bits for each payload. A shallower one would cost as much."""
    return max(config.lane_packets, MIN_QUEUE_DEPTH)


def held_payload(config: NicConfig) -> data.StructLayout:
    """A payload in the buffer: its bytes, and the word of its first row at which it starts."""
    return data.StructLayout(
        {"length": range(config.pmtu + 1), "first_slot": range(config.data_bits // WORD_BITS)}
    )


def _move(config: NicConfig) -> data.StructLayout:
    """What is left of moving one payload."""
    byte = range(config.data_bytes)
    return data.StructLayout(
        {
            "place": 1,
            # The first row gives no beat, because the payload starts later in it than in its beat.
            "priming": 1,
            "shift": byte,
            "first_byte": byte,
            "last_byte": byte,
            "page_beat": range(page_beats(config)),
            "more_beats": range(packet_beats(config)),
        }
    )


class PayloadWriter(wiring.Component):
    """Write each held payload where its verdict says, or drop it.

    One beat a cycle, with at most one idle cycle for a payload and at least two cycles for each. A payload is
    started only when there is room for its report, so a slow engine never holds up the memory.

    Members
    -------
    payloads : In(stream.Signature(held_payload))
    verdicts : In(stream.Signature(verdict))
        Up to `narrow_depth` of each wait here.
    read, read_data
        To the `ReceiveBuffer`.
    memory : Out(AxiWrite)
    written : Out(stream.Signature(1))
        One for each payload placed: whether the memory refused any of it.
    busy : Out
    """

    def __init__(self, config: NicConfig) -> None:
        self._config = config
        super().__init__(
            {
                "payloads": In(stream.Signature(held_payload(config))),
                "verdicts": In(stream.Signature(verdict(config))),
                "read": Out(1),
                "read_data": In(config.data_bits),
                "memory": Out(AxiWrite(config.address_bits, config.data_bits)),
                "written": Out(stream.Signature(1)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, depth = self._config, narrow_depth(self._config)
        m.submodules.bursts = bursts = Bursts(config)
        m.submodules.payloads = payloads = Fifo(held_payload(config), depth)
        m.submodules.moves = moves = Fifo(_move(config), 1)
        verdicts = queued(m, "verdicts", self.verdicts, depth)
        m.d.comb += [*forward(self.payloads, payloads.i), *forward(bursts.bursts, self.memory.aw)]

        unreported, placing = Signal(range(depth + 1)), Signal()
        with m.If(payloads.o.valid & verdicts.valid & moves.i.ready & bursts.extents.ready & ~unreported[-1]):
            m.d.comb += [payloads.o.ready.eq(1), verdicts.ready.eq(1), moves.i.valid.eq(1)]
            m.d.comb += bursts.extents.valid.eq(verdicts.p.place)
        m.d.comb += [copy_fields(bursts.extents.p, source) for source in (verdicts.p, payloads.o.p)]
        m.d.sync += placing.eq(bursts.extents.valid)
        m.d.sync += unreported.eq(unreported + placing - (self.written.valid & self.written.ready))

        self._plan(m, payloads.o.payload, verdicts.payload, moves.i.payload)
        moving = self._carry_out(m, moves.o)
        self._report(m, bursts.finals)
        m.d.comb += self.busy.eq((payloads.level != 0) | moves.o.valid | moving | (unreported != 0))
        return m

    def _plan(self, m: Module, payload: data.View, verdict: data.View, move: data.View) -> None:
        byte_bits = len(move.shift)
        source, target = Cat(Const(0, 2), payload.first_slot), verdict.address[:byte_bits]
        m.d.comb += [
            move.place.eq(verdict.place),
            move.priming.eq(target < source),
            move.shift.eq(target - source),
            move.first_byte.eq(target),
            Cat(move.last_byte, move.more_beats).eq(target + payload.length - 1),
            move.page_beat.eq(verdict.address[byte_bits:]),
        ]

    def _carry_out(self, m: Module, moves: stream.Interface) -> Signal:
        """Read a row a cycle, and shift it into a beat in the next. Returns whether a move is under way."""
        m.submodules.skid = skid = Skid(self.memory.w.payload.shape())
        m.d.comb += forward(skid.o, self.memory.w)
        beat = Signal(skid.i.payload.shape(), reset_less=True)
        m.d.comb += skid.i.payload.eq(beat)

        active, move = Signal(), Signal(moves.payload.shape(), reset_less=True)
        final = ~move.priming & (move.more_beats == 0)
        stepped, emit, last = Signal(), Signal(), Signal()
        shift, strobes = Signal.like(move.shift), Signal.like(beat.strb, reset_less=True)
        previous = Signal.like(self.read_data, reset_less=True)
        ones = ~Const(0, len(strobes))

        with m.If(skid.i.ready):
            m.d.sync += [
                stepped.eq(active),
                emit.eq(active & move.place & ~move.priming),
                skid.i.valid.eq(emit),
            ]
            with m.If(active):
                # A last beat whose bytes all lie below the shift comes wholly from the row before.
                m.d.comb += self.read.eq(~final | (move.last_byte >= move.shift))
                m.d.sync += [
                    shift.eq(move.shift),
                    strobes.eq((ones << move.first_byte) & Mux(final, ones >> ~move.last_byte, ones)),
                    last.eq(final | move.page_beat.all()),
                    move.priming.eq(0),
                ]
                with m.If(~move.priming):
                    m.d.sync += [
                        move.first_byte.eq(0),
                        move.page_beat.eq(move.page_beat + 1),
                        move.more_beats.eq(move.more_beats - 1),
                    ]
            with m.If(~active | final):
                m.d.comb += moves.ready.eq(1)
                m.d.sync += [active.eq(moves.valid), move.eq(moves.payload)]
            with m.If(stepped):
                m.d.sync += previous.eq(self.read_data)
            with m.If(emit):
                m.d.sync += beat.eq(Cat(funnel(previous, self.read_data, shift), strobes, last))
        return active

    def _report(self, m: Module, finals: stream.Interface) -> None:
        b, refused = self.memory.b, Signal()
        m.submodules.reports = reports = Fifo(1, narrow_depth(self._config))
        m.d.comb += [
            *forward(reports.o, self.written),
            b.ready.eq(finals.valid),
            finals.ready.eq(b.valid),
            reports.i.payload.eq(refused | (b.p.resp != RESPONSE_OKAY)),
        ]
        with m.If(b.valid & b.ready):
            m.d.comb += reports.i.valid.eq(finals.payload)
            m.d.sync += refused.eq(reports.i.payload & ~finals.payload)
