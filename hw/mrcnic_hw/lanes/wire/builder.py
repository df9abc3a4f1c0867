"""From headers and rows of payload to a frame."""

from itertools import product

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lanes.wire.beats import Grid, funnel
from mrcnic_hw.lanes.wire.headers import (
    HEADERS,
    IP_WORD,
    MAX_HEADER_WORDS,
    OUTER_WORDS,
    SEGMENT_WORDS,
    WORD_BITS,
    WRAPPING_WORDS,
    Front,
    Headers,
    Plan,
    Wrapping,
    form_layout,
    header_word,
    places,
    planned,
    words_of,
)
from mrcnic_hw.lanes.wire.placement import Placement
from mrcnic_hw.lanes.wire.sealer import Sealer, marks
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.skid import Skid

LENGTH_BITS = 13


def row(data_bits: int) -> data.StructLayout:
    """Payload as it lay in memory. `last` marks the end of a packet's rows."""
    return data.StructLayout({"data": data_bits, "last": 1})


def _ip_words(plan: Plan) -> int:
    """What the IP header's length field counts, but for the payload."""
    return plan.end + 1 - (plan.starts["udp"] if plan.ip == "ipv6" else IP_WORD)


def _lookup(wrapping: Value, figures: list) -> Value:
    return Value.cast(Array(figures)[wrapping])


