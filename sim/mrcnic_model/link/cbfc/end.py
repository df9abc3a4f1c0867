"""One end of a link with credit flow control."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from mrcnic_model.wire.credits import CreditMessage, dscp_and_cost

from .account import Account


class Core(Protocol):
    """What it needs of a NIC or a switch."""

    def held_cells(self, port: int, channel: int) -> int: ...

    def is_last_hop(self, port: int) -> bool: ...

    def starve(self, port: int, channels: Mapping[int, int]) -> None:
        """Those channels, by number and with their priorities, may start no frame, and all others may."""


class Credits:
    """Whoever drives it decides when things happen. A mask has a bit for each of the `accounts`."""

    def __init__(
        self,
        port: int,
        core: Core,
        registers: Mapping[str, Mapping[str, int]],
        counters: dict[str, int],
    ) -> None:
        channels = (each for name, each in registers.items() if name.startswith("cbfc_channel"))
        self.accounts = [Account(registers["cbfc"], channel) for channel in channels]
        self._last_hop = registers.get("cbfc_last_hop", {})
        self.blocked = 0
        self._port, self._core, self._counters = port, core, counters

    @property
    def deadline(self) -> float:
        return min([each.deadline for each in self.accounts])

    def block(self, *, dark: bool) -> None:
        """Tell the core which channels have no credit."""
        own = self._last_hop.get("credits", 0) * self._core.is_last_hop(self._port)
        spent = {
            n: each.channel["priority"]
            for n, each in enumerate(self.accounts)
            if each.is_spent(own) and not dark
        }
        if (mask := sum(1 << number for number in spent)) != self.blocked:
            self._counters["cbfc_stalls"] += bool(mask & ~self.blocked)
            self.blocked = mask
            self._core.starve(self._port, spent)

    def due(self, *, crowded: bool) -> int | None:
        """The channel whose message should go next."""
        for number, account in enumerate(self.accounts):
            if account.is_due(self._core.held_cells(self._port, number), crowded=crowded):
                return number
        return None

    def tell(self, number: int, *, crowded: bool) -> bytes:
        self._counters["cbfc_messages"] += 1
        return self.accounts[number].tell(self._core.held_cells(self._port, number), crowded=crowded).pack()

    def expire(self, accounts: Iterable[Account]) -> None:
        self._counters["cbfc_silences"] += sum(each.expire() for each in accounts) > 0

    def charge_for(self, frame: bytes) -> tuple[int, int]:
        """The mask of its channels and its cost, or zeros."""
        dscp, cost = dscp_and_cost(frame) or (None, 0)
        mask = self._mask_of(dscp)
        return mask, cost * (mask > 0)

    def spend(self, mask: int, cost: int) -> None:
        for account in self.chosen(mask):
            account.spend(cost)

    def take(self, frame: bytes) -> None:
        """A sound frame has ended."""
        if message := CreditMessage.unpack(frame):
            accounts = self.chosen(self._mask_of(message.dscp))
            self._counters["cbfc_repairs"] += sum(each.hear(message) for each in accounts) > 0
        else:
            mask, cost = self.charge_for(frame)
            for account in self.chosen(mask):
                account.receive(cost)

    def review(self, now: float) -> None:
        for account in self.accounts:
            account.review(now)

    def chosen(self, mask: int) -> list[Account]:
        return [each for number, each in enumerate(self.accounts) if mask >> number & 1]

    def _mask_of(self, dscp: int | None) -> int:
        channels = (each.channel for each in self.accounts)
        return sum(
            1 << n for n, channel in enumerate(channels) if channel["credits"] and channel["dscp"] == dscp
        )
