"""Every size and setting that a run's NICs and switches have, derived ones included, as plain data."""

from dataclasses import asdict, replace
from typing import Any

from mrcnic.grouping import grouped
from mrcnic.scenario.plan import Plan, SwitchPlan
from mrcnic.scenario.schema import NIC_KEYS, RC_KEYS
from mrcnic.scenario.summary import plain
from mrcnic_hw.abi.options import QpOptions
from mrcnic_hw.abi.settings import Setting

_OF_EACH_QP = ("send_entries", "receive_entries", "entropy", "seed", "ports", "evs_per_port", "pd")


def resolved(plan: Plan) -> dict[str, Any]:
    qp, roce = asdict(plan.qp), plan.roce and asdict(plan.roce)
    of_transports = (name for name, each in QpOptions.declared.items() if each.register)
    left_out = {"congestion", "dcqcn", *_OF_EACH_QP, *of_transports}
    options = {name: value for name, value in qp.pop("options").items() if name not in left_out}
    options |= _by_key(qp.pop("nic"), NIC_KEYS)
    if roce:
        of_rc = roce.pop("options")
        roce |= _by_key(of_rc, RC_KEYS) | {"reacts": of_rc["dcqcn"]}
    tables = {
        "nic": asdict(plan.nic),
        "qp": options | qp,
        "nscc": asdict(plan.nscc),
        **{name: vars(each) for name, each in plan.controllers.items()},
        "roce": roce,
        "uet": plan.uet and asdict(plan.uet),
        "cbfc": plan.cbfc and asdict(plan.cbfc) | {"channels": list(map(asdict, plan.channels))},
        "llr": plan.llr and asdict(plan.llr),
        "classes": [asdict(each) for each in plan.classes],
        "trim_bytes": plan.trim_bytes,
        "switches": _switches(plan),
    }
    return plain(tables)


def _by_key(values: dict[str, Any], keys: dict[str, Setting]) -> dict[str, Any]:
    return {key: values[each.name] for key, each in keys.items()}


def _switches(plan: Plan) -> list[dict[str, Any]]:
    """Those that are alike stand together, as do their ports."""
    names = grouped(
        (replace(own, ports=tuple(replace(port, link=0) for port in own.ports)), switch.name)
        for switch, own in zip(plan.network.switches, plan.switches, strict=True)
    )
    return [
        {"names": list(dict.fromkeys(alike)), "config": asdict(own.config), "ports": _ports(own)}
        | {
            name: value
            for name, value in asdict(replace(own, ports=())).items()
            if value and name != "config"
        }
        for own, alike in names.items()
    ]


def _ports(switch: SwitchPlan) -> list[dict[str, Any]]:
    numbers = grouped((port, number) for number, port in enumerate(switch.ports))
    return [
        {"numbers": alike} | {name: value for name, value in asdict(port).items() if name != "link"}
        for port, alike in numbers.items()
    ]
