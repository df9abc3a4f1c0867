"""Figures of the link to the host that received most, from a run's series."""

import numpy

from mrcnic.run import Results
from mrcnic.scenario import Plan

_FULL_SHARE = 0.95
_STEADY_US = 32


def bottleneck(plan: Plan, results: Results) -> dict[str, float | None]:
    """`percent` is its payload, and `queue_kb` its median queue, over the middle 80% of its traffic.

    `refill_us` is from the first fault until, after the dip, 32 us begin in which payload has 95% of it.
    """
    goodput, queues = results.series["goodput_gbps"], results.series["queue_bytes"]
    host = goodput.subjects[goodput.values.sum(axis=1).argmax()]
    shares = goodput[host] / max(plan.network.host_gbps.values())
    queue = queues[next(each for each in queues.subjects if each.endswith(f">{host}"))]
    intervals = int(numpy.flatnonzero(shares)[-1]) + 1
    middle, faults = slice(intervals // 10, intervals - intervals // 10), plan.network.faults
    return {
        "percent": 100 * float(shares[middle].mean()),
        "queue_kb": float(numpy.median(queue[middle])) / 1000,
        "refill_us": _refill_us(shares, goodput.interval_us, faults[0].from_ns / 1000) if faults else None,
    }


def _refill_us(shares: numpy.ndarray, interval_us: float, from_us: float) -> float | None:
    span, first = max(round(_STEADY_US / interval_us), 1), round(from_us / interval_us)
    means = numpy.convolve(shares, numpy.ones(span) / span, "valid")
    lowest = first + int(means[first:].argmin())
    full = numpy.flatnonzero(means[lowest:] >= _FULL_SHARE)
    return float((lowest + full[0]) * interval_us - from_us) if len(full) else None
