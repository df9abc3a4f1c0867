"""Priority flow control at one port. Times are in cycles, and may have fractions."""

from math import inf
from typing import NamedTuple

from mrcnic_hw.abi.classes import PRIORITIES, QUANTUM_FRACTION_BITS
from mrcnic_model import wire


def pause_frame(source_mac: int, quanta: dict[int, int]) -> bytes:
    """It pauses each priority in `quanta` for so long. 0 lets it go on."""
    each = tuple(quanta.get(priority, 0) for priority in range(PRIORITIES))
    return wire.Pause(source_mac.to_bytes(6), sum(1 << priority for priority in quanta), each).pack()


def read_pause(frame: bytes) -> dict[int, int] | None:
    """The quanta for each priority that it names, or None if it is no pause frame."""
    pause = wire.Pause.unpack(frame)
    return pause and {at: time for at, time in enumerate(pause.quanta) if pause.enabled >> at & 1}


class Account:
    """The cells of one class that one input holds, and what its neighbour has been told of them."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.held = 0
        self.crowded = False
        """Its edge wants the host paused."""
        self.told = False
        self.refresh_at = inf

    def configure(self, fields: dict[str, int], capacity_cells: int) -> None:
        self.limit = min(fields["data_limit_cells"], capacity_cells)
        self.lossless, self.priority = bool(fields["lossless"]), fields["priority"]
        self.xoff, self.xon = fields["xoff_cells"], fields["xon_cells"]
        self.pause_quanta, self.refresh_cycles = fields["pause_quanta"], fields["refresh_cycles"]
        self._quantum = fields["quantum_cycles"]

    @property
    def wanted(self) -> bool:
        return self.lossless and (self.crowded or self.held > (self.xon if self.told else self.xoff))

    def due(self, now: float) -> bool:
        return self.wanted != self.told or (self.told and now >= self.refresh_at)

    def cycles_of(self, quanta: int) -> int:
        return -(-quanta * self._quantum >> QUANTUM_FRACTION_BITS)


class Timer:
    """Whether one class of one output is paused. It works out what has happened whenever it is asked."""

    def __init__(self, counters: dict[str, int]) -> None:
        self.storm_cycles: float = inf
        self.recovery_cycles = 1
        self._counters = counters
        self._since = self._counted = self._until = -inf
        self._storm_until: float | None = None

    @property
    def next_change(self) -> float:
        """When the pause ends, if no other comes."""
        return min(self._until, self._since + self.storm_cycles) if self._until > -inf else -inf

    @property
    def paused_until(self) -> float:
        """When the latest pause ends or ended."""
        return self._until

    def paused(self, now: float) -> bool:
        self.advance(now)
        return now < self._until

    def pause(self, now: float, cycles: int) -> None:
        self.advance(now)
        if self._storm_until is None:
            if now > self._until:
                self._since = self._counted = now
            self._until = now + cycles
        elif cycles:
            self._storm_until = now + self.recovery_cycles

    def advance(self, now: float) -> None:
        if self._counted < self._until:
            storm_at = self._since + self.storm_cycles
            end = max(min(now, self._until, storm_at), self._counted)
            self._counters["paused_cycles"] += int(end) - int(self._counted)
            self._counted = end
            if end == storm_at:
                self._counters["pause_storms"] += 1
                self._until, self._storm_until = -inf, end + self.recovery_cycles
        if self._storm_until is not None and now >= self._storm_until:
            self._counters["storm_recoveries"] += 1
            self._storm_until = None


class Pause(NamedTuple):
    """A pause frame that has been admitted: the cycles for each timer that it concerns."""

    cycles: dict[Timer, int]

    def apply(self, now: float) -> None:
        for timer, cycles in self.cycles.items():
            timer.pause(now, cycles)
