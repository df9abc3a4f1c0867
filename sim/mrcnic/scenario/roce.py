"""The settings of RoCEv2 RC, DCQCN and the NICs' PFC, for a scenario that uses any of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from mrcnic.network import Network
from mrcnic.scenario.paths import Paths
from mrcnic.scenario.plan import Flow, QpSettings, RoceSettings, SwitchPlan, TrafficClass
from mrcnic.scenario.schema import BadKeyError, Scenario
from mrcnic.scenario.sizing import power_of_two_above
from mrcnic_firmware.roce import Dcqcn, Pfc
from mrcnic_hw.abi.commands import MAX_TIMEOUT_EXPONENT
from mrcnic_hw.abi.config import NicConfig

_REFERENCE_GBPS = 100
_SCALED_GAINS = ("min_gbps", "additive_gbps", "hyper_gbps")
_LARGEST_STEP_GBPS = 65


def with_roce(
    config: NicConfig, scenario: Scenario, flows: Sequence[Flow], classes: Sequence[TrafficClass]
) -> NicConfig:
    """The NIC, with the option if anything needs it."""
    has_rc = any(flow.transport == "rc" for flow in flows)
    if scenario.nic.cc == "dcqcn" and not has_rc:
        raise BadKeyError("nic.cc", "dcqcn is for RC, which no flow uses; set nic.transport to rc")
    if not (has_rc or len(classes) > 1):
        return config
    if scenario.nic.config.roce == 0:  # type: ignore[attr-defined]
        raise BadKeyError("nic.config.roce", "must be 1 for RC, PFC and classes; raise or remove it")
    return replace(config, roce=1)


def roce_settings(
    scenario: Scenario,
    network: Network,
    config: NicConfig,
    qp: QpSettings,
    classes: Sequence[TrafficClass],
    least_timeout: int,
) -> RoceSettings | None:
    if not config.roce:
        return None
    table, link = scenario.rc, network.links[0]
    timeout = max(qp.ack_timeout, least_timeout) if table.ack_timeout is None else table.ack_timeout
    # What arrives between the decision to pause and its effect: a round trip, and a frame at each end.
    headroom_bytes = ceil(2 * link.delay_ns * link.gbps / 8) + 2 * qp.pmtu
    lossless = tuple(each.priority for each in classes if each.priority is not None)
    return RoceSettings(
        **table.model_dump(exclude={"ack_timeout"}),
        ack_timeout=timeout,
        reacts=scenario.nic.cc != "none",
        dcqcn=_dcqcn(scenario, link.gbps),
        pfc=Pfc(link_gbps=link.gbps, sent=lossless) if lossless else None,
        crowded_bytes=max(config.lane_bytes - headroom_bytes, min(3 * qp.pmtu, config.lane_bytes // 2)),
    )


def safe_timeout(
    flows: Sequence[Flow], paths: Paths, network: Network, switches: Sequence[SwitchPlan]
) -> int:
    """The least exponent with which a packet that only waits in full queues is not taken for lost.

    One queue of each switch can be ahead of it. Where they are lossless, so can one for each input of a
    switch, and for each host that shares its receiver.
    """
    queues = [
        (each, network.links[port.link].gbps)
        for switch in switches
        for port in switch.ports
        for each in port.classes
    ]
    ahead = len(paths.between(0, network.hosts - 1)) - 1
    if any(each.lossless for each, _ in queues):
        fan_in = max(Counter(dst for _, dst in {(flow.src, flow.dst) for flow in flows}).values())
        ahead += fan_in + max(len(switch.ports) for switch in switches)
    wait_ns = ahead * max((8 * each.queue_bytes / gbps for each, gbps in queues), default=0)
    return min(power_of_two_above(wait_ns / 1024).bit_length() - 1, MAX_TIMEOUT_EXPONENT)


def _dcqcn(scenario: Scenario, gbps: float) -> Dcqcn:
    """The rates of the defaults are for 100 Gb/s, and follow the link's."""
    scaled = {
        name: min(getattr(Dcqcn, name) * gbps / _REFERENCE_GBPS, _LARGEST_STEP_GBPS) for name in _SCALED_GAINS
    }
    given = scenario.dcqcn.model_dump(exclude_none=True, exclude={"cnp_delay_ns"})
    try:
        return Dcqcn(**{"line_gbps": gbps, **scaled, **given})
    except ValueError as error:
        name, _, message = str(error).partition(" ")
        raise BadKeyError(f"dcqcn.{name}", message) from None
