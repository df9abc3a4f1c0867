"""Timeouts and gains, whose defaults follow from the fabric's bandwidth-delay product."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from math import ceil, inf
from typing import Any

from mrcnic.network import Network
from mrcnic.scenario.faults import cuts_a_flow
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.paths import Paths, one_way_ns
from mrcnic.scenario.plan import Flow, NsccSettings, QpSettings
from mrcnic.scenario.queues import Queues
from mrcnic.scenario.schema import (
    MAX_BACKLOG_BYTES,
    MAX_PATH_PROBE_NS,
    MAX_PROBE_DELAY_NS,
    MAX_REORDER_WINDOW_NS,
    BadKeyError,
    Scenario,
)
from mrcnic.scenario.sizing import FULL_WIDTH_MHZ, power_of_two_above
from mrcnic_firmware.congestion import Congestion
from mrcnic_firmware.controller import encapsulation_bytes
from mrcnic_hw.abi.commands import MAX_TIMEOUT_EXPONENT, RETRY_FOR_EVER, TICK_NS
from mrcnic_hw.abi.config import NicConfig

PIPELINE_NS = 100
"""Allowed for each pass through a switch or a NIC. It is longer in proportion below 250 MHz."""

_DEFAULT_EVS = 64
_PLANNED_EVS_PER_PORT = 2
_DEFAULT_DOUBLING_RETRIES = 7
_PATH_PROBE_RTTS = 3
_FIRST_WINDOW_RTTS = 0.95
_TIMEOUT_UNIT_NS = 1024

# NSCC's gains are stated for 4 KiB packets at 100 Gb/s and a round trip of 12 us.
_REFERENCE_BYTES_PER_NS = 12.5
_REFERENCE_PACKET_NS = Frames(6, 4096).full_window_bytes / _REFERENCE_BYTES_PER_NS
_REFERENCE_RTT_NS = 12_000
_NEAR_ZERO_NS = 1000
_TIMEOUT_FLOOR_NS = 15_000
_MAX_GAIN_SCALE = 12
"""Up to here every gain fits its register."""


class Settings:
    """Works out each setting that the scenario leaves open, from those that it gives."""

    def __init__(
        self, scenario: Scenario, network: Network, paths: Paths, config: NicConfig, clock_mhz: float
    ) -> None:
        self._scenario, self._network, self._paths, self._config = scenario, network, paths, config
        outer_bytes = encapsulation_bytes(scenario.fabric.routing, scenario.fabric.srh)
        self._frames = frames = Frames(scenario.nic.ip, scenario.nic.pmtu or config.pmtu, outer_bytes)
        self._memory_ns = scenario.host.latency_ns

        longest = paths.between(0, network.hosts - 1)
        self._port_bytes_per_ns = longest[0].gbps / 8
        self._joint_bytes_per_ns = self._port_bytes_per_ns * network.planes
        pipelines_ns = 2 * (len(longest) + 1) * PIPELINE_NS * max(1, FULL_WIDTH_MHZ / clock_mhz)
        wires_ns = one_way_ns(longest, frames.full_wire_bytes) + one_way_ns(longest, frames.sack_wire_bytes)
        self._rtt_ns = scenario.nscc.base_rtt_ns or wires_ns + pipelines_ns
        self.queues = Queues(scenario, network, paths, config, frames, self._rtt_ns)
        # Where a packet takes longer to send than NSCC's constants assume, they stretch with it.
        self._stretch = max(1, frames.full_window_bytes / self._joint_bytes_per_ns / _REFERENCE_PACKET_NS)

    def qp(self, flows: Sequence[Flow]) -> QpSettings:
        nic, rtt_ns = self._scenario.nic, self._rtt_ns
        drain_ns = (
            self.queues._queues(8 * self._port_bytes_per_ns)["data_queue_bytes"] / self._port_bytes_per_ns
        )

        timeout = nic.ack_timeout
        if timeout is None:
            needed_ns = _TIMEOUT_FLOOR_NS * self._stretch + 6 * max(drain_ns, rtt_ns) + 2 * self._memory_ns
            timeout = min(
                power_of_two_above(needed_ns / _TIMEOUT_UNIT_NS).bit_length() - 1, MAX_TIMEOUT_EXPONENT
            )
        timeout_ns = _TIMEOUT_UNIT_NS << timeout

        reorder_ns = nic.reorder_window_ns
        if reorder_ns is None:
            wanted_ns = 2.5 * rtt_ns if self._scenario.fabric.trim else 1.25 * rtt_ns + 0.25 * drain_ns
            reorder_ns = min(wanted_ns, MAX_REORDER_WINDOW_NS)
        probe_ns = nic.probe_delay_ns
        if probe_ns is None:
            probe_ns = min(reorder_ns + rtt_ns, 0.75 * timeout_ns, MAX_PROBE_DELAY_NS)
        if probe_ns > timeout_ns - TICK_NS:
            raise BadKeyError(
                "nic.probe_delay_ns",
                f"must be at most {timeout_ns - TICK_NS}, below the timeout; or raise nic.ack_timeout",
            )

        # Among several lanes, each must stay busy while the paths wait for one that is overfilled.
        spare_packets = 4 if len(self._config.lanes) > 1 else 2
        backlog_bytes = ceil(self._port_bytes_per_ns * self._memory_ns) + spare_packets * self._frames.pmtu
        plain = {"ip", "initial_psn", "first_msn", "balancer", "sack_bytes", "retry_linear"}
        return QpSettings(
            **nic.model_dump(include=plain | {"dynamic_mpr", "service_time", "flow_control"}),
            **self._path_health(),
            pmtu=self._frames.pmtu,
            mpr=nic.mpr or self._config.mpr,
            ack_timeout=timeout,
            retry_exponential=self._retry_exponential(flows, drain_ns),
            reorder_window_ns=reorder_ns,
            probe_delay_ns=probe_ns,
            tx_backlog_bytes=nic.tx_backlog_bytes or min(backlog_bytes, MAX_BACKLOG_BYTES),
        )

    def nscc(self, qp: QpSettings) -> NsccSettings:
        table, trim = self._scenario.nscc, self._scenario.fabric.trim
        rate, rtt_ns, packet_bytes = self._joint_bytes_per_ns, self._rtt_ns, self._frames.full_window_bytes
        reference_ns = _REFERENCE_RTT_NS * self._stretch
        scale = min(rate * rtt_ns / (min(rate, _REFERENCE_BYTES_PER_NS) * reference_ns), _MAX_GAIN_SCALE)
        target_ns = table.target_ns or (0.75 * rtt_ns if trim else rtt_ns)
        headroom_bytes = qp.sack_bytes + qp.tx_backlog_bytes * self._network.planes
        spare_bytes = max(rate * (rtt_ns / 2 + self._memory_ns), headroom_bytes)
        defaults: dict[str, Any] = {
            "enabled": self._scenario.nic.cc != "none",
            "base_rtt_ns": rtt_ns,
            "target_ns": target_ns,
            "max_cwnd_bytes": max(round(rate * rtt_ns + spare_bytes), packet_bytes),
            "min_cwnd_bytes": packet_bytes,
            "cwnd_bytes_per_ns": 1.5 * rate,
            "headroom_bytes": headroom_bytes,
            "alpha_bytes_per_ns": 12 * packet_bytes * scale / reference_ns,
            "fi_bytes": 5 * packet_bytes * scale,
            "eta_bytes": 0.15 * packet_bytes * scale,
            "fi_scale": 0.25 * scale,
            "adjust_bytes": min(2 * self._network.planes, 8) * packet_bytes,
            "adjust_period_ns": rtt_ns,
            "qa_threshold_ns": inf if trim else 4 * target_ns,
            "near_zero_ns": max(_NEAR_ZERO_NS, min(_NEAR_ZERO_NS * self._stretch, target_ns / 4)),
        }
        chosen = defaults | table.model_dump(exclude_none=True)
        first_bytes = round(rate * (_FIRST_WINDOW_RTTS * rtt_ns + self._memory_ns)) + qp.sack_bytes
        lowest, highest = chosen["min_cwnd_bytes"], chosen["max_cwnd_bytes"]
        chosen.setdefault("initial_cwnd_bytes", min(max(first_bytes, lowest), highest))
        settings = NsccSettings(**chosen)
        for name in ("max_cwnd_bytes", "min_cwnd_bytes"):
            if getattr(settings, name) < packet_bytes:
                raise BadKeyError(f"nscc.{name}", f"must be at least one packet, {packet_bytes} bytes")
        try:
            Congestion(**asdict(settings))
        except ValueError as error:
            name, _, message = str(error).partition(" ")
            if name not in table.model_fields_set:
                message += ", its default for this fabric; set it, or change the links' rate or delay"
            raise BadKeyError(f"nscc.{name}", message) from None
        return settings

    def _retry_exponential(self, flows: Sequence[Flow], drain_ns: float) -> int:
        """Trim NACKs count as retries, so there is no limit where even windows of one packet overflow.

        But a flow that is cut off for good must be able to fail.
        """
        if (given := self._scenario.nic.retry_exponential) is not None:
            return given
        fan_in = max(Counter(dst for dst, _ in {(flow.dst, flow.connection) for flow in flows}).values())
        room_bytes = self._joint_bytes_per_ns * (self._rtt_ns + drain_ns)
        overflows = self._scenario.fabric.trim and fan_in * self._frames.full_wire_bytes > room_bytes
        for_ever = overflows and not cuts_a_flow(flows, self._network, self._paths)
        return RETRY_FOR_EVER if for_ever else _DEFAULT_DOUBLING_RETRIES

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
        probe_ns = min(_PATH_PROBE_RTTS * self._rtt_ns, MAX_PATH_PROBE_NS)
        return {
            "evs": evs,
            "min_active_evs": nic.min_active_evs or max(evs // 4, 1),
            "path_probe_ns": probe_ns if nic.path_probe_ns is None else nic.path_probe_ns,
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
