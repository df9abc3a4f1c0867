"""Where streams part and meet. With one stream, each junction is wires."""

from collections.abc import Sequence

from amaranth.hdl import Array, Cat, Module, ShapeLike, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.lib.fifo import forward
from mrcnic_hw.lib.tap import Tap


def decode(key: Value, codes: Sequence[int]) -> list[Value]:
    """For each of `codes`, whether `key` is that. The last also stands for any other value."""
    return [*(key == code for code in codes[:-1]), ~key.matches(*codes[:-1])]


def steer(m: Module, source: stream.Interface, key: Value, codes: Sequence[int]) -> list[stream.Interface]:
    """One stream for each of `codes`, with the items whose `key` is that. No latency."""
    parts = [stream.Signature(source.payload.shape()).create(path=(f"part{code}",)) for code in codes]
    for part, chosen in zip(parts, decode(key, codes), strict=True):
        m.d.comb += part.payload.eq(source.payload)
        with m.If(chosen):
            m.d.comb += [part.valid.eq(source.valid), source.ready.eq(part.ready)]
    return parts


class Merge(wiring.Component):
    """Several streams as one, served in rotation. One cycle of latency, one item a cycle.

    Members
    -------
    i : In(stream.Signature(shape)).array(count)
    allowed : In
        One bit for each of those. An item that is not allowed is not seen.
    o : Out(stream.Signature(shape))
    source : Out
        Where the item in `o` came from.

    The tap `name` gives the `source` of each item as it is taken. With one stream there is no tap.
    """

    def __init__(self, name: str, shape: ShapeLike, count: int) -> None:
        self._tap = Tap.of({"source": range(count)})
        self.taps = {name: self._tap} if count > 1 else {}
        super().__init__(
            {
                "i": In(stream.Signature(shape)).array(count),
                "allowed": In(count, init=(1 << count) - 1),
                "o": Out(stream.Signature(shape)),
                "source": Out(range(count)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        wanted, chosen = Cat(each.valid for each in self.i) & self.allowed, self._tap.data.source
        if len(self.i) < 2:
            m.d.comb += [*(forward(only, self.o) for only in self.i), self.o.valid.eq(wanted)]
            return m
        # The last assignment wins: the first after `source`, or failing that the first of all.
        for wrapped in (True, False):
            for position in reversed(range(len(wanted))):
                with m.If(wanted[position] & (wrapped | (self.source < position))):
                    m.d.comb += chosen.eq(position)
        m.d.comb += self.busy.eq(self.o.valid)
        with m.If(~self.o.valid | self.o.ready):
            m.d.sync += self.o.valid.eq(wanted.any())
            with m.If(wanted.any()):
                m.d.comb += [self._tap.valid.eq(1), Cat(each.ready for each in self.i).eq(1 << chosen)]
                m.d.sync += self.source.eq(chosen)
                m.d.sync += self.o.payload.eq(Array(Value.cast(each.payload) for each in self.i)[chosen])
        return m
