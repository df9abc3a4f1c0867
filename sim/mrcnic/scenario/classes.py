"""`fabric.pfc` and the `[[class]]` tables: the traffic classes, and their settings at each switch port."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from mrcnic.network import Network
from mrcnic.scenario.class_queues import Class, class_settings
from mrcnic.scenario.links import LinkOptions
from mrcnic.scenario.plan import DEFAULT_CLASS, ClassSettings, PortSettings, SwitchPlan, TrafficClass
from mrcnic.scenario.schema import BadKeyError, ClassTable, Scenario
from mrcnic.scenario.text import suggest
from mrcnic.scenario.traffic import Request
from mrcnic_firmware.pfc import Lossless
from mrcnic_hw.abi.classes import MAX_CLASSES
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.pfc import RC_DSCP, priority_of
from mrcnic_hw.abi.switch import DSCP, with_classes
from mrcnic_hw.abi.transports import TRANSPORTS

_SPARE_DSCPS = (RC_DSCP, 8, 16, 32, 40, 56, 0)
"""Each has a PFC priority of its own in its top three bits."""
_NO_TRIM_DSCP = 12
_MRC_DSCPS = {_NO_TRIM_DSCP, *(field.reset for field in DSCP.fields.values())}

_PACKET_HEADERS_BYTES = 192
_NIC_REACTION_CYCLES = 250
_KEYS_OF_LOSSLESS = {"pfc_priority", "xoff_bytes", "headroom_bytes"}


class Classes:
    """`resolved` is in the order of the switches' classes: the default first, and the lossless ones last."""

    def __init__(self, scenario: Scenario, requests: Sequence[Request]) -> None:
        self._scenario = scenario
        self.notes: dict[str, str] = {}
        """By class, what the user should know of the queues that `build_into` gave."""
        self._asked = {(each.flow.transport, each.flow.traffic_class) for each in requests}
        self._is_lossless = scenario.fabric.pfc or scenario.fabric.cbfc
        tables = {f"class.{index}": table for index, table in enumerate(scenario.classes)}
        default = Class("class", ClassTable(), TrafficClass(name=DEFAULT_CLASS))
        self._taken = {table.dscp for table in tables.values()}
        self._classes: list[Class] = []
        for index, (key, table) in enumerate(tables.items()):
            name = table.name or f"class{index}"
            if name in (other.name for other in list(tables.values())[:index]):
                raise BadKeyError(f"{key}.name", f"another class is named {name!r}; give each its own name")
            if name == DEFAULT_CLASS:
                others = table.model_fields_set - {"name", "strict_priority", "weight"}
                table.refuse(key, others, "[fabric] sets up the default class")
                default = Class(
                    key, table, replace(default.resolved, level=table.strict_priority, weight=table.weight)
                )
            else:
                self._add(key, table, name)
        for name, transport in TRANSPORTS.items():
            wanted = (name, None) in self._asked or (self._is_lossless and not self._classes)
            if wanted and transport.dscp not in (None, *(each.resolved.dscp for each in self._classes)):
                self._add(
                    "fabric.cbfc" if scenario.fabric.cbfc else "fabric.pfc",
                    ClassTable(dscp=transport.dscp),
                    name,
                )
        self._classes = [default, *sorted(self._classes, key=lambda each: each.resolved.priority is not None)]
        self.resolved = tuple(each.resolved for each in self._classes)
        self.lossless = [each for each in self._classes if each.resolved.priority is not None]

    def place(self, requests: Sequence[Request]) -> Sequence[Request]:
        """Give every flow the name of its class."""
        if len(self.resolved) == 1 and all(name is None for _, name in self._asked):
            return requests
        return list(map(self._place, requests))

    def _place(self, request: Request) -> Request:
        name, transport = request.flow.traffic_class, request.flow.transport
        names = {each.dscp: each.name for each in self.resolved}
        if name is None:
            name = names[TRANSPORTS[transport].dscp]
        elif name not in names.values():
            raise request.error(f"there is no class {name!r}; {suggest(name, names.values())}")
        elif name == DEFAULT_CLASS and TRANSPORTS[transport].dscp is not None:
            raise request.error(f"the default class is MRC's own; give {transport.upper()} another, or none")
        return replace(request, flow=replace(request.flow, traffic_class=name))

    def _add(self, key: str, table: ClassTable, name: str) -> None:
        fabric, others = self._scenario.fabric, [each.resolved for each in self._classes]
        if len(others) == MAX_CLASSES - 1:
            raise BadKeyError(key, f"a switch has {MAX_CLASSES} classes, with the default; use fewer")
        if any(other.name == name for other in others):
            raise BadKeyError("class", f"two classes would be named {name!r}; rename yours")
        dscp = (
            next(each for each in _SPARE_DSCPS if each not in self._taken)
            if table.dscp is None
            else table.dscp
        )
        self._taken.add(dscp)
        if dscp in _MRC_DSCPS or any(other.dscp == dscp for other in others):
            used = sorted(_MRC_DSCPS | {other.dscp or 0 for other in others})
            raise BadKeyError(f"{key}.dscp", f"{dscp} is in use; avoid {', '.join(map(str, used))}")
        users = [who for who, of in self._asked if of == name or (of, TRANSPORTS[who].dscp) == (None, dscp)]
        ordered = min((each.upper() for each in users if not TRANSPORTS[each].sprays), default=None)
        mode = table.mode or (
            "lossless" if self._is_lossless else "trim" if fabric.trim and not ordered else "drop"
        )
        if ordered and mode == "trim":
            raise BadKeyError(f"{key}.mode", f"{ordered} cannot use a trimmed packet; use lossless or drop")
        priority = None
        if mode == "lossless":
            if fabric.cbfc:
                table.refuse(
                    key, {"xoff_bytes", "headroom_bytes"}, "under fabric.cbfc queue_bytes is the limit"
                )
            else:
                table.refuse(key, {"queue_bytes"}, "a lossless class is limited by xoff_bytes")
            priority = priority_of(dscp) if table.pfc_priority is None else table.pfc_priority
            if any(other.priority == priority for other in others):
                raise BadKeyError(f"{key}.pfc_priority", f"another class has {priority}; give each its own")
        elif table.mode:
            table.refuse(key, _KEYS_OF_LOSSLESS, "the class is not lossless")
        resolved = TrafficClass(
            name=name,
            dscp=dscp,
            level=table.strict_priority,
            weight=table.weight,
            priority=priority,
            trim=mode == "trim",
        )
        enforced = {TRANSPORTS[each].enforces for each in users}
        for_dcqcn = "rate" in enforced or (mode == "lossless" and not users)
        self._classes.append(Class(key, table, resolved, for_dcqcn))

    def build_into(
        self,
        switches: Sequence[SwitchPlan],
        network: Network,
        nic: NicConfig,
        clock_mhz: float,
        links: LinkOptions,
    ) -> tuple[SwitchPlan, ...]:
        """All are built for the largest queues of the fabric, so that those of one radix share a build."""
        if len(self._classes) == 1 or not switches:
            return tuple(switches)
        frame_bytes = switches[0].config.max_frame_bytes
        latency_ns = max(switch.latency_ns for switch in network.switches)
        # A pause may wait behind one replay, or need one.
        reaction_ns = _NIC_REACTION_CYCLES * 1000 / clock_mhz + (links.llr.timeout_ns if links.llr else 0)

        @cache
        def of_classes(port: PortSettings, gbps: float, delay_ns: float) -> tuple[ClassSettings, ...]:
            # A whole lane is more than a NIC of any size sends after a pause.
            backlog_bytes = nic.lane_bytes + nic.pmtu + nic.lane_packets * _PACKET_HEADERS_BYTES
            cable = Lossless(
                priority=0,
                xoff_bytes=0,
                gbps=gbps,
                delay_ns=delay_ns + latency_ns,
                clock_mhz=clock_mhz,
                reaction_ns=reaction_ns,
                backlog_bytes=backlog_bytes * port.last_hop,
            )
            return tuple(
                class_settings(links.fitted(each), port, cable, frame_bytes, self.notes)
                for each in self._classes[1:]
            )

        def with_settings(port: PortSettings) -> PortSettings:
            link = network.links[port.link]
            return replace(port, classes=of_classes(replace(port, link=0), link.gbps, link.delay_ns))

        ports = [tuple(map(with_settings, switch.ports)) for switch in switches]
        sizes = {
            "classes": len(self._classes),
            "lossless_classes": sum(each.priority is not None for each in self.resolved),
            "queue_bytes": max(each.queue_bytes for own in ports for port in own for each in port.classes),
        }
        return tuple(
            SwitchPlan(config=with_classes(switch.config, **sizes), ports=own)
            for switch, own in zip(switches, ports, strict=True)
        )
