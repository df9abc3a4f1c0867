"""NSCC below a window of one packet, which MRC 8.3.1 leaves open. docs/engine.md states the arithmetic."""

from collections.abc import Callable

from amaranth.hdl import Module, Signal, Value
from amaranth.lib import data

from mrcnic_hw.abi.commands import UNIT_LOG
from mrcnic_hw.lib.bits import below, minimum, saturate
from mrcnic_hw.lib.divider import Divider
from mrcnic_hw.messages import PAUSE_BITS, SignalKind

LEAST_INCREASE_BYTES = 4
MOST_INCREASE_BYTES = 64


class Pacing:
    """The states that move a small window, and those that turn it into a pause.

    `window` is the next `cwnd`, to which `change` is added in each cycle, or taken from it if `cutting`.
    """

    def __init__(
        self,
        m: Module,
        state: data.View,
        profile: data.View,
        signal: data.View,
        window: Signal,
        change: Signal,
        cutting: Signal,
    ) -> None:
        self._m, self._state, self._signal = m, state, signal
        self._window, self._change, self._cutting = window, change, cutting
        self._packet_bytes = profile.packet_bytes
        self._small = state.cwnd[: len(profile.packet_bytes)]
        """All of `cwnd`, while it is no more than a packet."""
        self.pause = Signal(PAUSE_BITS, reset_less=True)

    def window_states(self, delay: Value, near_zero: Value, below_target: Value, used_units: Value) -> None:
        """`used_units` were in flight before the signal."""
        m, state, signal, small, change = self._m, self._state, self._signal, self._small, self._change
        with m.State("SHRINK"):
            m.d.comb += self._cutting.eq(1)
            m.next = "FINISH"
            with m.If(state.cwnd > self._packet_bytes):
                m.d.comb += change.eq(signal.units.shift_left(UNIT_LOG))
                m.next = "KEEP_A_PACKET"
                with m.If((signal.kind != SignalKind.LOSS) & self._packet_bytes.any()):
                    m.next = "DROP_SLACK"
            with m.Elif(signal.inflight_units.shift_left(UNIT_LOG) < small):
                m.d.comb += change.eq(small >> 3)
        with m.State("DROP_SLACK"):
            # A window that is not in use would let each trimmed packet be resent at once.
            with m.If(self._window[UNIT_LOG:].as_signed() >= used_units):
                m.d.sync += self._window.eq(used_units.shift_left(UNIT_LOG))
            m.next = "KEEP_A_PACKET"
        with m.State("KEEP_A_PACKET"):
            with m.If(below(self._window, self._packet_bytes)):
                m.d.sync += self._window.eq(self._packet_bytes)
            m.next = "FINISH"

        share, giving_up = Signal(len(small) + 2, reset_less=True), Signal(reset_less=True)
        with m.State("FOLLOW_DELAY"):
            m.d.sync += [state.increase.eq(0), state.acked.eq(0)]
            m.d.sync += giving_up.eq(0)
            with m.If(near_zero):
                m.d.sync += share.eq(small + (small << 1))
            with m.Elif(delay < state.target >> 1):
                m.d.sync += share.eq(small >> 1)
            with m.Else():
                m.d.sync += [share.eq(small >> 3), giving_up.eq(~below_target)]
            m.next = "FINISH"
            with m.If(signal.units.any() & (signal.penalty == 0)):
                m.d.comb += change.eq(minimum(small >> 3, MOST_INCREASE_BYTES) + LEAST_INCREASE_BYTES)
                m.next = "ADD_SHARE"
        with m.State("ADD_SHARE"):
            m.d.comb += [change.eq(share), self._cutting.eq(giving_up)]
            m.next = "FINISH"

    def pause_states(
        self, multiply: Callable[[Value, Value], None], product: Value, divider: Divider, done: str
    ) -> None:
        """Half the time that spreads these bytes' round trip over the window. The requester adds jitter."""
        m, state = self._m, self._state
        size = Signal.like(self._packet_bytes, reset_less=True)
        m.d.sync += size.eq(minimum(self._signal.units.shift_left(UNIT_LOG), self._packet_bytes))
        with m.State("PACE"):
            m.next = done
            with m.If(state.cwnd < size):
                multiply(state.base_rtt + state.target, (size - self._small)[: len(size)])
                m.next = "MULTIPLY_PAUSE"
        with m.State("MULTIPLY_PAUSE"):
            m.next = "DIVIDE_PAUSE"
        with m.State("DIVIDE_PAUSE"):
            m.d.comb += [divider.start.eq(1), divider.dividend.eq(product), divider.divisor.eq(self._small)]
            m.next = "SET_PAUSE"
        with m.State("SET_PAUSE"), m.If(~divider.busy):
            m.d.sync += self.pause.eq(saturate(divider.quotient[1:], PAUSE_BITS))
            m.next = done
