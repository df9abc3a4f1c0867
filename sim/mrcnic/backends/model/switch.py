"""The switch model, with time."""

from collections import deque

from mrcnic.backends.base import WIRE_OVERHEAD_BYTES
from mrcnic_hw.abi.arn import ARN
from mrcnic_hw.abi.classes import SET_CLASS
from mrcnic_hw.abi.switch import MIN_FRAME_BYTES, RATE_FRACTION_BITS, SwitchConfig
from mrcnic_model.switch import Pause, Queued, SwitchModel
from mrcnic_model.switch.pauses import Account
from mrcnic_model.wire import Frame

from .arn import TimedNotifier
from .link import Port
from .scheduled import TimedEdge
from .scheduler import Event, Scheduler

LATENCY_CYCLES = 9
"""From a frame's last byte in to its first byte out, as `docs/design/switch.md` gives it for a long frame."""
MATCH_CYCLES = 2
"""What a match stage adds to that. CSIG adds one."""
_ARN_ADDRESSES, _SET_CLASS_AT = tuple(ARN.addresses), SET_CLASS.offset


class TimedSwitch:
    def __init__(self, config: SwitchConfig, scheduler: Scheduler, cycle_ns: float) -> None:
        self._model = model = SwitchModel(config)
        self._scheduler, self._cycle_ns = scheduler, cycle_ns
        self._notifier = TimedNotifier(model, scheduler, cycle_ns, self._notify)
        self.ports: list[SwitchPort] = []
        node = scheduler.add_node()
        for number in range(config.ports):
            self.ports.append(
                SwitchPort(node, number, scheduler, model, self._notifier, self.ports, cycle_ns)
            )

    def write_register(self, address: int, value: int) -> None:
        self._model.write_register(address, value)
        if address in _ARN_ADDRESSES and self._model.notifier.period_cycles:
            self._notifier.wake()
        if address == _SET_CLASS_AT:
            for port in self.ports:
                if self._model.pause_due(port.number, self._scheduler.now_ns / self._cycle_ns):
                    port.wake()

    def read_register(self, address: int) -> int:
        self._model.advance(self._scheduler.now_ns / self._cycle_ns)
        return self._model.read_register(address)

    def set_carrier(self, port: int, up: bool) -> None:
        self._model.links_up = self._model.links_up & ~(1 << port) | up << port
        self.ports[port].set_carrier(up)
        if self._model.notifier.neighbours:
            self._notifier.wake()

    def _notify(self, port: int, notice: bytes) -> None:
        self.ports[port].notify(notice)


