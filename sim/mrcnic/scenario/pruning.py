"""The part of a large fabric that a run has to build."""

from dataclasses import replace

from mrcnic.network import Endpoint, Network
from mrcnic.scenario.graph import with_only
from mrcnic.scenario.paths import Paths
from mrcnic.scenario.plan import Plan, SwitchPlan, edge_ports_of

SMALL_HOSTS, SMALL_PORTS = 128, 16
"""A fabric within both is built whole, so that all runs on it share their compiled switches."""
_PORTS_STEP = 4
"""Switches that lose ports keep a multiple of this many, so that they are of few sizes."""


def pruned(plan: Plan) -> Plan:
    """Without the hosts that have no QP, and the links and switches that no path between the others crosses.

    Every setting stays that of the whole fabric.
    """
    whole = plan.network
    if whole.hosts <= SMALL_HOSTS and all(switch.ports <= SMALL_PORTS for switch in whole.switches):
        return plan
    kept = sorted(_carrying(whole, {(connection.a, connection.b) for connection in plan.connections}))
    if len(kept) == len(whole.links):
        return plan
    network, _ = with_only(whole, kept)
    origins: dict[Endpoint, tuple[Endpoint, int]] = {}
    for number, (link, old) in enumerate(zip(network.links, (whole.links[at] for at in kept), strict=True)):
        origins |= {link.a: (old.a, number), link.b: (old.b, number)}

    def switch(node: int, ports: int) -> SwitchPlan:
        ends = [origins[Endpoint(node, port)] for port in range(ports)]
        old = plan.switches[ends[0][0].node - whole.hosts]
        own = tuple(replace(old.ports[end.port], link=link) for end, link in ends)
        built, edges = (
            min(old.config.ports, ports + -ports % _PORTS_STEP),
            edge_ports_of(own) if old.schedule else 0,
        )
        return replace(old, config=replace(old.config, ports=built, edge_ports=edges), ports=own)

    switches = (switch(node, each.ports) for node, each in enumerate(network.switches, start=whole.hosts))
    idle_hosts = len(whole.present_hosts) - len(network.present_hosts)
    return replace(plan, network=network, idle_hosts=idle_hosts, switches=tuple(switches))


def _carrying(network: Network, pairs: set[tuple[int, int]]) -> set[int]:
    hosts = {host for pair in pairs for host in pair}
    if len(hosts) == len(network.present_hosts) or any(fault.drops_carrier for fault in network.faults):
        # A detour round a dead link may cross any switch.
        ends = (link.a.node for link in network.links)
        return {number for number, node in enumerate(ends) if node >= network.hosts or node in hosts}
    paths = Paths(network)
    hops = {hop for a, b in pairs for hop in paths.crossed(a, b) + paths.crossed(b, a)}
    return {link for hop in hops for link in hop.links}
