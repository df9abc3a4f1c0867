"""The NIC model and its memory, with time."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from mrcnic.backends.base import Setup
from mrcnic_hw.abi.commands import TICK_NS
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.switch import MIN_FRAME_BYTES
from mrcnic_model.lib.memory import Access
from mrcnic_model.running import RunningNic

from .link import TimedEnds
from .memory import Memory
from .scheduler import Scheduler
from .stall import Stall
from .wires import Wire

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


class TimedHost(Memory):
    """A `Host`. Each memory master moves one beat a cycle in each direction, with any number in flight."""

    def __init__(self, setup: Setup, scheduler: Scheduler, on_completion: Callable[[], None]) -> None:
        super().__init__(setup.memory)
        self.nic = RunningNic(setup.nic)
        self.on_placed: Callable[[int], None] | None = None
        self.wires: dict[int, Wire] = {}
        self.ends = TimedEnds(
            self.nic.ends,
            setup.nic,
            scheduler,
            self.wires,
            self._expect,
            lambda _: self._run(),
            self._capture,
            self.nic.is_crowded,
        )
        self.captures: dict[int, PcapWriter] = {}
        self._scheduler = scheduler
        self._on_completion = on_completion
        self._cycle_ns = 1000 / setup.clock_mhz
        self._beat_bytes = setup.nic.data_bytes
        self._read_ns = setup.memory_latency_ns + READ_CYCLES * self._cycle_ns
        self._write_ns = setup.memory_latency_ns + WRITE_CYCLES * self._cycle_ns
        self._bus_free_ns: dict[tuple[int | None, bool], float] = defaultdict(float)
        self._requester_free_ns = 0.0
        self._sending = [False] * setup.nic.ports
        self._stalls: dict[int, Stall] = {}
        self._alarm_ns = inf
        self._commands = 0

    def write_register(self, address: int, value: int) -> None:
        if address != _COMMAND and address not in _ARGUMENTS:
            self.catch_up()
        self.nic.write_register(address, value)
        if address == _COMMAND and not (self._scheduler.started or self.nic.enabled):
            self._commands += 1
            if self._commands == _COMMANDS_AT_ONCE:
                self.catch_up()
        elif address not in _ARGUMENTS:
            self._run()

    def catch_up(self) -> None:
        """Carry out the commands that wait."""
        if self._commands:
            self._commands = 0
            self._run()

    def read_register(self, address: int) -> int:
        self.catch_up()
        self._scheduler.wait(REGISTER_READ_CYCLES * self._cycle_ns)
        return self.nic.read_register(address)

    def set_carrier(self, port: int, up: bool) -> None:
        self.nic.links_up = self.nic.links_up & ~(1 << port) | up << port
        self.ends.set_carrier(port, up)
        if port in self._stalls:
            self._stalls[port].review()
        self._run()

    def set_ready(self, port: int, ready: bool) -> None:
        if not ready:
            self._stalls.setdefault(port, Stall(self.nic, port, self._scheduler, partial(self._free, port)))
        elif stall := self._stalls.pop(port, None):
            if frame := stall.end():
                self._send(port, frame)
            self._run()

    def _free(self, port: int) -> None:
        self._sending[port] = False
        self._run()

    def expect(self, port: int, frame: bytes, first_ns: float, byte_ns: float) -> None:
        if port in self.captures:
            self._scheduler.at(first_ns, self._capture, port, frame)
        self.ends.expect(port, frame, first_ns, byte_ns)

    def _expect(self, port: int, frame: bytes, first_ns: float, byte_ns: float) -> None:
        self._scheduler.at(
            first_ns + len(frame) * byte_ns + RECEIVE_CYCLES * self._cycle_ns, self._receive, port, frame
        )

    def _capture(self, port: int, frame: bytes) -> None:
        if port in self.captures:
            self.captures[port].write(self._scheduler.now_ns, frame)

    def _receive(self, port: int, frame: bytes) -> None:
        self._note_waiting_bytes(port)
        self.nic.receive(port, frame)
        self._run()

    def _note_waiting_bytes(self, port: int) -> None:
        unwritten_ns = self._bus_free_ns[port, False] - self._scheduler.now_ns - self._write_ns
        beats = int(unwritten_ns / self._cycle_ns) if unwritten_ns > 0 else 0
        self.nic.waiting_bytes[port] = beats * self._beat_bytes

    def _run(self) -> None:
        """Let the NIC act on all that it has, and schedule what follows from that."""
        nic, tick = self.nic, int(self._scheduler.now_ns // TICK_NS)
        nic.run(tick)
        while not all(self._sending) and self._start_frames(tick):
            nic.run(tick)
        while nic.accesses:
            self._start_access(nic.accesses.popleft())
        if (wake_tick := nic.wake_tick) is not None:
            alarm_ns = (wake_tick if wake_tick > tick else tick + 1) * TICK_NS
            if alarm_ns < self._alarm_ns:
                self._alarm_ns = alarm_ns
                self._scheduler.alarm(alarm_ns, self._wake)

    def _wake(self) -> None:
        if self._alarm_ns <= self._scheduler.now_ns:
            self._alarm_ns = inf
            self._run()

    def _start_frames(self, tick: int) -> bool:
        """Whether any lane took an input."""
        taken = False
        for port, transmitter in enumerate(self.nic.transmitters):
            if not self._sending[port] and transmitter.ready:
                taken = True
                if frame := self.nic.transmit(port, tick):
                    self._send(port, frame.ljust(MIN_FRAME_BYTES, b"\0"))
        return taken

    def _send(self, port: int, frame: bytes) -> None:
        self._sending[port] = True
        if port in self._stalls:
            self._stalls[port].offer(frame)
            return
        free_ns = self._scheduler.now_ns + self._beats_ns(len(frame))
        if end := self.ends.at.get(port):
            end.send(frame)
        else:
            if wire := self.wires.get(port):
                wire.send(frame)
                free_ns = max(free_ns, wire.free_ns)
            self._capture(port, frame)
        self._scheduler.at(free_ns, self._sent, port)

    def _sent(self, port: int) -> None:
        if (end := self.ends.at.get(port)) and end.is_busy(partial(self._sent, port)):
            return
        self._sending[port] = False
        if self.nic.transmitters[port].ready:
            self._run()

    def _start_access(self, access: Access) -> None:
        bus = access.master, access.data is None
        asked_ns = self._scheduler.now_ns
        if access.master is not None and access.data is None:
            asked_ns = max(asked_ns, self._requester_free_ns)
            self._requester_free_ns = asked_ns + PACKET_CYCLES * self._cycle_ns
        start_ns = max(
            asked_ns + (self._read_ns if access.data is None else self._write_ns), self._bus_free_ns[bus]
        )
        self._bus_free_ns[bus] = end_ns = start_ns + self._beats_ns(access.length)
        self._scheduler.at(end_ns, self._finish_access, access)

    def _finish_access(self, access: Access) -> None:
        if access.data is None:
            data, whole = self.read(access.address, access.length)
            access.answer(data, error=not whole)
        else:
            access.answer(error=not self.write(access.address, access.data))
            if access.master is None:
                self._on_completion()
            else:
                if self.on_placed:
                    self.on_placed(access.length)
                if self.nic.pfc.owners:
                    self._note_waiting_bytes(access.master)
                    self.ends.freed(access.master)
        self._run()

    def _beats_ns(self, length_bytes: int) -> float:
        return -(-length_bytes // self._beat_bytes) * self._cycle_ns
