"""The series of the whole fabric, which `results.json` keeps so that runs can be compared."""

from collections.abc import Mapping, Sequence
from itertools import islice
from math import inf
from typing import Any

import numpy

from mrcnic.network import Fault
from mrcnic.run.series import Series

MOST_OUTAGES = 64
_MEANS, _HIGHEST = ("cwnd_bytes", "rtt_us", "dcqcn_gbps"), ("queue_bytes", "link_gbps")


def mean(values: numpy.ndarray, axis: int = 0) -> numpy.ndarray:
    """Of those that are not NaN, and NaN where all are."""
    known = numpy.isfinite(values).sum(axis)
    return numpy.nansum(values, axis) / numpy.where(known, known, numpy.nan)


def overall(name: str, series: Series) -> numpy.ndarray:
    """For each interval the mean of the QPs, the deepest queue or busiest link, or else the sum."""
    if name in _MEANS:
        return mean(series.values)
    return series.values.max(0) if name in _HIGHEST else series.values.sum(0)


def _spans(fault: Fault, end_ns: float) -> list[tuple[float, float]]:
    """Each outage of a flapping link, unless they are too many to tell apart."""
    spans = list(islice(fault.spans_ns(end_ns), MOST_OUTAGES + 1))
    return spans if len(spans) <= MOST_OUTAGES else [(fault.from_ns, fault.until_ns)]


def timeline(series: Mapping[str, Series], faults: Sequence[Fault]) -> dict[str, Any] | None:
    if not series:
        return None
    rounded = {name: overall(name, one).round(3).tolist() for name, one in series.items()}
    goodput = series["goodput_gbps"]
    end_ns = 1000 * goodput.interval_us * len(goodput.time_us)
    spans = dict.fromkeys((fault.kind.value, *span) for fault in faults for span in _spans(fault, end_ns))
    return {
        "interval_us": goodput.interval_us,
        "faults": [
            {"kind": kind, "from_us": start / 1000, "until_us": None if stop == inf else stop / 1000}
            for kind, start, stop in spans
        ],
        "series": {name: [x if x == x else None for x in values] for name, values in rounded.items()},
    }
