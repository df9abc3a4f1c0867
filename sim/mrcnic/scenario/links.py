"""`fabric.llr` and `fabric.cbfc`: their sizes and settings, which are the same at every port."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from mrcnic.network import Network
from mrcnic.scenario.class_queues import Class
from mrcnic.scenario.plan import SwitchPlan
from mrcnic.scenario.schema import BadKeyError, Scenario, keys_in
from mrcnic.scenario.sizing import power_of_two_above
from mrcnic_hw.abi.cbfc import CREDIT_BYTES, Cbfc, Channel, overshoot_bytes
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.llr import LLR_SIZES, Llr
from mrcnic_hw.abi.switch import MAX_QUEUE_BYTES, SwitchConfig, cells
from mrcnic_hw.abi.units import TICK_NS

_REPORT_BYTES = 6400
"""A link's receiver answers once in so much of the wire, which takes 1.3% of the way back."""
_REACTION_CYCLES = 20
_TIMEOUT_FRAMES = 9
"""Beyond the three that an answer may take, so that a link at a quarter of its rate is not late."""


class LinkOptions:
    """They follow from the cables and the classes alone."""

    def __init__(
        self,
        scenario: Scenario,
        network: Network,
        nic: NicConfig,
        clock_mhz: float,
        lossless: Sequence[Class],
    ) -> None:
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
        self.cbfc: Cbfc | None = None
        self.channels: tuple[Channel, ...] = ()
        if scenario.fabric.cbfc:
            self._plan_credits(lossless)
        else:
            scenario.cbfc.refuse("cbfc", keys_in("cbfc", Cbfc), "fabric.cbfc is false")
        if nic.cbfc < len(self.channels) and scenario.nic.config.cbfc is not None:  # type: ignore[attr-defined]
            raise BadKeyError("nic.config.cbfc", f"must be at least {len(self.channels)}; raise or remove it")

    def _plan_credits(self, lossless: Sequence[Class]) -> None:
        if self._scenario.fabric.scheduled:
            raise BadKeyError(
                "fabric.cbfc", "fabric.scheduled holds a host back with PFC; remove one of the two"
            )
        if not lossless:
            raise BadKeyError("fabric.cbfc", "no class is lossless; remove it, or a class's mode")
        given, frame_bytes = self._scenario.cbfc.chosen(keys_in("cbfc", Cbfc)), self._frame_bytes
        # A frame is counted as it starts, is freed once the next has arrived, and its report waits for one.
        loops = [(rate, rtt_ns + 3 * frame_bytes / rate) for rate, rtt_ns in self._cables]
        enough_bytes = ceil(max(rate * loop_ns for rate, loop_ns in loops)) + given.get(
            "report_bytes", _REPORT_BYTES
        )
        spare_bytes = overshoot_bytes(frame_bytes)
        for each in lossless:
            queue_bytes = each.table.queue_bytes
            if queue_bytes is None:
                queue_bytes = min(enough_bytes + spare_bytes, MAX_QUEUE_BYTES)
            elif queue_bytes < frame_bytes + spare_bytes:
                raise BadKeyError(
                    f"{each.key}.queue_bytes", f"must be at least {frame_bytes + spare_bytes} for credits"
                )
            credit_bytes = cells(queue_bytes - spare_bytes) * CREDIT_BYTES
            self.channels += (
                Channel(
                    credit_bytes=credit_bytes,
                    dscp=each.resolved.dscp or 0,
                    priority=each.resolved.priority or 0,
                ),
            )
        given.setdefault("last_hop_bytes", min(enough_bytes, MAX_QUEUE_BYTES))
        half_bytes = (
            min(filter(None, [given["last_hop_bytes"], *(each.credit_bytes for each in self.channels)])) // 2
        )
        if given.setdefault("report_bytes", min(_REPORT_BYTES, half_bytes)) > half_bytes:
            raise BadKeyError("cbfc.report_bytes", f"must be at most half of the credits, {half_bytes} bytes")
        probe_ns = max(2 * max(loop_ns for _, loop_ns in loops), TICK_NS)
        self.cbfc = Cbfc(**{"probe_ns": min(probe_ns, Cbfc.declared["probe_ns"].largest)} | given)

    def fitted(self, each: Class) -> Class:
        """Under credits a lossless class has its XOFF at the end of its buffer, and so never pauses."""
        for channel in self.channels:
            if channel.dscp == each.resolved.dscp:
                sizes = {
                    "xoff_bytes": channel.credit_bytes + overshoot_bytes(self._frame_bytes),
                    "headroom_bytes": 0,
                }
                return replace(each, table=each.table.model_copy(update=sizes))
        return each

    def _plan_retry(self) -> None:
        given, most = self._scenario.llr.chosen(keys_in("llr", Llr)), Llr.declared
        fastest = max(rate for rate, _ in self._cables)
        ack_ns = given.setdefault("ack_delay_ns", min(_REPORT_BYTES / fastest, most["ack_delay_ns"].largest))
        # The frame, one that the answer waits behind, and one that a replay does.
        waits = [
            (rate, rtt_ns + ack_ns + TICK_NS + 3 * self._frame_bytes / rate) for rate, rtt_ns in self._cables
        ]
        timeout_ns = max(wait_ns + _TIMEOUT_FRAMES * self._frame_bytes / rate for rate, wait_ns in waits)
        timeout_ns += 2 * TICK_NS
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
        if (self.llr or self.cbfc) and len(config.lane_port) > 1:
            raise BadKeyError(
                "fabric.llr" if self.llr else "fabric.cbfc",
                "is not for ports that share a lane; set nic.config.lane_ports to 1",
            )
        return replace(config, llr_bytes=self._llr_bytes, cbfc=max(config.cbfc, len(self.channels)))

    def build_switches(self, switches: Sequence[SwitchPlan]) -> tuple[SwitchPlan, ...]:
        return tuple(
            replace(each, config=replace(each.config, llr_bytes=self._llr_bytes, cbfc=int(bool(self.cbfc))))
            for each in switches
        )
