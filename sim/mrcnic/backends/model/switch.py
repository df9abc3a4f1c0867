"""The switch model, with time."""

from collections import deque
from collections.abc import Callable
from functools import partial

from mrcnic.backends.base import WIRE_OVERHEAD_BYTES
from mrcnic_hw.abi.arn import ARN
from mrcnic_hw.abi.classes import SET_CLASS
from mrcnic_hw.abi.switch import MIN_FRAME_BYTES, RATE_FRACTION_BITS, SwitchConfig
from mrcnic_model.switch import Pause, Queued, SwitchModel

from .arn import TimedNotifier
from .link import TimedEnds
from .scheduled import TimedEdge
from .scheduler import Scheduler
from .wires import Wire

LATENCY_CYCLES = 9
"""From a frame's last byte in to its first byte out, as `docs/design/switch.md` gives it for a long frame."""
MATCH_CYCLES = 2
"""What a match stage adds to that. CSIG adds one."""


class TimedSwitch:
    """Admits a frame when its header has arrived, and stores it when its last byte has."""

    def __init__(self, config: SwitchConfig, scheduler: Scheduler, cycle_ns: float) -> None:
        self.wires: dict[int, Wire] = {}
        self._model = SwitchModel(config)
        self.ends = TimedEnds(
            self._model.ends,
            config,
            scheduler,
            self.wires,
            self._expect if config.edge_ports else self.feed,
            self.wake,
        )
        self.expect = self.ends.expect
        self._scheduler = scheduler
        self._cycle_ns = cycle_ns
        self._beat_bytes = config.data_bytes
        self._latency_ns = (LATENCY_CYCLES + MATCH_CYCLES * bool(config.rules) + config.csig) * cycle_ns
        self._free_ns = [0.0] * config.ports
        self._waiting = [False] * config.ports
        self._notifier = TimedNotifier(self._model, scheduler, cycle_ns, self._notify)
        self._notices: dict[int, deque[bytes]] = {}
        self._edges = {
            port: TimedEdge(port, edge, self._model.class_outputs[port], self, scheduler, cycle_ns)
            for port, edge in enumerate(self._model.edges)
        }

    def write_register(self, address: int, value: int) -> None:
        self._model.write_register(address, value)
        if address in ARN.addresses and self._model.notifier.period_cycles:
            self._notifier.wake()
        if address == SET_CLASS.offset:
            for port in range(len(self._waiting)):
                if self._model.pause_due(port, self._cycle):
                    self.wake(port)

    def read_register(self, address: int) -> int:
        self._model.advance(self._cycle)
        return self._model.read_register(address)

    def set_carrier(self, port: int, up: bool) -> None:
        self._model.links_up = self._model.links_up & ~(1 << port) | up << port
        self.ends.set_carrier(port, up)
        if self._model.notifier.neighbours:
            self._notifier.wake()

    def _expect(self, port: int, frame: bytes, first_ns: float, byte_ns: float) -> None:
        if (edge := self._edges.get(port)) and edge.model.own_row:
            self._scheduler.at(first_ns + len(frame) * byte_ns, edge.arrive, frame)
        else:
            self.feed(port, frame, first_ns, byte_ns)

    def feed(self, port: int, frame: bytes, first_ns: float, byte_ns: float) -> None:
        self._scheduler.at(first_ns + MIN_FRAME_BYTES * byte_ns, self._admit, port, frame, byte_ns)

    @property
    def _cycle(self) -> float:
        return self._scheduler.now_ns / self._cycle_ns

    def _admit(self, port: int, frame: bytes, byte_ns: float) -> None:
        admitted, now_ns = self._model.admit(port, frame), self._scheduler.now_ns
        if isinstance(admitted, Queued):
            admitted.charge()
            wait_ns = (len(frame) - MIN_FRAME_BYTES) * byte_ns + self._latency_ns
            self._scheduler.at(now_ns + wait_ns, self._store, admitted)
            if admitted.account and admitted.account.due(self._cycle):
                self.wake(port)
        elif isinstance(admitted, Pause):
            self._scheduler.at(now_ns + self._latency_ns, self._obey, port, admitted)
        elif admitted is not None:
            self._notifier.hear(admitted)

    def _notify(self, port: int, notice: bytes) -> None:
        self._notices.setdefault(port, deque()).append(notice)
        self.wake(port)

    def _store(self, queued: Queued) -> None:
        queued.store()
        self.wake(queued.output)

    def _obey(self, port: int, pause: Pause) -> None:
        pause.apply(self._cycle)
        for timer in pause.cycles:
            self._wake_after(timer.next_change, port)

    def _wake_after(self, cycle: float, port: int) -> None:
        time_ns = (max(cycle, self._cycle) + 1) * self._cycle_ns
        self._scheduler.alarm(time_ns, partial(self.wake, port))
        if edge := self._edges.get(port):
            self._scheduler.alarm(time_ns, edge.run)

    def wake(self, port: int) -> None:
        """The output may have something to send."""
        if self._waiting[port]:
            return
        if self._free_ns[port] <= self._scheduler.now_ns:
            self._depart(port)
        else:
            self._waiting[port] = True
            self._scheduler.at(self._free_ns[port], self._depart, port)

    def _depart(self, port: int) -> None:
        edge = self._edges.get(port)
        if (end := edge if edge and edge.model.own_row else self.ends.at.get(port)) and end.is_busy(
            partial(self._depart, port)
        ):
            self._waiting[port] = True
            return
        model, now_ns = self._model, self._scheduler.now_ns
        output, now, account, bad = model.outputs[port], now_ns / self._cycle_ns, None, False
        if notices := self._notices.get(port):
            frame, rate = notices.popleft(), 0
        elif model.class_outputs and model.pause_due(port, now):
            frame, rate = model.pause(port, now), 0
            for told in model.class_outputs[port].accounts.values():
                if told.told:
                    self._wake_after(told.refresh_at, port)
        elif queued := model.depart(port, now):
            queued.release()
            frame, rate, account, bad = queued.frame, output.rate, queued.account, queued.bad
        else:
            self._waiting[port] = False
            return
        cycles: float = -(-len(frame) // self._beat_bytes)
        if rate and (paced := (len(frame) + WIRE_OVERHEAD_BYTES << RATE_FRACTION_BITS) / rate) > cycles:
            cycles = paced
        free_ns = now_ns + cycles * self._cycle_ns
        if end and not bad:
            end.send(frame)
        elif (wire := self.wires.get(port)) and not bad:
            wire.send(frame)
            free_ns = wire.free_ns if wire.free_ns > free_ns else free_ns
        self._free_ns[port], self._waiting[port] = free_ns, any(output.stored) or notices is not None
        if self._waiting[port]:
            self._scheduler.at(free_ns, self._depart, port)
        if account:
            self.ends.freed(account.port)
        if account and account.due(now):
            self.wake(account.port)
        if account and (edge := self._edges.get(account.port)) and edge.model.sender.granted:
            self._scheduler.at(now_ns, edge.run)

    def link_is_busy(self, port: int, resume: Callable[[], None]) -> bool:
        return port in self.ends.at and self.ends.at[port].is_busy(resume)

    def transmit(self, port: int, frame: bytes) -> float:
        """For an edge. Returns when the link may take the next."""
        if end := self.ends.at.get(port):
            end.send(frame)
        elif wire := self.wires.get(port):
            wire.send(frame)
            return wire.free_ns
        return self._scheduler.now_ns
