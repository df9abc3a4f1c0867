"""Judging a run that has ended: each flow and job, every byte, the faults and the counters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from math import inf

from mrcnic.backends.base import Simulation, SinkReport
from mrcnic.grouping import grouped
from mrcnic.run.jobs import JobResult, bandwidths, offered_load
from mrcnic.run.results import FaultResult, FlowResult, Results, SwitchResult
from mrcnic.run.slowdown import Tail, by_size
from mrcnic.run.traffic import Traffic
from mrcnic.run.transfer import Transfer
from mrcnic.scenario import Plan
from mrcnic.scenario.deadlock import explain_stuck
from mrcnic.scenario.ideal import flow_ideal_us, ideal_us
from mrcnic.scenario.plan import Flow, Job
from mrcnic_firmware import Status
from mrcnic_hw.abi.nic import nic_registers
from mrcnic_hw.abi.rules import hits_counter
from mrcnic_hw.abi.switch import SWITCH_COUNTERS, switch_registers

_LEAST_ARRIVALS = 5
_CUT_SHORT = ("unfinished", "not_started")


def microseconds(time_ns: float | None) -> float | None:
    return None if time_ns is None else round(time_ns / 1000, 4)


def judge_flows(plan: Plan, traffic: Traffic | None, results: Results) -> None:
    """`traffic` is None if the run ended during its set-up."""
    for index, (flow, alone_us) in enumerate(zip(plan.flows, flow_ideal_us(plan), strict=True)):
        transfer = traffic.hosts.transfers[index] if traffic else None
        status, problem, sink = "not_started", "never started", SinkReport(flow.bytes, 0)
        if traffic and transfer and transfer.start_ns is not None:
            status, problem = _judge(transfer, sink := traffic.sink_report(transfer))
        if results.stopped_us is not None and status in _CUT_SHORT and not sink.wrong_bytes:
            problem = ""
        results.flows.append(
            FlowResult(
                id=flow.id,
                src=flow.src,
                dst=flow.dst,
                bytes=flow.bytes,
                start_us=microseconds(transfer.start_ns if transfer else None),
                finish_us=microseconds(transfer.finish_ns if transfer else None),
                status=status,
                ideal_us=round(alone_us, 4),
                job=None if flow.job is None else plan.jobs[flow.job].name,
                delivered_bytes=flow.bytes - sink.missing_bytes,
            )
        )
        # A mismatch cuts every flow short, which is no news. A collective's later steps count with their job.
        if problem and not results.mismatch and not (flow.step and status == "not_started"):
            results.problems.append(f"flow {flow.id} (host{flow.src} to host{flow.dst}) {problem}")


def _judge(transfer: Transfer, sink: SinkReport) -> tuple[str, str]:
    """A started flow's status, and what is wrong with it."""
    data = f"{sink.wrong_bytes} bytes wrong and {sink.missing_bytes} missing"
    if transfer.status is not Status.OK:
        return transfer.status.name.lower(), f"failed with {transfer.status.name.lower()}, {data}"
    if not transfer.over:
        return "unfinished", f"is unfinished, with {data}"
    if sink.wrong_bytes or sink.missing_bytes:
        return "wrong_data", f"completed with {data}"
    if transfer.wrong_immediate:
        return "wrong_immediate", f"completed, but its {transfer.wrong_immediate}"
    return "ok", ""


def judge_jobs(plan: Plan, traffic: Traffic | None, results: Results) -> None:
    """Follows `judge_flows`."""
    members = grouped((flow.job, index) for index, flow in enumerate(plan.flows) if flow.job is not None)
    for number, indexes in members.items():
        job, flows = plan.jobs[number], [results.flows[index] for index in indexes]
        own = tuple(plan.flows[index] for index in indexes)
        checked = traffic.hosts.collectives.checked[number] if traffic else 0
        problems = list(traffic.hosts.collectives.wrong[number]) if traffic else []
        is_stopped = results.stopped_us is not None
        if own[0].step and checked < job.iterations * len(job.hosts) and not (results.mismatch or is_stopped):
            waiting = sum(flow.status == "not_started" for flow in flows)
            problems.append(f"it did not end, and {waiting:,} of its {len(flows):,} flows never started")
        results.problems += (f"job {job.name} ({job.kind}): {problem}" for problem in problems)

        alone_us = results.ideal_us if len(own) == len(plan.flows) else ideal_us(replace(plan, flows=own))
        finishes = [flow.finish_us for flow in flows if flow.finish_us is not None]
        flow_bytes = sum(flow.bytes for flow in flows)
        ok = not problems and all(flow.status in ("ok", *_CUT_SHORT * is_stopped) for flow in flows)
        each_ideal_us = round(_each_us(job, alone_us, 1 + (own[-1].step.iteration if own[-1].step else 0)), 4)
        time_us = _time_us(job, own, flows) if ok else None
        algbw_gbps, busbw_gbps = bandwidths(job, time_us)
        tail = Tail.of(flows if ok else ())
        result = JobResult(
            name=job.name,
            kind=job.kind,
            hosts=list(job.hosts),
            iterations=job.iterations,
            ok=ok,
            results_checked=checked,
            start_us=job.start_ns / 1000,
            ideal_us=each_ideal_us,
            asked_load=job.load,
            offered_load=offered_load(job, plan.network, flow_bytes),
            mean_flow_bytes=round(flow_bytes / len(flows), 2),
            finish_us=max(finishes) if len(finishes) == len(flows) else None,
            time_us=round(time_us, 4) if time_us else None,
            slowdown=round(time_us / each_ideal_us, 4) if time_us else None,
            algbw_gbps=algbw_gbps,
            busbw_gbps=busbw_gbps,
            median_flow_slowdown=tail.median,
            p99_flow_slowdown=tail.p99,
            max_flow_slowdown=tail.worst,
            slowdown_by_size=by_size(flows if ok else ()),
        )
        results.jobs.append(result)
    results.judged_by = "tail" if _arrivals_decide(plan, results.ideal_us) else "completion"


