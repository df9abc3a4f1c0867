"""How long a QP with work may stay silent (MRC 7.4.1, 7.4.2 and 8.3; InfiniBand 9.7.6.1.3).

A NIC may be late because its ports or its memory are busy. So deadlines run on *free time*: the cycles in
which nothing moves at its pins. A NIC that is never free must still give each QP its turn.
"""

from typing import Any

from .events import Nic, ReadyToSend
from .violation import Breach, Rule

_LONGEST_TIMEOUT_NS = 1024 << 24
_TOLERANCE = 1.5
"""MRC gives a timer none. InfiniBand's would be 4."""
_STRIKES = 3
"""A turn to find that it must wait, the timeout, and a turn to resend."""


class Timeline:
    """What the deadlines of all of a NIC's QPs depend on."""

    def __init__(self, nic: Nic) -> None:
        self.nic = nic
        self.busy_cycles = 0
        self.disturbed_until = self.excused_until = 0.0
        """In cycles and in free time. Frames may have been held back or discarded, and timers restarted."""
        self.writes_sent = [0] * nic.ports

    def free(self, cycle: float) -> float:
        """The free time: exactly at a `Clock`, and otherwise no less than it is."""
        return cycle - self.busy_cycles

    def excuse(self, cycle: int, for_ns: float = 0) -> None:
        until = cycle + for_ns / self.nic.cycle_ns
        self.disturbed_until = max(self.disturbed_until, until)
        self.excused_until = max(self.excused_until, self.free(until))


class Deadlines:
    """Of one requester. No pin shows which replies it has taken, so each has the benefit of the doubt."""

    def __init__(self, qp: ReadyToSend, timeline: Timeline) -> None:
        self._qp, self.timeline = qp, timeline
        self.retries = 0
        """At most this many have been counted since the QP last had no work."""
        self._began_cycle = 0
        self._stirred_at = self._moved_at = self._waits_until = 0.0
        self.last_event: object = None
        self._strikes, self._struck = 0, (0, 0)

    def begin(self, event: Any) -> None:
        """The QP has work, and had none."""
        self.retries, self._began_cycle = 0, event.cycle
        self.move(event)

    def stir(self, event: Any) -> None:
        """Something has happened that may restart the timer, but is no progress."""
        self._stirred_at = max(self._stirred_at, self.timeline.free(event.cycle))
        self.last_event = event

    def move(self, event: Any, wait_ns: float = 0) -> None:
        """The QP has sent, completed or learnt something, and may have been told to wait."""
        self._waits_until = max(self._waits_until, event.cycle + wait_ns / self.timeline.nic.cycle_ns)
        self._moved_at = max(self._moved_at, self.timeline.free(self._waits_until))
        self.last_event, self._strikes = event, 0

    def judge(
        self, cycle: int, awaited: object, pacing_ns: float, slack_cycles: int, round_writes: int
    ) -> None:
        """`awaited` is a frame that is not yet acknowledged, if there is one.

        In `round_writes` packets, a port has given every QP its turn.
        """
        timeline, cycle_ns = self.timeline, self.timeline.nic.cycle_ns
        timeout_ns = self._timeout_ns()
        allowed = (_TOLERANCE * timeout_ns + pacing_ns) / cycle_ns + slack_cycles
        stuck = timeline.free(cycle) - max(self._moved_at, timeline.excused_until)
        silent = min(stuck, timeline.free(cycle) - self._stirred_at)
        if awaited and silent > allowed:
            what = f"the timeout is {timeout_ns:,.0f} ns, and nothing was resent in {silent * cycle_ns:,.0f}"
            raise Breach(Rule.TIMEOUT, what, awaited, self.last_event is not awaited and self.last_event)
        # A repeated reply is news to a NIC that missed the first, so its timer may have restarted once more.
        if stuck > 2 * allowed:
            what = f"it has neither sent nor completed anything in {stuck * cycle_ns:,.0f} ns"
            raise Breach(Rule.PROGRESS, what, self.last_event)

        writes = min(timeline.writes_sent[port] for port in self._qp.ports)
        if not self._strikes or max(self._waits_until, timeline.disturbed_until) >= self._struck[0]:
            self._strikes, self._struck = 1, (cycle, writes)
        elif cycle - self._struck[0] > allowed and writes - self._struck[1] > round_writes:
            self._strikes, self._struck = self._strikes + 1, (cycle, writes)
            if self._strikes > _STRIKES:
                what = f"each of its ports has sent over {_STRIKES * round_writes:,} packets for other QPs"
                raise Breach(Rule.PROGRESS, what, self.last_event)

    def _timeout_ns(self) -> float:
        """MRC table 7-1. During a disturbance there may have been retries that no pin showed."""
        qp, timeline = self._qp, self.timeline
        unseen = max(timeline.disturbed_until - self._began_cycle, 0) * timeline.nic.cycle_ns // qp.timeout_ns
        doublings = min(max(self.retries + int(unseen) - qp.retry_linear, 0), qp.retry_exponential)
        return min(qp.timeout_ns * (1 << doublings), _LONGEST_TIMEOUT_NS)
