"""What a scenario tells the driver, which works out every timer and gain that is left open."""

from dataclasses import asdict, replace
from typing import Any

from mrcnic.network import Network
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.paths import Paths, one_way_ns
from mrcnic.scenario.plan import QpSettings
from mrcnic.scenario.queues import Queues
from mrcnic.scenario.schema import BadKeyError, Scenario
from mrcnic.scenario.sizing import FULL_WIDTH_MHZ, power_of_two_above
from mrcnic_firmware import Fabric, QpOptions
from mrcnic_firmware.controller import encapsulation_bytes
from mrcnic_firmware.defaults import default_backlog_bytes, default_min_active_evs, with_defaults
from mrcnic_firmware.options import own_context
from mrcnic_hw.abi.config import NicConfig

PIPELINE_NS = 100
"""Allowed for each pass through a switch or a NIC. It is longer in proportion below 250 MHz."""

_DEFAULT_EVS = 64
_PLANNED_EVS_PER_PORT = 2
_PLAIN_KEYS = {
    *("ip", "mpr", "balancer", "sack_bytes", "dynamic_mpr", "service_time", "flow_control"),
    *("retry_linear", "retry_exponential", "reorder_window_ns", "probe_delay_ns", "path_probe_ns"),
}
"""Those of `[nic]` that are options of a QP under the same name."""


class Settings:
    """Neither the traffic nor the faults have any part in these."""

    def __init__(
        self, scenario: Scenario, network: Network, paths: Paths, config: NicConfig, clock_mhz: float
    ) -> None:
        self._scenario, self._network, self._config = scenario, network, config
        outer_bytes = encapsulation_bytes(scenario.fabric.routing, scenario.fabric.srh)
        self._frames = frames = Frames(scenario.nic.ip, scenario.nic.pmtu or config.pmtu, outer_bytes)

        longest = paths.longest()
        pipelines_ns = 2 * (len(longest) + 1) * PIPELINE_NS * max(1, FULL_WIDTH_MHZ / clock_mhz)
        wires_ns = one_way_ns(longest, frames.full_wire_bytes) + one_way_ns(longest, frames.sack_wire_bytes)
        rtt_ns = scenario.nscc.base_rtt_ns or wires_ns + pipelines_ns
        self.queues = Queues(scenario, network, paths, config, frames, rtt_ns)
        self._fabric = Fabric(base_rtt_ns=scenario.nscc.base_rtt_ns)
        if scenario.nic.tuned:
            self._fabric = Fabric(
                link_gbps=max(network.host_gbps.values()),
                planes=network.planes,
                base_rtt_ns=rtt_ns,
                trims=scenario.fabric.trim,
                memory_latency_ns=scenario.host.latency_ns,
            )

    def qp(self) -> QpSettings:
        nic, sizes, pmtu = self._scenario.nic, asdict(self._config), self._frames.pmtu
        backlog_bytes = nic.tx_backlog_bytes or default_backlog_bytes(sizes, self._fabric, pmtu)
        given = QpOptions(
            **nic.model_dump(include=_PLAIN_KEYS),
            pmtu=pmtu,
            psn=nic.initial_psn,
            msn=nic.first_msn,
            rqmsn=nic.first_msn,
            timeout=nic.ack_timeout,
            peer_sack_bytes=nic.sack_bytes if nic.tuned else None,
        )
        nscc = self._scenario.nscc.model_dump(exclude_none=True) | {"enabled": nic.cc != "none"}
        if nscc.get("max_cwnd_bytes", packet_bytes := self._frames.full_window_bytes) < packet_bytes:
            raise BadKeyError("nscc.max_cwnd_bytes", f"must be at least one packet, {packet_bytes} bytes")
        try:
            options = with_defaults(given, sizes, self._fabric, backlog_bytes=backlog_bytes, nscc=nscc)
            own_context(options, sizes)
        except ValueError as error:
            name, _, message = str(error).partition(" ")
            if name == "probe_delay_ns":
                raise BadKeyError("nic.probe_delay_ns", f"{message}; or raise nic.ack_timeout") from None
            raise BadKeyError(f"nscc.{name}", message) from None
        return QpSettings(
            options=options, ip=nic.ip, pmtu=pmtu, tx_backlog_bytes=backlog_bytes, **self._path_health()
        )

    def rc_timeout(self, qp: QpSettings) -> int:
        given = replace(qp.options, transport="rc", timeout=self._scenario.rc.ack_timeout)
        return with_defaults(given, asdict(self._config), self._fabric).timeout or 0

    def _path_health(self) -> dict[str, Any]:
        nic, planes, evs = self._scenario.nic, self._network.planes, self._evs()
        if (nic.min_active_evs or 0) > evs:
            raise BadKeyError("nic.min_active_evs", f"must be at most nic.evs, which is {evs}")
        if max(nic.denied_ports, default=0) >= planes:
            raise BadKeyError(
                "nic.denied_ports", f"there is no port {max(nic.denied_ports)}; use 0 to {planes - 1}"
            )
        if len(set(nic.denied_ports)) == planes:
            raise BadKeyError("nic.denied_ports", "denies every port; leave one, or raise fabric.planes")
        return {
            "evs": evs,
            "min_active_evs": nic.min_active_evs or default_min_active_evs(evs),
            "denied_ports": tuple(sorted(set(nic.denied_ports))),
        }

    def _evs(self) -> int:
        """Each port has a power of two of them."""
        planes, evs = self._network.planes, self._scenario.nic.evs
        if evs is None:
            if self._scenario.fabric.planner:
                return planes * _PLANNED_EVS_PER_PORT
            return planes * min(_DEFAULT_EVS // power_of_two_above(planes), self._config.evs_per_port)
        if evs % planes or (evs // planes).bit_count() != 1:
            nearest = planes * power_of_two_above(evs / planes)
            raise BadKeyError("nic.evs", f"must be a power of two for each plane, such as {nearest} in all")
        return evs
