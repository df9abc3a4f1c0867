"""A port of a modelled NIC whose MAC takes nothing."""

from collections.abc import Callable

from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_model.running import RunningNic
from mrcnic_model.wire import Frame

from .scheduler import Scheduler


class Stall:
    """Keeps the frame on offer, until the NIC gives the port up. It then calls `on_given_up`."""

    def __init__(
        self, nic: RunningNic, port: int, scheduler: Scheduler, on_given_up: Callable[[], None]
    ) -> None:
        self._nic, self._port, self._scheduler, self._on_given_up = nic, port, scheduler, on_given_up
        self._frame: Frame | None = None
        self._offered_ns = 0.0

    def offer(self, frame: Frame) -> None:
        self._frame, self._offered_ns = frame, self._scheduler.now_ns
        self.review()

    def review(self) -> None:
        """Call it when the carrier changes."""
        if self._frame is None or (ticks := self._nic.patience_ticks(self._port)) is None:
            return
        if self._scheduler.now_ns < (due_ns := self._offered_ns + ticks * TICK_NS):
            self._scheduler.alarm(due_ns, self.review)
        else:
            self._frame = None
            self._nic.give_up(self._port)
            self._on_given_up()

    def end(self) -> Frame | None:
        """The frame that the port takes now, if one still waits."""
        frame, self._frame = self._frame, None
        self._nic.take_back(self._port)
        return frame
