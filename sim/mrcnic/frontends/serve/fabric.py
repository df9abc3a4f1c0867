"""The served fabric. Its time passes only while something moves, a timer runs or a client asks."""

from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

from mrcnic.backends.base import Simulation
from mrcnic.frontends.serve.description import describe_fabric
from mrcnic.frontends.serve.host import ServedHost
from mrcnic.frontends.serve.registers import Fields, View
from mrcnic.frontends.serve.routes import Routes
from mrcnic.run.devices import Switches
from mrcnic.run.stall import patience_ns
from mrcnic.scenario import Plan
from mrcnic_hw.abi.commands import Op

SLICE_NS = 2000
"""How long the fabric runs between two looks at the sockets."""
IDLE_SLICE_NS = 1_000_000


class _Orphan(NamedTuple):
    """A QP whose peer's program has ended without closing the connection."""

    host: ServedHost
    row: int
    connection: tuple[int, ...]
    deadline_ns: float


def _connection(context: Fields) -> tuple[int, ...]:
    return context["local_qpn"], context["remote_ip"], context["remote_qpn"], context["epoch"]


class ServedFabric:
    def __init__(self, plan: Plan, simulation: Simulation, say: Callable[[str], None]) -> None:
        self._plan, self._simulation = plan, simulation
        self.say = say
        self.routes = Routes(plan)
        self._switches = Switches(plan, simulation)
        self.hosts = [ServedHost(plan, simulation, self.routes, host) for host in plan.network.present_hosts]
        self._orphans: list[_Orphan] = []
        self._wanted_ns = 0
        self.at_rest = False
        """Whoever uses a register clears this."""
        simulation.start()

    @property
    def now_ns(self) -> float:
        return self._simulation.now_ns

    def run_slice(self) -> None:
        simulation = self._simulation
        change_ns = self._switches.next_change_ns
        settled = simulation.settle(max(0, min(SLICE_NS, change_ns - simulation.now_ns)))
        if (is_waiting := simulation.now_ns < self._wanted_ns) and settled:
            simulation.advance(min(self._wanted_ns, change_ns, simulation.now_ns + IDLE_SLICE_NS))
        self._switches.follow(simulation.now_ns)
        touched = [host.pass_on_interrupt() or host.pass_on_own_events() for host in self.hosts]
        touched += [self._fail_orphans(settled), change_ns != self._switches.next_change_ns]
        self.at_rest = settled and not is_waiting and not any(touched)

    def let_pass(self, duration_ns: int) -> int:
        """Run for that long from now, even at rest, and return until when."""
        until_ns = ceil(self._simulation.now_ns) + duration_ns
        self._wanted_ns, self.at_rest = max(self._wanted_ns, until_ns), False
        return until_ns

    def release(self, host: ServedHost) -> None:
        """Clean up after a program, however it ended."""
        host.release()
        left = host.registers.qps.values()
        ends = {(qp["remote_ip"], qp["remote_qpn"], qp["local_qpn"]) for qp in left}
        deadline_ns = self._simulation.now_ns + patience_ns(self._plan)
        for peer in self.hosts:
            for index, qp in peer.registers.qps.items():
                end = self.routes.address(peer.number), qp["local_qpn"], qp["remote_qpn"]
                if end in ends and qp["remote_ip"] == self.routes.address(host.number):
                    self._orphans.append(_Orphan(peer, index, _connection(qp), deadline_ns))
        leftovers = f", and left {len(left)} of its QPs open" if left else ""
        self.say(f"{host.name}: the program has ended{leftovers}. It received {host.received}.")
        host.controller.release()
        host.clear()
        self.at_rest = False

    def status(self, host: ServedHost) -> dict[str, Any]:
        statistics = self._simulation.statistics()
        return {
            "now_ns": self._simulation.now_ns,
            "at_rest": self.at_rest,
            "frames_lost": statistics.frames_lost,
            "checked_events": statistics.checked_events,
            "claimed": host.claimed,
            "received_bytes": host.received.bytes,
        }

    def describe(self, host: ServedHost) -> dict[str, Any]:
        tables = host.registers
        return describe_fabric(self._plan, host.number) | {
            "qps": [
                {"index": index, "context": context, "evs": tables.evs_of(index)}
                for index, context in sorted(tables.qps.items())
            ],
            "regions": list(tables.regions.values()),
            "cc_profiles": [
                {"index": index, **fields} for index, fields in sorted(tables.cc_profiles.items())
            ],
        }

    def _fail_orphans(self, settled: bool) -> bool:
        """Act as a connection manager, once every peer that was sending has had the time to find out."""
        due = [each for each in self._orphans if settled or self._simulation.now_ns >= each.deadline_ns]
        for orphan in due:
            self._orphans.remove(orphan)
            context = orphan.host.registers.qps.get(orphan.row)
            if context and _connection(context) == orphan.connection:
                orphan.host.registers.command(View(), Op.FAIL_QP, orphan.row)
        return bool(due)
