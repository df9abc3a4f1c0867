"""A port of a modelled NIC or switch, and its link options. They take no time themselves."""

from collections.abc import Callable
from functools import partial
from math import inf

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.llr import most_frames
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.abi.units import TICK_NS
from mrcnic_model.link.ends import Ends
from mrcnic_model.link.llr import Retry
from mrcnic_model.wire import BadFrame, Frame
from mrcnic_model.wire.credits import is_extension

from .scheduler import Scheduler
from .wires import Inlet, Wire


class Port(Inlet):
    """A port of a NIC or a switch. Frames pass through its `end` if the node has any link option."""

    def __init__(
        self, node: int, number: int, scheduler: Scheduler, ends: Ends, config: NicConfig | SwitchConfig
    ) -> None:
        super().__init__(node)
        self.number, self.scheduler = number, scheduler
        self.wire: Wire | None = None
        self.end = TimedEnd(self, ends, config) if ends else None

    def expect(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        if self.end is None:
            self.enter(frame, first_ns, byte_ns)
        else:
            self.scheduler.at(first_ns, self.end.begin, bytes(frame), byte_ns)

    def enter(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        """As `expect`, for a frame that the link options have let through."""
        raise NotImplementedError

    def wake(self) -> None:
        """It may have something to send."""
        raise NotImplementedError

    def put(self, frame: Frame) -> float:
        """Start a frame on the wire, if there is one, and say when the next may follow."""
        if self.wire is None:
            return self.scheduler.now_ns
        self.wire.send(frame)
        return self.wire.free_ns

    def transmit(self, frame: Frame) -> float:
        """As `put`, for a frame of the core. Behind an `end`, the next must also wait while it `is_busy`."""
        if self.end is None:
            return self.put(frame)
        self.end.send(bytes(frame))
        return self.scheduler.now_ns

    def is_crowded(self) -> bool:
        return False

    def set_carrier(self, up: bool) -> None:
        if self.end is not None:
            self.end.up = up
            self.end.run()

    def freed(self) -> None:
        """The core holds less of what came in here."""
        if self.end is not None and self.end.has_credits:
            self.scheduler.at(self.scheduler.now_ns, self.end.run)


class TimedEnd:
    """Stands before a port's wire. It holds one frame of the core, which then has to ask `is_busy`."""

    def __init__(self, port: Port, model: Ends, config: NicConfig | SwitchConfig) -> None:
        self.up, self.has_credits = True, bool(model.credits)
        self._port, self._config, self._scheduler = port, config, port.scheduler
        self._retry = model.retries[port.number] if model.retries else None
        self._credits = model.credits[port.number] if model.credits else None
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
            self._port.enter(Frame(inner), now_ns, byte_ns)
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
                self._scheduler.at(self._scheduler.now_ns, self._port.wake)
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
        config, kept = self._config, retry.kept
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
            crowded = self._port.is_crowded()
            if (channel := credits.due(crowded=crowded)) is not None:
                return credits.tell(channel, crowded=crowded)
            if self._held:
                credits.spend(*credits.charge_for(self._held))
        frame, self._held = self._held, b""
        return frame

    def _start(self, frame: bytes) -> None:
        self._wire_is_free = False
        self._scheduler.at(self._port.put(Frame(frame)), self._sent)

    def _sent(self) -> None:
        self._wire_is_free = True
        self.run()
