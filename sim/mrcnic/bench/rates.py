"""Goodput between two hosts."""

from typing import Any

from mrcnic.bench.figures import Curve, Figure, Findings, Reference
from mrcnic.bench.rig import (
    CABLE,
    EIGHT_PLANES,
    LEAF_SPINE,
    Rig,
    completion_us,
    gbps,
    resends,
    wire_limit_gbps,
)
from mrcnic_hw.abi.config import MAX_QPS

MESSAGE_SIZES = (64, 128, 256, 512, 1024, 2048, 4096, 16384, 65536)
LOSS_TARGETS = {0.001: 0.98, 0.01: 0.96, 0.05: 0.90, 0.1: 0.80}
"""For each share of frames lost, the share of the loss-free rate to keep."""
PATIENT_TIMEOUT = 20
"""A second, so that a single timeout would show."""


def of_the_wire(name: str, value: float, limit: float, share: float | None = None) -> Figure:
    return Figure(name, value, "Gb/s", Reference("wire limit", limit), at_least=share and share * limit)


def both_ways(rig: Rig) -> Findings:
    """One port, long writes in both directions at once, 1 us memory"""
    size = rig.long_bytes(100)
    flows = [{"src": host, "dst": 1 - host, "bytes": size} for host in (0, 1)]
    for pmtu in (1024, 4096):
        plan = rig.plan(fabric=CABLE, host={"latency_ns": 1000}, nic={"pmtu": pmtu}, flow=flows)
        each_way = rig.rate_gbps(rig.run(plan)) / 2
        yield of_the_wire(f"PMTU {pmtu}, each way", each_way, wire_limit_gbps(plan, both_ways=True), 0.99)


def eight_ports(rig: Rig) -> Findings:
    """The 800g NIC, one QP, long writes across eight planes under SRv6"""
    plan = rig.plan(fabric=EIGHT_PLANES, nic={"profile": "800g"}, flow=[{"bytes": rig.long_bytes(770)}])
    yield of_the_wire("One QP", rig.rate_gbps(rig.run(plan)), wire_limit_gbps(plan), 0.99)


def many_qps(rig: Rig) -> Findings:
    """1,024 active QPs against the same bytes on one, from the first doorbell to the last completion"""
    return _against_one_qp(rig, 1024)


def most_qps(rig: Rig) -> Findings:
    """16,384 active QPs against the same bytes on one, from the first doorbell to the last completion"""
    return _against_one_qp(rig, MAX_QPS)


def _against_one_qp(rig: Rig, built: int) -> Findings:
    qps, size = rig.scaled(built), 32768
    one, many = (
        rig.run(rig.plan(fabric=CABLE, nic={"config": {"qps": built}}, flow=flows))
        for flows in ([{"bytes": qps * size}], [{"bytes": size, "qp": qp} for qp in range(qps)])
    )
    alone, together = (gbps(qps * size, completion_us(results)) for results in (one, many))
    yield Figure(f"{qps:,} QPs", together, "Gb/s", Reference("one QP", alone), at_least=0.97 * alone)
    yield Figure("Resends", resends(many))


def message_size(rig: Rig) -> Findings:
    """Goodput against the size of each write, on one QP"""
    rates, limits = [], []
    for size in MESSAGE_SIZES:
        limit = wire_limit_gbps(rig.plan(fabric=CABLE, flow=[{"message_bytes": size}]))
        flow = {"message_bytes": size, "bytes": rig.long_bytes(limit)}
        rates.append(rig.rate_gbps(rig.run(rig.plan(fabric=CABLE, flow=[flow]))))
        limits.append(limit)
        yield of_the_wire(f"{size:,} bytes", rates[-1], limit)
    yield Curve(
        title="Goodput against message size",
        x_label="Bytes in each write",
        reference_name="wire limit",
        x=list(MESSAGE_SIZES),
        gbps=rates,
        reference_gbps=limits,
    )


def loss(rig: Rig, **more: Any) -> Findings:
    """A whole flow of 16 MB with random loss on its receiver's link, no trimming, mean of 10 seeds"""
    size = rig.scaled(16e6)
    tables = {"fabric": LEAF_SPINE | {"trim": False}, "flow": [{"src": 0, "dst": 5, "bytes": size}], **more}
    loss_free = Reference("loss-free", gbps(size, completion_us(rig.run(rig.plan(**tables)))))
    rates = []
    for share, kept in LOSS_TARGETS.items():
        fault = {"kind": "loss", "at": "host5", "rate": share}
        runs = rig.runs(**tables, fault=[fault], nic={"ack_timeout": PATIENT_TIMEOUT})
        each = (gbps(size, completion_us(run)) for run in runs)
        name = f"{100 * share:g}% loss"
        yield (rate := Figure.of_seeds(name, each, "Gb/s", loss_free, at_least=kept * loss_free.value))
        rates.append(rate.value)
    yield Curve(
        title="Goodput against loss",
        x_label="Frames lost, %",
        reference_name=loss_free.name,
        x=[100 * share for share in LOSS_TARGETS],
        gbps=rates,
        reference_gbps=[loss_free.value] * len(rates),
    )
