"""A user's `CongestionControl` in the place of the model's NSCC."""

from math import isnan
from numbers import Real
from typing import Any

from mrcnic.congestion import MAX_CWND_BYTES, CongestionControl, Factory, Feedback, QpInfo
from mrcnic.errors import InputError
from mrcnic_hw.abi.commands import TICK_NS, UNIT_BYTES
from mrcnic_model.congestion.window import WindowController
from mrcnic_model.messages import Signal, SignalKind

from .scheduler import Scheduler

_KINDS = {
    SignalKind.SACK: "ack",
    SignalKind.PROBE_ANSWER: "ack",
    SignalKind.TRIM: "trim",
    SignalKind.LAST_HOP_TRIM: "trim",
    SignalKind.NACK: "nack",
    SignalKind.LOSS: "loss",
}


class Custom(WindowController):
    """One QP's. The user's object is made at the first signal, as the driver starts unused QPs too."""

    def __init__(self, factory: Factory, info: QpInfo, scheduler: Scheduler, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._factory, self._info, self._scheduler = factory, info, scheduler
        self._control: CongestionControl | None = None

    def react(self, signal: Signal) -> None:
        if self._control is None:
            self._control = self._factory(self._info)
        timed = self.timed and signal.kind not in (SignalKind.PROBE_ANSWER, SignalKind.LOSS)
        feedback = Feedback(
            kind=_KINDS[signal.kind],
            now_ns=self._scheduler.now_ns,
            bytes=UNIT_BYTES * signal.units,
            cwnd_bytes=self.cwnd,
            inflight_bytes=UNIT_BYTES * signal.inflight_units,
            rtt_ns=self.rtt * TICK_NS if timed else None,
            marked=bool(signal.marked),
        )
        cwnd: object = self._control.on_feedback(feedback)
        if not isinstance(cwnd, Real) or isnan(cwnd):
            name = type(self._control).__name__
            raise InputError(f"{name}.on_feedback must return the window in bytes, not {cwnd!r}")
        self.cwnd = round(max(self._info.packet_bytes, min(float(cwnd), MAX_CWND_BYTES)))
        self.max_cwnd = MAX_CWND_BYTES
