"""The queue of one traffic class at one switch port."""

from dataclasses import dataclass, replace

from mrcnic.scenario.plan import ClassSettings, PortSettings, TrafficClass
from mrcnic.scenario.schema import BadKeyError, ClassTable
from mrcnic_firmware.pfc import Lossless
from mrcnic_hw.abi.classes import CLASS_SETTINGS
from mrcnic_hw.abi.switch import CELL_BYTES, MAX_QUEUE_BYTES, cells

# What operators mark at for DCQCN, for each Gb/s of the link.
_KMIN_BYTES, _KMAX_BYTES, _PMAX = 4000, 16000, 0.2
_MAX_SCALED_GBPS = 200
"""Beyond it the queues would pass the largest that a switch can have."""
_QUEUE_OVER_KMAX = 1.25
_LEAST_XOFF_BYTES = 256 << 10
"""A default XOFF gives way to the headroom down to here."""


@dataclass(frozen=True)
class Class:
    key: str
    """What to blame."""
    table: ClassTable
    resolved: TrafficClass
    for_dcqcn: bool = False


def class_settings(
    each: Class, port: PortSettings, cable: Lossless, frame_bytes: int, notes: dict[str, str]
) -> ClassSettings:
    """`notes` gets, under the class's name, what the user should know."""
    table, key, priority = each.table, each.key, each.resolved.priority
    queue_bytes, low, high, probability = port.data_queue_bytes, port.ecn_min_bytes, port.ecn_max_bytes, 1.0
    if each.for_dcqcn:
        scale = max(min(cable.gbps, _MAX_SCALED_GBPS), frame_bytes / _KMIN_BYTES)
        low, high, probability = round(_KMIN_BYTES * scale), round(_KMAX_BYTES * scale), _PMAX
        queue_bytes = round(_QUEUE_OVER_KMAX * high)
    xoff_bytes = high // 2 if each.for_dcqcn else queue_bytes
    if table.xoff_bytes is not None:
        xoff_bytes = table.xoff_bytes
    if table.queue_bytes is not None and priority is None:
        if table.queue_bytes < 2 * frame_bytes:
            raise BadKeyError(f"{key}.queue_bytes", f"must hold two packets, {2 * frame_bytes} bytes")
        low, high = (min(depth * table.queue_bytes // queue_bytes, MAX_QUEUE_BYTES) for depth in (low, high))
        queue_bytes = table.queue_bytes
    high = max(high, table.ecn_min_bytes or 0) if table.ecn_max_bytes is None else table.ecn_max_bytes
    low = min(low, high) if table.ecn_min_bytes is None else table.ecn_min_bytes
    if low > high:
        raise BadKeyError(f"{key}.ecn_min_bytes", f"must be at most ecn_max_bytes, which is {high}")
    lossless = None
    if priority is not None:
        wanted = replace(cable, priority=priority, xoff_bytes=xoff_bytes, headroom_bytes=table.headroom_bytes)
        lossless = _fitted(each, wanted, frame_bytes, notes)
        queue_bytes = lossless.limit_bytes(frame_bytes)
        try:
            CLASS_SETTINGS.pack(**lossless.fields(frame_bytes))
        except ValueError:
            raise BadKeyError(key, "a pause would last too many cycles; lower nic.clock_mhz") from None
    return ClassSettings(
        queue_bytes=cells(queue_bytes) * CELL_BYTES,
        ecn_bytes=(low, high),
        ecn_probability=probability if table.ecn_probability is None else table.ecn_probability,
        lossless=lossless,
    )


def _fitted(each: Class, wanted: Lossless, frame_bytes: int, notes: dict[str, str]) -> Lossless:
    """Defaults shrink to what a switch holds: first XOFF, and then the headroom."""
    table, name = each.table, each.resolved.name
    if (total_bytes := wanted.limit_bytes(frame_bytes)) <= MAX_QUEUE_BYTES:
        return wanted
    xoff_bytes = cells(wanted.xoff_bytes) * CELL_BYTES
    headroom_bytes = total_bytes - xoff_bytes
    if table.xoff_bytes is None:
        least_bytes = min(xoff_bytes, _LEAST_XOFF_BYTES) if table.headroom_bytes is None else 0
        xoff_bytes = max(MAX_QUEUE_BYTES - headroom_bytes, least_bytes)
    if (left_bytes := MAX_QUEUE_BYTES - xoff_bytes) >= headroom_bytes:
        return replace(wanted, xoff_bytes=xoff_bytes)
    if table.headroom_bytes is not None:
        raise BadKeyError(
            each.key,
            f"xoff_bytes and headroom_bytes come to {total_bytes:,}, and a switch holds {MAX_QUEUE_BYTES:,};"
            " lower either",
        )
    notes[name] = (
        f"class {name} may drop frames in spite of PFC: a link of {wanted.gbps:g} Gb/s needs"
        f" {headroom_bytes:,} bytes of headroom, and a switch has {left_bytes:,} for it"
    )
    return replace(wanted, xoff_bytes=xoff_bytes, headroom_bytes=left_bytes)
