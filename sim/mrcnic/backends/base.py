"""What every back end offers to the run that drives it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from mrcnic.backends.recording import Track
from mrcnic.backends.waves import Waves
from mrcnic.network import Network
from mrcnic_firmware.device import Device, RegisterBus
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.switch import SwitchConfig

WIRE_OVERHEAD_BYTES = 24
"""Preamble, FCS and inter-frame gap, which a link charges for each frame."""
MIN_FRAME_BYTES = 60
MAX_CONTROL_FRAME_BYTES = 256
"""A longer frame is a data packet."""
MAX_MEMORY_BYTES = 1 << 30


@dataclass(frozen=True)
class OpenPort:
    """A port that no link uses, and that faces the caller through a `Plug`."""

    host: int
    """Or a switch, by its number as a node."""
    port: int
    gbps: float


@dataclass(frozen=True)
class Setup:
    network: Network
    nic: NicConfig
    switches: tuple[SwitchConfig, ...]
    """One for each of `network.switches`."""
    clock_mhz: float
    memory_latency_ns: float
    seed: int
    """Decides which frames the faults hit."""
    out_dir: Path
    """Where captures and waves go."""
    captures: tuple[int, ...] = ()
    waves: Waves | None = None
    check: bool = False
    checks_lag: bool = False
    """They may fail late, so that `jobs` other processes can run them, unless the NIC has a plug-in."""
    announce: Callable[[str], None] = lambda message: None
    """Told of anything slow before it starts, such as a compilation."""
    open_ports: tuple[OpenPort, ...] = ()
    track_cells: int = 0
    """The most cells of each `Track`. With 0 nothing is recorded."""
    jobs: int | None = 1
    """The RTL back end's threads. None is one for each processor."""

    @property
    def memory(self) -> range:
        """That of each host. The rest of the NIC's bus is left for its buffers."""
        return range(min(MAX_MEMORY_BYTES, 1 << self.nic.address_bits - 1))


def require_memory(memory: range, address: int, length: int) -> None:
    if not memory.start <= address <= memory.stop - length:
        raise ValueError(f"{length} bytes at {address:#x} are not all in the host's memory")


@dataclass(frozen=True)
class SinkReport:
    missing_bytes: int
    wrong_bytes: int


class OutsideMemory(Protocol):
    """Memory that a caller keeps. Its methods run in the middle of a cycle, and must not raise."""

    def read(self, address: int, length: int) -> tuple[bytes, int]:
        """The bytes, with zeros for those that cannot be read, and how many can."""

    def write(self, address: int, data: bytes) -> int:
        """How many bytes were written."""


class Host(Device, Protocol):
    """A device whose large buffers are generated and checked as they stream, and take no memory.

    Such buffers lie above `memory`. Byte `i` of the pattern `seed` is byte `i % 8` of the little-endian
    word `splitmix64(seed * 2**32 + i // 8)`.
    """

    def add_source(self, address: int, length: int, seed: int) -> None: ...

    def add_sink(self, address: int, length: int, seed: int) -> None: ...

    def sink_report(self, address: int) -> SinkReport: ...

    def remove_buffer(self, address: int) -> None:
        """The source or sink that begins there."""

    def attach(self, outside: OutsideMemory) -> None:
        """Send every access above `memory` there, in place of the sources and sinks."""

    @property
    def stray_bytes(self) -> int:
        """Bytes that the NIC wrote outside `memory` and every sink. All such addresses are guards."""


class _Absent:
    stray_bytes = 0

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a host in `Network.absent_hosts` is not built, so it has no {name}")


ABSENT: Any = _Absent()
"""What stands in `Simulation.hosts` for a host that is not built."""


class Plug(Protocol):
    """The far end of a cable of no length. It starts with carrier."""

    def send(self, frame: bytes) -> None:
        """Start the frame now, or once those sent before it have left. A `BadFrame` ends with `tuser`."""

    def take(self) -> list[tuple[float, bytes]]:
        """The frames that have ended since the last call, each with the time in ns at which it began."""

    def set_carrier(self, up: bool) -> None:
        """Change what the NIC is told. Frames still pass, so that one sent in vain can be seen."""

    def set_ready(self, ready: bool) -> None:
        """Hold a NIC's `tready` low, or let it follow the wire again."""


@dataclass(frozen=True)
class Statistics:
    cycles: int
    """Of the core clock since time 0."""
    fault_hits: tuple[int, ...]
    """For each fault, the frames that it acted on."""
    last_data_drops_ns: tuple[float | None, ...]
    """For each fault, when it last dropped a frame longer than `MAX_CONTROL_FRAME_BYTES`."""
    frames_lost: int
    """Frames that faults removed or damaged."""
    checked_events: int
    """Inputs given to the model under `Setup.check`."""
    checks_cpu_s: float = field(default=0, compare=False)
    """What the checks took in other processes."""


class Simulation(Protocol):
    """A running network. Under `Setup.check` any call may raise one of `mrcnic.checks.CHECK_FAILURES`."""

    @property
    def hosts(self) -> Sequence[Host]:
        """By their numbers. Those in `Network.absent_hosts` cannot be used."""

    @property
    def switches(self) -> Sequence[RegisterBus]: ...

    @property
    def plugs(self) -> Sequence[Plug]:
        """One for each of `Setup.open_ports`."""

    @property
    def now_ns(self) -> float:
        """Time since `start`."""

    @property
    def evaluations(self) -> int:
        """The back end's own work so far: the cycles of each node on the RTL, and events on the model."""

    def start(self) -> None:
        """End the set-up: finish the posted register writes, and call this time 0."""

    def advance(self, until_ns: float) -> list[int]:
        """Run until that time, or until a completion is written. Return the hosts that got one."""

    def let_pass(self, host: int, count: int) -> None:
        """`advance` need not stop for the host's next so many good send completions, but reports them."""

    def settle(self, limit_ns: float) -> bool:
        """Run until nothing moves and no timer runs, for at most `limit_ns`, and say whether it came to that.

        If it did, under `Setup.check` the model must have nothing pending.
        """

    def await_checks(self) -> None:
        """Under `Setup.checks_lag`, raise what they would have raised by now without it."""

    def read_together(self, addresses: Sequence[Sequence[int]]) -> list[list[int]]:
        """Those registers of each present host and then of each switch, in as little time as can be."""

    def statistics(self) -> Statistics: ...

    def tracks(self) -> Iterable[Track]:
        """What was recorded. Call it once, at the end."""

    def close(self) -> None:
        """Finish the files and free everything."""
