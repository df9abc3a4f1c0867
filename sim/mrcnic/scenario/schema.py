"""The keys of a scenario file. A key left at None takes a default that depends on the others."""

import re
from collections.abc import Iterable
from dataclasses import fields
from functools import cache
from math import inf
from numbers import Integral
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from mrcnic.network import FaultKind
from mrcnic.plugins import load_installed
from mrcnic.scenario import limits
from mrcnic.scenario.kinds import KEYS_OF_KIND
from mrcnic.scenario.plan import ELEMENT_BYTES, MAX_WRITE_BYTES
from mrcnic.scenario.presets import PRESETS
from mrcnic.scenario.text import parse_number, parse_size, suggest
from mrcnic_firmware.controller import Routing, Srh
from mrcnic_hw.abi.cbfc import Cbfc
from mrcnic_hw.abi.classes import MAX_CLASSES
from mrcnic_hw.abi.config import MAX_PORTS, MAX_QPS, MPR_UNIT, PROFILES, NicConfig
from mrcnic_hw.abi.controllers import CONTROLLERS
from mrcnic_hw.abi.llr import Llr
from mrcnic_hw.abi.options import NicOptions, QpOptions
from mrcnic_hw.abi.rules import MAX_RULES
from mrcnic_hw.abi.settings import Setting, Settings
from mrcnic_hw.abi.switch import MAX_QUEUE_BYTES, QUEUEING
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.uet import UetOptions
from mrcnic_hw.abi.units import TICK_NS

FORMAT = 1
MAX_TRIM_BYTES = (1 << QUEUEING.fields["trim_bytes"].bits) - 1


class BadKeyError(Exception):
    """A key whose value cannot be used. The loader adds where the value came from."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(f"{key}: {message}")
        self.key = key

    @classmethod
    def of(cls, table: str, error: ValueError, hint: str = "") -> "BadKeyError":
        """From an error whose message begins with the name of one of that table's keys."""
        name, _, message = str(error).partition(" ")
        return cls(f"{table}.{name}", message + hint)


def _number(value: Any) -> Any:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, str) and (number := parse_number(value.strip())) is not None:
        return int(number) if number == int(number) else float(number)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"must be a number, not {value!r}")
    return value


def _size(value: Any) -> int:
    if (size := parse_size(str(value))) is None:
        raise ValueError(f'must be a whole number of bytes, such as 4096, "2 MB" or "4 KiB", not {value!r}')
    return size


def _fits_64_bits(value: int) -> int:
    if value >> 64:
        raise ValueError("is far too large; check its digits")
    return value


def _one_of(*choices: str | int | bool) -> BeforeValidator:
    """Takes any letter case."""
    names = {str(choice).lower().replace("_", "-"): choice for choice in choices}

    def choose(value: Any) -> Any:
        name = str(value).strip().lower().replace("_", "-")
        if name not in names:
            hint = suggest(name, names) if isinstance(choices[0], str) else f"use {' or '.join(names)}"
            raise ValueError(f"{value!r} is not known; {hint}")
        return names[name]

    return BeforeValidator(choose)


def _down_to_up(value: Any) -> Any:
    """A number, or text such as `3:2`."""
    if not isinstance(value, str) or ":" not in value:
        return value
    down, up = (parse_number(part.strip()) for part in value.split(":", 1))
    if down is None or not up:
        raise ValueError(f'must be a number or a ratio, such as 2 or "3:2", not {value!r}')
    return float(down / up)


