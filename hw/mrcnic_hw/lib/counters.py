"""Statistics counters in RAM."""

from collections.abc import Mapping

from amaranth.hdl import Array, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lib.ram import Ram


class CounterBank(wiring.Component):
    """32-bit counters that wrap, any number of which may step in one cycle.

    Each has a few flip-flops that gather its steps, and a sweep adds these to the RAM, one counter a cycle.
    The first sweep after reset clears the RAM. The sweep writes two rows behind the one that it reads.

    Parameters
    ----------
    steps
        For each counter, the most that it can grow in one cycle.

    Members
    -------
    step : In, one member per counter
    index, value, valid : Out
        Each counter in turn, with every step up to four cycles earlier.
    """

    def __init__(self, steps: Mapping[str, int]) -> None:
        self._steps = dict(steps)
        self._rows = max(len(steps), 4)
        super().__init__(
            {
                "step": In(wiring.Signature({name: Out(range(most + 1)) for name, most in steps.items()})),
                "index": Out(range(self._rows)),
                "value": Out(32),
                "valid": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.totals = totals = Ram(32, self._rows)
        row, clearing = Signal(range(self._rows)), Signal(init=1)
        m.d.sync += row.eq(row + 1)
        with m.If(row == self._rows - 1):
            m.d.sync += [row.eq(0), clearing.eq(0)]

        gathered = []
        for index, (name, most) in enumerate(self._steps.items()):
            step = Signal(range(most + 1), name=f"{name}_step")
            recent = Signal(range(most * self._rows + 1), name=f"{name}_recent")
            m.d.sync += step.eq(getattr(self.step, name))
            m.d.sync += recent.eq(Mux(row == index, step, recent + step))
            gathered.append(recent)

        adding, adding_row = Signal(), Signal.like(row)
        addend, from_zero = Signal(max(map(len, gathered))), Signal()
        m.d.comb += totals.read_address.eq(row)
        m.d.sync += [adding.eq(1), adding_row.eq(row), from_zero.eq(clearing)]
        m.d.sync += addend.eq(Array(gathered)[row])
        m.d.sync += [self.valid.eq(adding), self.index.eq(adding_row)]
        with m.If(adding):
            m.d.sync += self.value.eq(Mux(from_zero, 0, totals.read_data) + addend)
        m.d.comb += totals.write(self.index, self.value, when=self.valid)
        return m
