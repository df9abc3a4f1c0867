"""The counts of one class at one end of a link."""

from collections.abc import Mapping
from math import inf

from mrcnic_model.lib.serial import signed
from mrcnic_model.wire.credits import COUNTS, CreditMessage


class Account:
    """`settings` and `channel` follow their registers. Call `review` after whatever happens at one time."""

    def __init__(self, settings: Mapping[str, int], channel: Mapping[str, int]) -> None:
        self.channel, self._settings = channel, settings
        self._consumed = self._returned = self._received = self._told = self._unanswered = 0
        self._silent = self._owes_probe = self._asked = False
        self._timed_from = inf

    @property
    def outstanding(self) -> int:
        """The credits that the peer has yet to return."""
        return signed(self._consumed - self._returned, COUNTS - 1)

    def is_spent(self, port_credits: int) -> bool:
        """Those of its port, unless they are 0, take the place of the channel's."""
        credits = self.channel["credits"]
        return credits > 0 and self.outstanding >= (port_credits or credits) and not self._silent

    @property
    def deadline(self) -> float:
        return self._timed_from + self._settings["probe_ticks"]

    def is_due(self, held: int, *, crowded: bool) -> bool:
        news = signed(self._received - held - self._told, COUNTS - 1)
        worth_telling = self.channel["credits"] > 0 and news > self._settings["report_credits"]
        return self._owes_probe or self._asked or (worth_telling and not crowded)

    def tell(self, held: int, *, crowded: bool) -> CreditMessage:
        if not crowded:
            self._told = (self._received - held) % COUNTS
        asks, self._owes_probe, self._asked = self._owes_probe, False, False
        return CreditMessage(self.channel["dscp"], asks, self._consumed, self._told)

    def expire(self) -> bool:
        """Returns whether the peer is newly given up."""
        self._timed_from = inf
        if self._unanswered < self._settings["probes"]:
            self._owes_probe, self._unanswered = True, self._unanswered + 1
            return False
        was_silent, self._silent, self._returned, self._unanswered = self._silent, True, self._consumed, 0
        return not was_silent

    def spend(self, cost: int) -> None:
        self._consumed = (self._consumed + cost) % COUNTS

    def receive(self, cost: int) -> None:
        self._received = (self._received + cost) % COUNTS

    def hear(self, message: CreditMessage) -> bool:
        """Returns whether the peer has sent more or less than has arrived."""
        repaired, self._received = self._received != message.consumed, message.consumed
        self._returned, self._silent, self._unanswered = message.freed, False, 0
        self._asked |= message.asks
        return repaired

    def review(self, now: float) -> None:
        self._timed_from = min(self._timed_from, now) if self.outstanding else inf
