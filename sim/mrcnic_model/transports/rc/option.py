"""The owners that `roce` adds to a NIC, and their part in one that runs by itself."""

from collections.abc import Callable

from mrcnic_model.congestion.dcqcn import Dcqcn
from mrcnic_model.lib.owner import Owner, Sampled, Shared
from mrcnic_model.lib.serial import TIME_MASK, signed
from mrcnic_model.link.pfc import PauseIn, PauseOut

from .junctions import Merge, steer
from .receiver import RcReceiver
from .sender import RcSender, Turns

_MERGED = {
    "packets": ("segmenter", "packet"),
    "entries": ("ledger", "entry"),
    "sends": ("completions", "send"),
    "freed": ("fetcher", "freed"),
}


class RoceOption:
    """Make it before any other owner, for it replaces some of their queues."""

    def __init__(self, shared: Shared) -> None:
        ports = range(shared.config.ports)
        self._shared = shared
        steer(shared, "posted", "requester", "rc_sender")
        for source in ("doorbell", "unplaced", "overflow"):
            steer(shared, source, "responder", "rc_receiver")
        merges = [Merge(shared, name, *queue) for name, queue in _MERGED.items()]
        self.sender, self.turns, self.dcqcn = RcSender(shared), Turns(shared), Dcqcn(shared)
        self.pauses_in = [PauseIn(shared, port) for port in ports]
        self.pauses_out = [PauseOut(shared, port) for port in ports]
        self.owners: list[Owner] = [*self.pauses_in, *self.pauses_out, RcReceiver(shared), self.sender]
        self.owners += [self.turns, self.dcqcn, *merges]
        self.deadline: int | None = None
        """The tick by which `visit` must be called: never late, but maybe early."""
        self._turn_queues = [queue for queue, _ in self.turns.inputs.values()]
        self._paused = list(shared.paused)

    def pending(self) -> list[str]:
        waiting = (s.row for s in self.sender.qps.values() if s.blocked or s.ticks_until_visit(0) is not None)
        paused = (port for port, mask in enumerate(self._shared.paused) if mask)
        return [*(f"the timer of QP {qp}" for qp in waiting), *(f"a pause on port {port}" for port in paused)]

    def take_turn(self, has_room: Callable[[int], bool]) -> bool:
        """Pass on the first QP that waits for a port with room, if there is one."""
        for port, queue in enumerate(self._turn_queues):
            if queue and has_room(port):
                self.turns.step("lane", Sampled(port=port))
                return True
        return False

    def watch_lanes(self, waiting_bytes: list[int], time: int) -> None:
        """Pause and resume the peers, by the received payload that waits in each lane."""
        for port, waiting in zip(self.pauses_out, waiting_bytes, strict=True):
            crowded = waiting > self._shared.flow_control.crowded_bytes >> port.pausing
            if port.is_due(crowded, time):
                port.on_timer(None, Sampled(time, crowded=crowded))

    def watch_carrier(self, up: int) -> None:
        """End the pauses of the ports that have none."""
        for port, pauses in enumerate(self.pauses_in):
            if pauses.ends and not up >> port & 1:
                pauses.on_timer(None, Sampled(dark=1))

    def visit(self, tick: int) -> bool:
        """Follow the timers, and visit the ports and QPs whose wait may be over. Whether there were any."""
        sender, sampled = self.sender, Sampled(tick & TIME_MASK)
        waits = [sender.qps[qp].ticks_until_visit(sampled.time) for qp in sender.rearmed]
        sender.rearmed.clear()
        waits += [
            max(signed(end - tick, TIME_MASK), 0) for port in self.pauses_in for end in port.ends.values()
        ]
        for wait in waits:
            if wait is not None and (self.deadline is None or tick + wait < self.deadline):
                self.deadline = tick + wait
        if self._paused == self._shared.paused and (self.deadline is None or tick < self.deadline):
            return False
        for port in self.pauses_in:
            port.on_timer(None, sampled)
        self.deadline, self._paused = None, list(self._shared.paused)
        for qp, state in sender.qps.items():
            if state.blocked or state.ticks_until_visit(sampled.time) == 0:
                sender.on_timer(qp, sampled)
        sender.rearmed.update(sender.qps)
        return True
