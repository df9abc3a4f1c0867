"""What every congestion controller's model is built on. docs/guide/congestion.md says how to write one."""

from typing import ClassVar, NamedTuple

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import SignalKind
from mrcnic_hw.abi.units import TICK_NS
from mrcnic_model.lib.serial import TIME_MASK, signed
from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Answer, Signal

_GAP_AT_ONE_MBPS = (8000 << 24) // TICK_NS


class Arrived(NamedTuple):
    qp: int
    size: int
    marked: bool
    trimmed: bool
    crowding: int


class Advice(NamedTuple):
    penalty: int = 0


class Receiver:
    """Advises the sender to slow down by as much as the lane is crowded (MRC 7.5.1). One for all QPs."""

    def __init__(self, config: NicConfig) -> None:
        self.config = config

    def advise(self, arrival: Arrived) -> Advice:
        return Advice(penalty=arrival.crowding)


class Controller:
    """One QP's state and rule. Each field of the RTL's `STATE` is an attribute, which the checker compares.

    The rule finds the QP's profile in `settings`, and the time in `now`: ticks that wrap at 32 bits.
    """

    RECEIVER: ClassVar[type[Receiver]] = Receiver
    may_wake = True

    def __init__(self, row: int, context: Fields, settings: Fields, now: int) -> None:
        self.row, self.context, self.settings, self.now = row, context, settings, now
        self._start()
        self.start()
        self.waking, self.wake_at = False, 0

    def start(self) -> None:
        """Give a new QP's fields their values."""

    def react(self, signal: Signal) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs a method react(self, signal)")

    def wake_after(self, ticks: int) -> None:
        """Ask for a `TIMER` signal, in the place of any that is to come."""
        if not self.may_wake:
            raise TypeError(f"{type(self).__name__} wakes, so its settings must ask for TIMER")
        self.waking, self.wake_at = True, self.now + int(ticks) & TIME_MASK

    def ticks_until_woken(self, time: int) -> int | None:
        return max(signed(self.wake_at - time, TIME_MASK), 0) if self.waking else None

    def take(self, signal: Signal, settings: Fields, now: int) -> Answer | None:
        """Run the rule, and return the answer if there is one."""
        self.settings, self.now = settings, now
        return self._answer(signal)

    def _start(self) -> None:
        """As `start`, for the fields of a base class."""

    def _answer(self, signal: Signal) -> Answer | None:
        raise NotImplementedError


class RateController(Controller):
    """Answers each signal that changes `rate`, which is in Mb/s, or 0 for no limit."""

    rate = 0

    def __init__(self, row: int, context: Fields, settings: Fields, now: int) -> None:
        super().__init__(row, context, settings, now)
        self.rate = int(self.rate)

    def _answer(self, signal: Signal) -> Answer | None:
        starting = signal.kind is SignalKind.START
        former = 0 if starting else self.rate
        if not self.settings.enabled:
            self.rate = 0
        elif not starting:
            self.react(signal)
            self.rate = int(self.rate)
        if self.rate == former:
            return None
        return Answer(self.row, rate=self.rate, gap=self.rate and _GAP_AT_ONE_MBPS // self.rate)
