"""The switches' queues, whose sizes follow from the fabric's bandwidth-delay product."""

from math import ceil
from typing import Any

from mrcnic.network import Endpoint, Network
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.plan import PortSettings, SwitchPlan
from mrcnic.scenario.schema import BadKeyError, FabricTable
from mrcnic_firmware.controller import Routing, trimmed_bytes
from mrcnic_hw.abi.fabric import DROPPING_QUEUE_RTTS
from mrcnic_hw.abi.switch import CELL_BYTES, MAX_QUEUE_BYTES, MIN_FRAME_BYTES, cells, switch_config_for


def switch_plans(
    fabric: FabricTable, network: Network, data_bits: int, frames: Frames, rtt_ns: float
) -> tuple[SwitchPlan, ...]:
    """All are built for the largest queues of the fabric, so that those of one radix share a build."""
    if not network.switches:
        return ()
    queues = {gbps: _queues(fabric, frames, rtt_ns, gbps) for gbps in {link.gbps for link in network.links}}
    ports = {
        own: PortSettings(**queues[link.gbps], trim=fabric.trim, last_hop=peer.node < network.hosts, link=at)
        for at, link in enumerate(network.links)
        for own, peer in ((link.a, link.b), (link.b, link.a))
        if own.node >= network.hosts
    }
    largest = queues[max(queues)]
    return tuple(
        SwitchPlan(
            config=switch_config_for(
                ports=switch.ports,
                hosts=network.hosts,
                queue_bytes=largest["data_queue_bytes"],
                control_queue_bytes=largest["control_queue_bytes"],
                data_bits=data_bits,
                adaptive=fabric.routing is Routing.ADAPTIVE,
            ),
            ports=tuple(ports[Endpoint(node, number)] for number in range(switch.ports)),
        )
        for node, switch in enumerate(network.switches, start=network.hosts)
    )


def trim_bytes(fabric: FabricTable, frames: Frames) -> int:
    """By default a trimmed frame ends with its TSETH. It must hold the BTH, or no NACK can follow."""
    least = max(frames.bth_end_bytes, MIN_FRAME_BYTES)
    if fabric.trim_bytes is not None and fabric.trim_bytes < least:
        raise BadKeyError("fabric.trim_bytes", f"must be at least {least} here, to hold the BTH")
    return fabric.trim_bytes or trimmed_bytes(frames.ip, frames.outer_bytes)


def _queues(fabric: FabricTable, frames: Frames, rtt_ns: float, gbps: float) -> dict[str, Any]:
    """The sizes for a port of this rate, in whole packets as the switch counts them."""
    packet_bytes = cells(frames.full_bytes) * CELL_BYTES
    bdp_packets = max(ceil(gbps / 8 * rtt_ns / frames.full_wire_bytes), 2)
    data_bytes = fabric.queue_bytes
    if data_bytes is None:
        packets = bdp_packets * (1 if fabric.trim else DROPPING_QUEUE_RTTS)
        data_bytes = min(packets * packet_bytes, MAX_QUEUE_BYTES)
    if data_bytes < 2 * packet_bytes:
        raise BadKeyError("fabric.queue_bytes", f"must hold two packets, {2 * packet_bytes} bytes")

    held_packets = data_bytes // packet_bytes
    marking_packets = held_packets if fabric.trim else min(held_packets, bdp_packets)
    ecn_min, ecn_max = fabric.ecn_min_bytes, fabric.ecn_max_bytes
    if ecn_max is None:
        ecn_max = max(ceil(4 * marking_packets / 5) * packet_bytes, ecn_min or 0)
    if ecn_min is None:
        ecn_min = min(ceil(marking_packets / 5) * packet_bytes, ecn_max)
    if ecn_min > ecn_max:
        raise BadKeyError("fabric.ecn_min_bytes", f"must be at most fabric.ecn_max_bytes, which is {ecn_max}")
    return {
        "data_queue_bytes": data_bytes,
        "ecn_min_bytes": ecn_min,
        "ecn_max_bytes": ecn_max,
        "control_queue_bytes": fabric.control_queue_bytes or min(bdp_packets * packet_bytes, MAX_QUEUE_BYTES),
    }
