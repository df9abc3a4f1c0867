"""One NIC's registers, shared by its clients so that none disturbs another's command."""

import errno
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

from mrcnic.frontends.serve.errors import Malformed, Refusal
from mrcnic_firmware.device import Device, RegisterBus
from mrcnic_firmware.ev_table import EvRow, Route, templated, unused_rows
from mrcnic_firmware.hardware import Hardware
from mrcnic_hw.abi.blocks import OPTION_BLOCKS
from mrcnic_hw.abi.commands import (
    CC_PROFILES,
    CQ_CONTEXT,
    EV,
    MAX_TIMEOUT_EXPONENT,
    QP_CONTEXT,
    REGION,
    RETRY_FOR_EVER,
    Balancer,
    Op,
)
from mrcnic_hw.abi.config import MIN_PMTU, MPR_UNIT, NicConfig
from mrcnic_hw.abi.controllers import profile_register, slots_of
from mrcnic_hw.abi.nic import NIC_REGISTERS, nic_registers
from mrcnic_hw.abi.records import WORD_BYTES, Access, Register
from mrcnic_hw.abi.rings import CQE
from mrcnic_hw.abi.transports import TRANSPORTS

Fields = dict[str, int]

_ADDRESSES = range(0, OPTION_BLOCKS.stop, WORD_BYTES)
_REPORTS = {Op.QUERY_QP: ("report", "roce_report"), Op.QUERY_EV: ("ev_report",)}
_EV_OPS = (Op.SET_EV, Op.SET_ROUTE, Op.DENY_EV, Op.QUERY_EV, Op.PROBE_EV)


@dataclass
class View:
    """One client's own copy of the commands' arguments, and of the reports to its queries."""

    arguments: dict[int, int] = field(default_factory=dict)
    reports: dict[int, int] = field(default_factory=dict)

    def fields(self, record: Register) -> Fields:
        return record.read(lambda address: self.arguments.get(address, 0))


