"""A trace's messages as flows, once a rehearsal has shown that it can run to its end."""

from collections.abc import Sequence
from functools import partial
from math import inf
from pathlib import Path

from mrcnic.errors import InputError
from mrcnic.scenario.clock import Clock
from mrcnic.scenario.deadlock import explain_stuck, unmatched
from mrcnic.scenario.goal import read_goal
from mrcnic.scenario.limits import MAX_HOSTS, MAX_TRACE_NS
from mrcnic.scenario.matrix import Matrix
from mrcnic.scenario.plan import Flow
from mrcnic.scenario.ranks import Ranks
from mrcnic.scenario.trace import Trace
from mrcnic.scenario.traffic import Request, Traffic

_LATENCY_NS, _BYTE_NS = 5000, 0.08
"""Of a message in the rehearsal. They decide only which one a wildcard takes."""


def read_trace(path: Path) -> Matrix:
    """Each NIC of each rank is a host, and a rank's NICs are neighbours."""
    trace, header = read_goal(path)
    operations = trace.operations
    receivers = _rehearse(trace)
    sends = [at for at, each in enumerate(operations) if each.kind == "send" and each.peer != each.rank]
    if not sends:
        raise InputError(f"{path}: no rank sends to another, so there is nothing for a fabric to carry")
    nics = 1 + max(max(operations[send].nic, operations[receivers[send]].nic) for send in sends)
    if trace.ranks * nics > MAX_HOSTS:
        raise header.error(f"{trace.ranks} ranks of {nics} NICs pass the limit of {MAX_HOSTS:,} hosts")
    requests = []
    for number, index in enumerate(sends, start=1):
        send, receive = operations[index], operations[receivers[index]]
        src, dst = (each.rank * nics + each.nic for each in (send, receive))
        flow = Flow(id=number, src=src, dst=dst, bytes=send.amount, immediate=True, operation=index)
        requests.append(Request(flow, trace.place(index)))
    notes = []
    if short := [(at, to) for at, to in receivers.items() if operations[to].amount < operations[at].amount]:
        send, receive = (operations[index] for index in short[0])
        notes.append(
            f"the send on line {send.line} of {path.name} has {send.amount:,} bytes, and its recv on line"
            f" {receive.line} only {receive.amount:,}; the send's size counts, in"
            f" {len(short):,} such message(s)"
        )
    return Matrix(trace.ranks * nics, header, Traffic(requests, notes=notes, trace=trace))


def place_ranks(
    matrix: Matrix, ranks: int, hosts: Sequence[int], giver: str
) -> tuple[Sequence[int], list[str]]:
    """The host of each NIC, and what to say of that. With too few hosts, the NICs of a rank share one."""
    nics = matrix.hosts // ranks
    if len(hosts) < ranks:
        raise matrix.hosts_line.error(f"the trace has {ranks} ranks but {giver} {len(hosts)} hosts; add more")
    if len(hosts) < matrix.hosts:
        note = f"the {nics} NICs of each rank share one host; with {matrix.hosts} hosts each has its own"
        return [host for host in hosts for _ in range(nics)], [note]
    note = f"each rank has {nics} NICs, so it takes {nics} hosts in a row; with {ranks} hosts they share one"
    return hosts, [note] * (nics > 1)


def _rehearse(trace: Trace) -> dict[int, int]:
    """The receive of each send."""
    clock = Clock()

    def carry(index: int) -> None:
        end_ns = clock.now_ns + _LATENCY_NS + _BYTE_NS * trace.operations[index].amount
        for report in (ranks.arrived, ranks.sent):
            clock.at(end_ns, partial(report, index))

    ranks = Ranks(trace, clock, carry)
    clock.run_until(inf)
    if ranks.unended:
        raise InputError(explain_stuck(ranks))
    for index, operation in enumerate(trace.operations):
        if operation.kind == "send" and index not in ranks.receivers:
            raise InputError(f"{trace.place(index)}: {unmatched(trace, operation)}")
    if ranks.last_end_ns > MAX_TRACE_NS:
        raise InputError(
            f"{trace.name}: it lasts about {ranks.last_end_ns / 1e9:,.0f} s, and the limit is"
            f" {MAX_TRACE_NS // 10**9:,} s; calc is in nanoseconds"
        )
    return ranks.receivers