class FrameBuilder(wiring.Component):
    """Build frames of any MRC form, one beat a cycle with no gap within or between them.

    The first beat is offered 7 cycles after `start` at 32 bits, 8 up to 128 and 9 above. With `roce`
    it builds RC's too, of which one whose payload starts in its first beat takes a cycle longer.

    Members
    -------
    ready : Out
        A frame may start. It rises only as the one before ends, so the source can choose as late as that.
    start : In
        Take the members from here to `skip`. Only while `ready`.
    cancel : In
        Send nothing after all. It may come later in the cycle than `start`, which has a great load.
    form, wrapping, front, headers : In
        The builder fills in the IP and UDP lengths, the IPv4 checksum (give 0) and the pad count.
        It keeps no copy of the source addresses, which must hold until they are sent.
    own_udp_length : In
        Low to send the UDP length as given.
    length, skip : In
        The bytes of payload, and where the first is in its row.
    segment : In
        The SRH's, taken one cycle after `start`.
    rows : In(stream.Signature(row))
        All of a frame's must be ready to flow when it starts.
    frames : Out(stream.Signature(Beat))
    busy : Out
    """

    def __init__(self, data_bits: int, roce: int = 0) -> None:
        self._grid = grid = Grid(data_bits)
        self._roce = roce
        super().__init__(
            {
                "ready": Out(1),
                "start": In(1),
                "cancel": In(1),
                "form": In(form_layout(roce)),
                "wrapping": In(Wrapping),
                "front": In(Front),
                "headers": In(Headers),
                "own_udp_length": In(1),
                "length": In(LENGTH_BITS),
                "skip": In(range(data_bits // 8)),
                "segment": In(WORD_BITS * SEGMENT_WORDS),
                "rows": In(stream.Signature(row(data_bits))),
                "frames": Out(stream.Signature(Beat(data_bits))),
                "busy": Out(1),
            }
        )
        self._kept_headers = Signal(Headers, name="kept_headers", reset_less=True)
        self._headers = Signal(Headers, name="frame_headers")
        self._form = Signal(form_layout(roce), name="frame_form", reset_less=True)
        self._skip = Signal.like(self.skip, name="frame_skip", reset_less=True)
        self._shift = Signal.like(self.skip, name="frame_shift", reset_less=True)
        self._kept_front = Signal(Front, name="kept_front", reset_less=True)
        self._wrapping = Signal(Wrapping, name="frame_wrapping", reset_less=True)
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
        self._to_payload = Signal(range(MAX_HEADER_WORDS + grid.words), name="to_payload", reset_less=True)
        self._to_icrc = Signal(LENGTH_BITS - 2, name="to_icrc", reset_less=True)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sealer = sealer = Sealer(self._grid.data_bits)
        m.submodules.skid = skid = Skid(self.frames.payload.shape())
        wiring.connect(m, sealer.frames, skid.i)
        wiring.connect(m, skid.o, wiring.flipped(self.frames))

        m.d.comb += [
            self._headers.eq(self._kept_headers),
            *(self._headers[ip].source.eq(self.headers[ip].source) for ip in ("ipv4", "ipv6")),
        ]
        gathered, header_words = Signal(marks(self._grid)), self._place_headers(m)
        with m.If(skid.i.ready):
            m.d.comb += self.ready.eq(~self._active | self._last)
            self._step(m)
            if self._roce:
                self._prime(m)
            self._mark(m, gathered)
            beat = header_words.beat(m, when=self._active & (self._to_payload != 0)) | self._payload_beat(m)
            m.d.sync += sealer.marks.eq(gathered)
            m.d.sync += sealer.marks.header_sum.eq(self._header_sum(m))
            with m.If(gathered.valid):
                m.d.sync += sealer.data.eq(beat)
        with m.If(self.start):
            self._load(m)
        m.d.comb += self.busy.eq(
            self._active | gathered.valid | sealer.marks.valid | sealer.busy | self.frames.valid
        )
        if self._roce:
            with m.If(self._priming):
                m.d.comb += self.busy.eq(1)
        return m

    def _load(self, m: Module) -> None:
        def with_payload(words: Value) -> Value:
            return (self.length + Cat(Const(3, 2), words))[2:]

        headers, form, grid = self._kept_headers, self.form, self._grid
        header_words = planned(form, lambda plan: plan.end)
        if grid.turned != grid:
            header_words += Mux(self.wrapping == Wrapping.BARE, -grid.turned.origin, 0)
        ip_length = with_payload(planned(form, _ip_words)).shift_left(2)
        udp_length = with_payload(planned(form, lambda plan: plan.end + 1 - plan.starts["udp"])).shift_left(2)
        waits = [words // grid.words for words in WRAPPING_WORDS.values()]
        m.d.sync += [
            headers.eq(self.headers),
            headers.ipv4.length.eq(ip_length),
            headers.ipv6.length.eq(ip_length),
            headers.udp.length.eq(Mux(self.own_udp_length, udp_length, self.headers.udp.length)),
            headers.bth.pad.eq(-self.length[:2]),
            self._form.eq(self.form),
            self._skip.eq(self.skip),
            self._shift.eq(header_words.shift_left(2) - self.skip),
            self._kept_front.eq(self.front),
            self._wrapping.eq(self.wrapping),
            self._to_payload.eq(header_words),
            self._to_icrc.eq(with_payload(header_words)),
        ]
        with m.If(~self.cancel):
            m.d.sync += [
                self._active.eq(1),
                self._last.eq(planned(form, lambda plan: plan.end < grid.words)),
                self._unread.eq(self.length != 0),
                self._at_front.eq(1),
                self._waiting.eq(_lookup(self.wrapping, [wait > 0 for wait in waits])),
                self._progress.eq(_lookup(self.wrapping, [1 << self._longest_wait - wait for wait in waits])),
            ]
            if self._roce:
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

    def _mark(self, m: Module, marked: data.View) -> None:
        m.d.sync += [
            marked.eq(0),
            marked.valid.eq(self._active),
            marked.last.eq(self._last),
            marked.ipv6.eq(self._form.ipv6),
            marked.turned.eq(self._wrapping == Wrapping.BARE),
            marked.at.eq(self._at),
            marked.counted.eq(self._before_icrc()),
            marked.icrc_slot.eq(self._to_icrc),
        ]

    def _place_headers(self, m: Module) -> Placement:
        grid, front, wrapping = self._grid, Signal(Front, name="frame_front"), self._wrapping
        segment, started = Signal.like(self.segment, name="frame_segment", reset_less=True), Signal()
        m.d.sync += started.eq(self.start)
        with m.If(started):
            m.d.sync += segment.eq(self.segment)

        routed = wrapping == Wrapping.ROUTED
        between = Mux(routed, 4 * WRAPPING_WORDS[Wrapping.ROUTED], 4 * OUTER_WORDS)
        m.d.comb += [
            front.eq(self._kept_front),
            *(front[name].source.eq(self.front[name].source) for name in ("ethernet", "outer")),
            front.outer.length.eq(self._headers.ipv6.length + between),
        ]
        placement = Placement(grid)
        placement.add("ethernet", front.ethernet, [(grid, self._at_front, 0, 1)])
        placement.add("outer", front.outer, [(grid, self._at_front, IP_WORD, wrapping != Wrapping.NONE)])
        placement.add("srh", Cat(segment, front.srh), [(grid, self._at_front, IP_WORD + OUTER_WORDS, routed)])

        grids = {grid: Const(1)}
        if grid.turned != grid:
            grids = {grid: wrapping != Wrapping.BARE, grid.turned: wrapping == Wrapping.BARE}
        for name in HEADERS:
            starts = product(grids.items(), places(name, self._form))
            placement.add(
                name,
                self._headers[name],
                ((lying, self._at, start, there & applies) for (lying, applies), (start, there) in starts),
            )
        return placement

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
        if self._roce:
            needed &= early | ~self._priming
        with m.If(self._unread & needed):
            m.d.comb += self.rows.ready.eq(1)
            m.d.sync += [current.eq(self.rows.p.data), self._unread.eq(~self.rows.p.last)]
        with m.If(self._active):
            m.d.sync += [
                previous.eq(current),
                shift.eq(self._shift),
                pad.eq(self._headers.bth.pad),
                inside.eq(Mux(beats_to_payload == 0, self._before_icrc() & (-1 << first_slot), 0)),
                tail.eq(Cat(self._to_icrc == slot + 1 for slot in range(grid.words))),
            ]

        ones = ~Const(0, WORD_BITS)
        unpadded = ones >> pad.shift_left(3)
        mask = Cat(Mux(inside[slot], Mux(tail[slot], unpadded, ones), 0) for slot in range(grid.words))
        return funnel(previous, current, shift) & mask

    def _header_sum(self, m: Module) -> Value:
        """One cycle later, the sum of the IPv4 header's halfwords."""
        words = [header_word(self._headers.ipv4, index) for index in range(words_of("ipv4"))]
        sums = [Signal(17, name=f"word_sum{index}", reset_less=True) for index in range(len(words))]
        with m.If(self._active):
            m.d.sync += [total.eq(word[:16] + word[16:]) for total, word in zip(sums, words, strict=True)]
        return (sums[0] + sums[1] + sums[2]) + (sums[3] + sums[4])
