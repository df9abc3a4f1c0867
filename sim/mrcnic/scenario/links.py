"""`fabric.llr`: the sizes and settings of the link options, which are the same at every port."""

from collections.abc import Sequence
from dataclasses import replace

from mrcnic.network import Network
from mrcnic.scenario.plan import SwitchPlan
from mrcnic.scenario.schema import BadKeyError, Scenario, keys_in
from mrcnic.scenario.sizing import power_of_two_above
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.llr import LLR_SIZES, Llr
from mrcnic_hw.abi.switch import SwitchConfig
from mrcnic_hw.abi.units import TICK_NS

_REPORT_BYTES = 6400
"""A link's receiver answers once in so much of the wire, which takes 1.3% of the way back."""
_REACTION_CYCLES = 20


class LinkOptions:
    """They follow from the cables alone."""

    def __init__(self, scenario: Scenario, network: Network, nic: NicConfig, clock_mhz: float) -> None:
        self._scenario = scenario
        self._frame_bytes = max(nic.max_frame_bytes, SwitchConfig.max_frame_bytes * bool(network.switches))
        latency_ns = max((switch.latency_ns for switch in network.switches), default=0)
        further_ns = 2 * latency_ns + _REACTION_CYCLES * 1000 / clock_mhz
        self._cables = {(link.gbps / 8, 2 * link.delay_ns + further_ns) for link in network.links}
        """The bytes in a nanosecond, and the round trip, of each kind."""
        self.llr: Llr | None = None
        self._llr_bytes = 0
        if scenario.fabric.llr:
            self._plan_retry()
        else:
            scenario.llr.refuse("llr", keys_in("llr", Llr), "fabric.llr is false")
            if nic.llr_bytes:
                raise BadKeyError(
                    "nic.config.llr_bytes", "has no effect, since fabric.llr is false; remove it"
                )

    def _plan_retry(self) -> None:
        given, most = self._scenario.llr.chosen(keys_in("llr", Llr)), Llr.declared
        fastest = max(rate for rate, _ in self._cables)
        ack_ns = given.setdefault("ack_delay_ns", min(_REPORT_BYTES / fastest, most["ack_delay_ns"].largest))
        # The frame, one that the answer waits behind, and one that a replay does.
        waits = [
            (rate, rtt_ns + ack_ns + TICK_NS + 3 * self._frame_bytes / rate) for rate, rtt_ns in self._cables
        ]
        timeout_ns = max(wait_ns + self._frame_bytes / rate for rate, wait_ns in waits) + 2 * TICK_NS
        if "timeout_ns" not in given and timeout_ns > most["timeout_ns"].largest:
            raise BadKeyError(
                "fabric.llr", f"a link would need a timeout of {timeout_ns:,.0f} ns; shorten it"
            )
        self.llr = Llr(**{"timeout_ns": timeout_ns} | given)
        needed_bytes = max(rate * wait_ns for rate, wait_ns in waits) + self._frame_bytes
        self._llr_bytes = self._scenario.nic.config.llr_bytes  # type: ignore[attr-defined]
        if self._llr_bytes is None:
            self._llr_bytes = min(power_of_two_above(needed_bytes), LLR_SIZES[-1])
        elif self._llr_bytes < 2 * self._frame_bytes:
            raise BadKeyError("nic.config.llr_bytes", f"must hold two frames of {self._frame_bytes} bytes")

    def build_nic(self, config: NicConfig) -> NicConfig:
        if self.llr and len(config.lane_port) > 1:
            raise BadKeyError(
                "fabric.llr", "is not for ports that share a lane; set nic.config.lane_ports to 1"
            )
        return replace(config, llr_bytes=self._llr_bytes)

    def build_switches(self, switches: Sequence[SwitchPlan]) -> tuple[SwitchPlan, ...]:
        return tuple(
            replace(each, config=replace(each.config, llr_bytes=self._llr_bytes)) for each in switches
        )
