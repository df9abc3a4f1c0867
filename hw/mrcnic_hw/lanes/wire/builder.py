"""From headers and rows of payload to a frame."""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.descriptors import LENGTH_BITS
from mrcnic_hw.lanes.wire.beats import Grid, funnel
from mrcnic_hw.lanes.wire.forms import Forms
from mrcnic_hw.lanes.wire.headers import IP_WORD, WORD_BITS, WRAPPING_WORDS, Wrapping
from mrcnic_hw.lanes.wire.sealer import Sealer
from mrcnic_hw.lanes.wire.stacker import HeaderStack, frame_headers, with_payload
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.skid import Skid


def row(data_bits: int) -> data.StructLayout:
    """Payload as it lay in memory. `last` marks the end of a packet's rows."""
    return data.StructLayout({"data": data_bits, "last": 1})


def _lookup(wrapping: Value, figures: list) -> Value:
    return Value.cast(Array(figures)[wrapping])


class FrameBuilder(wiring.Component):
    """Build frames of any form, one beat a cycle with no gap within or between them.

    The first beat is offered 7 cycles after `start` at 32 bits, 8 up to 128 and 9 above. A frame
    whose payload starts in its first beat takes a cycle longer, and so do all if any transport is unpadded.

    Members
    -------
    ready : Out
        A frame may start. It rises only as the one before ends, so the source can choose as late as that.
    start : In
        Take `frame`, `length` and `skip`. Only while `ready`.
    cancel : In
        Send nothing after all. It may come later in the cycle than `start`, which has a great load.
    frame : In(frame_headers)
    length, skip : In
        The bytes of payload, and where the first is in its row.
    rows : In(stream.Signature(row))
        All of a frame's must be ready to flow when it starts.
    frames : Out(stream.Signature(Beat))
    busy : Out
    """

    def __init__(self, data_bits: int, forms: Forms) -> None:
        self._grid = grid = Grid(data_bits, forms.header_words)
        self._forms, self._primes = forms, forms.payload_in_first_beat(data_bits)
        super().__init__(
            {
                "ready": Out(1),
                "start": In(1),
                "cancel": In(1),
                "frame": In(frame_headers(forms)),
                "length": In(LENGTH_BITS),
                "skip": In(range(data_bits // 8)),
                "rows": In(stream.Signature(row(data_bits))),
                "frames": Out(stream.Signature(Beat(data_bits))),
                "busy": Out(1),
            }
        )
        self._pad = Signal(2, name="frame_pad", reset_less=True)
        self._skip = Signal.like(self.skip, name="frame_skip", reset_less=True)
        self._shift = Signal.like(self.skip, name="frame_shift", reset_less=True)
        # These describe the beat that is next.
        self._active = Signal(name="active")
        self._last = Signal(name="last")
        self._unread = Signal(name="unread")
        self._priming = Signal(name="priming")
        """The cycle before a first beat with payload, in which a row can be read early."""
        self._at_front = Signal(
            grid.locate(IP_WORD + WRAPPING_WORDS[Wrapping.ROUTED])[0] + 1, name="at_front"
        )
        # The count of the inner headers' beats waits for as many whole beats as the outer headers take.
        self._longest_wait = WRAPPING_WORDS[Wrapping.ROUTED] // grid.words
        self._waiting = Signal(name="waiting")
        self._progress = Signal(self._longest_wait + grid.turned.header_beats, name="progress")
        self._at = self._progress[self._longest_wait :]
        # Words from the start of the beat.
        self._to_payload = Signal(range(grid.header_words + grid.words), name="to_payload", reset_less=True)
        self._to_icrc = Signal(LENGTH_BITS - 2, name="to_icrc", reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sealer = sealer = Sealer(self._grid.data_bits, self._forms)
        m.submodules.skid = skid = Skid(self.frames.payload.shape())
        wiring.connect(m, sealer.frames, skid.i)
        if self._forms.unpadded:
            m.d.comb += sealer.low_first.eq(self.frame.low_first)
        wiring.connect(m, skid.o, wiring.flipped(self.frames))

        stack = HeaderStack(m, self._grid, self._forms, self.frame, self.start, self.length)
        gathered = Signal.like(sealer.marks)
        with m.If(skid.i.ready):
            m.d.comb += self.ready.eq(~self._active | self._last)
            self._step(m)
            if self._primes:
                self._prime(m)
            self._mark(m, stack, gathered)
            in_header = self._active & (self._to_payload != 0)
            beat = stack.beat(m, self._at_front, self._at, when=in_header) | self._payload_beat(m)
            m.d.sync += sealer.marks.eq(gathered)
            m.d.sync += sealer.marks.header_sum.eq(stack.ipv4_sum(m, when=self._active))
            with m.If(gathered.valid):
                m.d.sync += sealer.data.eq(beat)
        with m.If(self.start):
            self._load(m)
        under_way = self._priming | self._active | gathered.valid | sealer.marks.valid
        m.d.comb += self.busy.eq(under_way | sealer.busy | self.frames.valid)
        return m

    def _load(self, m: Module) -> None:
        form, wrapping, grid, planned = self.frame.form, self.frame.wrapping, self._grid, self._forms.planned
        header_words = planned(form, lambda plan: plan.end)
        if grid.turned != grid:
            header_words += Mux(wrapping == Wrapping.BARE, -grid.turned.origin, 0)
        waits = [words // grid.words for words in WRAPPING_WORDS.values()]
        m.d.sync += [
            self._pad.eq(-self.length[:2]),
            self._skip.eq(self.skip),
            self._shift.eq(header_words.shift_left(2) - self.skip),
            self._to_payload.eq(header_words),
            self._to_icrc.eq(with_payload(self.length, header_words)),
        ]
        with m.If(~self.cancel):
            m.d.sync += [
                self._active.eq(1),
                self._last.eq(planned(form, lambda plan: plan.end < grid.words)),
                self._unread.eq(self.length != 0),
                self._at_front.eq(1),
                self._waiting.eq(_lookup(wrapping, [wait > 0 for wait in waits])),
                self._progress.eq(_lookup(wrapping, [1 << self._longest_wait - wait for wait in waits])),
            ]
            if self._primes:
                with m.If(planned(form, lambda plan: plan.end < grid.words) & (self.length != 0)):
                    m.d.sync += [self._priming.eq(1), self._active.eq(0), self._last.eq(0)]

    def _prime(self, m: Module) -> None:
        with m.If(self._priming):
            m.d.comb += self.ready.eq(0)
            m.d.sync += [
                self._priming.eq(0),
                self._active.eq(1),
                self._last.eq(self._to_icrc < self._grid.words),
                *(held.eq(held) for held in (self._at_front, self._progress)),
            ]

    def _step(self, m: Module) -> None:
        low = self._grid.slot_bits
        beats_to_payload, beats_to_icrc = self._to_payload[low:], self._to_icrc[low:]
        m.d.sync += [self._at_front.eq(self._at_front << 1), self._progress.eq(self._progress << 1)]
        with m.If(self._last):
            m.d.sync += [self._active.eq(0), self._last.eq(0), self._at_front.eq(0), self._progress.eq(0)]
        with m.Elif(self._waiting):
            m.d.sync += self._waiting.eq(~self._progress[self._longest_wait - 1])
        with m.Elif(self._active):
            m.d.sync += [
                self._last.eq(beats_to_icrc == 1),
                beats_to_icrc.eq(beats_to_icrc - 1),
                beats_to_payload.eq(beats_to_payload - 1),
            ]
            with m.If(beats_to_payload == 0):
                m.d.sync += self._to_payload.eq(0)

    def _before_icrc(self) -> Value:
        slot = self._to_icrc[: self._grid.slot_bits]
        return Mux(self._last, (1 << slot) - 1, Mux(self._active, -1, 0))[: self._grid.words]

    def _mark(self, m: Module, stack: HeaderStack, marked: data.View) -> None:
        m.d.sync += [
            marked.eq(0),
            marked.valid.eq(self._active),
            marked.last.eq(self._last),
            marked.ipv6.eq(stack.form.ipv6),
            marked.transport.eq(stack.form.transport),
            marked.turned.eq(stack.wrapping == Wrapping.BARE),
            marked.at.eq(self._at),
            marked.counted.eq(self._before_icrc()),
            marked.icrc_slot.eq(self._to_icrc),
        ]
        if self._forms.unpadded:
            m.d.sync += marked.pad.eq(Mux(self._forms.is_unpadded(stack.form.transport), self._pad, 0))
        if self._forms.native:
            m.d.sync += marked.native.eq(stack.form.native)

    def _payload_beat(self, m: Module) -> Value:
        """One cycle later, the payload bytes of the beat, and zeros elsewhere."""
        grid, low = self._grid, self._grid.slot_bits
        current = Signal(grid.data_bits, reset_less=True)
        previous = Signal(grid.data_bits, reset_less=True)
        shift, pad = Signal.like(self._shift), Signal(2)
        inside, tail = Signal(grid.words), Signal(grid.words)

        # A row is needed one beat early if the payload starts later in it than in its beat.
        beats_to_payload, first_slot = self._to_payload[low:], self._to_payload[:low]
        early = Cat(Const(0, 2), first_slot) < self._skip
        needed = (beats_to_payload == 0) | (beats_to_payload == 1) & early & ~self._waiting
        if self._primes:
            needed &= early | ~self._priming
        with m.If(self._unread & needed):
            m.d.comb += self.rows.ready.eq(1)
            m.d.sync += [current.eq(self.rows.p.data), self._unread.eq(~self.rows.p.last)]
        with m.If(self._active):
            m.d.sync += [
                previous.eq(current),
                shift.eq(self._shift),
                pad.eq(self._pad),
                inside.eq(Mux(beats_to_payload == 0, self._before_icrc() & (-1 << first_slot), 0)),
                tail.eq(Cat(self._to_icrc == slot + 1 for slot in range(grid.words))),
            ]

        ones = ~Const(0, WORD_BITS)
        unpadded = ones >> pad.shift_left(3)
        mask = Cat(Mux(inside[slot], Mux(tail[slot], unpadded, ones), 0) for slot in range(grid.words))
        return funnel(previous, current, shift) & mask