class SwitchPort(Port):
    """Admits a frame when its header has arrived. Its output stores it when its last byte has."""

    def __init__(
        self,
        node: int,
        number: int,
        scheduler: Scheduler,
        model: SwitchModel,
        notifier: TimedNotifier,
        ports: list["SwitchPort"],
        cycle_ns: float,
    ) -> None:
        config = model.config
        super().__init__(node, number, scheduler, model.ends, config)
        self._model, self._output, self._notifier, self._ports = model, model.outputs[number], notifier, ports
        self._cycle_ns, self._beat_bytes = cycle_ns, config.data_bytes
        self._latency_ns = (LATENCY_CYCLES + MATCH_CYCLES * bool(config.rules) + config.csig) * cycle_ns
        self._free_ns, self._waiting = 0.0, False
        self._notices: deque[bytes] | None = None
        self._edge: TimedEdge | None = None
        if number < len(model.edges):
            self._edge = TimedEdge(
                self, self.feed, model.edges[number], model.class_outputs[number], cycle_ns
            )

    def enter(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        if self._edge is not None and self._edge.model.own_row:
            self.scheduler.at(first_ns + frame.size * byte_ns, self._edge.arrive, bytes(frame))
        else:
            self.feed(frame, first_ns, byte_ns)

    def feed(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        """As `enter`, past any edge."""
        self.scheduler.post(first_ns + MIN_FRAME_BYTES * byte_ns, self.node, _Admission(self, frame, byte_ns))

    def admit(self, frame: Frame, byte_ns: float) -> None:
        admitted, now_ns = self._model.take(self.number, frame), self.scheduler.now_ns
        if isinstance(admitted, Queued):
            admitted.charge()
            wait_ns = (frame.size - MIN_FRAME_BYTES) * byte_ns + self._latency_ns
            self.scheduler.post(now_ns + wait_ns, self.node, _Storing(self._ports[admitted.output], admitted))
            if admitted.account is not None and admitted.account.due(self._cycle):
                self.wake()
        elif isinstance(admitted, Pause):
            self.scheduler.at(now_ns + self._latency_ns, self._obey, admitted)
        elif admitted is not None:
            self._notifier.hear(admitted)

    def notify(self, notice: bytes) -> None:
        if self._notices is None:
            self._notices = deque()
        self._notices.append(notice)
        self.wake()

    def wake(self) -> None:
        if self._waiting:
            return
        if self._free_ns <= self.scheduler.now_ns:
            self.depart()
        else:
            self._waiting = True
            self.scheduler.post(self._free_ns, self.node, _Departure(self))

    def depart(self) -> None:
        edge = self._edge if self._edge is not None and self._edge.model.own_row else None
        if edge.is_busy(self.depart) if edge else self.end is not None and self.end.is_busy(self.depart):
            self._waiting = True
            return
        model, now_ns, rate, bad = self._model, self.scheduler.now_ns, 0, False
        now, account = now_ns / self._cycle_ns, None
        if self._notices is not None and self._notices:
            frame = Frame(self._notices.popleft())
        elif model.class_outputs and model.pause_due(self.number, now):
            frame = self._pause(now)
        elif (queued := model.depart(self.number, now)) is not None:
            queued.release()
            frame, rate, account, bad = queued.carried, self._output.rate, queued.account, queued.bad
        else:
            self._waiting = False
            return
        cycles = float(-(-frame.size // self._beat_bytes))
        if rate and (paced := (frame.size + WIRE_OVERHEAD_BYTES << RATE_FRACTION_BITS) / rate) > cycles:
            cycles = paced
        free_ns = now_ns + cycles * self._cycle_ns
        if bad:
            pass
        elif edge is not None:
            edge.send(bytes(frame))
        elif (wire_free_ns := self.transmit(frame)) > free_ns:
            free_ns = wire_free_ns
        self._free_ns, self._waiting = free_ns, self._output.has_frames or self._notices is not None
        if self._waiting:
            self.scheduler.post(free_ns, self.node, _Departure(self))
        if account is not None:
            self._ports[account.port].hold_less(account, now)

    def hold_less(self, account: Account, now: float) -> None:
        """A frame that came in here has departed."""
        self.freed()
        if account.due(now):
            self.wake()
        if self._edge is not None and self._edge.model.sender.granted:
            self.scheduler.at(self.scheduler.now_ns, self._edge.run)

    @property
    def _cycle(self) -> float:
        return self.scheduler.now_ns / self._cycle_ns

    def _pause(self, now: float) -> Frame:
        frame = Frame(self._model.pause(self.number, now))
        for account in self._model.class_outputs[self.number].accounts.values():
            if account.told:
                self._wake_after(account.refresh_at)
        return frame

    def _obey(self, pause: Pause) -> None:
        pause.apply(self._cycle)
        for timer in pause.cycles:
            self._wake_after(timer.next_change)

    def _wake_after(self, cycle: float) -> None:
        time_ns = (max(cycle, self._cycle) + 1) * self._cycle_ns
        self.scheduler.alarm(time_ns, self.wake, self.node)
        if self._edge is not None:
            self.scheduler.alarm(time_ns, self._edge.run)


class _Admission(Event):
    __slots__ = ("_byte_ns", "_frame", "_port")

    def __init__(self, port: SwitchPort, frame: Frame, byte_ns: float) -> None:
        self._port, self._frame, self._byte_ns = port, frame, byte_ns

    def happen(self) -> None:
        self._port.admit(self._frame, self._byte_ns)


class _Storing(Event):
    __slots__ = ("_port", "_queued")

    def __init__(self, port: SwitchPort, queued: Queued) -> None:
        self._port, self._queued = port, queued

    def happen(self) -> None:
        self._queued.store()
        self._port.wake()


class _Departure(Event):
    __slots__ = ("_port",)

    def __init__(self, port: SwitchPort) -> None:
        self._port = port

    def happen(self) -> None:
        self._port.depart()
