"""Control by the load that switches report. docs/design/telemetry.md gives the reasons."""

from typing import ClassVar

from amaranth.hdl import Module, Mux

from mrcnic_hw.abi.commands import UNIT_LOG
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.csig import FULL_LOAD, MOST_LOAD, TAG_FIELDS
from mrcnic_hw.abi.telemetry import GAIN_BITS
from mrcnic_hw.congestion.controller import register
from mrcnic_hw.congestion.window import WindowController
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.messages import CWND_BITS
from mrcnic_hw.protocol import TIMESTAMP_BITS

_LOAD_BITS = TAG_FIELDS["value"]


class Telemetry(WindowController):
    """Each SACK moves its bytes' part of the window towards target / load times itself.

    `stepped` is when the step was last added. The rule takes nine cycles for a SACK, and a division.
    """

    STATE: ClassVar = {"stepped": TIMESTAMP_BITS}

    def start(self, m: Module) -> None:
        m.d.sync += self.state.stepped.eq(self.stamp)

    def react(self, m: Module) -> None:
        kind = self.signal.kind
        with m.If(kind.matches(SignalKind.TRIM, SignalKind.LAST_HOP_TRIM, SignalKind.LOSS)):
            self.shrink(m)
        with m.Elif(self.paced):
            with m.If(self.timed & (kind != SignalKind.NACK)):
                self.follow_delay(m)
        with m.Elif(kind == SignalKind.SACK):
            m.next = "READ_LOAD"

    def states(self, m: Module) -> None:
        state, settings, signal = self.state, self.settings, self.signal
        load, distance = register(_LOAD_BITS, "load"), register(_LOAD_BITS, "distance")
        above, due = register(1, "above"), register(1, "due")
        weight = register(_LOAD_BITS + len(settings.increase_gain), "weight")
        change, welcome = register(CWND_BITS, "load_change"), signal.penalty == 0
        with m.State("READ_LOAD"):
            value, echoed = signal.telemetry[:-1], signal.telemetry[-1]
            by_delay = Mux(self.queueing < state.target, FULL_LOAD, MOST_LOAD)
            m.d.sync += load.eq(Mux(echoed, value | (value == 0), by_delay))
            m.d.sync += due.eq(welcome & ((self.stamp - state.stepped)[:TIMESTAMP_BITS] >= state.base_rtt))
            m.next = "COMPARE_LOAD"
        with m.State("COMPARE_LOAD"):
            m.d.sync += [above.eq(load > settings.target_load), distance.eq(abs(settings.target_load - load))]
            with m.If(due):
                self.grow(m, settings.step_bytes)
                m.d.sync += state.stepped.eq(self.stamp)
            m.next = "WEIGH_LOAD"
        with m.State("WEIGH_LOAD"):
            m.d.sync += weight.eq(distance * Mux(above, settings.decrease_gain, settings.increase_gain))
            m.next = "SCALE_LOAD"
        with m.State("SCALE_LOAD"):
            self.multiply(m, signal.units, weight)
            m.next = "AWAIT_PRODUCT"
        with m.State("AWAIT_PRODUCT"):
            m.next = "DIVIDE_BY_LOAD"
        with m.State("DIVIDE_BY_LOAD"):
            self.divide(m, self.product.shift_left(UNIT_LOG - GAIN_BITS), load)
            m.next = "LIMIT_CHANGE"
        with m.State("LIMIT_CHANGE"), m.If(~self.divider.busy):
            most = Mux(above, state.cwnd >> 1, (1 << CWND_BITS) - 1)
            m.d.sync += change.eq(minimum(self.divider.quotient, most))
            m.next = "APPLY_CHANGE"
        with m.State("APPLY_CHANGE"):
            with m.If(above):
                self.cut(m, change)
            with m.Elif(welcome):
                self.grow(m, change)
            m.next = "FINISH"
