"""Every size and setting that a run's NICs and switches have, derived ones included, as plain data."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

from mrcnic.scenario.plan import Plan, PortSettings, SwitchPlan
from mrcnic.scenario.summary import plain

_OF_EACH_QP = ("send_entries", "receive_entries", "entropy", "seed", "ports", "evs_per_port", "pd")
_OF_ITS_CLASS = ("transport", "dscp", "priority")
_OF_RC = ("dcqcn", "ack_packets", "rnr_retry", "rnr_timer")


def resolved(plan: Plan) -> dict[str, Any]:
    qp = asdict(plan.qp)
    left_out = {"congestion", *_OF_EACH_QP, *_OF_ITS_CLASS, *_OF_RC}
    options = {name: value for name, value in qp.pop("options").items() if name not in left_out}
    tables = {
        "nic": asdict(plan.nic),
        "qp": options | qp,
        "nscc": asdict(plan.nscc),
        "roce": plan.roce and asdict(plan.roce),
        "classes": [asdict(each) for each in plan.classes],
        "trim_bytes": plan.trim_bytes,
        "switches": _switches(plan),
    }
    return plain(tables)


def _switches(plan: Plan) -> list[dict[str, Any]]:
    """Those that are alike stand together, as do their ports."""
    names: dict[SwitchPlan, list[str]] = defaultdict(list)
    for switch, own in zip(plan.network.switches, plan.switches, strict=True):
        names[replace(own, ports=tuple(replace(port, link=0) for port in own.ports))].append(switch.name)
    return [
        {"names": list(dict.fromkeys(alike)), "config": asdict(own.config), "ports": _ports(own)}
        for own, alike in names.items()
    ]


def _ports(switch: SwitchPlan) -> list[dict[str, Any]]:
    numbers: dict[PortSettings, list[int]] = defaultdict(list)
    for number, port in enumerate(switch.ports):
        numbers[port].append(number)
    return [
        {"numbers": alike} | {name: value for name, value in asdict(port).items() if name != "link"}
        for port, alike in numbers.items()
    ]
