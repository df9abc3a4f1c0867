"""What the tests of the engine's blocks share."""

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_hw.protocol import PSN_BITS

CONFIG = NicConfig(
    ports=3, address_bits=16, qps=4, cqs=4, mpr=256, evs=16, wqes=8, immediates=4, lane_packets=2
)
FIRST_PSN = (1 << PSN_BITS) - 40
QUIET_CYCLES = 8
"""Longer than an owner's message to itself takes to come back."""


def psn(number):
    """The PSN of a QP's packet `number`."""
    return (FIRST_PSN + number) % (1 << PSN_BITS)


async def hold(bench, cycles, **inputs):
    """Set plain inputs, and let `cycles` pass."""
    for name, value in inputs.items():
        bench.set(name, value)
    await bench.cycles(cycles)


async def pulse(bench, name, **inputs):
    """Raise `name` for one cycle."""
    await hold(bench, 1, **{name: 1}, **inputs)
    bench.set(name, 0)


class Handlers:
    """Times an owner's handlers: the cycles between the tap of an input and that of the row it leaves."""

    def __init__(self, bench, owner, sources=None):
        self._bench, self._names = bench, sources or SOURCES[owner]
        self._taken, self._stored = bench.tap_port(owner), bench.tap_port(f"{owner}_state")
        self._running, self._finished, self._finished_in = None, [], 0
        bench.add(self)

    def tick(self, cycle):
        if self._stored.is_valid():
            name, start = self._running
            self._finished.append((name, cycle - start - 1))
            self._running, self._finished_in = None, cycle
        if self._taken.is_valid():
            self._running = self._names[self._taken.item()["source"]], cycle

    async def after(self, source, *items):
        """Send `items`, and return the source and the cycles of each handler until the owner is at rest."""
        source.send(*items)
        await source.drained()
        return await self.until_rest()

    async def until_rest(self):
        bench = self._bench
        await bench.cycles(QUIET_CYCLES)
        await bench.until(lambda: not self._running and bench.cycle > self._finished_in + QUIET_CYCLES)
        finished, self._finished = self._finished, []
        return finished
