"""A whole network of timed models."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf

from mrcnic.backends.base import ABSENT, Setup, Statistics
from mrcnic.backends.recording import Measure, Track
from mrcnic.capture import capture_path
from mrcnic.network import Endpoint, FaultKind, Link
from mrcnic_hw.abi.controllers import BUILT_IN

from .host import TRANSMIT_CYCLES, TimedHost
from .plug import ModelPlug
from .recorder import HostRecorder, PortRecorder, Recorder, SwitchRecorder
from .scheduler import Goal, Scheduler
from .switch import TimedSwitch
from .wires import HOLDING_WIRES, Faults, Wire

MANY_HOSTS = 96


class _Completions(Goal):
    def __init__(self) -> None:
        self.hosts: set[int] = set()

    def is_reached(self) -> bool:
        return len(self.hosts) > 0


class _Quiet(Goal):
    def __init__(self, scheduler: Scheduler, nodes: list[TimedHost | TimedSwitch]) -> None:
        self._scheduler, self._nodes = scheduler, nodes
        self._busy = 0
        """The node that last had work. It is asked first, so each event need not ask all."""

    def is_reached(self) -> bool:
        if self._scheduler.moving:
            return False
        for _ in self._nodes:
            node = self._nodes[self._busy]
            if isinstance(node, TimedHost) and node.nic.pending():
                return False
            if any(port.end and port.end.has_work for port in node.ports):
                return False
            self._busy = (self._busy + 1) % len(self._nodes)
        return True


class ModelSimulation:
    """A `Simulation` without RTL, so `Setup.check` and `Setup.waves` mean nothing to it."""

    def __init__(self, setup: Setup) -> None:
        network = setup.network
        self._setup = setup
        self._scheduler = Scheduler(2 * len(network.links))
        self._faults = Faults(network.faults, setup.seed)
        self._completed = _Completions()
        self._down: set[int] = set()
        self._lead_ns = 0.0
        self._hosts = {
            host: TimedHost(setup, self._scheduler, partial(self._completed.hosts.add, host))
            for host in network.present_hosts
        }
        self.hosts: list[TimedHost] = [self._hosts.get(host, ABSENT) for host in range(network.hosts)]
        self.switches = [
            TimedSwitch(config, self._scheduler, 1000 / setup.clock_mhz) for config in setup.switches
        ]
        self._nodes: dict[int, TimedHost | TimedSwitch] = dict(self._hosts)
        self._nodes |= enumerate(self.switches, start=network.hosts)
        self._recorders = self._make_recorders() if setup.track_cells else {}
        self._faults_of_link: dict[int, list[int]] = defaultdict(list)
        for number, fault in enumerate(network.faults):
            for link_number in fault.links:
                self._faults_of_link[link_number].append(number)
        for link_number, link in enumerate(network.links):
            self._connect(link_number, link)
        self.plugs = [
            ModelPlug(at, self._nodes[at.host], self._scheduler, self._lane_ns(at.host))
            for at in setup.open_ports
        ]
        for host in self._hosts.values():
            host.nic.links_up = sum(1 << port.number for port in host.ports if port.wire)
        for switch in self.switches:
            for output in switch.ports:
                switch.set_carrier(output.number, output.wire is not None)
        for number in set(setup.captures):
            from mrcnic.capture.pcap import PcapWriter  # dpkt is slow to import.

            for port in self.hosts[number].ports:
                if port.wire:
                    port.capture = PcapWriter(capture_path(setup.out_dir, number, port.number))

    def _make_recorders(self) -> dict[int, Recorder]:
        cells, faults = self._setup.track_cells, self._setup.network.faults
        may_be_damaged = any(each.kind is FaultKind.CORRUPT for each in faults)
        recorders: dict[int, Recorder] = {}
        for number, node in self._nodes.items():
            if isinstance(node, TimedHost):
                recorders[number] = HostRecorder(
                    cells, self._scheduler, node.nic, may_be_damaged=may_be_damaged
                )
                node.placed = recorders[number].track(Measure.PLACED_BYTES)
            else:
                recorders[number] = SwitchRecorder(cells)
        return recorders

    def _lane_ns(self, node: int) -> float:
        return TRANSMIT_CYCLES * 1000 / self._setup.clock_mhz if node < self._setup.network.hosts else 0

    def _connect(self, link_number: int, link: Link) -> None:
        there, back = self._lay(link_number, link.a, link.b), self._lay(link_number, link.b, link.a)
        if self._recorders:
            retries = bool(self._setup.nic.llr_bytes)
            there.near = back.far = PortRecorder(self._recorders[link.a.node], link.a.port, retries=retries)
            back.near = there.far = PortRecorder(self._recorders[link.b.node], link.b.port, retries=retries)

    def _lay(self, link_number: int, sender: Endpoint, receiver: Endpoint) -> Wire:
        network = self._setup.network
        link, switch = network.links[link_number], receiver.node - network.hosts
        entry_ns = network.switches[switch].latency_ns if switch >= 0 else 0.0
        self._nodes[sender.node].ports[sender.port].wire = wire = Wire(
            self._scheduler,
            self._nodes[receiver.node].ports[receiver.port],
            gbps=link.gbps,
            delay_ns=self._lane_ns(sender.node) + link.delay_ns + entry_ns,
            faults=self._faults,
            fault_numbers=self._faults_of_link.get(link_number, ()),
            cnp_delay_ns=network.cnp_delay_ns * (sender.node < network.hosts),
        )
        return wire

    @property
    def now_ns(self) -> float:
        return self._scheduler.now_ns

    @property
    def evaluations(self) -> int:
        return self._scheduler.scheduled

    def start(self) -> None:
        for host in self._hosts.values():
            host.catch_up()
        self._scheduler.started, self._lead_ns = True, self._most_lead_ns()
        for number, fault in enumerate(self._setup.network.faults):
            if fault.drops_carrier:
                self._follow_outages(number, 0)

    def _most_lead_ns(self) -> float:
        """How far nodes run ahead. Not at all if there are few, or if a plug-in would see it."""
        network, hosts = self._setup.network, self._hosts.values()
        if len(hosts) < MANY_HOSTS or any(fault.kind in HOLDING_WIRES for fault in network.faults):
            return 0.0
        if set(self._setup.nic.controllers) - set(BUILT_IN):
            return 0.0
        return float(min([*(host.write_ns for host in hosts), *(link.delay_ns for link in network.links)]))

    def _follow_outages(self, number: int, time_ns: float) -> None:
        """Give a fault's links their carrier at one of its edges, and wait for the next."""
        network = self._setup.network
        fault = network.faults[number]
        for link in fault.links:
            others = (network.faults[other] for other in self._faults_of_link[link])
            up = not any(other.drops_carrier and other.active(time_ns) for other in others)
            if up == (link in self._down):
                self._down ^= {link}
                for end in (network.links[link].a, network.links[link].b):
                    self._nodes[end.node].set_carrier(end.port, up)
        if (edge_ns := fault.next_edge_ns(time_ns)) < inf:
            self._scheduler.alarm(edge_ns, partial(self._follow_outages, number, edge_ns))

    def advance(self, until_ns: float) -> list[int]:
        self._scheduler.run(until_ns, self._completed, self._lead_ns)
        hosts = sorted(self._completed.hosts)
        self._completed.hosts.clear()
        return hosts

    def let_pass(self, host: int, count: int) -> None:
        """Stopping costs the model next to nothing."""

    def settle(self, limit_ns: float) -> bool:
        return self._scheduler.run(
            self.now_ns + limit_ns, _Quiet(self._scheduler, list(self._nodes.values()))
        )

    def await_checks(self) -> None:
        """It has none."""

    def read_together(self, addresses: Sequence[Sequence[int]]) -> list[list[int]]:
        started, self._scheduler.started = self._scheduler.started, False
        nodes = zip(self._nodes.values(), addresses, strict=True)
        values = [[node.read_register(address) for address in own] for node, own in nodes]
        self._scheduler.started = started
        return values

    def statistics(self) -> Statistics:
        return Statistics(
            cycles=round(self.now_ns * self._setup.clock_mhz / 1000),
            fault_hits=tuple(self._faults.hits),
            last_data_drops_ns=tuple(self._faults.last_data_drops_ns),
            frames_lost=self._faults.frames_lost,
            checked_events=0,
        )

    def tracks(self) -> Iterator[Track]:
        return (track for node, recorder in self._recorders.items() for track in recorder.finish(node))

    def close(self) -> None:
        for host in self._hosts.values():
            for port in host.ports:
                if capture := port.capture:
                    port.capture = None
                    capture.close()
