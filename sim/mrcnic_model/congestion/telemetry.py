"""Control by the load that switches report. docs/design/telemetry.md gives the reasons."""

from mrcnic_hw.abi.commands import UNIT_LOG
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.csig import ECHOED, FULL_LOAD, MOST_LOAD
from mrcnic_hw.abi.telemetry import GAIN_BITS
from mrcnic_model.congestion.window import WindowController
from mrcnic_model.lib.serial import STAMP_MASK
from mrcnic_model.messages import Signal


class Telemetry(WindowController):
    """Each SACK moves its bytes' part of the window towards target / load times itself.

    `stepped` is when the step was last added.
    """

    def start(self) -> None:
        self.stepped = self.stamp

    def react(self, signal: Signal) -> None:
        if signal.kind is SignalKind.NACK:
            return
        if signal.kind not in (SignalKind.SACK, SignalKind.PROBE_ANSWER):
            self.shrink(signal)
        elif self.paced:
            if self.timed:
                self.follow_delay(signal)
        elif signal.kind is SignalKind.SACK:
            self._follow_load(signal)

    def _follow_load(self, signal: Signal) -> None:
        settings = self.settings
        if signal.telemetry & ECHOED:
            load = max(signal.telemetry & MOST_LOAD, 1)
        else:
            load = FULL_LOAD if self.queueing < self.target else MOST_LOAD
        room = settings.target_load - load
        gain = settings.increase_gain if room >= 0 else settings.decrease_gain
        change = (signal.units * abs(room) * gain << UNIT_LOG - GAIN_BITS) // load
        if room < 0:
            self.cwnd -= min(change, self.cwnd >> 1)
        elif not signal.penalty:
            self.cwnd += change
        if not signal.penalty and self.now - self.stepped & STAMP_MASK >= self.base_rtt:
            self.cwnd += settings.step_bytes
            self.stepped = self.stamp
