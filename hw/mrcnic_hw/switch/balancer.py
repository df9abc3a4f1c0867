"""Adaptive routing: the least loaded live port of a group."""

from functools import partial

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from mrcnic_hw.abi.switch import ADAPTIVE, ROUTE, STAGGER, SwitchConfig
from mrcnic_hw.lib.bits import minimum, tree
from mrcnic_hw.switch.lfsr import BALANCER_CONSTANT, DRAW_BITS, random_state
from mrcnic_hw.switch.live import ports_from
from mrcnic_hw.switch.mesh import Load, port_number


def _lesser(m: Module, a: Value, b: Value) -> Value:
    least = Signal.like(a)
    m.d.comb += least.eq(minimum(a, b))
    return least


class Balancer(wiring.Component):
    """Pick among the live ports that are nearly the least loaded, from a random start. No latency.

    Members
    -------
    number, slack_cells, loads : In
    valid, first, count, live, rationed, share : In
        A frame and its route.
    port : Out
        Unless no port is live.
    """

    def __init__(self, config: SwitchConfig) -> None:
        super().__init__(
            {
                "number": In(port_number(config)),
                "slack_cells": In(ADAPTIVE.fields["slack_cells"].bits),
                "loads": In(Load(config)).array(config.ports),
                "valid": In(1),
                "first": In(ROUTE.fields["first"].bits),
                "count": In(ROUTE.fields["count"].bits),
                "live": In(config.ports),
                "rationed": In(config.ports),
                "share": In(DRAW_BITS),
                "port": Out(port_number(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        loads, live, ports = self.loads, self.live, len(self.loads)
        state = random_state(m, BALANCER_CONSTANT | self.number, taken=self.valid)
        pool, good, later = (Signal(ports, name=name) for name in ("pool", "good", "later"))
        unrationed = live & ~self.rationed
        m.d.comb += pool.eq(Mux(unrationed.any() & (state[:DRAW_BITS] >= self.share), unrationed, live))
        least = tree(partial(_lesser, m), [Cat(load.cells, ~pool[port]) for port, load in enumerate(loads)])
        most_cells = least[:-1] + self.slack_cells

        phase = (state[DRAW_BITS:] + STAGGER * self.number)[:DRAW_BITS]
        m.d.comb += [
            good.eq(pool & Cat(load.cells <= most_cells for load in loads)),
            later.eq(good & ports_from(self.first + (phase * self.count)[DRAW_BITS:], ports)),
        ]
        with m.Switch(Mux(later.any(), later, good)):
            for port in range(ports):
                with m.Case(("1" + "0" * port).rjust(ports, "-")):
                    m.d.comb += self.port.eq(port)
        return m
