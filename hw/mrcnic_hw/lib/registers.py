"""The AXI4-Lite slave that a `RegisterMap` describes."""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from mrcnic_hw.abi.blocks import RegisterMap
from mrcnic_hw.abi.records import QUEUE_BITS, QUEUE_STRIDE_LOG, WORD_BYTES, Access, Doorbell, Register
from mrcnic_hw.lib.axi import RESPONSE_OKAY, RESPONSE_SLAVE_ERROR, AxiLite
from mrcnic_hw.lib.counters import CounterBank
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.lib.tap import Tap


def member_of(register: Register) -> wiring.Member:
    layout = layout_of(register)
    if isinstance(register, Doorbell):
        layout = data.FlexibleLayout(32 + QUEUE_BITS, dict(layout) | {"queue": data.Field(QUEUE_BITS, 32)})
    if register.access is Access.ACTION:
        return Out(stream.Signature(layout))
    if register.access is Access.READ:
        return In(layout)
    return Out(layout, init={name: field.reset for name, field in register.fields.items()})


def _word(address: Value, highest: int) -> tuple[Value, Value]:
    """The word of an address, in as many bits as those up to `highest` need, and whether it has no more."""
    return address[2 : highest.bit_length()], ~address[highest.bit_length() :].any()


class RegisterFile(wiring.Component):
    """Registers, actions and counters behind AXI4-Lite.

    A write takes three cycles, or as long as its action is refused. One that does not strobe all four bytes
    does nothing and is answered with an error. A read takes three cycles, or for a counter up to one sweep
    of the bank. An address that holds nothing reads as zero and ignores writes, as does the doorbell of a
    queue that does not exist.

    No output follows an input within a cycle. A write's address and data must hold until they are taken, so
    they are copied a cycle before `ready` rises.

    Parameters
    ----------
    steps
        The most that a counter can grow in one cycle, where that is not 1.

    Members
    -------
    bus : In(AxiLite)
    fields : one member per register that is not constant
        Its value (`In` when it is read only), or for an action the stream of values written.
        A doorbell's have the `queue` whose page was written.
    count : In, one member per counter

    The tap `registers` reports each write in the cycle before it takes effect.
    """

    def __init__(self, registers: RegisterMap, steps: Mapping[str, int] | None = None) -> None:
        self._map = registers
        self._bank = CounterBank({name: (steps or {}).get(name, 1) for name in registers.counters})
        self.taps = {"registers": Tap.of({"address": registers.address_bits, "data": 32})}
        members = {each.name: member_of(each) for each in registers if each.access is not Access.CONSTANT}
        super().__init__(
            {
                "bus": In(AxiLite(registers.address_bits)),
                "fields": Out(wiring.Signature(members)),
                "count": self._bank.signature.members["step"],
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.counters = self._bank
        wiring.connect(m, wiring.flipped(self.count), self._bank.step)
        self._writes(m)
        self._reads(m)
        return m

    def _addresses(self, register: Register, address: Value) -> Value:
        """Whether an address is that of an action."""
        queues = self._map.queues[register.queues] if isinstance(register, Doorbell) else 1
        beyond = address[QUEUE_STRIDE_LOG + exact_log2(queues) :].any()
        return (address[2:QUEUE_STRIDE_LOG] == register.offset // WORD_BYTES) & ~beyond

    def _writes(self, m: Module) -> None:
        bus, tap = self.bus, self.taps["registers"]
        stored = [each for each in self._map if each.access in (Access.WRITE, Access.READ_WRITE)]
        offered_word, near = _word(bus.aw.p.addr, max((each.addresses[-1] for each in stored), default=4))
        offered_queue = bus.aw.p.addr[QUEUE_STRIDE_LOG:]
        word, queue, value = Signal(len(offered_word)), Signal(len(offered_queue)), Signal(32)
        storing, refused = Signal(), Signal()
        m.d.sync += [bus.aw.ready.eq(0), bus.w.ready.eq(0)]

        with m.FSM(name="write"):
            with m.State("IDLE"), m.If(bus.aw.valid & bus.w.valid):
                whole = bus.w.p.strb.all()
                m.d.comb += tap.valid.eq(whole)
                m.d.sync += [bus.aw.ready.eq(1), bus.w.ready.eq(1)]
                m.d.sync += [
                    word.eq(offered_word),
                    queue.eq(offered_queue),
                    value.eq(bus.w.p.data),
                    storing.eq(whole & near),
                ]
                with m.If(whole):
                    m.d.sync += bus.b.p.resp.eq(RESPONSE_OKAY)
                with m.Else():
                    m.d.sync += bus.b.p.resp.eq(RESPONSE_SLAVE_ERROR)
                m.next = "STORE"
            with m.State("STORE"), m.If(~refused):
                m.d.sync += storing.eq(0)
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += bus.b.valid.eq(1)
                with m.If(bus.b.ready):
                    m.next = "IDLE"
        m.d.comb += [tap.data.address.eq(bus.aw.p.addr[2:] << 2), tap.data.data.eq(bus.w.p.data)]

        for register in self._map:
            member: Any = getattr(self.fields, register.name, None)
            if register.access is Access.ACTION:
                selected = Signal(name=f"{register.name}_selected")
                with m.If(tap.valid):
                    m.d.sync += selected.eq(self._addresses(register, bus.aw.p.addr))
                with m.Elif(member.ready):
                    m.d.sync += selected.eq(0)
                m.d.comb += [member.valid.eq(selected), member.payload.eq(Cat(value, queue))]
                with m.If(selected & ~member.ready):
                    m.d.comb += refused.eq(1)
            elif register in stored:
                for index, address in enumerate(register.addresses):
                    with m.If(storing & (word == address // WORD_BYTES)):
                        m.d.sync += member.as_value()[32 * index : 32 * index + 32].eq(value)

    def _readable(self, register: Register) -> list[tuple[int, Any]]:
        """The address and value of each word that can be read."""
        if register.access in (Access.READ, Access.READ_WRITE):
            bits = getattr(self.fields, register.name).as_value()
            return [(address, bits[32 * word :][:32]) for word, address in enumerate(register.addresses)]
        return register.writes() if register.access is Access.CONSTANT else []

    def _reads(self, m: Module) -> None:
        bus, bank = self.bus, self._bank
        readable = dict(word for register in self._map for word in self._readable(register))
        low, near = _word(bus.ar.p.addr, max(*readable, *self._map.counter_at))
        offered_word = Cat(low, ~near)
        word, row, first_row = Signal(len(offered_word)), Signal.like(bank.index), 0
        for span in self._map.counter_spans:
            with m.If(word.matches(*(address // WORD_BYTES for address in span)) if first_row else 1):
                m.d.comb += row.eq(word + (first_row - span.start // WORD_BYTES) % (1 << len(row)))
            first_row += len(span)

        with m.FSM(name="read"):
            with m.State("IDLE"):
                m.d.comb += bus.ar.ready.eq(1)
                with m.If(bus.ar.valid):
                    m.d.sync += [word.eq(offered_word), bus.r.p.data.eq(0)]
                    m.next = "SELECT"
            with m.State("SELECT"):
                with m.Switch(word):
                    for address, bits in readable.items():
                        with m.Case(address // WORD_BYTES):
                            m.d.sync += bus.r.p.data.eq(bits)
                m.next = "ANSWER"
                with m.If(word.matches(*(address // WORD_BYTES for address in self._map.counter_at))):
                    m.next = "COUNTER"
            with m.State("COUNTER"), m.If(bank.valid & (bank.index == row)):
                m.d.sync += bus.r.p.data.eq(bank.value)
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += bus.r.valid.eq(1)
                with m.If(bus.r.ready):
                    m.next = "IDLE"
