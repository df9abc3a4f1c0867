"""Each QP's EVs: the controller's even sample, or the planner's paths, which follow the links' carrier."""

from collections import Counter
from functools import cache

from mrcnic.network import FaultWatch
from mrcnic.scenario.plan import Plan
from mrcnic.scenario.routing import controller_for
from mrcnic_firmware import EvProfile, Nic
from mrcnic_firmware.controller import PairPaths
from mrcnic_firmware.planner import Demand, PlannedPaths, Planner


class Routes:
    """The planner knows which links are down at time 0, and acts on each later change after its delay."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._controller = controller_for(plan.network, plan.routing, plan.srh, plan.qp.ip)
        self._evs_per_port = plan.qp.evs // plan.network.planes
        self._profiles: dict[tuple[int, int], EvProfile] = {}
        self._faults = [fault for fault in plan.network.faults if plan.planner and fault.drops_carrier]
        self._planned_without = cache(self._work_out)
        self._planned: list[PlannedPaths] = []
        self.watch = FaultWatch(self._faults, plan.reroute_ns, self._learn)

    def create_profile(self, nic: Nic, index: int, host: int) -> EvProfile:
        """For one end of a connection."""
        plan = self._plan
        if self._planned:
            paths = self._planned_paths(index, host)
        else:
            peer = plan.connections[index].peer_of(host)
            paths = self._controller.paths(host, peer, self._evs_per_port, f"{plan.seed}/{index}")
        profile = self._profiles[index, host] = nic.create_ev_profile(
            paths.evs,
            encapsulation=paths.encapsulation,
            evs_per_port=self._evs_per_port,
            min_active_evs=plan.qp.min_active_evs,
        )
        if self._planned:
            self._deny_cut_planes(profile, index)
        return profile

    def _learn(self, time_ns: float) -> None:
        if self._plan.planner:
            down = frozenset(link for fault in self._faults if fault.active(time_ns) for link in fault.links)
            self._planned = self._planned_without(down)
        for (index, host), profile in self._profiles.items():
            profile.reroute(self._planned_paths(index, host).evs or ())
            self._deny_cut_planes(profile, index)

    def _work_out(self, down: frozenset[int]) -> list[PlannedPaths]:
        plan = self._plan
        sent: Counter[tuple[int, int]] = Counter()
        for flow in (share for whole in plan.flows for _, share in whole.shares()):
            sent[flow.connection, flow.src] += flow.bytes
        demands = [Demand(c.a, c.b, sent[at, c.a], sent[at, c.b]) for at, c in enumerate(plan.connections)]
        ports = [(end.node, end.port) for end in (plan.network.links[link].a for link in down)]
        count = 1 if plan.qp.options.balancer == "single" else self._evs_per_port
        return Planner(self._controller).plan(demands, count, ports)

    def _planned_paths(self, index: int, host: int) -> PairPaths:
        planned = self._planned[index]
        return planned.a if host == self._plan.connections[index].a else planned.b

    def _deny_cut_planes(self, profile: EvProfile, index: int) -> None:
        """If all are cut, none is better than another."""
        cut = self._planned[index].cut_planes
        ports = cut if len(cut) < self._plan.network.planes else ()
        wanted = {(port, k) for port in ports for k in range(self._evs_per_port)}
        for port, k in sorted(profile.denied - wanted):
            profile.allow(port, k)
        for port, k in sorted(wanted - profile.denied):
            profile.deny(port, k)
