"""A switch's routing notifications, with time."""

from collections.abc import Callable

from mrcnic_hw.abi.arn import PERIODS_PER_AGE
from mrcnic_model.switch import SwitchModel
from mrcnic_model.switch.arn import Heard

from .scheduler import Scheduler


class TimedNotifier:
    """A round takes no time, but its notices leave as late as if it took a cycle for each row."""

    def __init__(
        self, model: SwitchModel, scheduler: Scheduler, cycle_ns: float, send: Callable[[int, bytes], None]
    ) -> None:
        self._model, self._scheduler, self._cycle_ns, self._send = model, scheduler, cycle_ns, send
        self._periods, self._due, self._timing = 0, False, False

    def hear(self, heard: Heard) -> None:
        if self._model.notifier.hear(heard):
            self.wake()

    def wake(self) -> None:
        if not self._due:
            self._due = True
            self._scheduler.at(self._scheduler.now_ns + self._cycle_ns, self._round)

    def _round(self) -> None:
        model, notifier, now_ns = self._model, self._model.notifier, self._scheduler.now_ns
        self._due, active = False, notifier.remembers
        for _ in range(model.config.routes):
            row, avoided, notice = notifier.visit(model.links_up, telling=notifier.period_cycles > 0)
            notifier.avoid(row, avoided)
            if notice:
                active = True
                self._scheduler.at(now_ns + row * self._cycle_ns, self._tell, notice)
        if active and not self._timing:
            self._timing, cycles = True, max(notifier.period_cycles, model.config.routes)
            self._scheduler.alarm(now_ns + cycles * self._cycle_ns, self._period_ends)

    def _period_ends(self) -> None:
        self._timing, self._periods = False, self._periods + 1
        if self._periods % PERIODS_PER_AGE == 0:
            self._model.notifier.age()
        self.wake()

    def _tell(self, notice: bytes) -> None:
        model = self._model
        for port in range(model.config.ports):
            if (model.notifier.neighbours & model.links_up) >> port & 1:
                model.counters["arn_frames_out"] += 1
                self._send(port, notice)
