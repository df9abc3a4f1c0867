"""What the switches need once the NICs' controller reads CSIG tags."""

from collections.abc import Sequence
from dataclasses import replace

from mrcnic.network import Network
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.plan import SwitchPlan
from mrcnic.scenario.schema import BadKeyError, FabricTable
from mrcnic_hw.abi.csig import CARRIED_BITS, MOST_INTERVAL_CYCLES
from mrcnic_hw.abi.switch import CELL_BYTES

_LEAST_FRAMES = 8
"""In an interval. With fewer, the count would mostly say where the interval's ends fell."""


def with_csig(
    switches: Sequence[SwitchPlan],
    fabric: FabricTable,
    network: Network,
    frames: Frames,
    rtt_ns: float,
    clock_mhz: float,
) -> tuple[SwitchPlan, ...]:
    """The interval is half a round trip, as far as the outputs can count that."""
    if fabric.scheduled:
        raise BadKeyError("fabric.scheduled", "reads no frame with a CSIG tag; remove it, or change nic.cc")
    rates = [link.gbps / 8 for link in network.links]
    wanted_ns = max(rtt_ns / 2, _LEAST_FRAMES * frames.full_wire_bytes / min(rates))
    interval_ns = min(
        wanted_ns, (CELL_BYTES << CARRIED_BITS) / max(rates), MOST_INTERVAL_CYCLES * 1000 / clock_mhz
    )
    return tuple(
        replace(each, config=replace(each.config, csig=1), csig_interval_ns=interval_ns) for each in switches
    )
