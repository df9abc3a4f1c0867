"""From the files and options of `mrcnic run` to a `Plan`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mrcnic.errors import InputError
from mrcnic.garbage import collecting_seldom
from mrcnic.network import Network
from mrcnic.scenario.arn import with_arn
from mrcnic.scenario.classes import Classes
from mrcnic.scenario.connections import connect
from mrcnic.scenario.document import overlap, override, place_of, read_document, validate
from mrcnic.scenario.fabric import Shape
from mrcnic.scenario.faults import resolve_faults
from mrcnic.scenario.flow_files import is_flow_file, read_flow_file
from mrcnic.scenario.formats import naming_formats
from mrcnic.scenario.links import LinkOptions
from mrcnic.scenario.matrix import Matrix
from mrcnic.scenario.overrides import override_texts, parse_override
from mrcnic.scenario.paths import Paths
from mrcnic.scenario.plan import Plan
from mrcnic.scenario.pruning import pruned
from mrcnic.scenario.queues import switch_plans, trim_bytes
from mrcnic.scenario.routing import controller_for
from mrcnic.scenario.rules import with_rules
from mrcnic.scenario.scaling import with_preset
from mrcnic.scenario.scheduled import with_edges, with_its_pfc
from mrcnic.scenario.schema import BadKeyError, FabricTable, Scenario
from mrcnic.scenario.settings import Settings
from mrcnic.scenario.shapes import DEFAULT_HOSTS, resolve_layout
from mrcnic.scenario.sizing import clock_mhz, nic_config, with_controller, with_ev_rows, with_transports
from mrcnic.scenario.summary import settings_of
from mrcnic.scenario.telemetry import with_csig
from mrcnic.scenario.wiring import resolve_network
from mrcnic.scenario.workloads import resolve_traffic
from mrcnic_firmware.controller import Routing
from mrcnic_firmware.planner import Planner
from mrcnic_hw.abi.controllers import tagging

DEMONSTRATION = Path(__file__).with_name("demonstration.toml")


@collecting_seldom(0)
def load_plan(
    path: Path | str | None,
    *,
    topo: Path | str | None = None,
    overrides: Sequence[str] = (),
    seed: int | None = None,
    whole: bool = False,
) -> Plan:
    """Resolve a scenario file, a file of flows or, for None, the demonstration.

    `overrides` are `KEY=VALUE` texts. Whatever is wrong raises `InputError`. Of a large fabric the plan has
    only what carries traffic, unless it is wanted `whole`, as for programs, whose traffic is not known.
    """
    source = "the demonstration" if path is None else str(path)
    own_file = None if path is None else Path(path)
    path = own_file or DEMONSTRATION
    settings = [parse_override(text) for text in override_texts(overrides)]
    options = {key: "--set" for key, _ in settings}
    if topo is not None:
        settings.append(("fabric.topo", str(topo)))
        options["fabric.topo"] = f"--topo {topo}:"
    if seed is not None:
        settings.append(("seed", seed))
        options["seed"] = "--seed:"

    with naming_formats(path):
        is_matrix = is_flow_file(path)
        document: dict[str, Any] = {"workload": {"file": str(path)}} if is_matrix else read_document(path)
    if is_matrix and "workload.kind" in options:
        raise InputError(f"--set workload.kind: the flows come from {path}; remove one of the two")
    override(document, settings)
    with _blaming(options, source, None if is_matrix else own_file):
        plan = _resolve(validate(document), path.stem, source, served=whole)
    return plan if whole else pruned(plan)


def load_fabric(
    document: dict[str, Any], source: str, overrides: Sequence[str]
) -> tuple[Shape | Network, FabricTable]:
    """Resolve nothing but the fabric of a scenario's tables: its shape or, if irregular, its network."""
    settings = [parse_override(text) for text in overrides]
    override(document, settings)
    with _blaming({key: "--set" for key, _ in settings}, source):
        scenario, shape, _ = _resolve_fabric(validate(document))
        if isinstance(shape, Shape) and not scenario.fabric.missing:
            return shape, scenario.fabric
        return resolve_network(shape, scenario.fabric), scenario.fabric


@collecting_seldom(0)
def plan_from(document: dict[str, Any], name: str) -> Plan:
    """Resolve the tables of a scenario that is in no file."""
    return pruned(_resolve(validate(document), name, name))


