"""The link options of a modelled NIC or switch, with time. They take none themselves."""

from collections.abc import Callable
from functools import partial
from math import inf

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.llr import most_frames
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.abi.units import TICK_NS
from mrcnic_model.link.ends import Ends

from .scheduler import Scheduler
from .wires import Wire

PortReceiver = Callable[[int, bytes, float, float], None]
"""A `Receiver` that is first given the port."""


class TimedEnds:
    """`at` has one for each port, if the node has any option. `sent` is told of each frame that they send."""

    def __init__(
        self,
        ends: Ends,
        config: NicConfig | SwitchConfig,
        scheduler: Scheduler,
        wires: dict[int, Wire],
        core: PortReceiver,
        sent: Callable[[int, bytes], None] = lambda port, frame: None,
    ) -> None:
        self.model, self.config, self.scheduler = ends, config, scheduler
        self.wires, self.core, self.sent = wires, core, sent
        self.at = {port: TimedEnd(self, port) for port in range(config.ports) if ends}
        self.expect: PortReceiver = self._expect if ends else core

    def set_carrier(self, port: int, up: bool) -> None:
        if self.at:
            self.at[port].set_carrier(up)

    def _expect(self, port: int, frame: bytes, first_ns: float, byte_ns: float) -> None:
        self.scheduler.at(first_ns, self.at[port].begin, frame, byte_ns)


class TimedEnd:
    """Stands before a port's wire. It holds one frame of the core, which then has to ask `is_busy`."""

    def __init__(self, node: TimedEnds, port: int) -> None:
        self._node, self._port, self._scheduler = node, port, node.scheduler
        self._retry, size_bytes = node.model.retries[port], node.config.llr_bytes
        self._most_bytes, self._most_frames = (
            size_bytes - node.config.max_frame_bytes,
            most_frames(size_bytes),
        )
        self._held: bytes | None = None
        self._resume: Callable[[], None] | None = None
        self._up, self._wire_is_free, self._alarm_ns = True, True, inf

    @property
    def has_work(self) -> bool:
        return min(self._retry.deadline, self._retry.ack_deadline) < inf

    def send(self, frame: bytes) -> None:
        self._held = frame
        self._run()

    def is_busy(self, resume: Callable[[], None]) -> bool:
        """If a frame could not start now, `resume` is called when one can."""
        if busy := self._held is not None or not self._wire_is_free:
            self._resume = resume
        return busy

    def set_carrier(self, up: bool) -> None:
        self._up = up
        self._run()

    def begin(self, frame: bytes, byte_ns: float) -> None:
        now_ns = self._scheduler.now_ns
        if inner := self._retry.receiver.passed(frame):
            self._node.core(self._port, inner, now_ns, byte_ns)
        self._scheduler.at(now_ns + len(frame) * byte_ns, self._end, frame)

    def _end(self, frame: bytes) -> None:
        if answer := self._retry.receiver.take(frame, self._now):
            self._retry.hear(answer, self._now)
        self._run()

    @property
    def _now(self) -> float:
        return self._scheduler.now_ns / TICK_NS

    def _run(self) -> None:
        retry, now = self._retry, self._now
        if now >= retry.deadline:
            retry.expire(now)
        if self._wire_is_free:
            self._start(now)
        if retry.kept and not self._up:
            retry.expire(now, dark=True)
        next_ns = TICK_NS * min(retry.deadline, retry.ack_deadline if self._wire_is_free else inf)
        if next_ns < self._alarm_ns:
            self._alarm_ns = next_ns
            self._scheduler.alarm(next_ns, partial(self._wake, next_ns))
        if self._wire_is_free and self._held is None and (resume := self._resume):
            self._resume = None
            resume()

    def _wake(self, alarm_ns: float) -> None:
        if alarm_ns == self._alarm_ns:
            self._alarm_ns = inf
            self._run()

    def _start(self, now: float) -> None:
        retry, ack_due = self._retry, now >= self._retry.ack_deadline
        if not (ack_due or retry.has_own or (self._held and self._has_room())):
            return
        departure = retry.start(now, ack_due=ack_due)
        if self._held and not departure.body:
            departure.body, self._held = self._held, None
        self._node.sent(self._port, frame := departure.frame)
        if wire := self._node.wires.get(self._port):
            wire.send(frame)
        self._wire_is_free = False
        self._scheduler.at(wire.free_ns if wire else self._scheduler.now_ns, self._sent)

    def _has_room(self) -> bool:
        kept = self._retry.kept
        return len(kept) < self._most_frames and sum([len(each.body) for each in kept]) <= self._most_bytes

    def _sent(self) -> None:
        self._wire_is_free = True
        self._run()
