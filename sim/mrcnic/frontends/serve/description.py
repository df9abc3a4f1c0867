"""What a controller may know of a fabric. That leaves out the faults, which it has to find."""

from dataclasses import asdict
from typing import Any

from mrcnic.network import Ports
from mrcnic.run.devices import IPV4_BASE, IPV6_BASE
from mrcnic.scenario import Plan


def address_of(host: int, ip: int) -> int:
    """As `remote_ip` holds it."""
    return int(IPV6_BASE if ip == 6 else IPV4_BASE) + host + 1


def _row(ports: Ports) -> list[int]:
    """The start and stop of a range, and then its gaps."""
    span = range(min(ports, default=0), max(ports, default=-1) + 1)
    return [span.start, span.stop, *(port for port in span if port not in ports)]


def describe_fabric(plan: Plan, host: int) -> dict[str, Any]:
    network = plan.network
    return {
        "format": 1,
        "host": host,
        "addresses": [address_of(number, plan.qp.ip) for number in range(network.hosts)],
        "planes": network.planes,
        "routing": plan.routing,
        "srh": plan.srh,
        "ip": plan.qp.ip,
        "base_rtt_ns": plan.nscc.base_rtt_ns,
        "nodes": [network.node_name(node) for node in range(network.hosts + len(network.switches))],
        "links": [[link.a.node, link.a.port, link.b.node, link.b.port] for link in network.links],
        "routes": [[_row(ports) for ports in each.routes] for each in network.switches],
        "absent_uplinks": [sorted(each.absent_uplinks) for each in network.switches],
        "nic": asdict(plan.nic),
    }
