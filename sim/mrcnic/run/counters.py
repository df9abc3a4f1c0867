"""The counters of all NICs and switches, read together, for a run that was stopped is still moving."""

from mrcnic.backends.base import Simulation
from mrcnic.run.results import Results, SwitchResult
from mrcnic.scenario.plan import Plan
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.abi.switch import SWITCH_COUNTERS, switch_registers


def record_counters(plan: Plan, simulation: Simulation, results: Results) -> None:
    of_nic = nic_registers(plan.nic)
    hosts = len(plan.network.present_hosts)
    maps = [*[of_nic] * hosts, *(switch_registers(each.config) for each in plan.switches)]
    values = simulation.read_together([list(map(each.counter_address, each.counters)) for each in maps])
    nodes = [dict(zip(each.counters, own, strict=True)) for each, own in zip(maps, values, strict=True)]
    nics, switches = nodes[:hosts], nodes[hosts:]
    results.switches = [
        SwitchResult(switch.name, switch.plane, counters["frames_in"])
        for switch, counters in zip(plan.network.switches, switches, strict=True)
    ]
    of_switch = switches[0] if switches else SWITCH_COUNTERS
    results.counters = {
        "nic": {name: sum(each[name] for each in nics) for name in of_nic.counters},
        "switch": {name: sum(each[name] for each in switches) for name in of_switch},
    }