def _each_us(job: Job, end_us: float, iterations: int) -> float:
    """The time of one iteration, without the computation between them."""
    return (end_us - (job.start_ns + (iterations - 1) * job.compute_ns) / 1000) / iterations


def _time_us(job: Job, own: Sequence[Flow], flows: Sequence[FlowResult]) -> float | None:
    """Over the iterations that have ended, if any has."""
    ends_us: defaultdict[int, float] = defaultdict(float)
    for flow, result in zip(own, flows, strict=True):
        iteration = flow.step.iteration if flow.step else 0
        ends_us[iteration] = max(ends_us[iteration], inf if result.finish_us is None else result.finish_us)
    ended = sum(end_us < inf for end_us in ends_us.values())
    return _each_us(job, ends_us[ended - 1], ended) if ended else None


def _arrivals_decide(plan: Plan, ideal_us: float) -> bool:
    """Whether the last finish tells more of when flows arrived than of how they fared.

    So it is with random arrivals, and with a list of flows whose starts take up most of the ideal time.
    """
    if any(job.load is not None for job in plan.jobs):
        return True
    starts_ns = {flow.start_ns for flow in plan.flows if flow.trigger is None}
    return len(starts_ns) >= _LEAST_ARRIVALS and 2 * max(starts_ns) > 1000 * ideal_us + min(starts_ns)


def judge_trace(traffic: Traffic | None, results: Results) -> None:
    """Receives that take any source or tag can match otherwise than they did when the trace was checked."""
    if not (traffic and (ranks := traffic.agenda.ranks)):
        return
    if not ranks.unended:
        results.trace_end_us = microseconds(ranks.last_end_ns)
    elif traffic.over and all(flow.status in ("ok", "not_started") for flow in results.flows):
        results.problems.insert(0, explain_stuck(ranks))


def judge_guards(simulation: Simulation, results: Results) -> None:
    for number, host in enumerate(simulation.hosts):
        if stray := host.stray_bytes:
            results.problems.append(f"host{number}'s NIC wrote {stray} bytes outside every buffer")


def record_counters(plan: Plan, simulation: Simulation, results: Results) -> None:
    """They are read together, for a run that was stopped is still moving."""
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
    of_switch = dict.fromkeys(chain(SWITCH_COUNTERS, *switches))
    results.counters = {
        "nic": {name: sum(each[name] for each in nics) for name in of_nic.counters},
        "switch": {name: sum(each.get(name, 0) for each in switches) for name in of_switch},
    }
    for number in range(max((len(each.rules) for each in plan.switches), default=0)):
        if not results.counters["switch"][hits_counter(number)]:
            results.warnings.append(
                f"rule {number + 1} never got a frame: check its place, its fields and those above"
            )
    if results.counters["switch"].get("requests_out") == 0:
        name = plan.classes[-1].name
        results.warnings.append(
            f"nothing was scheduled, for no data was in the class {name}; try nic.transport = rc"
        )


def record_statistics(plan: Plan, simulation: Simulation, results: Results) -> None:
    statistics = simulation.statistics()
    results.cycles, results.frames_lost = statistics.cycles, statistics.frames_lost
    results.cpu_s = round(results.cpu_s + statistics.checks_cpu_s, 3)
    if results.checked_events is not None:
        results.checked_events = statistics.checked_events
    faults = zip(plan.network.faults, statistics.fault_hits, statistics.last_data_drops_ns, strict=True)
    for number, (fault, hits, last_data_drop_ns) in enumerate(faults, 1):
        results.faults.append(FaultResult(fault.kind.value, hits, microseconds(last_data_drop_ns)))
        # Switches and NICs keep off a link without carrier, so that fault can act without a hit.
        acted = hits or (fault.drops_carrier and fault.from_ns <= simulation.now_ns)
        if not acted and not results.mismatch:
            results.warnings.append(
                f"fault {number} ({fault.kind}) never hit a frame: check its place, its times and its rate"
            )
