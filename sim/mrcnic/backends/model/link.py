"""The link options of a modelled NIC or switch, with time. They take none themselves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.llr import most_frames
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.abi.units import TICK_NS
from mrcnic_model.link.ends import Ends
from mrcnic_model.link.llr import Retry
from mrcnic_model.wire import BadFrame
from mrcnic_model.wire.credits import is_extension

from .scheduler import Scheduler
from .wires import Wire

PortReceiver = Callable[[int, bytes, float, float], None]
"""A `Receiver` that is first given the port."""


@dataclass(eq=False)
class TimedEnds:
    """`at` has one for each port, if the node has any option."""

    model: Ends
    config: NicConfig | SwitchConfig
    scheduler: Scheduler
    wires: dict[int, Wire]
    core: PortReceiver
    wake: Callable[[int], None]
    """Is told of a port that has credit again."""
    sent: Callable[[int, bytes], None] = lambda port, frame: None
    crowded: Callable[[int], bool] = lambda port: False

    def __post_init__(self) -> None:
        self.at = {port: TimedEnd(self, port) for port in range(self.config.ports if self.model else 0)}
        self.expect: PortReceiver = self._expect if self.at else self.core

    def set_carrier(self, port: int, up: bool) -> None:
        if self.at:
            self.at[port].up = up
            self.at[port].run()

    def freed(self, port: int) -> None:
        """The core holds less of what came in there."""
        if self.model.credits:
            self.scheduler.at(self.scheduler.now_ns, self.at[port].run)

    def _expect(self, port: int, frame: bytes, first_ns: float, byte_ns: float) -> None:
        self.scheduler.at(first_ns, self.at[port].begin, frame, byte_ns)


class TimedEnd:
    """Stands before a port's wire. It holds one frame of the core, which then has to ask `is_busy`."""

    def __init__(self, node: TimedEnds, port: int) -> None:
        self.up = True
        self._node, self._port, self._scheduler = node, port, node.scheduler
        self._retry = node.model.retries[port] if node.model.retries else None
        self._credits = node.model.credits[port] if node.model.credits else None
        self._held = b""
        self._resume: Callable[[], None] | None = None
        self._wire_is_free, self._alarm_ns = True, inf

    @property
    def has_work(self) -> bool:
        return self._deadline < inf

    def send(self, frame: bytes) -> None:
        self._held = frame
        self.run()

    def is_busy(self, resume: Callable[[], None]) -> bool:
        """If a frame could not start now, `resume` is called when one can."""
        if busy := bool(self._held) or not self._wire_is_free:
            self._resume = resume
        return busy

    def begin(self, frame: bytes, byte_ns: float) -> None:
        now_ns, inner = self._scheduler.now_ns, self._retry.receiver.passed(frame) if self._retry else frame
        if inner and not (self._credits and is_extension(inner)):
            self._node.core(self._port, inner, now_ns, byte_ns)
        self._scheduler.at(now_ns + len(frame) * byte_ns, self._end, frame, inner)

    def run(self) -> None:
        retry, credits, now = self._retry, self._credits, self._now
        if retry and now >= retry.deadline:
            retry.expire(now)
        if credits and now >= credits.deadline:
            credits.expire(each for each in credits.accounts if now >= each.deadline)
        if self._wire_is_free and (frame := self._next_frame(retry, now) if retry else self._new_frame()):
            self._start(frame)
        if retry and retry.kept and not self.up:
            retry.expire(now, dark=True)
        if credits:
            was_blocked = credits.blocked
            credits.review(now)
            credits.block(dark=not self.up)
            if was_blocked & ~credits.blocked:
                self._scheduler.at(self._scheduler.now_ns, self._node.wake, self._port)
        if (next_ns := TICK_NS * self._deadline) < self._alarm_ns:
            self._alarm_ns = next_ns
            self._scheduler.alarm(next_ns, partial(self._wake, next_ns))
        if self._wire_is_free and not self._held and (resume := self._resume):
            self._resume = None
            resume()

    @property
    def _now(self) -> float:
        return self._scheduler.now_ns / TICK_NS

    @property
    def _deadline(self) -> float:
        retry, deadline = self._retry, self._credits.deadline if self._credits else inf
        return (
            min(deadline, retry.deadline, retry.ack_deadline if self._wire_is_free else inf)
            if retry
            else deadline
        )

    def _end(self, frame: bytes, inner: bytes) -> None:
        if self._retry and (answer := self._retry.receiver.take(frame, self._now)):
            self._retry.hear(answer, self._now)
        if self._credits and not isinstance(inner, BadFrame):
            self._credits.take(inner)
        self.run()

    def _wake(self, alarm_ns: float) -> None:
        if alarm_ns == self._alarm_ns:
            self._alarm_ns = inf
            self.run()

    def _next_frame(self, retry: Retry, now: float) -> bytes:
        if (ack_due := now >= retry.ack_deadline) or retry.has_own:
            return retry.start(now, ack_due=ack_due).frame
        config, kept = self._node.config, retry.kept
        room_bytes = config.llr_bytes - sum([len(each.body) for each in kept])
        has_room = room_bytes >= config.max_frame_bytes and len(kept) < most_frames(config.llr_bytes)
        if not (has_room and (body := self._new_frame())):
            return b""
        departure = retry.start(now, ack_due=False)
        departure.body = body
        return departure.frame

    def _new_frame(self) -> bytes:
        """A credit message, or else the core's, or nothing."""
        if credits := self._credits:
            crowded = self._node.crowded(self._port)
            if (channel := credits.due(crowded=crowded)) is not None:
                return credits.tell(channel, crowded=crowded)
            if self._held:
                credits.spend(*credits.charge_for(self._held))
        frame, self._held = self._held, b""
        return frame

    def _start(self, frame: bytes) -> None:
        self._node.sent(self._port, frame)
        if wire := self._node.wires.get(self._port):
            wire.send(frame)
        self._wire_is_free = False
        self._scheduler.at(wire.free_ns if wire else self._scheduler.now_ns, self._sent)

    def _sent(self) -> None:
        self._wire_is_free = True
        self.run()
