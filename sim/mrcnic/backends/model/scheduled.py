"""An edge of a scheduled fabric, with time."""

from collections import deque
from collections.abc import Callable
from functools import partial

from mrcnic_hw.abi.scheduled import RESERVE_SHARE, Source
from mrcnic_hw.abi.switch import cells
from mrcnic_model.switch.classes import ClassOutput
from mrcnic_model.switch.scheduled import Edge
from mrcnic_model.wire import Frame

from .link import Port

_TURN_CELLS = 64


class _Merge:
    """Takes frames from some sources in turn."""

    def __init__(self, sources: list[deque[deque[bytes]]]) -> None:
        self.is_free = True
        self._sources, self._source, self._spent = sources, 0, 0

    def next_frame(self, *, holding_containers: bool) -> bytes | None:
        count = len(self._sources)
        for step in range(self._spent >= _TURN_CELLS, count + 1):
            source = (self._source + step) % count
            if self._sources[source] and not (holding_containers and source == Source.CONTAINERS):
                frame = Edge.pop(self._sources[source])
                self._source, self._spent = source, self._spent * (step == 0) + cells(len(frame))
                return frame
        return None


class TimedEdge:
    """Only its two merges take time. The port's output asks `is_busy` before each `send`.

    `feed` takes the frames that it gives to the switch.
    """

    def __init__(
        self,
        port: Port,
        feed: Callable[[Frame, float, float], None],
        model: Edge,
        output: ClassOutput,
        cycle_ns: float,
    ) -> None:
        self.model = model
        self._port, self._feed, self._scheduler, self._cycle_ns = port, feed, port.scheduler, cycle_ns
        last = model.config.classes - 1
        self._account, self._timer = output.accounts[last], output.timers[last]
        self._inward, self._outward = _Merge(model.inward), _Merge(model.outward)
        self._longest, self._intake_cells = cells(model.config.max_frame_bytes), 0
        self._resume: Callable[[], None] | None = None
        self._visiting, self._timed_slot = False, -1

    def arrive(self, frame: bytes) -> None:
        fits = self._intake_cells + cells(len(frame)) <= cells(self.model.config.intake_bytes)
        self._intake_cells += cells(len(frame)) * self.model.arrive(frame, fits=fits)
        self.run()

    def is_busy(self, resume: Callable[[], None]) -> bool:
        plain = self.model.outward[Source.PLAIN]
        if busy := sum([cells(len(each[0])) for each in plain]) > 2 * self._longest:
            self._resume = resume
        return busy

    def send(self, frame: bytes) -> None:
        self._scheduler.at(self._after(cells(len(frame))), self._take, frame)

    def run(self) -> None:
        """Take every step that is possible now."""
        self._run_receiver()
        self._run_sender()
        if (resume := self._resume) and not self.is_busy(resume):
            self._resume = None
            resume()

    def _after(self, cycles: float) -> float:
        return self._scheduler.now_ns + cycles * self._cycle_ns

    def _take(self, frame: bytes) -> None:
        self.model.take(frame, spilled=self.model.is_full_for(frame))
        self.run()

    def _run_receiver(self) -> None:
        model, receiver = self.model, self.model.receiver
        while receiver.open and receiver.open[0].done:
            receiver.close()
        end = self._port.end
        if self._outward.is_free and not (end and end.is_busy(self.run)):
            paused = self._timer.paused(self._scheduler.now_ns / self._cycle_ns)
            if frame := self._outward.next_frame(holding_containers=paused):
                self._outward.is_free = False
                free_ns = max(self._port.transmit(Frame(frame)), self._after(cells(len(frame)) + 1))
                self._scheduler.at(free_ns, self._free, self._outward)
        while receiver.requests and len(receiver.open) + len(receiver.closed) < model.config.containers:
            model.give_grant()
        if receiver.open and self._timed_slot != receiver.oldest:
            self._timed_slot = receiver.oldest
            self._scheduler.alarm(
                self._after(model.settings.timeout_cycles),
                partial(self._expire, receiver.oldest, len(receiver.open)),
            )

    def _expire(self, slot: int, as_old: int) -> None:
        receiver, cycle = self.model.receiver, self._scheduler.now_ns / self._cycle_ns
        if receiver.open and receiver.oldest == slot:
            self._timer.advance(cycle)
            if self._timer.paused_until <= cycle - self.model.settings.timeout_cycles:
                for _ in range(as_old):
                    receiver.close()
            self._timed_slot = -1
            self.run()

    def _run_sender(self) -> None:
        model, sender, account = self.model, self.model.sender, self._account
        while model.grants:
            model.use_grant()
        while model.intake:
            row = model.next_row()
            if row is not None and not self._free_containers and sender.needs_container(row):
                break
            self._intake_cells -= cells(len(model.intake[0]))
            model.sort_frame()
        is_backed_up = account.lossless and account.held > account.xoff
        if self._inward.is_free and (frame := self._inward.next_frame(holding_containers=is_backed_up)):
            self._inward.is_free = False
            self._scheduler.at(self._after(cells(len(frame)) + 1), self._free, self._inward)
            self._feed(Frame(frame), self._after(1), self._cycle_ns / model.config.data_bytes)
        if sender.waiting and not self._visiting:
            self._visiting = True
            self._scheduler.at(self._after(model.settings.visit_cycles * model.settings.rows), self._visit)
        is_short = self._free_containers <= model.config.containers // RESERVE_SHARE
        if account.crowded != (crowded := is_short or self._intake_cells > 3 * self._longest):
            account.crowded = crowded
            self._scheduler.at(self._after(1), self._port.wake)

    @property
    def _free_containers(self) -> int:
        return self.model.config.containers - self.model.sender.waiting - len(self.model.sender.granted)

    def _visit(self) -> None:
        self._visiting = False
        for row in self.model.sender.waiting_rows():
            self.model.sender.visit(row)
        self.run()

    def _free(self, merge: _Merge) -> None:
        merge.is_free = True
        self.run()
