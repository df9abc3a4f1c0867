"""What a scenario tells the driver, which works out every timer and gain that is left open."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from math import ceil
from typing import Any

from mrcnic import plugins
from mrcnic.network import Network
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.paths import Paths, one_way_ns
from mrcnic.scenario.plan import QpSettings, RoceSettings, TrafficClass
from mrcnic.scenario.schema import NIC_KEYS, QP_KEYS, RC_KEYS, UET_KEYS, BadKeyError, Scenario, keys_in
from mrcnic.scenario.sizing import FULL_WIDTH_MHZ, power_of_two_above
from mrcnic_firmware import Fabric, Pfc, QpOptions, UetOptions
from mrcnic_firmware.controller import encapsulation_bytes
from mrcnic_firmware.defaults import default_min_active_evs, path_of, with_defaults
from mrcnic_firmware.options import own_context
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.controllers import CONTROLLERS
from mrcnic_hw.abi.fabric import Path
from mrcnic_hw.abi.options import NicOptions

PIPELINE_NS = 100
"""Allowed for each pass through a switch or a NIC. It is longer in proportion below 250 MHz."""

_DEFAULT_EVS = 64
_PLANNED_EVS_PER_PORT = 2


class Settings:
    """Neither the traffic nor the faults have any part in these."""

    def __init__(
        self, scenario: Scenario, network: Network, paths: Paths, config: NicConfig, clock_mhz: float
    ) -> None:
        self._scenario, self._network, self._config = scenario, network, config
        outer_bytes = encapsulation_bytes(scenario.fabric.routing, scenario.fabric.srh)
        pmtu, transports = scenario.nic.pmtu or config.pmtu, frozenset(config.transports)
        self.frames = frames = Frames(scenario.nic.ip, pmtu, outer_bytes, transports, scenario.uet.native)

        longest = paths.longest()
        pipelines_ns = 2 * (len(longest) + 1) * PIPELINE_NS * max(1, FULL_WIDTH_MHZ / clock_mhz)
        wires_ns = one_way_ns(longest, frames.full_wire_bytes) + one_way_ns(longest, frames.sack_wire_bytes)
        self.rtt_ns = scenario.nscc.base_rtt_ns or wires_ns + pipelines_ns
        self._fabric = Fabric(base_rtt_ns=scenario.nscc.base_rtt_ns)
        if scenario.nic.tuned:
            self._fabric = Fabric(
                link_gbps=max(network.host_gbps.values()),
                planes=network.planes,
                base_rtt_ns=self.rtt_ns,
                trims=scenario.fabric.trim,
                memory_latency_ns=scenario.host.latency_ns,
            )
        nic, self._sizes = scenario.nic, asdict(config)
        self._given = replace(
            QpOptions(**nic.chosen(QP_KEYS)),
            pmtu=frames.pmtu,
            msn=nic.first_msn,
            peer_sack_bytes=nic.sack_bytes if nic.tuned else None,
        )
        path = Path(self._sizes, self._fabric, frames.pmtu)
        self._nic = NicOptions.derived(path, **nic.chosen(NIC_KEYS), service_time=nic.service_time)
        is_plugin = nic.cc in CONTROLLERS and nic.cc not in Scenario.model_fields
        self.plugged_in = {nic.cc: self._controller(nic.cc)} if nic.cc and is_plugin else {}
        self.nscc = self._controller("nscc", enabled=nic.cc != "none")

    def _controller(self, name: str, **decided: Any) -> Any:
        """The settings of that congestion controller: its table's, those `decided`, and its defaults."""
        settings = CONTROLLERS[name]
        given = getattr(self._scenario, name).chosen(keys_in(name, settings))
        path = path_of(self._given, self._sizes, self._fabric, self._nic.backlog_bytes)
        if given.get("max_cwnd_bytes", least := path.packet_bytes) < least:
            raise BadKeyError(f"{name}.max_cwnd_bytes", f"must be at least one packet, {least} bytes")
        try:
            with plugins.blaming(ValueError):
                return settings.derived(path, **given, **decided)
        except ValueError as error:
            raise BadKeyError.of(name, error) from None

    def _plugged_into(self, transport: str) -> Any:
        return next((each for each in self.plugged_in.values() if not each.objection(transport)), None)

    def qp(self) -> QpSettings:
        congestion = self._plugged_into("mrc") or self.nscc
        options = with_defaults(replace(self._given, congestion=congestion), self._sizes, self._fabric)
        try:
            own_context(options, self._sizes)
        except ValueError as error:
            hint = "; or raise nic.ack_timeout" * str(error).startswith("probe_delay_ns")
            raise BadKeyError.of("nic", error, hint) from None
        nic, planes, evs = self._scenario.nic, self._network.planes, self._evs()
        if (nic.min_active_evs or 0) > evs:
            raise BadKeyError("nic.min_active_evs", f"must be at most nic.evs, which is {evs}")
        if max(nic.denied_ports, default=0) >= planes:
            raise BadKeyError(
                "nic.denied_ports", f"there is no port {max(nic.denied_ports)}; use 0 to {planes - 1}"
            )
        if len(set(nic.denied_ports)) == planes:
            raise BadKeyError("nic.denied_ports", "denies every port; leave one, or raise fabric.planes")
        return QpSettings(
            options=options,
            nic=self._nic,
            ip=options.ip,
            pmtu=self.frames.pmtu,
            evs=evs,
            min_active_evs=nic.min_active_evs or default_min_active_evs(evs),
            denied_ports=tuple(sorted(set(nic.denied_ports))),
        )

    def roce(self, qp: QpSettings, classes: Sequence[TrafficClass]) -> RoceSettings:
        """Of RC, DCQCN and the NICs' PFC."""
        own = {each.name: getattr(self._scenario.rc, key) for key, each in RC_KEYS.items()}
        reacts = self._scenario.nic.cc != "none"
        given = replace(qp.options, transport="rc", probe_delay_ns=0, dcqcn=reacts, **own)
        options = with_defaults(given, self._sizes, self._fabric)
        link, lane_bytes = self._network.links[0], self._config.lane_bytes
        # What arrives between the decision to pause and its effect: a round trip, and a frame at each end.
        headroom_bytes = ceil(2 * link.delay_ns * link.gbps / 8) + 2 * qp.pmtu
        lossless = tuple(each.priority for each in classes if each.priority is not None)
        pfc = Pfc(link_gbps=link.gbps, sent=() if self._scenario.fabric.cbfc else lossless)
        return RoceSettings(
            options=replace(options, congestion=self._plugged_into("rc")),
            dcqcn=self._controller("dcqcn", line_gbps=link.gbps),
            pfc=pfc if lossless else None,
            crowded_bytes=max(lane_bytes - headroom_bytes, min(3 * qp.pmtu, lane_bytes // 2)),
        )

    def uet(self, qp: QpSettings) -> UetOptions:
        """What `[nic]` says of a responder holds for the targets too."""
        nic = self._scenario.nic
        given = {"pmtu": qp.pmtu, "mpr": qp.options.mpr, "flow_control": nic.flow_control}
        if "sack_bytes" in nic.model_fields_set:
            given["sack_bytes"] = nic.sack_bytes
        given |= self._scenario.uet.chosen(UET_KEYS)
        return UetOptions.derived(Path(self._sizes, self._fabric, qp.pmtu), **given)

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
