"""An output with several traffic classes, and the flow control of its port."""

from collections.abc import Collection, Mapping, Sequence
from sys import intern

from mrcnic_hw.abi.classes import CLASS_SETTINGS, class_counter
from mrcnic_hw.abi.switch import WIRE_OVERHEAD_BYTES, SwitchConfig

from .pauses import Account, Pause, Timer, pause_frame
from .ports import Output, Queued


class ClassOutput(Output):
    def __init__(self, port: int, config: SwitchConfig, counters: dict[str, int]) -> None:
        super().__init__(port, config)
        self.accounts = {number: Account(port) for number in config.lossless}
        self.timers = {number: Timer(counters) for number in config.lossless}
        self.starved: Collection[int] = ()
        """The classes that have no credit."""
        self._counters = counters
        self._counter_names = [intern(class_counter(each, "frames_out")) for each in range(config.classes)]
        self._levels, self._turns, self._credits = (
            [0] * config.classes,
            [0] * config.classes,
            [0] * config.classes,
        )
        for number in range(config.classes):
            self.configure_class(number, CLASS_SETTINGS.unpack(CLASS_SETTINGS.pack()))

    @property
    def has_frames(self) -> bool:
        return any(queue.frames for queue in self.queues)

    def configure_class(self, number: int, fields: dict[str, int]) -> None:
        queue, capacity_cells = self.classes[number], self._config.data_queue_cells[number]
        if number:
            queue.configure(fields, capacity_cells)
        queue.ecn_probability = fields["ecn_probability"]
        self._levels[number] = fields["level"]
        self._turns[number] = max(fields["turn_bytes"], self._config.max_frame_bytes + WIRE_OVERHEAD_BYTES)
        if account := self.accounts.get(number):
            account.configure(fields, capacity_cells)

    def take(self, control_burst_cells: int, now: float) -> Queued | None:
        rivals, top, credits = 0, -1, self._credits
        for number, queue in enumerate(self.classes):
            if queue.frames and not self._is_held(number, now) and (level := self._levels[number]) >= top:
                rivals, top = 1 << number | (rivals if level == top else 0), level
        if (control := self._take_control(control_burst_cells, rivals != 0)) is not None or not rivals:
            return control
        if (chosen := self._first_with_credit(rivals)) < 0:
            for number, turn in enumerate(self._turns):
                credits[number] += turn * (rivals >> number & 1)
            chosen = self._first_with_credit(rivals)
        queued: Queued = self.classes[chosen].frames.popleft()
        credits[chosen] -= queued.carried.size + WIRE_OVERHEAD_BYTES
        self._counters[self._counter_names[chosen]] += not queued.bad
        return queued

    def _is_held(self, number: int, now: float) -> bool:
        timer = self.timers.get(number)
        return timer is not None and (timer.paused(now) or number in self.starved)

    def _first_with_credit(self, mask: int) -> int:
        """Of those classes, or -1."""
        for number, credit in enumerate(self._credits):
            if mask >> number & 1 and credit >= 0:
                return number
        return -1

    def pause_due(self, now: float) -> bool:
        return any(account.due(now) for account in self.accounts.values())

    def tell(self, source_mac: int, now: float) -> bytes:
        """The pause frame that begins now."""
        quanta: dict[int, int] = {}
        for account in self.accounts.values():
            wanted = account.wanted
            if wanted or account.told:
                quanta[account.priority] = quanta.get(account.priority, 0) | account.pause_quanta * wanted
            account.told, account.refresh_at = wanted, now + 1 + account.refresh_cycles
        self._counters["pause_frames_out"] += 1
        return pause_frame(source_mac, quanta)

    def heed(self, quanta: dict[int, int]) -> Pause:
        return Pause(
            {
                self.timers[number]: account.cycles_of(quanta[account.priority])
                for number, account in self.accounts.items()
                if account.lossless and account.priority in quanta
            }
        )


class CreditedClasses:
    """The `Core` of credit flow control, whose channels are the lossless classes."""

    def __init__(self, config: SwitchConfig, ports: Sequence[ClassOutput]) -> None:
        self._classes, self._ports = config.lossless, ports

    def held_cells(self, port: int, channel: int) -> int:
        return self._ports[port].accounts[self._classes[channel]].held

    def is_last_hop(self, port: int) -> bool:
        return bool(self._ports[port].last_hop)

    def starve(self, port: int, channels: Mapping[int, int]) -> None:
        self._ports[port].starved = [self._classes[channel] for channel in channels]
