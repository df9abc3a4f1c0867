"""One served host: its NIC, and the program that has claimed it."""

import errno
import socket
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle

from mrcnic.backends.base import Simulation
from mrcnic.frontends.serve.control.controller import Controller
from mrcnic.frontends.serve.errors import Refusal
from mrcnic.frontends.serve.memory import ProgramMemory
from mrcnic.frontends.serve.registers import SharedRegisters, View
from mrcnic.frontends.serve.routes import Routes
from mrcnic.run.devices import open_nic
from mrcnic.scenario import Plan
from mrcnic_firmware.events import EventQueue
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.nic import NIC_REGISTERS
from mrcnic_hw.abi.records import QUEUE_STRIDE_LOG
from mrcnic_hw.abi.rings import CQE

KEPT_EVENTS = 4096
_OWN_EVENT_ENTRIES = 512
_PROBE_IDS = range(1 << 15, 1 << 16)
_LOOKS = 2
"""The interrupt follows its cause by a few cycles, so it is looked for after this slice and the next."""
_CQ_DOORBELL = NIC_REGISTERS["cq_doorbell"]


@dataclass
class Received:
    """The payload that a NIC has placed in its program's memory."""

    bytes: int = 0
    first_ns: float = 0
    last_ns: float = 0
    first_bytes: int = 0

    def add(self, count: int, now_ns: float) -> None:
        if not self.bytes:
            self.first_ns = now_ns
        if now_ns == self.first_ns:
            self.first_bytes += count
        self.bytes += count
        self.last_ns = now_ns

    def __str__(self) -> str:
        span_ns = self.last_ns - self.first_ns
        if not span_ns:
            return f"{self.bytes:,} bytes"
        gbps = 8 * (self.bytes - self.first_bytes) / span_ns
        return f"{self.bytes:,} bytes in {span_ns / 1000:,.1f} us of simulated time ({gbps:,.2f} Gb/s)"


class ServedHost:
    """The `OutsideMemory` of its NIC, so it sees every completion and event on the way to the program."""

    def __init__(self, plan: Plan, simulation: Simulation, routes: Routes, number: int) -> None:
        self.number = number
        self.name = plan.network.node_name(number)
        self._plan, self._simulation = plan, simulation
        self._bus = simulation.hosts[number]
        self.memory = ProgramMemory(range(self._bus.memory.stop, 1 << plan.nic.address_bits))
        self.received = Received()
        self._claims = 0
        self._interrupts: socket.socket | None = None
        self._looks = 0
        self.listeners: dict[object, deque[bytes]] = {}
        """For each client, the events that it has yet to ask for."""
        self._probe_ids = cycle(_PROBE_IDS)
        self.controller = Controller(plan, routes, number)
        self._bus.attach(self)
        self.clear()

    @property
    def claimed(self) -> bool:
        return self._interrupts is not None

    def claim(self, file: int) -> tuple[int, socket.socket]:
        """Keep the program's memory. Return the number of earlier claims, and its interrupt line."""
        if self.claimed:
            raise Refusal(errno.EBUSY)
        self._interrupts, theirs = socket.socketpair()
        self._interrupts.setblocking(False)
        self.memory.open(file)
        self.received = Received()
        self._claims += 1
        return self._claims - 1, theirs

    def release(self) -> None:
        """From now on the NIC reaches nothing of the program."""
        if self._interrupts:
            self._interrupts.close()
            self.memory.close()
        self._interrupts, self._looks = None, 0

    def clear(self) -> None:
        """Fail every QP, empty the tables and provision the NIC as the scenario and any controller say."""
        open_nic(self._plan, self._simulation, self.number)
        self._own_events = EventQueue(Hardware(self._bus), _OWN_EVENT_ENTRIES).ring
        self.registers = SharedRegisters(self._bus, self._plan.nic)
        self.controller.take_over(self.registers)

    def probe(self, view: View) -> int:
        """Send an EV probe by those arguments, and return its id."""
        self.registers.probe(view, probe_id := next(self._probe_ids))
        return probe_id

    def write_register(self, view: View, address: int, value: int) -> None:
        self.registers.write(view, address, value)
        if address % (1 << QUEUE_STRIDE_LOG) == _CQ_DOORBELL.offset and _CQ_DOORBELL.unpack(value)["arm"]:
            self._looks = _LOOKS

    def pass_on_interrupt(self) -> bool:
        """Whether it used the NIC's registers. The program acknowledges the interrupt."""
        if not (self._looks and self._interrupts):
            return False
        self._looks -= 1
        if NIC_REGISTERS["interrupt"].read(self._bus.read_register)["pending"]:
            with suppress(OSError):  # The line is full, or the program does not listen to it.
                self._interrupts.send(b"!")
        return True

    def pass_on_own_events(self) -> bool:
        """Empty the event ring of a host that has no program. Return whether that used the registers."""
        entries = [] if self.claimed else [CQE.to_bytes(**entry) for entry in self._own_events.drain()]
        for events in self.listeners.values():
            events.extend(entries)
        return bool(entries)

    def read(self, address: int, length: int) -> tuple[bytes, int]:
        return self.memory.read(address, length)

    def write(self, address: int, data: bytes) -> int:
        written = self.memory.write(address, data)
        if len(data) == CQE.size_bytes and any(address in ring for ring in self.registers.cq_rings.values()):
            self._looks = _LOOKS
            if (entry := CQE.from_bytes(data))["event"]:
                self.controller.on_event(entry)
                for events in self.listeners.values():
                    events.append(data)
        elif written:
            self.received.add(written, self._simulation.now_ns)
        return written
