"""The sender's side of receiver credits, alone or with NSCC. A unit is 256 bytes."""

from mrcnic_hw.abi.commands import UNIT_BYTES
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.rccc import GROWTH_SHIFT, KEPT_WAITS, MOST_WAITS
from mrcnic_model.congestion.nscc import Nscc
from mrcnic_model.lib.serial import CREDIT_MASK, before, signed
from mrcnic_model.messages import Answer, Signal


class Rccc(Nscc):
    """The target pays back what is `spent`, in turn and at its link's rate. It has `granted` that much.

    A QP sends while less than its `allowance` is unpaid. `waits` counts the doublings of its patience.
    """

    def start(self) -> None:
        super().start()
        self.spent = self.granted = self.waits = 0
        self.allowance: int = self.settings.blind_units

    @property
    def unpaid(self) -> int:
        return signed(self.spent - self.granted, CREDIT_MASK)

    def react(self, signal: Signal) -> None:
        kind = signal.kind
        if kind is SignalKind.SENT:
            self.spent = self.spent - -signal.size // UNIT_BYTES & CREDIT_MASK
        elif kind is SignalKind.CREDIT:
            if before(self.granted, signal.credit, CREDIT_MASK):
                self.waits = min(self.waits, KEPT_WAITS) if self.waking else 0
                self.granted, self.waking = signal.credit, False
        elif kind is SignalKind.TIMER:
            self.waits = min(self.waits + 1, MOST_WAITS)
        elif kind is SignalKind.LAST_HOP_TRIM:
            # The target has too many senders, so credit in hand is forfeit.
            self.allowance = min(self.allowance, max(self.unpaid, signal.units))
        else:
            clear = kind is SignalKind.SACK and self.timed and not signal.marked
            if clear and self.queueing < self.target and self.allowance < self.max_cwnd // UNIT_BYTES:
                self.allowance += -(-signal.units >> GROWTH_SHIFT)
            if self.settings.nscc:
                super().react(signal)
            elif kind in (SignalKind.TRIM, SignalKind.LOSS):
                self.shrink(signal)
            elif clear:
                self.cwnd += UNIT_BYTES * signal.units >> GROWTH_SHIFT

    def _answer(self, signal: Signal) -> Answer:
        answer, credit = super()._answer(signal), self.allowance - self.unpaid
        if not self.settings.enabled:
            return answer
        if credit > 0:
            self.waking = False
            return answer._replace(cwnd=min(self.cwnd, UNIT_BYTES * (signal.inflight_units + credit)))
        if signal.kind is SignalKind.TIMER:
            return answer._replace(cwnd=UNIT_BYTES)
        if not self.waking:
            self.wake_after(self.settings.patience << self.waits)
        return answer._replace(cwnd=0, pause=0)