Whole = Annotated[int, BeforeValidator(_number), Field(ge=0), AfterValidator(_fits_64_bits)]
Real = Annotated[float, BeforeValidator(_number), Field(ge=0, allow_inf_nan=False)]
Size = Annotated[int, BeforeValidator(_size), AfterValidator(_fits_64_bits)]
Count = Annotated[Whole, Field(le=limits.MAX_HOSTS)]
Ratio = Annotated[Real, Field(le=1)]
Gbps = Annotated[Real, Field(ge=limits.MIN_GBPS, le=limits.MAX_GBPS)]
Oversubscription = Annotated[Real, Field(ge=0.01, le=1000), BeforeValidator(_down_to_up)]
DelayNs = Annotated[Real, Field(le=limits.MAX_DELAY_NS)]
TimeUs = Annotated[Real, Field(le=limits.MAX_TIME_US)]
FlowBytes = Annotated[Size, Field(le=limits.MAX_ENDLESS_BYTES)]
MessageBytes = Annotated[Size, Field(ge=1, le=MAX_WRITE_BYTES)]
QueueBytes = Annotated[Size, Field(le=MAX_QUEUE_BYTES)]
Transport = Annotated[str, _one_of(*TRANSPORTS)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    def given(self) -> dict[str, Any]:
        """The keys that the scenario sets, with their values."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def refuse(self, key: str, names: Iterable[str], reason: str) -> None:
        """Those of this table, whose own is `key`, must not be set."""
        given = {type(self).model_fields[name].alias or name for name in self.model_fields_set}
        if unused := sorted(given.intersection(names)):
            raise BadKeyError(f"{key}.{unused[0]}", f"has no effect, since {reason}; remove it")

    def chosen(self, keys: dict[str, Setting]) -> dict[str, Any]:
        """Those of them that are among `keys`, by the names of their settings."""
        return {keys[key].name: value for key, value in self.given().items() if key in keys}


_SPAN = Field(ge=TICK_NS, le=1000 * limits.MAX_TIME_US)
_FURTHER_CHECKS = {
    "nic.pmtu": BeforeValidator(_size),
    "nic.mpr": Field(multiple_of=MPR_UNIT),
    **dict.fromkeys(("nic.sack_bytes", "nic.tx_backlog_bytes"), Field(ge=1)),
    **dict.fromkeys(("nscc.base_rtt_ns", "nscc.target_ns"), _SPAN),
}


def keys_in(table: str, settings: type[Settings], home: str | None = None) -> dict[str, Setting]:
    """The keys that a table has from a class of settings, whose own table is `home` if not that one."""
    keys = settings.scenario_keys(home or table).items()
    return {key.removeprefix(f"{table}."): each for key, each in keys if key.startswith(f"{table}.")}


def _declared(table: str, keys: dict[str, Setting], *, bounded: bool = True) -> Any:
    """A table of declared settings. Unless it is `bounded`, their own class says what does not fit."""
    members: dict[str, Any] = {}
    for key, each in keys.items():
        kind: Any = Size if key.endswith("_bytes") else {int: Whole, float: Real}.get(each.kind, each.kind)
        if each.choices:
            kind = Annotated[each.kind, _one_of(*each.choices)]
        elif each.default == inf:
            kind = Annotated[float, BeforeValidator(_number), Field(ge=0)]
        elif each.legal and (bounded or each.highest is not None):
            kind = Annotated[kind, Field(ge=each.lowest or None, le=each.largest)]
        if check := _FURTHER_CHECKS.get(f"{table}.{key}"):
            kind = Annotated[kind, check]
        members[key] = (kind | None, None) if each.derive or each.default is None else (kind, each.default)
    return create_model(f"{table.title()}Settings", __base__=Table, **members)


def _of_controller(name: str, settings: type[Settings]) -> Any:
    return _declared(name, keys_in(name, settings), bounded=False)


QP_KEYS, NIC_KEYS = keys_in("nic", QpOptions), keys_in("nic", NicOptions)
RC_KEYS = {
    "ack_timeout": QpOptions.declared["timeout"],
    "retry_count": QpOptions.declared["retry_linear"],
    "retry_exponential": QpOptions.declared["retry_exponential"],
} | keys_in("rc", QpOptions, "nic")
UET_KEYS = keys_in("uet", UetOptions)


SHAPE_KEYS = (
    *("hosts", "leaves", "spines", "pods", "cores"),
    *("rails", "rail_spines", "oversubscription", "core_oversubscription"),
    *("link_gbps", "spine_gbps", "core_gbps", "link_delay_ns", "switch_latency_ns"),
)
"""Those of `[fabric]` that a topology file or a preset decides."""


def _list_of(things: str, example: str) -> BeforeValidator:
    """A list of texts, or one with commas between them."""

    def split(value: Any) -> Any:
        names = value.strip("[] ").split(",") if isinstance(value, str) else value
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise ValueError(f'must be a list of {things}, such as ["{example}"], not {value!r:.40}')
        return names

    return BeforeValidator(split)


class FabricTable(Table):
    hosts: Annotated[Count, Field(ge=2)] | None = None
    leaves: Count | None = None
    spines: Count | None = None
    pods: Annotated[Count, Field(ge=1)] = 1
    cores: Count | None = None
    topo: str | None = None
    preset: Annotated[str, _one_of(*PRESETS)] | None = None
    rails: Annotated[Count, Field(ge=1)] = 1
    rail_spines: bool = False
    oversubscription: Oversubscription | None = None
    core_oversubscription: Oversubscription | None = None
    missing: Annotated[list[str], _list_of("cables", "leaf0-spine1"), Field(max_length=limits.MAX_LINKS)] = []
    planes: Annotated[Whole, Field(ge=1, le=MAX_PORTS)] = 1
    link_gbps: Gbps = 100
    spine_gbps: Gbps | None = None
    core_gbps: Gbps | None = None
    link_delay_ns: DelayNs = 1000
    switch_latency_ns: DelayNs = 0
    routing: Annotated[Routing, _one_of(*Routing)] = Routing.ECMP
    srh: Annotated[Srh, _one_of(*Srh)] = Srh.NONE
    planner: bool = False
    reroute_us: Annotated[float, BeforeValidator(_number), Field(ge=0)] = 50
    arn: bool = False
    scheduled: bool = False
    trim: bool = True
    trim_bytes: Annotated[Size, Field(le=MAX_TRIM_BYTES)] | None = None
    llr: bool = False
    cbfc: bool = False
    pfc: bool = False
    pfc_watchdog_us: TimeUs = 100_000
    queue_bytes: QueueBytes | None = None
    ecn_min_bytes: QueueBytes | None = None
    ecn_max_bytes: QueueBytes | None = None
    control_queue_bytes: Annotated[QueueBytes, Field(ge=256)] | None = None


_CONFIG_KEYS: dict[str, Any] = {
    each.name: (Size | None, None) for each in fields(NicConfig) if each.type is int
}
ConfigTable = create_model("ConfigTable", __base__=Table, **_CONFIG_KEYS)


def _ports(value: Any) -> Any:
    if not isinstance(value, list):
        raise ValueError(f"must be a list of ports in brackets, such as [0, 2], not {value!r:.40}")
    return value


def _controller(value: Any) -> Any:
    try:
        return _one_of(*CONTROLLERS, "none").func(value)  # type: ignore[call-arg]
    except ValueError as error:
        raise ValueError(f"{error} (a controller of your own needs --plugin FILE.py)") from None


class NicTable(_declared("nic", QP_KEYS | NIC_KEYS)):  # type: ignore[misc]
    transport: Transport = "mrc"
    tuned: bool = True
    cc: Annotated[str, BeforeValidator(_controller)] | None = None
    profile: Annotated[str, _one_of(*PROFILES)] = "100g"
    config: ConfigTable = ConfigTable()  # type: ignore[valid-type]
    clock_mhz: Annotated[Real, Field(ge=10, le=100_000)] | None = None
    evs: Annotated[Whole, Field(ge=1, le=256)] | None = None
    min_active_evs: Annotated[Whole, Field(ge=1, le=255)] | None = None
    denied_ports: Annotated[list[Whole], BeforeValidator(_ports)] = []  # noqa: RUF012
    qps_per_pair: Annotated[Whole, Field(ge=1, le=MAX_QPS)] = 1
    split_flows: bool = False


class NsccTable(_of_controller("nscc", CONTROLLERS["nscc"])):  # type: ignore[misc]
    pass


class RcTable(_declared("rc", RC_KEYS)):  # type: ignore[misc]
    pass


class UetTable(_declared("uet", UET_KEYS)):  # type: ignore[misc]
    pass


class DcqcnTable(_of_controller("dcqcn", CONTROLLERS["dcqcn"])):  # type: ignore[misc]
    cnp_delay_ns: Annotated[Real, Field(le=100 * limits.MAX_DELAY_NS)] | None = None


class LlrTable(_declared("llr", keys_in("llr", Llr))):  # type: ignore[misc]
    pass


class CbfcTable(_declared("cbfc", keys_in("cbfc", Cbfc))):  # type: ignore[misc]
    pass


class HostTable(Table):
    latency_ns: DelayNs = 500


def _hosts(value: Any) -> tuple[int, ...]:
    """A list of hosts, or text with ranges such as `0-3, 8`."""
    hosts: list[int] = []
    for item in value if isinstance(value, list) else str(value).split(","):
        if not (match := re.fullmatch(r" *([0-9]{1,4}) *(?:- *([0-9]{1,4}) *)?", str(item))):
            raise ValueError(f'must be a list such as [0, 2, 1] or ranges such as "0-3, 8", not {item!r:.40}')
        first, last = int(match[1]), int(match[2] or match[1])
        hosts += range(first, last + 1) if first <= last else range(first, last - 1, -1)
        if len(set(hosts)) < len(hosts):
            raise ValueError(f"{item!r} repeats a host; name each once")
    if len(hosts) < 2:
        raise ValueError("must name at least two hosts")
    return tuple(hosts)


def _weighted_sizes(value: Any) -> Any:
    if not (value and isinstance(value, list) and all(isinstance(v, list) and len(v) == 2 for v in value)):
        raise ValueError('must be pairs of a size and its weight, such as [["4 KiB", 9], ["1 MB", 1]]')
    return value


def _name(value: str) -> str:
    if not (value.strip() and value.isprintable() and len(value) <= 80):
        raise ValueError("must be 1 to 80 printable characters")
    return value


Weight = Annotated[Real, Field(ge=1e-12, le=1e12)]


class PatternTable(Table):
    """What `[workload]` and `[[job]]` have in common."""

    kind: Annotated[str, _one_of(*KEYS_OF_KIND)] = "permutation"
    hosts: Annotated[tuple[int, ...], BeforeValidator(_hosts)] | None = None
    start_us: TimeUs = 0
    bytes: FlowBytes = 2_000_000
    dst: Count | None = None
    senders: Annotated[Count, Field(ge=1)] | None = None
    message_bytes: MessageBytes = MAX_WRITE_BYTES
    immediate: bool = False
    transport: Transport | None = None
    traffic_class: str | None = Field(default=None, alias="class")
    iterations: Annotated[Whole, Field(ge=1)] = 1
    compute_us: TimeUs = 0
    channels: Annotated[Count, Field(ge=1)] | None = None
    chunk_bytes: Annotated[Size, Field(ge=ELEMENT_BYTES, le=MAX_WRITE_BYTES)] = 128 << 10
    load: Annotated[Real, Field(ge=1e-6, le=1)] = 0.5
    duration_us: TimeUs = 200
    sizes: Annotated[list[tuple[FlowBytes, Weight]], BeforeValidator(_weighted_sizes)] | None = None
    cdf_file: str | None = None
    cdf_unit_bytes: MessageBytes = 1


class WorkloadTable(PatternTable):
    file: str | None = None
    time_unit: Annotated[str, _one_of("ps", "ns", "us")] | None = None


class JobTable(PatternTable):
    name: Annotated[str, AfterValidator(_name)] | None = None


class FlowTable(Table):
    src: Count = 0
    dst: Count = 1
    bytes: FlowBytes = 2_000_000
    start_us: TimeUs = 0
    message_bytes: MessageBytes = MAX_WRITE_BYTES
    immediate: bool = False
    qp: Annotated[Whole, Field(le=MAX_QPS - 1)] | None = None
    traffic_class: str | None = Field(default=None, alias="class")
    transport: Transport | None = None


class ClassTable(Table):
    name: Annotated[str, AfterValidator(_name)] | None = None
    dscp: Annotated[Whole, Field(le=63)] | None = None
    strict_priority: Annotated[Whole, Field(le=7)] = 0
    weight: Annotated[Real, Field(ge=1, le=100)] = 1
    mode: Annotated[str, _one_of("lossless", "trim", "drop")] | None = None
    pfc_priority: Annotated[Whole, Field(le=7)] | None = None
    queue_bytes: QueueBytes | None = None
    xoff_bytes: QueueBytes | None = None
    headroom_bytes: QueueBytes | None = None
    ecn_min_bytes: QueueBytes | None = None
    ecn_max_bytes: QueueBytes | None = None
    ecn_probability: Ratio | None = None


class RuleTable(Table):
    at: str = "all"
    match: Annotated[list[str], _list_of("conditions", "psn=100")] = []
    drop: bool = False
    traffic_class: str | None = Field(default=None, alias="class")
    hash: Annotated[list[str], _list_of("fields", "dest_qp")] | None = None
    once: bool = False


class FaultTable(Table):
    kind: Annotated[FaultKind, _one_of(*FaultKind)] = FaultKind.LOSS
    at: str = "all"
    plane: Whole | None = None
    from_us: TimeUs = 0
    until_us: Annotated[float, BeforeValidator(_number), Field(ge=0)] = float("inf")
    rate: Ratio = 0.01
    max_delay_ns: Annotated[Real, Field(le=100 * limits.MAX_DELAY_NS)] = 1000
    gbps: Gbps | None = None
    ber: Ratio = 1e-7
    period_us: Annotated[Real, Field(ge=2, le=limits.MAX_TIME_US)] = 100
    down_us: Annotated[Real, Field(ge=1, le=limits.MAX_TIME_US)] | None = None


class Scenario(Table):
    format: Annotated[int, _one_of(FORMAT)] = FORMAT
    seed: Annotated[Whole, Field(lt=1 << 32)] = 1
    end_us: Annotated[TimeUs, Field(ge=0.001)] | None = None
    fabric: FabricTable = FabricTable()
    nic: NicTable = NicTable()
    nscc: NsccTable = NsccTable()
    rc: RcTable = RcTable()
    uet: UetTable = UetTable()
    dcqcn: DcqcnTable = DcqcnTable()
    llr: LlrTable = LlrTable()
    cbfc: CbfcTable = CbfcTable()
    host: HostTable = HostTable()
    workload: WorkloadTable = WorkloadTable()
    classes: list[ClassTable] = Field(default=[], alias="class", max_length=MAX_CLASSES)
    job: Annotated[list[JobTable], Field(max_length=limits.MAX_JOBS)] = []
    flow: Annotated[list[FlowTable], Field(max_length=limits.MAX_FLOWS)] = []
    fault: Annotated[list[FaultTable], Field(max_length=limits.MAX_FAULTS)] = []
    rule: Annotated[list[RuleTable], Field(max_length=MAX_RULES)] = []

    @property
    def end_ns(self) -> float:
        return float("inf") if self.end_us is None else 1000 * self.end_us

    @property
    def has_pattern(self) -> bool:
        """Whether `workload.kind` applies. A matrix replaces it, and flows and jobs replace its default."""
        is_wanted = "kind" in self.workload.model_fields_set or not (self.flow or self.job)
        return is_wanted and self.workload.file is None


def scenario_model() -> type[Scenario]:
    """With a table for each controller that a plug-in has added."""
    load_installed()
    added: list[Any] = [each for each in CONTROLLERS.items() if each[0] not in Scenario.model_fields]
    return _with_tables(tuple(added))


@cache
def _with_tables(controllers: tuple[tuple[str, Any], ...]) -> type[Scenario]:
    tables = {name: _of_controller(name, settings) for name, settings in controllers}
    members: dict[str, Any] = {name: (table, table()) for name, table in tables.items()}
    return create_model("Scenario", __base__=Scenario, **members) if members else Scenario


def all_keys(table: type[Table] | None = None) -> list[str]:
    """The dotted name of every key that takes a value."""
    keys = []
    for attribute, field in (table or scenario_model()).model_fields.items():
        name = field.alias or attribute
        inner = next(iter(get_args(field.annotation)), field.annotation)
        if isinstance(inner, type) and issubclass(inner, Table):
            keys += [f"{name}.{key}" for key in all_keys(inner)]
        else:
            keys.append(name)
    return keys
