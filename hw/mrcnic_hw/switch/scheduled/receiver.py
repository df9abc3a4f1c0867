"""An edge's slots, which it grants, fills in any order, and empties in the order of its grants."""

from amaranth.hdl import Array, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw.abi.scheduled import Kind
from mrcnic_hw.abi.switch import SwitchConfig, cells
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import swap_bytes
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.switch import words
from mrcnic_hw.switch.mesh import Settings
from mrcnic_hw.switch.scheduled.store import Store
from mrcnic_hw.switch.scheduled.tags import NOTE, SOURCE_MAC, tag_of

RECEIVER_COUNTERS = ("grants_out", "slots_expired", "notes_spilled", "dropped_late")


class Receiver(wiring.Component):
    """Grant a slot to each request in turn, whenever one is free. So the host's link paces the senders.

    It takes a beat in every cycle, unless `plain` is full. It keeps nothing for each sender.

    Members
    -------
    settings, enabled : In
    paused : In
        The host has paused the class, so no slot expires.
    frames : In(stream.Signature(Beat))
        From the port's output.
    plain, containers : Out(stream.Signature(Beat))
        Frames without a tag, and those of the slots.
    grants, notes : Out(stream.Signature(NOTE))
        The grants that have come, and those that it gives.
    taking, closing : Out
        A frame's first beat is taken; the oldest slot is done with.
    count, busy : Out
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        frames = stream.Signature(Beat(config.data_bits))
        super().__init__(
            {
                "settings": In(Settings(config)),
                **dict.fromkeys(("enabled", "paused"), In(1)),
                "frames": In(frames),
                **dict.fromkeys(("plain", "containers"), Out(frames)),
                **dict.fromkeys(("grants", "notes"), Out(stream.Signature(NOTE))),
                **dict.fromkeys(("taking", "closing", "busy"), Out(1)),
                "count": Out(data.StructLayout(dict.fromkeys(RECEIVER_COUNTERS, 1))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, frames, bits = self._config, self.frames, exact_log2(self._config.containers)
        m.submodules.store = store = Store(config, 0)
        # Slots from `closed` to `issued` are open, and those from `freed` are being read.
        issued, closed, freed = Signal(16), Signal(16), Signal(bits + 1)
        fills = Array(Signal.like(store.left, name=f"fill{at}") for at in range(config.containers))
        done = Array(Signal(name=f"done{at}") for at in range(config.containers))

        tag, later, was_plain, was_kept = tag_of(frames.p.data), Signal(), Signal(), Signal()
        is_plain = Mux(later, was_plain, ~(self.enabled & tag.kind.matches(*map(int, Kind))))
        m.d.comb += [
            self.plain.payload.eq(frames.payload),
            self.plain.valid.eq(frames.valid & is_plain),
            frames.ready.eq(~is_plain | self.plain.ready),
            self.taking.eq(frames.valid & frames.ready & ~later),
        ]

        def arriving(kind: Kind) -> Value:
            return frames.valid & ~later & self.enabled & (tag.kind == kind)

        slot, offset, left = Signal(bits), Signal.like(store.left), Signal(16)
        own_slot, own_offset, own_left = (
            Signal.like(each, name_suffix="_held") for each in (slot, offset, left)
        )
        is_open = ((tag.slot - closed)[:16] < (issued - closed)[: bits + 1]) & ~done[tag.slot[:bits]]
        fits = is_open & (fills[tag.slot[:bits]] <= config.container_cells - cells(config.max_frame_bytes))
        m.d.comb += [
            slot.eq(Mux(later, own_slot, tag.slot)),
            offset.eq(Mux(later, own_offset, fills[tag.slot[:bits]])),
            left.eq(Mux(later, own_left, tag.number)),
            store.writing.eq(Mux(later, frames.valid & was_kept, arriving(Kind.DATA) & fits)),
            store.container.eq(slot),
            store.offset.eq(offset),
            store.beat.eq(frames.payload),
            self.count.dropped_late.eq(arriving(Kind.DATA) & ~fits),
        ]
        with m.If(frames.valid & frames.ready):
            m.d.sync += [later.eq(~frames.p.last), was_plain.eq(is_plain), was_kept.eq(store.writing)]
            m.d.sync += [own_slot.eq(slot), own_offset.eq(offset + 1), own_left.eq(left - 1)]
        with m.If(store.writing & frames.p.last):
            m.d.sync += [fills[slot].eq(offset + 1), done[slot].eq(left == 1)]
        with m.If(arriving(Kind.EMPTY) & is_open):
            m.d.sync += done[slot].eq(1)

        oldest, waited, waiting = closed[:bits], Signal(24), issued != closed
        touched = frames.valid & ~is_plain & (slot == oldest)
        overdue = waited >= self.settings.scheduled.timeout_cycles
        m.d.comb += [
            self.closing.eq(waiting & (done[oldest] | overdue & ~touched)),
            self.count.slots_expired.eq(self.closing & ~done[oldest]),
            store.jobs.valid.eq(self.closing),
            store.jobs.p.container.eq(oldest),
            store.jobs.p.length.eq(fills[oldest]),
            *forward(store.frames, self.containers),
        ]
        # Slots before `younger` were open when the wait began, so a burst of losses costs one wait.
        younger = Signal(bits)
        restarts = self.closing & (~overdue | ((oldest + 1)[:bits] == younger))
        m.d.sync += waited.eq(Mux(waiting & ~restarts & ~self.paused, waited + ~overdue, 0))
        with m.If(waited == 0):
            m.d.sync += younger.eq(issued)
        m.d.sync += [freed.eq(freed + store.freed.valid), issued.eq(issued + self.count.grants_out)]
        with m.If(self.closing):
            m.d.sync += [closed.eq(closed + 1), fills[oldest].eq(0), done[oldest].eq(0)]
        with m.If(store.first):
            m.d.comb += self.containers.p.data[SOURCE_MAC].eq(swap_bytes(self.settings.pfc.source_mac))

        has_notes = self._queue_notes(m, arriving(Kind.REQUEST), arriving(Kind.GRANT), issued, freed)
        m.d.comb += self.busy.eq(waiting | store.busy | has_notes)
        return m

    def _queue_notes(
        self, m: Module, is_request: Value, is_grant: Value, issued: Value, freed: Value
    ) -> Value:
        """Returns whether any waits."""
        config, first_beat = self._config, self.frames.p.data
        request = data.StructLayout({"number": 16, "peer": 16})
        m.submodules.requests = requests = Fifo(request, config.requests)
        m.submodules.grants = grants = Fifo(NOTE, 2 * config.containers)
        for fifo, valid in ((requests, is_request), (grants, is_grant)):
            m.d.comb += [fifo.i.valid.eq(valid), fifo.i.p.number.eq(tag_of(first_beat).number)]
            m.d.comb += fifo.i.p.peer.eq(words.word(first_beat, words.IPV6_SOURCE[-1]))
            with m.If(valid & ~fifo.i.ready):
                m.d.comb += self.count.notes_spilled.eq(1)
        note = self.notes.payload
        m.d.comb += [
            grants.i.p.slot.eq(tag_of(first_beat).slot),
            *forward(grants.o, self.grants),
            note.kind.eq(Kind.GRANT),
            note.slot.eq(issued),
            note.number.eq(requests.o.p.number),
            note.peer.eq(requests.o.p.peer),
            self.notes.valid.eq(requests.o.valid & ~(issued - freed)[len(freed) - 1]),
            self.count.grants_out.eq(self.notes.valid & self.notes.ready),
            requests.o.ready.eq(self.count.grants_out),
        ]
        return ~requests.empty | ~grants.empty
