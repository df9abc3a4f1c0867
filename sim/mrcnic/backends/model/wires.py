"""Each direction of a cable, and the faults that act on it."""

from collections.abc import Sequence
from random import Random

from mrcnic.backends.base import MAX_CONTROL_FRAME_BYTES, WIRE_OVERHEAD_BYTES
from mrcnic.network import Fault, FaultKind
from mrcnic_model.wire import Frame

from .recorder import PortRecorder
from .scheduler import ANYWHERE, Event, Scheduler

HOLDING_WIRES = (FaultKind.DUPLICATE, FaultKind.SLOW)
"""The faults that change when a wire is free."""
_BY_CHANCE = (FaultKind.LOSS, FaultKind.CORRUPT, FaultKind.DUPLICATE)
_LOSING = (FaultKind.BLACKHOLE, FaultKind.DOWN, FaultKind.FLAP, FaultKind.LOSS, FaultKind.BIT_ERRORS)
_FCS_BYTES = 4
_LONGEST_CNP_BYTES = 158


def _is_cnp(frame: Frame) -> bool:
    """By the UDP port and length and the opcode, counted from the end so that no outer header matters."""
    if frame.size > _LONGEST_CNP_BYTES:
        return False
    whole = bytes(frame)
    return whole[-38:-34] == b"\x12\xb7\0\x28" and whole[-32] == 0x81


class Faults:
    """Decides which frames the faults hit, and counts them."""

    def __init__(self, faults: Sequence[Fault] = (), seed: int = 0) -> None:
        self.hits = [0] * len(faults)
        self.last_data_drops_ns: list[float | None] = [None] * len(faults)
        self.frames_lost = 0
        self._faults = faults
        self._random = Random(seed)

    def apply(
        self, numbers: Sequence[int], frame: Frame, now_ns: float, gbps: float
    ) -> tuple[list[Frame], float, float, bool]:
        """The copies of a frame that arrive, their extra delay, the rate, and if it was lost or damaged."""
        copies, delay_ns, lost, damaged = 1, 0.0, False, False
        for number in numbers:
            fault = self._faults[number]
            if not fault.active(now_ns) or (lost and fault.kind is not FaultKind.SLOW):
                continue
            if fault.kind in _BY_CHANCE and self._random.random() >= fault.rate:
                continue
            if fault.kind is FaultKind.BIT_ERRORS and self._is_spared(frame, fault.rate):
                continue
            self.hits[number] += 1
            match fault.kind:
                case kind if kind in _LOSING:
                    lost = True
                    if frame.size > MAX_CONTROL_FRAME_BYTES:
                        self.last_data_drops_ns[number] = now_ns
                case FaultKind.CORRUPT:
                    frame, damaged = self._with_one_bit_flipped(frame), True
                case FaultKind.DUPLICATE:
                    copies = 2
                case FaultKind.REORDER:
                    delay_ns += self._random.uniform(0, fault.max_delay_ns)
                case FaultKind.SLOW:
                    gbps = min(gbps, fault.gbps)
        self.frames_lost += lost or damaged
        return [] if lost else [frame] * copies, delay_ns, gbps, lost or damaged

    def _is_spared(self, frame: Frame, ber: float) -> bool:
        return self._random.random() < (1 - ber) ** (8 * (frame.size + _FCS_BYTES))

    def _with_one_bit_flipped(self, frame: Frame) -> Frame:
        damaged = bytearray(bytes(frame))
        damaged[self._random.randrange(frame.size)] ^= 1 << self._random.randrange(8)
        return Frame(bytes(damaged))


class Inlet:
    """Where a wire ends. As it stands, it ignores what comes."""

    def __init__(self, node: int = ANYWHERE) -> None:
        self.node = node

    def expect(self, frame: Frame, first_ns: float, byte_ns: float) -> None:
        """Is told, ahead of time, when a frame's first byte will arrive, and the nanoseconds of each."""


class Wire:
    """Carries one frame at a time, and is free again at `free_ns`.

    Frames that a fault brings too close together arrive one after the other.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        receiver: Inlet,
        gbps: float,
        delay_ns: float,
        faults: Faults | None = None,
        fault_numbers: Sequence[int] = (),
        cnp_delay_ns: float = 0,
    ) -> None:
        self.scheduler, self.receiver = scheduler, receiver
        self.near: PortRecorder | None = None
        self.far: PortRecorder | None = None
        self.free_ns = 0.0
        self._gbps, self._byte_ns, self._delay_ns = gbps, 8 / gbps, delay_ns
        self._faults = faults if fault_numbers or cnp_delay_ns else None
        self._fault_numbers, self._cnp_delay_ns = fault_numbers, cnp_delay_ns
        self._received_ns = 0.0

    def send(self, frame: Frame) -> None:
        """No node may run ahead under `HOLDING_WIRES`."""
        if self.scheduler.is_ahead:
            self.free_ns = self.scheduler.now_ns + (frame.size + WIRE_OVERHEAD_BYTES) * self._byte_ns
            self.scheduler.defer(_Passage(self, frame))
        else:
            self.free_ns = self.carry(frame)

    def carry(self, frame: Frame) -> float:
        """Take it to the far end, and say when the next may follow."""
        now_ns, wire_bytes, lost = self.scheduler.now_ns, frame.size + WIRE_OVERHEAD_BYTES, False
        if self._faults is None:
            free_ns, first_ns = now_ns + wire_bytes * self._byte_ns, now_ns + self._delay_ns
            if self.far is not None:
                self.far.received(frame, first_ns)
            self.receiver.expect(frame, first_ns, self._byte_ns)
        else:
            copies, delay_ns, gbps, lost = self._faults.apply(self._fault_numbers, frame, now_ns, self._gbps)
            if self._cnp_delay_ns and _is_cnp(frame):
                delay_ns += self._cnp_delay_ns
            free_ns = now_ns + (len(copies) or 1) * wire_bytes * (8 / gbps)
            for copy in copies:
                arrival = _Arrival(self, copy, 8 / gbps)
                self.scheduler.post(now_ns + self._delay_ns + delay_ns, self.receiver.node, arrival)
        if self.near is not None:
            self.near.sent(frame, now_ns, lost)
        return free_ns

    def arrive(self, frame: Frame, byte_ns: float) -> None:
        first_ns = max(self.scheduler.now_ns, self._received_ns)
        self._received_ns = first_ns + (frame.size + WIRE_OVERHEAD_BYTES) * byte_ns
        if self.far is not None:
            self.scheduler.in_turn(self.far.received, frame, first_ns)
        self.receiver.expect(frame, first_ns, byte_ns)


class _Passage(Event):
    __slots__ = ("_frame", "_wire")

    def __init__(self, wire: Wire, frame: Frame) -> None:
        self._wire, self._frame = wire, frame

    def happen(self) -> None:
        self._wire.carry(self._frame)


class _Arrival(Event):
    __slots__ = ("_byte_ns", "_frame", "_wire")

    def __init__(self, wire: Wire, frame: Frame, byte_ns: float) -> None:
        self._wire, self._frame, self._byte_ns = wire, frame, byte_ns

    def happen(self) -> None:
        self._wire.arrive(self._frame, self._byte_ns)
