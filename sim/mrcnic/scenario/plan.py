"""A scenario with every name and default resolved. Settings are in physical units, not register values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from math import inf
from typing import Any, Literal

from mrcnic.network import Endpoint, FaultKind, Network
from mrcnic.scenario.trace import Trace
from mrcnic_firmware import Congestion, Dcqcn, Pfc, QpOptions, UetOptions
from mrcnic_firmware.controller import Routing, Srh, encapsulation_bytes
from mrcnic_firmware.pfc import Lossless
from mrcnic_firmware.rules import Rule
from mrcnic_firmware.switch import Schedule
from mrcnic_hw.abi.cbfc import Cbfc, Channel
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import ControllerSettings
from mrcnic_hw.abi.llr import Llr
from mrcnic_hw.abi.options import NicOptions
from mrcnic_hw.abi.switch import CELL_BYTES, SwitchConfig, cells

MAX_WRITE_BYTES = 1 << 31
SHARE_UNIT_BYTES = 128
ELEMENT_BYTES = 4
"""Of a collective's array."""
DEFAULT_CLASS = "default"

Balancer = Literal["skip", "oblivious", "recycle", "single"]
TriggerKind = Literal["oneshot", "multishot", "barrier"]


@dataclass(frozen=True, kw_only=True)
class Job:
    """The `[workload]` or a `[[job]]`."""

    name: str
    kind: str
    hosts: tuple[int, ...]
    """In the order of their ranks."""
    start_ns: float
    bytes: int
    """Of a collective's whole array, or else of each flow if they are alike."""
    iterations: int
    compute_ns: float = 0
    """Between two iterations."""
    load: float | None = None
    """That random arrivals are asked to offer. None for a job of another kind."""
    duration_ns: float = 0
    """For how long they arrive."""


@dataclass(frozen=True, slots=True)
class Step:
    """A collective's flow carries a piece of the sender's array to the same place in the receiver's."""

    iteration: int
    offset: int
    adds: bool
    """Otherwise it replaces what is there."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Flow:
    """Bytes to write from one host to another. Code refers to a flow by its index in `Plan.flows`."""

    id: int
    """The number shown to the user. The messages of one htsim connection share theirs."""
    src: int
    dst: int
    bytes: int
    connection: int = 0
    """An index into `Plan.connections`."""
    start_ns: float = 0
    """Applies only to a flow without a `trigger` or an `operation`."""
    trigger: int | None = None
    send_done_trigger: int | None = None
    recv_done_trigger: int | None = None
    message_bytes: int = MAX_WRITE_BYTES
    immediate: bool = False
    """Post every write as a WriteIMM."""
    job: int | None = None
    """An index into `Plan.jobs`."""
    step: Step | None = None
    operation: int | None = None
    """The send of `Plan.trace` that starts it."""
    transport: str = "mrc"
    traffic_class: str | None = None
    """A name in `Plan.classes`. None is the default class."""
    further_connections: tuple[int, ...] = ()
    """Those that carry a share of it beside `connection`."""
    pool: tuple[int, ...] = ()
    """If it has any, it takes an idle one of these connections when it starts, in place of `connection`."""

    def shares(self) -> list[tuple[int, "Flow"]]:
        """What each of its connections carries, and from which offset. Short flows leave some idle."""
        if not self.further_connections or not self.bytes:
            return [(0, self)]
        connections = (self.connection, *self.further_connections)
        size = -(-self.bytes // (len(connections) * SHARE_UNIT_BYTES)) * SHARE_UNIT_BYTES
        return [
            (at, replace(self, connection=each, bytes=min(size, self.bytes - at), further_connections=()))
            for each, at in zip(connections, range(0, self.bytes, size), strict=False)
        ]

    @property
    def write_count(self) -> int:
        return max(1, -(-self.bytes // self.message_bytes))

    def writes(self) -> Iterator[tuple[int, int]]:
        """The offset and length of each write. A flow of no bytes is one empty write."""
        last = (self.write_count - 1) * self.message_bytes
        whole = zip(range(0, last, self.message_bytes), repeat(self.message_bytes))
        return chain(whole, [(last, self.bytes - last)])


@dataclass(frozen=True)
class Connection:
    """A QP on host `a` joined to one on host `b`, with `a < b`. It carries flows in both directions."""

    a: int
    b: int
    transport: str = "mrc"
    traffic_class: str = DEFAULT_CLASS

    def peer_of(self, host: int) -> int:
        return self.a + self.b - host


@dataclass(frozen=True, slots=True)
class Trigger:
    id: int
    kind: TriggerKind
    count: int = 1
    """The signals that a barrier waits for."""
    signals: tuple[int, ...] = ()
    """The triggers that a barrier signals in its turn."""
    delay_ns: float = 0
    """From a barrier's last signal until it fires."""


@dataclass(frozen=True, kw_only=True)
class QpSettings:
    """The same for every QP."""

    options: QpOptions
    """Of MRC, with every default filled in."""
    ip: int
    pmtu: int
    evs: int
    """Entropy values in use, on all ports together: a multiple of the number of planes."""
    min_active_evs: int
    denied_ports: tuple[int, ...]
    nic: NicOptions


@dataclass(frozen=True, kw_only=True)
class TrafficClass:
    name: str
    dscp: int | None = None
    """The default class has every DSCP that no other has."""
    level: int = 0
    weight: float = 1
    priority: int | None = None
    """Of PFC, if it is lossless."""
    trim: bool = False


