"""What all state owners have in common."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from sys import intern
from typing import Any, ClassVar

from mrcnic_hw.abi.commands import QP_CONTEXT
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import serving
from mrcnic_hw.abi.nic import NIC_REGISTERS, nic_registers
from mrcnic_hw.abi.trace import SOURCES
from mrcnic_model.lib.fields import Bank
from mrcnic_model.lib.memory import Access
from mrcnic_model.lib.pace import Pace
from mrcnic_model.lib.queue import Queue
from mrcnic_model.lib.regions import RegionTable
from mrcnic_model.lib.settings import Fields, reset_fields
from mrcnic_model.lib.station import Station
from mrcnic_model.lib.timers import Timers
from mrcnic_model.lib.wqes import Wqes
from mrcnic_model.wire import Payload

_TRANSPORT_CODES = 1 << QP_CONTEXT.fields["transport"].bits


@dataclass(slots=True)
class Sampled:
    """What an owner saw as it took an input. Each looks only at the fields that its tap has."""

    time: int = 0
    """In ticks, 32 bits."""
    room: int = 0
    """For the paths a mask of ports. For the others, whether the next queue has room."""
    up: int = 0
    """The usable ports. For the endpoint, those with carrier."""
    port: int = 0
    """Which lane's queue, when the source is `lane`."""
    overrun: int = 0
    no_buffer: int = 0
    crowded: int = 0
    dark: int = 0
    """The port has no carrier."""
    overfilled: int = 0
    """For the paths, the ports that were given a packet without having room, and have had none since."""
    free_records: int | None = None
    """The free blocks of the RTL's pool of PSN records. It is `settled` unless some are on their way back."""
    settled: int = 0
    again: int = 0
    """The requester's last turn goes on."""
    brisk: int = 0
    """For the fetcher: more than one message has been ending in each tick."""


def lowest_port(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


class NotPending(Exception):
    """An owner was told to take an input that it does not have, or cannot take yet. The argument says why."""


@dataclass(slots=True, eq=False)
class Ends:
    """As much of a transport as the other owners see."""

    requester: "Owner"
    doors: dict[str, Queue]
    complete: Callable[[Any, Fields], None]


class Shared:
    """The queues between one NIC's owners, and the little else that more than one of them sees."""

    def __init__(self, config: NicConfig) -> None:
        self.config = config
        self.registers = Bank({each.name: reset_fields(each) for each in NIC_REGISTERS})
        """The `Fields` of each that software can read and write."""
        self.enabled, self.denied_ports = False, 0
        """Two of those, which are asked for most often."""
        self._station: Station | None = None
        self.store("control", self.registers.control)
        self._address_bits = config.address_bits
        self.transports: list[Ends] = []
        """By number."""
        codes, in_band = list(config.transport_codes), config.in_band
        self._numbers = [
            codes.index(code) if code in codes else len(codes) - 1 for code in range(_TRANSPORT_CODES)
        ]
        self.banded = frozenset(code for code, number in enumerate(self._numbers) if number == in_band)
        """The values of a QP's `transport` with which its contexts open in band."""
        self.serving: list[Ends] = []
        """For each QP, the transport with which it was last enabled."""
        self.regions = RegionTable(config.regions)
        """The dispatch's, for the peers' writes."""
        self.timers: list[Timers] = []
        self.paused = [0] * config.ports
        """For each port, a mask of priorities."""
        self.report: dict[str, int] = {}
        """The fields of every register that `QUERY_QP` fills."""
        self.ev_report: dict[str, int] = {}
        self.interrupt = False
        self.counters = dict.fromkeys(nic_registers(config).counters, 0)
        self.accesses = Queue()
        self.wqes = Wqes(config.wqe_pool)
        self.message_ends = Pace()
        self.queues: dict[tuple[str, str], Queue] = defaultdict(Queue)
        """By the name of the owner that takes from it, and the source."""

    def store(self, name: str, fields: Fields) -> None:
        """Software has written that register."""
        setattr(self.registers, name, fields)
        self._station = None
        self.enabled = bool(self.registers.control.enabled)
        self.denied_ports = self.registers.fabric.denied_ports

    @property
    def station(self) -> Station:
        if self._station is None:
            self._station = Station(self.registers, has_vlan=bool(self.config.vlan))
        return self._station

    def signals(self, controls: str) -> list[Queue]:
        """For each value of a QP's `cc`, where its signals go."""
        return [self.queues[f"cc_{name}", "signal"] for name in serving(self.config, controls)]

    def transport_of(self, context: Fields) -> int:
        """The number of a QP's transport. The last also stands for any that the NIC lacks."""
        return self._numbers[context.transport]

    def is_paused(self, context: Fields, port: int) -> bool:
        """Whether that QP's requests must wait on that port."""
        mask = self.paused[port]
        return bool(mask and context.pausable and mask >> context.priority & 1)

    def access(self, master: int | None, qp: int, address: int, length: int, data: Payload | None) -> Access:
        """Start a read, or with `data` a write."""
        if address >> self._address_bits:
            address %= 1 << self._address_bits
        access = Access(master, qp, address, length, data)
        self.accesses.append(access)
        return access


class Owner:
    """Takes one input at a time, from one queue for each source.

    The method `on_SOURCE(message, sampled)` handles an input. If the owner shows its state, the method
    returns the row that it worked on. A source named `lane` has a queue for each port: `lane0` and so on.
    """

    KIND: ClassVar[str]
    INPUTS: ClassVar[tuple[str, ...]] = ()
    """Its sources, unless `SOURCES` has those of its `KIND`."""

    def __init__(self, shared: Shared, port: int | str | None = None, sources: tuple[str, ...] = ()) -> None:
        self.name = self.KIND if port is None else f"{self.KIND}{port}"
        self.sources = sources or SOURCES.get(self.KIND, self.INPUTS)
        self.inputs: dict[str, tuple[Queue, Callable[[Any, Sampled], Any]]] = {}
        self._shared = shared
        self._config = shared.config
        self._registers = shared.registers
        self._counters = shared.counters
        for source in self.sources:
            take = getattr(self, intern(f"on_{source}"))
            for name in (
                [f"lane{lane}" for lane in range(shared.config.ports)] if source == "lane" else [source]
            ):
                self.inputs[name] = shared.queues[self.name, name], take

    def may_hold(self, qp: int) -> bool:
        """Whether that QP may have blocks of this owner's pool while the NIC is at rest."""
        return False

    def put(self, source: str, message: Any) -> None:
        self.inputs[source][0].append(message)

    def step(self, source: str, sampled: Sampled) -> Any:
        """Take the next input from that source, and return the row to show, if any."""
        if source == "lane":
            source = f"lane{sampled.port}"
        known = self.inputs.get(source)
        if known is None or not known[0]:
            raise NotPending("empty")
        return known[1](known[0].popleft(), sampled)
