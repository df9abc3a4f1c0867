"""Telling a stalled run from a slow one, and showing what is stuck."""

import math
from dataclasses import dataclass
from enum import Enum

from mrcnic.backends.base import Simulation
from mrcnic.run.traffic import Traffic
from mrcnic.scenario.plan import Plan
from mrcnic_firmware import QueuePair
from mrcnic_hw.abi.commands import MAX_TIMEOUT_EXPONENT, RETRY_FOR_EVER, TICK_NS
from mrcnic_hw.abi.options import QpOptions
from mrcnic_hw.abi.rccc import MOST_WAITS
from mrcnic_hw.abi.roce import RNR_TICKS

FOR_EVER_DOUBLINGS = 7
"""Stands in for an endless retry schedule."""
SLACK_ROUND_TRIPS = 16
LOOK_NS_PER_FLOW = 20
"""A look asks every running flow, so with many the looks are further apart."""


@dataclass(frozen=True)
class StuckQp:
    """The two ends of a connection on which `flows` (by id) are unfinished. A UET receiver has no QP."""

    flows: list[int]
    sender: dict[str, int | str]
    receiver: dict[str, int | str]


def patience_ns(plan: Plan) -> float:
    """Twice the time in which a QP that hears nothing fails by itself.

    One that retries for ever is given the length of the passing faults as well, for its timeout doubles
    for as long as they last.
    """
    qp, roce = plan.qp, plan.roce
    of_mrc = _patience_ns(plan, qp.options)
    if plan.uet:  # Both are rounded up to a power of two.
        of_mrc += 2 * ((plan.uet.idle_ns or 0) + (plan.uet.linger_ns or 0))
    if credits := plan.profile_of("rccc"):
        of_mrc += 2 * credits.patience_ns * (1 << MOST_WAITS)
    if roce is None:
        return of_mrc
    slowest_packet_ns = 8 * qp.pmtu / roce.dcqcn.min_gbps
    of_rc = _patience_ns(plan, roce.options)
    return max(of_mrc, of_rc + 2 * (slowest_packet_ns + RNR_TICKS[roce.options.rnr_timer] * TICK_NS))


def _patience_ns(plan: Plan, options: QpOptions) -> float:
    timeout, linear, exponential = options.timeout or 0, options.retry_linear, options.retry_exponential
    faults, for_ever = plan.network.faults, exponential == RETRY_FOR_EVER
    doublings = range(1, (FOR_EVER_DOUBLINGS if for_ever else exponential) + 1)
    schedule_ns = (linear + 1) * (1024 << timeout) + sum(
        1024 << min(timeout + doubling, MAX_TIMEOUT_EXPONENT) for doubling in doublings
    )
    passing_ns = sum(f.until_ns - f.from_ns for f in faults if for_ever and math.isfinite(f.until_ns))
    round_trip_ns = plan.nscc.base_rtt_ns + plan.memory_latency_ns + sum(f.max_delay_ns for f in faults)
    return 2 * (schedule_ns + passing_ns) + SLACK_ROUND_TRIPS * round_trip_ns


class Watchdog:
    """Looks at the run now and then, at times that depend on nothing but the simulation."""

    def __init__(self, plan: Plan, simulation: Simulation, traffic: Traffic) -> None:
        self._simulation = simulation
        self._traffic = traffic
        self._patience_ns = patience_ns(plan)
        self._interval_ns = max(plan.nscc.base_rtt_ns + plan.memory_latency_ns, 1000)
        self._seen = (0, 0)
        self._seen_ns = 0.0
        self.next_look_ns = 0.0

    def look(self) -> str | None:
        """Why the run has stalled, if it has."""
        now_ns = self._simulation.now_ns
        if now_ns < self.next_look_ns:
            return None
        seen = (self._traffic.events, self._traffic.progress().placed_bytes)
        if seen != self._seen:
            self._seen, self._seen_ns = seen, now_ns
        quiet_ns = now_ns - self._seen_ns
        crowd_ns = LOOK_NS_PER_FLOW * len(self._traffic.running)
        self.next_look_ns = now_ns + max(self._interval_ns, quiet_ns / 16, crowd_ns)
        if not (quiet_ns and self._traffic.running):
            return None
        if quiet_ns > self._patience_ns:
            return f"no byte was placed and no work completed for {quiet_ns / 1000:,.0f} us"
        return "nothing moves and no timer runs" if self._simulation.settle(0) else None


def stuck_qps(traffic: Traffic) -> list[StuckQp]:
    stuck: dict[tuple[int, int], StuckQp] = {}
    for transfer in (share for whole in traffic.running.values() for share in whole.shares or [whole]):
        flow, channel = transfer.flow, traffic.channel_of(transfer)
        end = flow.connection, flow.src
        if end not in stuck:
            stuck[end] = StuckQp([], _dump(flow.src, channel.sender), _dump(flow.dst, channel.receiver))
        stuck[end].flows.append(flow.id)
    return list(stuck.values())


def _dump(host: int, qp: QueuePair | None) -> dict[str, int | str]:
    if qp is None:
        return {"host": host}
    fields = {"host": host, "qp": qp.index, "number": qp.number, **qp.query()}
    return {name: v.name.lower() if isinstance(v, Enum) else v for name, v in fields.items()}