@dataclass(frozen=True, kw_only=True)
class ClassSettings:
    """One class at one switch port."""

    queue_bytes: int
    """If it is lossless, the most that the input holds."""
    ecn_bytes: tuple[int, int]
    ecn_probability: float
    lossless: Lossless | None


@dataclass(frozen=True, kw_only=True)
class RoceSettings:
    """For NICs that are built with `roce`."""

    options: QpOptions
    """Of RC, with every default filled in."""
    dcqcn: Dcqcn
    pfc: Pfc | None
    crowded_bytes: int
    """With `pfc`, a lane that holds more than this pauses its peer."""


@dataclass(frozen=True, kw_only=True)
class PortSettings:
    """The output queues of one switch port."""

    data_queue_bytes: int
    ecn_min_bytes: int
    ecn_max_bytes: int
    control_queue_bytes: int
    trim: bool
    last_hop: bool
    link: int
    """The index in `Network.links` of the port's cable."""
    classes: tuple[ClassSettings, ...] = ()
    """For each of `Plan.classes` but the default. A slow fault leaves these alone."""


@dataclass(frozen=True, kw_only=True)
class SwitchPlan:
    config: SwitchConfig
    ports: tuple[PortSettings, ...]
    """One for each cabled port, while no link is slowed."""
    csig_interval_ns: float = 0
    rules: tuple[Rule | None, ...] = ()
    """If it has any, a place for each of the scenario's."""
    arn_period_cycles: int = 0
    schedule: Schedule | None = None


def edge_ports_of(ports: Sequence[PortSettings]) -> int:
    """Those up to the last that leads to a host."""
    return max((number + 1 for number, port in enumerate(ports) if port.last_hop), default=0)


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    seed: int
    settings: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)
    """The scenario's keys and values, for the results."""
    network: Network
    idle_hosts: int = 0
    """Those of the fabric that `network` leaves out."""
    routing: Routing
    srh: Srh
    planner: bool
    trim_bytes: int
    reroute_ns: float
    """How long switches or the planner take to hear of a distant link that is slow or down."""
    flows: tuple[Flow, ...]
    connections: tuple[Connection, ...]
    triggers: tuple[Trigger, ...]
    jobs: tuple[Job, ...]
    memory_latency_ns: float
    clock_mhz: float
    """Assumed, not routed."""
    nic: NicConfig
    qp: QpSettings
    nscc: Congestion
    controllers: Mapping[str, ControllerSettings] = field(default_factory=dict, hash=False)
    """The settings of the controller that `nic.cc` names, unless every NIC has that."""
    classes: tuple[TrafficClass, ...]
    """In the order of their numbers in the switches."""
    pfc_watchdog_ns: float
    switches: tuple[SwitchPlan, ...]
    """In the order of `network.switches`."""
    roce: RoceSettings | None = None
    uet: UetOptions | None = None
    """For NICs that are built with `uet`, with every default filled in."""
    llr: Llr | None = None
    cbfc: Cbfc | None = None
    channels: tuple[Channel, ...] = ()
    """Under `cbfc`, one for each lossless class."""
    trace: Trace | None = field(default=None, repr=False)
    end_ns: float = inf
    """When the run stops, whatever is left."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the input was read."""

    def options_for(self, transport: str) -> QpOptions:
        own = self.roce.options if self.roce and transport == self.roce.options.transport else self.qp.options
        suited = (each for each in self.controllers.values() if not each.objection(transport))
        return replace(own, transport=transport, congestion=next(suited, own.congestion))

    def profile_of(self, controller: str) -> Any:
        """Its settings, or None if the NICs do not use it."""
        return {"nscc": self.nscc, "dcqcn": self.roce and self.roce.dcqcn, **self.controllers}.get(controller)

    def port_settings(self, port: Endpoint, time_ns: float) -> PortSettings:
        """A switch port's settings at a time: a slow fault scales them with its link while it lasts."""
        settings = self.switches[port.node - self.network.hosts].ports[port.port]
        share = self.link_gbps(settings.link, time_ns) / self.network.links[settings.link].gbps
        if share == 1:
            return settings
        outer_bytes = cells(encapsulation_bytes(self.routing, self.srh)) * CELL_BYTES
        two_packets = min(settings.data_queue_bytes, 2 * (self.qp.pmtu + 128 + outer_bytes))
        return replace(
            settings,
            data_queue_bytes=max(round(settings.data_queue_bytes * share), two_packets),
            ecn_min_bytes=round(settings.ecn_min_bytes * share),
            ecn_max_bytes=round(settings.ecn_max_bytes * share),
        )

    def link_gbps(self, link: int, time_ns: float) -> float:
        """A link's rate at a time: that of the slowest fault on it, or else its own."""
        slowed = (
            fault.gbps
            for fault in self.network.faults
            if fault.kind is FaultKind.SLOW
            and fault.from_ns <= time_ns < fault.until_ns
            and link in fault.links
        )
        return min(slowed, default=self.network.links[link].gbps)

    def port_changes_ns(self) -> list[float]:
        """The times after 0, in order, at which `port_settings` may change."""
        slow = [fault for fault in self.network.faults if fault.kind is FaultKind.SLOW]
        edges = {edge for fault in slow for edge in (fault.from_ns, fault.until_ns)}
        return sorted(edges - {0, float("inf")})