class SharedRegisters:
    """An argument reaches the NIC only with its command. Tables cannot be read, so they are noted."""

    def __init__(self, bus: RegisterBus, config: NicConfig) -> None:
        self._bus, self._config = bus, config
        self._map = nic_registers(config)
        self._profiles = {slot: profile_register(name, slot) for name, slot in slots_of(config).items()}
        self._contexts = [self._map[own] for name in config.transports if (own := TRANSPORTS[name].context)]
        # A client that does not write those arguments gets their defaults, whatever another has left in them.
        self._defaults = {address: word for each in self._contexts for address, word in each.writes()}
        self._arguments: dict[int, int] = {}
        self.qps: dict[int, Fields] = {}
        self._ev_rows: dict[tuple[int, int], EvRow] = {}
        self._routes: dict[int, dict[int, Route]] = {}
        """By QP and port."""
        self.regions: dict[int, Fields] = {}
        self.cc_profiles: dict[int, Fields] = {}
        self.cq_rings: dict[int, range] = {}
        self.on_qp: Callable[[int, Fields], None] = lambda row, context: None
        """Is told after each `SET_QP` of a QP that is or was enabled."""

    def own_hardware(self) -> Hardware:
        """For the driver's code in the server, which is then one more client."""
        return Hardware(cast(Device, _OwnBus(self)))

    def read(self, view: View, address: int) -> int:
        if address not in _ADDRESSES:
            raise Malformed(f"no register can be read at {address:#x}")
        return view.reports[address] if address in view.reports else self._bus.read_register(address)

    def write(self, view: View, address: int, value: int) -> None:
        register, _, _ = self._map.locate(address) or (None, 0, 0)
        if register is None or register.access in (Access.READ, Access.CONSTANT) or value >> 32:
            raise Malformed(f"no register takes {value:#x} at {address:#x}")
        if register.access is Access.WRITE:
            view.arguments[address] = value
        elif register.name == "command":
            fields = register.unpack(value)
            if fields["op"] not in list(Op):
                raise Malformed(f"there is no command {fields['op']}")
            self.command(view, Op(fields["op"]), fields["index"])
        else:
            self._bus.write_register(address, value)

    def load(self, op: Op, index: int, record: Register, fields: Fields) -> None:
        """A command of the server's own."""
        self.command(View(dict(record.writes(**fields))), op, index)

    def probe(self, view: View, probe_id: int) -> None:
        """A QP in reset can probe. Nothing comes between these commands, so a program may take it any time.

        The spare QPs and rows take turns, because a lane reads them only as the probe leaves.
        """
        spare = [qp for qp in range(self._config.qps) if qp not in self.qps and qp not in self._routes]
        if not spare:
            raise Refusal(errno.ENOSPC)
        qp, ev = spare[probe_id % len(spare)], view.fields(EV) | {"id": probe_id}
        context = view.fields(QP_CONTEXT)
        self.load(Op.SET_QP, qp, QP_CONTEXT, context | {"enabled": 0})
        if context["encapsulation"]:
            routes = (own[ev["port"]] for own in self._routes.values() if ev["port"] in own)
            if not (rows := unused_rows(self._config.ev_rows_per_port, routes)[: len(spare)]):
                raise Refusal(errno.ENOSPC)
            place = {"row": rows[probe_id % len(rows)], "rows_log": 0}
            self.load(Op.SET_EV, 0, EV, ev | place)
            self.load(Op.SET_ROUTE, qp, EV, ev | place | {"usids": 0})
            del self._routes[qp]
        self.load(Op.PROBE_EV, qp, EV, ev)

    def evs_of(self, qp: int) -> list[Fields]:
        """An enabled QP's explicit EVs, as its routes and their rows make them."""
        context, config, evs = self.qps[qp], self._config, []
        count = config.evs_per_port if context["encapsulation"] else 1 << context["evs_log"]
        for port, route in self._routes.get(qp, {}).items():
            for k in range(count):
                row = route.rows[k % len(route.rows)] % config.ev_rows_per_port
                ev = templated(self._ev_rows.get((port, row), EvRow()), route.usids, context["encapsulation"])
                evs.append({"port": port, "k": k, **ev._asdict()})
        return evs

    def command(self, view: View, op: Op, index: int) -> None:
        self._check(view, op)
        for address, word in (self._defaults | view.arguments).items():
            if self._arguments.get(address) != word:
                self._arguments[address] = word
                self._bus.write_register(address, word)
        command = NIC_REGISTERS["command"]
        self._bus.write_register(command.offset, command.pack(op=op, index=index))
        if op in _REPORTS:
            reports = [at for each in self._map if each.name in _REPORTS[op] for at in each.addresses]
            view.reports |= {address: self._bus.read_register(address) for address in reports}
        self._note(view, op, index)

    def _check(self, view: View, op: Op) -> None:
        """The NIC trusts its driver to keep within the sizes that it was built with."""
        config = self._config
        if op in _EV_OPS:
            fields, highest = view.fields(EV), {"port": config.ports - 1}
        elif op is Op.SET_QP and (fields := view.fields(QP_CONTEXT))["enabled"]:
            fields["port"] = max((view.fields(each).get("port", 0) for each in self._contexts), default=0)
            highest = {
                "port": config.ports - 1,
                "ports": (1 << config.ports) - 1,
                "evs_log": config.evs_per_port.bit_length() - 1,
                "pmtu_log": (config.pmtu // MIN_PMTU).bit_length() - 1,
                "send_mpr": config.mpr // MPR_UNIT,
                "receive_mpr": config.mpr // MPR_UNIT,
                "immediates": config.immediates,
                "balancer": max(Balancer),
                "timeout": MAX_TIMEOUT_EXPONENT,
                "retry_exponential": RETRY_FOR_EVER,
            }
        else:
            return
        for name, limit in highest.items():
            if fields[name] > limit:
                raise Malformed(f"its {op.name} has {name} {fields[name]}, above the NIC's {limit:d}")

    def _note(self, view: View, op: Op, index: int) -> None:
        qp = index % self._config.qps
        match op:
            case Op.SET_QP:
                context, was_enabled = view.fields(QP_CONTEXT), qp in self.qps
                _keep_if_enabled(self.qps, qp, context)
                if qp not in self.qps:
                    self._routes.pop(qp, None)
                if was_enabled or qp in self.qps:
                    self.on_qp(qp, context)
            case Op.SET_EV:
                ev = view.fields(EV)
                place = ev["port"], ev["row"] % self._config.ev_rows_per_port
                self._ev_rows[place] = EvRow(*(ev[name] for name in EvRow._fields))
            case Op.SET_ROUTE:
                ev = view.fields(EV)
                self._routes.setdefault(qp, {})[ev["port"]] = Route(*(ev[name] for name in Route._fields))
            case Op.SET_REGION:
                _keep_if_enabled(self.regions, index % self._config.regions, view.fields(REGION))
            case Op.SET_CC_PROFILE if register := self._profiles.get(index // CC_PROFILES):
                self.cc_profiles[index] = view.fields(register)
            case Op.SET_CQ:
                cq = view.fields(CQ_CONTEXT)
                stop = cq["address"] + (CQE.size_bytes << cq["size_log"])
                self.cq_rings[index % self._config.cqs] = range(cq["address"], stop)


class _OwnBus:
    memory = range(0)

    def __init__(self, registers: SharedRegisters) -> None:
        self._registers, self._view = registers, View()

    def read_register(self, address: int) -> int:
        return self._registers.read(self._view, address)

    def write_register(self, address: int, value: int) -> None:
        self._registers.write(self._view, address, value)


def _keep_if_enabled(table: dict[int, Fields], index: int, fields: Fields) -> None:
    if fields["enabled"]:
        table[index] = fields
    else:
        table.pop(index, None)
