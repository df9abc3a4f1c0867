"""One end of a link with retry."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, connect, flipped

from mrcnic_hw.abi.llr import LINK_SOURCE, LLR, LLR_COUNTERS, LLR_DESTINATION, LLR_ETHERTYPE, Kind
from mrcnic_hw.abi.trace import LINK_TIME_BITS
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.lib.tap import Tap
from mrcnic_hw.link.ends import end_members, tap_time, timer
from mrcnic_hw.link.llr.buffer import ReplayBuffer
from mrcnic_hw.link.llr.receiver import Receiver, Tag
from mrcnic_hw.link.llr.window import Window
from mrcnic_hw.link.own_frames import FRAME_BYTES, offer_frame
from mrcnic_hw.link.tag_words import TAG_BYTES, insert_tag

_Departure = data.StructLayout({"new": 1, "replay": 1, "control": 1, "tagged": 1, "tag": Tag})
_ADDRESSES = Const(int.from_bytes(LLR_DESTINATION + LINK_SOURCE, "little"), 96)
_EVENTS = ("answered", "expired", "started", "arrived")
TAP = {**dict.fromkeys((*_EVENTS, "dark", "ack_due"), 1), "time": LINK_TIME_BITS}
"""The events of one cycle take effect in that order."""


class Retry(wiring.Component):
    """Number and keep the frames that a port sends, send those again that are lost, and answer the peer's.

    New frames pass with no latency and no gaps, after any ACK, NACK, INIT or replay that is due. They wait
    while the buffer could not hold one of `longest_bytes`. Arriving frames take a cycle, and up to three more
    below 128 bits.

    Members
    -------
    llr : In, the register
    tick : In
        High for a cycle in every 128 ns.
    carrier : In
        Without it the buffer is flushed at once.
    from_core, to_mac : streams of `Beat`
        Frames of 13 to `longest_bytes` bytes.
    from_mac, to_core : streams of `MacBeat`
        Always ready.
    count : Out, one member per counter
    busy : Out
    """

    def __init__(self, data_bits: int, size_bytes: int, longest_bytes: int, port: int | str = "") -> None:
        self._receiver, self._window = Receiver(data_bits), Window()
        self._buffer = ReplayBuffer(data_bits, size_bytes, longest_bytes)
        self._tap = Tap.of(TAP)
        self.taps = {f"llr{port}": self._tap}
        super().__init__({"llr": In(layout_of(LLR)), **end_members(data_bits, LLR_COUNTERS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.receiver = receiver = self._receiver
        m.submodules.window = window = self._window
        m.submodules.buffer = buffer = self._buffer
        connect(m, flipped(self.from_mac), receiver.i)
        connect(m, receiver.o, flipped(self.to_core))
        connect(m, receiver.answers, window.answers)
        ack_due = timer(
            m, "ack", self.tick, self.llr.ack_ticks, running=receiver.owes_ack, restart=receiver.told
        )
        start, going = Signal(_Departure), Signal(_Departure)
        """What starts in this cycle; and what has started before it, and not yet ended."""
        under_way, starting = (each.new | each.replay | each.control for each in (going, start))
        with m.If(~under_way & ~window.occupied):
            self._choose(m, start, ack_due)
        trailing = self._send(m, start, going, under_way)

        m.d.comb += [
            *(getattr(window, name).eq(getattr(self, name)) for name in ("llr", "tick", "carrier")),
            *(getattr(buffer, name).eq(getattr(window, name)) for name in ("oldest", "fresh", "rewinding")),
            window.new.eq(start.new),
            window.replay.eq(start.replay),
            buffer.moving.eq(window.occupied | start.replay),
            buffer.beginning.eq(start.new & start.tagged),
            buffer.writing.eq(going.new),
            buffer.reading.eq(going.replay),
            self.count.llr_replayed.eq(start.replay),
            self.count.llr_timeouts.eq(window.timed_out),
            self.count.llr_flushes.eq(window.flushing),
            self.count.llr_unprotected.eq(window.unprotected),
            self.count.llr_nacks.eq(receiver.told & receiver.owes_nack),
            self.count.llr_discarded.eq(receiver.discarded),
            self.busy.eq(receiver.busy | window.busy | under_way | trailing),
        ]
        events = dict(
            zip(_EVENTS, (window.answers.valid, window.expired, starting, receiver.ended), strict=True)
        )
        seen = {"dark": window.dark, "ack_due": ack_due, "time": tap_time(m, self.tick)}
        m.d.comb += self._tap.report(Cat(events.values()).any(), **events, **seen)
        return m

    def _choose(self, m: Module, start: data.View, ack_due: Value) -> None:
        receiver, window, buffer, tag = self._receiver, self._window, self._buffer, start.tag
        m.d.comb += [start.tagged.eq(1), tag.number.eq(window.fresh)]
        with m.If(receiver.owes_nack | ack_due):
            m.d.comb += [start.control.eq(1), receiver.told.eq(1), tag.number.eq(receiver.expected)]
            m.d.comb += tag.kind.eq(Mux(receiver.owes_nack, Kind.NACK, Kind.ACK))
        with m.Elif(window.owes_init):
            m.d.comb += [start.control.eq(1), window.init.eq(1), tag.kind.eq(Kind.INIT)]
        with m.Elif(window.rewinding | window.replaying):
            m.d.comb += [
                start.replay.eq(buffer.primed | ~window.rewinding),
                tag.number.eq(window.next_replay),
            ]
        with m.Else():
            m.d.comb += [start.new.eq(self.from_core.valid & buffer.room), start.tagged.eq(window.protecting)]

    def _send(self, m: Module, start: data.View, going: data.View, under_way: Value) -> Signal:
        """Returns whether the beat that a tag has added is on offer."""
        buffer, now = self._buffer, Signal(_Departure)
        bare = stream.Signature(self.to_mac.payload.shape()).create(path=("bare",))
        m.d.comb += now.eq(Mux(under_way, going, start))
        m.d.sync += going.eq(now)
        with m.If(bare.valid & bare.ready & bare.p.last):
            m.d.sync += [going.new.eq(0), going.replay.eq(0), going.control.eq(0)]
        m.d.comb += [
            bare.payload.eq(self.from_core.payload),
            buffer.written.payload.eq(self.from_core.payload),
        ]
        with m.If(now.control):
            offer_frame(m, bare, _ADDRESSES, FRAME_BYTES - TAG_BYTES)
        with m.Elif(now.replay):
            m.d.comb += forward(buffer.o, bare)
        with m.Elif(now.new):
            m.d.comb += [bare.valid.eq(self.from_core.valid), self.from_core.ready.eq(bare.ready)]
            m.d.comb += buffer.written.valid.eq(bare.valid & bare.ready & now.tagged)
        return insert_tag(
            m, bare, self.to_mac, tag=Cat(now.tag, Const(LLR_ETHERTYPE, 16)), enabled=now.tagged
        )
