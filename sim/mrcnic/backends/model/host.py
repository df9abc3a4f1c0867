"""The NIC model and its memory, with time."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from mrcnic.backends.base import OutsideMemory, Setup
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.switch import MIN_FRAME_BYTES
from mrcnic_model.lib.memory import Access
from mrcnic_model.running import RunningNic
from mrcnic_model.wire import Frame

from .cells import Cells
from .link import Port
from .memory import Memory
from .scheduler import ANYWHERE, Event, Scheduler
from .stall import Stall

if TYPE_CHECKING:
    from mrcnic.capture.pcap import PcapWriter

# The model decides at once, so the depth of the NIC's pipelines is charged at its edges. The lanes' figures
# are the RTL's at 512 bits. The way from one owner to the next is not charged.
REGISTER_READ_CYCLES = 4
RECEIVE_CYCLES = 8
"""From a frame's last byte to its packet."""
TRANSMIT_CYCLES = 12
"""From a reply, or a request's payload, to the first byte of its frame. It is added to the cable's delay."""
READ_CYCLES = 4
"""From a decision to its read address."""
WRITE_CYCLES = 6 + 2
"""From a decision to its first beat, and from the response to the next decision."""
PACKET_CYCLES = 3
"""The requester's time for one packet, charged between the reads of payload of all lanes together."""
_ARGUMENTS = {at for each in NIC_REGISTERS if each.access is each.access.WRITE for at in each.addresses}
"""Nothing happens until the command that takes them."""
_COMMAND = NIC_REGISTERS["command"].offset
_COMMANDS_AT_ONCE = 32
"""While a driver empties the tables of a NIC that is not enabled, before time begins."""


class _Bus:
    """When a memory master is free to read, and to write."""

    def __init__(self) -> None:
        self.reads_ns = self.writes_ns = 0.0


