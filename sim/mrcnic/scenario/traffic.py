"""Flows and triggers, and the checks that they can all run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from mrcnic.errors import InputError
from mrcnic.scenario.agenda import Agenda
from mrcnic.scenario.limits import MAX_FLOW_BYTES, MAX_TOTAL_BYTES, MAX_WRITES
from mrcnic.scenario.plan import Flow, Job, Trigger
from mrcnic.scenario.trace import Trace


@dataclass(frozen=True, slots=True)
class Request:
    """A flow as it was asked for, before it has a connection."""

    flow: Flow
    origin: str
    """The file and line or key, for messages."""
    qp: int | None = None
    """Which of the QPs between its hosts it asked for."""
    owner: str = ""
    """Flows share a QP only if they have the same."""
    takes_idle_qp: bool = False

    def error(self, message: str) -> InputError:
        return InputError(f"{self.origin}: {message}")


@dataclass
class Traffic:
    requests: list[Request] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the input was read."""
    trace: Trace | None = None

    def check(self, gbps: Sequence[float], end_ns: float) -> None:
        """Refuse a flow that has a bad host, passes a limit or would never start. `gbps` is by host."""
        hosts, total_bytes, total_writes = len(gbps), 0, 0
        room_bytes = [inf if end_ns == inf else each * end_ns / 8 for each in gbps]
        for request in self.requests:
            flow = request.flow
            if (highest := max(flow.src, flow.dst)) >= hosts:
                raise request.error(f"there is no host {highest}; use 0 to {hosts - 1}, or a larger fabric")
            if not (gbps[flow.src] and gbps[flow.dst]):
                node = flow.dst if gbps[flow.src] else flow.src
                raise request.error(f"node {node} is a switch or has no link; name two hosts")
            if flow.src == flow.dst:
                raise request.error(f"host {flow.src} writes to itself; name two different hosts")
            sent_bytes = int(min(flow.bytes, room_bytes[flow.src]))
            room_bytes[flow.src] -= sent_bytes
            total_bytes += sent_bytes
            total_writes += -(-sent_bytes // flow.message_bytes)
            if sent_bytes > MAX_FLOW_BYTES:
                raise request.error(
                    f"the flow passes the limit of {MAX_FLOW_BYTES >> 30} GiB; send less, or stop the run"
                    " sooner with end_us"
                )
            if total_bytes > MAX_TOTAL_BYTES:
                raise request.error(
                    f"the flows pass the limit of {MAX_TOTAL_BYTES >> 40} TiB in all; send less or set end_us"
                )
            if total_writes > MAX_WRITES:
                raise request.error(f"the flows pass the limit of {MAX_WRITES:,} writes; raise message_bytes")
        if self.triggers:
            self._check_starts()

    def _check_starts(self) -> None:
        flows = [request.flow for request in self.requests]
        agenda = Agenda(flows, self.triggers)
        stuck = {index for index, flow in enumerate(flows) if flow.trigger is not None}
        while (now_ns := agenda.next_ns) < inf:
            for index in agenda.due(now_ns):
                stuck.discard(index)
                agenda.received(index, now_ns)
                agenda.sent(index, now_ns)
        if stuck:
            raise self._explain([self.requests[index] for index in sorted(stuck)])

    def _explain(self, stuck: list[Request]) -> InputError:
        """Name a trigger that has too few signals. If all have enough, they wait for each other."""
        signals = count_signals(self.requests)
        waiting = Counter(request.flow.trigger for request in self.requests)
        triggers = {trigger.id: trigger for trigger in self.triggers}
        for request in stuck:
            assert request.flow.trigger is not None
            trigger = triggers[request.flow.trigger]
            needed = waiting[trigger.id] if trigger.kind == "multishot" else trigger.count
            if signals[trigger.id] < needed:
                return request.error(
                    f"this flow can never start: trigger {trigger.id} needs {needed} signal(s) and gets"
                    f" {signals[trigger.id]}; add send_done_trigger {trigger.id} to an earlier flow"
                )
        signaller = {
            trigger: request
            for request in stuck
            for trigger in (request.flow.send_done_trigger, request.flow.recv_done_trigger)
        }
        request, seen = stuck[0], set()
        while request.flow.trigger not in seen:
            seen.add(request.flow.trigger)
            request = signaller[request.flow.trigger]
        return request.error(
            f"this flow can never start: trigger {request.flow.trigger} is part of a cycle of triggers;"
            " give one flow of the cycle a start time"
        )


def count_signals(requests: Sequence[Request]) -> Counter[int | None]:
    """For each trigger, how often it is signalled if every flow runs."""
    flows = (request.flow for request in requests)
    return Counter(trigger for flow in flows for trigger in (flow.send_done_trigger, flow.recv_done_trigger))
