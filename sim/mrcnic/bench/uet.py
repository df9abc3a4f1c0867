"""Ultra Ethernet, held to what MRC is held to."""

from mrcnic.bench import htsim, rates
from mrcnic.bench.figures import Figure, Findings, Reference
from mrcnic.bench.messages import SHORT_CABLE, small_flows
from mrcnic.bench.rig import EIGHT_PLANES, Rig, completion_us, durations_us, wire_limit_gbps

WIRE_RATIO = 1.02
"""A full UET packet over IPv6 and UDP takes this much more of the wire than one of htsim's."""
_NIC = {"profile": "800g"}
_LATER_US = 20


def eight_ports(rig: Rig) -> Findings:
    """UET, the 800g NIC, one context: long writes across eight planes, 100,000 of 64 bytes, one of 8"""
    rig.transport = "uet"
    fabric = EIGHT_PLANES | {"routing": "ecmp"}
    plan = rig.plan(fabric=fabric, nic=_NIC, flow=[{"bytes": rig.long_bytes(780)}])
    yield rates.of_the_wire("Long writes", rig.rate_gbps(rig.run(plan)), wire_limit_gbps(plan), 0.99)

    writes = rig.scaled(100_000)
    plan = rig.plan(fabric=SHORT_CABLE | {"planes": 8}, nic=_NIC | {"ip": 4}, flow=small_flows(writes, 1))
    yield Figure(
        "Each small write", completion_us(rig.run(plan)) * plan.clock_mhz / writes, "cycles", at_most=2.5
    )

    flows = [{"bytes": 8, "start_us": start_us} for start_us in (0, _LATER_US)]
    first_us, later_us = durations_us(rig.run(rig.plan(fabric=fabric, nic=_NIC, flow=flows)))
    later = Reference("a later one", later_us)
    yield Figure("A first write to a new peer", first_us, "us", later, at_most=1.1 * later_us)


def loss(rig: Rig) -> Findings:
    """UET: a whole flow of 16 MB with random loss on its receiver's link, no trimming, mean of 10 seeds"""
    rig.transport = "uet"
    return rates.loss(rig)


def against_htsim(rig: Rig) -> Findings:
    """UET on the htsim cases under ECMP, no memory delay, mean of 10 seeds"""
    rig.transport = "uet"
    return htsim.against_htsim(rig, WIRE_RATIO)
