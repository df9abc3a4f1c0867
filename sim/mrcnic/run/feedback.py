"""`run_plan(congestion=...)`: a plug-in that has only a model, which calls the user's `on_feedback`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from math import isnan
from numbers import Real

from mrcnic import plugins
from mrcnic.congestion import MAX_CWND_BYTES, CongestionControl, Factory, Feedback, QpInfo
from mrcnic.errors import InputError
from mrcnic.scenario import Plan
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.controllers import CONTROLLERS
from mrcnic_hw.abi.units import TICK_NS, UNIT_BYTES
from mrcnic_hw.abi.window import WindowSettings
from mrcnic_model.congestion.window import WindowController
from mrcnic_model.messages import Signal

_KINDS = {
    SignalKind.SACK: "ack",
    SignalKind.PROBE_ANSWER: "ack",
    SignalKind.TRIM: "trim",
    SignalKind.LAST_HOP_TRIM: "trim",
    SignalKind.NACK: "nack",
    SignalKind.LOSS: "loss",
}


@contextmanager
def controlled_by(factory: Factory, plan: Plan) -> Iterator[Plan]:
    """The plan, with that controller for its MRC QPs."""
    packet_bytes, first_bytes = plan.nscc.packet_bytes, plan.nscc.first_cwnd_bytes
    info = QpInfo(
        base_rtt_ns=plan.nscc.base_rtt_ns, packet_bytes=packet_bytes, initial_cwnd_bytes=first_bytes
    )

    class Settings(WindowSettings):
        pass

    class Model(WindowController):
        """The user's object is made at the first signal, as the driver starts unused QPs too."""

        control: CongestionControl | None = None

        def react(self, signal: Signal) -> None:
            if self.control is None:
                self.control = factory(info)
            feedback = Feedback(
                kind=_KINDS[signal.kind],
                now_ns=self.now * TICK_NS,
                bytes=UNIT_BYTES * signal.units,
                cwnd_bytes=self.cwnd,
                inflight_bytes=UNIT_BYTES * signal.inflight_units,
                rtt_ns=self.rtt * TICK_NS if self.timed else None,
                marked=bool(signal.marked),
            )
            cwnd: object = self.control.on_feedback(feedback)
            if not isinstance(cwnd, Real) or isnan(cwnd):
                name = type(self.control).__name__
                raise InputError(f"{name}.on_feedback must return the window in bytes, not {cwnd!r}")
            self.cwnd = round(max(packet_bytes, min(float(cwnd), MAX_CWND_BYTES)))
            self.max_cwnd = MAX_CWND_BYTES

    name = next(name for number in count() if (name := f"feedback{number}") not in CONTROLLERS)
    plugins.add(plugins.Plugin(name=name, settings=Settings, model=Model))
    options = replace(
        plan.qp.options, congestion=Settings(initial_cwnd_bytes=first_bytes, max_cwnd_bytes=MAX_CWND_BYTES)
    )
    try:
        nic = replace(plan.nic, controllers=(*plan.nic.controllers, name))
        yield replace(plan, nic=nic, qp=replace(plan.qp, options=options))
    finally:
        plugins.remove(name)
