"""`fabric.arn`: which switches tell each other of lost hosts, and how often."""

from collections.abc import Sequence
from dataclasses import replace

from mrcnic.scenario.plan import SwitchPlan
from mrcnic.scenario.schema import BadKeyError, FabricTable
from mrcnic_firmware.planner import SOURCE_ROUTINGS
from mrcnic_hw.abi.arn import ARN

_MOST_CYCLES = (1 << ARN.fields["period_cycles"].bits) - 1


def with_arn(
    switches: Sequence[SwitchPlan], fabric: FabricTable, rtt_cycles: float
) -> tuple[SwitchPlan, ...]:
    """Notices are repeated twice in a round trip, unless a round of the largest table takes longer."""
    if not fabric.arn:
        return tuple(switches)
    if fabric.routing in SOURCE_ROUTINGS:
        raise BadKeyError(
            "fabric.arn", f"has no effect, since under {fabric.routing} the sender names the path; remove it"
        )
    routes = max((each.config.routes for each in switches), default=0)
    period = min(max(round(rtt_cycles / 2), 2 * routes), _MOST_CYCLES)
    return tuple(
        replace(each, config=replace(each.config, arn=1), arn_period_cycles=period) for each in switches
    )
