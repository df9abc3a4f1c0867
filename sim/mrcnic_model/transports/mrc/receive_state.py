"""The responder's state for one QP: its window, and the messages and immediates within that."""

from typing import NamedTuple

from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT
from mrcnic_model.engine.responder import Window
from mrcnic_model.engine.responding import ResponderState
from mrcnic_model.lib.serial import PSN_MASK
from mrcnic_model.lib.settings import Fields


class Immediate(NamedTuple):
    psn: int
    value: int
    length: int


class ReceiveState(Window, ResponderState):
    """`ends` is as `received`, but marks the last packets of messages."""

    def __init__(self, row: int, context: Fields) -> None:
        ResponderState.__init__(self, row, context)
        Window.__init__(self, row, context.receive_psn)
        self.ends, self.ack_due = 0, False
        self.msn: int = context.receive_msn - 1 & PSN_MASK
        self.mpr: int = context.receive_mpr
        self.window, self.pmtu = MPR_UNIT * context.receive_mpr, MIN_PMTU << context.pmtu_log
        self.epoch, self.sack_bytes = context.epoch, context.sack_bytes
        self.flow_control: int = context.flow_control
        self.immediates: dict[int, Immediate] = {}
        """By RQMSN."""

    @property
    def blocks(self) -> int:
        return len(self.words) + len(self.immediates)

    def count_messages(self, passed: int) -> None:
        """Those that ended in the PSNs that `cack_psn` has just passed."""
        run = (2 << passed) - 1
        messages = (self.ends & run).bit_count()
        self.ends = (self.ends & ~run) >> passed
        self.msn = self.msn + messages & PSN_MASK
        self.ack_due |= messages > 0
