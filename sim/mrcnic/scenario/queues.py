"""The switches' queues, whose sizes follow from the fabric's bandwidth-delay product."""

from math import ceil
from typing import Any

from mrcnic.network import Endpoint, Network
from mrcnic.scenario.frames import Frames
from mrcnic.scenario.paths import Paths
from mrcnic.scenario.plan import PortSettings, SwitchPlan
from mrcnic.scenario.schema import BadKeyError, Scenario
from mrcnic_firmware.controller import Routing, trimmed_bytes
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.fabric import DROPPING_QUEUE_RTTS
from mrcnic_hw.abi.switch import CELL_BYTES, MAX_QUEUE_BYTES, MIN_FRAME_BYTES, cells, switch_config_for


class Queues:
    """Works out each size that the scenario leaves open."""

    def __init__(
        self,
        scenario: Scenario,
        network: Network,
        paths: Paths,
        config: NicConfig,
        frames: Frames,
        rtt_ns: float,
    ) -> None:
        self._scenario, self._network, self._paths, self._config = scenario, network, paths, config
        self._frames, self._rtt_ns = frames, rtt_ns

    def switches(self) -> tuple[SwitchPlan, ...]:
        """All are built for the largest queues of the fabric, so that those of one radix share a build."""
        network = self._network
        if not network.switches:
            return ()
        queues = {gbps: self._queues(gbps) for gbps in {link.gbps for link in network.links}}

        def port(endpoint: Endpoint) -> PortSettings:
            link = self._paths.link_at(endpoint)
            return PortSettings(
                **queues[network.links[link].gbps],
                trim=self._scenario.fabric.trim,
                last_hop=self._paths.leads_to_host(endpoint),
                link=link,
            )

        largest = queues[max(queues)]
        return tuple(
            SwitchPlan(
                config=switch_config_for(
                    ports=switch.ports,
                    hosts=network.hosts,
                    queue_bytes=largest["data_queue_bytes"],
                    control_queue_bytes=largest["control_queue_bytes"],
                    data_bits=self._config.data_bits,
                    adaptive=self._scenario.fabric.routing is Routing.ADAPTIVE,
                ),
                ports=tuple(port(Endpoint(node, number)) for number in range(switch.ports)),
            )
            for node, switch in enumerate(network.switches, start=network.hosts)
        )

    @property
    def trim_bytes(self) -> int:
        """By default a trimmed frame ends with its TSETH. It must hold the BTH, or no NACK can follow."""
        given, least = self._scenario.fabric.trim_bytes, max(self._frames.bth_end_bytes, MIN_FRAME_BYTES)
        if given is not None and given < least:
            raise BadKeyError("fabric.trim_bytes", f"must be at least {least} here, to hold the BTH")
        return given or trimmed_bytes(self._frames.ip, self._frames.outer_bytes)

    def _queues(self, gbps: float) -> dict[str, Any]:
        """The sizes for a port of this rate, in whole packets as the switch counts them."""
        fabric = self._scenario.fabric
        packet_bytes = cells(self._frames.full_bytes) * CELL_BYTES
        bdp_packets = max(ceil(gbps / 8 * self._rtt_ns / self._frames.full_wire_bytes), 2)
        data_bytes = fabric.queue_bytes
        if data_bytes is None:
            packets = bdp_packets * (1 if fabric.trim else DROPPING_QUEUE_RTTS)
            data_bytes = min(packets * packet_bytes, MAX_QUEUE_BYTES)
        if data_bytes < 2 * packet_bytes:
            raise BadKeyError("fabric.queue_bytes", f"must hold two packets, {2 * packet_bytes} bytes")

        marking_packets = (
            data_bytes // packet_bytes if fabric.trim else min(data_bytes // packet_bytes, bdp_packets)
        )
        ecn_min, ecn_max = fabric.ecn_min_bytes, fabric.ecn_max_bytes
        if ecn_max is None:
            ecn_max = max(ceil(4 * marking_packets / 5) * packet_bytes, ecn_min or 0)
        if ecn_min is None:
            ecn_min = min(ceil(marking_packets / 5) * packet_bytes, ecn_max)
        if ecn_min > ecn_max:
            raise BadKeyError(
                "fabric.ecn_min_bytes", f"must be at most fabric.ecn_max_bytes, which is {ecn_max}"
            )
        return {
            "data_queue_bytes": data_bytes,
            "ecn_min_bytes": ecn_min,
            "ecn_max_bytes": ecn_max,
            "control_queue_bytes": fabric.control_queue_bytes
            or min(bdp_packets * packet_bytes, MAX_QUEUE_BYTES),
        }
