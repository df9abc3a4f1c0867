"""Carrying out the link's commands."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw.abi.link import BLOCK_WORDS, COMMAND, REPLY, UNANSWERED, LinkOp, Outcome, fold, next_word
from mrcnic_hw.abi.records import ADDRESS_BITS
from mrcnic_hw.lib.axi import RESPONSE_OKAY, Axi, AxiLite
from mrcnic_hw.lib.layout import layout_of

PATIENCE_CYCLES = 1 << 18
BLOCK_BITS = exact_log2(BLOCK_WORDS)
MEMORY_ADDRESS_BITS = COMMAND.fields["address"].bits + 2


class Bridge(wiring.Component):
    """Turn commands into bus accesses, one at a time. `mrcnic_hw.abi.link` says what each does.

    An access that gets no answer in `patience_cycles`, a power of two, fails. Its request is withdrawn if it
    has not been taken. Otherwise the answer is dropped when it comes, and until then that half of that bus
    gets no other request. So a slave must not take a write's data before its address.

    Members
    -------
    commands : In
    skipped : Out
        A command found the bridge busy, was out of sequence or came behind a failure.
    replies : Out(stream.Signature(REPLY))
    divisor : Out
    core, board : Out(AxiLite)
    memory : Out(Axi)
        Only if its `address_bits` are not 0.
    """

    def __init__(
        self, *, address_bits: int, core_bits: int = ADDRESS_BITS, patience_cycles: int = PATIENCE_CYCLES
    ) -> None:
        self._address_bits = address_bits
        self._patience_bits = exact_log2(patience_cycles)
        self._op, self._address = Signal(4, name="op"), Signal(MEMORY_ADDRESS_BITS - 2, name="address")
        self._data = Signal(32, name="data", reset_less=True)
        self._start, self._give_up = Signal(name="start"), Signal(name="give_up")
        self._answered, self._refused = Signal(name="answered"), Signal(name="refused")
        super().__init__(
            {
                "commands": In(stream.Signature(layout_of(COMMAND), always_ready=True)),
                "skipped": Out(1),
                "replies": Out(stream.Signature(layout_of(REPLY))),
                "divisor": Out(stream.Signature(32, always_ready=True)),
                "core": Out(AxiLite(core_bits)),
                "board": Out(AxiLite()),
                **({"memory": Out(Axi(address_bits, 32))} if address_bits else {}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op, address, data = self._op, self._address, self._data
        sweeping, possible = Signal(), Signal()
        m.d.sync += [self._answered.eq(0), sweeping.eq(op.matches(LinkOp.FILL, LinkOp.CHECKSUM))]
        m.d.comb += [self.replies.p.data.eq(data), self.divisor.payload.eq(data)]

        reads = [(self.core, [LinkOp.READ_CORE]), (self.board, [LinkOp.READ_BOARD])]
        writes = [(self.core, [LinkOp.WRITE_CORE]), (self.board, [LinkOp.WRITE_BOARD])]
        in_reach = Cat(
            op.matches(*reading, *writing) & ~address[len(bus.ar.p.addr) - 2 :].any()
            for (bus, reading), (_, writing) in zip(reads, writes, strict=True)
        ).any()
        if self._address_bits:
            reads.append((self.memory.read, [LinkOp.READ_MEMORY, LinkOp.CHECKSUM]))
            writes.append((self.memory.write, [LinkOp.WRITE_MEMORY, LinkOp.FILL]))
            in_reach |= op.matches(*reads[-1][1], *writes[-1][1]) & ~address[self._address_bits - 2 :].any()
            for request in (self.memory.read.ar, self.memory.write.aw):
                m.d.comb += request.p.len.eq(sweeping.replicate(BLOCK_BITS))
        m.d.sync += possible.eq(in_reach)

        arriving = [(self._request(m, ops, bus.ar, bus.r)[1], bus.r) for bus, ops in reads]
        chosen = self.core.r.p.data
        for own, r in arriving[1:]:
            chosen = Mux(own, r.p.data, chosen)
        word, arrived = Signal(32, reset_less=True), Signal()
        m.d.sync += [word.eq(chosen), arrived.eq(Cat(own & r.valid for own, r in arriving).any())]
        with m.If(arrived):
            m.d.sync += data.eq(fold(data, word))
        for bus, ops in writes:
            self._write(m, bus.w, self._request(m, ops, bus.aw, bus.b)[0], sweeping)
        self._control(m, sweeping, possible)
        return m

    def _request(
        self, m: Module, ops: list[LinkOp], request: stream.Interface, response: stream.Interface
    ) -> tuple[Value, Value]:
        """One half of one bus. Returns when its request is first offered, and while answers are to that."""
        wanted, owed, own = (Signal(name=f"{ops[0].name.lower()}_{n}") for n in ("wanted", "owed", "own"))
        offering = wanted & ~owed
        m.d.comb += [request.p.addr.eq(Cat(Const(0, 2), self._address)), response.ready.eq(1)]
        with m.If(self._start & self._op.matches(*ops)):
            m.d.sync += wanted.eq(1)
        with m.If(offering):
            m.d.sync += [wanted.eq(0), own.eq(1), request.valid.eq(1)]
        with m.If(request.valid & request.ready):
            m.d.sync += [request.valid.eq(0), owed.eq(1)]
        with m.If(response.valid & own & (response.p.resp != RESPONSE_OKAY)):
            m.d.sync += self._refused.eq(1)
        with m.If(response.valid & getattr(response.p, "last", 1)):
            m.d.sync += [owed.eq(0), own.eq(0)]
            with m.If(own):
                m.d.sync += self._answered.eq(1)
        with m.If(self._give_up):
            m.d.sync += [wanted.eq(0), own.eq(0), request.valid.eq(0)]
        return offering, own

    def _write(self, m: Module, w: stream.Interface, offering: Value, sweeping: Value) -> None:
        m.d.comb += [w.p.data.eq(self._data), w.p.strb.eq(~0)]
        with m.If(w.ready & getattr(w.p, "last", 1)):
            m.d.sync += w.valid.eq(0)
        if hasattr(w.p, "last"):
            beat = Signal(BLOCK_BITS)
            with m.If(offering):
                m.d.sync += [beat.eq(0), w.p.last.eq(~sweeping)]
            with m.If(w.valid & w.ready):
                m.d.sync += [beat.eq(beat + 1), w.p.last.eq(beat == BLOCK_WORDS - 2)]
                m.d.sync += self._data.eq(next_word(self._data))
        with m.If(offering):
            m.d.sync += w.valid.eq(1)
        with m.If(self._give_up):
            m.d.sync += w.valid.eq(0)

    def _control(self, m: Module, sweeping: Value, possible: Value) -> None:
        op, command, reply = self._op, self.commands.payload, self.replies.payload
        block = self._address[BLOCK_BITS:]
        last_block, more = Signal(len(block)), Signal()
        in_sequence, timed_out, waited = Signal(), Signal(), Signal(self._patience_bits + 1, reset_less=True)
        failed = self._refused | timed_out
        m.d.sync += [self._start.eq(0), self.divisor.valid.eq(0)]
        m.d.sync += more.eq(sweeping & (block != last_block))
        m.d.sync += self.skipped.eq(self.commands.valid)

        with m.FSM() as fsm:
            with m.State("IDLE"), m.If(self.commands.valid):
                m.d.sync += self.skipped.eq(0)
                m.d.sync += [
                    op.eq(command.op),
                    self._address.eq(command.address),
                    self._data.eq(command.data),
                ]
                m.d.sync += in_sequence.eq(command.sequence == reply.sequence)
                m.next = "DECODE"
            with m.State("DECODE"):
                m.d.sync += [
                    reply.outcome.eq(Outcome.SKIPPED),
                    self.divisor.valid.eq(op == LinkOp.SET_DIVISOR),
                ]
                m.next = "CONCLUDE"
                with m.If(op == LinkOp.CLEAR):
                    m.d.sync += [self._refused.eq(0), timed_out.eq(0)]
                with m.If(op[exact_log2(LinkOp.WRITE_CORE) :].any()):
                    with m.If(in_sequence & ~failed):
                        m.next = "START"
                    with m.Else():
                        m.d.sync += self.skipped.eq(1)
            with m.State("START"):
                m.d.sync += [reply.outcome.eq(Outcome.DONE), reply.sequence.eq(reply.sequence + 1)]
                m.next = "CONCLUDE"
                with m.If(possible):
                    m.d.sync += self._start.eq(1)
                    m.next = "WAIT"
                with m.Elif(op == LinkOp.SET_LAST):
                    m.d.sync += last_block.eq(block)
                with m.Else():
                    m.d.sync += self._refused.eq(1)
            with m.State("WAIT"):
                with m.If(self._give_up):
                    m.d.sync += timed_out.eq(1)
                    m.next = "CONCLUDE"
                with m.Elif(self._answered & more & ~self._refused):
                    m.d.sync += [block.eq(block + 1), self._start.eq(1)]
                with m.Elif(self._answered):
                    m.next = "CONCLUDE"
            with m.State("CONCLUDE"):
                with m.If(failed):
                    m.d.sync += reply.outcome.eq(Mux(timed_out, Outcome.TIMED_OUT, Outcome.REFUSED))
                m.next = "REPLY"
                with m.If(op.matches(*UNANSWERED)):
                    m.next = "IDLE"
            with m.State("REPLY"):
                m.d.comb += self.replies.valid.eq(1)
                with m.If(self.replies.ready):
                    m.next = "IDLE"
        m.d.sync += waited.eq(Mux(self._start, 0, waited + 1))
        m.d.sync += self._give_up.eq(waited[-1] & fsm.ongoing("WAIT") & ~self._start & ~self._give_up)
