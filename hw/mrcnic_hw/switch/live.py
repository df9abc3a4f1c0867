"""The ports of a route that can be used, as masks with a bit for each port."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value

from mrcnic_hw.lib.bits import count_ones


def ports_from(first: Value, ports: int) -> Value:
    return Cat(first <= port for port in range(ports))


def ports_of_group(first: Value, count: Value, ports: int) -> Value:
    return ports_from(first, ports) & ~ports_from(first + count, ports)


def population(m: Module, mask: Value) -> Signal:
    count = Signal(range(len(mask) + 1))
    m.d.comb += count.eq(count_ones(mask))
    return count


def nth_port(m: Module, mask: Value, rank: Value) -> Value:
    """The port of `mask` that has `rank` others below it, found by halving."""
    bits: list[Value] = []
    for level in reversed(range((len(mask) - 1).bit_length())):
        half = 1 << level
        below, is_above = population(m, mask[:half]), Signal()
        rest, rank_in_rest = Signal(half), Signal(level)
        m.d.comb += [
            is_above.eq(rank >= below),
            rest.eq(Mux(is_above, mask[half:], mask[:half])),
            rank_in_rest.eq(rank - Mux(is_above, below, 0)),
        ]
        mask, rank, bits = rest, rank_in_rest, [is_above, *bits]
    return Cat(bits)
