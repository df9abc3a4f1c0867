"""Priority flow control (IEEE 802.1Qbb) on one port."""

from collections.abc import Mapping

from mrcnic_hw.abi.pfc import QUANTUM_FRACTION_BITS
from mrcnic_model.lib.owner import NotPending, Owner, Sampled, Shared
from mrcnic_model.lib.serial import TIME_MASK, before, signed
from mrcnic_model.wire.pause import PFC_DESTINATION, Pause

_FOR_EVER_TICKS = 1 << 30


class PauseIn(Owner):
    """Keeps `shared.paused` for its port. It is its own one row of state."""

    KIND = "pause_in"
    row = 0

    def __init__(self, shared: Shared, port: int) -> None:
        super().__init__(shared, port)
        self.ends: dict[int, int] = {}
        """For each paused priority, the time at which it no longer is."""
        self.paused = self.starved = 0
        """The priorities that its peer has paused, and those that have no credit."""
        self.frames, self._port = self.inputs["frame"][0], port

    def show(self) -> None:
        self._shared.paused[self._port] = self.paused | self.starved

    def watch(self, frame: bytes) -> None:
        if (pause := Pause.unpack(frame)) and pause.destination == PFC_DESTINATION:
            self.frames.append(pause)

    def on_frame(self, pause: Pause, sampled: Sampled) -> "PauseIn":
        pfc, pausing = self._registers.pfc, False
        for priority, quanta in enumerate(pause.quanta):
            if (pause.enabled & pfc.obeyed) >> priority & 1:
                per_tick = pfc.quanta_per_tick
                ticks = -(-(quanta << QUANTUM_FRACTION_BITS) // per_tick) if per_tick else _FOR_EVER_TICKS
                self.ends[priority] = sampled.time + (quanta and ticks + 1) & TIME_MASK
                pausing |= quanta > 0
        self._counters["pauses_received"] += pausing
        return self.on_timer(None, sampled)

    def on_timer(self, _: None, sampled: Sampled) -> "PauseIn":
        ends = {} if sampled.dark else self.ends
        self.ends = {priority: end for priority, end in ends.items() if before(sampled.time, end, TIME_MASK)}
        self.paused = sum(1 << priority for priority in self.ends)
        self.show()
        return self


class PauseOut(Owner):
    """Leaves its frames in the `pause` queue of its port's transmitter."""

    KIND = "pause_out"

    def __init__(self, shared: Shared, port: int) -> None:
        super().__init__(shared, port)
        self.pausing = False
        self._told_at = 0
        self._frames = shared.queues[f"transmit{port}", "pause"]

    def is_due(self, crowded: bool, time: int) -> bool:
        pfc = self._registers.pfc
        stale = self.pausing and time - self._told_at & TIME_MASK >= pfc.refresh_ticks
        return bool(pfc.sent) and (crowded != self.pausing or stale)

    def on_timer(self, _: None, sampled: Sampled) -> None:
        registers, crowded = self._registers, bool(sampled.crowded)
        if not self.is_due(crowded, sampled.time):
            raise NotPending("not due")
        self.pausing, self._told_at = crowded, sampled.time
        paused, lengths = registers.pfc.sent * crowded, vars(registers.pfc_quanta).values()
        quanta = tuple(length * (paused >> priority & 1) for priority, length in enumerate(lengths))
        self._frames.append(Pause(registers.address.mac.to_bytes(6), registers.pfc.sent, quanta).pack())
        self._counters["pauses_sent"] += crowded


class Pfc:
    """The owners of every port, if the NIC has any, and their part in one that runs by itself."""

    def __init__(self, shared: Shared) -> None:
        ports = range(shared.config.ports if shared.config.has_pfc else 0)
        self._shared = shared
        self._ins, self._outs = [PauseIn(shared, p) for p in ports], [PauseOut(shared, p) for p in ports]
        self.owners: list[Owner] = [*self._ins, *self._outs]
        self.deadline: int | None = None
        """The tick at which the next pause ends."""

    def watch(self, port: int, frame: bytes) -> None:
        if self._ins:
            self._ins[port].watch(frame)

    def held_cells(self, port: int, channel: int) -> int:
        """With the next two, the `Core` of credit flow control. A lane keeps no account for a class."""
        return 0

    def is_last_hop(self, port: int) -> bool:
        return False

    def starve(self, port: int, channels: Mapping[int, int]) -> None:
        self._ins[port].starved = sum(1 << priority for priority in {*channels.values()})
        self._ins[port].show()

    def pending(self) -> list[str]:
        return [f"a pause on port {port}" for port, mask in enumerate(self._shared.paused) if mask]

    def visit(self, tick: int, links_up: int, waiting_bytes: list[int]) -> None:
        """Take the peers' pauses, end those that are over, and pause the peers of crowded lanes."""
        time, self.deadline = tick & TIME_MASK, None
        for port, pauses in enumerate(self._ins):
            while pauses.frames:
                pauses.step("frame", Sampled(time))
            if pauses.ends:
                pauses.on_timer(None, Sampled(time, dark=not links_up >> port & 1))
                for end in pauses.ends.values():
                    end_tick = tick + signed(end - time, TIME_MASK)
                    self.deadline = end_tick if self.deadline is None else min(self.deadline, end_tick)
            if self._shared.station.sends_pauses:
                out, most_bytes = self._outs[port], self._shared.registers.flow_control.crowded_bytes
                if out.is_due(crowded := waiting_bytes[port] > most_bytes >> out.pausing, time):
                    out.on_timer(None, Sampled(time, crowded=crowded))