class TimedHost(Memory):
    """A `Host`. Each memory master moves one beat a cycle in each direction, with any number in flight."""

    def __init__(self, setup: Setup, scheduler: Scheduler, on_completion: Callable[[], None]) -> None:
        super().__init__(setup.memory)
        self.nic = RunningNic(setup.nic)
        self.placed: Cells | None = None
        """Counts the payload that is written."""
        self._scheduler, self.node = scheduler, scheduler.add_node()
        self._on_completion = on_completion
        self._cycle_ns = 1000 / setup.clock_mhz
        self._beat_bytes = setup.nic.data_bytes
        self._read_ns = setup.memory_latency_ns + READ_CYCLES * self._cycle_ns
        self.write_ns = setup.memory_latency_ns + WRITE_CYCLES * self._cycle_ns
        self._ring_bus = _Bus()
        self._requester_free_ns = 0.0
        self._alarm_ns = inf
        self._commands = 0
        self.ports = [HostPort(number, scheduler, self, self._cycle_ns) for number in range(setup.nic.ports)]

    def attach(self, outside: OutsideMemory) -> None:
        super().attach(outside)
        self._scheduler.may_run_ahead = False

    def write_register(self, address: int, value: int) -> None:
        if address != _COMMAND and address not in _ARGUMENTS:
            self.catch_up()
        self.nic.write_register(address, value)
        if address == _COMMAND and not (self._scheduler.started or self.nic.enabled):
            self._commands += 1
            if self._commands == _COMMANDS_AT_ONCE:
                self.catch_up()
        elif address not in _ARGUMENTS:
            self.run()

    def catch_up(self) -> None:
        """Carry out the commands that wait."""
        if self._commands:
            self._commands = 0
            self.run()

    def read_register(self, address: int) -> int:
        self.catch_up()
        self._scheduler.wait(REGISTER_READ_CYCLES * self._cycle_ns)
        return self.nic.read_register(address)

    def set_carrier(self, port: int, up: bool) -> None:
        self.nic.links_up = self.nic.links_up & ~(1 << port) | up << port
        self.ports[port].set_carrier(up)
        if stall := self.ports[port].stall:
            stall.review()
        self.run()

    def set_ready(self, number: int, ready: bool) -> None:
        port = self.ports[number]
        if not ready:
            port.stall = port.stall or Stall(self.nic, number, self._scheduler, partial(self._free, port))
        elif stall := port.stall:
            port.stall = None
            if frame := stall.end():
                self._send(port, frame)
            self.run()

    def _free(self, port: "HostPort") -> None:
        port.sending = False
        self.run()

    def receive(self, port: "HostPort", frame: Frame) -> None:
        self._note_waiting_bytes(port)
        self.nic.receive(port.number, frame)
        self.run()

    def _note_waiting_bytes(self, port: "HostPort") -> None:
        unwritten_ns = port.bus.writes_ns - self._scheduler.now_ns - self.write_ns
        beats = int(unwritten_ns / self._cycle_ns) if unwritten_ns > 0 else 0
        self.nic.waiting_bytes[port.number] = beats * self._beat_bytes

    def run(self) -> None:
        """Let the NIC act on all that it has, and schedule what follows from that."""
        nic, tick = self.nic, int(self._scheduler.now_ns / TICK_NS)
        nic.run(tick)
        while self._start_frames(tick):
            nic.run(tick)
        while nic.accesses:
            self._start_access(nic.accesses.popleft())
        if (wake_tick := nic.wake_tick) is not None:
            alarm_ns = float((wake_tick if wake_tick > tick else tick + 1) * TICK_NS)
            if alarm_ns < self._alarm_ns:
                self._alarm_ns = alarm_ns
                self._scheduler.alarm(alarm_ns, self._wake, self.node)

    def _wake(self) -> None:
        if self._alarm_ns <= self._scheduler.now_ns:
            self._alarm_ns = inf
            self.run()

    def _start_frames(self, tick: int) -> bool:
        """Whether any lane took an input."""
        taken = False
        for port in self.ports:
            if not port.sending and port.lane.ready is not None:
                taken = True
                if (made := self.nic.transmit(port.number, tick)) is not None:
                    frame = made if isinstance(made, Frame) else Frame(made)
                    if frame.size < MIN_FRAME_BYTES:
                        frame = Frame(bytes(frame).ljust(MIN_FRAME_BYTES, b"\0"))
                    self._send(port, frame)
        return taken

    def _send(self, port: "HostPort", frame: Frame) -> None:
        port.sending = True
        if port.stall is not None:
            port.stall.offer(frame)
            return
        free_ns, wire_free_ns = self._scheduler.now_ns + self._beats_ns(frame.size), port.transmit(frame)
        self._scheduler.post(
            wire_free_ns if wire_free_ns > free_ns else free_ns, self.node, _Sending(self, port)
        )

    def sent(self, port: "HostPort") -> None:
        if port.end is not None and port.end.is_busy(partial(self.sent, port)):
            return
        port.sending = False
        if port.lane.ready is not None:
            self.run()

    def _start_access(self, access: Access) -> None:
        bus = self._ring_bus if access.master is None else self.ports[access.master].bus
        asked_ns = self._scheduler.now_ns
        if access.data is not None:
            end_ns = bus.writes_ns = max(asked_ns + self.write_ns, bus.writes_ns) + self._beats_ns(
                access.length
            )
        else:
            if access.master is not None:
                asked_ns = max(asked_ns, self._requester_free_ns)
                self._requester_free_ns = asked_ns + PACKET_CYCLES * self._cycle_ns
            end_ns = bus.reads_ns = max(asked_ns + self._read_ns, bus.reads_ns) + self._beats_ns(
                access.length
            )
        is_completion = access.master is None and access.data is not None
        self._scheduler.post(end_ns, ANYWHERE if is_completion else self.node, _Answer(self, access))

    def finish_access(self, access: Access) -> None:
        if access.data is not None:
            access.answer(b"", not self.write(access.address, access.data))
            if access.master is None:
                self._on_completion()
            else:
                if self.placed is not None:
                    self.placed.count(self._scheduler.now_ns, access.length)
                if self.nic.pfc.owners:
                    self._note_waiting_bytes(self.ports[access.master])
                    self.ports[access.master].freed()
        elif (
            access.master is not None and (excerpt := self.excerpt(access.address, access.length)) is not None
        ):
            access.answer(excerpt)
        else:
            data, whole = self.read(access.address, access.length)
            access.answer(data, not whole)
        self.run()

    def _beats_ns(self, length_bytes: int) -> float:
        return -(-length_bytes // self._beat_bytes) * self._cycle_ns


class HostPort(Port):
    def __init__(self, number: int, scheduler: Scheduler, host: TimedHost, cycle_ns: float) -> None:
        super().__init__(host.node, number, scheduler, host.nic.ends, host.nic.config)
        self.lane, self.bus, self.sending = host.nic.transmitters[number], _Bus(), False
        self.stall: Stall | None = None
        self.capture: PcapWriter | None = None
        self._host, self._receive_ns = host, RECEIVE_CYCLES * cycle_ns

    def expect(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        if self.capture is not None:
            self.scheduler.at(first_ns, self._capture, frame)
        super().expect(frame, first_ns, byte_ns)

    def enter(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        self.scheduler.post(
            first_ns + frame.size * byte_ns + self._receive_ns, self.node, _Reception(self._host, self, frame)
        )

    def put(self, frame: Frame) -> float:
        if self.capture is not None:
            self._capture(frame)
        return super().put(frame)

    def wake(self) -> None:
        self._host.run()

    def is_crowded(self) -> bool:
        return self._host.nic.is_crowded(self.number)

    def _capture(self, frame: Frame) -> None:
        if self.capture is not None:
            self.capture.write(self.scheduler.now_ns, bytes(frame))


class _Sending(Event):
    __slots__ = ("_host", "_port")

    def __init__(self, host: TimedHost, port: HostPort) -> None:
        self._host, self._port = host, port

    def happen(self) -> None:
        self._host.sent(self._port)


class _Reception(Event):
    __slots__ = ("_frame", "_host", "_port")

    def __init__(self, host: TimedHost, port: HostPort, frame: Frame) -> None:
        self._host, self._port, self._frame = host, port, frame

    def happen(self) -> None:
        self._host.receive(self._port, self._frame)


class _Answer(Event):
    __slots__ = ("_access", "_host")

    def __init__(self, host: TimedHost, access: Access) -> None:
        self._host, self._access = host, access

    def happen(self) -> None:
        self._host.finish_access(self._access)
