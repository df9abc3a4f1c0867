"""The controller of a scenario's fabric."""

from mrcnic.network import Network
from mrcnic_firmware.controller import Controller, Routing, Srh, Topology


def topology_of(network: Network) -> Topology:
    ends = [pair for link in network.links for pair in ((link.a, link.b), (link.b, link.a))]
    return Topology(
        hosts=network.hosts,
        planes=network.planes,
        routes=[switch.routes for switch in network.switches],
        neighbours={(near.node, near.port): far.node for near, far in ends},
        absent_uplinks={
            node: switch.absent_uplinks for node, switch in enumerate(network.switches, start=network.hosts)
        },
    )


def controller_for(network: Network, routing: Routing, srh: Srh, ip: int) -> Controller:
    return Controller(topology_of(network), routing, srh=srh, ip=ip)
