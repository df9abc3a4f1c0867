"""A NIC that chooses the order of its own inputs. Its user adds time, memory and wires."""

from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.nic import DARK_STALL_LOG

from .lib.owner import Sampled
from .lib.queue import Waiting
from .lib.serial import TIME_MASK
from .nic import Nic
from .wire import Frame


class RunningNic(Nic):
    """Call `run` after any register write, frame, carrier change, `transmit` or answer, and at `wake_tick`.

    The engine takes no time, and its lanes never lack room for a received packet or a reply. Ticks are
    counted without wrapping and never fall.
    """

    def __init__(self, config: NicConfig) -> None:
        super().__init__(config)
        self.waiting_bytes = [0] * config.ports
        """For each lane, the received payload that waits for the memory. The user keeps it up to date."""
        self._senders = list(self.engine.senders)
        """The one that has waited longest is first."""
        self.fetcher.take_own_turns()
        gated = {("ledger", "entry"), ("fetcher", "turn")}.union(*(each.gated for each in self._senders))
        gated |= {
            (lane.name, source) for lane in self.transmitters for source in lane.inputs if source != "command"
        }
        gated |= {(lane.name, "frame") for lane in (*self.receivers, *self.pass_outs, *self.pass_ins)}
        gated |= {(outlet.name, source) for outlet in self.outlets for source in outlet.inputs}
        inputs = ((owner.name, *each) for owner in self.owners.values() for each in owner.inputs.items())
        free = [entry for name, source, entry in inputs if (name, source) not in gated]
        self._free_queues = [queue for queue, _ in free]
        self._takers = [take for _, take in free]
        self._waiting = Waiting()
        for number, queue in enumerate(self._free_queues):
            queue.report_to(self._waiting, 1 << number)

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
        earliest = self.pfc.deadline
        if self._shared.enabled:
            for timers in self._shared.timers:
                if timers.deadline is not None and (earliest is None or timers.deadline < earliest):
                    earliest = timers.deadline
        return earliest

    def is_crowded(self, port: int) -> bool:
        waiting_bytes = self.waiting_bytes[port]
        return waiting_bytes > 0 and waiting_bytes > self._shared.registers.flow_control.crowded_bytes

    def run(self, tick: int) -> None:
        """Step every owner that has input, and the timers that are due, until none can go on."""
        shared, links_up = self._shared, self.registers.links_up
        usable = links_up & ~self.registers.stalled & ~shared.denied_ports
        sampled = Sampled(tick & TIME_MASK, 1, usable)
        for port, lane in enumerate(self.receivers):
            while lane.frames.size:
                lane.on_frame(lane.frames.popleft(), Sampled(sampled.time, crowded=self.is_crowded(port)))
        for out in self.pass_outs:
            while out.foreign:
                out.step("frame", Sampled(room=out.has_room))
        if self.pfc.owners:
            self.pfc.visit(tick, links_up, self.waiting_bytes)
        for transport in self.engine.transports:
            transport.watch_ports(links_up)
        self._drain(sampled)
        for timers in shared.timers:
            may_be_due = timers.rearmed or (timers.deadline is not None and tick >= timers.deadline)
            if may_be_due and timers.is_due(tick) and shared.enabled:
                timers.visit(sampled.time)
                self._drain(sampled)
                for each in shared.timers:
                    each.is_due(tick)

    def transmit(self, port: int, tick: int) -> bytes | Frame | None:
        """Start the next frame on a port whose wire is free, if one is ready."""
        lane = self.transmitters[port]
        while source := lane.ready:
            if source == "request":
                lane.on_request(lane.requests.popleft(), Sampled(tick & TIME_MASK))
            else:
                lane.step(source, Sampled(tick & TIME_MASK))
            if lane.frames:
                _, frame = lane.frames.popleft()
                if not self.registers.stalled >> port & 1:
                    return frame
                self.counters["tx_discarded"] += 1
        return None

    def patience_ticks(self, port: int) -> int | None:
        """For how long that port may refuse a frame before the user must `give_up`. None means for ever."""
        logs = self._shared.registers.stall.ticks_log, 0 if self.links_up >> port & 1 else DARK_STALL_LOG
        return min((1 << log for log in logs if log), default=None)

    def give_up(self, port: int) -> None:
        """The port is stalled until `take_back`. The frame that it has refused is discarded."""
        self.registers.stalled |= 1 << port
        self.counters["tx_discarded"] += 1

    def take_back(self, port: int) -> None:
        self.registers.stalled &= ~(1 << port)

    def _drain(self, sampled: Sampled) -> None:
        ledger, senders = self.engine.ledger, self._senders
        while True:
            while self._waiting.mask:
                self._take_free(sampled)
            if ledger.entries.size and ledger.ready:
                ledger.on_entry(ledger.entries.popleft(), sampled)
                continue
            for sender in senders:
                if sender.send(sampled, self.transmitters):
                    if sender is not senders[-1]:
                        senders.remove(sender)
                        senders.append(sender)
                    break
            else:
                return

    def _take_free(self, sampled: Sampled) -> None:
        """One round of the inputs that wait for no room. Each queue is emptied as its turn comes."""
        waiting, number = self._waiting, 0
        while ahead := waiting.mask >> number:
            number += (ahead & -ahead).bit_length() - 1
            queue, take = self._free_queues[number], self._takers[number]
            while queue.size:
                take(queue.popleft(), sampled)
            waiting.mask ^= 1 << number
            number += 1
