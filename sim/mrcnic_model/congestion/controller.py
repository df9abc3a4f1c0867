"""What every congestion controller's model is built on. docs/congestion.md says how to write one."""

from mrcnic_model.lib.settings import Fields
from mrcnic_model.messages import Signal


class Controller:
    """One QP's state and rule. Each field of the RTL's `STATE` is an attribute, which the checker compares.

    The rule finds the QP's profile in `settings`, and the time in `now`: ticks that wrap at 32 bits.
    """

    def __init__(self, row: int, context: Fields, settings: Fields, now: int) -> None:
        self.row, self.context, self.settings, self.now = row, context, settings, now
        self._start()
        self.start()

    def start(self) -> None:
        """Give a new QP's fields their values."""

    def react(self, signal: Signal) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs a method react(self, signal)")

    def take(self, signal: Signal, settings: Fields, now: int) -> tuple[int, int, int]:
        """Run the rule, and return the answer."""
        self.settings, self.now = settings, now
        return self._answer(signal)

    def _start(self) -> None:
        """As `start`, for the fields of a base class."""

    def _answer(self, signal: Signal) -> tuple[int, int, int]:
        raise NotImplementedError
