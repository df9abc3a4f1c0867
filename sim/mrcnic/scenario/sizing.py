"""The NIC that a scenario needs, and the clock that it runs at."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import ceil

from mrcnic.network import Network
from mrcnic.scenario.plan import Connection, Flow
from mrcnic.scenario.schema import BadKeyError, NicTable, Scenario
from mrcnic_firmware.planner import SOURCE_ROUTINGS
from mrcnic_hw.abi.config import MAX_EV_ROWS, MOST_CONTEXTS, PROFILES, NicConfig
from mrcnic_hw.abi.controllers import CONTROLLERS
from mrcnic_hw.abi.transports import TRANSPORTS

FULL_WIDTH_BITS = 512
FULL_WIDTH_MHZ = 250
NARROW_MHZ = 75
QPS_OF_A_CQ = 1024
"""In a run, at most so many of a host's QPs share a CQ for sends and one for receives."""
_FULL_WIDTH_GBPS = 100
_MAX_LANE_BYTES = 1 << 18
_LEFT_OUT = {"vlan": 0, "passthrough_bytes": 0}
"""A run has no use for these, and they would slow it."""


def power_of_two_above(value: float) -> int:
    """The lowest power of two that is at least `value`."""
    return 1 << max(ceil(value) - 1, 0).bit_length()


def _busiest(connections: Sequence[Connection]) -> tuple[int, int]:
    """The host with the most QPs, and how many."""
    return Counter(host for each in connections for host in (each.a, each.b)).most_common(1)[0]


def _uet_flows(flows: Sequence[Flow]) -> Counter[tuple[int, int, int]]:
    """How many each QP may send, by its connection, its host and its peer."""
    return Counter(
        (connection, flow.src, flow.dst)
        for flow in flows
        if not TRANSPORTS[flow.transport].connects
        for connection in flow.pool or (flow.connection, *flow.further_connections)
    )


def _most_qps(connections: Sequence[Connection], uet: Counter[tuple[int, int, int]]) -> tuple[int, int]:
    """The host with the most, and how many. Under UET a receiver has one for all its senders."""
    connected = (each for each in connections if TRANSPORTS[each.transport].connects)
    qps = Counter(host for each in connected for host in (each.a, each.b))
    qps.update([*(src for _, src, _ in uet), *{dst for _, _, dst in uet}])
    return qps.most_common(1)[0]


def _most_contexts(uet: Counter[tuple[int, int, int]]) -> int:
    """A sender of several flows may open a new context while the one that it has closed still lingers."""
    contexts: Counter[int] = Counter()
    for (_, _, dst), flows in uet.items():
        contexts[dst] += min(flows, 2)
    return min(max(contexts.values(), default=0), MOST_CONTEXTS)