@contextmanager
def _blaming(options: dict[str, str], source: str, path: Path | None = None) -> Iterator[None]:
    """Put the option that set a bad key, or else the file and its line, before its message."""
    try:
        yield
    except BadKeyError as error:
        blamed = (option for key, option in options.items() if overlap(key, error.key))
        place = place_of(path, error.key) if path else source
        raise InputError(f"{next(blamed, f'{place}:')} {error}") from None


def _check_routing(scenario: Scenario, network: Network, transports: set[str]) -> None:
    if "uet" in transports and scenario.fabric.routing is Routing.SRV6:
        raise BadKeyError(
            "fabric.routing",
            "srv6 does not apply to UET, whose targets have no routes; use ecmp, structured-ev or adaptive",
        )
    try:
        controller = controller_for(network, scenario.fabric.routing, scenario.fabric.srh, scenario.nic.ip)
        if scenario.fabric.planner:
            Planner(controller)
    except ValueError as error:
        raise BadKeyError.of("nic" if str(error).startswith("ip ") else "fabric", error) from None


def _resolve_fabric(scenario: Scenario) -> tuple[Scenario, Shape | Network, Matrix | None]:
    """The scenario with its preset's keys, its shape, and the matrix that may decide its size."""
    with naming_formats(scenario.workload.file, scenario.fabric.topo):
        matrix = read_flow_file(scenario.workload)
        scenario = with_preset(scenario, matrix.hosts if matrix else None)
        return scenario, resolve_layout(scenario.fabric, matrix.hosts if matrix else DEFAULT_HOSTS), matrix


def _resolve(scenario: Scenario, name: str, source: str, *, served: bool = False) -> Plan:
    scenario, shape, matrix = _resolve_fabric(scenario)
    scenario = with_its_pfc(scenario)
    network = resolve_network(shape, scenario.fabric)
    traffic = resolve_traffic(scenario, network, matrix, source)
    network = replace(
        network, faults=resolve_faults(scenario.fault, network), cnp_delay_ns=scenario.dcqcn.cnp_delay_ns or 0
    )
    paths = Paths(network)
    _check_routing(scenario, network, {each.flow.transport for each in traffic.requests})

    classes = Classes(scenario, traffic.requests)
    flows, connections = connect(classes.place(traffic.requests), scenario.nic, paths)
    config = nic_config(scenario.nic, network, flows, connections, scenario.host.latency_ns)
    config = with_controller(config, scenario.nic.cc, flows)
    config = with_transports(config, scenario.nic, flows, len(classes.resolved))
    clock = clock_mhz(scenario.nic, config, network)
    links = LinkOptions(scenario, network, config, clock, classes.lossless)
    config = links.build_nic(config)
    settings = Settings(scenario, network, paths, config, clock)
    qp = settings.qp()
    config = with_ev_rows(config, scenario, connections, qp.evs, served=served)
    switches = switch_plans(scenario.fabric, network, config.data_bits, settings.frames, settings.rtt_ns)
    switches = classes.build_into(switches, network, config, clock, links)
    switches = links.build_switches(switches)
    if tagging(config):
        switches = with_csig(switches, scenario.fabric, network, settings.frames, settings.rtt_ns, clock)
    switches = with_rules(switches, scenario, network, classes.resolved)
    switches = with_arn(switches, scenario.fabric, settings.rtt_ns * clock / 1000)
    if scenario.fabric.scheduled:
        switches = with_edges(switches, network, classes.resolved, settings.rtt_ns, clock)
    return Plan(
        name=name,
        seed=scenario.seed,
        settings=settings_of(scenario, {each.transport for each in connections}),
        network=network,
        routing=scenario.fabric.routing,
        srh=scenario.fabric.srh,
        planner=scenario.fabric.planner,
        trim_bytes=trim_bytes(scenario.fabric, settings.frames),
        reroute_ns=1000 * scenario.fabric.reroute_us,
        flows=flows,
        connections=connections,
        triggers=tuple(traffic.triggers),
        jobs=tuple(traffic.jobs),
        trace=traffic.trace,
        end_ns=scenario.end_ns,
        notes=(*traffic.notes, *classes.notes.values(), *network.notes),
        memory_latency_ns=scenario.host.latency_ns,
        clock_mhz=clock,
        nic=config,
        qp=qp,
        roce=settings.roce(qp, classes.resolved) if config.has_pfc else None,
        uet=settings.uet(qp) if config.uet else None,
        llr=links.llr,
        cbfc=links.cbfc,
        channels=links.channels,
        nscc=settings.nscc,
        controllers=settings.plugged_in,
        classes=classes.resolved,
        pfc_watchdog_ns=1000 * scenario.fabric.pfc_watchdog_us,
        switches=switches,
    )
