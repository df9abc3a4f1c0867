"""The AXI4-Lite slave that a `RegisterMap` describes."""

from collections.abc import Mapping

from amaranth.hdl import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.records import ADDRESS_BITS, COUNTER_BASE, WORD_BYTES, Access, Register, RegisterMap
from mrcnic_hw.lib.axi import RESPONSE_OKAY, RESPONSE_SLAVE_ERROR, AxiLite
from mrcnic_hw.lib.counters import CounterBank
from mrcnic_hw.lib.layout import layout_of
from mrcnic_hw.lib.tap import Tap


def _member(register: Register) -> wiring.Member:
    layout = layout_of(register)
    if register.access is Access.ACTION:
        return Out(stream.Signature(layout))
    if register.access is Access.READ:
        return In(layout)
    return Out(layout, init={name: field.reset for name, field in register.fields.items()})


class RegisterFile(wiring.Component):
    """Registers, actions and counters behind AXI4-Lite.

    A write takes three cycles, or as long as its action is refused. One that does not strobe all four bytes
    does nothing and is answered with an error. A read takes three cycles, or for a counter up to one sweep
    of the bank. An address that holds nothing reads as zero and ignores writes.

    No output follows an input within a cycle. A write's address and data must hold until they are taken, so
    they are copied a cycle before `ready` rises.

    Parameters
    ----------
    steps
        The most that a counter can grow in one cycle, where that is not 1.

    Members
    -------
    bus : In(AxiLite)
    fields : one member per register
        Its value (`In` when it is read only), or for an action the stream of values written.
    count : In, one member per counter

    The tap `registers` reports each write in the cycle before it takes effect.
    """

    def __init__(self, registers: RegisterMap, steps: Mapping[str, int] | None = None) -> None:
        self._map = registers
        self._bank = CounterBank({name: (steps or {}).get(name, 1) for name in registers.counters})
        self.taps = {"registers": Tap.of({"address": ADDRESS_BITS, "data": 32})}
        super().__init__(
            {
                "bus": In(AxiLite()),
                "fields": Out(wiring.Signature({register.name: _member(register) for register in registers})),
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

    def _writes(self, m: Module) -> None:
        bus, tap = self.bus, self.taps["registers"]
        word, value = Signal(ADDRESS_BITS - 2), Signal(32)
        storing, refused = Signal(), Signal()
        m.d.sync += [bus.aw.ready.eq(0), bus.w.ready.eq(0)]

        with m.FSM(name="write"):
            with m.State("IDLE"), m.If(bus.aw.valid & bus.w.valid):
                whole = bus.w.p.strb.all()
                m.d.comb += tap.valid.eq(whole)
                m.d.sync += [bus.aw.ready.eq(1), bus.w.ready.eq(1)]
                m.d.sync += [word.eq(bus.aw.p.addr[2:]), value.eq(bus.w.p.data), storing.eq(whole)]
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
            member = getattr(self.fields, register.name)
            if register.access is Access.ACTION:
                selected = Signal(name=f"{register.name}_selected")
                with m.If(tap.valid):
                    m.d.sync += selected.eq(bus.aw.p.addr[2:] == register.offset // WORD_BYTES)
                with m.Elif(member.ready):
                    m.d.sync += selected.eq(0)
                m.d.comb += [member.valid.eq(selected), member.payload.eq(value)]
                with m.If(selected & ~member.ready):
                    m.d.comb += refused.eq(1)
            elif register.access is not Access.READ:
                for index, address in enumerate(register.addresses):
                    with m.If(storing & (word == address // WORD_BYTES)):
                        m.d.sync += member.as_value()[32 * index : 32 * index + 32].eq(value)

    def _reads(self, m: Module) -> None:
        bus, bank = self.bus, self._bank
        word = Signal(ADDRESS_BITS - 2)
        first_counter = COUNTER_BASE // WORD_BYTES

        with m.FSM(name="read"):
            with m.State("IDLE"):
                m.d.comb += bus.ar.ready.eq(1)
                with m.If(bus.ar.valid):
                    m.d.sync += [word.eq(bus.ar.p.addr[2:]), bus.r.p.data.eq(0)]
                    m.next = "SELECT"
            with m.State("SELECT"):
                with m.Switch(word):
                    for register in self._map:
                        if register.access in (Access.READ, Access.READ_WRITE):
                            bits = getattr(self.fields, register.name).as_value()
                            for index, address in enumerate(register.addresses):
                                with m.Case(address // WORD_BYTES):
                                    m.d.sync += bus.r.p.data.eq(bits[32 * index : 32 * index + 32])
                m.next = "ANSWER"
                with m.If((word >= first_counter) & (word < first_counter + len(self._map.counters))):
                    m.next = "COUNTER"
            with m.State("COUNTER"), m.If(bank.valid & (bank.index == word - first_counter)):
                m.d.sync += bus.r.p.data.eq(bank.value)
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += bus.r.valid.eq(1)
                with m.If(bus.r.ready):
                    m.next = "IDLE"
