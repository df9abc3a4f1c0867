"""From the NIC's memory buses to a native port of LiteDRAM."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_boards.ethernet.line import moves
from mrcnic_hw.lib.axi import BURST_BOUNDARY_BYTES, Axi
from mrcnic_hw.lib.fifo import Fifo, forward
from mrcnic_hw.lib.skid import Skid

BEAT_BITS = 32
PAGE_BITS = exact_log2(BURST_BOUNDARY_BYTES // 4)
QUEUE_WORDS = 16
UNANSWERED_BITS = 4


class NativePort(wiring.Signature):
    """As its master sees it, with LiteDRAM's names. The data of a command moves once, and cannot wait."""

    def __init__(self, address_bits: int, word_bits: int) -> None:
        super().__init__(
            {
                "cmd_valid": Out(1),
                "cmd_ready": In(1),
                "cmd_we": Out(1),
                "cmd_addr": Out(address_bits - exact_log2(word_bits // 8)),
                "wdata_valid": Out(1),
                "wdata_ready": In(1),
                "wdata_data": Out(word_bits),
                "wdata_we": Out(word_bits // 8),
                "rdata_valid": In(1),
                "rdata_data": In(word_bits),
            }
        )


class DramPort(wiring.Component):
    """Turn the bursts of several masters of 32 bits into commands for words of `word_bits`.

    One read burst and one write burst are worked on at a time, each a beat a cycle, and the waiting master
    with the lowest number is next. Up to `QUEUE_WORDS` are under way in each direction. Commands keep their
    direction for as long as they can, since DRAM is slow to turn round.
    A write is answered once the controller has taken its last word, so any port can then read it.

    Members
    -------
    masters : In(Axi), `masters` of them
    dram : Out(NativePort)
    """

    def __init__(self, *, masters: int, address_bits: int, word_bits: int) -> None:
        if word_bits.bit_count() != 1 or word_bits <= BEAT_BITS:
            raise ValueError(f"a DRAM's word must be a power of two above {BEAT_BITS} bits, not {word_bits}")
        self._lane_bits = exact_log2(word_bits // BEAT_BITS)
        super().__init__(
            {
                "masters": In(Axi(address_bits, BEAT_BITS)).array(masters),
                "dram": Out(NativePort(address_bits, word_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        dram, reads, writes = self.dram, self._read(m), self._write(m)
        m.submodules.commands = commands = Fifo(1 + len(dram.cmd_addr), 2)
        writing = Signal()
        with m.If(reads.valid != writes.valid):
            m.d.sync += writing.eq(writes.valid)
        m.d.comb += [
            commands.i.valid.eq(Mux(writing, writes.valid, reads.valid)),
            commands.i.payload.eq(Cat(writing, Mux(writing, writes.payload, reads.payload))),
            reads.ready.eq(commands.i.ready & ~writing),
            writes.ready.eq(commands.i.ready & writing),
            dram.cmd_valid.eq(commands.o.valid),
            Cat(dram.cmd_we, dram.cmd_addr).eq(commands.o.payload),
            commands.o.ready.eq(dram.cmd_ready),
        ]
        return m

    def _turns(
        self, m: Module, name: str, requests: list[stream.Interface], *, allowed: Value, done: Value
    ) -> tuple[Signal, Value, data.View]:
        """Returns whose turn it is, the cycle in which the request is taken, and then the request."""
        owner = Signal(range(len(requests)), name=f"{name}_owner")
        free, waiting = Signal(name=f"{name}_free", init=1), Cat(each.valid for each in requests)
        for index, request in enumerate(requests):
            first = free & allowed & request.valid & ~waiting[:index].any()
            m.d.sync += request.ready.eq(first)
            with m.If(first):
                m.d.sync += [owner.eq(index), free.eq(0)]
        with m.If(done):
            m.d.sync += free.eq(1)
        chosen = Array(each.payload.as_value() for each in requests)[owner]
        return owner, Cat(each.ready for each in requests).any(), requests[0].payload.shape()(chosen)

    def _read(self, m: Module) -> stream.Interface:
        """Returns the addresses to read. Each has a place in `plans`, and so its word one in `words`."""
        buses, lane_bits = [master.read for master in self.masters], self._lane_bits
        plan = data.StructLayout(
            {"owner": range(len(buses)), "first": lane_bits, "last": lane_bits, "final": 1}
        )
        m.submodules.plans = plans = Fifo(plan, QUEUE_WORDS)
        m.submodules.read_words = words = Fifo(len(self.dram.rdata_data), QUEUE_WORDS)
        reads = stream.Signature(len(self.dram.cmd_addr)).create(path=("reads",))
        active, end = Signal(), Signal(PAGE_BITS, reset_less=True)
        beat = Signal(lane_bits + len(reads.payload), reset_less=True)
        final = beat[lane_bits:PAGE_BITS] == end[lane_bits:]
        owner, taking, request = self._turns(
            m, "read", [bus.ar for bus in buses], allowed=~active, done=moves(reads) & final
        )
        with m.If(taking):
            m.d.sync += [active.eq(1), beat.eq(request.addr[2:]), end.eq(request.addr[2:] + request.len)]
        with m.Elif(moves(reads)):
            m.d.sync += [active.eq(~final), beat[:PAGE_BITS].eq(beat[lane_bits:] + 1 << lane_bits)]
        m.d.comb += [
            reads.valid.eq(active & plans.i.ready),
            reads.payload.eq(beat[lane_bits:]),
            plans.i.valid.eq(moves(reads)),
            plans.i.p.owner.eq(owner),
            plans.i.p.first.eq(beat),
            plans.i.p.last.eq(Mux(final, end, -1)),
            plans.i.p.final.eq(final),
            words.i.valid.eq(self.dram.rdata_valid),
            words.i.payload.eq(self.dram.rdata_data),
        ]
        self._unpack(m, plans.o, words.o)
        return reads

    def _unpack(self, m: Module, plans: stream.Interface, words: stream.Interface) -> None:
        buses = [master.read for master in self.masters]
        beat = data.StructLayout({"owner": len(buses), "last": 1, "data": BEAT_BITS})
        m.submodules.skid = skid = Skid(beat)
        m.submodules.beats = beats = Fifo(beat, QUEUE_WORDS)
        given = Signal(self._lane_bits)
        lane = (plans.p.first + given)[: self._lane_bits]
        used_up = lane == plans.p.last
        m.d.comb += [
            beats.i.valid.eq(words.valid),
            beats.i.p.owner.eq(1 << plans.p.owner),
            beats.i.p.last.eq(used_up & plans.p.final),
            beats.i.p.data.eq(words.payload.word_select(lane, BEAT_BITS)),
            *(each.ready.eq(moves(beats.i) & used_up) for each in (plans, words)),
            *forward(beats.o, skid.i),
            skid.o.ready.eq((skid.o.p.owner & Cat(bus.r.ready for bus in buses)).any()),
        ]
        with m.If(moves(beats.i)):
            m.d.sync += given.eq(Mux(used_up, 0, given + 1))
        for bus, own in zip(buses, skid.o.p.owner, strict=True):
            m.d.comb += [
                bus.r.valid.eq(skid.o.valid & own),
                bus.r.p.data.eq(skid.o.p.data),
                bus.r.p.last.eq(skid.o.p.last),
            ]

    def _write(self, m: Module) -> stream.Interface:
        """Returns the addresses to write. Each one's word is already queued."""
        buses, dram, lane_bits = [master.write for master in self.masters], self.dram, self._lane_bits
        layout = {"data": len(dram.wdata_data), "strobes": len(dram.wdata_we), "ends": len(buses)}
        m.submodules.write_words = words = Fifo(data.StructLayout(layout), QUEUE_WORDS)
        m.submodules.writes = writes = Fifo(len(dram.cmd_addr), QUEUE_WORDS)
        beat = Signal(lane_bits + len(dram.cmd_addr), reset_less=True)
        step = Cat(moves(bus.w) for bus in buses).any()
        ends = Cat(moves(bus.w) & bus.w.p.last for bus in buses)
        unanswered = Signal(UNANSWERED_BITS + 1)
        owner, taking, request = self._turns(
            m, "write", [bus.aw for bus in buses], allowed=~unanswered[-1], done=ends.any()
        )
        m.d.sync += unanswered.eq(unanswered + taking - sum(moves(bus.b) for bus in buses))
        with m.If(taking):
            m.d.sync += beat.eq(request.addr[2:])
        with m.Elif(step):
            m.d.sync += beat[:PAGE_BITS].eq(beat + 1)

        word, offered = words.i.p, Array(Cat(bus.w.p.data, bus.w.p.strb) for bus in buses)[owner]
        m.d.sync += [
            words.i.valid.eq(step & beat[:lane_bits].all() | ends.any()),
            word.ends.eq(ends),
            writes.i.payload.eq(beat[lane_bits:]),
        ]
        with m.If(words.i.valid):
            m.d.sync += word.strobes.eq(0)
        for lane in range(1 << lane_bits):
            with m.If(step & (beat[:lane_bits] == lane)):
                place = Cat(word.data.word_select(lane, BEAT_BITS), word.strobes.word_select(lane, 4))
                m.d.sync += place.eq(offered)
        m.d.comb += [
            writes.i.valid.eq(words.i.valid),
            dram.wdata_valid.eq(words.o.valid),
            dram.wdata_data.eq(words.o.p.data),
            dram.wdata_we.eq(words.o.p.strobes),
            words.o.ready.eq(dram.wdata_ready),
        ]

        # `ready` is a register, and two more words may come after it has seen the level.
        room = words.level < QUEUE_WORDS - 2
        for index, bus in enumerate(buses):
            inside, due = Signal(name=f"inside{index}"), Signal.like(unanswered, name=f"due{index}")
            stays = bus.aw.ready | inside & ~ends[index]
            written = dram.wdata_ready & words.o.p.ends[index]
            m.d.sync += [inside.eq(stays), bus.w.ready.eq(stays & room), due.eq(due + written - moves(bus.b))]
            m.d.comb += bus.b.valid.eq(due.any())
        return writes.o
