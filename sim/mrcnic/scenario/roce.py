"""The settings of RoCEv2 RC, DCQCN and the NICs' PFC, for a scenario that uses any of them."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from mrcnic.network import Network
from mrcnic.scenario.plan import Flow, QpSettings, RoceSettings, TrafficClass
from mrcnic.scenario.schema import BadKeyError, Scenario
from mrcnic.scenario.settings import Settings
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.pfc import Pfc


def with_roce(
    config: NicConfig, scenario: Scenario, flows: Sequence[Flow], classes: Sequence[TrafficClass]
) -> NicConfig:
    """The NIC, with the option if anything needs it."""
    has_rc = any(flow.transport == "rc" for flow in flows)
    if not config.mrc and any(flow.transport == "mrc" for flow in flows):
        raise BadKeyError(
            "nic.config.mrc", "must be 1 for flows of MRC; raise it, or set nic.transport to rc"
        )
    if not has_rc and (config.pfc or len(classes) <= 1):
        return config
    if scenario.nic.config.roce == 0:  # type: ignore[attr-defined]
        raise BadKeyError("nic.config.roce", "must be 1 for RC, PFC and classes; raise or remove it")
    return replace(config, roce=1)


def roce_settings(
    settings: Settings,
    network: Network,
    config: NicConfig,
    qp: QpSettings,
    classes: Sequence[TrafficClass],
) -> RoceSettings | None:
    if not config.has_pfc:
        return None
    link = network.links[0]
    # What arrives between the decision to pause and its effect: a round trip, and a frame at each end.
    headroom_bytes = ceil(2 * link.delay_ns * link.gbps / 8) + 2 * qp.pmtu
    lossless = tuple(each.priority for each in classes if each.priority is not None)
    return RoceSettings(
        options=settings.rc_options(qp),
        dcqcn=settings.controller("dcqcn", line_gbps=link.gbps),
        pfc=Pfc(link_gbps=link.gbps, sent=lossless) if lossless else None,
        crowded_bytes=max(config.lane_bytes - headroom_bytes, min(3 * qp.pmtu, config.lane_bytes // 2)),
    )
