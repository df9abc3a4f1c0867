"""An edge's queues, one for each destination."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.scheduled import RESERVE_SHARE, Kind, Work
from mrcnic_hw.abi.switch import MIN_FRAME_BYTES, SwitchConfig, cells
from mrcnic_hw.lib.axi import Beat
from mrcnic_hw.lib.bits import minimum, swap_bytes
from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.pool import Pool
from mrcnic_hw.lib.ram import Ram
from mrcnic_hw.switch.header import CAPTURED, Header
from mrcnic_hw.switch.mesh import Settings
from mrcnic_hw.switch.scheduled.store import Store
from mrcnic_hw.switch.scheduled.tags import NOTE, SOURCE_MAC, TAG

_LABEL = data.StructLayout({"slot": 16, "turn": 8})
SENDER_COUNTERS = ("requests_out", "requests_repeated", "containers_out", "containers_flushed")


class Sender(wiring.Component):
    """Pack a host's frames into containers, ask for a slot for each, and send the oldest at every grant.

    Requests are numbered, and a grant repeats the number. So a gap shows what must be asked for again.
    A grant, a visit or a frame takes four cycles, and a frame one more for each beat. The table is cleared
    after reset, and only this machine touches it or the links, one step at a time.

    Members
    -------
    settings, enabled : In
    frames : In(stream.Signature(Beat))
        Whole and sound. One that finds no container waits.
    grants : In(stream.Signature(NOTE))
    plain, containers : Out(stream.Signature(Beat))
        What is not scheduled, and what has been granted.
    notes : Out(stream.Signature(NOTE))
    short : Out
        Few containers are left.
    work, count, busy : Out
    """

    def __init__(self, config: SwitchConfig) -> None:
        self._config = config
        frames, container = stream.Signature(Beat(config.data_bits)), range(config.containers)
        length = range(config.container_cells + 1)
        self._link = data.StructLayout({"next": container, "length": length})
        self._queue = data.StructLayout(
            {"head": container, "tail": container, "fill": length, "backlog": range(config.containers + 1)}
            | dict.fromkeys(("asked", "answered", "waited", "usual"), 16)
        )
        super().__init__(
            {
                "settings": In(Settings(config)),
                "enabled": In(1),
                "frames": In(frames),
                "grants": In(stream.Signature(NOTE)),
                "plain": Out(frames),
                "containers": Out(frames),
                "notes": Out(stream.Signature(NOTE)),
                "short": Out(1),
                "work": Out(2),
                "count": Out(data.StructLayout(dict.fromkeys(SENDER_COUNTERS, 1))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, frames, grant = self._config, self.frames, self.grants.payload
        m.submodules.table = table = Ram(self._queue, config.routes)
        m.submodules.links = links = Ram(self._link, config.containers)
        m.submodules.pool = pool = Pool(config.containers)
        m.submodules.store = store = Store(config, _LABEL.size)
        wiring.connect(m, store.freed, pool.give)
        queue, row, work = Signal(self._queue), Signal(range(config.routes)), Signal(2)
        again, empty, was_first = Signal(), Signal(), Signal()
        rows, holds_any = (
            minimum(self.settings.route_rows.rows, config.routes),
            pool.free != config.containers,
        )
        header = Header(frames.p.data[8 * CAPTURED.start :])
        is_wanted = (
            header.ip & frames.p.keep[MIN_FRAME_BYTES - 1] & (header.dscp == self.settings.scheduled.dscp)
        )
        visit_due, visited = self._time_visits(m, rows, holds_any)
        m.d.comb += [
            *table.write(row, queue, when=0),
            *links.read(table.read_data.head, when=0),
            *links.write(queue.tail, Cat(pool.take.payload, queue.fill), when=0),
            store.container.eq(queue.tail),
            store.offset.eq(queue.fill),
            store.beat.eq(frames.payload),
            self.plain.payload.eq(frames.payload),
            self.short.eq(pool.free <= config.containers // RESERVE_SHARE),
            table.read_enable.eq(0),
        ]
        with m.If(was_first & self.enabled):
            m.d.comb += self.plain.p.data[SOURCE_MAC.start].eq(0)  # So that no host can forge a tag.

        def begin(kind: Work, of_row: Value) -> None:
            m.d.comb += table.read(of_row, when=1)
            m.d.sync += [row.eq(of_row), work.eq(kind), again.eq(0), empty.eq(0)]
            m.next = "LOAD"

        with m.FSM() as fsm:
            with m.State("CLEAR"):
                m.d.comb += table.write_enable.eq(1)
                m.d.sync += row.eq(row + 1)
                with m.If(row.all()):
                    m.next = "IDLE"
            with m.State("IDLE"):
                with m.If(self.grants.valid):
                    begin(Work.GRANT, grant.peer)
                with m.Elif(visit_due):
                    begin(Work.VISIT, visited)
                with m.Elif(frames.valid & self.enabled & is_wanted & header.row.any() & (header.row < rows)):
                    begin(Work.FRAME, header.row)
                with m.Elif(frames.valid & self.plain.ready):
                    m.d.comb += self.work.eq(Work.FRAME)
                    m.d.sync += was_first.eq(1)
                    m.next = "PASS"
            with m.State("PASS"):
                m.d.comb += [self.plain.valid.eq(frames.valid), frames.ready.eq(self.plain.ready)]
                with m.If(frames.valid & frames.ready):
                    m.d.sync += was_first.eq(0)
                    with m.If(frames.p.last):
                        m.next = "IDLE"
            with m.State("LOAD"):
                m.d.comb += links.read_enable.eq(1)
                m.d.sync += queue.eq(table.read_data)
                m.next = "ACT"
            with m.State("ACT"):
                m.next = "STORE"
                with m.If(work == Work.FRAME):
                    self._open(m, queue, links, pool)
                with m.Else():
                    self._answer(m, work, queue, again=again, empty=empty)
            with m.State("COPY"):
                m.d.comb += [frames.ready.eq(1), store.writing.eq(frames.valid)]
                m.d.sync += queue.fill.eq(queue.fill + frames.valid)
                with m.If(frames.valid & frames.p.last):
                    m.next = "STORE"
            with m.State("STORE"):
                m.d.comb += self.notes.valid.eq(
                    empty | again | ((queue.asked - queue.answered)[:16] < queue.backlog)
                )
                with m.If(self.notes.ready | ~self.notes.valid):
                    m.d.comb += [
                        table.write_enable.eq(1),
                        self.work.eq(work),
                        self.grants.ready.eq(work == Work.GRANT),
                    ]
                    m.d.comb += self.count.requests_out.eq(self.notes.valid & ~empty)
                    m.d.comb += self.count.requests_repeated.eq(again)
                    m.d.comb += table.write_data.asked.eq(queue.asked + self.count.requests_out)
                    m.next = "IDLE"

        note = self.notes.payload
        m.d.comb += [
            note.peer.eq(row),
            self.busy.eq(~fsm.ongoing("IDLE") | holds_any | visit_due | store.busy),
        ]
        with m.If(empty):
            m.d.comb += [note.kind.eq(Kind.EMPTY), note.slot.eq(grant.slot)]
        with m.Else():
            m.d.comb += [note.kind.eq(Kind.REQUEST), note.number.eq(queue.asked + 1)]
        self._pop(m, queue, row, links, store)
        self._tag(m, store)
        return m

    def _time_visits(self, m: Module, rows: Value, holds_any: Value) -> tuple[Value, Value]:
        """Whether one is due, and to which row. The wait begins when the last has ended."""
        waited, due, visited = Signal(24), Signal(), Signal(range(self._config.routes))
        m.d.sync += [
            waited.eq(waited + holds_any),
            due.eq(due | holds_any & (waited > self.settings.scheduled.visit_cycles)),
        ]
        with m.If(self.work == Work.VISIT):
            m.d.sync += [waited.eq(0), due.eq(0), visited.eq(Mux(visited + 1 < rows, visited + 1, 0))]
        return due, visited

    def _open(self, m: Module, queue: data.View, links: Ram, pool: Pool) -> None:
        """A container takes frames for as long as it has room for the longest."""
        most_fill = self._config.container_cells - cells(self._config.max_frame_bytes)
        m.next = "COPY"
        with m.If((queue.backlog == 0) | (queue.fill > most_fill)):
            m.d.comb += [pool.take.ready.eq(1), links.write_enable.eq(pool.take.valid & queue.backlog.any())]
            m.d.sync += [
                queue.tail.eq(pool.take.payload),
                queue.fill.eq(0),
                queue.backlog.eq(queue.backlog + 1),
            ]
            with m.If(queue.backlog == 0):
                m.d.sync += [queue.head.eq(pool.take.payload), queue.waited.eq(0)]
            with m.If(~pool.take.valid):
                m.next = "IDLE"

    def _answer(self, m: Module, work: Value, queue: data.View, *, again: Signal, empty: Signal) -> None:
        """A grant that repeats or precedes an earlier one is ignored.

        Visits ask again at doubling waits beyond twice the `usual` one, so that an incast breeds no requests.
        """
        grant, waited = self.grants.payload, queue.waited
        is_new = (queue.asked - grant.number)[:16] < (queue.asked - queue.answered)[:16]
        with m.If((work == Work.GRANT) & is_new & (grant.peer < self._config.routes)):
            m.d.sync += [queue.answered.eq(grant.number), waited.eq(0), empty.eq(queue.backlog == 0)]
            m.d.sync += queue.usual.eq(waited)
            m.d.comb += self.count.containers_out.eq(queue.backlog.any())
        with m.If((work == Work.VISIT) & queue.backlog.any()):
            with m.If(waited >= self.settings.scheduled.patience_visits):
                m.d.comb += self.count.containers_flushed.eq(1)
                m.d.sync += again.eq(queue.backlog != 1)
            with m.Else():
                m.d.sync += [
                    waited.eq(waited + 1),
                    again.eq((waited > 2 * queue.usual) & ((waited & waited - 1) == 0)),
                ]

    def _pop(self, m: Module, queue: data.View, row: Value, links: Ram, store: Store) -> None:
        """The slot's number, with its bits reversed, spreads a receiver's containers over the uplinks."""
        job, slot = store.jobs.payload, self.grants.p.slot
        length = Mux(queue.backlog == 1, queue.fill, links.read_data.length)
        m.d.comb += [
            store.jobs.valid.eq(self.count.containers_out | self.count.containers_flushed),
            job.container.eq(queue.head),
            job.length.eq(Mux(self.count.containers_out, length, 0)),
            job.label.eq(Cat(slot, (slot + row)[:8][::-1])),
        ]
        with m.If(store.jobs.valid):
            m.d.sync += queue.backlog.eq(queue.backlog - 1)
            with m.If(queue.backlog != 1):
                m.d.sync += queue.head.eq(links.read_data.next)

    def _tag(self, m: Module, store: Store) -> None:
        tag, label = Signal(TAG), _LABEL(store.label)
        m.d.comb += [tag.kind.eq(Const(Kind.DATA)), tag.turn.eq(label.turn), tag.slot.eq(label.slot)]
        m.d.comb += [tag.number.eq(store.left), *forward(store.frames, self.containers)]
        with m.If(store.first):
            m.d.comb += self.containers.p.data[SOURCE_MAC].eq(swap_bytes(tag.as_value()))
