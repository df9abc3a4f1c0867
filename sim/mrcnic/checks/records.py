"""What the RTL back end's `cpp/trace.h` records of a node, and handing that to both checks."""

import struct
from collections.abc import Iterator

from mrcnic_model.wire import BadFrame

from .lockstep.nic import NicChecker
from .lockstep.switch import SwitchChecker
from .pins import events
from .pins.adapter import RING_BUS, Adapter, RegisterAnswer, RegisterWrite

TAP, FRAME_IN, FRAME_OUT, MEMORY_READ, MEMORY_WRITE = 0, 1, 2, 3, 4
CAPTURE, PINS, REGISTER, ANSWER, CLOCK = 5, 6, 7, 8, 9
_HEADER = struct.Struct("<qB?hIQ")
"""The index is signed, so that `RING_MASTER` reads as `RING_BUS`."""
_SIZE_BYTES = 8


def headers(trace: bytes) -> Iterator[tuple[int, int, bool, int, int, int]]:
    """The cycle, kind, error flag, index, length and address of each record. The contents come first."""
    return _HEADER.iter_unpack(trace[int.from_bytes(trace[-_SIZE_BYTES:], "little") : -_SIZE_BYTES])


def feed(
    checker: NicChecker | SwitchChecker, monitor: Adapter | None, tap_names: list[str], trace: bytes
) -> None:
    """To the lock step's checker, and what the pins show to the monitor too."""
    end = 0
    for cycle, kind, error, index, length, address in headers(trace):
        start, end = end, end + length
        if kind == TAP:
            value = int.from_bytes(trace[start:end], "little") if length else address
            checker.tap(cycle, tap_names[index], value)
        elif kind == FRAME_IN:
            frame = BadFrame(trace[start:end]) if error else trace[start:end]
            checker.frame_in(cycle, index, frame)
            if monitor:
                monitor.see(events.FrameIn(cycle, index, frame))
        elif kind == FRAME_OUT:
            frame = trace[start:end]
            checker.frame_out(cycle, index, frame)
            if monitor:
                monitor.see(events.FrameOut(cycle, index, frame))
        else:
            assert monitor and isinstance(checker, NicChecker), "only a NIC has these"
            master, data = None if index == RING_BUS else index, trace[start:end]
            if kind == MEMORY_READ:
                checker.memory_read(cycle, master, address, data, error)
                monitor.see(events.MemoryRead(cycle, index, address, data, error))
            elif kind == MEMORY_WRITE:
                checker.memory_write(cycle, master, address, data, error)
                monitor.see(events.MemoryWrite(cycle, index, address, data, error))
            elif kind == REGISTER:
                monitor.see(RegisterWrite(cycle, address >> 32, address & 0xFFFF_FFFF))
            else:
                monitor.see(RegisterAnswer(cycle) if kind == ANSWER else events.Clock(cycle, address, error))
