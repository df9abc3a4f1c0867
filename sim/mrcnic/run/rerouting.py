"""The routing protocol of a hashed or adaptive fabric, which learns of each dead link after a delay."""

from collections.abc import Sequence
from functools import lru_cache
from math import inf

from mrcnic.network import Fault, FaultKind, FaultWatch
from mrcnic.scenario.plan import Plan
from mrcnic.scenario.routing import topology_of
from mrcnic_firmware.controller import Routing
from mrcnic_firmware.rerouting import Route, detours
from mrcnic_firmware.switch import SwitchDriver

_STATES_KEPT = 8
"""A flapping link brings the same few again and again."""


class Rerouting:
    """It knows from the start of the faults that begin at time 0. It never learns of a silent one.

    Only adaptive switches can ration a slow path, and where the sender names the path nothing is rerouted.
    """

    def __init__(self, plan: Plan, drivers: Sequence[SwitchDriver]) -> None:
        self._plan, self._drivers = plan, drivers
        self._rations = plan.routing is Routing.ADAPTIVE
        runs = plan.routing in (Routing.ECMP, Routing.ADAPTIVE) and plan.reroute_ns < inf
        self._faults = [
            fault
            for fault in plan.network.faults
            if runs and (fault.drops_carrier or (self._rations and fault.kind is FaultKind.SLOW))
        ]
        self._routes_under = lru_cache(_STATES_KEPT)(self._work_out)
        self._written: dict[tuple[int, int], Route] = {}
        self.watch = FaultWatch(self._faults, plan.reroute_ns, self._learn)

    def _learn(self, time_ns: float) -> None:
        acting = tuple(fault for fault in self._faults if fault.active(time_ns))
        wanted = self._routes_under(acting) if acting else {}
        for switch, host in sorted({key for key, _ in wanted.items() ^ self._written.items()}):
            usual = Route(self._plan.network.switches[switch].routes[host])
            self._drivers[switch].set_detour(host, *wanted.get((switch, host), usual))
        self._written = wanted

    def _work_out(self, faults: tuple[Fault, ...]) -> dict[tuple[int, int], Route]:
        network = self._plan.network
        rates = [link.gbps for link in network.links]
        for fault in faults:
            for link in fault.links:
                rates[link] = 0 if fault.drops_carrier else min(rates[link], fault.gbps)
        gbps = {
            (end.node, end.port): rate
            for link, rate in zip(network.links, rates, strict=True)
            for end in (link.a, link.b)
        }
        return detours(topology_of(network), gbps, ration=self._rations)