def nic_config(
    table: NicTable,
    network: Network,
    flows: Sequence[Flow],
    connections: Sequence[Connection],
    memory_latency_ns: float,
) -> NicConfig:
    """The profile, with each size grown to a power of two if it must be. `nic.config` has the last word."""
    profile, given = PROFILES[table.profile], table.config.given()  # type: ignore[attr-defined]
    planes = network.planes
    if given.get("ports", planes) != planes:
        raise BadKeyError(
            "nic.config.ports", f"a NIC has one port for each of {planes} planes; set fabric.planes"
        )
    uet = _uet_flows(flows)
    host, qps = _most_qps(connections, uet)
    pmtu = given.get("pmtu", max(profile.pmtu, table.pmtu or 0))
    needs = {
        "qps": (qps, f"the {qps} QPs of host {host}"),
        "cqs": (1 + bool(uet) + 2 * ceil(qps / QPS_OF_A_CQ), "sends, receives and events"),
        "pmtu": (table.pmtu or 0, "nic.pmtu"),
        "mpr": (table.mpr or 0, "nic.mpr"),
        "evs": ((table.evs or 0) // planes * power_of_two_above(planes), "nic.evs"),
    }
    sizes = {name: max(getattr(profile, name), power_of_two_above(need)) for name, (need, _) in needs.items()}
    for name, (need, reason) in needs.items():
        if given.get(name, need) < need:
            raise BadKeyError(
                f"nic.config.{name}", f"must be at least {need} for {reason}; raise or remove it"
            )

    # With fewer contexts than senders a run still ends: some are refused until others have closed.
    sizes["qps"] = max(sizes["qps"], power_of_two_above(_most_contexts(uet)))
    sizes["psn_records"] = max(profile.psn_records, 4 * given.get("mpr", sizes["mpr"]))
    sizes["wqe_pool"] = max(profile.wqe_pool, 4 * given.get("wqes", 0))

    # A lane must hold what is read ahead to hide the memory's latency, so far as it has packets for it.
    lane_ports = min(planes, given.get("lane_ports", profile.lane_ports))
    in_flight_bytes = lane_ports * network.links[0].gbps / 8 * memory_latency_ns + pmtu
    useful_bytes = min(
        in_flight_bytes, given.get("lane_packets", profile.lane_packets) * pmtu, _MAX_LANE_BYTES
    )
    sizes["lane_bytes"] = max(profile.lane_bytes, power_of_two_above(max(useful_bytes, 2 * pmtu)))
    try:
        return replace(profile, **(_LEFT_OUT | sizes | given | {"ports": planes}))
    except ValueError as error:
        name, _, message = str(error).partition(" ")
        if name in needs and name not in given:
            message += f", which {needs[name][1]} would need; ask for fewer"
        raise BadKeyError(f"nic.config.{name}", message) from None


def with_ev_rows(
    config: NicConfig, scenario: Scenario, connections: Sequence[Connection], evs: int, *, served: bool
) -> NicConfig:
    """Under source routing, the NIC with EV rows enough even if no two QPs can share any.

    Routes that change leave gaps, so those get twice as many. Programs may use every QP, with any EVs.
    """
    if scenario.fabric.routing not in SOURCE_ROUTINGS or scenario.nic.config.ev_rows:  # type: ignore[attr-defined]
        return config
    _, qps = _busiest(connections)
    per_qp = evs // config.ports * power_of_two_above(config.ports)
    rows = (
        2 * config.qps * config.evs if served else (2 * qps + 1 if scenario.fabric.planner else qps) * per_qp
    )
    return replace(config, ev_rows=min(max(config.ev_rows, power_of_two_above(rows)), MAX_EV_ROWS))


def with_controller(config: NicConfig, name: str | None, flows: Sequence[Flow]) -> NicConfig:
    """The NIC, with the controller that `nic.cc` names. NSCC is MRC's own, so naming it asks for nothing."""
    if name is None or name in ("none", "nscc"):
        return config
    objection = CONTROLLERS[name].objection
    if flows and all(map(objection, {flow.transport for flow in flows})):
        suited = next(transport for transport in TRANSPORTS if not objection(transport))
        reason = f"{name} is for {suited.upper()}, which no flow uses: {objection(flows[0].transport)}"
        raise BadKeyError("nic.cc", f"{reason}; set nic.transport to {suited}")
    return replace(config, controllers=tuple(dict.fromkeys([*config.controllers, name])))


def with_transports(config: NicConfig, table: NicTable, flows: Sequence[Flow], classes: int) -> NicConfig:
    """The NIC, with the transports of its flows, and `roce` if PFC or its number of classes needs it."""
    advice, other = {}, config.transports[0]
    for name in sorted({flow.transport for flow in flows}):
        advice[TRANSPORTS[name].size] = f"flows of {name.upper()}; raise it, or set nic.transport to {other}"
    if "roce" in advice or (classes > 1 and not config.pfc):
        advice["roce"] = "RC, PFC and classes; raise or remove it"
    for size in advice:
        if getattr(table.config, size) == 0:
            raise BadKeyError(f"nic.config.{size}", f"must be 1 for {advice[size]}")
    return replace(config, **dict.fromkeys(advice, 1))  # type: ignore[arg-type]


def clock_mhz(table: NicTable, config: NicConfig, network: Network) -> float:
    """Every lane carries its ports' links with the margin that 512 bits at 250 MHz have over 100 Gb/s."""
    gbps = max(link.gbps for link in network.links) * len(config.lane_port)
    needed_mhz = FULL_WIDTH_MHZ * gbps * FULL_WIDTH_BITS / (_FULL_WIDTH_GBPS * config.data_bits)
    is_narrow = config.data_bits < FULL_WIDTH_BITS or table.profile == "ecp5"
    return table.clock_mhz or max(needed_mhz, NARROW_MHZ if is_narrow else FULL_WIDTH_MHZ)
