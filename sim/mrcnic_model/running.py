"""A NIC that chooses the order of its own inputs. Its user adds time, memory and wires."""

from itertools import compress

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import DARK_STALL_LOG

from .congestion.core import Algorithm
from .congestion.nscc import Nscc
from .engine.reach import Reach
from .lib.owner import Sampled
from .lib.serial import TIME_MASK
from .nic import Nic

_PACKETS_AHEAD = 2
"""The requester takes no turn while this many of its packets wait for a port."""
_MOST_QUEUED = 11
"""And it sends no probe while this many do."""


class RunningNic(Nic):
    """Call `run` after any register write, frame, carrier change, `transmit` or answer, and at `wake_tick`.

    The engine takes no time, and its lanes never lack room for a received packet or a reply. Ticks are
    counted without wrapping and never fall.
    """

    def __init__(self, config: NicConfig, algorithm: Algorithm = Nscc) -> None:
        super().__init__(config, algorithm)
        self.waiting_bytes = [0] * config.ports
        """For each lane, the received payload that waits for the memory. The user keeps it up to date."""
        self._deadline: int | None = None
        self._rc_is_next = False
        self._reach = Reach()
        self._turns = self._shared.queues["requester", "turn"]
        self._packets = self._shared.queues["paths", "packet"]
        gated = {("requester", "turn"), ("paths", "packet"), ("ledger", "entry")}
        gated |= {
            (lane.name, source) for lane in self.transmitters for source in lane.inputs if source != "command"
        }
        gated |= {(lane.name, "frame") for lane in (*self.receivers, *self.pass_outs, *self.pass_ins)}
        gated |= {(outlet.name, source) for outlet in self.outlets for source in outlet.inputs}
        gated |= {("rc_turns", f"lane{port}") for port in range(config.ports)}
        self._free_inputs = [
            entry
            for owner in self.owners.values()
            for source, entry in owner.inputs.items()
            if (owner.name, source) not in gated
        ]
        self._free_queues = [queue for queue, _ in self._free_inputs]

    @property
    def links_up(self) -> int:
        """Carrier, one bit for each port."""
        return self.registers.links_up

    @links_up.setter
    def links_up(self, mask: int) -> None:
        self.registers.links_up = mask

    @property
    def wake_tick(self) -> int | None:
        """When to `run` for the timers: never late, but maybe early. None if no timer runs."""
        own = self._deadline if self._shared.control.enabled else None
        if self.roce is None or (of_rc := self.roce.deadline) is None:
            return own
        return of_rc if own is None else min(own, of_rc)

    def run(self, tick: int) -> None:
        """Step every owner that has input, and the timers that are due, until none can go on."""
        shared = self._shared
        usable = self.links_up & ~self.registers.stalled & ~shared.fabric.denied_ports
        sampled = Sampled(tick & TIME_MASK, room=1, up=usable)
        for lane, waiting_bytes in zip(self.receivers, self.waiting_bytes, strict=True):
            while lane.frames:
                lane.step(
                    "frame", Sampled(sampled.time, crowded=waiting_bytes > shared.flow_control.crowded_bytes)
                )
        for out in self.pass_outs:
            while out.foreign:
                out.step("frame", Sampled(room=out.has_room))
        if self.endpoint.is_news(self.links_up):
            self.endpoint.on_carrier(None, Sampled(up=self.links_up))
        self._drain(sampled)
        if self.roce:
            self.roce.watch_carrier(self.links_up)
            self.roce.watch_lanes(self.waiting_bytes, sampled.time)
            while self.roce.visit(tick):
                self._drain(sampled)
        self._follow_timers(tick)
        if self._deadline is not None and tick >= self._deadline and shared.control.enabled:
            self._visit_timers(sampled.time)
            self._drain(sampled)
            self._follow_timers(tick)

    def transmit(self, port: int, tick: int) -> bytes | None:
        """Start the next frame on a port whose wire is free, if one is ready."""
        lane = self.transmitters[port]
        while source := lane.ready:
            lane.step(source, Sampled(tick & TIME_MASK))
            if lane.frames:
                _, frame = lane.frames.popleft()
                if not self.registers.stalled >> port & 1:
                    return frame
                self.counters["tx_discarded"] += 1
        return None

    def patience_ticks(self, port: int) -> int | None:
        """For how long that port may refuse a frame before the user must `give_up`. None means for ever."""
        logs = self._shared.stall.ticks_log, 0 if self.links_up >> port & 1 else DARK_STALL_LOG
        return min((1 << log for log in logs if log), default=None)

    def give_up(self, port: int) -> None:
        """The port is stalled until `take_back`. The frame that it has refused is discarded."""
        self.registers.stalled |= 1 << port
        self.counters["tx_discarded"] += 1

    def take_back(self, port: int) -> None:
        self.registers.stalled &= ~(1 << port)

    def _drain(self, sampled: Sampled) -> None:
        while True:
            if any(self._free_queues):
                for queue, take in compress(self._free_inputs, self._free_queues):
                    while queue:
                        take(queue.popleft(), sampled)
            elif self.ledger.ready:
                self.ledger.step("entry", sampled)
            elif self._rc_is_next and self._take_rc_turn():
                self._rc_is_next = False
            elif self._packets and (ports := self._sample_ports(sampled)):
                self._route(ports)
                self._rc_is_next = self.roce is not None
            elif not (self._take_turn(sampled) or self._take_rc_turn()):
                return

    def _take_turn(self, sampled: Sampled) -> bool:
        """Give a turn to the first QP that can use one. Those before it go to the back."""
        if not self._turns or len(self._packets) >= _PACKETS_AHEAD:
            return False
        if self.config.ports == 1:
            self.requester.step("turn", sampled)
            return True
        if self._reach.overfilled:
            self._reach.note_room(self._room())
        for _ in range(len(self._turns)):
            qp = self._turns[0]
            own = self.paths.qps[qp].reach & sampled.up
            room = self._reach.may_send(qp, own, sampled.up)
            self.requester.step("turn", sampled if room else Sampled(sampled.time, room=0))
            self._reach.note_turn(qp, own, refused=not room and self.requester.qps[qp].listed)
            if room:
                return True
        return False

    def _room(self) -> int:
        return sum(lane.has_room << port for port, lane in enumerate(self.transmitters))

    def _route(self, ports: Sampled) -> None:
        request = self._packets[0]
        self.paths.step("packet", ports)
        if request.probe_id is None and not self.paths.is_stale(request):
            self._reach.overfilled |= 1 << request.port & ~ports.room

    def _take_rc_turn(self) -> bool:
        return self.roce is not None and self.roce.take_turn(lambda port: self.transmitters[port].has_room)

    def _sample_ports(self, sampled: Sampled) -> Sampled | None:
        """What the paths see, or None while they must wait for room."""
        up, room = sampled.up, 0
        for port, lane in enumerate(self.transmitters):
            if lane.is_overfull:
                return None
            room |= lane.has_room << port
        self._reach.note_room(room)
        if up and not room & up:
            return None
        return Sampled(sampled.time, room, up, overfilled=self._reach.overfilled)

    def _follow_timers(self, tick: int) -> None:
        rearmed = self.requester.rearmed
        while rearmed:
            wait = self.requester.qps[rearmed.pop()].ticks_until_visit(tick & TIME_MASK)
            if wait is not None and (self._deadline is None or tick + wait < self._deadline):
                self._deadline = tick + wait

    def _visit_timers(self, time: int) -> None:
        self._deadline = None
        for qp, state in self.requester.qps.items():
            if state.ticks_until_visit(time) == 0:
                self.requester.on_timer(qp, Sampled(time, room=len(self._packets) < _MOST_QUEUED))
        self.requester.rearmed.update(self.requester.qps)
