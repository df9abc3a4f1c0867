"""`fabric.scheduled`: an edge at each host's port, with sizes and timers that follow from the fabric."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from mrcnic.network import Network
from mrcnic.scenario.plan import SwitchPlan, TrafficClass, edge_ports_of
from mrcnic.scenario.schema import BadKeyError, Scenario
from mrcnic.scenario.sizing import power_of_two_above
from mrcnic_firmware.controller import Routing
from mrcnic_firmware.switch import Schedule
from mrcnic_hw.abi.scheduled import EDGE_DATA_BITS, MAX_EDGE_PORTS, SCHEDULED
from mrcnic_hw.abi.switch import MAX_CONTAINERS, MAX_REQUESTS, SwitchConfig

_KEY = "fabric.scheduled"
_ROUND_TRIPS_HELD = 3
"""A slot is out for about one. The rest rides out uneven paths, and containers that are not full."""
_ROUND_TRIPS_PER_SWEEP = 2
_LEAST_VISIT_CYCLES = 64


def with_its_pfc(scenario: Scenario) -> Scenario:
    """An edge pauses its host, so `fabric.pfc` comes with it."""
    fabric = scenario.fabric
    if not fabric.scheduled:
        return scenario
    if "pfc" in fabric.model_fields_set and not fabric.pfc:
        raise BadKeyError(_KEY, "holds a host back with PFC; remove fabric.pfc = false")
    if fabric.routing is not Routing.ECMP:
        raise BadKeyError(
            _KEY, f"chooses each container's path, and so does {fabric.routing} routing; use ecmp"
        )
    return scenario.model_copy(update={"fabric": fabric.model_copy(update={"pfc": True})})


def with_edges(
    switches: Sequence[SwitchPlan],
    network: Network,
    classes: Sequence[TrafficClass],
    rtt_ns: float,
    clock_mhz: float,
) -> tuple[SwitchPlan, ...]:
    """The last class is the one that is scheduled."""
    if not switches:
        raise BadKeyError(
            _KEY, "this fabric is one cable, and has no switch to schedule it; add fabric.leaves"
        )
    if switches[0].config.data_bits != EDGE_DATA_BITS:
        raise BadKeyError(_KEY, f"needs ports of {EDGE_DATA_BITS} bits; use the profile 100g or 800g")
    if classes[-1].priority is None or classes[-1].dscp is None:
        raise BadKeyError(_KEY, "needs a lossless class to schedule; give one the mode lossless")
    hosts = [port for switch in switches for port in switch.ports if port.last_hop]
    rates = [network.links[port.link].gbps / 8 for port in hosts]
    container_bytes = SwitchConfig.container_bytes
    containers = min(
        max(power_of_two_above(_ROUND_TRIPS_HELD * max(rates) * rtt_ns / container_bytes), 8), MAX_CONTAINERS
    )
    requests = min(power_of_two_above(2 * network.hosts * containers), MAX_REQUESTS)
    longest_bytes, of_class = switches[0].config.max_frame_bytes, (port.classes[-1] for port in hosts)
    headroom_bytes = max(each.queue_bytes - each.lossless.xoff_bytes for each in of_class if each.lossless)
    sizes = {
        "containers": containers,
        "requests": requests,
        "intake_bytes": power_of_two_above(headroom_bytes + 4 * longest_bytes),
    }

    # A sender may have all its other containers to send first, and a request may find all others ahead of it.
    cycles_per_ns, rows = clock_mhz / 1000, network.hosts + 1
    container_ns = container_bytes / min(link.gbps / 8 for link in network.links)
    visit_cycles = max(ceil(_ROUND_TRIPS_PER_SWEEP * rtt_ns * cycles_per_ns / rows), _LEAST_VISIT_CYCLES)
    timeout_cycles = ceil((2 * rtt_ns + containers * container_ns) * cycles_per_ns)
    patience_cycles = requests * container_ns * cycles_per_ns + 8 * timeout_cycles
    timers = {
        "visit_cycles": visit_cycles,
        "timeout_cycles": timeout_cycles,
        "patience_visits": ceil(patience_cycles / (visit_cycles * rows)),
    }
    schedule = Schedule(
        dscp=classes[-1].dscp,
        **{name: min(value, (1 << SCHEDULED.fields[name].bits) - 1) for name, value in timers.items()},
    )

    def with_own(switch: SwitchPlan) -> SwitchPlan:
        edges = edge_ports_of(switch.ports)
        if edges > MAX_EDGE_PORTS:
            raise BadKeyError(_KEY, f"a leaf can have {MAX_EDGE_PORTS} hosts, not {edges}; use more leaves")
        return (
            replace(switch, config=replace(switch.config, edge_ports=edges, **sizes), schedule=schedule)
            if edges
            else switch
        )

    return tuple(map(with_own, switches))
