"""Ultra Ethernet, held to what MRC is held to."""

from mrcnic.bench import htsim, rates
from mrcnic.bench.figures import Figure, Findings, Reference
from mrcnic.bench.messages import SHORT_CABLE, small_flows
from mrcnic.bench.rig import EIGHT_PLANES, Rig, completion_us, durations_us, wire_limit_gbps

WIRE_RATIO = 1.02
"""A full UET packet over IPv6 and UDP takes this much more of the wire than one of htsim's."""
_NIC = {"profile": "800g"}
_LATER_US = 20
_HTSIM_CREDITS_US = {
    "perm16_2MB": (190.9, 189.1),
    "perm16_2MB_os2": (368.2, 385.5),
    "perm16_2MB_degraded": (240.3, 244.7),
    "incast15_1MB": (1233.2, 1233.2),
    "incast8_victim": (660.2, 660.2),
    "alltoall16_256KB": (359.0, 363.0),
}
"""Its times with credits alone, and with NSCC too."""
_CREDIT_SEEDS = 3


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
    # A close that was lost after the flow would be repeated only after the timeout, which is a second here.
    return rates.loss(rig, uet={"idle_ns": 0})


def against_htsim(rig: Rig) -> Findings:
    """UET on the htsim cases under ECMP, no memory delay, mean of 10 seeds"""
    rig.transport = "uet"
    return htsim.against_htsim(rig, WIRE_RATIO)


def credits(rig: Rig) -> Findings:
    """UET with receiver credits on htsim's cases under ECMP, no memory delay, mean of 3 seeds"""
    cases = htsim.read_cases(rig.htsim)
    for name in filter(cases.__contains__, _HTSIM_CREDITS_US):
        for nscc, theirs_us in zip(("false", "true"), _HTSIM_CREDITS_US[name], strict=True):
            plans = (
                cases[name].plan(rig.htsim, "nic.cc=rccc", f"rccc.nscc={nscc}", seed=seed, transport="uet")
                for seed in rig.seeds[:_CREDIT_SEEDS]
            )
            times_us = [completion_us(rig.run(plan)) for plan in plans]
            reference = Reference(f"{WIRE_RATIO} x htsim", WIRE_RATIO * theirs_us)
            title = f"{name}, {'with NSCC' if nscc == 'true' else 'alone'}"
            yield Figure.of_seeds(title, times_us, "us", reference, at_most=1.05 * reference.value)
