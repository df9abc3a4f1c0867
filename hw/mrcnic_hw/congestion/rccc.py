"""The sender's side of receiver credits, alone or with NSCC. docs/design/uet.md gives the reasons."""

from typing import ClassVar

from amaranth.hdl import Module, Mux, signed
from amaranth.lib import data

from mrcnic_hw.abi.commands import UNIT_BYTES, UNIT_LOG
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rccc import CREDIT_BITS, GROWTH_SHIFT, KEPT_WAITS, MOST_WAITS
from mrcnic_hw.congestion.controller import register
from mrcnic_hw.congestion.nscc import Nscc
from mrcnic_hw.lib.bits import minimum
from mrcnic_hw.lib.serial import before, distance
from mrcnic_hw.messages import CWND_BITS


class Rccc(Nscc):
    """The target pays back what is `spent`, in turn and at its link's rate. It has `granted` that much.

    A QP sends while less than its `allowance` is unpaid, so the answer is no more than what is in flight and
    its credit. Without credit it is 0. `waits` counts the doublings of its patience.

    A signal takes a cycle more than under NSCC.
    """

    STATE: ClassVar = {
        **dict.fromkeys(("spent", "granted"), CREDIT_BITS),
        "allowance": CWND_BITS - UNIT_LOG + 1,
        "waits": range(MOST_WAITS + 1),
    }

    def __init__(self, config: NicConfig, name: str) -> None:
        super().__init__(config, name)
        self._unpaid = register(signed(CREDIT_BITS), "unpaid")
        self._credit, self._limit = (
            register(signed(CREDIT_BITS + 1), "credit"),
            register(CREDIT_BITS, "limit"),
        )
        self._starved = register(1, "starved")
        self._patience = register(len(self.settings.patience) + MOST_WAITS, "patience")

    def start(self, m: Module) -> None:
        super().start(m)
        m.d.sync += self.state.allowance.eq(self.settings.blind_units)

    def _shared_steps(self, m: Module) -> None:
        """Three steps, for which `ACCOUNT`, `FINISH` and `PACE` leave time."""
        super()._shared_steps(m)
        state = self.state
        m.d.sync += [
            self._unpaid.eq(distance(state.spent, state.granted)),
            self._credit.eq(state.allowance - self._unpaid),
            self._limit.eq(self._credit + self.signal.inflight_units),
            self._starved.eq(self._credit <= 0),
            self._patience.eq(self.settings.patience << state.waits),
        ]

    def react(self, m: Module) -> None:
        state, signal = self.state, self.signal
        with m.If(signal.kind == SignalKind.SENT):
            m.d.sync += state.spent.eq(state.spent + (signal.size + UNIT_BYTES - 1)[UNIT_LOG:])
        with m.If((signal.kind == SignalKind.CREDIT) & before(state.granted, signal.credit)):
            m.d.sync += [state.granted.eq(signal.credit), state.waking.eq(0)]
            m.d.sync += state.waits.eq(Mux(state.waking, minimum(state.waits, KEPT_WAITS), 0))
        with m.If(signal.kind == SignalKind.TIMER):
            m.d.sync += state.waits.eq(state.waits + (state.waits != MOST_WAITS))
        m.next = "ACCOUNT"

    def states(self, m: Module) -> None:
        state, settings, signal = self.state, self.settings, self.signal
        with m.State("ACCOUNT"):
            m.next = "FINISH"
            clear = (signal.kind == SignalKind.SACK) & self.timed & ~signal.marked
            with m.If(clear & (self.queueing < state.target) & (state.allowance < state.max_cwnd[UNIT_LOG:])):
                m.d.sync += state.allowance.eq(
                    state.allowance + (signal.units + (1 << GROWTH_SHIFT) - 1)[GROWTH_SHIFT:]
                )
            with m.If(signal.kind == SignalKind.LAST_HOP_TRIM):
                m.next = "FORFEIT"
            with m.Elif(signal.kind >= SignalKind.SENT):
                pass
            with m.Elif(settings.nscc):
                super().react(m)
            with m.Elif(signal.kind.matches(SignalKind.TRIM, SignalKind.LOSS)):
                self.shrink(m)
            with m.Elif(clear):
                self.grow(m, signal.units.shift_left(UNIT_LOG - GROWTH_SHIFT))
        # The target has too many senders, so credit in hand is forfeit.
        with m.State("FORFEIT"):
            kept = Mux(self._unpaid > signal.units, self._unpaid, signal.units)
            with m.If((self._credit > 0) & (state.allowance > signal.units)):
                m.d.sync += state.allowance.eq(kept)
            m.next = "FINISH"
        super().states(m)

    def _answer(self, answer: data.View) -> list:
        state, limits = self.state, self.settings.enabled
        starved, on_account = limits & self._starved, self.signal.kind == SignalKind.TIMER
        waits = starved & ~on_account
        cwnd = Mux(
            limits & (self._limit <= state.cwnd[UNIT_LOG:]), self._limit.shift_left(UNIT_LOG), state.cwnd
        )
        return [
            *super()._answer(answer),
            answer.cwnd.eq(Mux(starved, on_account.shift_left(UNIT_LOG), cwnd)),
            answer.pause.eq(Mux(starved, 0, self.pause)),
            state.waking.eq(waits),
            state.wake_at.eq(Mux(waits & ~state.waking, self.now + self._patience, state.wake_at)),
        ]
